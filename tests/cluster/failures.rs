//! Crashes, evictions and lost nodes: which of them count, and what the status says.

use std::collections::BTreeSet;

use crate::harness::*;

#[test]
fn a_shrunk_torch_group_goes_on_under_a_new_rendezvous_with_its_host_in_place() {
    let stage = Stage::new(3, &[]);
    let before = stage.start(job("a", "Torch", 1, 3).with_gpus(8).with("spec/restartLimit", 0), 3);
    stage.start(job("b", "Gang", 1, 1).with_gpus(8), 1);
    let after = stage.runs("a", 2);
    assert_eq!(node_of(&after[0]), node_of(&before[0]));
    assert_ne!(variable(&after[0], "PET_RDZV_ID"), variable(&before[0], "PET_RDZV_ID"));
    assert_eq!(variable(&after[1], "PET_RDZV_ID"), variable(&after[0], "PET_RDZV_ID"));
}

#[test]
fn losing_the_hosts_node_costs_nothing_though_its_peers_crash_before_anyone_knows() {
    let stage = Stage::new(5, &["--lost-node-timeout", "1s", "--restart-limit", "0"]);
    let pods = stage.start(job("a", "Torch", 4, 4).with_gpus(8), 4);
    let node = node_of(&pods[0]);
    stage.freeze_node(&node);
    stage.exit(&pods[1], 1, "the store is gone");
    stage.says("a", "Restarting");
    stage.lose_node(&node);
    let after = stage.runs_without("a", 4, &pods[0]);
    assert!(after.iter().all(|pod| node_of(pod) != node));
    assert_eq!(stage.status("a")["restarts"], 0);
}

#[test]
fn a_job_shrinks_off_a_node_whose_pods_can_never_finish_terminating_and_names_it() {
    let stage = Stage::new(2, &["--lost-node-timeout", "1s"]);
    let pods = stage.start(job("a", "Independent", 2, 16), 16);
    let node = node_of(&pods[9]);
    stage.lose_node(&node);
    stage.cluster.delete(&stage.pod_path(&pods[9]));
    stage.runs("a", 8);
    let status = stage.status("a");
    assert_eq!(
        (&status["resizes"][0]["message"], &status["restarts"]),
        (&json!(format!("node {node} was lost")), &json!(0))
    );
}

#[test]
fn shutdown_eviction_and_deletion_replace_the_pod_for_free() {
    let stage = Stage::new(1, &["--restart-limit", "0"]);
    for (name, runtime) in [("group", "Torch"), ("loose", "Independent")] {
        let first = stage.start(job(name, runtime, 3, 3), 3);
        let shut_down = json!({"phase": "Failed", "reason": "Terminated", "containerStatuses": [terminated(137, "")]});
        stage.set_pod_status(&first[1], shut_down);
        let pods = stage.runs_without(name, 3, &first[1]);

        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pods[2]["metadata"]["name"]}});
        stage.cluster.post(&format!("{}/eviction", stage.pod_path(&pods[2])), &eviction);
        let pods = stage.runs_without(name, 3, &pods[2]);

        stage.cluster.delete(&stage.pod_path(&pods[1]));
        let last = stage.runs_without(name, 3, &pods[1]);
        assert_eq!(uid(&last[0]) == uid(&first[0]), runtime == "Independent");
        assert_eq!(stage.status(name)["interruptions"], 3);
    }
}

#[test]
fn the_count_is_kept_on_the_job_and_the_cause_outlives_the_pod() {
    let mut stage = Stage::new(1, &["--restart-limit", "3", "--autoclean"]);
    let mut pods = stage.start(job("a", "Gang", 2, 2), 2);
    for restarts in 1..=3 {
        stage.exit(&pods[1], 137, "out of memory");
        stage.start_daemon();
        pods = stage.runs_without("a", 2, &pods[1]);
        assert_eq!(stage.status("a")["restarts"], restarts);
    }
    stage.exit(&pods[1], 137, "step 9\n\u{1b}[31mout of memory\u{1b}[0m");
    let status = stage.reaches("a", "Failed");
    assert_eq!((&status["reason"], &status["restarts"]), (&json!("RestartLimitExceeded"), &json!(3)));
    assert_mentions(&status["message"], "trainer 1 (pod a-trainer-1");
    let failure = &status["lastFailure"];
    assert_eq!(
        json!([failure["index"], failure["exitCode"], failure["reason"], failure["logTail"]]),
        json!([1, 137, "Error", "step 9\nout of memory"])
    );

    eventually("only the culprit to be left", || (stage.pod_uids("a") == [uid(&pods[1])].into()).then_some(()));
    stage.cluster.delete(&stage.pod_path(&pods[1]));
    stage.has_no_pods("a");
    assert_eq!(stage.status("a"), status);
}

#[test]
fn a_few_failures_in_a_grown_job_are_judged_against_its_budget() {
    let stage = Stage::new(3, &[]);
    stage.start(job("a", "Independent", 2, 2), 2);
    stage.edit("a", json!({"trainers": {"max": 20}}));
    let pods = stage.runs("a", 20);
    for (restarts, pod) in (1..).zip(&pods[4..7]) {
        stage.exit(pod, 1, "");
        stage.runs_without("a", 20, pod);
        assert_eq!(stage.status("a")["restarts"], restarts);
    }
    assert_eq!(pods.iter().filter(|pod| stage.pod_uids("a").contains(&uid(pod))).count(), 17);
}

#[test]
fn a_pod_that_the_kubelet_rejects_goes_elsewhere_for_free() {
    let stage = Stage::new(2, &["--restart-limit", "0"]);
    let pods = stage.start(job("a", "Gang", 1, 1), 1);
    stage.set_pod_status(
        &pods[0],
        json!({"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": "no healthy devices"}),
    );
    assert_ne!(node_of(&stage.runs_without("a", 1, &pods[0])[0]), node_of(&pods[0]));
}

#[test]
fn a_rejected_pod_is_tried_again_at_once_on_the_only_node() {
    let stage = Stage::new(1, &["--restart-limit", "0"]);
    let pods = stage.start(job("a", "Independent", 2, 2), 2);
    stage.set_pod_status(&pods[1], json!({"phase": "Failed", "reason": "UnexpectedAdmissionError"}));
    assert_eq!(uid(&stage.runs_without("a", 2, &pods[1])[0]), uid(&pods[0]));
    assert_eq!(stage.status("a")["setback"], Value::Null);
}

#[test]
fn trainers_on_a_node_that_is_not_ready_are_given_up_only_once_they_can_be_replaced() {
    for runtime in ["Gang", "Independent"] {
        let stage = Stage::new(2, &["--lost-node-timeout", "1s"]);
        let pods = stage.start(job("a", runtime, 2, 2).with_gpus(8), 2);
        stage.lose_node(&node_of(&pods[1]));
        assert_mentions(&stage.says("a", "NodeNotReady")["message"], &node_of(&pods[1]));
        stays(stage.pod_uids("a"), || stage.pod_uids("a"));
        stage.add_node(3);
        assert!(stage.runs_without("a", 2, &pods[1]).iter().all(|pod| node_of(pod) != node_of(&pods[1])));
        assert_eq!(stage.status("a")["restarts"], 0);
    }
}

#[test]
fn no_trainer_is_given_up_or_shrunk_while_most_nodes_are_cut_off() {
    let mut stage = Stage::alone(&["--nodes", "10x4"], &["--lost-node-timeout", "1s"]);
    let healthy = stage.start(job("healthy", "Torch", 1, 8), 8);
    let cut_off = stage.start(job("cut-off", "Torch", 4, 32), 32);
    let (nodes, before) = (cut_off.iter().map(node_of).collect::<BTreeSet<_>>(), stage.pod_uids("cut-off"));
    assert_eq!(nodes.len(), 8);
    stage.daemon = None;
    nodes.iter().for_each(|node| stage.lose_node(node));
    stage.start_daemon();
    assert_mentions(&stage.says("cut-off", "NodeNotReady")["message"], "has 32 pods on nodes that are not ready");
    stays((before, healthy.iter().map(uid).collect()), || (stage.pod_uids("cut-off"), stage.pod_uids("healthy")));
}
