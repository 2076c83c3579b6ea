//! What a command asks the daemon, because only the daemon sees the whole cluster, and what it is told.
//!
//! An answer is stored in the asker's namespace, so it never names a job of another.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Reason, ResourceName, SuspectSummary, Time, Uid};

#[derive(Clone, Debug, PartialEq)]
pub struct Inquiry {
    pub namespace: Arc<str>,
    pub name: String,
    pub uid: Uid,
    pub created: Time,
    pub is_answered: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Question {
    /// The UID of a job whose prospects are wanted.
    pub job: Option<String>,
    /// ElasticJobs that might be submitted, in this order.
    pub drafts: Vec<Draft>,
}

pub const MOST_DRAFTS: usize = 50;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Draft {
    pub name: String,
    pub spec: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Answer {
    /// Why the rest is empty.
    pub refusal: Option<String>,
    pub loads: Vec<Load>,
    pub gpu_types: Vec<GpuTypeLoad>,
    pub teams: Vec<TeamUse>,
    pub suspects: Vec<SuspectSummary>,
    pub prospects: Option<Prospects>,
    /// One for each draft.
    pub starts: Vec<Start>,
    /// What the drafts would cost other jobs.
    pub shrinks: Vec<Shrink>,
}

/// One resource on the ready nodes: in cores, bytes or pieces.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Load {
    pub resource: ResourceName,
    pub allocatable: f64,
    pub requested: f64,
    pub ceiling: f64,
}

/// The GPUs of one type on the ready nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GpuTypeLoad {
    pub gpu_type: String,
    pub nodes: u32,
    pub allocatable: f64,
    pub requested: f64,
    /// Of one GPU, in bytes.
    pub memory: Option<i64>,
    /// Beside the slowest type's, as far as jobs have been measured on it and on another.
    pub speed: Option<f64>,
}

/// A team's use of one resource, in the units of a [`Load`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TeamUse {
    pub team: String,
    pub weight: u32,
    pub resource: ResourceName,
    pub used: f64,
    pub guaranteed: f64,
    pub limit: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Prospects {
    /// Its place from 1 among the waiting jobs that want the same nodes, and how many those are.
    pub place: Option<(u32, u32)>,
    /// When it would start if running jobs ended as their logs promise and no others came, and how many must end.
    pub start: Option<(Time, u32)>,
    /// When it would start by sending jobs back that `--min-runtime` still protects.
    pub preemption: Option<Time>,
    /// Changes that were tried out and would give it more, each in a sentence.
    pub remedies: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Start {
    /// Zero if it would wait.
    pub trainers: u32,
    pub reason: Reason,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shrink {
    /// Absent for a job in another namespace.
    pub job: Option<String>,
    pub from: u32,
    pub to: u32,
}
