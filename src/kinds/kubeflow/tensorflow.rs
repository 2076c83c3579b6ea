//! A TFJob: its Workers become the trainers, and the other roles stay as they are.

use serde::Deserialize;
use serde_json::Value;

use super::{Dialect, Parts, RestartPolicy, labels, master_or_first_worker, take_apart};
use crate::kinds::{
    Settings,
    replicas::{Convention, Dns, Entries, Group, OldPod, Replicas, fail_at_once},
};

const DIALECT: Dialect = Dialect {
    roles_key: "tfReplicaSpecs",
    roles: &["Chief", "Master", "PS", "Worker", "Evaluator"],
    single: &["chief", "master"],
    container: "tensorflow",
    restart_policy: RestartPolicy::Never,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    success_policy: SuccessPolicy,
    enable_dynamic_worker: bool,
}

#[derive(Default, PartialEq, Deserialize)]
enum SuccessPolicy {
    #[default]
    #[serde(rename = "")]
    FirstWorker,
    AllWorkers,
}

pub fn tf_job(name: &str, object: &Value, settings: &Settings, warnings: &mut Vec<String>) -> Result<Value, String> {
    let Parts { spec, mut roles, policy } = take_apart::<Spec>(object, &DIALECT, warnings)?;
    let chiefs = roles.iter().filter(|role| role.name() == "chief" || role.name() == "master").count();
    if chiefs > 1 {
        return Err("spec.tfReplicaSpecs: there can be a Chief or a Master, but not both".into());
    }
    if roles.iter().map(|role| role.count).sum::<u32>() > 1 {
        roles.iter_mut().for_each(|role| role.template.drop_variables(&["TF_CONFIG"], warnings));
    }
    let trainers = ["worker", "chief", "master"].into_iter().find_map(|name| Replicas::take(&mut roles, name));
    let mut trainers = trainers.ok_or("spec.tfReplicaSpecs: there must be a Worker, a Chief or a Master")?;
    let (_, max) = settings.bounds((trainers.count, trainers.count));
    if trainers.name() != "worker" && (max > 1 || !roles.is_empty()) {
        warnings.push(format!(
            "{}: with no Worker, it becomes the trainer, and TF_CONFIG calls it worker 0",
            trainers.field
        ));
    }
    if let Some(evaluator) = roles.iter().find(|role| role.name() == "evaluator") {
        warnings.push(format!(
            "{}: it is stopped when the job succeeds, perhaps before its last evaluation",
            evaluator.field
        ));
    }
    if spec.enable_dynamic_worker {
        warnings.push("spec.enableDynamicWorker: TF_CONFIG lists the whole cluster, and all pods restart when a worker comes or goes".into());
        if trainers.on_exit == fail_at_once() {
            trainers.on_exit = Value::Null;
        }
    }

    // The runtime knows from the roles' names who leads.
    let succeeds_when = (chiefs > 0 || spec.success_policy == SuccessPolicy::FirstWorker).then_some("Leader");
    let group = Group { others: roles, succeeds_when, ..Group::new("TensorFlow", trainers) };
    Ok(policy.spec(name, group, &TensorFlow, settings, warnings))
}

#[derive(Debug)]
pub struct TensorFlow;

impl Convention for TensorFlow {
    fn kind(&self) -> &'static str {
        "TFJob.kubeflow.org"
    }

    fn dns(&self) -> Dns {
        Dns::ServicePerPod
    }

    fn labels(&self, pod: &OldPod) -> Entries {
        labels(pod, "tfjob-controller", master_or_first_worker(pod))
    }
}
