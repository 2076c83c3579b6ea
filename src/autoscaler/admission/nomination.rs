//! Frees capacity for other people's unschedulable pods, and keeps it for them until the scheduler binds them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use crate::{
    autoscaler::{
        placement::{PlacementRequest, Victims, find_node, shrink},
        state::{ClusterState, Counter, NodeId, PodClass, Usage},
    },
    model::{NodeName, Pod, ResizeCause, Time, TimeExt, Uid, backoff},
};

/// How long a pod has to take capacity that is free for it. The scheduler retries within 10 s.
const PATIENCE: Duration = Duration::from_secs(30);
const FIRST_BACKOFF: Duration = Duration::from_secs(60);
const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);

pub type Nominations = BTreeMap<Uid, Nomination>;

/// The node that is kept for a pod, and what came of earlier ones.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Nomination {
    node: Option<NodeName>,
    free_since: Option<Time>,
    /// How often the pod has not taken its node, and when it gets another chance.
    timeouts: u32,
    retry_at: Option<Time>,
    /// The nodes that it did not take. Something that we cannot see, such as a volume's zone, may keep it off them.
    tried: Vec<NodeName>,
}

impl Nomination {
    fn aged(self, now: Time) -> Self {
        if self.free_since.is_some_and(|since| now.since(since) >= PATIENCE) {
            let timeouts = self.timeouts.saturating_add(1);
            let retry_at = Some(now.plus(backoff(timeouts, FIRST_BACKOFF, LONGEST_BACKOFF)));
            let tried = self.tried.into_iter().chain(self.node).collect();
            return Self { node: None, free_since: None, timeouts, retry_at, tried };
        }
        Self { retry_at: self.retry_at.filter(|at| now < *at), ..self }
    }
}

pub struct PendingPod<'a> {
    pod: &'a Pod,
    class: Rc<PodClass>,
    nomination: Nomination,
    pub node: Option<NodeId>,
}

/// Gathers the pending pods in the order in which they are served. Each keeps its node if it still fits there.
pub fn gather<'a>(state: &mut ClusterState<'a>, pods: &'a [Arc<Pod>], before: &Nominations) -> Vec<PendingPod<'a>> {
    let mut pods: Vec<_> = pods.iter().filter(|pod| lacks_capacity(pod)).collect();
    pods.sort_by_key(|pod| (Reverse(pod.requirements.priority), pod.created, &pod.uid));
    let pending = |pod: &'a Arc<Pod>| {
        let mut nomination = before.get(&pod.uid).cloned().unwrap_or_default().aged(state.now);
        let mut class = state.class_of(pod);
        // It is offered only the nodes that were not tried, until all have been.
        if !nomination.tried.is_empty() {
            let untried = state.class_only_on(&class, |node| !nomination.tried.contains(&node.name));
            if untried.nodes.is_empty() { nomination.tried.clear() } else { class = untried }
        }
        let node = nomination.node.as_ref().and_then(|name| state.node_id(name));
        let node = node.filter(|node| {
            class.can_use(*node)
                && state.ledger().pods_that_fit(&class.amounts, *node, Counter::free) > 0
                && state.pods_allowed(&class, *node) > 0
        });
        node.into_iter().for_each(|node| state.charge_pods(node, &class, 1));
        PendingPod { pod, class, nomination, node }
    };
    pods.into_iter().map(pending).collect()
}

/// Finds a node for each pod that has none, shrinking jobs of no higher priority if that lets it fit.
pub fn nominate(state: &mut ClusterState, pods: &mut [PendingPod]) {
    let mut hopeless = HashSet::new();
    for PendingPod { pod, class, nomination, node } in pods {
        if node.is_some() || nomination.retry_at.is_some() || hopeless.contains(&class.id) {
            continue;
        }
        let request = PlacementRequest::new(Victims::UpTo(pod.requirements.priority), ResizeCause::OtherPods);
        let request = PlacementRequest { moves_minimums: true, ..request };
        let mark = state.moves().len();
        *node = state.transaction(|state| find_node(state, class, 1, &request)).ok();
        match *node {
            Some(node) => state.charge_pods(node, class, 1),
            None => hopeless.extend([class.id]),
        }
        shrink::round_down_victims(state, mark);
    }
}

/// Counts the pods as bound. Returns their nominations, and the nodes on which they still wait for pods to leave.
pub fn conclude(state: &mut ClusterState, pods: Vec<PendingPod>) -> (Nominations, HashSet<NodeId>) {
    let (mut nominations, mut awaited) = (Nominations::new(), HashSet::new());
    for PendingPod { pod, class, mut nomination, node } in pods {
        let fitting =
            |node| state.ledger().pods_that_fit(&class.amounts, node, |counter| counter.left_by(Usage::Present));
        let is_free = node.is_some_and(|node| {
            fitting(node) > 0 && state.occupancy().still_allows(&class.neighbourhood, node, Usage::Present)
        });
        nomination.free_since = is_free.then(|| nomination.free_since.unwrap_or(state.now));
        nomination.node = node.map(|node| state.nodes()[node].name.clone());
        node.into_iter().for_each(|node| state.assume(node, &class));
        awaited.extend(node.filter(|_| !is_free));
        nominations.insert(pod.uid.clone(), nomination);
    }
    (nominations, awaited)
}

/// Whether this is someone else's pod, which the scheduler turned away for want of capacity.
fn lacks_capacity(pod: &Pod) -> bool {
    let is_unplaced = pod.node.is_none() && pod.nominated.is_none() && pod.deletion.is_none() && !pod.ended;
    let Some(why) = pod.unschedulable.as_ref().filter(|_| is_unplaced && pod.owner().is_none()) else { return false };
    // Where the pod has rules that we cannot judge, only the scheduler's words tell whether capacity would help.
    !pod.requirements.constraints.unmodelled
        || ["Insufficient ", "Too many pods"].iter().any(|words| why.message.contains(words))
}
