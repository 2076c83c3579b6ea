//! A job gets all of its minimum or nothing.

use super::{
    one_domain,
    within::{AdmissionFailure, admit_within, request},
};
use crate::autoscaler::{
    placement::{PlacementRequest, shrink},
    state::{ClusterState, JobId, MoveCause, PerCounter, Usage},
};

/// Gives a job all of its minimum, or changes nothing.
pub fn admit(state: &mut ClusterState, id: JobId, heeds_reservation: bool) -> Result<(), AdmissionFailure> {
    admit_by(state, id, PlacementRequest { heeds_reservation, moves_minimums: true, ..request(state.job(id)) })
}

/// The same, without restarting a job that cannot afford it.
pub fn admit_sparing(state: &mut ClusterState, id: JobId, heeds_reservation: bool) -> Result<(), AdmissionFailure> {
    admit_by(state, id, PlacementRequest { heeds_reservation, heeds_budgets: true, ..request(state.job(id)) })
}

fn admit_by(state: &mut ClusterState, id: JobId, request: PlacementRequest) -> Result<(), AdmissionFailure> {
    match state.job(id).pod_sets.iter().any(|pods| pods.is_confined && pods.size < pods.min) {
        true => one_domain::admit(state, id, request),
        false => admit_within(state, id, request),
    }
}

/// Takes away all that a job has.
pub fn evict(state: &mut ClusterState, job: JobId, cause: MoveCause) {
    state.job(job).pod_sets.ids().for_each(|pod_set| shrink::remove_pod_set(state, job, pod_set, cause));
}

/// What each counter would have in use if every job shrank to its minimum.
pub fn usage_at_minimums(state: &ClusterState) -> PerCounter<i128> {
    let mut used = state.ledger().map(|counter| counter.used(Usage::Planned));
    for trainers in state.jobs().iter().filter(|job| job.can_shrink()).map(|job| job.trainers()) {
        let mut spare = trainers.size - trainers.min;
        for (node, pods) in &trainers.assigned {
            let given = spare.min(*pods);
            spare -= given;
            trainers.class.charges(*node).for_each(|(counter, amount)| used[counter] -= amount * i128::from(given));
        }
    }
    used
}
