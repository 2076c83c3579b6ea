use std::time::Duration;

use serde_json::{Value, json};

use super::{
    job::read,
    pods::{MASTER, PSERVER},
    status::{read_status, stored_status},
    *,
};
use crate::lifecycle::runtime::{Runtime, gang::Gang, independent::Independent};
use crate::model::{Coupling, ExitAction, Phase, Reason, Role, Spec, TRAINER};

const OUTTER: bool = true;

fn reading(spec: Value, outter: bool) -> Reading {
    let mut job = json!({"spec": {"trainer": {"min-instance": 2}, "pserver": {"min-instance": 3}}});
    merge(&mut job["spec"], spec);
    read(
        "team",
        "job",
        &job,
        &Options { outter, api_server_ip: Some("10.0.0.1".into()), ..Options::new(&api::Options::default(), false) },
    )
}

fn merge(base: &mut Value, change: Value) {
    match change {
        Value::Object(fields) if base.is_object() => {
            fields.into_iter().for_each(|(key, value)| merge(&mut base[key], value))
        }
        change => *base = change,
    }
}

#[track_caller]
fn job(spec: Value, outter: bool) -> Spec {
    let reading = reading(spec, outter);
    assert_eq!((reading.problem, reading.warnings), (None, vec![]));
    reading.spec
}

fn pod<'a>(job: &'a Spec, role: &str) -> &'a Value {
    &job.role(role).unwrap().template["spec"]
}

fn container<'a>(job: &'a Spec, role: &str) -> &'a Value {
    &pod(job, role)["containers"][0]
}

fn variable<'a>(container: &'a Value, name: &str) -> Option<&'a str> {
    let mut named = container["env"].as_array()?.iter().filter(|entry| entry["name"] == name);
    let first = named.next()?;
    assert_eq!(named.next(), None);
    first["value"].as_str()
}

#[test]
fn each_layout_has_its_roles_ports_and_network() {
    let framework = |name: &str, kind: &str| json!({"frame_work": {"name": name, "type": kind}, "trainer_port": 9000, "trainer_ports_num": 1});
    for (mut spec, expected) in [
        (json!({}), "2 trainer [] / 3 pserver [7164, 7165] host"),
        (
            json!({"port": 80, "ports_num": 2, "fault_tolerant": true}),
            "2 trainer [] / 1 master [8080, 2379] host / 3 pserver [80, 81, 82] host",
        ),
        (json!({"is_nccl": true}), "2 trainer [7164, 7165] host"),
        (json!({"local_job": true}), "1 trainer []"),
        (framework("paddle", "local"), "1 trainer []"),
        (framework("paddle", "nccl2"), "2 trainer [9000] host"),
        (framework("paddle", "multi"), "2 trainer [] / 3 pserver [7164, 7165] host"),
        (framework("tensorflow", "multi"), "2 trainer [9000] host / 3 pserver [7164, 7165] host"),
    ] {
        spec["host_network"] = json!(true);
        let job = job(spec, !OUTTER);
        let describe = |role: &Role| {
            let ports = container(&job, &role.name)["ports"].as_array().into_iter().flatten();
            let ports: Vec<u64> = ports.map(|port| port["containerPort"].as_u64().unwrap()).collect();
            let network = if role.template["spec"]["hostNetwork"] == true { " host" } else { "" };
            format!(
                "{} {} {ports:?}{network}",
                if role.replicas == 0 { job.sizes.max() } else { role.replicas },
                role.name
            )
        };
        assert_eq!(job.all_roles().map(describe).collect::<Vec<_>>().join(" / "), expected);
    }
    assert_eq!(pod(&job(json!({"host_network": true}), OUTTER), TRAINER)["hostNetwork"], true);
}

#[test]
fn entrypoints_are_run_with_their_quoting() {
    let entrypoint = |text: &str| json!({"trainer": {"entrypoint": text}});
    for (spec, outter, command, args) in [
        (json!({}), !OUTTER, json!(null), json!(null)),
        (json!({}), OUTTER, json!(["paddle_k8s", "start_trainer"]), json!(null)),
        (json!({"fault_tolerant": true}), OUTTER, json!(["paddle_k8s", "start_new_trainer"]), json!(null)),
        (entrypoint("run  'a b' --ip=$(POD_IP)"), OUTTER, json!(["run", "a b", "--ip=$(POD_IP)"]), json!(null)),
        (entrypoint("cd /w && run $X"), OUTTER, json!(["sh", "-c", "cd /w && run $X"]), json!(null)),
        (entrypoint("A=1 run"), OUTTER, json!(["sh", "-c", "A=1 run"]), json!(null)),
        (entrypoint("run it"), !OUTTER, json!(null), json!(["run", "it"])),
    ] {
        let job = job(spec, outter);
        assert_eq!([&container(&job, TRAINER)["command"], &container(&job, TRAINER)["args"]], [&command, &args]);
    }
    assert_eq!(container(&job(json!({}), OUTTER), PSERVER)["command"], json!(["paddle_k8s", "start_pserver"]));
}

#[test]
fn every_role_is_told_about_the_job_and_its_own_variables_win() {
    let trainer = json!({"entrypoint": "run", "passes": 50, "envs": {"PSERVERS": 9}, "resources": {"requests": {"cpu": "1200m"}}});
    let spec = job(json!({"fault_tolerant": true, "trainer": trainer}), !OUTTER);
    let names = [
        "TRAINERS",
        "PSERVERS",
        "ENTRY",
        "PADDLE_INIT_NUM_PASSES",
        "PADDLE_INIT_TRAINER_COUNT",
        "KUBERNETES_SERVICE_HOST",
    ];
    let told = |container| names.map(|name| variable(container, name).unwrap_or("-")).join(" ");
    assert_eq!(told(container(&spec, TRAINER)), "2 9 run 50 2 10.0.0.1");
    assert_eq!(told(container(&spec, PSERVER)), "2 3 run 50 2 10.0.0.1");
    assert_eq!(told(&pod(&spec, MASTER)["containers"][1]), "2 3 run 50 2 -");
    for (spec, outter) in [(json!({"matrix": true}), !OUTTER), (json!({}), OUTTER)] {
        assert_eq!(variable(container(&job(spec, outter), TRAINER), "KUBERNETES_SERVICE_HOST"), None);
    }
}

#[test]
fn the_old_gpu_name_counts_even_without_a_request() {
    let job = job(json!({"trainer": {"resources": {"limits": {"alpha.kubernetes.io/nvidia-gpu": 4}}}}), !OUTTER);
    let trainer = container(&job, TRAINER);
    assert_eq!(trainer["resources"], json!({"limits": {"nvidia.com/gpu": "4"}}));
    assert_eq!(
        ["PADDLE_INIT_USE_GPU", "PADDLE_INIT_TRAINER_COUNT"].map(|name| variable(trainer, name)),
        [Some("1"), Some("4")]
    );
}

#[test]
fn each_role_keeps_its_own_settings() {
    let own = |name: &str| {
        json!({
            "tolerations": [{"key": name}],
            "node_selector": {"for": name},
            "resources": {"limits": {"cpu": name.len()}},
            "envs": {"WHO": name},
            "pre_stop_cmd": [name],
            "readiness_probe": {"exec": {"command": [name]}},
        })
    };
    let mut spec =
        json!({"fault_tolerant": true, "master": own(MASTER), "pserver": own(PSERVER), "trainer": own(TRAINER)});
    merge(
        &mut spec,
        json!({
            "schedulerName": "a",
            "annotations": {"scheduler": "b"},
            "trainer": {"imagePullSecrets": [{"name": "t"}]},
            "pserver": {"imagePullSecrets": [{"name": "p"}]},
        }),
    );
    let job = job(spec, !OUTTER);
    for (role, scheduler, secret) in [(MASTER, "a", "t"), (PSERVER, "b", "p"), (TRAINER, "b", "t")] {
        let (pod, container) = (pod(&job, role), container(&job, role));
        let hook = &container["lifecycle"]["preStop"]["exec"]["command"][0];
        let probe = &container["readinessProbe"]["exec"]["command"][0];
        assert_eq!([&pod["tolerations"][0]["key"], &pod["nodeSelector"]["for"], hook, probe], [role; 4]);
        assert_eq!(
            (variable(container, "WHO"), &container["resources"]["limits"]["cpu"]),
            (Some(role), &json!(role.len().to_string()))
        );
        assert_eq!([&pod["schedulerName"], &pod["imagePullSecrets"][0]["name"]], [scheduler, secret]);
    }
}

#[test]
fn keys_match_in_any_case_at_any_depth_and_null_is_absent() {
    let plain = json!({"spec": {
        "volumes": [{"name": "v", "hostPath": {"path": "/v"}}],
        "VolumeMounts": [{"name": "v", "mountPath": "/m"}],
        "trainer": {"min-instance": 1, "resources": {"limits": {"cpu": 0.5}}},
    }});
    let odd = json!({"Spec": {
        "Volumes": [{"Name": "v", "HOSTPATH": {"Path": "/v", "type": null}}],
        "VolumeMounts": null,
        "volumeMounts": [{"name": "v", "mountpath": "/m"}],
        "image": "", "port": 0, "frame_work": null, "mountPath": "/x", "annotations": {"priority": "", "walltime": 0},
        "master": {"resources": {}, "envs": null, "liveness_probe": {}, "replicaSpec": {"kind": "ReplicaSet"}},
        "Trainer": {"Min-Instance": 1, "tolerations": null, "index_succeed": true, "Resources": {"Limits": {"cpu": "0.5"}}},
    }});
    let [plain, odd] = [plain, odd].map(|job| read("team", "job", &job, &Options::default()));
    assert_eq!((odd.problem, odd.warnings, &odd.spec), (None, vec![], &plain.spec));
    assert_eq!(container(&plain.spec, TRAINER)["volumeMounts"], json!([{"name": "v", "mountPath": "/m"}]));
}

#[test]
fn an_unknown_key_is_named_and_a_wrong_value_is_refused() {
    let warnings = reading(json!({"port_num": 2, "trainer": {"tolerations": [{"kye": "x"}]}}), OUTTER).warnings;
    let keys: Vec<_> = warnings.iter().filter_map(|warning| warning.split(':').next()).collect();
    assert_eq!(keys, ["spec.port_num", "spec.trainer.tolerations[0].kye"]);
    for (spec, key) in [
        (json!({"trainer": {"max-instance": 1}}), "spec.trainer.min-instance:"),
        (json!({"trainer": {"min-instance": -1}}), "spec.trainer.min-instance:"),
        (json!({"trainer": {"max-instance": 4}}), "spec.trainer.max-instance: only a job with fault_tolerant"),
        (json!({"trainer": {"envs": {"VERSION": 1.10}}}), "spec.trainer.envs.VERSION:"),
        (json!({"pserver": {"resources": {"limits": {"memory": "1GB"}}}}), "spec.pserver.resources.limits.memory:"),
        (json!({"pserver": [1, 2]}), "spec.pserver:"),
        (json!({"port": 65535}), "spec.port:"),
        (json!({"frame_work": {"type": "ring"}}), "spec.frame_work.type:"),
    ] {
        let problem = reading(spec, OUTTER).problem.unwrap_or_default();
        assert!(problem.starts_with(key), "{problem:?} does not name {key}");
    }
}

#[test]
fn fault_tolerance_decides_what_a_failure_and_a_resize_do() {
    let (tolerant, strict) =
        (job(json!({"fault_tolerant": true}), !OUTTER), job(json!({"trainer": {"max-instance": 4}}), !OUTTER));
    assert_eq!((tolerant.runtime, tolerant.trainers.action_on(Some(1))), (Independent.id(), ExitAction::Retry));
    assert_eq!(
        tolerant.roles.iter().map(|role| role.coupling).collect::<Vec<_>>(),
        [Coupling::Leads, Coupling::Follows]
    );
    assert_eq!((strict.runtime, strict.trainers.action_on(Some(1))), (Gang.id(), ExitAction::Fail));
    assert_eq!(variable(container(&strict, PSERVER), "TRAINERS"), Some("$(BELLOWS_TRAINERS)"));
}

/// If this value changed, upgrading the daemon would restart every running TrainingJob.
#[test]
fn the_revision_is_stable_and_ignores_the_bounds() {
    let revision = |trainer| job(json!({"fault_tolerant": true, "trainer": trainer}), !OUTTER).revision;
    assert_eq!(revision(json!({})), "f73658cc9c444cc3");
    assert_eq!(revision(json!({"min-instance": 3, "max-instance": 9})), revision(json!({})));
    assert_ne!(revision(json!({"entrypoint": "other"})), revision(json!({})));
}

#[test]
fn what_the_old_operator_ended_stays_ended() {
    for (word, phase) in [
        ("Succeed", Phase::Succeeded),
        ("Failed", Phase::Failed),
        ("failed", Phase::Failed),
        ("Timeout", Phase::Failed),
    ] {
        let status = read_status(&json!({"phase": word, "startTime": null, "replica_statuses": null})).unwrap();
        assert_eq!((status.phase, status.completion_time.is_some()), (phase, true));
    }
    let running = read_status(&json!({"phase": "Running", "reason": ""})).unwrap();
    assert_eq!((running.inherited, running.completion_time, running.reason), (true, None, Reason::Queued));
    assert_eq!(read_status(&stored_status(&running)).unwrap(), running);
}

#[test]
fn a_job_with_invalid_bounds_keeps_its_walltime_and_its_rules() {
    let Reading { spec, problem, .. } =
        reading(json!({"annotations": {"walltime": 9}, "trainer": {"max-instance": 1}}), OUTTER);
    assert_eq!(
        (problem.is_some(), spec.walltime, spec.trainers.action_on(Some(1))),
        (true, Some(Duration::from_secs(9)), ExitAction::Fail)
    );
}
