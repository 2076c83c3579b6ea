//! A job's first start is the one pass whose status may be stored after its pods, because the pods say all that it says.

use std::sync::Arc;

use super::{ActionStage, Reconciliation, is_dismissed, membership};
use crate::model::{Job, Kind, MAX_REPLICAS, Phase, Placement, Pod, Reason, Slot, Status};

/// No status of the job was ever stored.
pub fn is_unrecorded(job: &Job) -> bool {
    job.key.kind == Kind::ELASTIC_JOB && job.status == Status::default()
}

impl Reconciliation {
    /// Whether a daemon that never saw this status would carry on just as well from [`recover`].
    pub fn is_recoverable(&self) -> bool {
        let status = &self.status;
        let is_uneventful = matches!(status.phase, Phase::Creating | Phase::Running)
            && (status.attempt, status.restarts, status.interruptions) == (0, 0, 0)
            && (status.restart.is_none() && status.backoff.is_none())
            && (status.completed.is_empty() && status.resizes.is_empty());
        is_uneventful && self.actions.iter().all(|action| action.stage() >= ActionStage::CreateNetwork)
    }
}

/// The status of an unrecorded job that has pods.
pub fn recover(job: &Job, pods: &[Arc<Pod>]) -> Option<Status> {
    let is_of_first_start = |pod: &&Arc<Pod>| !pod.is_placeholder && !is_dismissed(pod) && membership(pod).attempt == 0;
    let pods = || pods.iter().filter(is_of_first_start);
    let first = pods().min_by_key(|pod| (pod.created, &pod.uid))?;
    let place = |pod: &Pod| pod.node.clone().or(membership(pod).pin.clone());
    // The autoscaler finds a real place for whatever is put on a node that is full, or on none.
    let near = place(first).unwrap_or_default();
    let trainers = (0..membership(first).size.min(MAX_REPLICAS)).map(Slot::trainer);
    let roles =
        job.spec.roles.iter().flat_map(|role| (0..role.replicas).map(|index| Slot { role: role.name.clone(), index }));
    let mut placement: Placement = trainers.chain(roles).map(|slot| (slot, near.clone())).collect();
    for pod in pods() {
        placement.get_mut(&membership(pod).slot).into_iter().zip(place(pod)).for_each(|(slot, node)| *slot = node);
    }
    Some(Status {
        phase: Phase::Creating,
        reason: Reason::Starting,
        start_time: Some(job.created),
        admission_time: Some(first.created),
        revision: membership(first).revision.clone(),
        placement,
        ..Status::default()
    })
}
