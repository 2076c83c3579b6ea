//! Kubeflow's PyTorchJob and TFJob. The other kinds of `kubeflow.org` have their roles, run policy and labels too.

mod parts;
mod pytorch;
mod tensorflow;

use std::sync::Arc;

use clap::ArgMatches;
pub use parts::{Dialect, Parts, RestartPolicy, take_apart};
use serde_json::Value;

use super::{
    Converter, FlagError, JobKind, Settings,
    replicas::{Entries, OldJob, OldPod, entries},
};
use crate::model::PodConvention;

pub const GROUP: &str = "kubeflow.org";

pub struct Kubeflow;

impl JobKind for Kubeflow {
    fn names(&self) -> &'static [&'static str] {
        &["PyTorchJob", "TFJob"]
    }

    fn recognises(&self, api_version: &str, kind: &str) -> bool {
        let is_kubeflows = api_version.split('/').next().is_some_and(|group| group.ends_with(GROUP));
        self.names().contains(&kind) || (is_kubeflows && kind.ends_with("Job"))
    }

    fn converter(&self, _: &ArgMatches, _: &Settings) -> Result<Converter, FlagError> {
        Ok(Box::new(|source, warnings| {
            if source.is(GROUP, "PyTorchJob") {
                return Some(source.to_elastic_job(warnings, pytorch::pytorch_job));
            }
            source.is(GROUP, "TFJob").then(|| source.to_elastic_job(warnings, tensorflow::tf_job))
        }))
    }

    fn convention(&self, namespace: &str, name: &str, spec: &Value) -> Option<Arc<dyn PodConvention>> {
        OldJob::read(&pytorch::PyTorch, namespace, name, spec)
            .or_else(|| OldJob::read(&tensorflow::TensorFlow, namespace, name, spec))
    }
}

pub fn labels(pod: &OldPod, operator: &str, job_role: Option<&str>) -> Entries {
    let mut labels = entries([
        ("training.kubeflow.org/job-name", pod.job.name.clone()),
        ("training.kubeflow.org/operator-name", operator.into()),
        ("training.kubeflow.org/replica-type", pod.replica_type.name.clone()),
        ("training.kubeflow.org/replica-index", pod.index.to_string()),
    ]);
    labels.extend(job_role.map(|role| ("training.kubeflow.org/job-role".into(), role.into())));
    labels
}

/// The job role of the Master or Chief, or of Worker 0 in a job that has neither.
pub fn master_or_first_worker(pod: &OldPod) -> Option<&'static str> {
    let leads = |name: &str| name == "master" || name == "chief";
    let is_led = pod.job.from.replica_types.iter().any(|each| leads(&each.name));
    let name = &pod.replica_type.name;
    (leads(name) || (!is_led && name == "worker" && pod.index == 0)).then_some("master")
}
