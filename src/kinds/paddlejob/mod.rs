//! Kubeflow's PaddleJob. Its launchers go on meeting in their first pod, so the image needs no etcd client.

use std::sync::Arc;

use clap::ArgMatches;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Converter, FlagError, JobKind, Settings,
    kubeflow::{Dialect, GROUP, Parts, RestartPolicy, labels, take_apart},
    replicas::{Convention, Dns, Entries, Group, OldJob, OldPod, Replicas, entries},
};
use crate::model::PodConvention;

const PORT: u64 = 36543;
const MASTER: &str = "master";
const DIALECT: Dialect = Dialect {
    roles_key: "paddleReplicaSpecs",
    roles: &["Master", "Worker"],
    single: &[],
    container: "paddle",
    restart_policy: RestartPolicy::OnFailure,
};

#[derive(Debug)]
pub struct PaddleJob;

impl JobKind for PaddleJob {
    fn names(&self) -> &'static [&'static str] {
        &["PaddleJob"]
    }

    fn converter(&self, _: &ArgMatches, _: &Settings) -> Result<Converter, FlagError> {
        Ok(Box::new(|source, warnings| {
            source.is(GROUP, "PaddleJob").then(|| source.to_elastic_job(warnings, paddle_job))
        }))
    }

    fn convention(&self, namespace: &str, name: &str, spec: &Value) -> Option<Arc<dyn PodConvention>> {
        OldJob::read(&Self, namespace, name, spec)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    elastic_policy: Option<Value>,
}

fn paddle_job(name: &str, object: &Value, settings: &Settings, warnings: &mut Vec<String>) -> Result<Value, String> {
    let Parts { spec: Spec { elastic_policy }, mut roles, policy } = take_apart(object, &DIALECT, warnings)?;
    let workers = Replicas::take(&mut roles, "worker").ok_or("spec.paddleReplicaSpecs: there must be a Worker")?;
    warnings.extend(
        elastic_policy.map(|_| "spec.elasticPolicy: left out; give --min and --max to make the job elastic".into()),
    );
    // Masters are parameter servers.
    let mut group = Group { others: roles, ..Group::new("Gang", workers) };
    if !group.others.is_empty() {
        group = group.with_own_ranks();
    }
    for template in group.templates() {
        template.drop_variables(&["PADDLE_JOB_ID", "PADDLE_NNODES", "PADDLE_MASTER"], warnings);
        template.set_variable("PYTHONUNBUFFERED", 1);
    }
    Ok(policy.spec(name, group, &PaddleJob, settings, warnings))
}

impl Convention for PaddleJob {
    fn kind(&self) -> &'static str {
        "PaddleJob.kubeflow.org"
    }

    fn dns(&self) -> Dns {
        Dns::ServicePerPod
    }

    fn labels(&self, pod: &OldPod) -> Entries {
        labels(pod, "paddlejob-controller", (pod.replica_type.name == MASTER).then_some(MASTER))
    }

    fn variables(&self, pod: &OldPod, trainers: u32) -> Entries {
        let (job, all) = (pod.job, &pod.job.from.replica_types);
        let masters = all.iter().find(|each| each.name == MASTER);
        let first = masters.unwrap_or(pod.replica_type);
        // A launcher serves the others only if it is given an address of its own, and not a name.
        let is_first = pod.replica_type == first && pod.index == 0;
        let host = if is_first { "127.0.0.1".into() } else { job.pod_name(first, 0) };
        let pods = all.iter().map(|each| job.replicas(each, trainers)).fold(0, u32::saturating_add);
        let mut variables = entries([
            ("PADDLE_JOB_ID", job.name.clone()),
            ("PADDLE_NNODES", pods.to_string()),
            ("PADDLE_MASTER", format!("{host}:{}", job.port(MASTER).unwrap_or(PORT))),
        ]);
        let own = if pod.replica_type.name == MASTER { "PADDLE_SERVER_NUM" } else { "PADDLE_TRAINER_NUM" };
        variables.extend(masters.map(|_| (own.into(), "1".into())));
        variables
    }
}
