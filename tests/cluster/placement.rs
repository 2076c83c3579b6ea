//! What the planner must know of the scheduler and the kubelet: ports, rules about other pods, priority and volumes.

use std::collections::BTreeSet;

use crate::{
    harness::*,
    storage::{IMAGE, with_data},
};

pub const HOSTNAME: &str = "kubernetes.io/hostname";

pub fn is_unschedulable(pod: &Value) -> bool {
    pod["status"]["conditions"][0]["reason"] == "Unschedulable"
}

pub fn priority_class(stage: &Stage, value: i32, policy: &str) -> String {
    let name = format!("{}-{value}-{}", stage.namespace, policy.to_lowercase());
    let class = json!({"metadata": {"name": name}, "value": value, "preemptionPolicy": policy});
    stage.cluster.post("/apis/scheduling.k8s.io/v1/priorityclasses", &class);
    let pod = json!({"metadata": {"name": "try"}, "spec": pod_spec(0).with("priorityClassName", &*name)});
    eventually("the class", || stage.cluster.request("POST", &stage.path("pods?dryRun=All"), &pod).ok());
    name
}

/// A bound claim on a disk, whose volume also has the fields of `volume`. Returns the `volumes` of a pod that mounts it.
pub fn add_claim(stage: &Stage, mode: &str, volume: Value) -> Value {
    let (name, size) = (&stage.namespace, json!({"storage": "1Gi"}));
    let volume = volume
        .with("capacity", size.clone())
        .with("accessModes", [mode])
        .with("csi", json!({"driver": format!("{name}.example.com"), "volumeHandle": name}));
    stage.cluster.post("/api/v1/persistentvolumes", &json!({"metadata": {"name": name}, "spec": volume}));
    let claim = json!({
        "metadata": {"name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"accessModes": [mode], "resources": {"requests": size}, "volumeName": name},
    });
    stage.cluster.post(&stage.path("persistentvolumeclaims"), &claim);
    json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
}

/// Makes each node a rack of its own, which is a topology that the planner does not model.
pub fn add_racks(stage: &mut Stage, nodes: usize) {
    for number in 1..=nodes {
        stage.patch_node(&stage.node(number), json!({"metadata": {"labels": {"rack": stage.node(number)}}}));
    }
    stage.start_daemon();
}

pub fn anti_affinity(topology: &str, labels: Value) -> Value {
    let term = json!({"labelSelector": {"matchLabels": labels}, "topologyKey": topology});
    json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
}

fn nodes_of(pods: &[Value]) -> BTreeSet<String> {
    pods.iter().map(node_of).collect()
}

#[test]
fn of_two_jobs_that_each_need_every_node_to_themselves_one_runs_and_then_the_other() {
    for topology in [HOSTNAME, "rack"] {
        let mut stage = Stage::new(12, &[]);
        add_racks(&mut stage, 12);
        stage.daemon = None;
        let apart = anti_affinity(topology, json!({"bellows.dev/role": "trainer"}));
        for name in ["a", "b"] {
            stage.submit(job(name, "Gang", 12, 12).with_pod("affinity", apart.clone()));
        }
        stage.start_daemon();
        let first =
            eventually("one to run", || ["a", "b"].into_iter().find(|job| stage.status(job)["phase"] == "Running"));
        assert_eq!((nodes_of(&stage.runs(first, 12)).len(), &stage.status(first)["setback"]), (12, &Value::Null));
        stage.cluster.delete(&stage.job_path(first));
        stage.runs(if first == "a" { "b" } else { "a" }, 12);
    }
}

#[test]
fn nobody_shrinks_for_a_job_whose_host_ports_need_more_nodes_than_can_be_freed() {
    let stage = Stage::new(4, &[]);
    stage.start(job("fixed", "Gang", 3, 3).with_gpus(8), 3);
    stage.start(job("elastic", "Torch", 1, 8), 8);
    let ports = json!([{"containerPort": 80, "hostPort": 80}]);
    stage.submit(job("ports", "Gang", 4, 4).with_pod("containers/0/ports", ports));
    assert_mentions(&stage.says("ports", "InsufficientCapacity")["message"], "its host ports");
    stays(vec![], || history(&stage.status("elastic")));
    stage.cluster.delete(&stage.job_path("fixed"));
    assert_eq!(nodes_of(&stage.runs("ports", 4)).len(), 4);
}

#[test]
fn a_minimum_has_the_scheduler_preempt_filler_unless_its_class_never_preempts() {
    let mut stage = Stage::new(1, &[]);
    let filler = stage.add_pod("filler", pod_spec(8).with("priorityClassName", priority_class(&stage, -1, "Never")));
    eventually("the filler", || stage.cluster.get(&stage.pod_path(&filler)).filter(is_running));
    stage.start_daemon();
    stage.submit(job("polite", "Gang", 8, 8).with_pod("priorityClassName", priority_class(&stage, 2000, "Never")));
    stage.says("polite", "InsufficientCapacity");
    let urgent = priority_class(&stage, 1000, "PreemptLowerPriority");
    stage.cluster.delete(&stage.job_path("polite"));
    stage.start(job("urgent", "Gang", 8, 8).with_pod("priorityClassName", urgent), 8);
    assert_eq!((stage.cluster.get(&stage.pod_path(&filler)), &stage.status("urgent")["setback"]), (None, &Value::Null));
}

#[test]
fn a_minimum_is_moved_for_free_so_that_a_job_or_a_pod_gets_a_whole_node() {
    for is_job in [true, false] {
        let stage = Stage::new(4, &["--restart-limit", "0"]);
        let jobs = ["a", "b", "c", "d"];
        jobs.iter().for_each(|name| drop(stage.start(job(name, "Torch", 1, 8), 8)));
        if is_job {
            stage.start(job("large", "Gang", 1, 1).with_gpus(8), 1);
        } else {
            let large = stage.add_pod("large", pod_spec(8));
            eventually("the pod to run", || stage.cluster.get(&stage.pod_path(&large)).filter(is_running));
        }
        for name in jobs {
            assert_eq!(stage.reaches(name, "Running")["restarts"], 0);
            assert!(!history(&stage.status(name)).contains(&0));
        }
    }
}

#[test]
fn trainers_keep_to_the_node_that_has_their_read_write_once_volume_attached() {
    let mut stage = Stage::new(3, &[]);
    let volumes = add_claim(&stage, "ReadWriteOnce", json!({}));
    stage.add_pod("notebook", pod_spec(2).with("nodeName", stage.node(2)).with("volumes", volumes.clone()));
    stage.start_daemon();
    stage.submit(job("large", "Torch", 9, 9).with_pod("volumes", volumes.clone()));
    assert_mentions(&stage.says("large", "TooLarge")["message"], "ReadWriteOnce volume keeps it to one node");
    let pods = stage.start(job("a", "Torch", 2, 24).with_pod("volumes", volumes), 6);
    assert_eq!(nodes_of(&pods), [stage.node(2)].into());
    assert_mentions(&stage.says("a", "InsufficientCapacity")["message"], "ReadWriteOnce");
}

#[test]
fn a_read_write_once_volume_that_is_never_attached_can_span_nodes() {
    let stage = Stage::new(2, &[]);
    let driver =
        json!({"metadata": {"name": format!("{}.example.com", stage.namespace)}, "spec": {"attachRequired": false}});
    stage.cluster.post("/apis/storage.k8s.io/v1/csidrivers", &driver);
    stage.start(job("a", "Torch", 16, 16).with_pod("volumes", add_claim(&stage, "ReadWriteOnce", json!({}))), 16);
}

#[test]
fn a_claim_that_cannot_be_provisioned_is_reported_in_the_provisioners_words() {
    let stage = Stage::new(1, &[IMAGE]);
    let class = json!({
        "metadata": {"name": stage.namespace},
        "provisioner": "ebs.csi.aws.com",
        "volumeBindingMode": "WaitForFirstConsumer",
    });
    stage.cluster.post("/apis/storage.k8s.io/v1/storageclasses", &class);
    stage.submit(with_data(job("a", "Torch", 1, 2)).with("spec/storage/className", &*stage.namespace));
    let claim = eventually("the claim", || stage.cluster.list(&stage.path("persistentvolumeclaims")).pop());
    let why = "failed to provision volume: Volume capabilities not supported";
    let about = json!({"kind": "PersistentVolumeClaim", "namespace": stage.namespace, "name": name(&claim), "uid": uid(&claim)});
    let event = json!({"metadata": {"name": "no"}, "involvedObject": about, "type": "Warning", "reason": "ProvisioningFailed", "message": why});
    stage.cluster.post(&stage.path("events"), &event);
    let status = stage.wait_for("a", "the reason", |status| text(&status["message"]).contains(why));
    assert_eq!(status["reason"], "SetupFailed");
    assert_mentions(&status["message"], "access mode");
}

#[test]
fn an_invalid_edit_does_not_keep_a_teams_guarantee_from_it() {
    for (runtime, left) in [("Independent", 8), ("Torch", 0)] {
        let mut stage = Stage::alone(&["--nodes", "2x8"], &[]);
        stage.cluster.post("/api/v1/namespaces", &json!({"metadata": {"name": "vision"}}));
        let spec = json!({"namespaces": ["vision"], "guaranteed": {"nvidia.com/gpu": 12}});
        let team =
            json!({"apiVersion": "bellows.dev/v1", "kind": "Team", "metadata": {"name": "vision"}, "spec": spec});
        stage.cluster.post("/apis/bellows.dev/v1/teams", &team);
        eventually("the account", || stage.cluster.get("/api/v1/namespaces/vision/serviceaccounts/default"));
        stage.start(job("a", runtime, 1, 16), 16);
        let (pods, typo) = (stage.pod_uids("a"), pod_spec(1).with("containers/0/resources/limits/memory", "1GB"));
        stage.edit("a", json!({"trainers": {"template": {"spec": typo}}}));
        stage.says("a", "InvalidSpec");
        stage.start_daemon();
        stays(pods, || stage.pod_uids("a"));

        stage.namespace = "vision".into();
        stage.start(job("b", "Torch", 8, 8), 8);
        stage.namespace = "default".into();
        eventually("it to shrink", || (stage.pods("a").len() == left).then_some(()));
        stage.edit("a", json!({"trainers": {"template": {"spec": pod_spec(1)}}}));
        stage.runs("a", 8);
        assert_eq!(stage.status("a")["restarts"], 0);
    }
}
