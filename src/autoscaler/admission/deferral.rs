//! Spares the groups that cannot afford another restart: a peer shrinks in their place, or the new job waits a little.

use std::{collections::BTreeSet, time::Duration};

use super::minimum::{admit, admit_sparing};
use crate::{
    autoscaler::state::{ClusterState, JobId, JobInfo},
    model::{Time, TimeExt},
};

/// Long enough for another small job to end, or for the next few to arrive and share one resize.
const LONGEST_WAIT: Duration = Duration::from_secs(20);

pub enum Admitted {
    Now,
    /// It could start, and does at this time at the latest.
    By(Time),
    No,
}

/// `None` once it has waited long enough.
pub fn latest_start(job: &JobInfo, now: Time) -> Option<Time> {
    Some(job.workload.waiting_since.plus(LONGEST_WAIT)).filter(|time| now < *time)
}

/// Changes nothing unless the job is admitted now.
pub fn admit_or_defer(state: &mut ClusterState, id: JobId, heeds_reservation: bool) -> Admitted {
    let mark = state.moves().len();
    let victims = |state: &ClusterState| -> BTreeSet<JobId> {
        state.moves()[mark..].iter().filter(|each| each.is_removal && each.job != id).map(|each| each.job).collect()
    };
    let plainly = state.transaction(|state| {
        admit(state, id, heeds_reservation).map_err(|_| None)?;
        let victims = victims(state);
        let is_strained = |victim: &JobId| state.job(*victim).cannot_afford_restart(state.now);
        if victims.iter().any(is_strained) { Err(Some(victims)) } else { Ok(()) }
    });
    let usual = match plainly {
        Ok(()) => return Admitted::Now,
        Err(None) => return Admitted::No,
        Err(Some(victims)) => victims,
    };
    // This also succeeds if the usual victims restart in this plan anyway.
    let from_peers = state.transaction(|state| {
        admit_sparing(state, id, heeds_reservation).map_err(drop)?;
        let is_peer = |victim: &JobId| usual.iter().any(|other| state.job(*other).is_peer_of(state.job(*victim)));
        victims(state).iter().all(is_peer).then_some(()).ok_or(())
    });
    let may_wait = usual.iter().all(|victim| !state.job(id).outranks(state.job(*victim)));
    match (from_peers, latest_start(state.job(id), state.now)) {
        (Ok(()), _) => Admitted::Now,
        (Err(()), Some(time)) if may_wait => Admitted::By(time),
        (Err(()), _) => admit(state, id, heeds_reservation).map_or(Admitted::No, |()| Admitted::Now),
    }
}
