//! Gets a job its volume and its inputs. Until it has them it holds no capacity.

use super::{
    transfer::{obstacle, take_result},
    volume::{choose, is_ready, lacks_volume},
};
use crate::lifecycle::{ActiveJob, Ending, Observed, Stop, exit, queued};
use crate::model::{
    Active, Code, DOWNLOAD, ErrorCode, FETCH_CONTAINER, Fault, Folder, History, Phase, Reason, Storage, Task,
    TransferResult, Volume, count,
};

/// The job's volume as it is now, and whether the job may go on to train.
pub fn prepare_volume(
    observed: &Observed,
    active: &Active,
    history: &History,
) -> (Option<Box<Volume>>, Result<(), Stop>) {
    let (job, settings, mut volume) = (observed.job, &observed.settings.storage, history.volume.clone());
    let Some(storage) = observed.storage().filter(|_| observed.problem().is_none()) else { return (volume, Ok(())) };
    if let Some(why) = settings.obstacle(storage).filter(|_| active.placement.is_empty()) {
        return (volume, Err(Stop::Await(Reason::SetupFailed, why.into())));
    }
    if lacks_volume(job) {
        match choose(job, storage, observed.pool, settings) {
            Ok(chosen) => volume = Some(chosen.into()),
            Err(why) => return (volume, Err(Stop::Await(Reason::TooLarge, why))),
        }
    } else if is_ready(&job.spec, volume.as_deref()) {
        return (volume, Ok(()));
    } else if let Some(shared) = &mut volume
        && let Some(result) = take_result(observed, shared, DOWNLOAD)
    {
        match check_fetch(result) {
            Ok(()) => shared.inputs = storage.inputs_revision.clone(),
            Err(ending) => return (volume, Err(ending.into())),
        }
    }
    // Pods are made from the stored status, so even a volume that has just become ready waits for the next pass.
    let (reason, message) = describe_wait(observed, storage, volume.as_deref());
    (volume, Err(Stop::Await(reason, message)))
}

fn describe_wait(observed: &Observed, storage: &Storage, volume: Option<&Volume>) -> (Reason, String) {
    if is_ready(&observed.job.spec, volume) {
        return queued(&observed.job.spec);
    }
    let claim = volume.map_or("", |volume| &volume.claim_name);
    let message = match storage.inputs.len() {
        0 => format!("getting claim {claim} ready"),
        inputs => format!("fetching {} onto claim {claim}, before it takes any capacity", count(inputs, "input")),
    };
    obstacle(observed, volume, DOWNLOAD).unwrap_or((Reason::Downloading, message))
}

pub fn check_code(observed: &Observed, active: &Active) -> Result<(), Stop> {
    let is_in_s3 = matches!(observed.job.spec.code.as_deref(), Some(Code::S3 { .. }));
    if is_in_s3 && observed.settings.storage.transfer_image.is_none() && active.placement.is_empty() {
        let why = "code in S3 needs the daemon's --transfer-image; ask an administrator";
        return Err(Stop::Await(Reason::SetupFailed, why.into()));
    }
    Ok(())
}

/// On scratch, each pod fetches the inputs in an init container.
pub fn check_scratch_fetch(job: &ActiveJob) -> Result<(), Ending> {
    let mut fetches =
        job.pods.placed().filter_map(|(_, pod)| exit(pod)).filter(|exit| exit.container == FETCH_CONTAINER);
    fetches.find_map(|exit| TransferResult::read(&exit.message)).map_or(Ok(()), check_fetch)
}

fn check_fetch(result: TransferResult) -> Result<(), Ending> {
    let TransferResult::Failed { task, folder, fault, message } = result else { return Ok(()) };
    let code = match (fault, task, folder) {
        (Fault::Credentials, ..) => ErrorCode::C103,
        (Fault::Archive, ..) => ErrorCode::C102,
        (_, Task::Check, _) => ErrorCode::S303,
        (_, _, Folder::Code) => ErrorCode::S301,
        _ => ErrorCode::S302,
    };
    Err(Ending { fetch_error: Some(code), ..Ending::new(Phase::Failed, Reason::DownloadFailed, message) })
}
