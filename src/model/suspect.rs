//! Evidence against nodes: what one job has seen, and what the daemon keeps about one node.
//!
//! The field comments of the stored types appear in `kubectl explain`.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{NodeName, Time, Uid, count};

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

/// What the daemon keeps about one node, apart from any job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SuspectNode {
    pub node: NodeName,
    pub uid: Uid,
    /// At most one for each namespace, so that no tenant can crowd out or prolong another's.
    pub evidence: Vec<NodeEvidence>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeEvidence {
    /// The job's namespace.
    pub namespace: Arc<str>,
    /// The latest job of that namespace that crashed on the node and then ran well elsewhere.
    pub job: Arc<str>,
    /// How many of its crashes began on the node.
    pub crashes: u32,
    /// When the latest did.
    pub last_crash: Time,
    /// The hardware error that its log showed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hardware_error: Option<String>,
    /// Since when this evidence counts.
    pub since: Time,
    /// When it stops counting, and the node is tried again.
    pub until: Time,
    /// How often the node has been tried again, and has failed again. Each time doubles the wait.
    pub relapses: u32,
}

impl NodeEvidence {
    /// `job` is what the reader may know the job as.
    pub fn describe(&self, job: &str) -> String {
        let crashes = describe_crashes(self.crashes, self.hardware_error.as_deref());
        format!("{job} crashed there {crashes}, and then ran well elsewhere")
    }
}

/// "2 times", or "1 time with an ECC error".
fn describe_crashes(crashes: u32, hardware_error: Option<&str>) -> String {
    count(crashes, "time") + &hardware_error.map(|error| format!(" with {error}")).unwrap_or_default()
}

/// A suspect node as one reader is shown it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SuspectSummary {
    pub node: String,
    /// Whose jobs keep off it, in words.
    pub avoided_by: String,
    /// The reader's own do.
    pub applies: bool,
    /// When it is tried again. Absent while a condition holds, and once it is being tried.
    pub until: Option<Time>,
    pub evidence: Vec<String>,
}
