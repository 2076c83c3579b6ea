//! Decides which jobs give up the trainers that they have on nodes that are not ready.
//!
//! Such a node may only be cut off from the API server, with its trainers still at work. So they are given up only if
//! the job would be better off for it.

use std::collections::BTreeSet;

use super::minimum::admit;
use crate::{
    autoscaler::{
        placement::grow::step_up,
        policy::Policy,
        state::{ClusterState, JobId},
    },
    model::ResizeCause,
};

/// It changes nothing: the next plan finds those trainers gone. No two jobs count on the same capacity.
pub fn jobs_that_give_up(state: &mut ClusterState, policy: Policy) -> BTreeSet<JobId> {
    let has_some = |job: &JobId| !state.job(*job).workload.unreachable_nodes.is_empty();
    let jobs: Vec<_> = state.jobs().ids().filter(has_some).collect();
    state.dry_run(|state| {
        jobs.into_iter().filter(|job| state.transaction(|state| do_without(state, *job, policy)).is_ok()).collect()
    })
}

fn do_without(state: &mut ClusterState, id: JobId, policy: Policy) -> Result<(), ()> {
    let workload = state.job(id).workload;
    if workload.is_invalid {
        return Err(());
    }
    let size = state.job(id).size();
    let nodes: Vec<_> = workload.unreachable_nodes.iter().filter_map(|name| state.node_id(name)).collect();
    for pod_set in state.job(id).pod_sets.ids() {
        for &node in &nodes {
            for _ in 0..state.job(id).pod_sets[pod_set].on(node) {
                state.remove(id, pod_set, node, ResizeCause::RoomLost.into());
            }
        }
    }
    let job = state.job(id);
    match (job.has_minimum(), workload.is_group) {
        (false, _) => admit(state, id, false).map_err(drop),
        // The rest of a group waits for those trainers, if they are dead.
        (true, true) => Ok(()),
        // Independent trainers go on without them, so only replacing them is a gain.
        (true, false) => {
            while state.job(id).size() < size {
                step_up(state, id, size, policy.victims_for(state, id, false)).map_err(drop)?;
            }
            Ok(())
        }
    }
}
