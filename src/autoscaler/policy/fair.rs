//! The `fair` policy: peers reach equal fulfilment.

use super::{Policy, SharingRules};
use crate::{
    autoscaler::{
        placement::shrink,
        state::{ClusterState, JobId, JobInfo},
    },
    model::{Fulfilment, Reason, ResizeCause},
};

pub const POLICY: Policy = Policy { name: "fair", help: "Equal fulfilment: (size - min) / (max - min)", rules: &Fair };

struct Fair;

impl SharingRules for Fair {
    /// A job gives back the trainers that were measured to make it no faster.
    fn trim(&self, state: &mut ClusterState, id: JobId) {
        let job = state.job(id);
        let may_shrink = !job.is_in_cooldown(state.now) && !job.has_work_at_stake() && job.trainers_to_move() == 0;
        if may_shrink && job.size() > job.useful_size && job.workload.outlook.plateau().is_some() {
            shrink::to_size(state, id, job.useful_size, ResizeCause::NoGain.into());
        }
    }

    fn takes_from_peers_above(&self, job: &JobInfo) -> Option<Fulfilment> {
        Some(job.fulfilment())
    }

    fn why_peers_keep_theirs(&self) -> (Reason, &'static str) {
        (Reason::FairShare, "it has its share of them")
    }
}
