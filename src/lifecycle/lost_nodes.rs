//! When to give up on the pods of a node that is not ready.

use std::{cell::LazyCell, collections::BTreeSet, sync::Arc, time::Duration};

use super::{is_running, membership};
use crate::model::{Job, Node, NodeName, Pod, Target, Time, TimeExt};

/// Kubernetes slows its own evictions when this percentage of the nodes, and at least this many, are not ready. The
/// network or the control plane is then the likelier fault, and the trainers are probably still at work.
const MASS_LOSS: (usize, usize) = (55, 3);
/// How long trainers are kept at most. Kubernetes may never evict them, and the nodes may really be gone.
const LONGEST_WAIT: Duration = Duration::from_secs(900);
/// An administrator's word that a node is shut down.
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

/// The nodes under these pods that are gone, or have been down for so long that nothing more is expected of them.
pub fn lost_nodes(
    pods: &[Arc<Pod>],
    find_node: impl Fn(&str) -> Option<Arc<Node>>,
    all_nodes: impl FnOnce() -> Vec<Arc<Node>>,
    timeout: Duration,
    now: Time,
) -> BTreeSet<NodeName> {
    let is_mass_loss = LazyCell::new(|| {
        let nodes = all_nodes();
        // Nodes come back one by one, so the last get as long as any node does once the first have.
        let is_just_back = |node: &Node| node.ready_since.is_some_and(|since| now.since(since) < timeout);
        let down = nodes.iter().filter(|node| node.down_since.is_some() || is_just_back(node)).count();
        down >= MASS_LOSS.1 && down * 100 >= nodes.len() * MASS_LOSS.0
    });
    let has_timed_out = |pod: &Pod, since: Time| match now.since(since) {
        down if down < timeout && !pod.is_overdue(now) => false,
        down => down >= LONGEST_WAIT || !*is_mass_loss,
    };
    let is_lost = |pod: &Pod, name: &str| {
        find_node(name).is_none_or(|node| node.down_since.is_some_and(|since| has_timed_out(pod, since)))
    };
    pods.iter().filter_map(|pod| pod.node.clone().filter(|node| is_lost(pod, node))).collect()
}

/// Takes out of `lost`, and returns, the nodes on which the job's trainers may well be at work.
///
/// They are kept until the job's target says that it would be better off without them.
pub fn take_unreachable(
    lost: &mut BTreeSet<NodeName>,
    job: &Job,
    pods: &[Arc<Pod>],
    target: Option<&Target>,
    find_node: impl Fn(&str) -> Option<Arc<Node>>,
    now: Time,
) -> Vec<NodeName> {
    let (spec, status) = (&job.spec, &job.status);
    let group_has_stopped = spec.runtime.is_group && (status.restart.is_some() || status.completed.trainers() > 0);
    let has_use_for_them = status.phase.is_active() && !job.deleting && !spec.suspend && !group_has_stopped;
    if !has_use_for_them || target.is_some_and(|target| target.gives_up_unreachable) {
        return Vec::new();
    }
    let is_at_work = |pod: &Arc<Pod>| {
        let (slot, placement) = (&membership(pod).slot, target.map_or(&status.placement, |target| &target.placement));
        is_running(pod) && placement.get(slot) == pod.node.as_ref()
    };
    let may_return = |node: &Node| {
        node.down_since.is_some_and(|since| now.since(since) < LONGEST_WAIT)
            && !node.is_leaving
            && node.taints.iter().all(|taint| taint.key != OUT_OF_SERVICE)
    };
    let is_spared = |name: &NodeName| {
        find_node(name).is_some_and(|node| may_return(&node))
            && pods.iter().filter(|pod| !pod.ended && pod.node.as_ref() == Some(name)).all(is_at_work)
    };
    lost.extract_if(.., is_spared).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_nodes_to_come_back_from_a_mass_loss_get_the_usual_timeout_from_when_the_others_did() {
        let at = |seconds| Time::UNIX_EPOCH.plus(Duration::from_secs(seconds));
        let down = Arc::new(Node { down_since: Some(at(0)), ..Node::default() });
        let back = Arc::new(Node { ready_since: Some(at(100)), ..Node::default() });
        for (now, is_lost) in [(129, false), (130, true)] {
            let pod = Arc::new(Pod { node: Some("down".into()), ..Pod::default() });
            let all = || [vec![down.clone()], vec![back.clone(); 9]].concat();
            let lost = lost_nodes(&[pod], |_| Some(down.clone()), all, Duration::from_secs(30), at(now));
            assert_eq!(!lost.is_empty(), is_lost, "at {now} s");
        }
    }

    #[test]
    fn trainers_outlast_the_loss_of_most_nodes_for_a_quarter_of_an_hour() {
        for (nodes, down, seconds, is_lost) in
            [(10, 1, 29, false), (10, 5, 30, true), (10, 8, 60, false), (10, 8, 900, true), (2, 2, 30, true)]
        {
            let node = |at| Arc::new(Node { down_since: (at < down).then_some(Time::UNIX_EPOCH), ..Node::default() });
            let pod = Arc::new(Pod { node: Some("first".into()), ..Pod::default() });
            let (timeout, now) = (Duration::from_secs(30), Time::UNIX_EPOCH.plus(Duration::from_secs(seconds)));
            let lost = lost_nodes(&[pod], |_| Some(node(0)), || (0..nodes).map(node).collect(), timeout, now);
            assert_eq!(!lost.is_empty(), is_lost, "{down} of {nodes} for {seconds} s");
        }
    }
}
