//! The stage and the error code, which say again in FfDL's terms what the rest of a status says.

use crate::lifecycle::{Observed, has_inputs, lacks_volume, membership};
use crate::model::{ErrorCode, FETCH_CONTAINER, Failure, Origin, Phase, Reason, Slot, Spec, Stage, Status};

pub fn stage(observed: &Observed, status: &Status) -> Option<Stage> {
    let (job, origin) = (observed.job, status.volume.as_ref().map(|volume| volume.origin));
    let lacks_inputs = origin.is_some() && !lacks_volume(job) && !has_inputs(job, status);
    let pods_fetch = origin == Some(Origin::Scratch)
        && status.trainers.running == 0
        && observed.pods.iter().any(|pod| membership(pod).is_initialising);
    observed.storage().and(match status.phase {
        Phase::Pending => (lacks_inputs || status.reason == Reason::Downloading).then_some(Stage::Downloading),
        Phase::Creating if pods_fetch => Some(Stage::Downloading),
        Phase::Creating if status.first_run_time.is_none() => None,
        Phase::Creating | Phase::Running | Phase::Scaling => Some(Stage::Processing),
        Phase::Storing => Some(Stage::Storing),
        Phase::Suspended | Phase::Succeeded | Phase::Failed | Phase::Halted => None,
    })
}

pub fn error_code(observed: &Observed, status: &Status) -> Option<ErrorCode> {
    Some(match status.reason {
        // A job that runs out of time while it cannot start keeps the code that says why.
        Reason::DownloadFailed | Reason::StoreFailed | Reason::DeadlineExceeded | Reason::Unknown(_) => {
            return status.error_code;
        }
        Reason::Unschedulable | Reason::NoMatchingNode => ErrorCode::S100,
        Reason::CreateRefused | Reason::SetupFailed => ErrorCode::S101,
        Reason::ImagePullFailed => ErrorCode::S103,
        Reason::InvalidSpec => ErrorCode::C101,
        Reason::TooLarge => ErrorCode::C104,
        Reason::RestartLimitExceeded | Reason::FatalExit => {
            failure_code(&observed.job.spec, status.last_failure.as_ref()?)
        }
        _ => return None,
    })
}

fn failure_code(spec: &Spec, failure: &Failure) -> ErrorCode {
    let slot = Slot { role: failure.role.as_str().into(), index: failure.index };
    match failure.exit_code {
        _ if failure.container == FETCH_CONTAINER => ErrorCode::S302,
        _ if !slot.is_trainer() && !spec.is_leader(&slot) => ErrorCode::S102,
        None if failure.reason != Failure::STALLED => ErrorCode::S104,
        _ => ErrorCode::C201,
    }
}
