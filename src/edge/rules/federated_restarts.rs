//! A federated job's trainer is not to blame for exits while it has no aggregator.
//!
//! Sedna's SDK exits when it loses the aggregator or cannot reach it, and relies on being restarted. The aggregator's own
//! restarts do count, so this keeps no broken job looping.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    edge::{Worker, WorkerState, api::FederatedStatus},
    model::Pod,
};

/// The process that a trainer has now may yet give up, so the restart after it is free too.
/// A pod that is gone loses its entry, since the next one has the same name and counts from 0.
pub fn free_restarts<'a>(
    status: &FederatedStatus,
    trainers: impl Iterator<Item = (&'a Arc<Pod>, &'a Worker)>,
    has_lost_aggregator: bool,
) -> BTreeMap<String, u32> {
    let free = |(pod, worker): (&Arc<Pod>, &Worker)| match worker.state {
        WorkerState::Succeeded(_) => None,
        _ if has_lost_aggregator => Some((pod.name.clone(), worker.restarts.saturating_add(1))),
        _ => Some((pod.name.clone(), *status.free_restarts.get(&pod.name)?)),
    };
    trainers.filter_map(free).collect()
}

/// Under `restartPolicy: Never` the pod fails where another would be restarted, so it is replaced.
pub fn is_free_failure(status: &FederatedStatus, pod: &Pod, worker: &Worker) -> bool {
    worker.state == WorkerState::Failed
        && status.free_restarts.get(&pod.name).is_some_and(|free| worker.restarts < *free)
}
