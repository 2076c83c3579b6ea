//! Why a job stops training, for good or for now.

use super::{Observed, Predecessor};
use crate::model::{ErrorCode, Failure, History, Phase, Reason, Spec, count};

/// In each case the job gives up all the capacity that it holds.
pub enum Stop {
    End(Ending),
    Suspend,
    /// It is pending until its volume is ready, or other jobs have succeeded.
    Await(Reason, String),
}

/// The job stops training for good.
pub struct Ending {
    pub phase: Phase,
    pub reason: Reason,
    pub message: String,
    /// The pod whose failure ends it.
    pub failure: Option<Box<Failure>>,
    /// Present if its inputs could not be fetched.
    pub fetch_error: Option<ErrorCode>,
}

impl Ending {
    pub fn new(phase: Phase, reason: Reason, message: impl Into<String>) -> Self {
        Self { phase, reason, message: message.into(), failure: None, fetch_error: None }
    }
}

impl From<Ending> for Stop {
    fn from(ending: Ending) -> Self {
        Self::End(ending)
    }
}

/// The words for a pending job that the autoscaler has not yet seen.
pub fn queued(spec: &Spec) -> (Reason, String) {
    (Reason::Queued, format!("waiting for capacity for {}", count(spec.sizes.min(), "trainer")))
}

pub fn check_halt(observed: &Observed) -> Result<(), Ending> {
    match observed.job.spec.halt || observed.is_halt_requested {
        true => Err(Ending::new(Phase::Halted, Reason::Halted, "it was halted")),
        false => Ok(()),
    }
}

/// The result of another controller's trainers is the job's, unless they belonged to an earlier job of the same name.
pub fn check_predecessor(observed: &Observed, history: &History) -> Result<(), Ending> {
    let (phase, reason, ended) = match observed.predecessor.filter(|_| history.inherited) {
        Some(Predecessor::Ended { succeeded: true, .. }) => (Phase::Succeeded, Reason::Completed, "finished"),
        Some(Predecessor::Ended { succeeded: false, .. }) => (Phase::Failed, Reason::FatalExit, "failed"),
        Some(Predecessor::Training(_) | Predecessor::Support(_)) | None => return Ok(()),
    };
    Err(Ending::new(phase, reason, format!("the trainers that the old operator started have {ended}")))
}
