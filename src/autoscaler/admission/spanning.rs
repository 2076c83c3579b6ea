//! Moves each job that spans topology domains into one, once its minimum fits there.

use super::one_domain::readmit;
use crate::autoscaler::state::{ClusterState, Position};

/// A job that an earlier release placed so, or whose nodes were given other labels, waits until it restarts anyway.
pub fn move_into_one_domain(state: &mut ClusterState) {
    for id in state.jobs().ids() {
        let job = state.job(id);
        let is_due = || job.is_placed_anew() || job.workload.placed_on.spans();
        if state.position(job) == Position::Across && is_due() && job.may_move(state.now) {
            let _ = readmit(state, id);
        }
    }
}
