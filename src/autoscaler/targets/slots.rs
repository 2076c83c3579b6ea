//! Turns a job's counts per node into numbered pods, keeping as many of its members as can stay.

use std::collections::BTreeSet;

use crate::{
    autoscaler::{
        snapshot::{Member, Workload},
        state::{ClusterState, JobInfo, NodeId, PodSetId, TRAINERS},
    },
    model::{Slot, Uid},
};

pub struct PlannedPod<'a> {
    pub slot: Slot,
    pub pod_set: PodSetId,
    pub node: NodeId,
    /// The member that stays in the slot.
    pub member: Option<&'a Member>,
}

impl PlannedPod<'_> {
    pub fn is_missing(&self) -> bool {
        self.member.is_none_or(|member| member.pod.is_none())
    }
}

pub fn number_pods<'a>(state: &ClusterState, job: &JobInfo<'a>) -> Vec<PlannedPod<'a>> {
    let mut planned = Vec::new();
    for (pod_set, pods) in job.pod_sets.entries() {
        let has_no_gaps = pod_set == TRAINERS && job.workload.is_group;
        let (mut taken, mut vacant) = (BTreeSet::new(), Vec::new());
        for (&node, &count) in &pods.assigned {
            let members = pods.members.get(&node).into_iter().flatten().map(|member| Some(*member));
            for member in members.chain(std::iter::repeat(None)).take(count as usize) {
                match member.filter(|member| !has_no_gaps || member.slot.index < pods.size) {
                    Some(member) => {
                        taken.insert(member.slot.index);
                        planned.push(PlannedPod { slot: member.slot.clone(), pod_set, node, member: Some(member) });
                    }
                    None => vacant.push(node),
                }
            }
        }
        // The lowest index goes to a node that will stay.
        vacant.sort_by_key(|node| state.nodes()[*node].is_spot);
        let indexes = indexes(state, job, pod_set).filter(|index| taken.insert(*index));
        for (node, index) in vacant.into_iter().zip(indexes) {
            let slot = Slot { role: pods.role.clone(), index };
            // An unpinned pod that is still pending does not care which node it was counted on.
            let is_pending = |member: &&Member| member.slot == slot && member.pod.is_some() && !member.is_bound();
            let is_unpinned = pods.class.requirements.constraints.unmodelled;
            let member = is_unpinned.then(|| job.workload.members.iter().find(is_pending)).flatten();
            planned.push(PlannedPod { slot, pod_set, node, member });
        }
    }
    if job.workload.is_invalid {
        // It can replace no pod, so a group that loses one loses all.
        planned.retain(|pod| pod.member.is_some());
        if job.workload.is_group && planned.len() < job.workload.members.len() {
            planned.clear();
        }
    }
    planned
}

/// The indexes to hand out, in order. It may repeat itself and name some that are taken.
fn indexes<'a>(state: &ClusterState, job: &JobInfo<'a>, pod_set: PodSetId) -> Box<dyn Iterator<Item = u32> + 'a> {
    let workload = job.workload;
    if pod_set != TRAINERS {
        return Box::new(job.pod_sets[pod_set].indexes.iter().copied());
    }
    if workload.is_group {
        return Box::new(0..job.size());
    }
    // A replacement takes over the lost trainer's index, but none is shared with a trainer that is still running.
    let (mut bound, mut lost) = (BTreeSet::new(), BTreeSet::new());
    for member in workload.members.iter().filter(|member| member.slot.is_trainer()) {
        let is_running = member.is_bound() && state.node_id(&member.node).is_some();
        if is_running { &mut bound } else { &mut lost }.insert(member.slot.index);
    }
    let is_unused = move |index: &u32| !bound.contains(index) && !workload.completed.contains(&Slot::trainer(*index));
    Box::new(lost.into_iter().chain((0..).filter(is_unused)))
}

/// Names the pods that must go. A group that loses a working trainer also loses those that cannot restart in place.
pub fn choose_victims(workload: &Workload, pods: &mut [PlannedPod]) -> BTreeSet<Uid> {
    let leavers = |pods: &[PlannedPod]| {
        let staying: BTreeSet<&Slot> = pods.iter().filter_map(|pod| pod.member).map(|member| &member.slot).collect();
        workload.members.iter().filter(|member| !staying.contains(&member.slot)).collect::<Vec<_>>()
    };
    if workload.is_group && leavers(pods).iter().any(|member| member.slot.is_trainer() && member.is_working()) {
        for pod in pods.iter_mut().filter(|pod| pod.pod_set == TRAINERS) {
            pod.member = pod.member.filter(|member| member.survives_restarts);
        }
    }
    let leaving = leavers(pods).into_iter().filter_map(|member| member.pod.as_ref());
    leaving.map(|pod| pod.uid.clone()).chain(workload.victims.iter().cloned()).collect()
}
