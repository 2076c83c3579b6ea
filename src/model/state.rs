//! What the lifecycle decides on: the state that a job is in, and the history that it carries from state to state.
//!
//! A [`Status`] is their stored form, and adds words for people to read. Where only those words record a fact, the fact
//! is taken from them here and nowhere else.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use super::{
    Failure, MetricHistory, NodeHistory, Origin, Outcome, Phase, PlacedOn, Placement, Progress, Reason, Resize,
    Restart, SchedulingBackoff, SlotSet, Status, SupervisorStatus, Time, TooSmallGpus, Usage, Volume,
};

#[derive(Clone, Debug, PartialEq)]
pub enum JobState {
    /// It wants trainers, and is pending or admitted.
    Active(Box<Active>),
    Suspended,
    /// Its training has ended in this way, and its outputs are being stored.
    Storing(Outcome),
    Finished(Finished),
}

/// A pending job and an admitted one differ only in their placement, since a restart or a backoff outlasts a preemption.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Active {
    /// It is `Failed` while an invalid spec keeps the job from starting, which an edit can undo.
    pub phase: Phase,
    /// Empty while the job is pending.
    pub placement: Placement,
    pub admission_time: Option<Time>,
    pub restart: Option<Restart>,
    pub backoff: Option<SchedulingBackoff>,
    pub regrow_after: Option<Time>,
    /// When the status was stored, a resize was waiting for the next checkpoint.
    pub was_awaiting_checkpoint: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finished {
    pub result: Outcome,
    /// How its training had ended, if there were outputs to store after that.
    pub training: Option<Outcome>,
    /// It never trained, because its inputs could not be fetched.
    pub failed_to_fetch: bool,
}

impl JobState {
    pub fn read(status: &Status) -> Self {
        let Status { phase, reason, error_code, admission_time, regrow_after, .. } = *status;
        match (status.completion_time, status.outcome.as_deref().cloned()) {
            (Some(time), training) => Self::Finished(Finished {
                result: Outcome { phase, reason, message: status.message.clone(), error_code, time },
                failed_to_fetch: reason == Reason::DownloadFailed && training.is_none(),
                training,
            }),
            (None, Some(training)) => Self::Storing(training),
            (None, None) if phase == Phase::Suspended => Self::Suspended,
            (None, None) => Self::Active(Box::new(Active {
                phase,
                placement: status.placement.clone(),
                admission_time,
                restart: status.restart.clone(),
                backoff: status.backoff.clone(),
                regrow_after,
                was_awaiting_checkpoint: reason == Reason::AwaitingCheckpoint,
            })),
        }
    }

    /// Absent once the training has ended. A suspended job may carry on, as one that holds nothing.
    pub fn active(&self) -> Option<&Active> {
        static SUSPENDED: LazyLock<Active> = LazyLock::new(|| Active { phase: Phase::Suspended, ..Active::default() });
        match self {
            Self::Active(active) => Some(active),
            Self::Suspended => Some(&SUSPENDED),
            Self::Storing(_) | Self::Finished(_) => None,
        }
    }

    /// How the training ended, for a job that has or had outputs to store.
    pub fn outcome(&self) -> Option<&Outcome> {
        match self {
            Self::Active(_) | Self::Suspended => None,
            Self::Storing(training) => Some(training),
            Self::Finished(finished) => finished.training.as_ref(),
        }
    }

    pub fn finished(&self) -> Option<&Finished> {
        match self {
            Self::Active(_) | Self::Suspended | Self::Storing(_) => None,
            Self::Finished(finished) => Some(finished),
        }
    }

    pub fn phase(&self) -> Phase {
        match self {
            Self::Active(active) => active.phase,
            Self::Suspended => Phase::Suspended,
            Self::Storing(_) => Phase::Storing,
            Self::Finished(finished) => finished.result.phase,
        }
    }

    /// The status that stores this state and history. Unless the job has finished, it keeps the words of `before`.
    pub fn write(&self, history: History, before: &Status) -> Status {
        let common = Status {
            phase: self.phase(),
            reason: before.reason,
            message: before.message.clone(),
            stage: before.stage,
            error_code: before.error_code,
            trainers: before.trainers,
            observed_generation: before.observed_generation,
            conditions: before.conditions.clone(),
            replica_statuses: before.replica_statuses.clone(),
            outcome: self.outcome().cloned().map(Box::new),
            ..history.into()
        };
        match self.clone() {
            Self::Active(active) => {
                let Active { placement, admission_time, restart, backoff, regrow_after, .. } = *active;
                Status { placement, admission_time, restart, backoff, regrow_after, ..common }
            }
            Self::Suspended | Self::Storing(_) => common,
            Self::Finished(Finished { result: Outcome { reason, message, error_code, time, .. }, .. }) => {
                Status { reason, message, error_code, completion_time: Some(time), ..common }
            }
        }
    }
}

/// Each field is that of the same name in [`Status`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    pub start_time: Option<Time>,
    pub first_run_time: Option<Time>,
    pub revision: String,
    pub attempt: u32,
    pub completed: SlotSet,
    pub restarts: u32,
    pub interruptions: u32,
    pub last_failure: Option<Failure>,
    pub node_history: NodeHistory,
    pub placed_on: PlacedOn,
    pub too_small_gpus: TooSmallGpus,
    pub resizes: Vec<Resize>,
    pub progress: Option<Progress>,
    pub saves_work: Option<bool>,
    pub metrics: BTreeMap<String, f64>,
    pub metric_history: MetricHistory,
    pub usage: Option<Arc<Usage>>,
    pub succeeded_dependencies: Vec<String>,
    pub volume: Option<Box<Volume>>,
    pub inherited: bool,
    pub supervisor: SupervisorStatus,
}

/// Names the fields once for both directions, so that none can be read and not written.
macro_rules! stored_fields {
    ($($field:ident),*) => {
        impl History {
            pub fn read(status: &Status) -> Self {
                Self { $($field: status.$field.clone()),* }
            }
        }

        impl From<History> for Status {
            fn from(history: History) -> Self {
                Self { $($field: history.$field),*, ..Self::default() }
            }
        }
    };
}

stored_fields! {
    start_time, first_run_time, revision, attempt, completed, restarts, interruptions, last_failure, resizes, progress,
    saves_work, metrics, volume, inherited, supervisor, node_history, placed_on, too_small_gpus, metric_history, usage,
    succeeded_dependencies
}

impl History {
    pub fn is_on_scratch(&self) -> bool {
        self.volume.as_ref().is_some_and(|volume| volume.origin == Origin::Scratch)
    }

    /// Whether the outputs were stored, once that is known.
    pub fn stored(&self) -> Option<bool> {
        self.volume.as_ref()?.stored
    }
}
