//! When to give up on the pods of a node that is not ready.

use std::{cell::LazyCell, collections::BTreeSet, sync::Arc, time::Duration};

use crate::model::{Node, NodeName, Pod, Time, TimeExt};

/// Kubernetes slows its own evictions when this percentage of the nodes, and at least this many, are not ready. The
/// network or the control plane is then the likelier fault, and the trainers are probably still at work.
const MASS_LOSS: (usize, usize) = (55, 3);
/// How long they then get. Kubernetes may never evict them, and the nodes may really be gone.
const MASS_LOSS_TIMEOUT: Duration = Duration::from_secs(900);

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
        let down = nodes.iter().filter(|node| node.down_since.is_some()).count();
        down >= MASS_LOSS.1 && down * 100 >= nodes.len() * MASS_LOSS.0
    });
    let has_timed_out = |pod: &Pod, since: Time| match now.since(since) {
        down if down < timeout && !pod.is_overdue(now) => false,
        down => down >= MASS_LOSS_TIMEOUT || !*is_mass_loss,
    };
    let is_lost = |pod: &Pod, name: &str| {
        find_node(name).is_none_or(|node| node.down_since.is_some_and(|since| has_timed_out(pod, since)))
    };
    pods.iter().filter_map(|pod| pod.node.clone().filter(|node| is_lost(pod, node))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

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
