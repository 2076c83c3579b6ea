//! Places the trainers that a plan adds once more, when all sizes are known.

use std::cmp::Reverse;

use super::{PlacementRequest, Victims, assign};
use crate::{
    autoscaler::state::{ClusterState, JobInfo, NodeId, Position, TRAINERS},
    model::ResizeCause,
};

/// Keeps the new placement, and returns true, only if it spreads the jobs over fewer nodes.
pub fn repack(state: &mut ClusterState) -> bool {
    let with_nodes = |job: &JobInfo| match state.position(job) {
        Position::Nowhere => Some((job.id, movable(job), None)),
        Position::In(domain) => {
            let has_preference = job.confinement.as_ref().is_some_and(|of| !of.preferred.is_empty());
            (!has_preference).then(|| (job.id, movable(job), Some(domain.into())))
        }
        Position::Across => None,
    };
    let mut movable: Vec<_> = state.jobs().iter().filter(|job| job.has_moved()).filter_map(with_nodes).collect();
    movable.sort_by_key(|(job, nodes, _)| (state.job(*job).trainers().class.nodes.len(), Reverse(nodes.len())));
    let spread = |state: &ClusterState| state.jobs().iter().map(|job| job.trainers().assigned.len()).sum::<usize>();
    let loads =
        |state: &ClusterState| state.pools().iter().flat_map(|pool| pool.loads.iter().copied()).collect::<Vec<_>>();
    let (spread_before, loads_before) = (spread(state), loads(state));
    let request =
        PlacementRequest { heeds_reservation: true, ..PlacementRequest::new(Victims::None, ResizeCause::IdleCapacity) };
    let repacked = state.transaction(|state| {
        for (job, nodes, _) in &movable {
            nodes.iter().for_each(|node| state.remove(*job, TRAINERS, *node, request.cause));
        }
        for (job, nodes, within) in &movable {
            let (count, request) = (nodes.len() as u32, PlacementRequest { within: *within, ..request });
            let place = |state: &mut ClusterState| assign(state, (*job, TRAINERS), count, count, request).map_err(drop);
            if state.job(*job).size() == 0 { state.with_counts_only(place)? } else { place(state)? }
        }
        let overfills =
            loads(state).iter().zip(loads_before).any(|(now, before)| now.is_over() && now.planned > before.planned);
        if spread(state) < spread_before && !overfills { Ok(()) } else { Err(()) }
    });
    repacked.is_ok()
}

/// The node of each trainer that can move at no cost: the new ones, or all of a measured group that restarts anyway.
fn movable(job: &JobInfo) -> Vec<NodeId> {
    let trainers = job.trainers();
    let assigned = || trainers.assigned.iter().map(|(node, pods)| (*node, *pods));
    let moves_whole = job.is_measured_group() && assigned().ne(trainers.assigned_before());
    let staying = |node| if moves_whole { 0 } else { trainers.members_on(node).len() };
    assigned()
        .flat_map(|(node, pods)| std::iter::repeat_n(node, (pods as usize).saturating_sub(staying(node))))
        .collect()
}
