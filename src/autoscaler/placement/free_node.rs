//! Chooses among the nodes that have free capacity for a pod.

use std::cmp::Reverse;

use super::{PlacementRequest, SHORTLIST, domains};
use crate::autoscaler::state::{ClusterState, NodeId, PodClass, TRAINERS, Usage};

/// What speaks against a node, the gravest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Flaws {
    overfills_another_pool: bool,
    needs_a_new_pod: bool,
    waits_for_terminating_pods: bool,
    is_new_to_the_job: bool,
}

impl Flaws {
    fn are_harmless(self) -> bool {
        !self.overfills_another_pool && !self.waits_for_terminating_pods
    }
}

pub fn best(state: &ClusterState, class: &PodClass, wanted: u32, request: &PlacementRequest) -> Option<NodeId> {
    let (ledger, pods) = (state.ledger(), request.owner.map(|(job, pod_set)| &state.job(job).pod_sets[pod_set]));
    let request = &PlacementRequest { preempts_filler: false, ..*request };
    let in_all = wanted;
    let wanted = if class.neighbourhood.one_per_node().is_some() { 1 } else { wanted };
    let rank = |node: NodeId| {
        let fitting = fitting(state, class, node, request);
        if fitting == 0 || request.avoids(state, node) {
            return None;
        }
        let (has, had) = pods.map_or((0, 0), |pods| (pods.on(node), state.visible_members(pods, node).len() as u32));
        let fitting_now = || ledger.pods_that_fit(&class.amounts, node, |counter| counter.left_by(Usage::Present));
        let flaws = Flaws {
            overfills_another_pool: overfills_another_pool(state, class, node, request),
            needs_a_new_pod: has >= had,
            waits_for_terminating_pods: has >= had && !state.counts_only() && fitting_now() <= has - had,
            is_new_to_the_job: has == 0,
        };
        // The tightest node that takes all that is wanted, or else the emptiest.
        Some((flaws, if fitting >= wanted { (0, fitting) } else { (1, u32::MAX - fitting) }, node))
    };
    // Most trainers join others of their job.
    let mut best = pods.and_then(|pods| {
        let own = pods.assigned.keys().chain(pods.members.keys().filter(|_| !state.counts_only()));
        own.copied().filter(|node| class.can_use(*node)).filter_map(rank).min()
    });
    if best.is_none_or(|(flaws, ..)| !flaws.are_harmless()) {
        let (free, within) = (state.free_nodes(class), request.domain());
        let group = request.owner.filter(|(job, pod_set)| *pod_set == TRAINERS && state.job(*job).workload.is_group);
        let nearest = group.and(pods).map(|pods| domains::nearest(state, &free, pods, in_all, within));
        let domains = nearest.filter(|nearest| *nearest != within).into_iter().chain([within]);
        let nodes = domains.flat_map(|domain| free.best_fits(wanted, state.topology().nodes(domain)));
        for ranked @ (flaws, ..) in nodes.filter_map(rank).take(SHORTLIST) {
            best = best.into_iter().chain([ranked]).min();
            // Later nodes fit worse, and can have no fewer flaws.
            if flaws.are_harmless() {
                break;
            }
        }
    }
    best.map(|(.., node)| node)
}

/// The node that takes the most such pods once the scheduler has preempted its filler, or one that the job is on.
pub fn among_filler(state: &ClusterState, class: &PodClass, request: &PlacementRequest) -> Option<NodeId> {
    let is_usable = |node: &NodeId| request.preempts_filler && class.can_use(*node) && !request.avoids(state, *node);
    let own = |node| request.owner.map_or(0, |(job, pod_set)| state.job(job).pod_sets[pod_set].on(node));
    let nodes = state.filled_nodes().iter().copied().filter(is_usable);
    let ranked = nodes.map(|node| (own(node), fitting(state, class, node, request), Reverse(node)));
    ranked.filter(|(_, fitting, _)| *fitting > 0).max().map(|(.., Reverse(node))| node)
}

fn fitting(state: &ClusterState, class: &PodClass, node: NodeId, request: &PlacementRequest) -> u32 {
    let by_resources = state.ledger().pods_that_fit(&class.amounts, node, |counter| request.free(counter));
    by_resources.min(state.pods_allowed(class, node))
}

/// Whether one more pod here would push some other pool over its ceiling, so that a job there must shrink.
fn overfills_another_pool(state: &ClusterState, class: &PodClass, node: NodeId, request: &PlacementRequest) -> bool {
    let own = request.job().map(|job| state.job(job).pool);
    let mut others = state.pools_of(node).iter().filter(|pool| Some(**pool) != own).map(|pool| &state.pools()[*pool]);
    others.any(|pool| class.amounts.iter().any(|(resource, amount)| pool.loads[*resource].is_over_with(*amount)))
}
