//! A job whose size is open, with the sizes that it could have.

use std::collections::BTreeMap;

use super::utility::{sizes_to_consider, utility};
use crate::{
    autoscaler::state::{ClusterState, JobId, JobInfo, NodeId},
    progress::Layout,
};

pub struct Candidate {
    pub job: JobId,
    /// Where it can stay without a restart, if anywhere.
    current: Option<BTreeMap<NodeId, u32>>,
    /// It is so scattered there that it would gain by moving at the same size.
    would_move: bool,
    /// The sizes considered, smallest first, with their utility.
    pub options: Vec<(u32, f64)>,
    /// Its place in `options`.
    pub chosen: usize,
}

impl Candidate {
    pub fn new(job: &JobInfo, is_first_round: bool) -> Self {
        let current: Option<BTreeMap<NodeId, u32>> = match is_first_round {
            true => (job.workload.started && !job.lost_capacity).then(|| job.trainers().assigned_before().collect()),
            false => Some(job.trainers().assigned.clone()),
        };
        let layout =
            current.as_ref().map(|nodes| Layout { nodes: nodes.len() as u32, ..job.packed(nodes.values().sum()) });
        let staying = layout.map(|layout| (layout.size, utility(job, layout, false)));
        let moving = |size| utility(job, job.packed(size), current.is_some());
        let would_move = job.is_measured_group() && staying.is_some_and(|(size, staying)| moving(size) > staying);
        let option =
            |size| staying.filter(|(now, _)| *now == size && !would_move).unwrap_or_else(|| (size, moving(size)));
        let sizes = sizes_to_consider(job, layout.map_or(0, |layout| layout.size).min(job.cap()));
        Self { job: job.id, options: sizes.into_iter().map(option).collect(), current, would_move, chosen: 0 }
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
        utility(job, job.layout(), self.current.as_ref().is_some_and(|nodes| *nodes != job.trainers().assigned))
    }

    /// A job that would be restarted only to end up no larger and no better packed stays, and the others make do.
    pub fn stay_if_futile(&mut self, state: &ClusterState) {
        let trainers = state.job(self.job).trainers();
        if let Some(nodes) = &self.current
            && nodes.values().sum::<u32>() == trainers.size
            && nodes.len() <= trainers.assigned.len()
            && let Some(at) = self.options.iter().position(|(size, _)| *size == trainers.size)
        {
            (self.chosen, self.would_move) = (at, false);
        }
    }
}
