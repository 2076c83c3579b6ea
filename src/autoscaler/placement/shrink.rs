//! Takes trainers from jobs, from the nodes where they are missed least.

use std::cmp::Reverse;

use super::{Obstacle, Placed, PlacementRequest, victims};
use crate::autoscaler::{
    snapshot::Member,
    state::{
        ClusterState, JobId, JobInfo, LimitId, MoveCause, NodeId, PodClass, PodSetId, PoolId, ResourceId, TRAINERS,
    },
};

/// Takes one trainer that counts against `limit`.
pub fn relieve_limit(state: &mut ClusterState, limit: LimitId, request: &PlacementRequest) -> Placed {
    let counts = |job: &JobInfo| {
        let PodClass { limits, type_limits, .. } = &*job.trainers().class;
        limits.iter().map(|(id, _)| id).chain(type_limits.iter().map(|(id, _)| id)).any(|id| *id == limit)
    };
    let counts_on = |job: &JobInfo, node| job.trainers().class.limits_on(node).any(|(id, _)| id == limit);
    take_one(state, request, counts, counts_on).ok_or(Obstacle::Limit(limit))
}

/// Takes one trainer that uses `resource` off the pool's nodes, from one of `jobs`.
pub fn relieve_pool(
    state: &mut ClusterState,
    (pool, resource): (PoolId, ResourceId),
    request: &PlacementRequest,
    jobs: impl Fn(&JobInfo) -> bool,
) -> Placed {
    let nodes = state.pools()[pool].nodes.clone();
    let uses_it = |job: &JobInfo| jobs(job) && job.trainers().class.amount(resource) > 0;
    let is_in_pool = |_: &JobInfo, node| nodes.binary_search(&node).is_ok();
    take_one(state, request, uses_it, is_in_pool).ok_or(Obstacle::Ceiling(pool, resource))
}

/// Takes one trainer from the first victim among `jobs` that has one on `nodes`.
fn take_one(
    state: &mut ClusterState,
    request: &PlacementRequest,
    jobs: impl Fn(&JobInfo) -> bool,
    nodes: impl Fn(&JobInfo, NodeId) -> bool,
) -> Option<()> {
    let (victim, node) = victims::in_order(state, request.victims)
        .filter(|job| victims::can_give(state, *job, 1, request) && jobs(state.job(*job)))
        .find_map(|job| Some((job, node_to_leave(state, state.job(job), |node| nodes(state.job(job), node))?)))?;
    state.remove(victim, TRAINERS, node, victims::cause(state, victim, request));
    Some(())
}

/// Shrinks a job to the largest size it may have that is no more than `size`, if there is one.
pub fn to_size(state: &mut ClusterState, job: JobId, size: u32, cause: MoveCause) {
    let Some(size) = state.job(job).sizes().at_most(size) else { return };
    while state.job(job).size() > size
        && let Some(node) = node_to_leave(state, state.job(job), |_| true)
    {
        state.remove(job, TRAINERS, node, cause);
    }
}

/// Brings the jobs that lost trainers since move number `mark` down to a size that they can run at.
pub fn round_down_victims(state: &mut ClusterState, mark: usize) {
    let losses: Vec<_> = state.moves()[mark..].iter().filter(|each| each.is_removal).copied().collect();
    for loss in losses {
        leave(state, loss.job, state.job(loss.job).unschedulable_nodes.clone(), loss.cause);
        to_size(state, loss.job, state.job(loss.job).size(), loss.cause);
    }
}

pub fn leave(state: &mut ClusterState, job: JobId, nodes: Vec<NodeId>, cause: MoveCause) {
    for node in nodes {
        for _ in 0..state.job(job).trainers().on(node) {
            state.remove(job, TRAINERS, node, cause);
        }
    }
}

pub fn remove_pod_set(state: &mut ClusterState, job: JobId, pod_set: PodSetId, cause: MoveCause) {
    while let Some(&node) = state.job(job).pod_sets[pod_set].assigned.keys().next() {
        state.remove(job, pod_set, node, cause);
    }
}

/// The node among `nodes` where the job misses a trainer least, which keeps the rest packed.
fn node_to_leave(state: &ClusterState, job: &JobInfo, nodes: impl Fn(NodeId) -> bool) -> Option<NodeId> {
    let assigned = job.trainers().assigned.iter().filter(|(node, _)| nodes(**node));
    let best = assigned.min_by_key(|&(&node, &trainers)| {
        let index = last_member(state, job, node, trainers).map(|member| member.slot.index);
        (harm(state, job, node, 1), job.trainers().class.can_use(node), trainers, Reverse(index))
    });
    best.map(|(node, _)| *node)
}

/// What it does to a job to lose trainers from a node, from least to most.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    /// They are not at work yet.
    None,
    Work,
    /// One of them is where the group meets.
    Rendezvous,
}

pub fn harm(state: &ClusterState, job: &JobInfo, node: NodeId, trainers: u32) -> Harm {
    match last_member(state, job, node, job.trainers().on(node) + 1 - trainers) {
        Some(member) if job.workload.is_group && member.slot.index == 0 => Harm::Rendezvous,
        Some(member) if member.is_working() => Harm::Work,
        _ => Harm::None,
    }
}

/// The member that goes when a node with so many of the job's trainers loses one.
fn last_member<'j>(state: &ClusterState, job: &'j JobInfo, node: NodeId, trainers: u32) -> Option<&'j Member> {
    state.visible_members(job.trainers(), node).get(trainers.checked_sub(1)? as usize).copied()
}
