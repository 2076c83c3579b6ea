//! What slows a job that has its pods, or is not under Bellows's control. It is added to whatever else is said of the job.

use crate::{
    autoscaler::state::{ClusterState, JobInfo, Position},
    model::PlacedOn,
};

pub fn notes(state: &ClusterState, job: &JobInfo, placed_on: &PlacedOn) -> String {
    let unmodelled =
        job.pod_sets.iter().find_map(|pods| pods.class.requirements.constraints.devices.unmodelled.as_ref());
    let notes = [
        spanning(state, job, placed_on),
        unmodelled.map(|what| format!("its devices are left to the scheduler, as {what}")),
        unknown_level(state, job),
        idle_gpus(job),
    ];
    notes.into_iter().flatten().map(|note| format!("; {note}")).collect()
}

fn spanning(state: &ClusterState, job: &JobInfo, placed_on: &PlacedOn) -> Option<String> {
    let is_across = state.position(job) == Position::Across;
    if let Some(level) = job.workload.topology.required.as_ref().filter(|_| is_across) {
        return Some(format!("it is not within one {level} until it next restarts"));
    }
    // The scheduler may have spread pods that it was free to place.
    let is_pinned = !job.trainers().class.requirements.constraints.unmodelled;
    let was_forced = is_across && is_pinned && (job.is_placed_anew() || job.workload.placed_on.spans());
    let why = if was_forced { ", as its minimum fit no other way" } else { "" };
    let cost = if placed_on.gpu_types.len() > 1 { ", and goes at the pace of the slowest" } else { "" };
    (job.workload.is_group && placed_on.spans()).then(|| format!("it spans {}{why}{cost}", placed_on.describe()))
}

fn unknown_level(state: &ClusterState, job: &JobInfo) -> Option<String> {
    let level = job.workload.topology.preferred.as_ref().filter(|level| state.topology().depth_of(level).is_none())?;
    Some(format!("its preferred topology is ignored, as no node has {level}, or --topology-labels does not list it"))
}

/// Pods are made from the template alone, which does not say how many GPUs a claim is for.
fn idle_gpus(job: &JobInfo) -> Option<String> {
    let (workload, gpus) = (job.workload, job.trainers().class.accelerators);
    (workload.is_group && workload.has_one_process && !workload.trainer.device_claims.is_empty() && gpus > 1).then(
        || format!("each trainer claims {gpus} GPUs and starts 1 process; set PET_NPROC_PER_NODE for one on each"),
    )
}
