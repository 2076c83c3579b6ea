//! What the kinds have in common whose jobs are sets of replicas, each with a pod template.

mod command;
mod convention;
mod group;
mod hosts;
mod merge;
mod mpi;
mod template;

pub use command::cpu_processes;
pub use convention::{Convention, Dns, Entries, OldJob, OldPod, entries};
pub use group::{Group, Replicas};
pub use hosts::own_host_in;
pub use merge::merge;
pub use mpi::{mpi_group, runs_sshd};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
pub use template::Template;

use super::elastic::spec::ConvertedFrom;
use crate::api::read_loosely;

/// The most that an ElasticJob's `restartLimit` can be.
pub const MOST_RESTARTS: u32 = 1_000_000;

/// Warns of the keys that `T` lacks.
pub fn read<T: DeserializeOwned>(field: &str, value: &Value, warnings: &mut Vec<String>) -> Result<T, String> {
    let (read, unknown) = read_loosely(field, value)?;
    warnings.extend(unknown.iter().map(|key| format!("{key}: not a key that Bellows knows there, so it is left out")));
    Ok(read)
}

/// An object's spec, with a warning of any key beside it that no object has.
pub fn spec_of<'a>(object: &'a Value, warnings: &mut Vec<String>) -> Result<&'a Value, String> {
    let keys = object.as_object().into_iter().flat_map(|all| all.keys());
    let strays = keys.filter(|key| !["apiVersion", "kind", "metadata", "spec", "status"].contains(&key.as_str()));
    warnings.extend(strays.map(|key| format!("{key}: not a key that Bellows knows there, so it is left out")));
    object.get("spec").filter(|spec| spec.is_object()).ok_or("spec: missing".into())
}

pub fn converted_from(convention: &dyn Convention) -> ConvertedFrom {
    ConvertedFrom { kind: convention.kind().into(), ..ConvertedFrom::default() }
}

/// The rules under which any failure ends the job.
pub fn fail_at_once() -> Value {
    json!([{"action": "Fail"}])
}

/// Sets the keys of a spec whose values are not null.
pub fn set_given<const N: usize>(spec: &mut Value, entries: [(&str, Value); N]) {
    entries.into_iter().filter(|(_, value)| !value.is_null()).for_each(|(key, value)| spec[key] = value);
}

/// Gives the pods a priority class, unless they have their own.
pub fn set_priority_class(group: &mut Group, name: &str) {
    for template in group.templates().filter(|template| template.value["spec"]["priorityClassName"].is_null()) {
        template.value["spec"]["priorityClassName"] = name.into();
    }
}
