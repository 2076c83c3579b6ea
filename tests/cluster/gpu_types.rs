//! GPU types, zones and racks, from the labels on nodes to what the commands show.

use crate::harness::*;

const ZONE: &str = "topology.kubernetes.io/zone";

fn label(stage: &Stage, node: usize, labels: Value) {
    stage.patch_node(&stage.node(node), json!({"metadata": {"labels": labels}}));
}

/// Two nodes each of T4, H100 and A100. Only the A100s are in two zones.
fn label_six_nodes(stage: &mut Stage) {
    let (t4, h100, a100) =
        (("Tesla-T4", "15360"), ("NVIDIA-H100-80GB-HBM3", "81559"), ("NVIDIA-A100-SXM4-40GB", "40960"));
    for (at, ((product, memory), zone)) in
        [(t4, "a"), (h100, "b"), (a100, "c"), (t4, "a"), (h100, "b"), (a100, "a")].iter().enumerate()
    {
        label(stage, at + 1, json!({"nvidia.com/gpu.product": product, "nvidia.com/gpu.memory": memory, ZONE: zone}));
    }
    stage.start_daemon();
}

fn nodes(pods: &[Value]) -> String {
    let numbers: std::collections::BTreeSet<_> = pods.iter().filter_map(|pod| node_of(pod).pop()).collect();
    String::from_iter(numbers)
}

#[test]
fn a_group_keeps_to_one_type_and_zone_and_moves_when_that_pays() {
    let mut stage = Stage::alone(&[], &["--max-load", "1"]);
    (1..=6).for_each(|number| stage.add_node(number));
    label_six_nodes(&mut stage);
    let [_, user] = stage.users();
    assert_eq!(nodes(&stage.start(job("fixed", "Torch", 16, 16), 16)), "25");
    assert_eq!(stage.status("fixed")["placedOn"], json!({"gpuTypes": ["H100-80GB-HBM3"], "zones": ["b"]}));
    assert_shows(&user.run("top --once"), &["H100-80GB-HBM3 2 16 of 16 80Gi", "T4 2 0 of 16 15Gi"]);
    assert_shows(&user.run("explain fixed"), &["H100-80GB-HBM3 GPUs in zone b", "cannot use NVLink"]);

    let before = stage.start(job("elastic", "Torch", 2, 48), 8);
    assert!(["3", "6"].contains(&&*nodes(&before)));
    assert_mentions(&stage.says("elastic", "InsufficientCapacity")["message"], "keeps to its GPU type and its zone");
    stage.cluster.delete(&stage.job_path("fixed"));
    assert_eq!(nodes(&stage.runs_without("elastic", 16, &before[0])), "25");
    let status = stage.status("elastic");
    assert_eq!(json!([status["resizes"][0]["cause"], status["restarts"]]), json!(["BetterNodes", 0]));

    user.run("submit cheap --image example.com/x --gpus 1 --gpu-type t4,L4 --max 48");
    assert_eq!(nodes(&stage.runs("cheap", 16)), "14");
    user.run("submit huge --image example.com/x --gpus 1 --gpu-memory 141Gi");
    assert_mentions(&stage.says("huge", "NoMatchingNode")["message"], "at least 141Gi of memory");
}

#[test]
fn a_job_that_spans_types_from_before_they_were_known_keeps_its_pods_and_says_so() {
    for policy in ["fair", "speed"] {
        let mut stage = Stage::new(6, &["--max-load", "1", "--policy", policy]);
        let before = stage.start(job("old", "Torch", 2, 16), 16);
        stage.daemon = None;
        label_six_nodes(&mut stage);
        stage.wait_for("old", "a word on it", |status| {
            text(&status["message"]).contains("it spans H100-80GB-HBM3 and T4 GPUs")
        });
        stays(before.iter().map(uid).collect(), || stage.pod_uids("old"));
    }
}

#[test]
fn a_job_that_runs_out_of_gpu_memory_moves_to_a_larger_type_for_free() {
    let mut stage = Stage::new(2, &["--restart-limit", "0"]);
    label(&stage, 1, json!({"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-40GB"}));
    label(&stage, 2, json!({"nvidia.com/gpu.product": "NVIDIA-A40", "nvidia.com/gpu.memory": "46068"}));
    stage.start_daemon();
    let before = stage.start(job("a", "Torch", 2, 8), 8);
    assert_eq!(nodes(&before), "1");
    stage.exit(&before[3], 1, "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB");
    stage.wait_for("a", "the move", |status| status["placedOn"]["gpuTypes"] == json!(["A40"]));
    assert_eq!(nodes(&stage.runs_without("a", 8, &before[3])), "2");
    assert_eq!(stage.status("a")["restarts"], 0);
}

#[test]
fn kueues_annotation_keeps_a_job_in_one_rack_even_if_its_pods_cannot_be_pinned() {
    let mut stage = Stage::new(3, &["--topology-labels", "example.com/rack"]);
    [(1, "r1"), (2, "r2"), (3, "r1")]
        .into_iter()
        .for_each(|(node, rack)| label(&stage, node, json!({"example.com/rack": rack})));
    stage.start_daemon();
    let required = json!({"kueue.x-k8s.io/podset-required-topology": "example.com/rack"});
    let in_a_rack =
        |name| job(name, "Torch", 9, 24).with("spec/trainers/template/metadata/annotations", required.clone());
    assert_eq!(nodes(&stage.start(in_a_rack("pinned"), 16)), "13");
    stage.cluster.delete(&stage.job_path("pinned"));
    let spread =
        json!({"topologyKey": "stage", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {}});
    let pods = stage.start(in_a_rack("unpinned").with_pod("topologySpreadConstraints", [spread]), 16);
    assert_eq!((&*nodes(&pods), &pods[0]["metadata"]["annotations"]["bellows.dev/pin"]), ("13", &Value::Null));
}
