//! `--pause-long-jobs`: a long job waits with no trainers while its much shorter peers have use for all that they share.

use std::{collections::BTreeMap, time::Duration};

use super::{minimum::evict, within::admit_within};
use crate::{
    autoscaler::{
        placement::{PlacementRequest, Victims},
        state::{ClusterState, JobId, JobInfo},
    },
    model::{ResizeCause, Time, TimeExt},
};

/// The least work that a long job has left, in seconds of one trainer.
const LONG: f64 = 4.0 * 3600.0;
/// A peer is much shorter if it has this share of the work left.
const MUCH_SHORTER: f64 = 0.25;
/// How many times the shared capacity they must have use for, to pause a job and to keep it paused.
const TO_PAUSE: f64 = 1.0;
const TO_STAY_PAUSED: f64 = 0.5;
const LONGEST_PAUSE: Duration = Duration::from_secs(2 * 3600);
/// After a pause a job runs for at least one of so many parts of its length.
const PARTS: u32 = 4;

/// Marks the jobs that are to be paused, and takes what they have.
pub fn pause_long_jobs(state: &mut ClusterState, min_runtime: Duration, spared: &[JobId]) {
    let mut groups: BTreeMap<_, Vec<&JobInfo>> = BTreeMap::new();
    for job in state.jobs().iter().filter(|job| job.cap() >= job.sizes().min() && !job.workload.is_invalid) {
        groups.entry((job.pool, job.main_resource, job.team, job.priority())).or_default().push(job);
    }
    let paused: Vec<_> = groups.into_values().flat_map(|peers| to_pause(state, peers, min_runtime)).collect();
    for (id, until) in paused.into_iter().filter(|(id, _)| !spared.contains(id)) {
        state.set_paused(id, until);
        evict(state, id, ResizeCause::Paused.into());
    }
}

/// Each with the time at which its pause ends at the latest.
fn to_pause(state: &ClusterState, mut peers: Vec<&JobInfo>, min_runtime: Duration) -> Vec<(JobId, Time)> {
    peers.sort_by(|a, b| work(a).total_cmp(&work(b)));
    let load = &state.pools()[peers[0].pool].loads[peers[0].main_resource];
    let held: i128 = peers.iter().map(|job| i128::from(job.size()) * job.main_amount()).sum();
    let shared = (held + (load.ceiling - load.planned).max(0)) as f64;
    let wanted = peers.iter().scan(0, |sum, job| {
        let size = job.workload.outlook.preferred.unwrap_or(job.sizes().max()).min(job.useful_size()).min(job.cap());
        // A job that nothing is known about may well be the longest of all.
        let is_known = (job.outlook().has_readings() || job.outlook().has_expected_end()) && !job.workload.is_overdue;
        *sum += if is_known { i128::from(size) * job.main_amount() } else { 0 };
        Some(*sum as f64)
    });
    let wanted: Vec<f64> = [0.0].into_iter().chain(wanted).collect();
    let pause = |job: &&JobInfo| {
        let shorter = peers.partition_point(|peer| work(peer) <= work(job) * MUCH_SHORTER);
        let (since, overload) = match job.workload.paused.filter(|_| job.size() == 0 && !job.lost_capacity) {
            Some(since) => (since, TO_STAY_PAUSED),
            None => (may_pause(job, state.now, min_runtime).then_some(state.now)?, TO_PAUSE),
        };
        let until = since.plus(LONGEST_PAUSE);
        (state.now < until && wanted[shorter] > shared * overload).then_some((job.id, until))
    };
    peers.iter().filter_map(pause).collect()
}

fn work(job: &JobInfo) -> f64 {
    job.outlooks.work_seconds() * job.main_amount() as f64
}

fn may_pause(job: &JobInfo, now: Time, min_runtime: Duration) -> bool {
    let workload = job.workload;
    let has_had_its_turn = workload.admitted.is_some_and(|admitted| {
        let last_pause = workload.paused.map_or(Duration::ZERO, |since| admitted.since(since));
        now.since(admitted) >= min_runtime.max(last_pause / PARTS)
    });
    let is_long = workload.outlook.has_readings() && job.outlooks.work_seconds() >= LONG;
    let is_settled = job.could_stay() && job.has_minimum() && !job.is_in_cooldown(now) && job.trainers_to_move() == 0;
    workload.can_be_paused && is_long && has_had_its_turn && is_settled
}

/// The paused jobs whose pause would help nobody, since the plan has left the capacity for their minimum free.
pub fn needless(state: &mut ClusterState) -> Vec<JobId> {
    let mut paused: Vec<&JobInfo> = state.jobs().iter().filter(|job| job.paused_until.is_some()).collect();
    paused.sort_by(|a, b| b.could_stay().cmp(&a.could_stay()).then(work(a).total_cmp(&work(b))));
    let mut paused: Vec<JobId> = paused.into_iter().map(|job| job.id).collect();
    let request = PlacementRequest::new(Victims::None, ResizeCause::IdleCapacity);
    let fits = |state: &mut ClusterState, id| {
        admit_within(state, id, PlacementRequest { heeds_reservation: true, ..request }).map_err(drop)?;
        let loads = &state.pools()[state.job(id).pool].loads;
        let is_below_ceiling =
            |(resource, _): &(_, _)| loads[*resource].planned + loads[*resource].held <= loads[*resource].ceiling;
        state.job(id).trainers().class.amounts.iter().all(is_below_ceiling).then_some(()).ok_or(())
    };
    state.dry_run(|state| paused.retain(|id| state.transaction(|state| fits(state, *id)).is_ok()));
    paused
}
