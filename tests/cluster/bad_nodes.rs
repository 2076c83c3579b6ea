//! Nodes that crash their trainers or have a bad condition, and scripts that only look as if they did.

use crate::harness::*;

const ECC: &str = "CUDA error: uncorrectable ECC error encountered";

fn records(stage: &Stage) -> Vec<Value> {
    stage.cluster.list(&format!("/apis/bellows.dev/v1/namespaces/{}/suspectnodes", stage.namespace))
}

/// Crashes each of the job's trainers that runs on a bad node, until `is_over` holds of the status and the pods.
#[track_caller]
fn crash_until(
    stage: &Stage,
    job: &str,
    (is_bad, log): (&dyn Fn(&str) -> bool, &str),
    is_over: impl Fn(&Value, &[Value]) -> bool,
) -> Value {
    eventually("the crashes to have their effect", || {
        let (status, pods) = (stage.status(job), stage.pods(job));
        if is_over(&status, &pods) {
            return Some(status);
        }
        // The first crash has the rest deleted, so one is all that can be relied on.
        let is_whole = status["phase"] == "Running" && status["restart"].is_null() && pods.iter().all(is_running);
        pods.iter().find(|pod| is_whole && is_bad(&node_of(pod))).inspect(|pod| stage.exit(pod, 1, log));
        None
    })
}

/// Crashes the job on the node of its first trainer until it runs elsewhere, and returns that node.
#[track_caller]
fn drive_off(stage: &Stage, job: &str, size: usize, log: &str) -> String {
    let bad = node_of(&stage.runs(job, size)[0]);
    let has_moved =
        |_: &Value, pods: &[Value]| pods.len() == size && pods.iter().all(|pod| is_running(pod) && node_of(pod) != bad);
    crash_until(stage, job, (&|node| node == bad, log), has_moved);
    bad
}

fn finish(stage: &Stage, job: &str, size: usize) -> Value {
    stage.runs(job, size).iter().for_each(|pod| stage.exit(pod, 0, ""));
    stage.reaches(job, "Succeeded")
}

#[track_caller]
fn has_event(stage: &Stage, reason: &str, words: &str) {
    let is_it = |event: &Value| event["reason"] == reason && text(&event["message"]).contains(words);
    eventually(reason, || stage.cluster.list(&stage.path("events")).into_iter().find(is_it));
}

#[test]
fn a_job_moves_off_a_bad_node_for_free_and_others_avoid_it_until_it_is_cleared() {
    let mut stage = Stage::new(4, &[]);
    stage.submit(job("a", "Torch", 2, 2).with_gpus(8));
    let bad = drive_off(&stage, "a", 2, "boom");
    has_event(&stage, "AvoidingNode", &bad);
    stage.wait_for("a", "its restarts back", |status| status["restarts"] == 0);
    has_event(&stage, "RestartsGivenBack", "that a bad node had cost it");
    let record = eventually("the record", || records(&stage).pop());
    assert_eq!((name(&record), &record["status"]["evidence"][0]["job"]), (&*bad, &json!("a")));

    // The record outlives both the job and the daemon.
    stage.cluster.delete(&stage.job_path("a"));
    stage.has_no_pods("a");
    stage.start_daemon();
    let pods = stage.start(job("b", "Torch", 1, 4).with_gpus(8), 3);
    assert!(pods.iter().all(|pod| node_of(pod) != bad));
    let why = format!("it keeps off the suspect node {bad}");
    stage.wait_for("b", &why, |status| text(&status["message"]).contains(&why));
    stays(vec![record], || records(&stage));

    let (user, evidence) = (stage.user_with_role("edit"), "job a crashed there");
    let row = format!("{bad} namespace {}", stage.namespace);
    assert_shows(&user.run("top"), &["SUSPECT NODE", &row, evidence]);
    assert_shows(&user.run("explain b"), &["Suspect nodes", &row, evidence]);
    let daemon = stage.daemon.as_ref().unwrap();
    assert_shows(&fetch(&daemon.address_of("metrics"), "/metrics").1, &[r#"suspect_nodes{state="AvoidedByTenant"} 1"#]);
    let evidence = format!("job {}/a crashed there", stage.namespace);
    assert_shows(&fetch(&daemon.address_of("dashboard"), "/api/overview/60").1, &[&evidence, r#""trouble":"suspect""#]);
    let kubectl = |arguments: &[&str]| stage.cluster.kubectl(&[arguments, &["-n", &stage.namespace]].concat()).unwrap();
    assert_shows(&kubectl(&["get", "suspectnodes"]), &[&bad, &evidence]);
    assert!(stage.cluster.get(&format!("/api/v1/nodes/{bad}")).unwrap()["spec"]["unschedulable"].is_null());

    kubectl(&["delete", "suspectnode", &bad]);
    stage.runs("b", 4);
}

#[test]
fn a_script_that_crashes_everywhere_fails_at_its_limit_and_blames_no_node() {
    let stage = Stage::new(4, &[]);
    for (name, log) in [("plain", "boom"), ("forged", ECC)] {
        stage.submit(job(name, "Torch", 1, 1));
        let status = crash_until(&stage, name, (&|_| true, log), |status, _| status["phase"] == "Failed");
        assert_eq!((&status["reason"], &status["restarts"]), (&json!("RestartLimitExceeded"), &json!(5)));
    }
    stage.start(job("next", "Torch", 4, 4).with_gpus(8), 4);
    assert!(records(&stage).is_empty());
}

#[test]
fn a_cleared_node_stays_clear_though_the_job_that_blamed_it_is_still_there() {
    let mut stage = Stage::new(2, &[]);
    stage.submit(job("a", "Gang", 1, 1));
    let bad = drive_off(&stage, "a", 1, ECC);
    assert_eq!(finish(&stage, "a", 1)["restarts"], 0);
    stage.wait_for("a", "its evidence to be stored", |status| status["nodeHistory"]["avoided"][0]["reported"] == true);
    assert_mentions(&records(&stage)[0]["status"]["message"], "with an ECC error");
    stage.daemon = None;
    stage.cluster.kubectl(&["delete", "suspectnode", &bad, "-n", &stage.namespace]).unwrap();
    stage.start_daemon();
    stage.start(job("b", "Gang", 1, 2).with_gpus(8), 2);
    stays(0, || records(&stage).len());
}

#[test]
fn pods_that_cannot_be_pinned_keep_off_the_node_too() {
    let stage = Stage::new(2, &[]);
    let apart =
        json!([{"topologyKey": "topology.kubernetes.io/zone", "labelSelector": {"matchLabels": {"no": "one"}}}]);
    let rule = "affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution";
    stage.submit(job("a", "Gang", 1, 1).with_pod(rule, apart));
    let bad = drive_off(&stage, "a", 1, ECC);
    let affinity = &stage.runs("a", 1)[0]["spec"]["affinity"]["nodeAffinity"];
    let rule = &affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"][0]["matchFields"];
    assert_eq!(*rule, json!([{"key": "metadata.name", "operator": "NotIn", "values": [bad]}]));
}

#[test]
fn it_takes_two_tenants_or_a_condition_to_keep_everyone_off_a_node() {
    let mut stage = Stage::alone(&["--nodes", "2x8"], &[]);
    let enter = |stage: &mut Stage, namespace: &str| {
        stage.cluster.post("/api/v1/namespaces", &json!({"metadata": {"name": namespace}}));
        stage.namespace = namespace.into();
        eventually("the service account", || stage.cluster.get(&stage.path("serviceaccounts/default")));
    };
    let home = "/apis/bellows.dev/v1/namespaces/default/suspectnodes";
    let mut blamed = Vec::new();
    for tenant in ["first", "second"] {
        enter(&mut stage, tenant);
        stage.submit(job(&format!("{tenant}-job"), "Gang", 1, 1).with_gpus(8));
        blamed.push(drive_off(&stage, &format!("{tenant}-job"), 1, ECC));
        finish(&stage, &format!("{tenant}-job"), 1);
        let is_stored = |record: &Value| record["status"]["evidence"][blamed.len() - 1]["namespace"] == tenant;
        eventually("the evidence", || stage.cluster.list(home).into_iter().find(is_stored));
    }
    // The second tenant was not kept off by the first one's word.
    let bad = &blamed[0];
    assert_eq!(*bad, blamed[1]);

    stage.namespace = "default".into();
    has_event(&stage, "NodeSuspect", &format!("node {bad} is avoided by all jobs"));
    enter(&mut stage, "third");
    assert_ne!(node_of(&stage.start(job("c", "Independent", 1, 2).with_gpus(8), 1)[0]), *bad);
    let user = stage.user_with_role("edit");
    let top = user.run("top");
    assert_shows(&top, &[&format!("{bad} all jobs"), "a job in another namespace crashed there 1 time with an ECC"]);
    assert!(!top.contains("first") && !top.contains("second"), "{top}");
    assert!(!stage.cluster.allows("third-edit", "third", "list", "suspectnodes.bellows.dev"));

    let set_condition = |status: &str| {
        let gpus = json!({"type": "AcceleratedHardwareReady", "status": status});
        let conditions = json!([{"type": "Ready", "status": "True"}, gpus]);
        stage.cluster.patch(&format!("/api/v1/nodes/{bad}/status"), json!({"status": {"conditions": conditions}}));
    };
    let shown =
        |words: &str, is_shown: bool| eventually(words, || (user.run("top").contains(words) == is_shown).then_some(()));
    set_condition("False");
    shown("its condition AcceleratedHardwareReady is False", true);
    stage.cluster.delete(&format!("{home}/{bad}"));
    shown("another namespace", false);
    stays(1, || stage.pods("c").len());
    set_condition("True");
    stage.runs("c", 2);
}

#[test]
fn under_the_role_of_an_earlier_release_the_daemon_warns_once_and_a_job_still_moves() {
    let mut stage = Stage::without_daemon(&["--nodes", "2x8"]);
    let path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/test-bellows";
    let mut rules = stage.cluster.get(path).unwrap()["rules"].as_array().unwrap().clone();
    rules.retain(|rule| rule["resources"] != json!(["suspectnodes"]));
    let names = rules.iter_mut().filter_map(|rule| rule.get_mut("resourceNames")?.as_array_mut());
    names.for_each(|names| names.retain(|name| name != "suspectnodes.bellows.dev"));
    stage.cluster.patch(path, json!({"rules": rules}));
    let may_list = || stage.cluster.allows("bellows", "default", "list", "suspectnodes.bellows.dev");
    eventually("the role to apply", || (!may_list()).then_some(()));
    stage.start_daemon();

    stage.submit(job("a", "Gang", 1, 1));
    drive_off(&stage, "a", 1, "boom");
    assert_eq!(finish(&stage, "a", 1)["restarts"], 0);
    stays(1, || stage.daemon.as_ref().unwrap().log().to_lowercase().matches("cannot list suspectnodes").count());
    assert!(!stage.daemon.as_ref().unwrap().log().contains("could not be written"));
}
