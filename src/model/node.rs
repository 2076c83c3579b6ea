//! A node, as far as placing pods goes.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;

use super::{GpuType, Resources, Time, gpu_type_in};

pub type NodeName = Arc<str>;

/// The key of the taint that stands for a cordon.
pub const CORDON: &str = "node.kubernetes.io/unschedulable";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub name: NodeName,
    pub labels: BTreeMap<String, String>,
    /// Includes the taint that stands for a cordon.
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
    pub gpu: Option<GpuType>,
    /// The sets of DRA devices that it has some of, in order. They are numbered anew for each snapshot.
    pub device_sets: Vec<usize>,
    /// When it stopped being ready, if it has.
    pub down_since: Option<Time>,
    /// When it last became ready, if it is.
    pub ready_since: Option<Time>,
    /// Its cloud or its autoscaler is about to take it away.
    pub is_leaving: bool,
    /// Only Karpenter is, which first waits for the pods that ask it to.
    pub waits_for_pods: bool,
    /// Its cloud may do so at any time.
    pub is_spot: bool,
    pub bad_condition: Option<BadCondition>,
}

impl Node {
    /// Also of a resource that stands for a GPU type.
    pub fn capacity(&self, resource: &str) -> i64 {
        match gpu_type_in(resource) {
            Some(wanted) if self.has_gpu_type(wanted) => self.allocatable.accelerators(),
            Some(_) => 0,
            None => self.allocatable.get(resource),
        }
    }

    pub fn is_cordoned(&self) -> bool {
        self.taints.iter().any(|taint| taint.key == CORDON)
    }

    pub fn has_gpu_type(&self, wanted: &str) -> bool {
        self.gpu.as_ref().is_some_and(|gpu| gpu.is(wanted))
    }
}

/// A condition by which a health monitor says that the node is broken, though it may be ready.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BadCondition {
    pub kind: String,
    pub status: String,
    pub since: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}
