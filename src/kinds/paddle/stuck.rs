//! The Paddle operator's sweep of stuck pods.

use std::sync::Arc;

use crate::lifecycle::Action;
use crate::model::{Kind, Pod, Time};

/// Removes a TrainingJob's pod that outstays its grace period, or whose containers cannot be made.
///
/// A pod of ours keeps its finalizer, so its job takes the deletion as an interruption.
pub fn stuck_pod_removal(pod: &Arc<Pod>, now: Time) -> Option<Action> {
    let is_ours = pod.owner().is_some_and(|job| job.kind == Kind::TrainingJob);
    let is_inherited = pod.leftover.as_ref().is_some_and(|old| old.workload.is_some());
    match pod.deletion {
        _ if !is_ours && !is_inherited => None,
        Some(deletion) => (!deletion.complete && deletion.deadline < now).then(|| Action::ForceDelete(pod.clone())),
        None => pod.has_create_error.then(|| Action::Delete(pod.clone())),
    }
}
