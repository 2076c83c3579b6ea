//! A job's status: what users read, and all that a restarted daemon needs to carry on.
//!
//! Field comments here appear in `kubectl explain`.

use std::{collections::BTreeMap, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ErrorCode, GROUP_FORMED, MetricHistory, NodeCrash, NodeHistory, Outcome, Phase, PlacedOn, Placement, Progress,
    Reason, ResizeCause, RestartCause, SlotSet, Stage, SupervisorStatus, Time, TooSmallGpus, Usage, Volume,
};

/// What the job is doing, and why. Written by Bellows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// Where the job is in its life.
    pub phase: Phase,
    /// Why, in one word.
    pub reason: Reason,
    /// Why, in a sentence.
    pub message: String,
    /// For a job with a volume: whether its inputs are being fetched, it trains, or its outputs are being stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    /// What is wrong, if anything is. A code with S is the platform's fault, and one with C the user's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_code: Option<ErrorCode>,
    /// How many trainers the job has.
    pub trainers: TrainerCounts,
    /// Restarts that counted against the restart limit.
    pub restarts: u32,
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// The standard conditions: Admitted, Running, GroupFormed, Suspended, Succeeded, Failed and Halted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// When the job was first seen or last resumed. Its deadline counts from here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    /// When the job was first Running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_run_time: Option<Time>,
    /// When the job succeeded, failed or halted. Its time to live counts from here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
    /// When the job was last admitted, which is when it stopped being pending.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admission_time: Option<Time>,
    /// Progress, speed and time left, as far as the log tells them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    /// Whether it has been seen to save a checkpoint or to resume from one. Absent until its log has been read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saves_work: Option<bool>,
    /// The latest value in the log of each of spec.progress.metrics, or else of the loss.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub metrics: BTreeMap<String, f64>,
    /// Up to 64 of the values that each has had, as pairs of the seconds since 1970 and the value.
    #[serde(skip_serializing_if = "MetricHistory::is_empty")]
    pub metric_history: MetricHistory,
    /// The GPU time that it has held, the time that it has waited, and what it has lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Arc<Usage>>,
    /// Those of spec.after that have succeeded.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub succeeded_dependencies: Vec<String>,
    /// The job's volume, once it has been chosen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<Box<Volume>>,
    /// How the training ended, for a job that has outputs to store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Box<Outcome>>,
    /// The latest resizes, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resizes: Vec<Resize>,
    /// The pod that failed first in the job's latest failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_failure: Option<Failure>,
    /// The nodes where the job's crashes began, and the restarts that it has been given back for them.
    #[serde(skip_serializing_if = "NodeHistory::is_empty")]
    pub node_history: NodeHistory,
    /// The capacity that the job holds. For each role, it lists the indexes of the pods on each node.
    #[serde(skip_serializing_if = "Placement::is_empty")]
    #[schemars(with = "BTreeMap<String, BTreeMap<String, String>>")]
    pub placement: Placement,
    /// The GPU types and the zones that its trainers were last placed on.
    #[serde(skip_serializing_if = "PlacedOn::is_empty")]
    pub placed_on: PlacedOn,
    /// The GPUs on which it has run out of memory. It keeps off them until its spec is edited.
    #[serde(skip_serializing_if = "TooSmallGpus::is_empty")]
    pub too_small_gpus: TooSmallGpus,
    /// For each role, the indexes that have finished their work.
    #[serde(skip_serializing_if = "SlotSet::is_empty")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub completed: SlotSet,
    /// A number that goes up whenever all trainers restart together, whatever the cause.
    pub attempt: u32,
    /// A fingerprint of the spec that the current pods are made from.
    pub revision: String,
    /// The restart that is under way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart: Option<Restart>,
    /// Interruptions in a row that cost no restart. Each waits longer than the one before.
    pub interruptions: u32,
    /// The latest refusal by the scheduler, a kubelet or the API server, and what the job avoids because of it.
    #[serde(rename = "setback", skip_serializing_if = "Option::is_none")]
    pub backoff: Option<SchedulingBackoff>,
    /// The job does not grow back into capacity that it gave up to other pods until this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub regrow_after: Option<Time>,
    /// What the job has learnt from its supervisors, or about them.
    #[serde(skip_serializing_if = "SupervisorStatus::is_empty")]
    pub supervisor: SupervisorStatus,
    /// Another controller started this job, and Bellows has not started it since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schemars(skip)]
    pub inherited: bool,
    /// Only for the kinds whose status reports this.
    #[serde(rename = "census", skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub replica_statuses: Option<ReplicaStatuses>,
}

impl Status {
    /// When the job stopped training for good. It may still be storing.
    pub fn training_end(&self) -> Option<Time> {
        self.outcome.as_ref().map(|outcome| outcome.time).or(self.completion_time)
    }

    /// The resize that `before` does not have. What one cost is filled in later, and does not make it new.
    pub fn new_resize(&self, before: &Self) -> Option<&Resize> {
        let identity = |resize: &Resize| (resize.time, resize.from, resize.to);
        self.resizes.last().filter(|resize| before.resizes.last().map(identity) != Some(identity(resize)))
    }

    pub fn new_restart(&self, before: &Self) -> Option<&Restart> {
        self.restart.as_ref().filter(|new| before.restart.as_ref().is_none_or(|old| old.cause != new.cause))
    }

    /// When a job that is training will end, if its log tells.
    pub fn expected_end(&self) -> Option<Time> {
        self.progress.as_ref().filter(|_| self.phase.is_active())?.end()
    }

    /// What its owner is told if its trainers do not seem to form a group.
    pub fn group_warning(&self) -> Option<&str> {
        let condition = self.conditions.iter().find(|condition| condition.kind == GROUP_FORMED)?;
        (condition.status != "True").then_some(&condition.message)
    }

    /// When it last became pending.
    pub fn waiting_since(&self) -> Option<Time> {
        self.start_time.max(self.resizes.iter().rfind(|resize| resize.to == 0).map(|resize| resize.time))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReplicaStatuses {
    /// For each role, how many of its pods are in each state.
    pub roles: BTreeMap<String, BTreeMap<ReplicaState, u32>>,
    /// The job has ended, and autoclean has removed its pods.
    pub released: bool,
}

/// The first of these that any of a role's pods is in describes the role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReplicaState {
    Failed,
    Starting,
    Running,
    Succeeded,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TrainerCounts {
    /// Trainers that the job has been given.
    pub desired: u32,
    /// Trainers whose training container is running.
    pub running: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    /// Which condition this is.
    #[serde(rename = "type")]
    pub kind: String,
    /// True, False or Unknown.
    pub status: String,
    /// The job's reason when the condition last changed.
    pub reason: String,
    /// The job's message when the condition last changed.
    pub message: String,
    /// When the condition last changed.
    pub last_transition_time: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Resize {
    /// When it was decided.
    pub time: Time,
    /// Trainers before.
    pub from: u32,
    /// Trainers after. The same number means that trainers moved.
    pub to: u32,
    /// Why, in one word.
    pub cause: ResizeCause,
    /// Why, in words.
    pub message: String,
    /// Steps that had to be done again, if the log tells.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost_steps: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Failure {
    /// The pod's name.
    pub pod: String,
    /// The pod's UID, since a later pod may have the same name.
    pub pod_uid: String,
    /// The pod's role: trainer, or a supporting role.
    pub role: String,
    /// The pod's index in its role.
    pub index: u32,
    /// The node that it ran on.
    pub node: String,
    /// The container that failed.
    pub container: String,
    /// The container's exit code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The kubelet's word for it, such as Error or OOMKilled.
    pub reason: String,
    /// When it failed.
    pub time: Time,
    /// The last lines of its log.
    pub log_tail: String,
    /// Where the crash began, if a node could have caused it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<NodeCrash>,
}

impl Failure {
    /// The reason of a pod that did not exit, but whose log stood still.
    pub const STALLED: &str = "Stalled";
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Restart {
    /// Crash: a pod failed, and the rest are being stopped to see whether the cluster was to blame. Failure: it was
    /// not, and the restart counted. Interruption, NodeLost, Resize and Edit cost nothing.
    pub cause: RestartCause,
    /// What happened.
    pub message: String,
    /// No pod is made before this time.
    pub not_before: Time,
    /// The failure that is being looked into, while the cause is Crash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SchedulingBackoff {
    /// What went wrong, in one word.
    pub reason: Reason,
    /// The refusal, in the words of whoever refused.
    pub message: String,
    /// Nodes that the job keeps off.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub avoid_nodes: Vec<String>,
    /// The most trainers that the job asks for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_trainers: Option<u32>,
    /// When the job tries again without these limits.
    pub until: Time,
    /// The job keeps only its minimum beyond that time, until a trainer has started.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub until_started: bool,
    /// How many backoffs there have been in a row. Each lasts longer than the one before.
    pub count: u32,
}

impl SchedulingBackoff {
    /// What of it still limits a job of this minimum. All that outlasts `until` is the limit to the minimum, with which
    /// the job finds out when its trainers can start.
    pub fn in_force(&self, now: Time, min: u32) -> Option<Self> {
        match (now < self.until, self.until_started) {
            (true, _) => Some(self.clone()),
            (false, true) => Some(Self { avoid_nodes: Vec::new(), max_trainers: Some(min), ..self.clone() }),
            (false, false) => None,
        }
    }
}
