use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    api::shipped_runtime,
    objects::{Child, TrainJob},
    status::{Obstacle, conditions, has_ended, status},
};
use crate::{
    kinds::tests::*,
    model::{JobKey, Phase, Time},
};

const JOBS: &str = "spec/template/spec/replicatedJobs";

fn job(spec: Value) -> Value {
    let spec = with(spec, "runtimeRef/name", json!("torch-distributed"));
    json!({"apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": "TrainJob", "metadata": {"name": "j"}, "spec": spec})
}

fn step(name: &str, label: &str, container: Value) -> Value {
    let metadata = json!({"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": label}});
    json!({"name": name, "template": {"metadata": metadata, "spec": {"template": {"spec": {"containers": [container]}}}}})
}

fn runtime_with_initializer() -> Value {
    let container =
        |name: &str| json!({"name": name, "image": "x", "volumeMounts": [{"name": "data", "mountPath": "/workspace"}]});
    let steps = json!([
        step("fetch", "dataset-initializer", container("dataset-initializer")),
        step("node", "trainer", container("node"))
    ]);
    let claims = json!([{"templates": [{"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteMany"]}}]}]);
    with(with(shipped_runtime(), JOBS, steps), "spec/template/spec/volumeClaimPolicies", claims)
}

/// A list of a runtime and a job.
pub fn with_every_part() -> Value {
    let target = json!([{"name": "node"}]);
    let env = json!([{"name": "A", "value": "1"}]);
    let spec = json!({
        "initializer": {"dataset": {"storageUri": "hf://a/b", "secretRef": {"name": "token"}, "env": env}},
        "podSpecOverrides": [{"targetJobs": target, "containers": [{"name": "node", "env": env}]}],
        "podTemplateOverrides": [{"targetJobs": target, "metadata": {"labels": {"a": "b"}}}],
        "trainer": {"env": env, "numNodes": 2, "resourcesPerNode": {"limits": {"cpu": 2}}},
    });
    json!([runtime_with_initializer(), job(spec)])
}

#[test]
fn its_pods_are_what_the_sdk_and_torchrun_look_for() {
    let (job, _) = converted(&[&example(TRAIN_JOB)], None);
    assert_eq!(outline(&job["spec"]), json!(["Gang", 2, 4, [], null]));
    let second = pod(&job, "trainer", 1, 3);
    assert_eq!(labels(&second, "jobset.sigs.k8s.io", ["jobset-name", "replicatedjob-name"]), ["ddp", "node"]);
    assert_eq!(labels(&second, "batch.kubernetes.io", ["job-completion-index"]), ["1"]);
    let names = ["PET_NNODES", "PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT", "PET_NPROC_PER_NODE"];
    assert_eq!(variables(&second, names), ["3", "1", "ddp-node-0-0.ddp", "29500", "1"]);
}

#[test]
fn processes_follow_the_job_then_the_gpus_then_the_cpus() {
    let cpus = json!({"requests": {"cpu": 3}, "limits": {"cpu": 4}});
    for (told, resources, expected) in [
        (json!(5), cpus.clone(), "5"),
        (json!("auto"), json!({"limits": {"cpu": 4, "nvidia.com/gpu": 2}}), "2"),
        (json!(null), cpus, "3"),
        (json!("cpu"), json!({"limits": {"cpu": 4, "nvidia.com/gpu": 2}}), "4"),
    ] {
        let (job, _) =
            converted(&[&job(json!({"trainer": {"numProcPerNode": told, "resourcesPerNode": resources}}))], None);
        assert_eq!(variables(&job["spec"]["trainers"]["template"], ["PET_NPROC_PER_NODE"]), [expected]);
    }
}

#[test]
fn overrides_mean_the_same_in_each_spelling() {
    let container =
        json!({"name": "node", "env": [{"name": "A", "value": "override"}, {"name": "B", "value": "override"}]});
    let (pod, target) = (json!({"serviceAccountName": "a", "containers": [container]}), json!([{"name": "node"}]));
    let replicated = json!([{"name": "node", "template": {"spec": {"template": {"spec": pod}}}}]);
    let specs = [
        json!({"podSpecOverrides": [with(pod.clone(), "targetJobs", target.clone())]}),
        json!({"podTemplateOverrides": [{"targetJobs": target, "spec": pod}]}),
        json!({"runtimePatches": [{"manager": "m", "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": replicated}}}}]}),
    ];
    for spec in specs {
        let written = job(with(spec, "trainer/env", json!([{"name": "B", "value": "trainer"}])));
        let (job, warnings) = converted(&[&shipped_runtime(), &written], None);
        let template = &job["spec"]["trainers"]["template"];
        assert_eq!(
            (variables(template, ["A", "B"]), &template["spec"]["serviceAccountName"], warnings),
            (["override", "trainer"], &json!("a"), vec![])
        );
        assert!(main_container(&job["spec"])["image"].is_string());
    }
}

#[test]
fn an_initializer_runs_once_before_the_trainers_on_the_claim_that_they_share() {
    let [claim, fetch, job] = &read(with_every_part().to_string()).unwrap().objects[..] else { panic!() };
    assert_eq!(
        json!([claim["metadata"]["name"], fetch["metadata"]["name"], job["spec"]["after"]]),
        json!(["data-j", "j-fetch", ["j-fetch"]])
    );
    assert_eq!(variables(&fetch["spec"]["trainers"]["template"], ["STORAGE_URI", "A"]), ["hf://a/b", "1"]);
    assert_eq!(main_container(&fetch["spec"])["envFrom"], json!([{"secretRef": {"name": "token"}}]));
    for each in [fetch, job] {
        assert_eq!(
            each["spec"]["trainers"]["template"]["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"],
            "data-j"
        );
    }
}

#[test]
fn jax_and_mpi_runtimes_get_their_own_variables_and_launcher() {
    let written = job(json!({"trainer": {"numNodes": 3, "command": ["mpirun", "a"]}}));
    let jax = with(shipped_runtime(), "spec/mlPolicy", json!({"jax": {}}));
    let template = converted(&[&jax, &written], None).0["spec"]["trainers"]["template"].take();
    assert_eq!(variables(&template, ["JAX_NUM_PROCESSES", "JAX_PROCESS_ID"]), ["$(WORLD_SIZE)", "$(RANK)"]);

    let node = step("node", "none", json!({"name": "node", "image": "x", "command": ["/usr/sbin/sshd"]}));
    let steps = json!([node, step("launcher", "trainer", json!({"name": "node", "image": "x"}))]);
    for (is_node, roles) in [(true, json!([])), (false, json!(["launcher"]))] {
        let mpi = with(
            with(jax.clone(), JOBS, steps.clone()),
            "spec/mlPolicy",
            json!({"mpi": {"runLauncherAsNode": is_node}}),
        );
        assert_eq!(outline(&converted(&[&mpi, &written], None).0["spec"]), json!(["MPI", 3, 3, roles, "Leader"]));
    }
}

#[test]
fn a_bare_tune_run_gets_the_recipe_for_its_size_and_the_runtimes_paths() {
    let name = json!("torchtune-llama3.2-1b");
    let own = json!(["tune", "run", "full_finetune_distributed", "epochs=9", "output_dir=/out"]);
    let runtime = with(shipped_runtime(), &format!("{JOBS}/0/template/spec/template/spec/containers/0/command"), own);
    let runtime = with(runtime, "metadata/name", name.clone());
    for (nodes, args, expected) in [
        (1, json!([]), "full_finetune_single_device --config llama3_2/1B_full_single_device output_dir=/out"),
        (
            2,
            json!(["model.lora_attn_modules=[q]"]),
            "lora_finetune_distributed --config llama3_2/1B_lora output_dir=/out",
        ),
    ] {
        let written = job(json!({"trainer": {"numNodes": nodes, "command": ["tune", "run"], "args": args}}));
        let spec = converted(&[&runtime, &with(written, "spec/runtimeRef/name", name.clone())], None).0["spec"].take();
        let words: Vec<String> = serde_json::from_value(main_container(&spec)["command"].clone()).unwrap();
        assert!(words.join(" ").ends_with(expected), "{words:?}");
    }
}

#[test]
fn what_could_not_train_is_refused_by_name() {
    let changed = |path: &str, value| with(job(json!({})), path, value);
    let overrides =
        |job: &str, container: &str| json!([{"targetJobs": [{"name": job}], "containers": [{"name": container}]}]);
    for (job, start) in [
        (
            changed("spec/runtimeRef/name", json!("other")),
            "spec.runtimeRef: the ClusterTrainingRuntime other is not in this file",
        ),
        (
            changed("spec/initializer/model/storageUri", json!("hf://a")),
            "spec.initializer.model: the runtime has no step",
        ),
        (
            changed("spec/podSpecOverrides", overrides("nod", "node")),
            "spec.podSpecOverrides[0].targetJobs: the runtime has no replicated job",
        ),
        (
            changed("spec/podSpecOverrides", overrides("node", "x")),
            "spec.podSpecOverrides[0].targetJobs: the runtime's replicated job",
        ),
        (
            changed("spec/podSpecOverrides", json!([{"targetJobs": vec![json!({"name": "node"}); 65]}])),
            "spec: its overrides",
        ),
        (changed("spec/trainer/args", json!(["x".repeat(200_000)])), "spec: above the limit"),
        (changed("spec/trainer/numProcPerNode", json!("all")), "spec.trainer.numProcPerNode:"),
        (
            changed("metadata/annotations", json!({"bellows.dev/max-nodes": "many"})),
            "metadata.annotations.bellows.dev/max-nodes:",
        ),
    ] {
        assert_refused(&[&job], start);
    }
    let flux = with(shipped_runtime(), "spec/mlPolicy/flux", json!({}));
    assert_refused(&[&flux, &job(json!({}))], "spec.runtimeRef: in the runtime, spec.mlPolicy.flux:");
}

#[test]
fn only_a_healthy_job_has_no_conditions_and_only_its_end_is_final() {
    let key = |name: &str| JobKey { name: name.into(), ..JobKey::default() };
    let child = |name: &str, phase, reason: &str| Child {
        key: key(name),
        phase,
        reason: reason.into(),
        message: "why".into(),
        ..Child::default()
    };
    let alone = Child { group_warning: Some("alone".into()), ..child("j", Phase::Running, "Running") };
    let invalid = || Some(Obstacle::Invalid("why".into()));
    for (children, obstacle, expected, is_final) in [
        (vec![child("j", Phase::Scaling, "Resizing")], None, "", false),
        (vec![alone], None, "GroupFormed/GroupNotFormedDegraded/GroupNotFormed", false),
        (
            vec![child("j", Phase::Pending, "Dependency"), child("j-a", Phase::Creating, "ImagePullFailed")],
            None,
            "Pending/ImagePullFailed",
            false,
        ),
        (
            vec![child("j", Phase::Failed, "DependencyFailed"), child("j-a", Phase::Failed, "FatalExit")],
            None,
            "Failed/FatalExit",
            true,
        ),
        (vec![child("j", Phase::Succeeded, "Completed")], None, "Complete/Completed", true),
        (vec![child("j", Phase::Running, "Running")], invalid(), "EditRefused/InvalidSpec", false),
        (vec![], invalid(), "Failed/InvalidSpec", false),
    ] {
        let mut job = TrainJob { key: key("j"), object: Value::Null, status: Value::Null, is_deleting: false };
        let children: Vec<_> = children.into_iter().map(Arc::new).collect();
        job.status = status(&job, &children, obstacle.as_ref(), Time::UNIX_EPOCH);
        let said =
            conditions(&job.status).iter().map(|each| format!("{}/{}", each["type"], each["reason"]).replace('"', ""));
        assert_eq!((&*said.collect::<String>(), has_ended(&job.status)), (expected, is_final));
        assert_eq!(status(&job, &children, obstacle.as_ref(), Time::MAX_UTC), job.status, "it changes with the time");
    }
}
