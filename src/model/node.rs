//! A node, as far as placing pods goes.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;

use super::{Resources, Time};

pub type NodeName = Arc<str>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub name: NodeName,
    pub labels: BTreeMap<String, String>,
    /// Includes the taint that stands for a cordon.
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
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
