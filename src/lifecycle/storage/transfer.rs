//! The pods that fill and empty a shared volume. They hold no GPU.
//!
//! The number of the awaited one is in the status, and goes up when its result is recorded there, so no result counts twice.

use std::{sync::Arc, time::Duration};

use super::volume::is_ready;
use crate::lifecycle::{Action, Observed, exit, membership, remove_pod};
use crate::model::{
    Blocker, DOWNLOAD, History, JobState, Origin, Phase, Pod, Reason, RunState, Slot, TimeExt, TransferResult, UPLOAD,
    Volume, VolumeState,
};

const MOST_DEATHS: u32 = 5;
/// How long a download may go unscheduled before that is news. A new claim takes a moment to bind.
const BINDING: Duration = Duration::from_secs(10);

fn awaited<'a>(observed: &Observed<'a>, volume: &Volume, role: &str) -> Option<&'a Arc<Pod>> {
    observed.transfers.iter().find(|pod| membership(pod).slot == Slot { role: role.into(), index: volume.transfer })
}

/// How the awaited transfer has ended, which is recorded in `volume`. One that was interrupted or outdated is only replaced.
pub fn take_result(observed: &Observed, volume: &mut Volume, role: &str) -> Option<TransferResult> {
    let pod = awaited(observed, volume, role)?;
    let is_outdated = membership(pod).revision != observed.job.spec.revision;
    let is_interrupted = pod.deletion.is_some() || observed.is_lost(pod);
    if exit(pod).is_none() && !is_interrupted && !is_outdated {
        return None;
    }
    let said = exit(pod).and_then(|exit| TransferResult::read(&exit.message)).filter(|_| !is_outdated);
    volume.transfer = volume.transfer.saturating_add(1);
    let has_died = said.is_none() && !is_interrupted && !is_outdated;
    volume.deaths = if said.is_some() { 0 } else { volume.deaths.saturating_add(has_died.into()) };
    let last = exit(pod).filter(|_| has_died && volume.deaths >= MOST_DEATHS);
    said.or(last.map(|exit| {
        let how = exit.code.map(|code| format!("code {code}, ")).unwrap_or_default();
        TransferResult::lost(format!(
            "the transfer died {MOST_DEATHS} times in a row ({how}{}) {}",
            exit.reason, exit.message
        ))
    }))
}

/// What keeps the awaited transfer from starting.
pub fn obstacle(observed: &Observed, volume: Option<&Volume>, role: &str) -> Option<(Reason, String)> {
    let is_on_scratch = volume.is_some_and(|volume| volume.origin == Origin::Scratch);
    if let Some(problem) = observed.problem().filter(|_| observed.storage().is_none()) {
        return Some((Reason::InvalidSpec, problem.into()));
    } else if let Some(create_error) = observed.create_error {
        return Some((create_error.reason(), create_error.message.clone()));
    } else if observed.settings.storage.transfer_image.is_none() && role == UPLOAD && !is_on_scratch {
        return Some((Reason::SetupFailed, "storing needs the daemon's --transfer-image".into()));
    }
    let pod = awaited(observed, volume?, role)?;
    let (reason, why) = match (&membership(pod).state, &pod.unschedulable) {
        (RunState::Waiting(Some(Blocker::Image(why))), _) => (Reason::ImagePullFailed, why.as_str()),
        (_, Some(why)) if observed.now.since(pod.created) >= BINDING && observed.blocker(pod).is_none() => {
            (Reason::Unschedulable, why.message.as_str())
        }
        _ => (Reason::SetupFailed, observed.blocker(pod)?),
    };
    let unbound = volume.filter(|_| why.contains("unbound") || why.contains("has no volume")).map(|volume| {
        format!(
            "a claim is not bound (see `kubectl describe pvc {}`; a new one needs a storage.className or \
                 --storage-class that offers its access mode), so ",
            volume.claim_name
        )
    });
    Some((reason, format!("{}its transfer (pod {}) cannot start: {why}", unbound.unwrap_or_default(), pod.name)))
}

pub fn transfer_actions(observed: &Observed, state: &JobState, history: &History) -> Vec<Action> {
    let wanted = wanted(observed, state, history);
    let (current, spent): (Vec<_>, Vec<_>) =
        observed.transfers.iter().partition(|pod| wanted.as_ref() == Some(&membership(pod).slot));
    // Nothing else may write to the volume meanwhile.
    let is_still = observed.pods.iter().chain(observed.transfers).all(|pod| observed.has_stopped(pod));
    let has_image = observed.settings.storage.transfer_image.is_some();
    let can_make = current.is_empty() && is_still && observed.storage().is_some() && has_image;
    let removals = spent.into_iter().flat_map(|pod| remove_pod(pod, observed.lost_nodes, observed.now));
    removals.chain(wanted.filter(|_| can_make).map(Action::CreateTransfer)).collect()
}

fn wanted(observed: &Observed, state: &JobState, history: &History) -> Option<Slot> {
    let volume =
        history.volume.as_ref().filter(|volume| volume.state >= VolumeState::Ready && !history.is_on_scratch())?;
    let lacks_inputs = !is_ready(&observed.job.spec, Some(volume)) && observed.problem().is_none();
    let role = match state {
        JobState::Active(active) if active.phase == Phase::Pending && lacks_inputs => DOWNLOAD,
        JobState::Storing(_) => UPLOAD,
        JobState::Active(_) | JobState::Suspended | JobState::Finished(_) => return None,
    };
    Some(Slot { role: role.into(), index: volume.transfer })
}
