//! Volcano's Job.

mod convert;
mod plugins;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use clap::ArgMatches;
use serde_json::Value;

use super::{
    Converter, FlagError, JobKind, Settings,
    elastic::spec::ReplicaType,
    replicas::{Convention, Dns, Entries, OldJob, OldPod, entries},
};
use crate::{lifecycle::runtime::MAX_LISTED_PEERS, model::PodConvention};

#[derive(Debug)]
pub struct Volcano;

impl JobKind for Volcano {
    fn names(&self) -> &'static [&'static str] {
        &["Volcano Job"]
    }

    fn converter(&self, _: &ArgMatches, _: &Settings) -> Result<Converter, FlagError> {
        Ok(Box::new(|source, warnings| {
            source.is("batch.volcano.sh", "Job").then(|| source.to_elastic_job(warnings, convert::volcano_job))
        }))
    }

    fn convention(&self, namespace: &str, name: &str, spec: &Value) -> Option<Arc<dyn PodConvention>> {
        OldJob::read(&Self, namespace, name, spec)
    }
}

/// The pod's annotation that the kubelet copies into one of the files in `/etc/volcano`.
fn file_annotation(file: &str) -> String {
    format!("bellows.dev/{file}")
}

/// As it stands in the names of files and variables.
fn spelt(task: &str) -> String {
    task.replace('-', "_")
}

fn hosts(job: &OldJob, task: &ReplicaType, trainers: u32) -> Vec<String> {
    let indexes = 0..job.replicas(task, trainers).min(MAX_LISTED_PEERS);
    indexes.map(|index| format!("{}.{}", job.pod_name(task, index), job.name)).collect()
}

impl Convention for Volcano {
    fn kind(&self) -> &'static str {
        "Job.batch.volcano.sh"
    }

    fn dns(&self) -> Dns {
        Dns::ServiceOfJob
    }

    fn labels(&self, pod: &OldPod) -> Entries {
        entries([
            ("volcano.sh/job-name", pod.job.name.clone()),
            ("volcano.sh/job-namespace", pod.job.namespace.clone()),
            ("volcano.sh/task-spec", pod.replica_type.name.clone()),
            ("volcano.sh/task-index", pod.index.to_string()),
        ])
    }

    fn annotations(&self, pod: &OldPod, trainers: u32) -> Entries {
        let file = |task: &ReplicaType| {
            (file_annotation(&format!("{}.host", spelt(&task.name))), hosts(pod.job, task, trainers).join("\n"))
        };
        self.labels(pod).into_iter().chain(pod.job.from.replica_types.iter().map(file)).collect()
    }

    fn variables(&self, pod: &OldPod, trainers: u32) -> Entries {
        let mut all = entries([("VC_TASK_INDEX", pod.index.to_string()), ("VK_TASK_INDEX", pod.index.to_string())]);
        for task in &pod.job.from.replica_types {
            let (name, hosts) = (spelt(&task.name).to_uppercase(), hosts(pod.job, task, trainers));
            all.push((format!("VC_{name}_NUM"), hosts.len().to_string()));
            all.push((format!("VC_{name}_HOSTS"), hosts.join(",")));
        }
        all
    }
}
