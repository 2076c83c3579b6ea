//! Sorts a job's pods by what they are to its status.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock},
    time::Duration,
};

use crate::model::{Exit, Membership, Node, NodeName, Pod, RunState, Slot, Spec, Status, Time, TimeExt};

#[derive(Default)]
pub struct ClassifiedPods<'a> {
    /// The pod in each slot of the placement.
    pub current: BTreeMap<&'a Slot, &'a Arc<Pod>>,
    /// Trainers that were started early for the next attempt, while the current group goes on training.
    pub standby: BTreeMap<&'a Slot, &'a Arc<Pod>>,
    pub outdated: Vec<&'a Arc<Pod>>,
    /// The placed pods that run, with since when, earliest first.
    pub running: Vec<(Time, &'a Arc<Pod>)>,
}

impl<'a> ClassifiedPods<'a> {
    pub fn new(pods: &'a [Arc<Pod>], spec: &Spec, status: &Status) -> Self {
        let mut roster = Self::default();
        let size = status.placement.trainers();
        let mut oldest_first: Vec<_> = pods.iter().collect();
        oldest_first.sort_by_key(|pod| (pod.created, &pod.uid));
        for pod in oldest_first {
            let member = membership(pod);
            let slot = &member.slot;
            let wanted =
                !is_dismissed(pod) && member.revision == status.revision && status.placement.contains_key(slot);
            let is_early = member.attempt.checked_sub(1) == Some(status.attempt) && member.size == size;
            let list = if !spec.starts_afresh(slot) || member.attempt == status.attempt {
                Some(&mut roster.current)
            } else {
                (is_early && pod.deletion.is_none()).then_some(&mut roster.standby)
            };
            match list.filter(|list| wanted && !list.contains_key(slot)) {
                Some(list) => drop(list.insert(slot, pod)),
                None => roster.outdated.push(pod),
            }
        }
        let since = |(_, pod): (_, &'a Arc<Pod>)| match membership(pod).state {
            RunState::Running { since } => Some((since, pod)),
            _ => None,
        };
        roster.running = roster.placed().filter_map(since).collect();
        roster.running.sort_by_key(|(since, _)| *since);
        roster
    }

    /// The pods that have a slot, now or in the next attempt.
    pub fn placed(&self) -> impl Iterator<Item = (&'a Slot, &'a Arc<Pod>)> + '_ {
        self.current.iter().chain(&self.standby).map(|(slot, pod)| (*slot, *pod))
    }

    pub fn running_trainers(&self) -> u32 {
        self.current.iter().filter(|(slot, pod)| slot.is_trainer() && is_running(pod)).count() as u32
    }
}

/// The pods given to this module are ours, and so have one.
pub fn membership(pod: &Pod) -> &Membership {
    static NONE: LazyLock<Membership> = LazyLock::new(Membership::default);
    pod.membership.as_deref().unwrap_or(&NONE)
}

/// It is on its way out, and its result is of no more interest.
pub fn is_dismissed(pod: &Pod) -> bool {
    pod.deletion.is_some() && !membership(pod).has_finalizer
}

pub fn is_running(pod: &Pod) -> bool {
    pod.deletion.is_none() && matches!(membership(pod).state, RunState::Running { .. })
}

pub fn has_started(pod: &Pod) -> bool {
    !matches!(membership(pod).state, RunState::Waiting(_))
}

pub fn is_lost(pod: &Pod, lost_nodes: &BTreeSet<NodeName>) -> bool {
    !pod.ended && pod.node.as_ref().is_some_and(|node| lost_nodes.contains(node))
}

/// The nodes under these pods that are gone, or have been down for so long that nothing more is expected of them.
pub fn lost_nodes(
    pods: &[Arc<Pod>],
    find_node: impl Fn(&str) -> Option<Arc<Node>>,
    timeout: Duration,
    now: Time,
) -> BTreeSet<NodeName> {
    let is_lost = |pod: &Pod, name: &str| {
        find_node(name)
            .is_none_or(|node| node.down_since.is_some_and(|since| now.since(since) >= timeout || pod.is_overdue(now)))
    };
    pods.iter().filter_map(|pod| pod.node.clone().filter(|node| is_lost(pod, node))).collect()
}

pub fn exit(pod: &Pod) -> Option<&Exit> {
    match &membership(pod).state {
        RunState::Exited(exit) => Some(exit),
        _ => None,
    }
}
