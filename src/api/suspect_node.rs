//! The SuspectNode resource. Field comments here appear in `kubectl explain`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{NodeEvidence, Time};

/// The evidence against the node. Written by Bellows.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SuspectNodeStatus {
    /// The latest from each namespace, oldest first. That of two tenants keeps all jobs off the node.
    pub evidence: Vec<NodeEvidence>,
    /// When the last of it stops counting.
    until: Time,
    /// The latest of it, in a sentence.
    message: String,
}

impl From<&[NodeEvidence]> for SuspectNodeStatus {
    fn from(evidence: &[NodeEvidence]) -> Self {
        let describe = |latest: &NodeEvidence| latest.describe(&format!("job {}/{}", latest.namespace, latest.job));
        Self {
            evidence: evidence.to_vec(),
            until: evidence.iter().map(|each| each.until).max().unwrap_or_default(),
            message: evidence.last().map(describe).unwrap_or_default(),
        }
    }
}
