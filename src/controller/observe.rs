//! Gathers what the caches know of one job, for the planner and the updater alike.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{handles::Handles, targets::Issued};
use crate::{
    lifecycle::{self, Admission, Dependency, Observed, Predecessor, ResourceOp},
    model::{Job, Kind, NodeName, Pod, Time, Uid},
    suspects::Suspects,
};

/// Owns what an [`Observed`] borrows.
pub struct Observation<'a> {
    handles: &'a Handles,
    job: &'a Job,
    issued: Option<Issued>,
    now: Time,
    pods: Vec<Arc<Pod>>,
    placeholders: Vec<Arc<Pod>>,
    transfers: Vec<Arc<Pod>>,
    lost_nodes: BTreeSet<NodeName>,
    unreachable_nodes: Vec<NodeName>,
    suspects: Arc<Suspects>,
    predecessor: Option<Predecessor>,
    dependencies: Vec<(String, Dependency)>,
}

impl<'a> Observation<'a> {
    pub fn new(handles: &'a Handles, job: &'a Job, mut pods: Vec<Arc<Pod>>, issued: Option<Issued>, now: Time) -> Self {
        let (mut lost_nodes, target) = (lost_nodes(handles, &pods, now), issued.as_ref().map(|issued| &*issued.target));
        let find_node = |name: &str| handles.cluster.caches.node(name);
        let unreachable_nodes = lifecycle::take_unreachable(&mut lost_nodes, job, &pods, target, find_node, now);
        let placeholders = pods.extract_if(.., |pod| pod.is_placeholder).collect();
        let transfers = pods.extract_if(.., |pod| pod.is_transfer()).collect();
        let predecessor = handles.extensions.iter().find_map(|each| each.predecessor(&handles.cluster, &job.key, now));
        let suspects = handles.suspects.read().clone();
        let named = |name: &str| handles.cluster.caches.job_named(Kind::ELASTIC_JOB, &job.key.namespace, name);
        Self {
            dependencies: lifecycle::dependencies(job, named),
            handles,
            job,
            issued,
            now,
            pods,
            placeholders,
            transfers,
            lost_nodes,
            unreachable_nodes,
            suspects,
            predecessor,
        }
    }

    /// The same job and pods at another time.
    pub fn at(&self, now: Time) -> Self {
        let pods = [&self.pods[..], &self.placeholders, &self.transfers].concat();
        Self::new(self.handles, self.job, pods, self.issued.clone(), now)
    }

    /// What only the updater knows is left empty.
    pub fn observed(&self) -> Observed<'_> {
        static NO_OPS: BTreeSet<ResourceOp> = BTreeSet::new();
        static NO_SERVICES: BTreeSet<String> = BTreeSet::new();
        static NO_LOGS: BTreeMap<Uid, Option<String>> = BTreeMap::new();
        Observed {
            now: self.now,
            settings: &self.handles.config.jobs,
            job: self.job,
            pods: &self.pods,
            placeholders: &self.placeholders,
            transfers: &self.transfers,
            lost_nodes: &self.lost_nodes,
            unreachable_nodes: &self.unreachable_nodes,
            suspects: &self.suspects,
            predecessor: self.predecessor.as_ref(),
            dependencies: &self.dependencies,
            target: self.issued.as_ref().map(|issued| &*issued.target),
            target_since: self.issued.as_ref().map(|issued| issued.since).unwrap_or_default(),
            services: &NO_SERVICES,
            is_halt_requested: false,
            pool: &[],
            ops_done: &NO_OPS,
            admission: &Admission::Unknown,
            supervisor_refusal: None,
            create_error: None,
            warning: None,
            logs: &NO_LOGS,
            report: None,
        }
    }
}

pub fn lost_nodes(handles: &Handles, pods: &[Arc<Pod>], now: Time) -> BTreeSet<NodeName> {
    let (caches, timeout) = (&handles.cluster.caches, handles.config.jobs.lost_node_timeout);
    lifecycle::lost_nodes(pods, |name| caches.node(name), || caches.nodes(), timeout, now)
}
