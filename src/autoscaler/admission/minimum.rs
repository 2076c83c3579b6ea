//! A job gets all of its minimum or nothing.

use crate::{
    autoscaler::{
        placement::{Obstacle, PlacementRequest, Victims, assign, shrink},
        state::{ClusterState, JobId, MoveCause, PerCounter, PodSetId, TRAINERS, Usage},
    },
    model::ResizeCause,
};

/// Why a job's minimum did not fit.
#[derive(Clone, Copy)]
pub struct AdmissionFailure {
    pub obstacle: Obstacle,
    pub pod_set: PodSetId,
    /// How many pods of that set did fit.
    pub fitted: u32,
}

/// A minimum may shrink any job.
pub fn request(job: JobId) -> PlacementRequest {
    PlacementRequest::new(Victims::UpTo(i32::MAX), MoveCause { for_job: Some(job), ..ResizeCause::WaitingJob.into() })
}

/// Gives a job all of its minimum, or changes nothing.
pub fn admit(state: &mut ClusterState, job: JobId, heeds_reservation: bool) -> Result<(), AdmissionFailure> {
    let request = PlacementRequest { heeds_reservation, ..request(job) };
    let mut pod_sets: Vec<_> = state.job(job).pod_sets.ids().collect();
    let mut in_order = |pod_sets: &[PodSetId]| {
        state.repeatable_transaction(|state| {
            let mark = state.moves().len();
            for &pod_set in pod_sets {
                let pods = &state.job(job).pod_sets[pod_set];
                let goal = if pod_set == TRAINERS { state.job(job).growth_cap() } else { pods.min };
                let (missing, wanted) = (pods.min.saturating_sub(pods.size), goal.saturating_sub(pods.size));
                if let Err(obstacle) = assign(state, (job, pod_set), missing, wanted, request) {
                    return Err(AdmissionFailure { obstacle, pod_set, fitted: state.job(job).pod_sets[pod_set].size });
                }
            }
            shrink::round_down_victims(state, mark);
            Ok(())
        })
    };
    in_order(&pod_sets).or_else(|failure| {
        // The trainers may have taken the only node that a supporting role can use.
        pod_sets.reverse();
        if failure.pod_set == TRAINERS { Err(failure) } else { in_order(&pod_sets).map_err(|_| failure) }
    })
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
