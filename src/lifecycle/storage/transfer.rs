//! The stages around the training: fetching a job's inputs, and storing its outputs before it is called ended.
//!
//! On a shared volume each is a pod of its own, which holds no GPU. Its number is in the status, and goes up when its result
//! is recorded there, so no result counts twice.

use std::{sync::Arc, time::Duration};

use super::{
    Action, Reconciler, clear_away,
    roster::{exit, is_lost, membership},
    volume::{choose, is_provided},
};
use crate::model::{
    Blocker, DOWNLOAD, ErrorCode, Fault, Folder, Outcome, Phase, Pod, Reason, RunState, Slot, Task, TimeExt,
    TransferResult, UPLOAD, VolumeState, count,
};

const MOST_DEATHS: u32 = 5;
/// How long a download may go unscheduled before that is news. A new claim takes a moment to bind.
const BINDING: Duration = Duration::from_secs(10);

impl<'a> Reconciler<'a> {
    /// Gets the job its volume and its inputs, and says whether it has them. Until then it holds no room.
    pub(super) fn provide(&mut self) -> bool {
        let (job, policy) = (self.seen.job, &self.seen.policy.storage);
        let Some(storage) = self.storage().filter(|_| self.problem().is_none()) else { return true };
        if let Some(why) = policy.obstacle(storage).filter(|_| self.status.placement.is_empty()) {
            return self.hold(Reason::SetupFailed, why.into());
        }
        if super::lacks_volume(job) {
            match choose(job, storage, self.seen.pool, policy) {
                Ok(volume) => self.status.volume = Some(volume.into()),
                Err(why) => return self.hold(Reason::TooLarge, why),
            }
            // Pods are made from the stored status, so they wait for the next step.
            self.hold(Reason::Queued, "its volume has been chosen".into());
        } else if !is_provided(job, &self.status) {
            match self.verdict(DOWNLOAD) {
                Some(TransferResult::Done) => {
                    self.status.volume.iter_mut().for_each(|volume| volume.inputs = storage.inputs_revision.clone())
                }
                Some(failure) => return self.fail_to_fetch(failure),
                None => {}
            }
        } else {
            return true;
        }
        let (reason, message) = match is_provided(job, &self.status) {
            true => (Reason::Queued, format!("waiting for room for {}", count(job.spec.sizes.min(), "trainer"))),
            false => self.transfer_obstacle(DOWNLOAD).unwrap_or((Reason::Downloading, self.fetching())),
        };
        self.hold(reason, message)
    }

    fn fetching(&self) -> String {
        let claim = self.status.volume.as_ref().map_or("", |volume| &volume.claim_name);
        match self.storage().map_or(0, |storage| storage.inputs.len()) {
            0 => format!("getting claim {claim} ready"),
            inputs => format!("fetching {} onto claim {claim}, before it takes any room", count(inputs, "input")),
        }
    }

    fn hold(&mut self, reason: Reason, message: String) -> bool {
        if !self.status.placement.is_empty() {
            self.start_afresh();
        }
        self.give_up_room(Phase::Pending, reason, message);
        false
    }

    pub(super) fn fail_to_fetch(&mut self, verdict: TransferResult) -> bool {
        if let TransferResult::Failed { task, folder, fault, message } = verdict {
            self.status.error_code = Some(match (fault, task, folder) {
                (Fault::Credentials, ..) => ErrorCode::C103,
                (Fault::Archive, ..) => ErrorCode::C102,
                (_, Task::Check, _) => ErrorCode::S303,
                (_, _, Folder::Code) => ErrorCode::S301,
                _ => ErrorCode::S302,
            });
            self.end(Phase::Failed, Reason::DownloadFailed, message);
        }
        false
    }

    /// Whether the job has anything to store before it may be called ended.
    pub(super) fn has_outputs(&self) -> bool {
        let has_trained = match self.is_on_scratch() {
            true => {
                !self.status.completed.is_empty() || self.seen.pods.iter().any(|pod| super::scratch::has_results(pod))
            }
            false => self.status.volume.as_ref().is_some_and(|volume| volume.state == VolumeState::Used),
        };
        // A spec that cannot be read may have had some.
        has_trained && self.storage().map_or(self.problem().is_some(), |storage| !storage.outputs.is_empty())
    }

    /// Takes a job whose training has ended on to its final phase.
    pub(super) fn store(&mut self) {
        let Some(Outcome { phase, reason, message, error_code, .. }) = self.status.outcome.as_deref().cloned() else {
            return;
        };
        let is_edited = self.status.observed_generation != self.seen.job.generation;
        if self.has_failed_to_store() && is_edited && !self.is_on_scratch() {
            self.status.completion_time = None;
            self.status.volume.iter_mut().for_each(|volume| (volume.stored, volume.deaths) = (None, 0));
        }
        if self.status.completion_time.is_some() {
            return;
        }
        let has_none = self.storage().is_none_or(|storage| storage.outputs.is_empty()) && self.problem().is_none();
        let verdict = match () {
            () if has_none => Some(TransferResult::Done),
            () if self.is_on_scratch() => self.scratch_verdict(),
            () => self.verdict(UPLOAD),
        };
        let (stored, status) =
            (verdict.as_ref().map(|verdict| *verdict == TransferResult::Done).filter(|_| !has_none), &self.status);
        let (words, code) = match verdict {
            None => {
                let (reason, what) =
                    self.transfer_obstacle(UPLOAD).unwrap_or((Reason::Storing, "storing its outputs".into()));
                ((Phase::Storing, reason, format!("{message}; {what}")), None)
            }
            Some(TransferResult::Done) if has_none => ((phase, reason, message), error_code),
            Some(TransferResult::Done) => ((phase, reason, format!("{message}; its outputs are stored")), error_code),
            Some(TransferResult::Failed { message: why, fault, .. }) => {
                let rest = match status.volume.as_ref().filter(|_| !self.is_on_scratch()) {
                    Some(volume) => format!(
                        "They stay in {} on claim {}, and an edit of the job tries again",
                        volume.sub_path, volume.claim_name
                    ),
                    None => "Its pods that still have them stay, and keep their GPUs, until the job is deleted".into(),
                };
                let code = match (fault, phase) {
                    (Fault::Credentials, _) => ErrorCode::C103,
                    (_, Phase::Succeeded) => ErrorCode::S303,
                    (_, Phase::Halted) => ErrorCode::S305,
                    _ => ErrorCode::S304,
                };
                (
                    (
                        Phase::Failed,
                        Reason::StoreFailed,
                        format!("its outputs are not stored: {why}. {rest}. Before that: {message}"),
                    ),
                    Some(code),
                )
            }
        };
        let is_spent = stored == Some(true) && self.storage().is_some_and(|storage| storage.stores(Folder::Results));
        let status = &mut self.status;
        status.volume.iter_mut().for_each(|volume| (volume.stored, volume.spent) = (stored, is_spent));
        status.completion_time = (words.0 != Phase::Storing).then_some(self.seen.now);
        ((status.phase, status.reason, status.message), status.error_code) = (words, code);
    }

    pub(super) fn has_failed_to_store(&self) -> bool {
        self.status.volume.as_ref().is_some_and(|volume| volume.stored == Some(false))
    }

    /// The transfer pod that the status calls for.
    fn wanted_transfer(&self) -> Option<Slot> {
        let (job, status) = (self.seen.job, &self.status);
        let volume =
            status.volume.as_ref().filter(|volume| volume.state >= VolumeState::Ready && !self.is_on_scratch())?;
        let role = match status.phase {
            Phase::Storing => UPLOAD,
            Phase::Pending if !is_provided(job, status) && self.problem().is_none() => DOWNLOAD,
            _ => return None,
        };
        Some(Slot { role: role.into(), index: volume.transfer })
    }

    fn transfer(&self, role: &str) -> Option<&'a Arc<Pod>> {
        let slot = Slot { role: role.into(), index: self.status.volume.as_ref()?.transfer };
        self.seen.transfers.iter().find(|pod| membership(pod).slot == slot)
    }

    /// How the awaited transfer has ended. One that was interrupted or outdated is only replaced.
    fn verdict(&mut self, role: &str) -> Option<TransferResult> {
        let pod = self.transfer(role)?;
        let is_outdated = membership(pod).revision != self.seen.job.spec.revision;
        let is_interrupted = pod.deletion.is_some() || is_lost(pod, self.seen.lost_nodes);
        if exit(pod).is_none() && !is_interrupted && !is_outdated {
            return None;
        }
        let said = exit(pod).and_then(|exit| TransferResult::read(&exit.message)).filter(|_| !is_outdated);
        let volume = self.status.volume.as_mut()?;
        volume.transfer = volume.transfer.saturating_add(1);
        let has_died = said.is_none() && !is_interrupted && !is_outdated;
        volume.deaths = if said.is_some() { 0 } else { volume.deaths.saturating_add(has_died.into()) };
        let last = exit(pod).filter(|_| has_died && volume.deaths >= MOST_DEATHS);
        said.or(last.map(|exit| {
            let how = exit.code.map(|code| format!("code {code}, ")).unwrap_or_default();
            lost(format!("the transfer died {MOST_DEATHS} times in a row ({how}{}) {}", exit.reason, exit.message))
        }))
    }

    fn transfer_obstacle(&self, role: &str) -> Option<(Reason, String)> {
        if let Some(problem) = self.problem().filter(|_| self.storage().is_none()) {
            return Some((Reason::InvalidSpec, problem.into()));
        } else if let Some(refusal) = self.seen.refusal {
            return Some((refusal.reason(), refusal.message.clone()));
        } else if self.seen.policy.storage.transfer_image.is_none() && role == UPLOAD && !self.is_on_scratch() {
            return Some((Reason::SetupFailed, "storing needs the daemon's --transfer-image".into()));
        }
        let pod = self.transfer(role)?;
        let (reason, why) = match (&membership(pod).state, &pod.unschedulable) {
            (RunState::Waiting(Some(Blocker::Image(why))), _) => (Reason::ImagePullFailed, why.as_str()),
            (_, Some(why)) if self.seen.now.since(pod.created) >= BINDING => {
                (Reason::Unschedulable, why.message.as_str())
            }
            _ => (Reason::SetupFailed, self.blocker(pod)?),
        };
        let unbound = self.status.volume.as_ref().filter(|_| why.contains("unbound")).map(|volume| {
            format!(
                "a claim is not bound (see `kubectl describe pvc {}`; a new one needs a storage.className or \
                 --storage-class that offers its access mode), so ",
                volume.claim_name
            )
        });
        Some((reason, format!("{}its transfer (pod {}) cannot start: {why}", unbound.unwrap_or_default(), pod.name)))
    }

    pub(super) fn transfer_actions(&self) -> Vec<Action> {
        let (seen, wanted) = (self.seen, self.wanted_transfer());
        let (current, spent): (Vec<_>, Vec<_>) =
            seen.transfers.iter().partition(|pod| wanted.as_ref() == Some(&membership(pod).slot));
        // Nothing else may write to the volume meanwhile.
        let is_still = seen.pods.iter().chain(seen.transfers).all(|pod| self.has_stopped(pod));
        let can_make =
            current.is_empty() && is_still && self.storage().is_some() && seen.policy.storage.transfer_image.is_some();
        let removals = spent.into_iter().flat_map(|pod| clear_away(pod, seen.lost_nodes, seen.now));
        removals.chain(wanted.filter(|_| can_make).map(Action::CreateTransfer)).collect()
    }
}

/// The verdict for a transfer that left none.
pub(super) fn lost(message: String) -> TransferResult {
    TransferResult::Failed {
        task: Task::Store,
        folder: Folder::Results,
        fault: Fault::Other,
        message: message.trim_end().into(),
    }
}
