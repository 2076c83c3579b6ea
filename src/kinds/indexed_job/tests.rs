use serde_json::{Value, json};

use crate::kinds::tests::*;

const POD: &str = "spec/template/spec";

fn changed(path: &str, value: Value) -> Value {
    with(example(INDEXED), path, value)
}

#[test]
fn every_container_is_told_its_index_and_the_jobs_service_publishes_starting_pods() {
    let (job, _) = converted(&[&changed(&format!("{POD}/initContainers"), json!([{"name": "shard"}]))], None);
    let second = pod(&job, "trainer", 1, 2);
    assert_eq!(host(&second), "indexed-1.peers");
    assert_eq!(labels(&second, "batch.kubernetes.io", ["job-name", "job-completion-index"]), ["indexed", "1"]);
    assert_eq!(second["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"], "1");
    assert_eq!(second["spec"]["initContainers"][0]["env"], json!([{"name": "JOB_COMPLETION_INDEX", "value": "1"}]));
    assert_eq!(read(INDEXED).unwrap().objects[0]["spec"]["publishNotReadyAddresses"], true);
}

#[test]
fn pods_that_do_not_look_for_each_other_stay_apart_and_keep_their_number() {
    for (subdomain, command, expected) in [
        (json!("peers"), "python a.py", json!(["Gang", 2, 4, [], null])),
        (json!(null), "torchrun --node_rank $JOB_COMPLETION_INDEX a.py", json!(["Gang", 2, 4, [], null])),
        (json!(null), "python a.py", json!(["Independent", 2, 2, [], null])),
        (json!("peers"), "torchrun a.py --seed $JOB_COMPLETION_INDEX", json!(["Independent", 2, 2, [], null])),
        (json!("peers"), "torchrun --standalone a.py && torchrun --nnodes=2 b.py", json!(["Gang", 2, 2, [], null])),
        (json!("peers"), "torchrun --standalone a.py", json!(["Independent", 2, 2, [], null])),
    ] {
        let job = with(
            changed(&format!("{POD}/subdomain"), subdomain),
            &format!("{POD}/containers/0/command/2"),
            json!(command),
        );
        assert_eq!(outline(&converted(&[&job], Some(4)).0["spec"]), expected, "{command}");
    }
}

#[test]
fn failure_and_success_policies_keep_their_meaning() {
    let rules = json!([
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]},
        {"action": "Ignore", "onExitCodes": {"operator": "In", "values": [42, 43, 50]}},
        {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [137]}},
        {"action": "FailJob", "onExitCodes": {"containerName": "other", "operator": "In", "values": [1]}},
    ]);
    let job = with(
        changed("spec/podFailurePolicy/rules", rules),
        "spec/successPolicy/rules",
        json!([{"succeededIndexes": "0"}]),
    );
    let (job, warnings) = converted(&[&job], None);
    let expected = json!([{"codes": "42-43,50", "action": "RetryFree"}, {"codes": "1-136,138-255", "action": "Fail"}]);
    assert_eq!(
        json!([job["spec"]["trainers"]["onExit"], job["spec"]["succeedsWhen"], job["spec"]["restartLimit"]]),
        json!([expected, "Leader", 6])
    );
    assert_eq!(keys(&warnings), ["spec.podFailurePolicy.rules[3]"]);
}

#[test]
fn a_job_that_waits_for_kueue_does_not_wait_for_ever() {
    let suspended = changed("spec/suspend", json!(true));
    assert_eq!(converted(&[&suspended], None).0["spec"]["suspend"], true);
    let queued = with(suspended, "metadata/labels", json!({"kueue.x-k8s.io/queue-name": "a"}));
    assert_eq!(converted(&[&queued], None).0["spec"]["suspend"], Value::Null);
}

#[test]
fn a_work_queue_is_refused_and_a_job_without_indexes_passes_through() {
    assert_refused(&[&changed("spec/completions", json!(9))], "spec.parallelism: 2 is below completions");
    assert_refused(
        &[&changed("spec/successPolicy/rules", json!([{"succeededIndexes": "1-3"}]))],
        "spec.successPolicy:",
    );
    let plain = changed("spec/completionMode", Value::Null);
    assert_eq!(converted(&[&plain], None).0, plain);
}
