//! The evidence against a node, as the daemon keeps it and as people are shown it.
//!
//! The field comments of the stored types appear in `kubectl explain`.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{NodeName, Time, Uid, node_history::describe_crashes};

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
