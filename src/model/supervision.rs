//! What is known of a pod's supervisor, and what a job remembers about its supervisors.
//!
//! The field comments of the stored types appear in `kubectl explain`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;
use crate::supervisor::protocol::{Order, Report};

/// The init container that installs the supervisor.
pub const SUPERVISOR_CONTAINER: &str = "bellows-supervisor";
pub const GROUP_FORMED: &str = "GroupFormed";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Supervision {
    /// What it was last told to do in the pod's attempt, and when.
    pub order: Order,
    pub told: Time,
    /// The pod can be kept from one attempt to the next.
    pub in_place: bool,
    pub installation: Installation,
    /// The container runs, whether or not the command in it does.
    pub is_alive: bool,
    /// Since when the readiness probe has not found the command running.
    pub unready_since: Option<Time>,
    /// Absent until the daemon has tried to read the pod's log.
    pub log: Option<SupervisorLog>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Installation {
    #[default]
    Pending,
    Done,
    Failed(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SupervisorLog {
    /// When the latest try at reading it began.
    pub tried: Time,
    /// The same of the latest that succeeded.
    pub read: Option<Time>,
    pub report: Option<Report>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SupervisorStatus {
    /// Whether the trainers were seen to connect to each other. The condition GroupFormed says the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group_formed: Option<bool>,
    /// Why new pods get no supervisor for now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unavailable: Option<Unavailable>,
    /// The command cannot run twice in one container, so every restart replaces the pods.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub replaces_pods: bool,
    /// The UID of a pod that is replaced at the next restart, because it has failed twice in a row.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub suspect_pod: String,
}

impl SupervisorStatus {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Unavailable {
    /// What went wrong.
    pub message: String,
    /// Pods that are made after this time try the supervisor again.
    pub until: Time,
}
