//! Lets one job at a time make pods whose rules about other pods only the scheduler can judge.
//!
//! Two such jobs could each get a part of the nodes, give up together, and try again together for ever.

use std::time::Duration;

use crate::{
    autoscaler::state::{ClusterState, JobId, JobInfo},
    model::TimeExt,
};

/// A little longer than a job waits for an unschedulable pod. A pod with a scheduling gate may stay unbound for ever.
const LONGEST_TURN: Duration = Duration::from_secs(45);

/// The jobs whose turn it is. No two of them can use the same node, unless they started at the same moment.
pub struct Turns(Vec<JobId>);

impl Turns {
    pub fn new(state: &ClusterState) -> Self {
        let is_trying = |job: &&JobInfo| {
            let mut pods = job.workload.members.iter().filter_map(|member| member.pod.as_ref());
            needs_turn(job) && pods.any(|pod| pod.node.is_none() && state.now.since(pod.created) < LONGEST_TURN)
        };
        Self(state.jobs().iter().filter(is_trying).map(|job| job.id).collect())
    }

    /// Returns the job that it must wait for, if any.
    pub fn take(&mut self, state: &ClusterState, id: JobId) -> Option<JobId> {
        let job = state.job(id);
        if !needs_turn(job) || self.0.contains(&id) {
            return None;
        }
        let competes = |other: &JobId| {
            let (own, other) = (&job.trainers().class, &state.job(*other).trainers().class);
            own.nodes.iter().any(|node| other.can_use(*node))
        };
        let ahead = self.0.iter().copied().find(competes);
        self.0.extend(ahead.is_none().then_some(id));
        ahead
    }
}

/// A job of one pod gets all that it needs or nothing.
pub fn needs_turn(job: &JobInfo) -> bool {
    job.pod_sets.iter().any(|pods| pods.class.requirements.colocation.is_incomplete)
        && job.pod_sets.iter().map(|pods| pods.size).sum::<u32>() > 1
}
