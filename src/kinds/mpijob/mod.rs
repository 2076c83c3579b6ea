//! Kubeflow's MPIJob, in `v2beta1` and in `v1`.

#[cfg(test)]
mod tests;

use std::{num::NonZeroU32, sync::Arc};

use clap::ArgMatches;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Converter, FlagError, JobKind, Settings,
    kubeflow::{Dialect, GROUP, Parts, RestartPolicy, labels, take_apart},
    replicas::{Convention, Dns, Entries, OldJob, OldPod, Replicas, entries, mpi_group},
};
use crate::model::PodConvention;

const LAUNCHER: &str = "launcher";
/// In `v2beta1` the launcher is a batch Job, with that kind's default.
const BACKOFF_LIMIT: u32 = 6;
const DIALECT: Dialect = Dialect {
    roles_key: "mpiReplicaSpecs",
    roles: &["Launcher", "Worker"],
    single: &[LAUNCHER],
    container: "mpi",
    restart_policy: RestartPolicy::Never,
};

#[derive(Debug)]
pub struct MpiJob;

impl JobKind for MpiJob {
    fn names(&self) -> &'static [&'static str] {
        &["MPIJob"]
    }

    fn converter(&self, _: &ArgMatches, _: &Settings) -> Result<Converter, FlagError> {
        Ok(Box::new(|source, warnings| source.is(GROUP, "MPIJob").then(|| source.to_elastic_job(warnings, mpi_job))))
    }

    fn convention(&self, namespace: &str, name: &str, spec: &Value) -> Option<Arc<dyn PodConvention>> {
        OldJob::read(&Self, namespace, name, spec)
    }
}

/// The keys with an underscore mean nothing without SSH.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    slots_per_worker: Option<NonZeroU32>,
    run_launcher_as_worker: bool,
    mpi_implementation: Option<Implementation>,
    #[serde(rename = "sshAuthMountPath")]
    _keys: String,
    #[serde(rename = "launcherCreationPolicy")]
    _start_order: String,
    #[serde(rename = "mainContainer")]
    _exec_container: String,
}

#[derive(PartialEq, Deserialize)]
enum Implementation {
    #[serde(rename = "OpenMPI")]
    OpenMpi,
    Intel,
    #[serde(rename = "MPICH")]
    Mpich,
}

fn mpi_job(name: &str, object: &Value, settings: &Settings, warnings: &mut Vec<String>) -> Result<Value, String> {
    let is_v2 = object["apiVersion"].as_str().is_some_and(|version| version.contains("/v2"));
    let dialect = if is_v2 { Dialect { restart_policy: RestartPolicy::OnFailure, ..DIALECT } } else { DIALECT };
    let Parts { spec, mut roles, mut policy } = take_apart::<Spec>(object, &dialect, warnings)?;
    policy.backoff_limit = policy.backoff_limit.or(is_v2.then_some(BACKOFF_LIMIT));
    let launcher = Replicas::take(&mut roles, LAUNCHER).ok_or("spec.mpiReplicaSpecs: there must be a Launcher")?;
    if spec.mpi_implementation == Some(Implementation::Intel) {
        if launcher.template.main()["command"].is_null() {
            let field = launcher.template.container_field();
            return Err(format!(
                "{field}.command: missing; the image's entrypoint cannot run, so set Intel MPI up here"
            ));
        }
        warnings.push(
            "spec.mpiImplementation: Bellows has been tested with Open MPI and MPICH, but not with Intel MPI".into(),
        );
    }
    let slots = spec.slots_per_worker.map_or(1, NonZeroU32::get);
    let group = mpi_group(launcher, roles.pop(), spec.run_launcher_as_worker, Some(slots), warnings)?;
    Ok(policy.spec(name, group, &MpiJob, settings, warnings))
}

impl Convention for MpiJob {
    fn kind(&self) -> &'static str {
        "MPIJob.kubeflow.org"
    }

    fn dns(&self) -> Dns {
        Dns::ServiceOfJob
    }

    fn pod_name(&self, OldPod { job, replica_type, index }: &OldPod) -> String {
        let name = format!("{}-{}", job.name, replica_type.name);
        if replica_type.name == LAUNCHER { name } else { format!("{name}-{index}") }
    }

    fn labels(&self, pod: &OldPod) -> Entries {
        labels(pod, "mpi-operator", Some(&pod.replica_type.name))
    }

    fn variables(&self, pod: &OldPod, _: u32) -> Entries {
        entries([("K_MPI_JOB_ROLE", pod.replica_type.name.clone())])
    }
}
