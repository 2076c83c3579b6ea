//! Kubernetes' own Job, if it is Indexed.

mod spec;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use clap::ArgMatches;
use serde_json::{Value, json};
pub use spec::{CompletionMode, JobSpec};

use super::{
    Converter, FlagError, JobKind, Settings,
    convert::Source,
    elastic::spec::ConvertedFrom,
    replicas::{
        Convention, Dns, Entries, Group, MOST_RESTARTS, OldJob, OldPod, Replicas, converted_from, entries, set_given,
        spec_of,
    },
};
use crate::model::PodConvention;

const INDEX: &str = "batch.kubernetes.io/job-completion-index";

#[derive(Debug)]
pub struct IndexedJob;

impl JobKind for IndexedJob {
    fn names(&self) -> &'static [&'static str] {
        &["Indexed Job"]
    }

    fn converter(&self, _: &ArgMatches, _: &Settings) -> Result<Converter, FlagError> {
        Ok(Box::new(|source, warnings| {
            if is_indexed(source.object) {
                return Some(source.to_elastic_job(warnings, indexed_job));
            } else if source.is("batch", "Job") {
                warnings.push(
                    "spec.completionMode: the Job is not Indexed, so it is not converted, and passes through".into(),
                );
            }
            subdomain_service(source, warnings).map(|service| Ok(vec![service]))
        }))
    }

    fn convention(&self, namespace: &str, name: &str, spec: &Value) -> Option<Arc<dyn PodConvention>> {
        OldJob::read(&Self, namespace, name, spec)
    }
}

fn is_indexed(object: &Value) -> bool {
    object["apiVersion"] == "batch/v1" && object["kind"] == "Job" && object["spec"]["completionMode"] == "Indexed"
}

/// A supervised pod is not ready between attempts, which is just when its peers look its name up.
fn subdomain_service(source: &Source, warnings: &mut Vec<String>) -> Option<Value> {
    let (service, key) = (source.object, "publishNotReadyAddresses");
    let name = service["metadata"].get("name").filter(|_| source.is("v1", "Service") && service["spec"].is_object())?;
    let mut jobs = source.all.iter().filter(|object| is_indexed(object));
    jobs.find(|job| job["spec"]["template"]["spec"]["subdomain"] == *name && service["spec"][key] != true)?;
    warnings.push(format!("spec.{key}: set to true, so that the job's pods find each other while they start"));
    let mut service = service.clone();
    service["spec"][key] = true.into();
    Some(service)
}

fn indexed_job(name: &str, object: &Value, settings: &Settings, warnings: &mut Vec<String>) -> Result<Value, String> {
    let mut job = JobSpec::read("spec", spec_of(object, warnings)?, warnings)?;
    let written = job.template.get_mut("spec").and_then(Value::as_object_mut).and_then(|pod| pod.remove("subdomain"));
    let subdomain = written.and_then(|name| name.as_str().map(str::to_owned)).filter(|name| !name.is_empty());
    let (pods, template) = (job.pods("spec")?, job.pod_template("spec", "", warnings)?);
    let is_group = template.names_peers() || subdomain.is_some();
    let trainers =
        Replicas::new("job", "spec".into(), pods, job.on_exit("spec", &template, "Fail", warnings), template);
    let succeeds_when = job.succeeds_when("spec")?;
    let mut group = if is_group { Group::of_one_set(trainers, warnings) } else { Group::independent(trainers) };
    // Only a group is sure to keep its trainer 0.
    if group.runtime == "Independent" && succeeds_when == Some("Leader") {
        group = Group::new("Gang", group.trainers).with_own_ranks();
    }
    if let Some(manager) = job.managed_by.as_ref().filter(|manager| *manager != "kubernetes.io/job-controller") {
        warnings.push(format!("spec.managedBy: Bellows runs the job, and not {manager}"));
    }
    let from = ConvertedFrom { subdomain, ..converted_from(&IndexedJob) };
    let mut spec = Group { succeeds_when, ..group }.into_spec(name, from, settings, warnings);
    set_given(
        &mut spec,
        [
            ("restartLimit", job.retries(pods).min(MOST_RESTARTS).into()),
            ("deadlineSeconds", json!(job.active_deadline_seconds)),
            ("ttlSecondsAfterFinished", json!(job.ttl_seconds_after_finished)),
            ("suspend", json!(job.suspend.then_some(true))),
        ],
    );
    Ok(spec)
}

/// What the Job controller labels the pod of this index with.
pub fn labels(job: &str, index: u32) -> Entries {
    entries([("job-name", job.into()), ("batch.kubernetes.io/job-name", job.into()), (INDEX, index.to_string())])
}

pub fn annotations(index: u32) -> Entries {
    entries([(INDEX, index.to_string())])
}

pub fn variables(index: u32) -> Entries {
    entries([("JOB_COMPLETION_INDEX", index.to_string())])
}

impl Convention for IndexedJob {
    fn kind(&self) -> &'static str {
        "Job.batch"
    }

    fn dns(&self) -> Dns {
        Dns::Subdomain
    }

    fn pod_name(&self, pod: &OldPod) -> String {
        format!("{}-{}", pod.job.name, pod.index)
    }

    fn labels(&self, pod: &OldPod) -> Entries {
        labels(&pod.job.name, pod.index)
    }

    fn annotations(&self, pod: &OldPod, _: u32) -> Entries {
        annotations(pod.index)
    }

    fn variables(&self, pod: &OldPod, _: u32) -> Entries {
        variables(pod.index)
    }
}
