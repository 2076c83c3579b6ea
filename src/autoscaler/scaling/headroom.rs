//! Headroom: a group that has to shrink for one new job after another gives up more than they need, and that stays free.
//!
//! What is followed is the sum of the minimums of the jobs that have come since the first of them. Capacity stays free
//! up to that sum's recent peak, so the next arrivals start without restarting anybody.

use std::{collections::BTreeMap, time::Duration};

use super::peak::RecentPeak;
use crate::{
    autoscaler::{
        placement::{shrink, victims::borrowed_share},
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
    /// What it has left room for. Beyond that, the jobs that have come since are just the cluster's usual load.
    most: i128,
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
        if expects_arrivals(state, state.job(id), latest_arrivals.get(&state.job(id).pool).copied()) {
            state.expect_arrivals(id);
        }
        let (job, uid) = (state.job(id), &state.job(id).workload.key.uid);
        let again = job.workload.budget.recent_arrival(state.now).zip(losses.get(&id));
        let new = || again.map(|(since, _)| Arrivals { since, minimums: RecentPeak::default(), most: 0 });
        let Some(mut arrivals) = before.get(uid).cloned().or_else(new).filter(|_| job.has_minimum()) else { continue };
        let (level, amount) = (minimums_since(state, job, arrivals.since), job.main_amount().max(1));
        arrivals.minimums.follow(level, state.now, forgotten);
        if let Some((_, cause)) = again {
            let given = leave_room(state, id, level * MARGIN / amount, *cause);
            arrivals.most = level + i128::from(given) * amount;
            arrivals.minimums.expect(arrivals.most, forgotten);
        }
        let trainers = (arrivals.minimums.highest().min(arrivals.most) - level) / amount;
        state.keep_headroom(id, trainers.try_into().unwrap_or(0));
        let is_recent = state.job(id).workload.budget.recent_arrival(state.now).is_some();
        if is_recent || (level <= arrivals.most && arrivals.minimums.highest() > level) {
            memory.insert(uid.clone(), arrivals);
        }
    }
    memory
}

/// Whether the next arrival would take back what the job could grow into. One that could double is not held back.
fn expects_arrivals(state: &ClusterState, job: &JobInfo, latest_arrival: Option<Time>) -> bool {
    let (shrunk, load) =
        (job.workload.budget.recent_arrival(state.now), &state.pools()[job.pool].loads[job.main_resource]);
    shrunk.is_some()
        && latest_arrival > shrunk
        && load.ceiling - load.planned < i128::from(job.size()) * job.main_amount()
        && borrowed_share(state, job, 0) >= 0.0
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
