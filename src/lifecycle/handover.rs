//! Takes a job over from the controller that started it, without running anything twice or side by side.

use super::{Observed, Reconciler};
use crate::model::{Phase, Reason};

/// What the old operator's objects say of a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Predecessor {
    /// Its trainers run or will, as the text says.
    Training(String),
    /// Its trainers have ended. The text, if any, names the supporting pods that still run.
    Ended { succeeded: bool, support: Option<String> },
    /// Only supporting pods are left, which new trainers would mistake for their own.
    Support(String),
}

impl<'a> Observed<'a> {
    /// Why the job may have no new pods, if the old operator's are in the way.
    pub(super) fn held_for_handover(&self) -> Option<&'a str> {
        match self.predecessor? {
            Predecessor::Training(why) | Predecessor::Support(why) => Some(why),
            Predecessor::Ended { support, .. } => support.as_deref(),
        }
    }
}

impl Reconciler<'_> {
    /// The old trainers' result is the job's, unless they belonged to an earlier job of the same name.
    pub(super) fn take_over(&mut self) {
        match self.seen.predecessor.filter(|_| self.status.inherited) {
            Some(Predecessor::Ended { succeeded: true, .. }) => {
                self.end(
                    Phase::Succeeded,
                    Reason::Completed,
                    "the trainers that the old operator started have finished".into(),
                );
            }
            Some(Predecessor::Ended { succeeded: false, .. }) => {
                self.end(
                    Phase::Failed,
                    Reason::FatalExit,
                    "the trainers that the old operator started have failed".into(),
                );
            }
            _ => {}
        }
    }
}
