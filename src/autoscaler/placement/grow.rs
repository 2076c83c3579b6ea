//! Takes a job one step up, to its next allowed size, within every ceiling.

use std::collections::BTreeSet;

use super::{Obstacle, Placed, PlacementRequest, Victims, assign, shrink, victims};
use crate::{
    autoscaler::state::{
        ClusterState, DomainId, JobId, JobInfo, MoveCause, PodClassId, Position, ResourceId, TRAINERS,
    },
    model::ResizeCause,
};

/// All that decides whether a job's next step fits, apart from how well off the job is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct GrowthStep {
    class: PodClassId,
    avoided: usize,
    position: Position,
    trainers: u32,
    heeds_reservation: bool,
}

impl GrowthStep {
    /// `None` for a job that is like no other.
    pub fn of(state: &ClusterState, job: &JobInfo) -> Option<Self> {
        let (class, trainers) = (job.growth_class.id, job.sizes().above(job.size())? - job.size());
        let position = state.position(job);
        let is_ordinary = job.nodes_to_leave().next().is_none() && position != Position::Across;
        is_ordinary.then(|| Self {
            class,
            avoided: job.avoided_id,
            position,
            trainers,
            heeds_reservation: heeds_reservation(state, job),
        })
    }
}

pub fn heeds_reservation(state: &ClusterState, job: &JobInfo) -> bool {
    state.reservation().is_some_and(|reservation| job.workload.waiting_since >= reservation.since)
}

/// Whether the job's next step would fit without shrinking anyone.
pub fn fits_free_capacity(state: &mut ClusterState, job: JobId) -> Placed {
    state.dry_run(|state| step_up(state, job, state.job(job).growth_cap(), Victims::None))
}

/// Takes a job to its next size, packed as if it will go on to `goal`, or changes nothing.
pub fn step_up(state: &mut ClusterState, id: JobId, goal: u32, victims: Victims) -> Placed {
    let job = state.job(id);
    let (size, own) = (job.size(), job.pool);
    let next = job.sizes().above(size).ok_or(Obstacle::Nodes)?;
    let kept = size - job.trainers_to_move();
    let (cause, heeds_reservation) = (growth_cause(state, job), heeds_reservation(state, job));
    // Capacity held by the regrow delay cannot be grown into, but jobs may still trade what they have.
    let ceiling = |&(resource, _): &(ResourceId, i128)| {
        let load = &state.pools()[own].loads[resource];
        (resource, (load.ceiling - load.held).max(load.planned).min(load.ceiling))
    };
    let ceilings: Vec<_> = job.trainers().class.amounts.iter().map(ceiling).collect();

    let step = |state: &mut ClusterState, victims: Victims| {
        let request = PlacementRequest {
            owner: Some((id, TRAINERS)),
            heeds_reservation,
            ..PlacementRequest::new(victims, cause)
        };
        shrink::leave(state, id, state.job(id).nodes_to_leave().collect(), cause);
        let mark = state.moves().len();
        assign(state, (id, TRAINERS), next - kept, goal.max(next) - kept, request)?;
        let added = state.moves()[mark..].iter().filter(|each| !each.is_removal);
        let pools: BTreeSet<_> = added.flat_map(|each| state.pools_of(each.node)).copied().collect();
        for &(resource, ceiling) in &ceilings {
            while state.pools()[own].loads[resource].planned > ceiling {
                shrink::relieve_pool(state, (own, resource), &request, |_| true)?;
            }
            // Growth must not push another job's nodes over their ceiling either, or the two would take turns.
            for &pool in &pools {
                while state.pools()[pool].loads[resource].is_over() {
                    shrink::relieve_pool(state, (pool, resource), &request, |_| true)?;
                }
            }
        }
        shrink::round_down_victims(state, mark);
        // Several victims of one team may together have given more than any of them could.
        let (Victims::BetterOff { share, .. }, taker) = (victims, state.job(id)) else { return Ok(()) };
        let mut others =
            state.moves()[mark..].iter().map(|each| state.job(each.job)).filter(|job| job.team != taker.team);
        others
            .all(|victim| victims::stays_better_off(state, victim, 0, taker, share))
            .then_some(())
            .ok_or(Obstacle::Nodes)
    };
    // Most steps go into free capacity, where one search is enough.
    state.transaction(|state| step(state, Victims::None)).or_else(|obstacle| match victims {
        Victims::None => Err(obstacle),
        Victims::UpTo(_) | Victims::BetterOff { .. } => state.repeatable_transaction(|state| step(state, victims)),
    })
}

/// Gives a job at least its minimum of trainers, and as many up to `size` as free capacity and the ceilings allow.
pub fn fill(
    state: &mut ClusterState,
    id: JobId,
    size: u32,
    domain: Option<DomainId>,
    request: PlacementRequest,
) -> Placed {
    let job = state.job(id);
    let (missing, wanted) = (job.sizes().min().saturating_sub(job.size()), size.saturating_sub(job.size()));
    assign(state, (id, TRAINERS), missing, wanted, PlacementRequest { within: domain.map(Into::into), ..request })?;
    while state.job(id).size() < size && step_up(state, id, size, Victims::None).is_ok() {}
    Ok(())
}

/// A job that was just forced to shrink passes the loss on to jobs that are better off, under the same cause.
fn growth_cause(state: &ClusterState, job: &JobInfo) -> MoveCause {
    let has_shrunk = job.has_moved() && job.size() < job.trainers().assigned_before().map(|(_, pods)| pods).sum();
    let first = if has_shrunk { state.moves().iter().find(|each| each.job == job.id) } else { None };
    first.map(|first| first.cause).filter(MoveCause::is_forced).unwrap_or(ResizeCause::IdleCapacity.into())
}
