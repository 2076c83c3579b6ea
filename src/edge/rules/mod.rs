//! From an object, what it refers to, its pods and its nodes' reports: its next status, and the writes that follow.
//!
//! [`reconcile`] decides from state alone. Its caller stores the status before it acts or acknowledges a report, so wherever the
//! daemon dies, the next pass finishes the work and counts nothing twice.

mod buckets;
mod cycle;
mod cycle_job;
mod cycle_pods;
mod federated;
mod federated_restarts;
mod federated_rounds;
mod manifest;
mod reports;
mod routes;
mod summary;

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub use buckets::older_with_output_dir;
use chrono::SubsecRound;
pub use federated::service_name;
pub use routes::{CredentialUse, RoutedObject, routes};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
pub use summary::{Summary, summary};

use super::{
    Credential, EdgeKey, EdgeKind, EdgeObject, Worker, WorkerState,
    api::{FederatedSpec, read_cycle, read_spec},
    wire::Report,
};
use crate::{
    lifecycle::Event,
    model::{Pod, Time, TimeExt, keep_start, printable},
};

/// How long a report is held for its pod to be seen on the node that sent it.
const EARLY_REPORT_TIMEOUT: Duration = Duration::from_secs(30);

/// The daemon's flags that bear on edge jobs.
#[derive(Clone, Debug, Default)]
pub struct EdgeSettings {
    pub agent_url: String,
    pub knowledge_base_url: String,
    pub initializer_image: String,
    pub literal_credentials: bool,
    pub report_timeout: Duration,
    pub restart_limit: u32,
}

#[derive(Clone, Debug)]
pub struct PendingReport {
    pub node: String,
    pub report: Report,
    /// An agent numbers its reports in order, and a repeat has the same number.
    pub id: Option<u64>,
    pub received: Time,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReportOutcome {
    Taken,
    /// The job is past it, as after a repeat.
    Stale,
    Refused(String),
    /// To be tried again.
    Early,
}

#[derive(Clone, Copy)]
pub struct EdgeSnapshot<'a> {
    pub now: Time,
    pub settings: &'a EdgeSettings,
    pub object: &'a EdgeObject,
    /// Those of its [`references`] that exist.
    pub related: &'a [Arc<EdgeObject>],
    /// By the name of each of their [`secrets`].
    pub credentials: &'a BTreeMap<String, Result<Credential, String>>,
    /// Each of [`older_with_output_dir`] whose Secret can be used, with its credential.
    pub older_jobs: &'a [(Arc<EdgeObject>, Credential)],
    /// By name.
    pub pods: &'a BTreeMap<&'a str, &'a Arc<Pod>>,
    pub pending_reports: &'a [PendingReport],
    /// Since when a node has been connected, if it is.
    pub connected: &'a (dyn Fn(&str) -> Option<Time> + Sync),
    /// The API server's answer to the latest try at making a pod, if that was a refusal.
    pub refusal: Option<&'a str>,
}

#[derive(Debug, Default)]
pub struct EdgeReconciliation {
    pub status: Value,
    /// One for each pending report.
    pub outcomes: Vec<ReportOutcome>,
    /// A Model, and its new status.
    pub metrics: Option<(EdgeKey, Value)>,
    pub events: Vec<Event>,
    /// Those that the job lacks.
    pub annotations: BTreeMap<String, String>,
    pub removals: Vec<Arc<Pod>>,
    pub service: Option<Value>,
    pub new_pods: Vec<Value>,
}

pub fn reconcile(seen: EdgeSnapshot) -> EdgeReconciliation {
    match seen.object.key.kind {
        _ if seen.object.deleting => seen.unchanged(),
        EdgeKind::Dataset => count_samples(seen),
        EdgeKind::Model => seen.unchanged(),
        EdgeKind::Incremental | EdgeKind::Lifelong => cycle::reconcile(seen),
        EdgeKind::Federated => federated::reconcile(seen),
    }
}

/// The Datasets and Models that a job names.
pub fn references(job: &EdgeObject) -> Vec<EdgeKey> {
    let (dataset, model) =
        (|name: &str| job.key.beside(EdgeKind::Dataset, name), |name: &str| job.key.beside(EdgeKind::Model, name));
    match job.key.kind {
        EdgeKind::Dataset | EdgeKind::Model => Ok(Vec::new()),
        EdgeKind::Federated => read_spec(job).map(|spec: FederatedSpec| {
            let models = spec.pretrained_model.iter().chain([&spec.aggregation_worker.model]);
            let datasets =
                spec.training_workers.iter().take(federated::MOST_TRAINERS).map(|each| dataset(&each.dataset.name));
            models.map(|each| model(&each.name)).chain(datasets).collect()
        }),
        _ => read_cycle(job).map(|cycle| cycle.models().map(model).chain([dataset(&cycle.dataset)]).collect()),
    }
    .unwrap_or_default()
}

/// The Secrets that an object names.
pub fn secrets(EdgeObject { spec, .. }: &EdgeObject) -> impl Iterator<Item = &str> {
    let names = [spec, &spec["transmitter"]["s3"]].map(|within| within["credentialName"].as_str());
    names.into_iter().flatten().filter(|name| !name.is_empty())
}

fn count_samples(seen: EdgeSnapshot) -> EdgeReconciliation {
    let mut next = EdgeReconciliation { outcomes: Vec::new(), ..seen.unchanged() };
    for PendingReport { node, report, .. } in seen.pending_reports {
        let samples = report.number_of_samples.filter(|samples| i64::try_from(*samples).is_ok());
        let message = report.message.as_deref().map(brief);
        next.outcomes.push(match () {
            () if seen.object.spec["nodeName"] != **node => no_role(),
            () if report.uid.as_ref().is_some_and(|uid| *uid != seen.object.uid) => ReportOutcome::Stale,
            () if samples.is_none() && message.is_none() => ReportOutcome::Refused("it has no numberOfSamples".into()),
            () => {
                let samples = samples.or(next.status["numberOfSamples"].as_u64()).unwrap_or(0);
                if next.status["numberOfSamples"] != samples || next.status["message"] != json!(message) {
                    next.status = json!({"numberOfSamples": samples, "updateTime": seen.now.trunc_subsecs(0), "message": message});
                }
                ReportOutcome::Taken
            }
        });
    }
    next
}

impl<'a> EdgeSnapshot<'a> {
    fn unchanged(&self) -> EdgeReconciliation {
        self.only_status(self.object.status.clone())
    }

    /// It changes no pod and takes no report.
    fn only_status(&self, status: Value) -> EdgeReconciliation {
        let outcomes = vec![ReportOutcome::Stale; self.pending_reports.len()];
        EdgeReconciliation { status, outcomes, ..EdgeReconciliation::default() }
    }

    fn find(&self, kind: EdgeKind, name: &str) -> Option<&Arc<EdgeObject>> {
        self.related.iter().find(|each| each.key.kind == kind && each.key.name == name)
    }

    fn spec_of<Spec: DeserializeOwned>(&self, kind: EdgeKind, name: &str) -> Result<Spec, String> {
        let object = self.find(kind, name).ok_or_else(|| brief(&format!("there is no {} {name}", kind.name())))?;
        read_spec(object).map_err(|why| format!("{} {name}: {why}", kind.name()))
    }

    fn credential(&self, name: &str) -> Result<&Credential, String> {
        let found = self.credentials.get(name).map(|found| found.as_ref().map_err(String::as_str));
        found.unwrap_or(Err("it has not been read")).map_err(|why| brief(&format!("cannot use Secret {name}: {why}")))
    }

    /// Unless it is being deleted.
    fn pod(&self, name: &str) -> Option<(&'a Arc<Pod>, &'a Worker)> {
        self.pods.get(name).copied().and_then(as_worker)
    }

    fn workers(&self) -> impl Iterator<Item = (&Arc<Pod>, &Worker)> {
        self.pods.values().copied().filter_map(as_worker)
    }

    fn has_rejected_pod(&self) -> bool {
        self.workers().any(|(_, worker)| worker.state == WorkerState::Rejected)
    }

    /// How the pod has failed for good, if it has.
    fn failure(&self, pod: &Pod, worker: &Worker, free_restarts: u32) -> Option<String> {
        let counted = worker.restarts.saturating_sub(free_restarts);
        let what = match worker.state {
            WorkerState::Failed => "failed".into(),
            WorkerState::Pending | WorkerState::Running if counted > self.settings.restart_limit => {
                format!("has been restarted {} times", worker.restarts)
            }
            _ => return None,
        };
        let why = worker.problem.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
        Some(format!("pod {} {what}{why}", pod.name))
    }

    /// Why the pod of this name does not run yet, if it does not.
    fn why_not_running(&self, name: &str) -> Option<String> {
        let Some((pod, worker)) = self.pod(name) else {
            let refused = self.refusal.map(|why| format!("cannot make pod {name}: {why}"));
            return Some(refused.unwrap_or(format!("making pod {name}")));
        };
        let why = pod.unschedulable.as_ref().map(|why| &why.message).or(worker.problem.as_ref());
        let words = why.map_or("is starting".into(), |why| format!("cannot start: {why}"));
        (worker.state == WorkerState::Pending).then(|| format!("pod {name} {words}"))
    }

    /// For a report from a node that has no role, but may turn out to have one.
    fn too_early(&self, pending: &PendingReport) -> ReportOutcome {
        if self.now.since(pending.received) < EARLY_REPORT_TIMEOUT { ReportOutcome::Early } else { no_role() }
    }

    /// A node's reports are taken in order, so none passes one that is held.
    fn apply_in_order(
        pending_reports: &[PendingReport],
        mut apply: impl FnMut(&PendingReport) -> ReportOutcome,
    ) -> Vec<ReportOutcome> {
        let mut held: Vec<&str> = Vec::new();
        let mut outcomes = Vec::new();
        for pending in pending_reports {
            let is_behind = held.contains(&&*pending.node);
            let outcome = outcomes.push_mut(if is_behind { ReportOutcome::Early } else { apply(pending) });
            held.extend((*outcome == ReportOutcome::Early && !is_behind).then_some(&*pending.node));
        }
        outcomes
    }
}

fn as_worker(pod: &Arc<Pod>) -> Option<(&Arc<Pod>, &Worker)> {
    Some((pod, pod.details::<Worker>().filter(|_| pod.deletion.is_none())?))
}

fn no_role() -> ReportOutcome {
    ReportOutcome::Refused("the node has no such role".into())
}

/// Someone else's text, fit for a status.
fn brief(text: &str) -> String {
    printable(keep_start(text, 600))
}
