//! A PyTorchJob: `Torch` if it has an elastic policy, and otherwise `Gang`.

use serde::Deserialize;
use serde_json::Value;

use super::{Dialect, Parts, RestartPolicy, labels, take_apart};
use crate::kinds::{
    Settings,
    replicas::{Convention, Dns, Entries, Group, OldPod, Replicas, Template},
};

const PORT: u64 = 23456;
const SET_BESIDE_MASTER: [&str; 7] =
    ["MASTER_ADDR", "PET_MASTER_ADDR", "MASTER_PORT", "PET_MASTER_PORT", "WORLD_SIZE", "RANK", "PET_NODE_RANK"];
const DIALECT: Dialect = Dialect {
    roles_key: "pytorchReplicaSpecs",
    roles: &["Master", "Worker"],
    single: &["master"],
    container: "pytorch",
    restart_policy: RestartPolicy::OnFailure,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    nproc_per_node: Option<String>,
    elastic_policy: Option<ElasticPolicy>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ElasticPolicy {
    min_replicas: Option<u32>,
    max_replicas: Option<u32>,
    rdzv_backend: Option<String>,
    rdzv_host: Option<String>,
    rdzv_port: Option<u16>,
    rdzv_id: Option<String>,
    rdzv_conf: Vec<Setting>,
    standalone: bool,
    n_proc_per_node: Option<u32>,
    max_restarts: Option<u32>,
    metrics: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Setting {
    key: String,
    value: String,
}

pub fn pytorch_job(
    name: &str,
    object: &Value,
    settings: &Settings,
    warnings: &mut Vec<String>,
) -> Result<Value, String> {
    let Parts { spec, mut roles, mut policy } = take_apart::<Spec>(object, &DIALECT, warnings)?;
    let (master, workers) = (Replicas::take(&mut roles, "master"), Replicas::take(&mut roles, "worker"));
    let has_master = master.is_some();
    let port = master.as_ref().map(|master| master.template.port("pytorchjob-port").unwrap_or(PORT));
    let runtime = if spec.elastic_policy.is_some() { "Torch" } else { "Gang" };
    let mut group = match (master, workers) {
        (Some(master), Some(workers)) => Group::new(runtime, workers).led_by(master),
        (Some(only), None) | (None, Some(only)) => Group::new(runtime, only),
        (None, None) => return Err("spec.pytorchReplicaSpecs: there must be a Master or a Worker".into()),
    };
    group.succeeds_when = has_master.then_some("Leader").or(spec.elastic_policy.as_ref().map(|_| "AnyTrainer"));
    let processes = spec.processes()?;

    if let Some(elastic) = &spec.elastic_policy {
        group.bounds = elastic.bounds(group.leader.is_some().into())?;
        elastic.warn(warnings);
        // torchrun's retries become the job's, since Bellows does the restarting.
        match elastic.max_restarts.filter(|restarts| *restarts > 0) {
            Some(restarts) if !group.trainers.on_exit.is_null() || policy.backoff_limit.is_none() => {
                policy.backoff_limit = Some(restarts);
                group.leader.iter_mut().chain([&mut group.trainers]).for_each(|role| role.on_exit = Value::Null);
            }
            Some(_) => warnings
                .push("spec.elasticPolicy.maxRestarts: left out; restarts are limited by backoffLimit alone".into()),
            None => {}
        }
    }
    for template in group.ranked() {
        template.drop_variables(&["PET_NNODES", "PET_NPROC_PER_NODE"], warnings);
        if has_master {
            template.drop_variables(&SET_BESIDE_MASTER, warnings);
        }
        match &spec.elastic_policy {
            Some(elastic) => elastic.configure(template, has_master, warnings),
            None => {
                for variable in ["PET_MASTER_PORT", "MASTER_PORT"] {
                    port.into_iter().for_each(|port| template.set_variable(variable, port));
                }
            }
        }
        if let Some(processes) = &processes {
            template.set_variable("PET_NPROC_PER_NODE", processes);
            if has_master && processes.parse().is_ok_and(|count: u32| count > 1) && !template.has_launcher() {
                warnings.push("spec.nprocPerNode: WORLD_SIZE counts pods; a script that starts its own processes must multiply it by PET_NPROC_PER_NODE".into());
            }
        }
        template.set_variable("PYTHONUNBUFFERED", 1);
    }
    Ok(policy.spec(name, group, &PyTorch, settings, warnings))
}

#[derive(Debug)]
pub struct PyTorch;

impl Convention for PyTorch {
    fn kind(&self) -> &'static str {
        "PyTorchJob.kubeflow.org"
    }

    fn dns(&self) -> Dns {
        Dns::ServicePerPod
    }

    fn labels(&self, pod: &OldPod) -> Entries {
        labels(pod, "pytorchjob-controller", (pod.replica_type.name == "master").then_some("master"))
    }
}

impl Spec {
    /// What torchrun must be told, unless one process per GPU will do.
    fn processes(&self) -> Result<Option<String>, String> {
        let deprecated = self.elastic_policy.as_ref().and_then(|elastic| elastic.n_proc_per_node);
        match self.nproc_per_node.as_deref() {
            None | Some("auto" | "gpu") => Ok(deprecated.map(|count| count.to_string())),
            Some(told) if told == "cpu" || told.parse::<std::num::NonZeroU32>().is_ok() => Ok(Some(told.into())),
            Some(other) => Err(format!("spec.nprocPerNode: {other:?} is not auto, cpu, gpu or a number above 0")),
        }
    }
}

impl ElasticPolicy {
    /// Its bounds count a Master too.
    fn bounds(&self, leaders: u32) -> Result<Option<(u32, u32)>, String> {
        let trainers = |nodes: u32| nodes.saturating_sub(leaders).max(1);
        match self.min_replicas.or(self.max_replicas).zip(self.max_replicas.or(self.min_replicas)) {
            Some((min, max)) if !(1..=max).contains(&min) => {
                Err(format!("spec.elasticPolicy.minReplicas: {min} is not from 1 to maxReplicas, which is {max}"))
            }
            bounds => Ok(bounds.map(|(min, max)| (trainers(min), trainers(max)))),
        }
    }

    fn warn(&self, warnings: &mut Vec<String>) {
        let rendezvous = "Bellows puts a c10d rendezvous in trainer 0, new for every restart";
        let sizing = "Bellows sizes the job by the cluster's idle capacity, with no HorizontalPodAutoscaler";
        for (key, is_set, why) in [
            ("rdzvBackend", self.rdzv_backend.as_ref().is_some_and(|backend| backend != "c10d"), rendezvous),
            ("rdzvHost", self.rdzv_host.is_some(), rendezvous),
            ("rdzvPort", self.rdzv_port.is_some(), rendezvous),
            ("rdzvId", self.rdzv_id.is_some(), rendezvous),
            ("standalone", self.standalone, rendezvous),
            ("rdzvConf", self.rdzv_conf.iter().any(|setting| setting.key == "is_host"), "that is, its is_host"),
            ("metrics", !self.metrics.is_empty(), sizing),
        ] {
            warnings.extend(is_set.then(|| format!("spec.elasticPolicy.{key}: left out; {why}")));
        }
    }

    fn configure(&self, template: &mut Template, has_master: bool, warnings: &mut Vec<String>) {
        template
            .drop_variables(&["PET_RDZV_BACKEND", "PET_RDZV_ENDPOINT", "PET_RDZV_ID", "PET_MAX_RESTARTS"], warnings);
        let line = template.command_line();
        for flag in
            ["--rdzv-endpoint", "--max-restarts"].into_iter().filter(|flag| line.replace('_', "-").contains(flag))
        {
            let field = template.container_field();
            warnings
                .push(format!("{field}: {flag} is overridden by the supervisor, and wrong without one; leave it out"));
        }
        if has_master && (line.contains("RANK") || line.contains("MASTER_")) {
            warnings.push("spec.elasticPolicy: with it, only the processes that torchrun starts get RANK and MASTER_ADDR; take them out of the command".into());
        }
        let settings = self.rdzv_conf.iter().filter(|setting| setting.key != "is_host");
        let settings: Vec<String> = settings.map(|Setting { key, value }| format!("{key}={value}")).collect();
        if !settings.is_empty() {
            template.set_variable("PET_RDZV_CONF", settings.join(","));
        }
    }
}
