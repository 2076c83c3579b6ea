//! Admits a job whose trainers keep to one topology domain.

use super::within::{AdmissionFailure, admit_within, request};
use crate::{
    autoscaler::{
        placement::{Obstacle, PlacementRequest, domains, shrink},
        state::{Area, CLUSTER, ClusterState, DomainId, JobId, MoveCause, Position, TRAINERS},
    },
    model::ResizeCause,
};

/// It stays in the domain that it is in if it can, then tries the others, and only then spans several.
pub fn admit(state: &mut ClusterState, id: JobId, request: PlacementRequest) -> Result<(), AdmissionFailure> {
    if matches!(state.position(state.job(id)), Position::In(_)) && admit_within(state, id, request).is_ok() {
        return Ok(());
    }
    let mut attempts = Attempts { id, request };
    state.transaction(|state| {
        leave(state, id, ResizeCause::RoomLost.into());
        let domains = candidates(state, id);
        if domains.first().is_some_and(|(first, is_free)| *is_free && attempts.fits(state, (*first).into())) {
            return Ok(());
        }
        // In a full cluster this saves trying each.
        state.dry_run(|state| admit_within(state, id, PlacementRequest { within: Some(CLUSTER.into()), ..request }))?;
        let job = state.job(id);
        let may_span = job.confinement.as_ref().is_some_and(|confinement| !confinement.is_required);
        let wider = if may_span { domains::for_spanning(state, job) } else { Vec::new() };
        let single = || domains.iter().map(|(domain, _)| Area::from(*domain));
        attempts.request.moves_minimums = false;
        if single().any(|area| attempts.fits(state, area)) {
            return Ok(());
        }
        attempts.request.moves_minimums = request.moves_minimums;
        let is_admitted = single().chain(wider).any(|area| attempts.fits(state, area));
        is_admitted.then_some(()).ok_or(AdmissionFailure::new(Obstacle::Topology, TRAINERS))
    })
}

/// For a job that has all of its minimum, on whichever nodes. It changes nothing unless one domain takes that.
pub fn readmit(state: &mut ClusterState, id: JobId) -> Result<(), ()> {
    let attempts = Attempts { id, request: PlacementRequest { heeds_reservation: true, ..request(state.job(id)) } };
    state.transaction(|state| {
        leave(state, id, ResizeCause::BetterNodes.into());
        candidates(state, id).into_iter().any(|(domain, _)| attempts.fits(state, domain.into())).then_some(()).ok_or(())
    })
}

struct Attempts {
    id: JobId,
    request: PlacementRequest,
}

impl Attempts {
    fn fits(&self, state: &mut ClusterState, area: Area) -> bool {
        admit_within(state, self.id, PlacementRequest { within: Some(area), ..self.request }).is_ok()
    }
}

fn leave(state: &mut ClusterState, job: JobId, cause: MoveCause) {
    for pod_set in state.job(job).pod_sets.ids() {
        if state.job(job).pod_sets[pod_set].is_confined {
            shrink::remove_pod_set(state, job, pod_set, cause);
        }
    }
}

fn candidates(state: &ClusterState, id: JobId) -> Vec<(DomainId, bool)> {
    let job = state.job(id);
    let levels = job.confinement.iter().flat_map(|confinement| [&confinement.preferred, &confinement.domains]);
    levels.flat_map(|among| domains::by_preference(state, job, among)).collect()
}
