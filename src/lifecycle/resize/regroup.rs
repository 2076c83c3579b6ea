//! Brings a group to the size of its placement.
//!
//! A group's processes always restart at a new size. Having the launcher regroup them takes as long, and only works if
//! it may retry by itself, which would hide crashes. Where it can, a growing group trains on until its new pods have
//! started.

use std::sync::Arc;

use crate::lifecycle::{ActiveJob, is_dismissed, is_running, membership, supervisor};
use crate::model::{Coupling, Pod, Slot};

/// The trainers restart, as this attempt.
pub struct Regroup {
    pub attempt: u32,
    pub message: String,
}

pub fn regroup(job: &ActiveJob) -> Option<Regroup> {
    // Trainers cannot be expected to outlive the move of a pod that they talk to.
    let is_moved = |(slot, pod): (&&Slot, &&Arc<Pod>)| {
        !slot.is_trainer() && job.takes_all_down(slot) && is_running(pod) && job.is_victim(pod)
    };
    if job.state.restart.is_none() && job.pods.current.iter().any(is_moved) {
        return Some(Regroup { attempt: job.next_attempt(), message: "a supporting pod moves".into() });
    }
    if !job.is_group() || job.is_finishing() {
        return None;
    }
    let (group, size) = (group(job), job.state.placement.trainers());
    let attempt = if is_staging(job) {
        let ready = job.pods.standby.values().filter(|pod| is_running(pod) && !job.is_victim(pod)).count();
        (group.len() + ready >= size as usize).then(|| job.history.attempt.saturating_add(1))
    } else {
        let must_go = |pod: &&Pod| membership(pod).size != size || (pod.node.is_some() && job.is_victim(pod));
        (group.iter().any(must_go) || supervisor::has_mixed_pods(job)).then(|| job.next_attempt())
    };
    Some(Regroup { attempt: attempt?, message: format!("the group restarts at a size of {size}") })
}

/// Whether a smaller group is at work, so that new trainers are made for the next attempt and wait on standby.
pub fn is_staging(job: &ActiveJob) -> bool {
    let (group, size) = (group(job), job.state.placement.trainers());
    let is_whole = |pod: &&Pod| membership(pod).size as usize == group.len() && is_running(pod) && !job.is_victim(pod);
    (1..size as usize).contains(&group.len())
        && job.is_group()
        && job.spec.roles.iter().all(|role| role.coupling == Coupling::Apart)
        && supervisor::stages(job)
        && group.iter().all(is_whole)
}

/// The pods of the current attempt, whether or not they still have a slot.
fn group<'a>(job: &ActiveJob<'a>) -> Vec<&'a Pod> {
    let belongs = |pod: &&Pod| {
        let member = membership(pod);
        job.spec.restarts_with_trainers(&member.slot) && member.attempt == job.history.attempt && !is_dismissed(pod)
    };
    job.observed.pods.iter().map(Arc::as_ref).filter(belongs).collect()
}
