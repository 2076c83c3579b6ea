//! Converted jobs on hollow nodes.

use super::*;

const EXAMPLES: [&str; 7] = ["trainjob", "jobset", "indexed-job", "volcano", "mpijob", "paddlejob", "jaxjob"];

#[test]
fn each_example_passes_a_dry_run_and_the_api_server_takes_its_pods() {
    check_dry_runs(&EXAMPLES.map(example));
}

#[test]
#[ignore = "needs BELLOWS_SAMPLES"]
fn published_samples_pass_a_dry_run_and_the_api_server_takes_their_pods() {
    let mut all = ["trainjob", "jobset", "indexed-job", "volcano", "mpijob", "paddlejob", "jaxjob"]
        .map(published_samples)
        .concat();
    for runtime in published_samples("trainingruntime") {
        let spec = json!({"runtimeRef": {"name": name(&objects(&runtime)[0])}, "trainer": {"command": ["train"], "numNodes": 2}});
        let job = json!({"apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": "TrainJob", "metadata": {"name": "a"}, "spec": spec});
        all.push(format!("{runtime}\n---\n{job}"));
    }
    check_dry_runs(&all);
}

fn check_dry_runs(manifests: &[String]) {
    let stage = Stage::new(1, &["--transfer-image=example.com/bellows"]);
    let file = stage.cluster.path(&format!("{}-dry-run.json", stage.namespace));
    stage.cluster.post(&stage.path("serviceaccounts"), &json!({"metadata": {"name": "training-sa"}}));
    for (at, manifest) in manifests.iter().enumerate() {
        for object in objects(&convert(manifest, &[])) {
            let mut object = object.with("metadata/namespace", &*stage.namespace);
            std::fs::write(&file, object.to_string()).unwrap();
            stage.cluster.kubectl(&["create", "--dry-run=server", "-f", file.to_str().unwrap()]).unwrap();
            if object["kind"] != "ElasticJob" {
                continue;
            }
            // The daemon tries a job's pods in a dry run before it plans, so a job that is planned for has passed.
            // This cluster has no priority classes, and allows no privileged pods.
            edit_pods(&mut object, &|pod| {
                (pod["priorityClassName"], pod["containers"][0]["securityContext"]) = (Value::Null, Value::Null)
            });
            let job = format!("job-{at}-{}", name(&object));
            let job = job.trim_end_matches('-');
            stage.submit(object.with("metadata/name", job).with("spec/after", json!([])));
            let status = stage.wait_for(job, "a plan", |status| !["", "Queued"].contains(&text(&status["reason"])));
            assert!(!["InvalidSpec", "CreateRefused"].contains(&text(&status["reason"])), "{job}: {status}");
            stage.cluster.delete(&stage.job_path(job));
        }
    }
}

fn without_volumes(manifest: &str) -> Value {
    let mut job = objects(manifest).pop().unwrap();
    edit_pods(&mut job, &|pod| (pod["volumes"], pod["containers"][0]["volumeMounts"]) = (Value::Null, Value::Null));
    job
}

#[test]
fn each_pod_of_a_pytorchjob_has_a_service_of_its_old_name_until_the_job_ends() {
    let stage = Stage::new(1, &[]);
    stage.apply(convert(&without_volumes(include_str!("../../../examples/pytorchjob.yaml")).to_string(), &[]));
    stage.runs("train", 3);
    stage.edit("train", json!({"trainers": {"min": 4, "max": 4}}));
    let pods = stage.runs("train", 4);
    assert_eq!(
        Vec::from_iter(pods.iter().map(name)),
        ["train-master-0", "train-worker-0", "train-worker-1", "train-worker-2"]
    );
    for pod in &pods {
        let service = stage.cluster.get(&stage.path(&format!("services/{}", name(pod)))).unwrap();
        let selects = |pod: &&Value| {
            service["spec"]["selector"]
                .as_object()
                .unwrap()
                .iter()
                .all(|(key, value)| pod["metadata"]["labels"][key] == *value)
        };
        assert_eq!(Vec::from_iter(pods.iter().filter(selects)), [pod]);
    }
    stage.exit(&pods[0], 0, "");
    eventually("the Services to go", || stage.services().is_empty().then_some(()));
}

#[test]
fn a_pytorchjob_waits_for_its_original_to_end_but_not_for_its_pods_services() {
    let stage = Stage::new(1, &[]);
    let selector = json!({"training.kubeflow.org/job-name": "train", "training.kubeflow.org/replica-type": "master"});
    for (name, selector) in [("train-master-0", selector), ("train-worker-0", json!({"app": "other"}))] {
        stage.cluster.post(
            &stage.path("services"),
            &json!({"metadata": {"name": name}, "spec": {"clusterIP": "None", "selector": selector}}),
        );
    }
    let original = stage.add_pod("train-master-0", pod_spec(0).with("restartPolicy", "Never"));
    stage.add_policy("services", "object.metadata.name != 'train-worker-1'", "no more Services");
    let try_service =
        ["create", "service", "clusterip", "train-worker-1", "--tcp=1", "--dry-run=server", "-n", &stage.namespace];
    eventually("the policy", || stage.cluster.kubectl(&try_service).err());
    stage.apply(convert(&without_volumes(include_str!("../../../examples/pytorchjob.yaml")).to_string(), &[]));
    assert_mentions(&stage.says("train", "CreateRefused")["message"], "train-master-0 of another job still runs");
    stage.exit(&original, 0, "");
    stage.runs("train", 3);
    let warned = || stage.cluster.list(&stage.path("events?fieldSelector=reason%3DServiceRefused"));
    let mentions = |host: &str| warned().iter().any(|event| text(&event["message"]).contains(host));
    eventually("the warning", || (mentions("train-worker-0") && mentions("train-worker-1")).then_some(()));
    assert!(!mentions("train-master-0"));
}

#[test]
fn a_service_that_has_the_jobs_subdomain_is_used_if_it_selects_its_pods_and_is_named_if_not() {
    let stage = Stage::new(1, &[]);
    let (manifest, path) = (example("indexed-job"), stage.path("services/peers"));
    let service = stage
        .cluster
        .post(&stage.path("services"), &objects(&manifest).remove(0).with("spec/selector/job-name", "other"));
    stage.apply(convert(&without_volumes(&manifest).to_string(), &[]));
    assert_mentions(&stage.says("indexed", "CreateRefused")["message"], "the Service peers");
    assert_eq!(stage.pods("indexed").len(), 0);
    stage.cluster.patch(&path, json!({"spec": {"selector": {"job-name": "indexed"}}}));
    for pod in stage.runs("indexed", 2) {
        stage.exit(&pod, 0, "");
    }
    stage.reaches("indexed", "Succeeded");
    assert_eq!(uid(&stage.cluster.get(&path).unwrap()), uid(&service));
}

#[test]
fn a_job_of_several_tasks_succeeds_only_when_the_last_has_finished() {
    let stage = Stage::new(1, &[]);
    let task = |name: &str, gpus| json!({"name": name, "replicas": 2, "template": {"spec": pod_spec(gpus)}});
    let tasks = json!({"plugins": {"svc": []}, "tasks": [task("worker", 2), task("saver", 1)]});
    stage.apply(convert(&objects(&example("volcano")).remove(0).with("spec", tasks).to_string(), &[]));
    let pods = stage.runs("volcano", 2);
    pods[..3].iter().for_each(|pod| stage.exit(pod, 0, ""));
    stage.wait_for("volcano", "three pods' results", |status| {
        status["completed"] == json!({"saver": "0", "trainer": "0-1"})
    });
    let last = || stage.cluster.get(&stage.pod_path(&pods[3])).is_some_and(|pod| is_running(&pod));
    stays((json!("Running"), true), || (stage.status("volcano")["phase"].clone(), last()));
    stage.exit(&pods[3], 0, "");
    stage.reaches("volcano", "Succeeded");
}

#[test]
fn submit_follows_a_job_with_its_steps_and_keeps_the_name_that_its_command_relies_on() {
    let stage = Stage::new(1, &[]);
    let user = stage.user_with_role("edit");
    user.write("set.json", without_volumes(&example("jobset")).to_string());
    user.write("job.json", without_volumes(&example("indexed-job")).to_string());
    user.fails("submit job.json --name other", "the host indexed-0");
    let mut following = user.start("submit set.json --follow");
    for (job, size) in [("set-prepare", 1), ("set", 2)] {
        stage.is_served(job).runs(job, size).iter().for_each(|pod| stage.exit(pod, 0, ""));
    }
    assert_eq!(following.exit_code(), 0);
    user.fails("submit --from set", "the host set-workers-0");
}
