//! Starting, finishing, suspending and editing.

use crate::harness::*;

#[test]
fn a_job_runs_to_success_with_labels_events_conditions_and_columns() {
    let stage = Stage::new(1, &[]);
    let owner = uid(&stage.submit(job("a", "Gang", 2, 3)));
    let pods = stage.runs("a", 3);
    for (index, pod) in pods.iter().enumerate() {
        let labels = &pod["metadata"]["labels"];
        assert_eq!(
            [&labels["bellows.dev/index"], &pod["metadata"]["ownerReferences"][0]["uid"]],
            [&json!(index.to_string()), &json!(owner)]
        );
        assert_eq!([variable(pod, "RANK"), variable(pod, "WORLD_SIZE")], [&*index.to_string(), "3"]);
        assert_eq!(pod["spec"]["subdomain"], name(&stage.services()[0]));
        assert_eq!(pod["spec"]["volumes"][0]["emptyDir"]["medium"], "Memory");
    }
    let table = stage.cluster.kubectl(&["get", "ej", "-n", &stage.namespace]).unwrap();
    assert!(
        table.split_whitespace().collect::<Vec<_>>().join(" ").contains("REASON AGE a Running 3 3 2 3 0 AtMaximum"),
        "{table}"
    );

    pods.iter().for_each(|pod| stage.exit(pod, 0, ""));
    stage
        .cluster
        .kubectl(&["wait", "ej/a", "--for=condition=Succeeded", "--timeout=180s", "-n", &stage.namespace])
        .unwrap();
    let events = || stage.cluster.list(&stage.path(&format!("events?fieldSelector=involvedObject.uid%3D{owner}")));
    for reason in ["Started", "Succeeded"] {
        eventually(reason, || events().into_iter().find(|event| event["reason"] == reason));
    }
    stays(3, || stage.pods("a").len());
}

#[test]
fn the_training_container_decides_the_result_whatever_a_proxy_does() {
    let stage = Stage::new(1, &[]);
    let containers = json!([pod_spec(1)["containers"][0], {"name": "proxy", "image": "example.com/proxy"}]);
    for pod in stage.start(job("a", "Torch", 2, 2).with_pod("containers", containers), 2) {
        stage.set_pod_status(
            &pod,
            json!({"containerStatuses": [container("proxy", json!({"running": {}})), terminated(0, "")]}),
        );
    }
    stage.reaches("a", "Succeeded");
    stage.has_no_pods("a");
}

#[test]
fn finished_work_is_not_run_again_though_its_pod_was_deleted_while_the_daemon_was_down() {
    let mut stage = Stage::new(1, &[]);
    let pods = stage.start(job("a", "Independent", 2, 2), 2);
    stage.daemon = None;
    stage.exit(&pods[0], 0, "");
    stage.cluster.delete(&stage.pod_path(&pods[0]));
    stage.start_daemon();
    eventually("the finished pod to go", || (stage.pods("a").len() == 1).then_some(()));
    stays([uid(&pods[1])].into(), || stage.pod_uids("a"));
    stage.exit(&pods[1], 0, "");
    assert_eq!(stage.reaches("a", "Succeeded")["message"], "2 trainers finished");
}

#[test]
fn a_job_succeeds_with_its_working_group_and_a_late_trainer_is_removed() {
    let stage = Stage::new(1, &[]);
    let pods = stage.start(job("a", "Torch", 3, 3), 3);
    stage.freeze_node(&stage.node(1));
    stage.edit("a", json!({"trainers": {"max": 4}}));
    eventually("the fourth pod", || (stage.pods("a").len() == 4).then_some(()));
    pods.iter().for_each(|pod| stage.exit(pod, 0, ""));
    stage.reaches("a", "Succeeded");
    stage.patch_node(&stage.node(1), json!({"metadata": {"annotations": null}}));
    eventually("the late pod to go", || (stage.pod_uids("a") == pods.iter().map(uid).collect()).then_some(()));
}

#[test]
fn a_restart_of_the_daemon_changes_nothing() {
    let mut stage = Stage::new(1, &["--restart-limit", "0"]);
    for (name, code, phase) in [("good", "0", "Succeeded"), ("bad", "1", "Failed")] {
        stage.submit(job(name, "Gang", 8, 8).hollow(&[("run-seconds", "0.5"), ("exit-code", code)]));
        stage.reaches(name, phase);
    }
    stage.start(job("running", "Torch", 2, 8), 8);
    let state = |stage: &Stage| ["good", "bad", "running"].map(|job| (stage.status(job), stage.pod_uids(job)));
    let before = state(&stage);
    stage.start_daemon();
    stays(before, || state(&stage));
}

#[test]
fn supporting_pods_start_with_the_job_and_stop_however_it_ends() {
    let stage = Stage::new(1, &["--restart-limit", "0"]);
    let roles = json!([{"name": "ps", "replicas": 2, "template": {"spec": pod_spec(0)}}]);
    for (job_name, code, phase) in
        [("good", Some(0), "Succeeded"), ("bad", Some(1), "Failed"), ("late", None, "Failed")]
    {
        let pods = stage.start(job(job_name, "Independent", 1, 1).with("spec/roles", roles.clone()), 1);
        assert_eq!((pods.len(), variable(&pods[0], "BELLOWS_PS_HOSTS").split(',').count()), (3, 2));
        match code {
            Some(code) => stage.exit(&pods[0], code, ""),
            None => stage.edit(job_name, json!({"deadlineSeconds": 1})),
        }
        stage.reaches(job_name, phase);
        eventually("its running pods to go", || {
            (stage.pods(job_name).len() == usize::from(code.is_some())).then_some(())
        });
    }
    assert_eq!(stage.status("late")["reason"], "DeadlineExceeded");
    eventually("the Services to go", || stage.services().is_empty().then_some(()));
}

#[test]
fn a_suspended_job_gives_up_its_room_and_resumes_for_free() {
    let stage = Stage::new(1, &["--restart-limit", "0"]);
    stage.start(job("a", "Torch", 8, 8), 8);
    stage.submit(job("b", "Torch", 2, 8));
    stage.says("b", "InsufficientCapacity");
    stage.edit("a", json!({"suspend": true}));
    stage.reaches("a", "Suspended");
    stage.runs("b", 8);
    stage.edit("a", json!({"suspend": false, "trainers": {"min": 4, "max": 4}}));
    stage.runs("a", 4);
    stage.runs("b", 4);
}

#[test]
fn edits_of_the_bounds_and_the_template_take_effect_for_free() {
    let stage = Stage::new(1, &["--restart-limit", "0"]);
    for (name, runtime) in [("group", "Gang"), ("loose", "Independent")] {
        stage.start(job(name, runtime, 1, 4), 4);
        stage.edit(name, json!({"trainers": {"max": 3, "counts": [1, 2, 4]}}));
        let before = stage.runs(name, 2);
        let template = json!({"spec": pod_spec(2).with("containers/0/image", "example.com/y")});
        stage.edit(name, json!({"trainers": {"template": template}}));
        let after = stage.runs_without(name, 2, &before[0]);
        assert!(after.iter().all(|pod| pod["spec"]["containers"][0]["image"] == "example.com/y"));
        assert_eq!(stage.status(name)["observedGeneration"], 3);
    }
}

#[test]
fn awkward_job_names_get_valid_pods_or_are_refused_at_once() {
    let stage = Stage::new(3, &[]);
    for name in ["7b-model", "llama-3.1", &"x".repeat(63)] {
        stage.start(job(name, "Torch", 2, 2), 2);
    }
    assert!(stage.try_submit(&job(&"x".repeat(70), "Torch", 1, 1)).unwrap_err().contains("at most 63 characters"));
}

#[test]
fn a_new_job_of_the_same_name_starts_beside_the_old_ones_terminating_pods() {
    let stage = Stage::new(1, &["--restart-limit", "0"]);
    let lingering =
        job("a", "Torch", 2, 2).hollow(&[("stop-seconds", "600")]).with_pod("terminationGracePeriodSeconds", 600);
    let old = stage.start(lingering, 2);
    stage.cluster.delete(&stage.job_path("a"));
    stage.submit(job("a", "Torch", 2, 2));
    stage.wait_for("a", "2 new trainers", |status| status["trainers"]["running"] == 2);
    assert_eq!(stage.pods("a").len(), 4);
    old.iter().for_each(|pod| stage.exit(pod, 1, ""));
    stage.runs("a", 2);
    eventually("the old Service to go", || (stage.services().len() == 1).then_some(()));
}
