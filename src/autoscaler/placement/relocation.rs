//! Frees a node for a large pod by moving other jobs' minimums off it, where only fragmentation keeps the pod out.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use super::{Obstacle, Placed, PlacementRequest, assign, eviction, victims};
use crate::autoscaler::state::{
    CLUSTER, ClusterState, DomainId, JobId, JobInfo, MoveCause, NodeId, PodClass, PodClassId, PodSetState, Position,
    ResourceId, TRAINERS,
};

/// How many of the most promising nodes are tried out, and how many of those that can be freed are compared.
const TRIED: usize = 64;
const COMPARED: usize = 8;

/// How many trainers each job takes off the node.
type Departures = Vec<(JobId, u32)>;

/// Whether the pods would fit if all free capacity, and all that is above the minimums, were on the right nodes.
pub fn is_fragmented(state: &ClusterState, class: &PodClass, pods: u32, request: &PlacementRequest) -> bool {
    let could_be_free = |&(resource, amount): &(ResourceId, i128)| {
        let free =
            request.nodes(state, class).iter().map(|node| request.free(state.ledger().on_node(*node, resource)).max(0));
        let jobs = victims::in_order(state, request.victims).map(|job| state.job(job).trainers());
        let jobs = jobs.filter(|pods| pods.assigned.range(state.topology().nodes(request.domain())).next().is_some());
        let mut lacking = amount * i128::from(pods);
        jobs.map(|pods| pods.class.amount(resource) * i128::from(pods.size - pods.min)).chain(free).any(|more| {
            lacking -= more;
            lacking <= 0
        })
    };
    // Nobody is moved for a pod that the scheduler may then put elsewhere.
    !class.requirements.constraints.unmodelled && class.amounts.iter().all(could_be_free)
}

/// Frees the node that restarts the fewest jobs, and then the fewest trainers.
pub fn free_a_node(state: &mut ClusterState, class: &PodClass, request: &PlacementRequest) -> Option<NodeId> {
    if !is_fragmented(state, class, 1, request) {
        return None;
    }
    let (mut options, mut known) = (most_promising(state, class, request), HashMap::new());
    options.retain(|(_, leaving)| leaving.iter().all(|each| has_somewhere_to_go(state, *each, request, &mut known)));

    // The jobs that shrink to take the moved trainers in restart too, and only trying shows which they are.
    let mark = state.moves().len();
    let tried = options.iter().filter_map(|option @ (node, leaving)| {
        let touched = state.dry_run(|state| {
            relocate(state, class, *node, leaving, request).ok()?;
            Some(state.moves()[mark..].iter().map(|each| each.job).collect::<BTreeSet<_>>())
        })?;
        Some((cost(state, touched.into_iter()), option))
    });
    let (_, (node, leaving)) = tried.take(COMPARED).min_by_key(|(cost, _)| *cost)?;
    state.transaction(|state| relocate(state, class, *node, leaving, request)).ok().map(|()| *node)
}

/// The nodes whose departures cost least, and of those that cost the same the last.
fn most_promising(state: &ClusterState, class: &PodClass, request: &PlacementRequest) -> Vec<(NodeId, Departures)> {
    let (mut best, mut to_beat) = (BTreeMap::new(), None);
    for &node in request.nodes(state, class).iter().rev() {
        let is_cheap_enough = |job: &JobId| to_beat.is_none_or(|worst| cost(state, [*job].into_iter()) < worst);
        if state.victims().jobs_on[node].iter().any(is_cheap_enough)
            && !request.avoids(state, node)
            && let Some(leaving) = departures(state, class, node, request)
        {
            best.insert((cost(state, leaving.iter().map(|(job, _)| *job)), Reverse(node)), leaving);
            if best.len() > TRIED {
                best.pop_last();
            }
            to_beat = best.keys().next_back().filter(|_| best.len() == TRIED).map(|(cost, _)| *cost);
            if to_beat == Some((0, 0)) {
                break;
            }
        }
    }
    best.into_iter().map(|((_, Reverse(node)), leaving)| (node, leaving)).collect()
}

/// Trying a move is slow, and in a full cluster most fail for this reason.
fn has_somewhere_to_go(
    state: &ClusterState,
    (job, trainers): (JobId, u32),
    request: &PlacementRequest,
    known: &mut HashMap<(PodClassId, DomainId), bool>,
) -> bool {
    let PodSetState { class, size, min, .. } = state.job(job).trainers();
    let domain = match state.position(state.job(job)) {
        Position::In(domain) if *size > trainers => domain,
        _ => CLUSTER,
    };
    let search = || {
        let could_be_freed = |node: &NodeId| eviction::could_be_freed(state, class, *node, request);
        state.free_nodes(class).total_in(domain) > 0
            || state.victims().freeable(state, class).range(state.topology().nodes(domain)).any(could_be_freed)
    };
    size - trainers >= *min || *known.entry((class.base, domain)).or_insert_with(search)
}

/// The jobs that would restart only for this, and their trainers.
fn cost(state: &ClusterState, jobs: impl Iterator<Item = JobId>) -> (usize, u32) {
    let disturbed = jobs.map(|job| state.job(job)).filter(|job| !job.restarts_anyway());
    disturbed.fold((0, 0), |(jobs, trainers), job| (jobs + 1, trainers + job.size()))
}

fn can_move(job: &JobInfo, priority: i32) -> bool {
    let workload = job.workload;
    let loses_nothing = !workload.started
        || (workload.is_group && job.restarts_anyway())
        || (job.resumes() && !job.has_work_at_stake());
    loses_nothing
        && job.priority() <= priority
        && job.has_minimum()
        && !workload.is_invalid
        && job.trainers_to_move() == 0
        && !job.trainers().class.requirements.constraints.unmodelled
}

fn departures(state: &ClusterState, class: &PodClass, node: NodeId, request: &PlacementRequest) -> Option<Departures> {
    let can_leave = |job: JobId, trainers: u32| {
        victims::can_give(state, job, trainers, request)
            || (request.job() != Some(job) && can_move(state.job(job), class.requirements.priority))
    };
    eviction::evictions_for_one(state, class, node, request, can_leave)
}

fn relocate(
    state: &mut ClusterState,
    class: &PodClass,
    node: NodeId,
    leaving: &Departures,
    request: &PlacementRequest,
) -> Placed {
    let short_of = eviction::shortfall(state, class, node, request).first().map(|(resource, _)| *resource);
    let cause = MoveCause { short_of, ..request.cause };
    for (job, trainers) in leaving {
        (0..*trainers).for_each(|_| state.remove(*job, TRAINERS, node, cause));
    }
    let elsewhere = PlacementRequest {
        keeps_off: Some(node),
        heeds_reservation: request.heeds_reservation,
        ..PlacementRequest::new(request.victims, cause)
    };
    for (job, _) in leaving {
        let missing = state.job(*job).sizes().min().saturating_sub(state.job(*job).size());
        assign(state, (*job, TRAINERS), missing, missing, elsewhere)?;
    }
    // Where they went may matter to the pod's own rules.
    (state.pods_allowed(class, node) > 0).then_some(()).ok_or(Obstacle::Nodes)
}
