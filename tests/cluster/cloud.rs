//! Nodes that come and go.

use std::sync::Once;

use crate::{
    harness::*,
    storage::{IMAGE, with_data},
};

fn showing_demand() -> Stage {
    static CLASS: Once = Once::new();
    let stage = Stage::new(1, &["--demand-priority-class", "bellows-demand"]);
    CLASS.call_once(|| stage.apply(include_str!("../../deploy/demand.yaml")));
    stage
}

#[test]
fn a_waiting_job_shows_its_demand_and_starts_on_the_node_that_appears_for_it() {
    let stage = showing_demand();
    stage.start(job("runs", "Torch", 6, 6), 6);
    stage.submit(job("waits", "Torch", 6, 6));

    // What a node autoscaler does: it adds a node for the pods that the scheduler has turned away.
    let is_refused = |pod: &&Value| pod["status"]["conditions"][0]["reason"] == "Unschedulable";
    let placeholders = eventually("unschedulable pods", || {
        Some(stage.pods("waits")).filter(|pods| pods.len() == 6 && pods.iter().filter(is_refused).count() == 4)
    });
    assert!(placeholders.iter().all(|pod| pod["spec"]["priority"] == -10));
    assert_eq!(placeholders[0]["spec"]["containers"][0]["resources"]["requests"], json!({"nvidia.com/gpu": "1"}));
    // Those that did find room give it up to anyone.
    stage.start(job("small", "Torch", 2, 2), 2);
    assert_eq!(stage.status("waits")["phase"], "Pending");

    stage.add_node(2);
    eventually("the placeholders to go", || {
        (stage.pods("waits").len() == 6 && stage.runs("waits", 6).len() == 6).then_some(())
    });
    assert_eq!(json!([stage.status("waits")["restarts"], stage.status("runs")["attempt"]]), json!([0, 0]));
}

#[test]
fn a_job_that_needs_a_node_for_each_trainer_asks_for_nodes_though_there_are_free_gpus() {
    let stage = showing_demand();
    stage
        .submit(job("a", "Torch", 2, 2).with_pod("containers/0/ports", json!([{"containerPort": 80, "hostPort": 80}])));
    let is_refused = |pod: &Value| pod["status"]["conditions"][0]["reason"] == "Unschedulable";
    eventually("an unschedulable placeholder", || stage.pods("a").into_iter().find(is_refused));
}

#[test]
fn growth_keeps_off_the_nodes_that_should_scale_down() {
    let mut stage = Stage::new(2, &["--grow-node-selector", "pool notin (burst)"]);
    stage.patch_node(&stage.node(1), json!({"metadata": {"labels": {"pool": "burst"}}}));
    stage.start_daemon();
    assert!(stage.start(job("a", "Torch", 2, 16), 8).iter().all(|pod| node_of(pod) == stage.node(2)));
    assert_mentions(&stage.says("a", "InsufficientCapacity")["message"], "--grow-node-selector");
}

#[test]
fn trainer_0_avoids_spot_nodes_and_a_doomed_node_is_left_in_one_resize() {
    let mut stage = Stage::new(3, &["--scale-cooldown", "1h"]);
    for spot in [1, 2] {
        stage.patch_node(&stage.node(spot), json!({"metadata": {"labels": {"karpenter.sh/capacity-type": "spot"}}}));
    }
    stage.start_daemon();
    assert_eq!(node_of(&stage.start(job("a", "Torch", 2, 24), 24)[0]), stage.node(3));

    let taint = json!({"key": "aws-node-termination-handler/spot-itn", "effect": "NoSchedule"});
    stage.patch_node(&stage.node(1), json!({"spec": {"taints": [taint]}}));
    assert!(stage.runs("a", 16).iter().all(|pod| node_of(pod) != stage.node(1)));
    let status = stage.status("a");
    assert_eq!((history(&status), &status["restarts"]), (vec![16], &json!(0)));
    assert_mentions(&status["resizes"][0]["message"], "about to be terminated");
}

/// Refuses every user id in the stage's namespace, in OpenShift's words.
fn refuse_user_ids(stage: &Stage) {
    let rule = "!object.spec.?securityContext.?runAsUser.hasValue() && \
        (object.spec.containers + object.spec.?initContainers.orValue([])).all(c, !c.?securityContext.?runAsUser.hasValue())";
    stage.add_policy("pods", rule, "unable to validate against any security context constraint");
    let pod = json!({"metadata": {"name": "root"}, "spec": pod_spec(0).with("securityContext/runAsUser", 0)});
    let refusal = || stage.cluster.request("POST", &stage.path("pods?dryRun=All"), &pod).err();
    eventually("the policy to apply", || refusal().filter(|why| why.contains("security context constraint")));
}

#[test]
#[ignore = "needs a newer Kubernetes than the oldest that Bellows supports"]
fn our_own_containers_leave_their_user_to_a_platform_that_refuses_ours() {
    let mut stage = showing_demand();
    refuse_user_ids(&stage);
    stage.add_flags([IMAGE.into()]);
    stage.start_daemon();
    stage.submit(job("etcd", "Paddle", 1, 2));
    stage.submit(with_data(job("scratch", "Torch", 1, 1)));
    stage.submit(with_data(job("claim", "Torch", 1, 2)));
    stage.submit(job("waits", "Torch", 9, 9));
    for (job, role) in [("etcd", "etcd"), ("scratch", "trainer"), ("claim", "Download"), ("waits", "Placeholder")] {
        eventually(role, || {
            stage.pods(job).into_iter().find(|pod| pod["metadata"]["labels"]["bellows.dev/role"] == role)
        });
    }
    stage.submit(job("own", "Torch", 1, 1).with_pod("securityContext/runAsUser", 65532));
    assert_mentions(&stage.says("own", "CreateRefused")["message"], "security context constraint");
}

#[test]
fn placeholders_ask_for_the_volumes_zone_and_tolerate_what_admission_added() {
    let stage = showing_demand();
    let rule = |key: &str, value: &str| json!({"key": key, "operator": "In", "values": [value]});
    let (zone, pool) = (rule("topology.kubernetes.io/zone", "z2"), rule("pool", "gpu"));
    let terms = |rule: &Value| json!({"nodeSelectorTerms": [{"matchExpressions": [rule]}]});
    let volume = json!({
        "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteMany"], "nfs": {"server": "example.com", "path": "/"},
        "nodeAffinity": {"required": terms(&zone)},
    });
    let own_name = json!({"name": stage.namespace});
    stage.cluster.post("/api/v1/persistentvolumes", &json!({"metadata": own_name, "spec": volume}));
    let claim = json!({"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}, "volumeName": stage.namespace});
    stage.cluster.post(&stage.path("persistentvolumeclaims"), &json!({"metadata": {"name": "data"}, "spec": claim}));
    let scheduling = json!({"tolerations": [{"key": "sandbox", "operator": "Exists"}]});
    let class = json!({"metadata": own_name, "handler": "runc", "scheduling": scheduling});
    stage.cluster.post("/apis/node.k8s.io/v1/runtimeclasses", &class);

    let required = "requiredDuringSchedulingIgnoredDuringExecution";
    stage.submit(
        job("a", "Torch", 1, 1)
            .with_pod("runtimeClassName", &*stage.namespace)
            .with_pod("volumes", json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]))
            .with_pod(&format!("affinity/nodeAffinity/{required}"), terms(&pool)),
    );
    let spec = &eventually("a placeholder", || stage.pods("a").pop())["spec"];
    assert_eq!(
        spec["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"],
        json!([{"matchExpressions": [pool, zone]}])
    );
    assert_mentions(&spec["tolerations"].to_string().into(), "sandbox");
}

#[test]
fn a_rebalance_recommendation_stops_no_trainer_and_the_drain_that_follows_costs_no_restart() {
    let stage = Stage::new(2, &[]);
    let pods = stage.start(job("a", "Torch", 1, 1), 1);
    let (before, warned) = (stage.pod_uids("a"), node_of(&pods[0]));
    let taint = json!({"key": "aws-node-termination-handler/rebalance-recommendation", "effect": "NoSchedule"});
    stage.patch_node(&warned, json!({"spec": {"taints": [taint], "unschedulable": true}}));
    stays(before, || stage.pod_uids("a"));
    evict(&stage, &pods[0]).unwrap();
    assert_ne!(node_of(&stage.runs_without("a", 1, &pods[0])[0]), warned);
    assert_eq!(stage.status("a")["restarts"], 0);
}

fn evict(stage: &Stage, pod: &Value) -> Result<Value, String> {
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name(pod)}});
    stage.cluster.request("POST", &format!("{}/eviction", stage.pod_path(pod)), &eviction)
}

#[test]
fn a_group_is_protected_from_consolidation_and_a_trainer_that_asks_karpenter_to_wait_runs_on() {
    const KEY: &str = "karpenter.sh/do-not-disrupt";
    let stage = Stage::new(1, &[]);
    let annotated =
        |job: Value, value: &str| job.with("spec/trainers/template/metadata/annotations", json!({KEY: value}));
    let protection = |job: Value| stage.start(job, 1)[0]["metadata"]["annotations"][KEY].clone();
    assert_eq!(protection(job("group", "Torch", 1, 1)), "true");
    assert_eq!(protection(annotated(job("willing", "Torch", 1, 1), "false")), "false");
    assert_eq!(protection(job("loose", "Independent", 1, 1)), Value::Null);
    assert_eq!(protection(annotated(job("asks", "Torch", 1, 1), "true")), "true");

    let taint = |key: &str| json!({"key": key, "effect": "NoSchedule"});
    let before = stage.pod_uids("asks");
    stage.patch_node(&stage.node(1), json!({"spec": {"taints": [taint("karpenter.sh/disrupted")]}}));
    stage.has_no_pods("willing");
    stays(before, || stage.pod_uids("asks"));
    let taints = [taint("karpenter.sh/disrupted"), taint("aws-node-termination-handler/spot-itn")];
    stage.patch_node(&stage.node(1), json!({"spec": {"taints": taints}}));
    stage.has_no_pods("asks");
}
