//! A job that cannot start says why, spends no restarts, and harms no other.

use crate::{
    harness::*,
    placement::{add_racks, anti_affinity},
};

#[test]
fn an_invalid_job_names_its_field_affects_no_other_and_can_be_mended() {
    let mut stage = Stage::new(1, &[]);
    let cases = [
        ("number", "containers/0/args", json!(["--epochs", 3]), "spec.trainers.template.spec.containers[0].args[1]"),
        ("typo", "containers/0/comand", json!(["x"]), "spec.containers[0].comand"),
        ("unmounted", "containers/0/volumeMounts", json!([{"name": "no", "mountPath": "/x"}]), "volumeMounts[0].name"),
    ];
    for (name, path, value, _) in &cases {
        stage.submit(job(name, "Torch", 1, 1).with_pod(path, value.clone()));
    }
    stage.start(job("healthy", "Torch", 2, 2), 2);
    stage.start_daemon();
    stage.start(job("later", "Torch", 2, 2), 2);
    for (name, _, _, field) in cases {
        let status = stage.says(name, "InvalidSpec");
        assert_mentions(&status["message"], field);
        assert_eq!((&status["phase"], stage.pods(name).len()), (&json!("Failed"), 0));
    }
    stage.edit("number", json!({"trainers": {"template": {"spec": pod_spec(1)}}}));
    stage.runs("number", 1);
}

#[test]
fn a_job_whose_status_is_unreadable_is_left_alone() {
    let stage = Stage::new(1, &[]);
    stage.start(job("a", "Torch", 2, 2), 2);
    let pods = stage.pod_uids("a");
    stage.cluster.patch(&stage.job_path("a/status"), json!({"status": {"completed": {"trainer": "many"}}}));
    stage.start(job("b", "Torch", 2, 8), 6);
    stays(pods, || stage.pod_uids("a"));
}

#[test]
fn an_image_or_secret_that_is_missing_is_named() {
    let stage = Stage::new(1, &[]);
    for (name, waiting, message, reason) in [
        ("image", "ImagePullBackOff", "Back-off pulling image \"example.com/x\"", "ImagePullFailed"),
        ("secret", "CreateContainerConfigError", "secret \"token\" not found", "SetupFailed"),
    ] {
        stage.submit(job(name, "Torch", 1, 1).hollow(&[("hold", "true")]));
        let pod = eventually("a pod", || stage.pods(name).pop());
        let state = json!({"waiting": {"reason": waiting, "message": message}});
        stage.set_pod_status(&pod, json!({"containerStatuses": [container("main", state)]}));
        assert_mentions(&stage.says(name, reason)["message"], message);
    }
}

#[test]
fn a_job_with_no_node_to_use_says_why_and_keeps_that_current() {
    let stage = Stage::new(1, &[]);
    stage.patch_node(&stage.node(1), json!({"spec": {"unschedulable": true}}));
    stage.submit(job("a", "Torch", 12, 12));
    assert_mentions(&stage.says("a", "NoMatchingNode")["message"], "1 cordoned");
    stage.patch_node(&stage.node(1), json!({"spec": {"unschedulable": false}}));
    assert_mentions(&stage.says("a", "TooLarge")["message"], "would hold 8 even if empty");
    assert!(stage.pods("a").is_empty());
    stage.add_node(2);
    stage.runs("a", 12);
}

fn repels(job: &str) -> Value {
    anti_affinity("rack", json!({"bellows.dev/job": job}))
}

#[test]
fn a_job_trains_without_a_trainer_that_cannot_be_scheduled_or_waits_if_it_needs_it() {
    let mut stage = Stage::new(3, &["--restart-limit", "0"]);
    add_racks(&mut stage, 3);
    stage.submit(job("elastic", "Torch", 3, 4).with_pod("affinity", repels("elastic")));
    stage.submit(job("fixed", "Torch", 4, 4).with_pod("affinity", repels("fixed")));
    let waiting = stage.wait_for("fixed", "a setback", |status| status["setback"]["maxTrainers"] == 3);
    assert_mentions(&waiting["setback"]["message"], "anti-affinity");
    assert_eq!((history(&waiting).first().unwrap_or(&0), &waiting["restarts"]), (&0, &json!(0)));
    let pods = stage.runs("elastic", 3);
    assert_eq!((variable(&pods[0], "PET_NNODES"), &pods[0]["spec"]["affinity"]), ("3:3", &repels("elastic")));
    assert_mentions(&stage.says("elastic", "Unschedulable")["message"], "anti-affinity");
}

#[test]
fn a_pinned_pod_that_the_scheduler_refuses_is_placed_elsewhere() {
    let mut stage = Stage::new(2, &[]);
    add_racks(&mut stage, 2);
    // It makes node 1 the tighter fit, and keeps the job off it by a rule that the plan does not model.
    stage.add_pod("loner", pod_spec(6).with("nodeName", stage.node(1)).with("affinity", repels("a")));
    stage.submit(job("a", "Gang", 2, 2));
    assert!(stage.runs("a", 2).iter().all(|pod| node_of(pod) == stage.node(2)));
    let status = stage.status("a");
    assert_eq!((&status["setback"]["avoidNodes"], &status["restarts"]), (&json!([stage.node(1)]), &json!(0)));
}

#[test]
#[ignore = "needs a newer Kubernetes than the oldest that Bellows supports"]
fn a_job_whose_bindings_are_refused_says_why_and_gives_way() {
    let stage = Stage::new(1, &[]);
    stage.add_policy("pods/binding", "!object.metadata.name.startsWith('refused')", "not this one");
    let binding = json!({"metadata": {"name": "refused"}, "target": {"name": stage.node(1)}});
    let bind = || stage.cluster.request("POST", &stage.path("pods/refused/binding?dryRun=All"), &binding).err();
    eventually("the policy", || bind().filter(|refusal| refusal.contains("not this one")));
    stage.submit(job("refused", "Gang", 1, 1).with_gpus(8));
    assert_mentions(&stage.says("refused", "Unschedulable")["message"], "not this one");
    stage.start(job("other", "Gang", 1, 1).with_gpus(8), 1);
}

#[test]
fn a_refusal_reaches_the_status_and_the_job_starts_once_it_is_lifted() {
    for (hard, words) in [
        (json!({"requests.nvidia.com/gpu": 1}), "needs 2 GPUs; quota team allows 1 GPU"),
        (json!({"services": 0}), "exceeded quota: team, requested: services=1"),
    ] {
        let stage = Stage::new(1, &[]);
        stage.add_quota(hard);
        stage.submit(job("a", "Torch", 2, 2));
        let status = stage
            .wait_for("a", "a refusal", |status| status["reason"] == "QuotaExceeded" && status["phase"] == "Pending");
        assert_mentions(&status["message"], words);
        assert!(stage.pods("a").is_empty());
        stage.cluster.delete(&stage.path("resourcequotas/team"));
        stage.runs("a", 2);
    }
}

#[test]
fn nobody_shrinks_for_a_job_that_admission_refuses() {
    let stage = Stage::new(1, &[]);
    stage.start(job("a", "Independent", 2, 8), 8);
    stage.submit(job("b", "Torch", 2, 2).with_pod("serviceAccountName", "trainer"));
    assert_mentions(&stage.says("b", "CreateRefused")["message"], "serviceaccount \"trainer\" not found");
    assert!(history(&stage.status("a")).is_empty());
    stage.cluster.post(&stage.path("serviceaccounts"), &json!({"metadata": {"name": "trainer"}}));
    stage.runs("b", 2);
}

#[test]
fn nobody_shrinks_for_a_job_whose_volume_claim_does_not_exist() {
    let stage = Stage::new(1, &[]);
    stage.start(job("a", "Torch", 2, 8), 8);
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "nope"}}]);
    stage.submit(job("b", "Torch", 4, 4).with_pod("volumes", volumes));
    assert_mentions(&stage.says("b", "Unschedulable")["message"], "persistentvolumeclaim \"nope\" not found");
    stays(vec![], || history(&stage.status("a")));
}
