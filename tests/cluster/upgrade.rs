//! Today's daemon carries on with the jobs that each release in `tests/releases` left behind.

use std::collections::BTreeSet;

use crate::harness::*;

/// The settings that the release ran with. No job waits long enough for a reservation, however slow the test is.
const FLAGS: [&str; 2] = ["--transfer-image=example.com/bellows", "--reserve-after=24h"];
const PHASES: [&str; 9] =
    ["Pending", "Creating", "Running", "Scaling", "Suspended", "Storing", "Succeeded", "Failed", "Halted"];

#[test]
fn jobs_in_every_phase_keep_their_pods_and_their_status_and_go_on_to_finish() {
    for recording in Recording::all() {
        let mut stage = Stage::without_daemon(&["--no-garbage-collector"]);
        let mut objects = recording.objects("jobs.jsonl");
        // Each job gets a new generation with the same spec, so that the daemon must write its whole status again.
        objects.iter_mut().filter(|object| is_job(object)).for_each(|job| job["metadata"]["generation"] = json!(99));
        stage.cluster.restore(&objects);
        stage.add_flags(FLAGS.map(Into::into));

        let cluster = &*stage.cluster;
        for job in objects.iter_mut().filter(|object| is_job(object)) {
            let is_rewritten = || status_now(cluster, job)["observedGeneration"] == 99;
            eventually(&format!("{}'s status to be written", name(job)), || is_rewritten().then_some(()));
            let field = format!("{}/observedGeneration", status_path(job));
            *job = job.take().with(&field, 99);
        }
        let jobs: Vec<&Value> = objects.iter().filter(|object| is_job(object)).collect();
        let phases: BTreeSet<_> = jobs.iter().map(|job| text(&status(job)["phase"])).collect();
        assert_eq!(phases, PHASES.into());
        let pods: BTreeSet<_> = objects.iter().filter(|object| object["kind"] == "Pod").map(uid).collect();
        let new_pods = || cluster.list("/api/v1/pods").into_iter().filter(|pod| !pods.contains(&uid(pod)));
        stays((vec![], vec![]), || (cluster.lost_from(&objects), new_pods().map(|pod| path_of_pod(&pod)).collect()));

        end_every_wait(cluster, &objects);
        eventually("every job to end", || {
            let pods = cluster.list("/api/v1/pods");
            (jobs.iter().filter(|job| play_pods(cluster, job, &pods)).count() == jobs.len()).then_some(())
        });
        jobs.iter().for_each(|job| assert_ended_as_it_should(name(job), status(job), &status_now(cluster, job)));
    }
}

fn is_job(object: &Value) -> bool {
    object["kind"] == "ElasticJob" || object["kind"] == "TrainingJob"
}

fn status_path(job: &Value) -> &'static str {
    if job["kind"] == "TrainingJob" { "status/bellows" } else { "status" }
}

fn status(job: &Value) -> &Value {
    job.pointer(&format!("/{}", status_path(job))).unwrap()
}

fn status_now(cluster: &Cluster, job: &Value) -> Value {
    status(&cluster.get(&path_of(job)).unwrap()).clone()
}

/// An item of a list does not say what kind it is.
fn path_of_pod(pod: &Value) -> String {
    path_of(&pod.clone().with("apiVersion", "v1").with("kind", "Pod"))
}

fn has_ended(status: &Value) -> bool {
    ["Succeeded", "Failed", "Halted"].contains(&text(&status["phase"]))
}

/// Thaws the frozen nodes, resumes the suspended jobs and cuts each back-off short.
fn end_every_wait(cluster: &Cluster, objects: &[Value]) {
    for object in objects {
        let path = path_of(object);
        if object["kind"] == "Node" {
            cluster.patch(&path, json!({"metadata": {"annotations": {"hollow.bellows.dev/frozen": null}}}));
        } else if is_job(object) && object["spec"]["suspend"] == true {
            cluster.patch(&path, json!({"spec": {"suspend": false}}));
        } else if is_job(object) && status(object)["restart"]["cause"] == "Failure" {
            let field = format!("{}/restart/notBefore", status_path(object));
            cluster.patch(&format!("{path}/status"), json!({}).with(&field, json!(chrono::Utc::now())));
        }
    }
}

/// Lets the job's pods stop, transfer or train to their end. Returns whether the job has ended.
fn play_pods(cluster: &Cluster, job: &Value, pods: &[Value]) -> bool {
    let status = status_now(cluster, job);
    for pod in pods.iter().filter(|pod| pod["metadata"]["labels"]["bellows.dev/job-uid"] == job["metadata"]["uid"]) {
        let is_due = match text(&pod["metadata"]["labels"]["bellows.dev/role"]) {
            "Download" | "Upload" => true,
            "trainer" | "chief" => status["phase"] == "Running" || status["phase"] == "Storing",
            _ => false,
        };
        let (part, patch) = if !pod["metadata"]["deletionTimestamp"].is_null() {
            ("", json!({"metadata": {"annotations": {"hollow.bellows.dev/stop-seconds": "0"}}}))
        } else if is_due && is_running(pod) {
            ("/status", success_of(pod))
        } else {
            continue;
        };
        // This is refused if the pod has changed or gone since it was listed, and the next look sees what became of it.
        let _ = cluster.request(
            "PATCH",
            &format!("{}{part}", path_of_pod(pod)),
            &patch.with("metadata/resourceVersion", pod["metadata"]["resourceVersion"].clone()),
        );
    }
    has_ended(&status)
}

/// Each container ends with the message of a transfer that went well, in case it is one.
fn success_of(pod: &Value) -> Value {
    let now = chrono::Utc::now();
    let state = json!({"terminated": {"exitCode": 0, "message": "\"Done\"", "startedAt": now, "finishedAt": now}});
    let containers = pod["spec"]["containers"].as_array().unwrap().iter();
    let ended: Value = containers.map(|each| container(text(&each["name"]), state.clone())).collect();
    json!({"status": {"phase": "Succeeded", "containerStatuses": ended}})
}

fn assert_ended_as_it_should(job: &str, then: &Value, now: &Value) {
    let phase =
        if has_ended(then) { text(&then["phase"]) } else { then["outcome"]["phase"].as_str().unwrap_or("Succeeded") };
    // The release had seen this crash, and had not counted it yet.
    let restarts = then["restarts"].as_u64().unwrap() + u64::from(then["restart"]["cause"] == "Crash");
    assert_eq!(json!([now["phase"], now["restarts"]]), json!([phase, restarts]), "{job}: {now}");
    assert!(history(now).starts_with(&history(then)), "{job}: {now}");
    for field in ["/firstRunTime", "/completionTime", "/lastFailure", "/volume/claimName", "/volume/subPath"] {
        assert!(then.pointer(field).is_none_or(|value| Some(value) == now.pointer(field)), "{job}: {field} in {now}");
    }
}
