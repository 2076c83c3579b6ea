//! Preempts whole jobs, where shrinking is not enough: for a team's job with the better right, and those below priority 0.

use std::{cmp::Reverse, time::Duration};

use super::minimum::{admit, evict, usage_at_minimums};
use crate::{
    autoscaler::state::{ClusterState, CounterId, JobId, JobInfo, MoveCause, NO_TEAM, PerCounter, ResourceId},
    model::{ResizeCause, TimeExt},
};

const MOST_VICTIMS: usize = 256;

/// The resources of which the team's guarantee has room for the job's minimum, beside what the team cannot give up.
pub fn guarantees_with_room(state: &ClusterState, used: &PerCounter<i128>, job: &JobInfo) -> Vec<ResourceId> {
    let class = &job.trainers().class;
    let gpu_types = state.namespaces().guaranteed_gpu_types();
    let usable = gpu_types.filter(|(_, nodes)| class.accelerators > 0 && !class.nodes_among(nodes.clone()).is_empty());
    let has_room = |resource: &ResourceId| {
        let (counter, guarantee) = guarantee(state, job, *resource);
        job.team != NO_TEAM && used[counter] + minimum(job) <= guarantee
    };
    usable.map(|(resource, _)| resource).chain([job.main_resource]).filter(has_room).collect()
}

/// The counter of the job's team in a resource, and the team's guarantee of that.
fn guarantee(state: &ClusterState, job: &JobInfo, resource: ResourceId) -> (CounterId, i128) {
    let team = state.team_of(job);
    (CounterId::Limit(team.limits[resource]), team.guarantees[resource])
}

fn minimum(job: &JobInfo) -> i128 {
    job.minimum_of(job.main_resource)
}

/// Gives a pending job its minimum at the cost of as few jobs as will do, or changes nothing.
pub fn preempt_for(state: &mut ClusterState, job: JobId, heeds_reservation: bool, min_runtime: Duration) -> bool {
    // Jobs are in order of priority.
    let has_filler = state.jobs().last().is_some_and(|last| last.workload.trainer.is_filler());
    if (state.job(job).team == NO_TEAM && !has_filler) || state.job(job).may_fit_nowhere() {
        return false;
    }
    let cause = MoveCause { for_job: Some(job), ..ResizeCause::Preempted.into() };
    let preempt = |state: &mut ClusterState, victims: &[JobId]| {
        victims.iter().for_each(|victim| evict(state, *victim, cause));
        admit(state, job, heeds_reservation)
    };
    let mut victims = candidates(state, state.job(job), min_runtime);
    if victims.is_empty() || state.dry_run(|state| preempt(state, &victims)).is_err() {
        return false;
    }
    // Those with the best right to stay are spared first.
    for at in (0..victims.len()).rev() {
        let spared = victims.remove(at);
        if state.dry_run(|state| preempt(state, &victims)).is_err() {
            victims.insert(at, spared);
        }
    }
    state.transaction(|state| preempt(state, &victims)).is_ok()
}

/// The jobs that may go, those to go first in front. No team loses more of them than takes it to its guarantee.
fn candidates(state: &ClusterState, pending: &JobInfo, min_runtime: Duration) -> Vec<JobId> {
    let mut used = usage_at_minimums(state);
    let with_room = guarantees_with_room(state, &used, pending);
    let mut running: Vec<_> = state.jobs().iter().filter(|job| job.id != pending.id && job.size() > 0).collect();
    running.retain(|job| {
        let is_new = job.workload.admitted.is_none_or(|since| state.now.since(since) < min_runtime);
        let mut nodes = job.pod_sets.iter().flat_map(|pods| pods.assigned.keys());
        let shares_nodes = nodes.any(|node| pending.pod_sets.iter().any(|pods| pods.class.can_use(*node)));
        !(job.workload.started && is_new) && (shares_nodes || job.team == pending.team)
    });
    // The job that started last has the least to lose.
    running.sort_by_key(|job| (job.priority(), job.workload.started, Reverse((job.workload.admitted, job.id))));
    running.retain(|job| {
        let is_filler = job.workload.trainer.is_filler() && pending.workload.trainer.preempts_filler();
        let is_outranked = pending.outranks(job) && (pending.team != NO_TEAM || is_filler);
        if job.team == pending.team {
            return is_outranked;
        }
        let (counter, guarantee) = guarantee(state, job, job.team_resource);
        let is_by_type = job.team_resource != job.main_resource;
        let is_within_guarantee =
            with_room.contains(if is_by_type { &job.team_resource } else { &pending.main_resource });
        let may_go = used[counter] > guarantee && (is_within_guarantee || is_outranked);
        used[counter] -= if may_go { minimum(job) } else { 0 };
        may_go
    });
    running.iter().take(MOST_VICTIMS).map(|job| job.id).collect()
}
