//! Where a supervisor cannot be had or heard, a job runs as it would without one.

use crate::harness::*;

const IMAGE: &str = "--transfer-image=example.com/bellows:1";

fn commanded(name: &str, command: &[&str]) -> Value {
    job(name, "Torch", 2, 3).with_pod("containers/0/command", command)
}

fn is_supervised(pod: &Value) -> bool {
    pod["spec"]["initContainers"][0]["name"] == "bellows-supervisor"
}

#[test]
fn hollow_pods_are_resized_by_replacing_them() {
    let stage = Stage::new(1, &[IMAGE, "--restart-limit=0"]);
    let mut pods = stage.start(commanded("a", &["torchrun", "train.py"]), 3);
    for size in [2, 3] {
        stage.edit("a", json!({"trainers": {"max": size}}));
        pods = stage.runs_without("a", size, &pods[0]);
        assert!(pods.iter().all(|pod| is_supervised(pod) && variable(pod, "PET_NNODES") == format!("{size}:{size}")));
    }
    pods.iter().for_each(|pod| stage.exit(pod, 0, ""));
    assert_eq!(stage.reaches("a", "Succeeded")["interruptions"], 0);
}

#[test]
fn a_job_without_a_supervisor_is_warned_of_a_command_that_would_train_alone() {
    let stage = Stage::new(1, &[IMAGE]);
    let [_, user] = stage.users();
    let off = stage.start(commanded("off", &["accelerate", "launch", "train.py"]).with("spec/supervisor", false), 3);
    let entrypoint = stage.start(job("entrypoint", "Torch", 2, 2), 2);
    assert!(!off.iter().chain(&entrypoint).any(is_supervised));
    stage.cluster.kubectl(&["wait", "-n", &stage.namespace, "ej/off", "--for=condition=GroupFormed=False"]).unwrap();
    assert!(user.run("explain off").contains("spec.supervisor is false"));
    let warnings = user.feed("jobs", "").2;
    assert!(warnings.contains("warning: off: accelerate launch") && !warnings.contains("entrypoint"), "{warnings}");
}

#[test]
fn the_supervisor_changes_nothing_for_quotas_and_the_restricted_security_level() {
    let stage = Stage::new(1, &[IMAGE]);
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    stage.cluster.patch(&format!("/api/v1/namespaces/{}", stage.namespace), restricted);
    stage.add_quota(json!({"limits.cpu": "300m", "limits.memory": "96Mi"}));
    let context = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}, "runAsNonRoot": true,
        "seccompProfile": {"type": "RuntimeDefault"}});
    let job = commanded("a", &["train"])
        .with_pod("containers/0/securityContext", context)
        .with_pod("containers/0/resources/limits", json!({"cpu": "100m", "memory": "32Mi"}));
    assert!(stage.start(job, 3).iter().all(is_supervised));
}

#[test]
#[ignore = "needs a newer Kubernetes than the oldest that Bellows supports"]
fn a_policy_that_refuses_our_image_leaves_the_job_to_run_without_it() {
    let stage = Stage::new(1, &[IMAGE]);
    stage.add_policy("pods", "!has(object.spec.initContainers)", "an unknown image");
    let probe = json!({"metadata": {"name": "probe"}, "spec": pod_spec(0).with("initContainers", json!([{"name": "i", "image": "x"}]))});
    eventually("the policy", || stage.cluster.request("POST", &stage.path("pods?dryRun=All"), &probe).err());

    assert!(!stage.start(commanded("a", &["train"]), 3).iter().any(is_supervised));
    assert_mentions(&stage.status("a")["supervisor"]["unavailable"]["message"], "an unknown image");
}
