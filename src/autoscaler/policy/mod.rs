//! How capacity above the minimums is shared among peers: jobs of one team and one priority.
//!
//! To add a policy, implement [`SharingRules`] in a new file and list it in [`Policy::ALL`]. `bellows run` and
//! `bellows simulate` then offer it, and the property tests check it.

mod fair;
pub mod move_gain;
mod speed;

use std::fmt;

use clap::{ValueEnum, builder::PossibleValue};

use super::{
    placement::{Victims, victims::borrowed_share},
    state::{ClusterState, JobId, JobInfo},
};
use crate::model::{Fulfilment, Reason};

#[derive(Clone, Copy)]
pub struct Policy {
    pub name: &'static str,
    /// One line for `--help`.
    pub help: &'static str,
    pub(super) rules: &'static dyn SharingRules,
}

/// Where policies differ, in the order in which a plan asks. With the defaults, jobs grow into free capacity, the
/// least fulfilled first, and never take from their peers.
pub(super) trait SharingRules: Sync {
    /// Whether jobs are hopeful about GPU types that their namespace has not measured, so that some job tries them.
    fn tries_new_gpu_types(&self) -> bool {
        false
    }

    /// Takes from a job what it has no use for, before anything is handed out.
    fn trim(&self, _state: &mut ClusterState, _job: JobId) {}

    /// Resizes jobs as the policy sees fit, once in each round. Returns whether it needs a further round even if
    /// nothing changes in this one.
    fn rebalance(&self, _state: &mut ClusterState, _is_first_round: bool) -> bool {
        false
    }

    /// Whether the job takes another step when what is left is shared out. It must leave the state as it is.
    fn may_grow(&self, _state: &mut ClusterState, _job: JobId) -> bool {
        true
    }

    /// A growing job may take trainers from the peers that would keep more than this fulfilment.
    fn takes_from_peers_above(&self, _job: &JobInfo) -> Option<Fulfilment> {
        None
    }

    /// Whether the job would be given more if capacity were free.
    fn wants_more(&self, _job: &JobInfo) -> bool {
        true
    }

    /// Why a job gets none of what its peers hold. The words end a message.
    fn why_peers_keep_theirs(&self) -> (Reason, &'static str);
}

impl Policy {
    /// The first is the default.
    pub const ALL: &[Self] = &[fair::POLICY, speed::POLICY];

    /// The jobs that `job` may shrink in order to grow.
    pub(super) fn victims_for(self, state: &ClusterState, job: JobId, heeds_cooldown: bool) -> Victims {
        let (share, peers_above) =
            (borrowed_share(state, state.job(job), 0), self.rules.takes_from_peers_above(state.job(job)));
        Victims::BetterOff { job, share, peers_above, heeds_cooldown }
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self::ALL[0]
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl ValueEnum for Policy {
    fn value_variants<'a>() -> &'a [Self] {
        Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name).help(self.help))
    }
}
