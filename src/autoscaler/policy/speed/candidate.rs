//! A job whose size is open, with the sizes that it could have.

use std::collections::BTreeMap;

use super::utility::{sizes_to_consider, utility};
use crate::autoscaler::state::{ClusterState, DomainId, JobId, JobInfo, NodeId, Position};

pub struct Candidate {
    pub job: JobId,
    /// The domain that it is to be in, if it keeps to one.
    pub domain: Option<DomainId>,
    /// Where it can stay without a restart, if anywhere.
    current: Option<BTreeMap<NodeId, u32>>,
    /// That is in another domain, or it is so scattered there that it would gain by moving at the same size.
    would_move: bool,
    /// The sizes considered, smallest first, with their utility.
    pub options: Vec<(u32, f64)>,
    /// Its place in `options`.
    pub chosen: usize,
}

/// What a job's sizes are compared with. Any other placement costs it a restart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Baseline {
    AsItCame,
    /// As the next plan will find it.
    AsPlanned,
}

impl Candidate {
    pub fn new(state: &ClusterState, job: &JobInfo, baseline: Baseline) -> Self {
        let domain = if let Position::In(domain) = state.position(job) { Some(domain) } else { None };
        Self::in_domain(state, job, domain, baseline)
    }

    pub fn in_domain(state: &ClusterState, job: &JobInfo, domain: Option<DomainId>, baseline: Baseline) -> Self {
        let on = domain.map_or(job.on_its_type(), |domain| job.outlooks.on(state.topology().gpu_type_in(domain)));
        let current: Option<BTreeMap<NodeId, u32>> = match baseline {
            Baseline::AsItCame => job.could_stay().then(|| job.trainers().assigned_before().collect()),
            Baseline::AsPlanned => Some(job.trainers().assigned.clone()),
        };
        let is_here = |nodes: &&BTreeMap<NodeId, u32>| {
            domain.is_none_or(|domain| nodes.keys().all(|node| state.topology().nodes(domain).contains(node)))
        };
        let layout = current.as_ref().filter(is_here);
        let layout = layout.map(|nodes| job.layout_on(on, nodes.values().sum(), nodes.len()));
        let staying = layout.map(|layout| (layout.size, utility(job, on, layout, false)));
        let moving = |size| utility(job, on, on.packed(size), current.is_some());
        let can_be_packed = job.is_measured_group()
            && !job.is_held_by_budget()
            && job.sizes().is_elastic()
            && state.position(job) != Position::Across;
        let would_move = staying.is_none_or(|(size, staying)| can_be_packed && moving(size) > staying);
        let option =
            |size| staying.filter(|(now, _)| *now == size && !would_move).unwrap_or_else(|| (size, moving(size)));
        let sizes = sizes_to_consider(job, on, layout.map_or(0, |layout| layout.size).min(job.cap()));
        Self { job: job.id, domain, options: sizes.into_iter().map(option).collect(), current, would_move, chosen: 0 }
    }

    pub fn changes_domain(&self, state: &ClusterState) -> bool {
        self.domain.is_some_and(|domain| state.position(state.job(self.job)) != Position::In(domain))
    }

    pub fn size(&self) -> u32 {
        self.options[self.chosen].0
    }

    /// Its current nodes, if the choice is to leave it there.
    pub fn stays_on(&self) -> Option<&BTreeMap<NodeId, u32>> {
        self.current.as_ref().filter(|nodes| !self.would_move && nodes.values().sum::<u32>() == self.size())
    }

    pub fn is_in_place(&self, state: &ClusterState) -> bool {
        self.stays_on() == Some(&state.job(self.job).trainers().assigned)
    }

    /// As the job is placed in `state`.
    pub fn utility(&self, state: &ClusterState) -> f64 {
        let job = state.job(self.job);
        let is_resize = self.current.as_ref().is_some_and(|nodes| *nodes != job.trainers().assigned);
        utility(job, job.on_its_type(), job.layout(), is_resize)
    }

    /// A job that would be restarted only to end up no larger and no better packed stays, and the others make do.
    pub fn stay_if_futile(&mut self, state: &ClusterState) {
        let trainers = state.job(self.job).trainers();
        if let Some(nodes) = &self.current
            && nodes.values().sum::<u32>() == trainers.size
            && nodes.len() <= trainers.assigned.len()
            && self.domain.is_none_or(|domain| nodes.keys().all(|node| state.topology().nodes(domain).contains(node)))
            && let Some(at) = self.options.iter().position(|(size, _)| *size == trainers.size)
        {
            (self.chosen, self.would_move) = (at, false);
        }
    }
}
