//! Where a job's trainers are in the cluster, and how close together they ask to be.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const ZONE: &str = "topology.kubernetes.io/zone";

/// Each is the node label of a topology level.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TopologyRequest {
    pub required: Option<String>,
    pub preferred: Option<String>,
}

impl TopologyRequest {
    /// From Kueue's annotations on a pod template.
    pub fn of(template: &Value) -> Self {
        let read = |name: &str| {
            let level = template["metadata"]["annotations"][name].as_str().map(str::trim);
            level.filter(|level| !level.is_empty()).map(Into::into)
        };
        Self {
            required: read("kueue.x-k8s.io/podset-required-topology"),
            preferred: read("kueue.x-k8s.io/podset-preferred-topology"),
        }
    }
}

/// What the job's trainers were last placed on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PlacedOn {
    /// The types of their GPUs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpu_types: Vec<Arc<str>>,
    /// The zones of their nodes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub zones: Vec<Arc<str>>,
}

impl PlacedOn {
    /// No node label or device attribute has this in its value.
    pub const TYPE_SEPARATOR: &str = " + ";

    pub fn is_empty(&self) -> bool {
        self.gpu_types.is_empty() && self.zones.is_empty()
    }

    pub fn spans(&self) -> bool {
        self.gpu_types.len() > 1 || self.zones.len() > 1
    }

    /// What a speed is recorded under. A mix of types has a speed of its own.
    pub fn gpu_type(&self) -> Option<String> {
        (!self.gpu_types.is_empty()).then(|| self.gpu_types.join(Self::TYPE_SEPARATOR))
    }

    /// "H100 GPUs in zone a".
    pub fn describe(&self) -> String {
        let gpus = if self.gpu_types.is_empty() { "nodes".into() } else { self.gpu_types.join(" and ") + " GPUs" };
        match &self.zones[..] {
            [] => gpus,
            [zone] => format!("{gpus} in zone {zone}"),
            zones => format!("{gpus} in the zones {}", zones.join(" and ")),
        }
    }
}
