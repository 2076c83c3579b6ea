//! What a job's log has told of its progress. Field comments here appear in `kubectl explain`.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Time, TimeExt};

/// The metric that is read from the log of a job which names none.
pub const LOSS: &str = "loss";

/// How to read a job's log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProgressSpec {
    pub disabled: bool,
    /// The owner has said that the log shows progress.
    pub is_promised: bool,
    pub pattern: Option<String>,
    pub checkpoint_pattern: Option<String>,
    /// The name and pattern of each. An empty pattern stands for the name and a number after it.
    pub metrics: Vec<(String, String)>,
    /// Absent if it has to be inferred.
    pub work_per_step: Option<WorkPerStep>,
    pub stall_timeout: Option<Duration>,
}

impl ProgressSpec {
    pub fn wants_metric(&self, name: &str) -> bool {
        if self.metrics.is_empty() { name == LOSS } else { self.metrics.iter().any(|(wanted, _)| wanted == name) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum WorkPerStep {
    Fixed,
    PerTrainer,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// Steps done, over all epochs as far as the log numbers them.
    pub step: u64,
    /// Steps in all, if the log tells.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<u64>,
    /// The share of the total that is done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub percent: Option<u32>,
    /// The speed at the present size.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steps_per_second: Option<f64>,
    /// The time left at that speed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds_left: Option<u64>,
    /// The job's size when this was read.
    pub trainers: u32,
    /// The type of GPU that it was on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_type: Option<String>,
    /// The attempt whose log this is from.
    pub attempt: u32,
    /// The length of the log's counter, which is one epoch if it starts again for each.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counter_length: Option<u64>,
    /// When this was read.
    pub time: Time,
    /// The latest checkpoint that the log showed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Checkpoint>,
    /// The speed measured at each size, smallest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub speeds: Vec<Speed>,
    /// The training time that a resize has cost, the steps done again included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause_seconds: Option<u32>,
    /// The part of that until its first step. Before any resize, it is how long its processes took when it first ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_seconds: Option<u32>,
    /// Resizes in a row after which the job began again from its first step.
    pub rewinds: u32,
    /// Its latest resize lost nothing though it came between checkpoints, so the next need not wait for one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub saves_when_stopped: bool,
}

impl Progress {
    /// When it ends at its present speed.
    pub fn end(&self) -> Option<Time> {
        Some(self.time.plus(Duration::from_secs(self.seconds_left?)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Checkpoint {
    /// The step at which it was saved.
    pub step: u64,
    /// About when.
    pub time: Time,
    /// The time since the one before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval_seconds: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Speed {
    /// The size.
    pub trainers: u32,
    /// The nodes that they were on.
    pub nodes: u32,
    /// The type of their GPUs, if the nodes tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_type: Option<String>,
    /// A mean of the readings, in which older ones fade.
    pub steps_per_second: f64,
    /// How many readings there were.
    pub readings: u32,
    /// The length of the log's counter at this size. If it shrinks as the job grows, a step's work grows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counter_length: Option<u64>,
}
