//! What one job has found out about its nodes.
//!
//! Field comments here appear in `kubectl explain`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Time, count};

/// What a job's crashes say about its nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeHistory {
    /// Counted crashes that may yet turn out to be a node's fault, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub crashes: Vec<NodeCrash>,
    /// The nodes that the job keeps off because of its own crashes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub avoided: Vec<AvoidedNode>,
    /// How many restarts the job has been given back, because a node had caused them.
    pub restarts_given_back: u32,
}

impl NodeHistory {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeCrash {
    /// The node where it began, or each of the nodes where pods failed in the same second.
    pub nodes: Vec<String>,
    /// When it happened.
    pub time: Time,
    /// How long the pod had run.
    pub ran_seconds: u32,
    /// The hardware error that the pod's log showed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hardware_error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AvoidedNode {
    /// The node's name.
    pub node: String,
    /// How many crashes began there.
    pub crashes: u32,
    /// When the latest did.
    pub last_crash: Time,
    /// The hardware error that a log showed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hardware_error: Option<String>,
    /// When the job may use the node again.
    pub until: Time,
    /// Each of the crashes began on another node as well, so they are no evidence against this one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ambiguous: bool,
    /// The job has since run well on other nodes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub confirmed: bool,
    /// The node's SuspectNode has taken this in.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reported: bool,
}

impl AvoidedNode {
    /// Whether it is evidence that the node's SuspectNode may still lack.
    pub fn is_to_report(&self, now: Time) -> bool {
        self.confirmed && !self.ambiguous && !self.reported && now < self.until
    }

    pub fn describe_crashes(&self) -> String {
        describe_crashes(self.crashes, self.hardware_error.as_deref())
    }
}

/// "2 times", or "1 time with an ECC error".
pub(super) fn describe_crashes(crashes: u32, hardware_error: Option<&str>) -> String {
    count(crashes, "time") + &hardware_error.map(|error| format!(" with {error}")).unwrap_or_default()
}
