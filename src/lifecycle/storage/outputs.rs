//! Takes a job whose training has ended on to its final phase, by way of storing its outputs.

use super::{
    scratch::{has_results, scratch_result},
    transfer::{obstacle, take_result},
};
use crate::lifecycle::Observed;
use crate::model::{
    ErrorCode, Fault, Finished, Folder, History, JobState, Outcome, Phase, Reason, TransferResult, UPLOAD, Volume,
    VolumeState,
};

/// Whether the job has anything to store before it finishes.
pub fn has_outputs(observed: &Observed, history: &History) -> bool {
    let has_trained = match history.is_on_scratch() {
        true => !history.completed.is_empty() || observed.pods.iter().any(|pod| has_results(pod)),
        false => history.volume.as_ref().is_some_and(|volume| volume.state == VolumeState::Used),
    };
    // A spec that cannot be read may have had some.
    has_trained && observed.storage().map_or(observed.problem().is_some(), |storage| !storage.outputs.is_empty())
}

/// The next state and volume of a job that is storing, or that is to try again because it was edited.
pub fn store_outputs(
    observed: &Observed,
    state: &JobState,
    history: &History,
) -> Option<(JobState, Option<Box<Volume>>)> {
    let (job, mut volume) = (observed.job, history.volume.clone());
    let is_edited = job.status.observed_generation != job.generation;
    let training = match state {
        JobState::Storing(training) => training.clone(),
        JobState::Finished(finished) if is_edited && history.stored() == Some(false) && !history.is_on_scratch() => {
            volume.iter_mut().for_each(|volume| (volume.stored, volume.deaths) = (None, 0));
            finished.training.clone()?
        }
        JobState::Active(_) | JobState::Suspended | JobState::Finished(_) => return None,
    };
    let mut result = Outcome { time: observed.now, ..training.clone() };
    // An edit may have taken the outputs away.
    if observed.storage().is_some_and(|storage| !storage.outputs.is_empty()) || observed.problem().is_some() {
        let transfer = match history.is_on_scratch() {
            true => scratch_result(observed, state, history),
            false => volume.as_mut().and_then(|volume| take_result(observed, volume, UPLOAD)),
        };
        let Some(transfer) = transfer else { return Some((JobState::Storing(training), volume)) };
        let is_stored = transfer == TransferResult::Done;
        let is_spent = is_stored && observed.storage().is_some_and(|storage| storage.stores(Folder::Results));
        volume.iter_mut().for_each(|volume| (volume.stored, volume.spent) = (Some(is_stored), is_spent));
        result = after_transfer(result, transfer, history);
    }
    Some((JobState::Finished(Finished { result, training: Some(training), failed_to_fetch: false }), volume))
}

fn after_transfer(training: Outcome, transfer: TransferResult, history: &History) -> Outcome {
    let TransferResult::Failed { message: why, fault, .. } = transfer else {
        return Outcome { message: format!("{}; its outputs are stored", training.message), ..training };
    };
    let rest = match history.volume.as_deref().filter(|_| !history.is_on_scratch()) {
        Some(Volume { sub_path, claim_name, .. }) => {
            format!("They stay in {sub_path} on claim {claim_name}, and an edit of the job tries again")
        }
        None => "Its pods that still have them stay, and keep their GPUs, until the job is deleted".into(),
    };
    let code = match (fault, training.phase) {
        (Fault::Credentials, _) => ErrorCode::C103,
        (_, Phase::Succeeded) => ErrorCode::S303,
        (_, Phase::Halted) => ErrorCode::S305,
        _ => ErrorCode::S304,
    };
    let message = format!("its outputs are not stored: {why}. {rest}. Before that: {}", training.message);
    Outcome { phase: Phase::Failed, reason: Reason::StoreFailed, message, error_code: Some(code), ..training }
}

pub fn describe_storing(observed: &Observed, training: &Outcome, history: &History) -> (Reason, String) {
    let (reason, what) = obstacle(observed, history.volume.as_deref(), UPLOAD)
        .unwrap_or((Reason::Storing, "storing its outputs".into()));
    (reason, format!("{}; {what}", training.message))
}
