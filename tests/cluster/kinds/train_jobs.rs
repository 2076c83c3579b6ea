//! TrainJobs that are served in place, on hollow nodes.

use super::*;

const GROUP: &str = "/apis/trainer.kubeflow.org/v1alpha1";
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

fn train_job(name: &str) -> Value {
    let trainer = json!({"command": ["torchrun", "train.py"], "numNodes": 2, "resourcesPerNode": {"limits": {"nvidia.com/gpu": 1}}});
    let spec = json!({"runtimeRef": {"name": "torch-distributed"}, "trainer": trainer});
    json!({"apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": "TrainJob", "metadata": {"name": name}, "spec": spec})
}

fn crd(group: &str, version: &str, kind: &str, status: Value) -> Value {
    let (plural, open) =
        (format!("{}s", kind.to_lowercase()), json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}));
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": open, "status": status}}});
    let versions =
        json!([{"name": version, "served": true, "storage": true, "subresources": {"status": {}}, "schema": schema}]);
    let spec =
        json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions});
    json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": spec})
}

#[test]
fn a_train_job_follows_its_edits_but_not_its_runtimes_and_takes_everything_with_it() {
    let mut stage = Stage::alone(&["--nodes", "1x8", "--no-garbage-collector"], &["--scale-cooldown=0s"]);
    assert_eq!(stage.cluster.get(&format!("{CRDS}/trainjobs.trainer.kubeflow.org")), None);
    stage.serve_train_jobs();
    let (path, runtime) = (stage.train_job_path("a"), format!("{GROUP}/clustertrainingruntimes/torch-distributed"));
    let annotate = |stage: &Stage, max: &str| {
        stage.cluster.patch(&path, json!({"metadata": {"annotations": {"bellows.dev/max-nodes": max}}}))
    };
    stage.apply(train_job("a"));
    let image = stage.is_served("a").runs("a", 2)[0]["spec"]["containers"][0]["image"].clone();

    let container = "spec/template/spec/replicatedJobs/0/template/spec/template/spec/containers/0";
    stage
        .cluster
        .patch(&runtime, stage.cluster.get(&runtime).unwrap().with(&format!("{container}/image"), "example.com/new"));
    annotate(&stage, "4");
    assert_eq!(stage.runs("a", 4)[3]["spec"]["containers"][0]["image"], image);
    annotate(&stage, "many");
    assert_mentions(&stage.train_job_says("a", "EditRefused", "InvalidSpec"), "bellows.dev/max-nodes");
    annotate(&stage, "4");
    let has_no_conditions =
        |stage: &Stage| stage.cluster.get(&path).filter(|job| job["status"]["conditions"].is_null());
    let (settled, pods) = (eventually("the edit", || has_no_conditions(&stage)), stage.pod_uids("a"));
    stage.start_daemon();
    stays((Some(settled), pods), || (stage.cluster.get(&path), stage.pod_uids("a")));
    assert_eq!(
        stage.cluster.get(&runtime).unwrap().pointer(&format!("/{container}/image")).unwrap(),
        "example.com/new"
    );

    stage.cluster.patch(&path, json!({"spec": {"suspend": true}}));
    stage.train_job_says("a", "Suspended", "Suspended");
    stage.has_no_pods("a");
    stage.cluster.patch(&path, json!({"spec": {"suspend": false}}));
    let pods = stage.runs("a", 4);
    eventually("the condition to go", || has_no_conditions(&stage));
    pods.iter().for_each(|pod| stage.exit(pod, 0, ""));
    stage.train_job_says("a", "Complete", "Completed");
    stage.cluster.delete(&path);
    stage.has_no_pods("a");

    // The commands act on the TrainJob, which would otherwise undo what they did.
    stage.apply(train_job("b"));
    stage.is_served("b").runs("b", 2);
    let user = stage.user_with_role("edit");
    eventually("the role", || {
        stage.cluster.allows("default-edit", "default", "delete", "trainjobs.trainer.kubeflow.org").then_some(())
    });
    user.run("suspend b");
    assert_eq!(stage.cluster.get(&stage.train_job_path("b")).unwrap()["spec"]["suspend"], true);
    stage.train_job_says("b", "Suspended", "Suspended");
    user.run("resume b");
    stage.runs("b", 2);
    assert_shows(&user.run("delete b"), &["trainjob"]);
    stage.has_no_pods("b");

    check_that_a_job_says_why_it_does_not_start(&stage);
}

fn check_that_a_job_says_why_it_does_not_start(stage: &Stage) {
    let step = |name: &str, label: &str| {
        let metadata = json!({"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": label}});
        let pod = pod_spec(0).with("containers/0/name", name);
        json!({"name": name, "template": {"metadata": metadata, "spec": {"backoffLimit": 0, "template": {"spec": pod}}}})
    };
    let steps = [step("dataset-initializer", "dataset-initializer"), step("node", "trainer")];
    let runtime = train_job("own")
        .with("kind", "TrainingRuntime")
        .with("spec", json!({"template": {"spec": {"replicatedJobs": steps}}}));
    stage.apply(train_job("c").with("spec/runtimeRef", json!({"name": "own", "kind": "TrainingRuntime"})));
    assert_mentions(&stage.train_job_says("c", "Pending", "RuntimeNotFound"), "TrainingRuntime own");
    stage.apply(runtime);
    let fetcher = "c-dataset-initializer";
    stage.exit(&stage.is_served(fetcher).runs(fetcher, 1)[0], 1, "no such dataset");
    assert_mentions(&stage.train_job_says("c", "Failed", "FatalExit"), fetcher);

    stage.apply(train_job("d").with("spec/initializer/model/storageUri", "hf://a/b"));
    assert_mentions(&stage.train_job_says("d", "Failed", "InvalidSpec"), "spec.initializer.model");
    stage.start(job("e", "Gang", 1, 1), 1);
    stage.apply(train_job("e"));
    stage.train_job_says("e", "Pending", "NameTaken");
}

#[test]
fn kubeflows_crds_are_kept_and_its_controllers_jobs_are_left_alone() {
    let mut stage = Stage::alone(&["--nodes", "1x8"], &[]);
    // Like Kubeflow's, it drops any other key of a status.
    let list = json!({"type": "array", "items": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let status = json!({"type": "object", "properties": {"conditions": list, "jobsStatus": list}});
    let theirs = stage.cluster.post(CRDS, &crd("trainer.kubeflow.org", "v1alpha1", "TrainJob", status));
    stage.cluster.post(CRDS, &crd("jobset.x-k8s.io", "v1alpha2", "JobSet", json!({"type": "object"})));
    let webhooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    stage.cluster.post(webhooks, &json!({"metadata": {"name": "validator.trainer.kubeflow.org"}}));
    stage.serve_train_jobs();
    assert!(stage.daemon.as_ref().unwrap().log().contains("Kubeflow's Trainer controller is installed"));
    assert_eq!(stage.cluster.get(&format!("{CRDS}/{}", name(&theirs))).unwrap()["spec"], theirs["spec"]);
    assert!(stage.cluster.list(&format!("{GROUP}/clustertrainingruntimes")).is_empty());

    let paths = ["started", "new"].map(|name| stage.train_job_path(name));
    let [started, _] = ["started", "new"]
        .map(|name| stage.cluster.post(stage.train_job_path("").trim_end_matches('/'), &train_job(name)));
    let owner =
        json!({"apiVersion": started["apiVersion"], "kind": "TrainJob", "name": "started", "uid": uid(&started)});
    stage.apply(json!({"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "metadata": {"name": "started", "ownerReferences": [owner]}}));
    let events = |stage: &Stage| stage.cluster.list(&stage.path("events?fieldSelector=reason%3DLeftToKubeflow")).len();
    eventually("an event for each", || (events(&stage) == 2).then_some(()));
    assert!(paths.iter().all(|path| stage.cluster.get(path).unwrap()["status"].is_null()));

    stage.cluster.delete(&format!("{webhooks}/validator.trainer.kubeflow.org"));
    stage.start_daemon();
    stage.is_served("new").runs("new", 2).iter().for_each(|pod| stage.exit(pod, 0, ""));
    stage.train_job_says("new", "Complete", "Completed");
    eventually("the event about its JobSet", || (events(&stage) == 3).then_some(()));
    assert_eq!(stage.cluster.get(&stage.job_path("started")), None);
}
