//! Sorts a job's pods by what they are to its placement, and answers simple questions about one pod.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock},
};

use crate::model::{Exit, History, Membership, NodeName, Placement, Pod, RunState, Slot, Spec, Supervision, Time};
use crate::supervisor::protocol::Order;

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
    pub fn new(pods: &'a [Arc<Pod>], spec: &Spec, placement: &Placement, history: &History) -> Self {
        let mut sorted = Self::default();
        let size = placement.trainers();
        let mut oldest_first: Vec<_> = pods.iter().collect();
        oldest_first.sort_by_key(|pod| (pod.created, &pod.uid));
        for pod in oldest_first {
            let member = membership(pod);
            let slot = &member.slot;
            let was_stopped = supervision(pod).is_some_and(|supervision| supervision.order >= Order::Stop);
            let wanted = !is_dismissed(pod)
                && !was_stopped
                && member.revision == history.revision
                && placement.contains_key(slot);
            let is_early = member.attempt.checked_sub(1) == Some(history.attempt) && member.size == size;
            let list = if !spec.restarts_with_trainers(slot) || member.attempt == history.attempt {
                Some(&mut sorted.current)
            } else {
                (is_early && pod.deletion.is_none()).then_some(&mut sorted.standby)
            };
            match list.filter(|list| wanted && !list.contains_key(slot)) {
                Some(list) => drop(list.insert(slot, pod)),
                None => sorted.outdated.push(pod),
            }
        }
        sorted.running = sorted.placed().filter_map(|(_, pod)| Some((running_since(pod)?, pod))).collect();
        sorted.running.sort_by_key(|(since, _)| *since);
        sorted
    }

    /// The pods that have a slot, now or in the next attempt.
    pub fn placed(&self) -> impl Iterator<Item = (&'a Slot, &'a Arc<Pod>)> + '_ {
        self.current.iter().chain(&self.standby).map(|(slot, pod)| (*slot, *pod))
    }

    /// The current trainers, by index.
    pub fn trainers(&self) -> impl Iterator<Item = &'a Arc<Pod>> + '_ {
        self.current.iter().filter(|(slot, _)| slot.is_trainer()).map(|(_, pod)| *pod)
    }

    pub fn running_trainers(&self) -> u32 {
        self.trainers().filter(|pod| is_running(pod)).count() as u32
    }
}

/// The pods given to this module are ours, and so have one.
pub fn membership(pod: &Pod) -> &Membership {
    static NONE: LazyLock<Membership> = LazyLock::new(Membership::default);
    pod.membership.as_deref().unwrap_or(&NONE)
}

pub fn supervision(pod: &Pod) -> Option<&Supervision> {
    membership(pod).supervision.as_deref()
}

/// It is on its way out, and its result is of no more interest.
pub fn is_dismissed(pod: &Pod) -> bool {
    pod.deletion.is_some() && !membership(pod).has_finalizer
}

pub fn running_since(pod: &Pod) -> Option<Time> {
    if let RunState::Running { since } = membership(pod).state { Some(since) } else { None }
}

pub fn is_running(pod: &Pod) -> bool {
    pod.deletion.is_none() && running_since(pod).is_some()
}

pub fn has_started(pod: &Pod) -> bool {
    !matches!(membership(pod).state, RunState::Waiting(_))
}

pub fn is_lost(pod: &Pod, lost_nodes: &BTreeSet<NodeName>) -> bool {
    !pod.ended && pod.node.as_ref().is_some_and(|node| lost_nodes.contains(node))
}

pub fn exit(pod: &Pod) -> Option<&Exit> {
    match &membership(pod).state {
        RunState::Exited(exit) => Some(exit),
        _ => None,
    }
}
