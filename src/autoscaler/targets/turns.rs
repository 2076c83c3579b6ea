//! Lets one job at a time make pods whose rules about other pods only the scheduler can judge.
//!
//! Two such jobs could each get a part of the nodes, give up together, and try again together for ever.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    autoscaler::state::{ClusterState, JobId, JobInfo},
    model::{Time, TimeExt, Uid},
};

/// A little longer than a job waits for an unschedulable pod. A pod with a scheduling gate may stay unbound for ever.
const LONGEST_TURN: Duration = Duration::from_secs(45);

/// Since when each job that has had its turn has been free to make its pods. It may have reasons of its own to wait.
pub type TurnMemory = BTreeMap<Uid, Time>;

pub struct Turns<'a> {
    /// The jobs whose turn it is. No two of them can use the same node, unless they started at the same moment.
    holders: Vec<JobId>,
    before: &'a TurnMemory,
    pub memory: TurnMemory,
}

impl<'a> Turns<'a> {
    pub fn new(state: &ClusterState, before: &'a TurnMemory) -> Self {
        let is_trying = |job: &&JobInfo| {
            let mut pods = job.workload.members.iter().filter_map(|member| member.pod.as_ref());
            needs_turn(job) && pods.any(|pod| pod.node.is_none() && state.now.since(pod.created) < LONGEST_TURN)
        };
        let holders = state.jobs().iter().filter(is_trying).map(|job| job.id).collect();
        Self { holders, before, memory: TurnMemory::new() }
    }

    /// Returns the job that it must wait for, if any.
    pub fn take(&mut self, state: &ClusterState, id: JobId) -> Option<JobId> {
        let job = state.job(id);
        if !needs_turn(job) || self.holders.contains(&id) {
            return None;
        }
        let competes = |other: &JobId| {
            let (own, other) = (&job.trainers().class, &state.job(*other).trainers().class);
            own.nodes.iter().any(|node| other.can_use(*node))
        };
        let (ahead, uid) = (self.holders.iter().copied().find(competes), &job.workload.key.uid);
        if let Some(since) = self.before.get(uid).copied().or(ahead.is_none().then_some(state.now)) {
            self.memory.insert(uid.clone(), since);
            self.holders.extend((ahead.is_none() && state.now.since(since) < LONGEST_TURN).then_some(id));
        }
        ahead
    }
}

/// A job of one pod gets all that it needs or nothing.
pub fn needs_turn(job: &JobInfo) -> bool {
    job.pod_sets.iter().any(|pods| pods.class.requirements.colocation.is_incomplete)
        && job.pod_sets.iter().map(|pods| pods.size).sum::<u32>() > 1
}
