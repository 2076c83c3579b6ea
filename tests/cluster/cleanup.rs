//! Autoclean, time to live and the garbage collector.

use crate::harness::*;

#[test]
fn autoclean_removes_finished_pods_unless_the_job_says_otherwise() {
    let stage = Stage::new(1, &["--autoclean"]);
    let brief = |name| job(name, "Gang", 2, 2).hollow(&[("run-seconds", "0.5")]);
    stage.submit(brief("tidy"));
    stage.submit(brief("kept").with("spec/autoclean", false));
    stage.reaches("tidy", "Succeeded");
    stage.reaches("kept", "Succeeded");
    stage.has_no_pods("tidy");
    stays(2, || stage.pods("kept").len());

    stage.edit("kept", json!({"ttlSecondsAfterFinished": 1}));
    stage.has_no_pods("kept");
    assert_eq!(stage.cluster.get(&stage.job_path("kept")), None);
}

#[test]
fn everything_goes_with_a_deleted_job_even_if_the_daemon_was_down() {
    let mut stage = Stage::new(2, &["--lost-node-timeout", "1s"]);
    stage.start(job("watched", "Torch", 2, 2), 2);
    stage.start(job("missed", "Torch", 12, 12), 12);
    stage.cluster.delete(&stage.job_path("watched"));
    stage.has_no_pods("watched");

    stage.daemon = None;
    stage.lose_node(&stage.node(2));
    stage.cluster.delete(&stage.job_path("missed"));
    stage.start_daemon();
    stage.has_no_pods("missed");
    eventually("the Services to go", || stage.services().is_empty().then_some(()));
}

#[test]
fn a_pod_goes_though_its_node_dies_between_stopping_it_and_removing_it() {
    let stage = Stage::new(1, &["--lost-node-timeout", "1s"]);
    let jobs = ["deleted", "foreground", "halted", "suspended"];
    let pods = jobs.map(|name| stage.start(job(name, "Gang", 1, 1), 1).remove(0));
    stage.freeze_node(&stage.node(1));
    stage.cluster.delete(&stage.job_path("deleted"));
    let foreground = json!({"propagationPolicy": "Foreground"});
    stage.cluster.request("DELETE", &stage.job_path("foreground"), &foreground).unwrap();
    // As Kubernetes' own collector would, which this control plane does not run.
    stage.cluster.delete(&stage.pod_path(&pods[1]));
    stage.edit("halted", json!({"halt": true}));
    stage.edit("suspended", json!({"suspend": true}));
    for pod in &pods {
        eventually("its deletion", || stage.cluster.get(&stage.pod_path(pod)).filter(|pod| !is_running(pod)));
        stage.exit(pod, 143, "");
    }
    // While the node counts as ready, the last step is its kubelet's.
    stays([1; 4], || jobs.map(|job| stage.pods(job).len()));

    stage.lose_node(&stage.node(1));
    jobs.into_iter().for_each(|job| stage.has_no_pods(job));
}

#[test]
fn the_collector_goes_by_owner_uid_and_touches_nothing_else() {
    let stage = Stage::new(2, &["--gc-interval", "1s", "--lost-node-timeout", "0s"]);
    stage.start(job("a", "Torch", 1, 1), 1);
    let label = json!({"bellows.dev/job": "a"});
    let owner = |api: &str| json!([{"apiVersion": api, "kind": "ElasticJob", "name": "a", "uid": "earlier", "controller": true}]);
    let plant = |name: &str, labels: &Value, owners: &Value| {
        let metadata = json!({"name": name, "labels": labels, "ownerReferences": owners});
        stage.cluster.post(&stage.path("services"), &json!({"metadata": metadata, "spec": {"clusterIP": "None"}}));
        stage.cluster.post(&stage.path("pods"), &json!({"metadata": metadata, "spec": pod_spec(0)}));
    };
    plant("labelled", &label, &Value::Null);
    plant("unlabelled", &Value::Null, &owner("bellows.dev/v1"));
    plant("other-operator", &label, &owner("example.com/v1"));
    stage.lose_node(&stage.node(2));
    stage.cluster.delete(&stage.pod_path(&stage.add_pod("stuck", pod_spec(0).with("nodeName", stage.node(2)))));
    plant("orphan", &label, &owner("bellows.dev/v1"));

    let exists = |path: &str| stage.cluster.get(&stage.path(path)).is_some();
    eventually("the orphans to go", || (!exists("pods/orphan") && !exists("services/orphan")).then_some(()));
    let counts = || ["pods", "services"].map(|kind| stage.cluster.list(&stage.path(kind)).len());
    stays([5, 4], counts);
}

#[test]
fn deleting_in_the_foreground_or_without_the_pods_works_as_for_any_owner() {
    let stage = Stage::alone(&["--nodes", "1x8"], &[]);
    let pods = stage.start(job("orphaned", "Torch", 2, 2), 2);
    stage.start(job("foreground", "Torch", 2, 2), 2);
    stage.cluster.kubectl(&["delete", "ej/foreground", "--cascade=foreground", "--timeout=180s"]).unwrap();
    stage.has_no_pods("foreground");

    stage.cluster.kubectl(&["delete", "ej/orphaned", "--cascade=orphan", "--timeout=180s"]).unwrap();
    let is_free = |pod: &Value| is_running(pod) && pod["metadata"]["finalizers"].is_null();
    eventually("the finalizers to go", || stage.pods("orphaned").iter().all(is_free).then_some(()));
    stays(pods.iter().map(uid).collect(), || stage.pod_uids("orphaned"));
}
