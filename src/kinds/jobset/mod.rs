//! A JobSet. Those of its replicated jobs that others wait for become ElasticJobs of their own.

mod convert;
mod spec;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use clap::ArgMatches;
pub use convert::Set;
use serde_json::Value;

use super::{
    Converter, FlagError, JobKind, Settings, indexed_job,
    replicas::{Convention, Dns, Entries, Group, OldJob, OldPod, entries, spec_of},
};
use crate::model::PodConvention;

#[derive(Debug)]
pub struct JobSet;

impl JobKind for JobSet {
    fn names(&self) -> &'static [&'static str] {
        &["JobSet"]
    }

    fn converter(&self, _: &ArgMatches, _: &Settings) -> Result<Converter, FlagError> {
        Ok(Box::new(|source, warnings| {
            source.is("jobset.x-k8s.io", "JobSet").then(|| {
                source.to_elastic_jobs(warnings, |name, object, settings, warnings| {
                    if !object["metadata"]["annotations"]["alpha.jobset.sigs.k8s.io/exclusive-topology"].is_null() {
                        warnings.push("metadata.annotations: exclusive-topology has no effect; Bellows keeps a job's trainers close, but lets other jobs in".into());
                    }
                    let set = Set::read(name, "spec", spec_of(object, warnings)?, "", warnings)?;
                    set.into_jobs(settings, warnings, |all, deciding, warnings| {
                        Group::by_commands(all, deciding, warnings).ok_or("spec.replicatedJobs: there must be at least 1 pod".into())
                    })
                })
            })
        }))
    }

    fn convention(&self, namespace: &str, name: &str, spec: &Value) -> Option<Arc<dyn PodConvention>> {
        OldJob::read(&Self, namespace, name, spec)
    }
}

/// The index of the pod's Job, and of the pod in it.
fn indexes(pod: &OldPod) -> (u32, u32) {
    match pod.replica_type.pods_per_job.filter(|each| *each > 0) {
        Some(each) => (pod.index / each, pod.index % each),
        None => (0, pod.index),
    }
}

fn job_name(pod: &OldPod) -> String {
    format!("{}-{}-{}", pod.job.name, pod.replica_type.name, indexes(pod).0)
}

/// These are both labels and annotations.
fn own_labels(pod: &OldPod) -> Entries {
    let job = indexes(pod).0;
    entries([
        ("jobset.sigs.k8s.io/jobset-name", pod.job.name.clone()),
        ("jobset.sigs.k8s.io/replicatedjob-name", pod.replica_type.name.clone()),
        ("jobset.sigs.k8s.io/job-index", job.to_string()),
        (
            "jobset.sigs.k8s.io/job-global-index",
            job.saturating_add(pod.replica_type.jobs_before.unwrap_or(0)).to_string(),
        ),
    ])
}

impl Convention for JobSet {
    fn kind(&self) -> &'static str {
        "JobSet.jobset.x-k8s.io"
    }

    fn dns(&self) -> Dns {
        Dns::ServiceOfJob
    }

    fn pod_name(&self, pod: &OldPod) -> String {
        format!("{}-{}", job_name(pod), indexes(pod).1)
    }

    fn labels(&self, pod: &OldPod) -> Entries {
        let mut labels = [own_labels(pod), indexed_job::labels(&job_name(pod), indexes(pod).1)].concat();
        labels.retain(|(_, value)| value.len() <= 63);
        labels
    }

    fn annotations(&self, pod: &OldPod, _: u32) -> Entries {
        [own_labels(pod), indexed_job::annotations(indexes(pod).1)].concat()
    }

    fn variables(&self, pod: &OldPod, _: u32) -> Entries {
        indexed_job::variables(indexes(pod).1)
    }
}
