//! Frees capacity for a pod on one node, by evicting the trainers there that cost least.

use std::{cmp::Reverse, collections::HashSet};

use super::{PlacementRequest, SHORTLIST, shrink::harm, victims};
use crate::autoscaler::state::{ClusterState, JobId, MoveCause, NodeId, PodClass, ResourceId, TRAINERS, Usage};

/// Up to this many nodes that could be freed are all looked at, which is quicker than coming upon them by their jobs.
const FEW: usize = 64;

type Shortfall = Vec<(ResourceId, i128)>;
/// How many trainers each job loses.
type Evictions = Vec<(JobId, u32)>;

pub fn free_a_node(state: &mut ClusterState, class: &PodClass, request: &PlacementRequest) -> Option<NodeId> {
    let (node, evictions) = options(state, class, request)?.into_iter().min_by_key(|(node, evictions)| {
        let losers = || evictions.iter().map(|(job, taken)| (state.job(*job), *taken));
        (
            losers().map(|(job, _)| (victims::team_order(state, job), job.priority())).max(),
            losers().map(|(job, taken)| harm(state, job, *node, taken)).max(),
            Reverse(losers().map(|(job, taken)| job.fulfilment_at(job.size() - taken)).min()),
            request.owner.is_none_or(|(job, pod_set)| state.job(job).pod_sets[pod_set].on(*node) == 0),
            losers().map(|(job, _)| job.trainers().on(*node)).sum::<u32>(),
            Reverse(*node),
        )
    })?;
    let short_of = shortfall(state, class, node, request).first().map(|(resource, _)| *resource);
    for (victim, trainers) in evictions {
        let cause = MoveCause { short_of, ..victims::cause(state, victim, request) };
        (0..trainers).for_each(|_| state.remove(victim, TRAINERS, node, cause));
    }
    Some(node)
}

/// What `node` would lack for one more pod, even after every victim there had given all it can.
pub fn least_shortfall(state: &ClusterState, class: &PodClass, node: NodeId, request: &PlacementRequest) -> Shortfall {
    let mut lacking = shortfall(state, class, node, request);
    evictions_on(state, node, &mut lacking, &[], |job, trainers| victims::can_give(state, job, trainers, request));
    lacking.retain(|(_, amount)| *amount > 0);
    lacking
}

/// Some nodes that could be freed, each with what that takes. `None` if no job can shrink at all.
fn options(state: &ClusterState, class: &PodClass, request: &PlacementRequest) -> Option<Vec<(NodeId, Evictions)>> {
    victims::in_order(state, request.victims).next()?;
    let could_help = |node: &NodeId| could_be_freed(state, class, *node, request) && !request.avoids(state, *node);
    let can_leave = |job, trainers| victims::can_give(state, job, trainers, request);
    let option = |node: NodeId| {
        state.victims().jobs_on[node].iter().find(|job| can_leave(**job, 1))?;
        Some((node, evictions_for_one(state, class, node, request, can_leave)?))
    };
    let (among, freeable) = (state.topology().nodes(request.domain()), state.victims().freeable(state, class));
    let few: Vec<NodeId> = freeable.range(among.clone()).copied().filter(could_help).take(FEW + 1).collect();
    if few.len() <= FEW {
        return Some(few.into_iter().filter_map(option).collect());
    }
    let mut seen = HashSet::new();
    let nodes = victims::in_order(state, request.victims)
        .flat_map(|job| {
            state.job(job).trainers().assigned.range(among.clone()).rev().map(move |(node, _)| (job, *node))
        })
        .filter(|(job, node)| could_help(node) && victims::can_give(state, *job, 1, request) && seen.insert(*node));
    Some(nodes.filter_map(|(_, node)| option(node)).take(SHORTLIST).collect())
}

/// Whether the pod would fit on `node` if no job were above its minimum there.
pub fn could_be_freed(state: &ClusterState, class: &PodClass, node: NodeId, request: &PlacementRequest) -> bool {
    let could_free = |&(resource, amount): &_| request.free_at_most(state.ledger().on_node(node, resource)) >= amount;
    class.amounts.iter().all(could_free) && class.can_use(node)
}

pub fn shortfall(state: &ClusterState, class: &PodClass, node: NodeId, request: &PlacementRequest) -> Shortfall {
    let lacking = class.amounts.iter().map(|(r, amount)| (*r, amount - request.free(state.ledger().on_node(node, *r))));
    lacking.filter(|(_, amount)| *amount > 0).collect()
}

/// The trainers that must leave `node` for one more pod to fit, if `can_leave` allows so many of their jobs'.
pub fn evictions_for_one(
    state: &ClusterState,
    class: &PodClass,
    node: NodeId,
    request: &PlacementRequest,
    can_leave: impl Fn(JobId, u32) -> bool,
) -> Option<Evictions> {
    // Most nodes fail this, and it spares putting their jobs in order.
    let could_free = |&(resource, amount): &(ResourceId, i128)| {
        let jobs = state.victims().jobs_on[node].iter().map(|job| state.job(*job).trainers());
        let lacking = amount - request.free(state.ledger().on_node(node, resource));
        lacking <= 0 || lacking <= jobs.map(|pods| pods.class.amount(resource) * i128::from(pods.on(node))).sum()
    };
    if state.victims().jobs_on[node].is_empty() || !class.amounts.iter().all(could_free) {
        return None;
    }
    let clashing = clashing(state, class, node).filter(|all| all.iter().all(|(job, pods)| can_leave(*job, *pods)))?;
    let mut lacking = shortfall(state, class, node, request);
    let evictions = evictions_on(state, node, &mut lacking, &clashing, can_leave);
    (!evictions.is_empty() && lacking.iter().all(|(_, amount)| *amount <= 0)).then_some(evictions)
}

/// The trainers on `node` that the pod's rules do not allow beside it. `None` if more than trainers are in its way.
fn clashing(state: &ClusterState, class: &PodClass, node: NodeId) -> Option<Evictions> {
    let (occupancy, pod, mut clashing) = (state.occupancy(), &class.neighbourhood, Evictions::new());
    for rule in pod.rules.iter().filter(|rule| occupancy.allowed_by(rule, pod, node, Usage::Planned) == 0) {
        let tag = rule.repels()?;
        let jobs = state.victims().jobs_on[node].iter().map(|job| (*job, state.job(*job).trainers()));
        let jobs = jobs.filter(|(_, trainers)| trainers.class.neighbourhood.tags.contains(&tag));
        let jobs: Evictions = jobs.map(|(job, trainers)| (job, trainers.on(node))).collect();
        if jobs.iter().map(|(_, pods)| pods).sum::<u32>() < occupancy.on_node(tag, node, Usage::Planned) {
            return None;
        }
        clashing.extend(jobs);
    }
    Some(clashing)
}

/// Picks trainers on `node`, beyond the `clashing` ones, to make up for `lacking`, and takes what they free off it.
fn evictions_on(
    state: &ClusterState,
    node: NodeId,
    lacking: &mut Shortfall,
    clashing: &[(JobId, u32)],
    can_leave: impl Fn(JobId, u32) -> bool,
) -> Evictions {
    let least = |job: JobId| clashing.iter().find(|(other, _)| *other == job).map_or(0, |(_, pods)| *pods);
    let mut evictions: Evictions = state.victims().jobs_on[node].iter().map(|job| (*job, least(*job))).collect();
    evictions.sort_by_key(|(job, _)| (victims::team_order(state, state.job(*job)), state.job(*job).victim_order()));
    let frees = |job: JobId, resource: ResourceId| state.job(job).trainers().class.amount(resource);
    for (job, taken) in evictions.iter().filter(|(_, taken)| *taken > 0) {
        lacking.iter_mut().for_each(|(resource, amount)| *amount -= frees(*job, *resource) * i128::from(*taken));
    }
    for (job, taken) in &mut evictions {
        while *taken < state.job(*job).trainers().on(node)
            && can_leave(*job, *taken + 1)
            && lacking.iter().any(|(resource, amount)| *amount > 0 && frees(*job, *resource) > 0)
        {
            *taken += 1;
            lacking.iter_mut().for_each(|(resource, amount)| *amount -= frees(*job, *resource));
        }
    }
    // A large trainer taken late can make earlier ones needless.
    for (job, taken) in &mut evictions {
        while *taken > least(*job) && lacking.iter().all(|(resource, amount)| amount + frees(*job, *resource) <= 0) {
            *taken -= 1;
            lacking.iter_mut().for_each(|(resource, amount)| *amount += frees(*job, *resource));
        }
    }
    evictions.retain(|(_, taken)| *taken > 0);
    evictions
}
