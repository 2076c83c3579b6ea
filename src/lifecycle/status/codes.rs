//! The stage and the error code, which follow from the rest of a status.

use super::{Reconciler, roster::membership, volume::lacks_volume};
use crate::model::{ErrorCode, FETCH_CONTAINER, Phase, Reason, Slot, Stage};

impl Reconciler<'_> {
    pub(super) fn stage(&self) -> Option<Stage> {
        let (job, status) = (self.seen.job, &self.status);
        let is_fetching = || {
            self.is_on_scratch()
                && status.trainers.running == 0
                && self.seen.pods.iter().any(|pod| membership(pod).is_initialising)
        };
        match status.phase {
            _ if self.storage().is_none() => None,
            Phase::Storing => Some(Stage::Storing),
            Phase::Pending if status.volume.is_some() && !lacks_volume(job) && !super::is_provided(job, status) => {
                Some(Stage::Downloading)
            }
            Phase::Pending if status.reason == Reason::Downloading => Some(Stage::Downloading),
            Phase::Creating if is_fetching() => Some(Stage::Downloading),
            Phase::Creating if status.first_run_time.is_none() => None,
            phase => phase.is_active().then_some(Stage::Processing),
        }
    }

    pub(super) fn error_code(&self) -> Option<ErrorCode> {
        Some(match self.status.reason {
            // A job that runs out of time while it cannot start keeps the code that says why.
            Reason::DownloadFailed | Reason::StoreFailed | Reason::DeadlineExceeded | Reason::Unknown(_) => {
                return self.status.error_code;
            }
            Reason::Unschedulable | Reason::NoMatchingNode => ErrorCode::S100,
            Reason::CreateRefused | Reason::SetupFailed => ErrorCode::S101,
            Reason::ImagePullFailed => ErrorCode::S103,
            Reason::InvalidSpec => ErrorCode::C101,
            Reason::TooLarge => ErrorCode::C104,
            Reason::RestartLimitExceeded | Reason::FatalExit => {
                let failure = self.status.last_failure.as_ref()?;
                let slot = Slot { role: failure.role.as_str().into(), index: failure.index };
                match failure.exit_code {
                    _ if failure.container == FETCH_CONTAINER => ErrorCode::S302,
                    _ if !slot.is_trainer() && !self.seen.job.spec.is_leader(&slot) => ErrorCode::S102,
                    None if failure.reason != "Stalled" => ErrorCode::S104,
                    _ => ErrorCode::C201,
                }
            }
            _ => return None,
        })
    }
}
