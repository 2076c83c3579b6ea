use kube::core::ObjectMeta;
use serde::Deserialize;

use super::{Cached, Context, Decode, Key, Object, Quantities, node_health::bad_condition, pod::Condition, resources};
use crate::model::{GpuType, Node, Taint, is_accelerator};

/// What clouds and node autoscalers put on a node that they are about to take away. The last is for anyone else.
const TERMINATION_TAINTS: [&str; 9] = [
    "ToBeDeletedByClusterAutoscaler",
    "aws-node-termination-handler/asg-lifecycle-termination",
    "aws-node-termination-handler/scheduled-maintenance",
    "aws-node-termination-handler/spot-itn",
    "cloud.google.com/impending-node-termination",
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
    "node.cloudprovider.kubernetes.io/shutdown",
    "bellows.dev/terminating",
];
const SPOT_LABELS: [(&str, &str); 6] = [
    ("cloud.google.com/gke-preemptible", "true"),
    ("cloud.google.com/gke-spot", "true"),
    ("eks.amazonaws.com/capacityType", "spot"),
    ("karpenter.sh/capacity-type", "spot"),
    ("kubernetes.azure.com/scalesetpriority", "spot"),
    ("node.kubernetes.io/lifecycle", "spot"),
];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    allocatable: Quantities,
    conditions: Vec<Condition>,
}

impl Cached for Node {
    /// Going from not ready to unknown resets the condition's time, but the node has been down all along. And GPU
    /// feature discovery takes its labels off while it restarts, but the GPUs stay the same.
    fn follow(&mut self, earlier: &Self) {
        self.down_since = self.down_since.map(|since| earlier.down_since.unwrap_or(since));
        if earlier.gpu.as_ref().is_some_and(|known| self.gpu.as_ref().is_none_or(|now| now.is_vaguer_than(known))) {
            self.gpu = earlier.gpu.clone();
        }
    }
}

impl Decode for Node {
    type Wire = Object<NodeSpec, NodeStatus>;

    fn decode(Object { metadata, spec, status, .. }: Self::Wire, _: &Context) -> Option<Self> {
        let mut taints = spec.taints;
        if spec.unschedulable {
            let key = crate::model::CORDON.into();
            taints.insert(0, Taint { key, value: String::new(), effect: "NoSchedule".into() });
        }
        let down = status.conditions.iter().find(|condition| condition.kind == "Ready" && condition.status != "True");
        let up = status.conditions.iter().find(|condition| condition.kind == "Ready" && condition.status == "True");
        let (name, labels) = (Self::key(&metadata), metadata.labels.unwrap_or_default());
        let warnings = || taints.iter().map(|taint| taint.key.as_str()).filter(|key| TERMINATION_TAINTS.contains(key));
        Some(Self {
            name,
            is_leaving: warnings().next().is_some(),
            waits_for_pods: warnings().all(|key| key.starts_with("karpenter.sh/")),
            is_spot: SPOT_LABELS
                .iter()
                .any(|(key, value)| labels.get(*key).is_some_and(|found| found.eq_ignore_ascii_case(value))),
            bad_condition: bad_condition(&status.conditions),
            gpu: GpuType::of_node(&labels, status.allocatable.keys().any(|name| is_accelerator(name))),
            device_sets: Vec::new(),
            labels,
            taints,
            allocatable: resources(&status.allocatable),
            ready_since: up.and_then(|condition| condition.last_transition_time),
            down_since: down.map(|condition| condition.last_transition_time.unwrap_or_default()),
        })
    }

    fn key(metadata: &ObjectMeta) -> Key {
        metadata.name.as_deref().unwrap_or_default().into()
    }
}
