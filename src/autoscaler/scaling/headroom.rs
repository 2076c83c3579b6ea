//! Headroom: a group that has to shrink for one new job after another gives up more than they need, and that stays free.
//!
//! What is followed is the sum of the minimums of the jobs that have come since the first of them. Capacity stays free
//! up to that sum's recent peak, so the next arrivals start without restarting anybody.

use std::{collections::BTreeMap, time::Duration};

use super::peak::RecentPeak;
use crate::{
    autoscaler::{
        placement::shrink,
        state::{ClusterState, JobId, JobInfo, MoveCause},
    },
    model::{ResizeCause, Time, TimeExt, Uid},
};

/// A job leaves room for this many times what the arrivals have now, and gives at most one of so many trainers for that.
const MARGIN: i128 = 2;
const LARGEST_PART: u32 = 3;

/// For each job that has left headroom.
pub type HeadroomMemory = BTreeMap<Uid, Arrivals>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Arrivals {
    since: Time,
    /// In the job's main resource.
    minimums: RecentPeak,
}

/// Shrinks further the jobs that this plan has shrunk for yet another arrival, and marks the capacity to be kept free.
pub fn keep_free(state: &mut ClusterState, delay: Duration, before: &HeadroomMemory) -> HeadroomMemory {
    let is_for_arrival = |cause: &MoveCause| cause.kind == ResizeCause::WaitingJob;
    let losses = state.moves().iter().filter(|each| each.is_removal && is_for_arrival(&each.cause));
    let losses: BTreeMap<JobId, MoveCause> = losses.map(|each| (each.job, each.cause)).collect();
    let (mut memory, forgotten) = (HeadroomMemory::new(), state.now.plus(delay));
    let mut latest_arrivals = BTreeMap::new();
    for job in state.jobs().iter().filter(|job| job.has_minimum()) {
        let latest = latest_arrivals.entry(job.pool).or_insert(job.workload.waiting_since);
        *latest = job.workload.waiting_since.max(*latest);
    }
    for id in state.jobs().ids().filter(|_| !delay.is_zero()) {
        // What it grew into would be taken by the next arrival.
        let shrunk = state.job(id).workload.budget.recent_arrival(state.now);
        if shrunk.is_some() && latest_arrivals.get(&state.job(id).pool).copied() > shrunk {
            state.expect_arrivals(id);
        }
        let (job, uid) = (state.job(id), &state.job(id).workload.key.uid);
        let again = job.workload.budget.recent_arrival(state.now).zip(losses.get(&id));
        let new = || again.map(|(since, _)| Arrivals { since, minimums: RecentPeak::default() });
        let Some(mut arrivals) = before.get(uid).cloned().or_else(new).filter(|_| job.has_minimum()) else { continue };
        let (level, amount) = (minimums_since(state, job, arrivals.since), job.main_amount().max(1));
        arrivals.minimums.follow(level, state.now, forgotten);
        if let Some((_, cause)) = again {
            let given = leave_room(state, id, level * MARGIN / amount, *cause);
            arrivals.minimums.expect(level + i128::from(given) * amount, forgotten);
        }
        let trainers = (arrivals.minimums.highest() - level) / amount;
        state.keep_headroom(id, trainers.try_into().unwrap_or(0));
        if arrivals.minimums.until().or(state.job(id).workload.budget.recent_arrival(state.now)).is_some() {
            memory.insert(uid.clone(), arrivals);
        }
    }
    memory
}

/// Takes up to `wanted` trainers from a job, and returns how many. Room that the latest arrival would not fit is of no use.
fn leave_room(state: &mut ClusterState, id: JobId, wanted: i128, cause: MoveCause) -> u32 {
    let (job, size) = (state.job(id), state.job(id).size());
    let most = u32::try_from(wanted).unwrap_or(u32::MAX).min(size / LARGEST_PART);
    let goal = job.sizes().above((size - most).saturating_sub(1)).filter(|goal| *goal < size).unwrap_or(size);
    let needed = cause.for_job.map_or(0, |arrival| state.job(arrival).minimum_of(job.main_resource));
    if i128::from(size - goal) * job.main_amount() >= needed {
        shrink::to_size(state, id, goal, cause);
    }
    size - state.job(id).size()
}

/// Of the other jobs that were admitted to its nodes since then.
fn minimums_since(state: &ClusterState, job: &JobInfo, since: Time) -> i128 {
    let is_new = |other: &&JobInfo| {
        other.id != job.id && other.has_minimum() && other.workload.admitted.is_none_or(|admitted| admitted >= since)
    };
    let shares_nodes =
        |other: &&JobInfo| other.trainers().assigned.keys().any(|node| job.trainers().class.can_use(*node));
    state.jobs().iter().filter(is_new).filter(shares_nodes).map(|other| other.minimum_of(job.main_resource)).sum()
}
