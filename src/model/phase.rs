//! Where a job is in its life, how its training ended, and whose fault it is when something goes wrong.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Reason, Time};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Creating,
    Running,
    Scaling,
    Suspended,
    Storing,
    Succeeded,
    Failed,
    Halted,
}

impl Phase {
    pub const ALL: [Self; 9] = [
        Self::Pending,
        Self::Creating,
        Self::Running,
        Self::Scaling,
        Self::Suspended,
        Self::Storing,
        Self::Succeeded,
        Self::Failed,
        Self::Halted,
    ];
    /// Whether the job has pods, or is about to.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Creating | Self::Running | Self::Scaling)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Stage {
    Downloading,
    Processing,
    Storing,
}

// FfDL's codes, which `docs/storage.md` explains. S is the platform's fault and C the user's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ErrorCode {
    S100,
    S101,
    S102,
    S103,
    S104,
    S301,
    S302,
    S303,
    S304,
    S305,
    C101,
    C102,
    C103,
    C104,
    C201,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    /// The job's phase, once its outputs are stored.
    pub phase: Phase,
    /// Its reason then.
    pub reason: Reason,
    /// Its message then.
    pub message: String,
    /// The error code that it had when the training ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error_code: Option<ErrorCode>,
    /// When the training ended.
    pub time: Time,
}
