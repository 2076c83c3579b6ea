//! A TrainingJob as an ElasticJob. `job` knows how; this says what is lost on the way.

use serde_json::Value;

use super::{job::TrainingJob, pods::Options};
use crate::kinds::Settings;

pub fn training_job(
    name: &str,
    object: &Value,
    settings: &Settings,
    options: &Options,
    warnings: &mut Vec<String>,
) -> Result<Value, String> {
    if object["metadata"]["name"].is_null() {
        return Err("metadata.generateName: a TrainingJob's pods find each other by its name, so it needs one".into());
    }
    let job = TrainingJob::parse(object)?;
    let mut spec = job.elastic_spec(name, settings.bounds(job.bounds(options)?), options)?;
    warnings.push("metadata.name: if this TrainingJob is in the cluster, delete it first; both jobs' pods would take each other for peers".into());
    warnings.extend(job.warnings());
    warnings.extend(job.idle_keys().map(|key| format!("{key}: has never had an effect, and is left out")));
    warnings.push(format!(
        "spec.trainer: pods carry their index in bellows.dev/index and BELLOWS_INDEX, not in a label {name}-trainer-idx"
    ));
    for role in spec["roles"].as_array().into_iter().flatten().filter_map(|role| role["name"].as_str()) {
        warnings.push(format!("spec.{role}: after a crash its pod is replaced rather than restarted in place, which counts as a restart of the job"));
    }
    if let Some(seconds) = job.walltime() {
        spec["deadlineSeconds"] = seconds.into();
        warnings.push(
            "spec.annotations.walltime: becomes deadlineSeconds, which also counts the wait before the job starts"
                .into(),
        );
    }
    Ok(spec)
}
