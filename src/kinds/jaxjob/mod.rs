//! Kubeflow's JAXJob.

use std::sync::Arc;

use clap::ArgMatches;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Converter, FlagError, JobKind, Settings,
    kubeflow::{Dialect, GROUP, Parts, RestartPolicy, labels, master_or_first_worker, take_apart},
    replicas::{Convention, Dns, Entries, Group, OldJob, OldPod, entries},
};
use crate::model::PodConvention;

const PORT: u64 = 6666;
const VARIABLES: [&str; 4] = ["COORDINATOR_ADDRESS", "COORDINATOR_PORT", "NUM_PROCESSES", "PROCESS_ID"];
const DIALECT: Dialect = Dialect {
    roles_key: "jaxReplicaSpecs",
    roles: &["Worker"],
    single: &[],
    container: "jax",
    restart_policy: RestartPolicy::Never,
};

#[derive(Debug)]
pub struct JaxJob;

impl JobKind for JaxJob {
    fn names(&self) -> &'static [&'static str] {
        &["JAXJob"]
    }

    fn converter(&self, _: &ArgMatches, _: &Settings) -> Result<Converter, FlagError> {
        Ok(Box::new(|source, warnings| source.is(GROUP, "JAXJob").then(|| source.to_elastic_job(warnings, jax_job))))
    }

    fn convention(&self, namespace: &str, name: &str, spec: &Value) -> Option<Arc<dyn PodConvention>> {
        OldJob::read(&Self, namespace, name, spec)
    }
}

#[derive(Deserialize)]
struct Spec {}

fn jax_job(name: &str, object: &Value, settings: &Settings, warnings: &mut Vec<String>) -> Result<Value, String> {
    let Parts { spec: Spec {}, mut roles, policy } = take_apart(object, &DIALECT, warnings)?;
    let mut workers = roles.pop().ok_or("spec.jaxReplicaSpecs: there must be a Worker")?;
    workers.template.drop_variables(&VARIABLES, warnings);
    workers.template.set_variable("PYTHONUNBUFFERED", 1);
    Ok(policy.spec(name, Group::new("Gang", workers), &JaxJob, settings, warnings))
}

impl Convention for JaxJob {
    fn kind(&self) -> &'static str {
        "JAXJob.kubeflow.org"
    }

    fn dns(&self) -> Dns {
        Dns::ServicePerPod
    }

    fn labels(&self, pod: &OldPod) -> Entries {
        labels(pod, "jaxjob-controller", master_or_first_worker(pod))
    }

    fn variables(&self, pod: &OldPod, trainers: u32) -> Entries {
        let [address, port, processes, id] = VARIABLES;
        entries([
            (address, pod.job.pod_name(pod.replica_type, 0)),
            (port, pod.job.port("jaxjob-port").unwrap_or(PORT).to_string()),
            (processes, trainers.to_string()),
            (id, pod.index.to_string()),
        ])
    }
}
