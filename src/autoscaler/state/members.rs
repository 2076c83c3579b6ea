//! Gives each job the places that its members have, as far as they can keep them.

use std::collections::HashSet;

use super::{ClusterState, Counter, JobId, JobInfo, LimitId, NodeId, PodSetId, Usage};
use crate::{autoscaler::snapshot::Member, model::Node};

/// The members with the most to lose go first.
pub fn assign_members(state: &mut ClusterState) {
    let (mut members, mut unfinished) = (Vec::new(), HashSet::new());
    for &JobInfo { id, workload, .. } in state.jobs.iter() {
        members.extend(workload.members.iter().map(|member| (id, workload.started, member)));
        for pods in &workload.support {
            unfinished.extend(pods.indexes.iter().map(|index| (id, &pods.role, *index)));
        }
    }
    members.sort_by_cached_key(|&(job, started, member)| {
        (!member.is_working(), !member.is_bound(), member.pod.is_none(), !started, job, &member.slot)
    });
    for (job, _, member) in members {
        let slot = &member.slot;
        let is_wanted = slot.is_trainer() || unfinished.contains(&(job, &slot.role, slot.index));
        let pod_sets = &state.jobs[job].pod_sets;
        if let Some(pod_set) = pod_sets.ids().find(|id| is_wanted && pod_sets[*id].role == slot.role) {
            assign_member(state, job, pod_set, member);
        }
    }
}

/// A bound pod is a fact. Any other member keeps its place only if that is still there for it.
fn assign_member<'a>(state: &mut ClusterState<'a>, id: JobId, pod_set: PodSetId, member: &'a Member) {
    let node = state.node_id(&member.node);
    let (job, ledger) = (&mut state.jobs[id], &state.ledger);
    let class = job.pod_sets[pod_set].class.clone();
    // A pod that exists has passed its quotas.
    let is_spent = |(limit, amount): &(LimitId, i128)| member.pod.is_none() && ledger.of_limit(*limit).free() < *amount;
    let spent_limit = node.and_then(|node| class.limits_on(node).find(is_spent)).map(|(limit, _)| limit);
    let is_schedulable = |node: NodeId| class.can_use(node) && !job.avoided.contains(&node);
    let stays = |node: &NodeId| {
        let preempts = i128::from(class.requirements.preempts_filler());
        let free = |counter: &Counter| counter.free() + preempts * counter.used(Usage::Filler);
        let fits = || {
            ledger.pods_that_fit(&class.amounts, *node, free) > 0
                && state.occupancy.still_allows(&class.neighbourhood, *node, Usage::Planned)
        };
        let Node { is_leaving, waits_for_pods, .. } = state.nodes[*node];
        let must_leave = *is_leaving && !(*waits_for_pods && job.workload.blocks_disruption);
        // Between attempts a trainer leaves a cordoned node, as it would if its pod were replaced.
        let is_free_to_leave = member.on_standby && member.survives_restarts && !is_schedulable(*node);
        (member.is_bound() && !must_leave && !is_free_to_leave)
            || (spent_limit.is_none() && is_schedulable(*node) && fits())
    };
    let Some(node) = node.filter(stays) else {
        (job.lost_capacity, job.lost_to_limit) = (true, job.lost_to_limit.or(spent_limit));
        return;
    };
    let is_in_group = job.workload.is_group && member.slot.is_trainer() && member.is_working();
    if is_in_group && !is_schedulable(node) && job.nodes_to_leave().all(|known| known != node) {
        let is_only_suspect = class.can_use(node) && job.workload.suspect_nodes.contains(&member.node);
        if is_only_suspect { &mut job.suspect_nodes } else { &mut job.unschedulable_nodes }.push(node);
    }
    job.pod_sets[pod_set].members.entry(node).or_default().push(member);
    state.shift(id, pod_set, node, 1);
    // A pod can be larger than today's dry run says, if admission has changed since it was made.
    if let Some(pod) = member.pod.as_ref().filter(|pod| pod.requirements.requests != class.requirements.requests) {
        let mut excess = state.ledger.amounts(&pod.requirements);
        excess.iter_mut().for_each(|(resource, amount)| *amount = (*amount - class.amount(*resource)).max(0));
        state.charge_node(node, &excess, 1);
    }
}
