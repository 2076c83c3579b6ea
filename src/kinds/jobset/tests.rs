use serde_json::{Value, json};

use crate::kinds::tests::*;

const PREFIX: &str = "jobset.sigs.k8s.io";

fn member(name: &str, jobs: u32, pods: u32, command: &str) -> Value {
    let pod = json!({"containers": [{"name": "main", "image": "x", "command": ["sh", "-c", command]}]});
    json!({"name": name, "replicas": jobs, "template": {"spec": {"parallelism": pods, "completions": pods, "template": {"spec": pod}}}})
}

fn set(members: &[Value]) -> Value {
    with(example(JOBSET), "spec/replicatedJobs", json!(members))
}

#[test]
fn a_replicated_job_that_must_complete_first_runs_as_a_job_of_its_own() {
    let [step, job] = &read(JOBSET).unwrap().objects[..] else { panic!() };
    assert_eq!(json!([step["metadata"]["name"], job["spec"]["after"]]), json!(["set-prepare", ["set-prepare"]]));
    assert_eq!(labels(&pod(step, "trainer", 0, 1), PREFIX, ["jobset-name", "replicatedjob-name"]), ["set", "prepare"]);
    let second = pod(job, "trainer", 1, 2);
    assert_eq!((&*host(&second), variables(&second, ["JOB_COMPLETION_INDEX"])), ("set-workers-0-1.set", ["1"]));
    assert_eq!(labels(&second, PREFIX, ["job-index", "job-global-index"]), ["0", "1"]);
    assert_refused(&[&with(example(JOBSET), "metadata", json!({"generateName": "set-"}))], "metadata.generateName:");
}

#[test]
fn only_pods_that_surely_form_one_group_are_supervised_and_may_be_resized() {
    let (first, rest) = ("torchrun --node_rank=0 a.py", "torchrun --node_rank=$((JOB_COMPLETION_INDEX + 1)) a.py");
    for (members, target, expected, is_supervised) in [
        (vec![member("w", 1, 3, rest)], None, json!(["Gang", 3, 8, [], null]), true),
        (vec![member("w", 3, 1, rest)], None, json!(["Gang", 3, 8, [], null]), true),
        (vec![member("m", 1, 1, first), member("w", 1, 3, rest)], None, json!(["Gang", 3, 8, ["m"], null]), true),
        (vec![member("m", 1, 1, rest), member("w", 1, 3, rest)], Some("m"), json!(["Gang", 4, 8, [], "Leader"]), true),
        (vec![member("w", 1, 2, "score --shard $JOB_COMPLETION_INDEX")], None, json!(["Gang", 2, 2, [], null]), true),
        (vec![member("w", 4, 1, "torchrun a.py")], None, json!(["Independent", 4, 4, [], null]), true),
        (
            vec![member("server", 3, 1, "a"), member("worker", 1, 2, "b")],
            None,
            json!(["Gang", 2, 2, ["server"], "AllPods"]),
            false,
        ),
        (vec![member("w", 2, 2, rest)], None, json!(["Gang", 4, 4, [], null]), false),
        (
            vec![member("m", 1, 1, "drive"), member("w", 1, 3, rest)],
            Some("m"),
            json!(["Gang", 3, 3, ["m"], "Leader"]),
            false,
        ),
        (
            vec![member("ps", 1, 4, "serve"), member("w", 1, 2, "work")],
            Some("w"),
            json!(["Gang", 2, 2, ["ps"], null]),
            false,
        ),
    ] {
        let set = with(set(&members), "spec/successPolicy/targetReplicatedJobs", json!(Vec::from_iter(target)));
        let spec = converted(&[&set], Some(8)).0["spec"].take();
        assert_eq!((outline(&spec), spec["supervisor"] != false), (expected, is_supervised), "{members:?}");
    }
}

#[test]
fn several_jobs_keep_their_indexes_subdomain_and_coordinator() {
    let field = |label: &str| json!({"name": label, "valueFrom": {"fieldRef": {"fieldPath": format!("metadata.labels['{PREFIX}/{label}']")}}});
    let env = json!([field("coordinator"), field("global-replicas")]);
    let workers = with(member("w", 2, 3, "work"), "template/spec/template/spec/containers/0/env", env);
    let set = with(set(&[member("driver", 1, 1, "drive"), workers]), "spec/network/subdomain", json!("net"));
    let (job, _) = converted(&[&with(set, "spec/coordinator/replicatedJob", json!("driver"))], None);
    let fifth = pod(&job, "trainer", 4, 6);
    assert_eq!([host(&pod(&job, "driver", 0, 6)), host(&fifth)], ["set-driver-0-0.net", "set-w-1-1.net"]);
    assert_eq!(
        variables(&fifth, ["RANK", "PET_NNODES", "MASTER_ADDR"]),
        ["unset"; 3],
        "they would mislead its own launcher"
    );
    let names = ["job-index", "job-global-index", "coordinator", "global-replicas"];
    assert_eq!(labels(&fifth, PREFIX, names), ["1", "2", "set-driver-0-0.net", "3"]);
}

#[test]
fn restarts_count_both_a_jobs_retries_and_the_sets() {
    let on_policy = json!({"action": "FailJobSet", "onJobFailureReasons": ["PodFailurePolicy"]});
    let (fatal, free) = (json!({"codes": "3", "action": "Fail"}), json!({"action": "RetryFree"}));
    for (retries, policy, expected) in [
        (0, json!(null), json!([0, [fatal, {"action": "Fail"}]])),
        (2, json!({"maxRestarts": 3}), json!([11, [{"codes": "3", "action": "Retry"}]])),
        (0, json!({"maxRestarts": 3, "rules": [on_policy]}), json!([3, [fatal]])),
        (0, json!({"rules": [on_policy, {"action": "RestartJobSetAndIgnoreMaxRestarts"}]}), json!([0, [fatal, free]])),
    ] {
        let rules = json!([{"action": "FailJob", "onExitCodes": {"operator": "In", "values": [3]}}]);
        let member = with(member("w", 1, 2, "work"), "template/spec/podFailurePolicy/rules", rules);
        let set =
            with(set(&[with(member, "template/spec/backoffLimit", json!(retries))]), "spec/failurePolicy", policy);
        let spec = converted(&[&set], None).0["spec"].take();
        assert_eq!(json!([spec["restartLimit"], spec["trainers"]["onExit"]]), expected);
    }
}

#[test]
fn a_long_chain_of_steps_is_read_quickly_and_a_longer_one_is_refused() {
    let step = |at: usize| {
        let earlier = (0..at).map(|before| json!({"name": format!("s{before}"), "status": "Complete"}));
        with(member(&format!("s{at}"), 1, 1, "a"), "dependsOn", earlier.collect())
    };
    let chain = |length| set(&Vec::from_iter((0..length).map(step)));
    assert_eq!(converted(&[&chain(32)], None).0["spec"]["after"].as_array().unwrap().len(), 31);
    assert_refused(&[&chain(33)], "spec.replicatedJobs: more than 32");
}

#[test]
fn what_cannot_carry_over_is_refused_by_name() {
    let two = set(&[member("a", 1, 2, "a"), member("b", 1, 2, "b")]);
    assert_refused(&[&with(two.clone(), "spec/successPolicy/operator", json!("Any"))], "spec.successPolicy.operator:");
    let unknown = with(two, "spec/replicatedJobs/0/dependsOn", json!([{"name": "b", "status": "Complete"}]));
    assert_refused(&[&unknown], "spec.replicatedJobs[0].dependsOn[0].name:");
    assert_refused(&[&set(&[])], "spec.replicatedJobs:");
}
