//! Sedna's own fields come first in each status. Its peers ignore the rest.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::specs::Pair;
use crate::model::Time;

/// What the node's agent last said.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DatasetStatus {
    /// The samples in the list.
    number_of_samples: u64,
    /// When that changed.
    update_time: Option<Time>,
    /// Why the list cannot be read, if it cannot.
    message: Option<String>,
}

/// Only federated jobs write it.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ModelStatus {
    /// From the latest round.
    metrics: Option<Vec<Pair>>,
    /// When they changed.
    update_time: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Stage {
    #[default]
    Train,
    Eval,
    Deploy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum State {
    #[default]
    Waiting,
    Ready,
    Starting,
    Running,
    Completed,
    Failed,
}

/// Where the job is in its round.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CycleStatus {
    /// When the daemon first saw it.
    pub start_time: Option<Time>,
    /// Never set: it cycles until it is deleted.
    pub completion_time: Option<Time>,
    /// Its recent history, oldest first. The last entry is its state.
    pub conditions: Vec<StageCondition>,
    /// What a lifelong job's workers last said of their knowledge base.
    pub knowledge_base: Option<KnowledgeBase>,
    /// The latest round that has begun.
    pub round: u32,
    /// What it is doing or waiting for.
    pub message: String,
    /// What the node whose turn it is last said of this state.
    pub note: Option<String>,
    /// What became of the latest candidate.
    pub decision: Option<Decision>,
    /// For each stage, the node where its latest pod is or was.
    #[schemars(with = "BTreeMap<String, String>")]
    pub nodes: BTreeMap<Stage, String>,
    /// The latest round whose model was promoted.
    pub deployed_round: u32,
    /// How often this stage's pod has been replaced.
    pub attempt: u32,
    /// That pod has been seen.
    pub has_pod: bool,
    /// A pod did not fit on the node that it named, so its pods now wait for the scheduler.
    pub scheduled: bool,
}

/// Every member is always sent: Sedna's local controller reads a new list over its old one, entry by entry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct StageCondition {
    /// Train, Eval or Deploy.
    pub stage: Stage,
    /// How far that stage is.
    #[serde(rename = "type")]
    pub state: State,
    /// Always True.
    pub status: String,
    /// When the entry was made.
    pub last_heartbeat_time: Option<Time>,
    /// The same.
    pub last_transition_time: Option<Time>,
    /// For a failure that the daemon found, its kind.
    pub reason: String,
    /// That failure in words, or "reported by lc".
    pub message: String,
    /// The input or output that a node reported, as JSON.
    pub data: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Decision {
    /// Its round.
    pub round: u32,
    /// Whether it is served.
    pub promoted: bool,
    /// Why.
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct KnowledgeBase {
    /// Its models.
    #[serde(rename = "AIModels")]
    pub models: KnownModels,
    /// Its classes.
    #[serde(rename = "AIClasses")]
    pub classes: KnownClasses,
    /// Its samples.
    pub samples: KnownSamples,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct KnownModels {
    /// How many.
    #[serde(rename = "numberOfAIModels")]
    pub count: i64,
    /// Each of them.
    #[serde(rename = "listOfAIModels")]
    pub list: Vec<KnownModel>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct KnownModel {
    /// Its name.
    #[serde(rename = "modelID")]
    pub id: String,
    /// The first of its current metrics by name.
    pub average_precision: f64,
    /// Its labelled unseen samples.
    pub number_of_train_samples: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct KnownClasses {
    /// How many.
    #[serde(rename = "numberOfAIClasses")]
    pub count: i64,
    /// Their names.
    #[serde(rename = "listOfAIClasses")]
    pub list: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct KnownSamples {
    /// Summed over the models.
    pub number_of_labeled_unseen_sample: i64,
    /// Always 0.
    pub number_of_unseen_sample: i64,
}

/// How the training goes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FederatedStatus {
    /// Running, Succeeded or Failed.
    pub phase: String,
    /// Its pods that have not ended, the aggregator included.
    pub active: u32,
    /// Those that have succeeded.
    pub succeeded: u32,
    /// Those that have failed.
    pub failed: u32,
    /// When the daemon first saw it.
    pub start_time: Option<Time>,
    /// When it succeeded.
    pub completion_time: Option<Time>,
    /// Its latest rounds, and then its end.
    pub conditions: Vec<FederatedCondition>,
    /// The latest round that a trainer has reported.
    pub round: u32,
    /// The first report of that round.
    pub round_report: Option<RoundReport>,
    /// What it is doing or waiting for.
    pub message: String,
    /// The generation that its pods are made from.
    pub observed_generation: i64,
    /// The nodes that its trainers are or were on.
    #[schemars(with = "Vec<String>")]
    pub nodes: BTreeSet<String>,
    /// The pods that have succeeded, and when.
    pub finished: BTreeMap<String, Time>,
    /// The UID and restart count of the aggregator's pod when it was last ready.
    pub observed_aggregator: Option<String>,
    /// For each trainer's pod that has been without the aggregator, how many of its restarts do not count against the limit.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub free_restarts: BTreeMap<String, u32>,
    /// The aggregator did not end within --edge-report-timeout of the trainers.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub aggregator_overdue: bool,
    /// A pod did not fit on the node that it named, so its pods now wait for the scheduler.
    pub scheduled: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RoundReport {
    /// The trainer's WORKER_NAME.
    pub worker: String,
    /// The round by its own count, which begins again when it is restarted.
    pub current_round: u32,
    /// The time by its own clock.
    pub update_time: String,
    /// The number that its node's agent gave the report.
    pub id: i64,
}

impl FederatedStatus {
    pub fn has_ended(&self) -> bool {
        self.conditions.iter().any(|each| each.kind != "Training")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FederatedCondition {
    /// Training, Complete or Failed.
    #[serde(rename = "type")]
    pub kind: String,
    /// Always True.
    pub status: String,
    /// When the entry was made.
    pub last_probe_time: Option<Time>,
    /// The same.
    pub last_heartbeat_time: Option<Time>,
    /// DoTraining or workerFailed.
    pub reason: String,
    /// The same in words.
    pub message: String,
}
