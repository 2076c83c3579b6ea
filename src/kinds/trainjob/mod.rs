//! Kubeflow's TrainJob and its runtimes.
//!
//! The daemon serves a TrainJob through ElasticJobs that it owns, as Kubeflow's controller does through a JobSet. Kubeflow's
//! own CRD would drop any other status than Kubeflow's, so the TrainJob could not hold what a restarted daemon needs.

mod api;
mod controller;
mod convert;
mod kubeflow_controller;
mod objects;
mod patches;
mod spec;
mod status;
mod torchtune;

#[cfg(test)]
pub(super) mod tests;

use std::sync::Arc;

use api::{CLUSTER_RUNTIME, KIND, RUNTIME};
use clap::{ArgAction, ArgMatches, Args, Command, builder::BoolishValueParser};
use serde::Deserialize;
use serde_json::Value;
use spec::RuntimeRef;

use super::{Converter, FlagError, JobKind, Remark, Settings, convert::Source, read_flags};
use crate::{controller::Extension, model::JobKey};

pub struct TrainJob;

#[derive(Args)]
struct TrainJobFlags {
    /// Serve Kubeflow's TrainJobs, where Kubeflow's own controller does not run. Their CRDs are created if they are missing
    #[arg(long, env = "BELLOWS_TRAIN_JOBS", default_value = "false", help_heading = "Kubeflow")]
    #[arg(value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    train_jobs: bool,
}

impl JobKind for TrainJob {
    fn names(&self) -> &'static [&'static str] {
        const { &[KIND.0.kind] }
    }

    fn converter(&self, _: &ArgMatches, _: &Settings) -> Result<Converter, FlagError> {
        Ok(Box::new(|source, warnings| {
            if source.is(KIND.group(), KIND.kind) {
                return Some(
                    runtime_in_file(source, warnings).and_then(|runtime| convert::convert(source, &runtime, warnings)),
                );
            }
            // It is now part of the ElasticJobs, and the cluster may not know its kind.
            let is_runtime = [RUNTIME, CLUSTER_RUNTIME].iter().any(|names| source.is(names.group(), names.kind));
            (is_runtime && source.all.iter().any(|object| object["kind"] == KIND.kind)).then(|| Ok(Vec::new()))
        }))
    }

    fn add_run_flags(&self, command: Command) -> Command {
        TrainJobFlags::augment_args(command)
    }

    fn extension(&self, flags: &ArgMatches) -> Result<Option<Arc<dyn Extension>>, FlagError> {
        Ok(read_flags::<TrainJobFlags>(flags)?.train_jobs.then(|| Arc::new(controller::Controller::new()) as _))
    }

    fn owner(&self, elastic_job: &Value) -> Option<JobKey> {
        // An initializer's is not made again.
        let metadata = &elastic_job["metadata"];
        objects::owner(&Deserialize::deserialize(metadata).ok()?).filter(|owner| metadata["name"] == *owner.name)
    }
}

/// The spec of the TrainJob's runtime.
fn runtime_in_file(source: &Source, warnings: &mut Vec<String>) -> Result<Value, Remark> {
    let (names, name) = RuntimeRef::of(source.object)?;
    let is_it = |object: &Value| object["kind"] == names.kind && object["metadata"]["name"] == name;
    if let Some(runtime) = source.all.iter().rfind(|object| is_it(object)) {
        return Ok(runtime["spec"].clone());
    }
    let missing = format!("spec.runtimeRef: the {} {name} is not in this file", names.kind);
    let Some(mut shipped) = Some(api::shipped_runtime()).filter(is_it) else {
        return Err(format!("{missing}; add it, as `kubectl get {} {name} -o yaml` prints it", names.plural).into());
    };
    warnings.push(format!("{missing}, so Bellows's own is used"));
    Ok(shipped["spec"].take())
}
