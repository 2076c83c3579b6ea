//! Which of its suspect nodes a job can afford to keep off.

use super::{ClusterState, Counter, IdVec, NodeId, PodSetId, PodSetState};
use crate::autoscaler::snapshot::Workload;

/// Crashes never rule out a node without which the job's minimum would not fit the empty cluster. A condition does.
pub fn to_avoid(state: &ClusterState, workload: &Workload, pod_sets: &IdVec<PodSetId, PodSetState>) -> Vec<NodeId> {
    let mut nodes: Vec<NodeId> = workload.suspect_nodes.iter().filter_map(|name| state.node_id(name)).collect();
    let has_condition = |node: NodeId| state.nodes[node].bad_condition.is_some();
    nodes.sort_by_key(|node| !has_condition(*node));
    let holds = |pods: &PodSetState, node: NodeId| {
        let most = if pods.class.requirements.constraints.one_per_node { 1 } else { pods.min };
        let fit = || state.ledger.pods_that_fit(&pods.class.amounts, node, Counter::capacity).min(most);
        if pods.class.can_use(node) { i64::from(fit()) } else { 0 }
    };
    // Counting stops once there is enough to lose them all, which on a large cluster is soon.
    let spare = |pods: &PodSetState| {
        let (enough, mut spare) = (nodes.iter().map(|node| holds(pods, *node)).sum::<i64>(), -i64::from(pods.min));
        for node in pods.class.nodes.iter() {
            if spare >= enough {
                break;
            }
            spare += holds(pods, *node);
        }
        spare
    };
    let mut spares: Vec<_> = pod_sets.iter().filter(|_| !nodes.is_empty()).map(|pods| (pods, spare(pods))).collect();
    nodes.retain(|node| {
        let is_avoided = has_condition(*node) || spares.iter().all(|(pods, spare)| holds(pods, *node) <= *spare);
        spares.iter_mut().filter(|_| is_avoided).for_each(|(pods, spare)| *spare -= holds(pods, *node));
        is_avoided
    });
    nodes
}
