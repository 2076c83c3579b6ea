//! Takes a job of `kubeflow.org` apart into its roles, its run policy and what only its kind has.

use std::collections::BTreeMap;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use crate::kinds::{
    Settings,
    replicas::{
        Convention, Group, MOST_RESTARTS, Replicas, Template, converted_from, fail_at_once, read, set_given,
        set_priority_class, spec_of,
    },
};

/// Before Kubeflow 1.3 these stood directly under `spec`.
const RUN_POLICY_KEYS: [&str; 5] =
    ["cleanPodPolicy", "ttlSecondsAfterFinished", "activeDeadlineSeconds", "backoffLimit", "schedulingPolicy"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RunPolicy {
    clean_pod_policy: Option<CleanPodPolicy>,
    ttl_seconds_after_finished: Option<u32>,
    active_deadline_seconds: Option<std::num::NonZeroU32>,
    pub backoff_limit: Option<u32>,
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
pub enum RestartPolicy {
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

/// What differs between the kinds.
#[derive(Clone, Copy)]
pub struct Dialect {
    pub roles_key: &'static str,
    pub roles: &'static [&'static str],
    /// Those that can have only one replica, in lower case.
    pub single: &'static [&'static str],
    pub container: &'static str,
    pub restart_policy: RestartPolicy,
}

/// A job's kind-specific keys, its roles, whose names are in lower case, and its run policy.
pub struct Parts<T> {
    pub spec: T,
    pub roles: Vec<Replicas>,
    pub policy: RunPolicy,
}

pub fn take_apart<T: DeserializeOwned>(
    object: &Value,
    dialect: &Dialect,
    warnings: &mut Vec<String>,
) -> Result<Parts<T>, String> {
    let mut spec = spec_of(object, warnings)?.as_object().cloned().unwrap_or_default();
    if object["spec"]["replicaSpecs"].is_array() {
        return Err("spec.replicaSpecs: this is the format of v1alpha1, which is not supported".into());
    }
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
            || roles.iter().any(|other| other.name() == name)
        {
            return Err(format!("{field}: the roles are {}, once each", dialect.roles.join(", ")));
        }
        let count = role.replicas.unwrap_or(1).into();
        if count > 1 && dialect.single.contains(&&*name) {
            return Err(format!("{field}.replicas: there can be only 1"));
        } else if count == 0 {
            warnings.push(format!("{field}: has 0 replicas, so it is left out"));
            continue;
        }
        let template = Template::new(format!("{field}.template"), role.template, dialect.container, warnings)?;
        if role.restart_policy == Some(RestartPolicy::Always) && name == "worker" {
            warnings
                .push(format!("{field}.restartPolicy: a trainer that exits 0 has finished, and is not started again"));
        }
        let on_exit = match role.restart_policy.unwrap_or(dialect.restart_policy) {
            RestartPolicy::Always | RestartPolicy::OnFailure => Value::Null,
            RestartPolicy::Never => fail_at_once(),
            RestartPolicy::ExitCode => json!([{"codes": "1-127", "action": "Fail"}]),
        };
        roles.push(Replicas::new(&name, field, count, on_exit, template));
    }
    Ok(Parts { spec: read("spec", &spec.into(), warnings)?, roles, policy })
}

impl RunPolicy {
    /// The spec of the ElasticJob that runs the group under this policy.
    pub fn spec(
        self,
        name: &str,
        mut group: Group,
        convention: &dyn Convention,
        settings: &Settings,
        warnings: &mut Vec<String>,
    ) -> Value {
        let roles = || group.leader.iter().chain(&group.others).chain([&group.trainers]);
        if roles().any(|role| role.on_exit != fail_at_once()) && self.backoff_limit.is_none() {
            warnings.push("spec.runPolicy.backoffLimit: not set, so Kubeflow retries without end; Bellows stops at restartLimit, by default 5".into());
        }
        let may_outlast_job = group.leader.is_some() || !group.others.is_empty() || group.succeeds_when.is_some();
        if self.clean_pod_policy == Some(CleanPodPolicy::None) && may_outlast_job {
            warnings.push("spec.runPolicy.cleanPodPolicy: finished pods are kept, but those still running when the job ends are stopped".into());
        }
        if let Some(manager) = self.managed_by.filter(|manager| !manager.starts_with("kubeflow.org/")) {
            warnings.push(format!("spec.runPolicy.managedBy: Bellows runs the job, and not {manager}"));
        }
        for (key, value) in self.scheduling_policy {
            match value.as_str().filter(|_| key == "priorityClass") {
                Some(class) => set_priority_class(&mut group, class),
                None => warnings.push(format!("spec.runPolicy.schedulingPolicy.{key}: left out; Bellows makes no PodGroup, and starts a job only when its minimum fits")),
            }
        }
        let mut spec = group.into_spec(name, converted_from(convention), settings, warnings);
        set_given(
            &mut spec,
            [
                ("autoclean", json!(self.clean_pod_policy.map(|policy| policy == CleanPodPolicy::All))),
                ("ttlSecondsAfterFinished", json!(self.ttl_seconds_after_finished)),
                ("deadlineSeconds", json!(self.active_deadline_seconds)),
                ("restartLimit", json!(self.backoff_limit.map(|limit| limit.min(MOST_RESTARTS)))),
                ("suspend", json!(self.suspend.then_some(true))),
            ],
        );
        spec
    }
}
