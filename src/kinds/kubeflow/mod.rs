//! Kubeflow's PyTorchJob and TFJob, and what they have in common: their roles and their run policy.

mod pytorch;
mod template;
mod tensorflow;

use std::collections::BTreeMap;

use clap::ArgMatches;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};
use template::Template;

use super::{Converter, FlagError, JobKind, Settings};
use crate::api::read_loosely;

const MOST_RESTARTS: u32 = 1_000_000;
/// Before Kubeflow 1.3 these stood directly under `spec`.
const RUN_POLICY_KEYS: [&str; 5] =
    ["cleanPodPolicy", "ttlSecondsAfterFinished", "activeDeadlineSeconds", "backoffLimit", "schedulingPolicy"];

pub struct Kubeflow;

impl JobKind for Kubeflow {
    fn names(&self) -> &'static [&'static str] {
        &["PyTorchJob", "TFJob"]
    }

    fn recognises(&self, api_version: &str, kind: &str) -> bool {
        let is_kubeflows = api_version.split('/').next().is_some_and(|group| group.ends_with("kubeflow.org"));
        self.names().contains(&kind) || (is_kubeflows && kind.ends_with("Job"))
    }

    fn converter(&self, _: &ArgMatches, _: &Settings) -> Result<Converter, FlagError> {
        Ok(Box::new(|source, warnings| {
            if source.is("kubeflow.org", "PyTorchJob") {
                return Some(source.to_elastic_job(warnings, pytorch::pytorch_job));
            }
            source.is("kubeflow.org", "TFJob").then(|| source.to_elastic_job(warnings, tensorflow::tf_job))
        }))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RunPolicy {
    clean_pod_policy: Option<CleanPodPolicy>,
    ttl_seconds_after_finished: Option<u32>,
    active_deadline_seconds: Option<std::num::NonZeroU32>,
    backoff_limit: Option<u32>,
    suspend: bool,
    managed_by: Option<String>,
    scheduling_policy: Map<String, Value>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
enum CleanPodPolicy {
    All,
    Running,
    None,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
enum RestartPolicy {
    Always,
    OnFailure,
    Never,
    ExitCode,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReplicaSpec {
    replicas: Option<u16>,
    template: Value,
    restart_policy: Option<RestartPolicy>,
}

/// One role of the Kubeflow job.
struct Replicas {
    /// In lower case.
    name: String,
    field: String,
    count: u32,
    policy: RestartPolicy,
    template: Template,
}

/// What differs between the two kinds.
struct Dialect {
    roles_key: &'static str,
    roles: &'static [&'static str],
    container: &'static str,
    restart_policy: RestartPolicy,
}

/// A job's kind-specific keys, its roles and its run policy.
struct Parts<T> {
    spec: T,
    roles: Vec<Replicas>,
    policy: RunPolicy,
}

fn read<T: DeserializeOwned>(field: &str, value: &Value, warnings: &mut Vec<String>) -> Result<T, String> {
    let (read, unknown) = read_loosely(field, value)?;
    warnings.extend(unknown.iter().map(|key| format!("{key}: not a key that Kubeflow knows, so it is left out")));
    Ok(read)
}

fn take_apart<T: DeserializeOwned>(
    object: &Value,
    dialect: &Dialect,
    warnings: &mut Vec<String>,
) -> Result<Parts<T>, String> {
    let strays = object.as_object().into_iter().flatten().map(|(key, _)| key);
    let strays = strays.filter(|key| !["apiVersion", "kind", "metadata", "spec", "status"].contains(&key.as_str()));
    warnings.extend(strays.map(|key| format!("{key}: not a key that Kubeflow knows, so it is left out")));

    if object["spec"]["replicaSpecs"].is_array() {
        return Err("spec.replicaSpecs: this is the format of v1alpha1, which is not supported".into());
    }
    let mut spec = object["spec"].as_object().cloned().ok_or("spec: missing")?;
    spec.retain(|_, value| !value.is_null());
    let policy = match spec.remove("runPolicy") {
        Some(policy) => read("spec.runPolicy", &policy, warnings)?,
        None => read("spec", &RUN_POLICY_KEYS.iter().filter_map(|key| spec.remove_entry(*key)).collect(), warnings)?,
    };
    let field = format!("spec.{}", dialect.roles_key);
    let written: BTreeMap<String, ReplicaSpec> =
        read(&field, &spec.remove(dialect.roles_key).ok_or(format!("{field}: missing"))?, warnings)?;
    let mut roles: Vec<Replicas> = Vec::new();
    for (name, role) in written {
        let (field, name) = (format!("{field}.{name}"), name.to_lowercase());
        if !dialect.roles.iter().any(|known| known.eq_ignore_ascii_case(&name))
            || roles.iter().any(|other| other.name == name)
        {
            return Err(format!("{field}: the roles are {}, once each", dialect.roles.join(", ")));
        }
        let count = role.replicas.unwrap_or(1).into();
        if count > 1 && (name == "master" || name == "chief") {
            return Err(format!("{field}.replicas: there can be only 1"));
        } else if count == 0 {
            warnings.push(format!("{field}: has 0 replicas, so it is left out"));
            continue;
        }
        let template = Template::new(format!("{field}.template"), role.template, dialect.container, warnings)?;
        let policy = role.restart_policy.unwrap_or(dialect.restart_policy);
        roles.push(Replicas { name, field, count, policy, template });
    }
    Ok(Parts { spec: read("spec", &spec.into(), warnings)?, roles, policy })
}

fn take_role(roles: &mut Vec<Replicas>, name: &str) -> Option<Replicas> {
    Some(roles.remove(roles.iter().position(|role| role.name == name)?))
}

impl Replicas {
    fn into_trainers(self, (min, max): (u32, u32), job: &str, warnings: &mut Vec<String>) -> Value {
        if self.policy == RestartPolicy::Always {
            warnings.push(format!(
                "{}.restartPolicy: a trainer that exits 0 has finished, and is not started again",
                self.field
            ));
        }
        let preferred = Some(self.count).filter(|count| min < max && (min..=max).contains(count));
        self.into_object([("min", min.into()), ("max", max.into()), ("preferred", json!(preferred))], job, warnings)
    }

    fn into_role(self, is_leader: bool, job: &str, warnings: &mut Vec<String>) -> Value {
        let keys =
            [("name", json!(self.name)), ("replicas", self.count.into()), ("leader", json!(is_leader.then_some(true)))];
        self.into_object(keys, job, warnings)
    }

    fn into_object(self, keys: [(&str, Value); 3], job: &str, warnings: &mut Vec<String>) -> Value {
        let on_exit = match self.policy {
            RestartPolicy::Always | RestartPolicy::OnFailure => Value::Null,
            RestartPolicy::Never => json!([{"action": "Fail"}]),
            RestartPolicy::ExitCode => json!([{"codes": "1-127", "action": "Fail"}]),
        };
        let shared = [("onExit", on_exit), ("template", self.template.finish(job, warnings))];
        keys.into_iter().chain(shared).filter(|(_, value)| !value.is_null()).collect()
    }
}

impl RunPolicy {
    /// Completes an ElasticJob's spec.
    fn apply(self, spec: &mut Value, warnings: &mut Vec<String>) {
        let roles = spec["roles"].as_array().into_iter().flatten();
        let is_retried = roles.chain([&spec["trainers"]]).any(|role| role["onExit"] != json!([{"action": "Fail"}]));
        if is_retried && self.backoff_limit.is_none() {
            warnings.push("spec.runPolicy.backoffLimit: not set, so Kubeflow retries without end; Bellows stops at restartLimit, by default 5".into());
        }
        if self.clean_pod_policy == Some(CleanPodPolicy::None)
            && !(spec["roles"].is_null() && spec["succeedsWhen"].is_null())
        {
            warnings.push("spec.runPolicy.cleanPodPolicy: finished pods are kept, but those still running when the job ends are stopped".into());
        }
        if let Some(manager) = self.managed_by.filter(|manager| manager != "kubeflow.org/training-operator") {
            warnings.push(format!("spec.runPolicy.managedBy: Bellows runs the job, and not {manager}"));
        }
        for (key, value) in self.scheduling_policy {
            if key == "priorityClass" && value.is_string() {
                let count = spec["roles"].as_array().map_or(0, Vec::len);
                for role in (0..count).map(|at| format!("/roles/{at}")).chain(["/trainers".into()]) {
                    let pod = spec.pointer_mut(&format!("{role}/template/spec")).and_then(Value::as_object_mut);
                    if let Some(pod) = pod {
                        pod.entry("priorityClassName").or_insert(value.clone());
                    }
                }
            } else {
                warnings.push(format!("spec.runPolicy.schedulingPolicy.{key}: left out; Bellows makes no PodGroup, and starts a job only when its minimum fits"));
            }
        }
        for (key, value) in [
            ("autoclean", json!(self.clean_pod_policy.map(|policy| policy == CleanPodPolicy::All))),
            ("ttlSecondsAfterFinished", json!(self.ttl_seconds_after_finished)),
            ("deadlineSeconds", json!(self.active_deadline_seconds)),
            ("restartLimit", json!(self.backoff_limit.map(|limit| limit.min(MOST_RESTARTS)))),
            ("suspend", json!(self.suspend.then_some(true))),
        ] {
            if !value.is_null() {
                spec[key] = value;
            }
        }
    }
}
