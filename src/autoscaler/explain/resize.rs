//! Why a job's placement changes.

use super::{is_suspect, limited_by, other_job};
use crate::{
    autoscaler::{
        max_load::MaxLoad,
        snapshot::Member,
        state::{ClusterState, JobInfo, MoveCause, Position},
    },
    model::{Mismatch, PlacedOn, PodRequirements, ResizeCause, ResizeReason},
};

/// `first_loss` is the cause of the first pod that the job lost in this plan.
pub fn why(
    state: &ClusterState,
    max_load: &MaxLoad,
    job: &JobInfo,
    placed_on: &PlacedOn,
    first_loss: Option<MoveCause>,
) -> ResizeReason {
    let before = job.workload.members.iter().filter(|member| member.slot.is_trainer()).count() as u32;
    let cause = match first_loss {
        _ if job.size() > before && (1..job.trainers().min).contains(&before) => ResizeCause::SpecChanged.into(),
        _ if job.lost_capacity => ResizeCause::RoomLost.into(),
        _ if has_changed_domain(state, job) && first_loss.is_none_or(|loss| !loss.is_forced()) => {
            ResizeCause::BetterNodes.into()
        }
        _ if job.size() > before => ResizeCause::IdleCapacity.into(),
        Some(cause) => cause,
        None => ResizeCause::SpecChanged.into(),
    };
    let taker = other_job(state, job, cause.for_job);
    let message = match cause.kind {
        ResizeCause::IdleCapacity => return ResizeReason::idle_capacity(),
        ResizeCause::FairShare => format!("to give {taker} its share"),
        ResizeCause::Priority => format!("for {taker}, which has a higher priority"),
        ResizeCause::WaitingJob => format!("to free capacity for {taker}"),
        ResizeCause::OtherPods => "to free capacity for pods that could not be scheduled".into(),
        ResizeCause::OverCeiling => {
            let name = cause.short_of.map_or("", |resource| &state.ledger().resources()[resource]);
            format!("the load of {name} was above --max-load {}", max_load.share(name))
        }
        ResizeCause::Speed => "other jobs gain more from the capacity than it does".into(),
        ResizeCause::NoGain => format!("it was no faster with more than {}", job.useful_size()),
        ResizeCause::TeamShare => "to give another team its share".into(),
        ResizeCause::Guarantee => "another team takes back the guarantee that it had lent".into(),
        ResizeCause::TeamLimit => "its team was above its limit".into(),
        ResizeCause::Preempted => {
            format!("it was preempted for {taker}, which has its team's guarantee or a higher priority")
        }
        ResizeCause::SpecChanged if job.sizes().max() == 1 => "the spec asks for 1 trainer".into(),
        ResizeCause::SpecChanged => format!("the spec asks for {} trainers", job.sizes()),
        ResizeCause::RoomLost => lost_capacity(state, job),
        ResizeCause::BetterNodes => format!("it moves to {}, where it does better", placed_on.describe()),
        ResizeCause::Paused => "it was paused, so that much shorter jobs can finish first".into(),
        ResizeCause::Unknown(word) => word.into(),
    };
    ResizeReason { cause: cause.kind, message }
}

fn has_changed_domain(state: &ClusterState, job: &JobInfo) -> bool {
    let Position::In(domain) = state.position(job) else { return false };
    let is_left = |node| !state.topology().nodes(domain).contains(&node) && job.nodes_to_leave().all(|own| own != node);
    job.trainers().assigned_before().any(|(node, _)| is_left(node))
}

fn lost_capacity(state: &ClusterState, job: &JobInfo) -> String {
    if let Some(backoff) = &job.workload.backoff {
        return backoff.message.clone();
    }
    if let Some(limit) = job.lost_to_limit {
        return limited_by(state, limit).1;
    }
    let is_lost = |member: &&Member| {
        let Some(node) = state.node_id(&member.node) else { return true };
        !job.pod_sets.iter().any(|pods| pods.members_on(node).iter().any(|kept| kept.slot == member.slot))
    };
    let Some((name, slot)) = job.workload.members.iter().filter(is_lost).map(|lost| (&lost.node, &lost.slot)).min()
    else {
        return "it lost some of its capacity".into();
    };
    if state.node_id(name).is_some_and(|node| is_suspect(state, job, node)) {
        return format!("node {name} is suspect");
    }
    let pods = job.pod_sets.iter().find(|pods| pods.role == slot.role).unwrap_or(job.trainers());
    let PodRequirements { constraints, requests, .. } = &*pods.class.requirements;
    let Some(node) = state.node_id(name).map(|node| state.nodes()[node]) else {
        return format!("node {name} was lost");
    };
    match constraints.mismatch(node) {
        _ if node.is_leaving => format!("node {name} is about to be terminated"),
        _ if node.down_since.is_some() => format!("node {name} was lost"),
        Some(Mismatch::Taint(crate::model::CORDON)) => format!("node {name} is cordoned"),
        Some(Mismatch::Taint(key)) => format!("node {name} has the taint {key}, which it does not tolerate"),
        Some(Mismatch::GpuType) => {
            format!("node {name} does not have the GPUs that it accepts ({})", constraints.gpus.describe())
        }
        Some(Mismatch::Devices) => format!("node {name} no longer has devices for its resource claims"),
        Some(_) => format!("its node selector or affinity no longer allows node {name}"),
        None if !node.allocatable.covers(requests) => {
            format!("it asks for {requests}, which node {name} does not have")
        }
        None => format!("node {name} no longer has capacity for it"),
    }
}
