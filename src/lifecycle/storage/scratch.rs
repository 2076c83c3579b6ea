//! Jobs on scratch, whose transfers run inside their own pods. Such a pod may not go before its folders are stored.

use std::sync::Arc;

use super::{
    Action, Reconciler,
    roster::{exit, has_started, is_lost, membership},
    stages::lost,
};
use crate::model::{ExitAction, FETCH_CONTAINER, Pod, Slot, TransferResult};

/// Its program has run, beside containers that can store what it left.
pub(super) fn has_results(pod: &Pod) -> bool {
    let has_run = has_started(pod)
        && exit(pod).is_none_or(|exit| exit.container == membership(pod).container && exit.started.is_some());
    membership(pod).storing.is_some() && has_run
}

/// What its storing containers have come to, or else whose turn it is.
fn storing(pod: &Pod) -> Result<TransferResult, usize> {
    let messages = membership(pod).storing.iter().flat_map(|storing| &storing.messages);
    let said = messages.clone().flatten().find_map(|message| TransferResult::read(message));
    match (said, messages.into_iter().position(Option::is_none)) {
        (Some(verdict), _) => Ok(verdict),
        (None, Some(turn)) if !pod.ended && pod.deletion.is_none() => Err(turn),
        _ => Ok(lost(format!("pod {} stopped before they were stored", pod.name))),
    }
}

impl Reconciler<'_> {
    pub(super) fn record_scratch(&mut self) {
        if !self.is_on_scratch() {
            return;
        }
        let due: Vec<_> = self.seen.pods.iter().filter(|pod| self.is_due(pod)).collect();
        let emptied = due.iter().filter(|pod| storing(pod) == Ok(TransferResult::Done));
        let (is_training, completed) = (!self.has_ended(), self.status.completed.clone());
        if let Some(volume) = &mut self.status.volume {
            emptied.for_each(|pod| volume.emptied.insert(membership(pod).slot.clone()));
            // A pod on a lost node is removed before the others have had their turn.
            due.iter().filter(|_| !is_training).for_each(|pod| volume.owed.insert(membership(pod).slot.clone()));
            // The others will run again.
            volume.emptied.retain(|slot| !is_training || completed.contains(slot));
        }
    }

    pub(super) fn notice_failed_fetch(&mut self) {
        let exits = self.roster().placed().filter_map(|(_, pod)| exit(pod)).collect::<Vec<_>>();
        let said = exits
            .into_iter()
            .filter(|exit| exit.container == FETCH_CONTAINER)
            .find_map(|exit| TransferResult::read(&exit.message));
        said.map(|failure| self.fail_to_fetch(failure));
    }

    /// Whether the pod's folders are wanted now: it has finished, or the job has ended or is about to.
    fn is_due(&self, pod: &Pod) -> bool {
        let failure = self.status.restart.as_ref().and_then(|restart| restart.failure.as_ref());
        let is_last_crash = failure.is_some_and(|failure| {
            let action = self.seen.job.spec.role(&failure.role).map(|role| role.action_on(failure.exit_code));
            self.status.restarts >= self.restart_limit() || action == Some(ExitAction::Fail)
        });
        let has_finished =
            self.status.completed.contains(&membership(pod).slot) && exit(pod).is_some_and(|exit| exit.code == Some(0));
        has_results(pod)
            && membership(pod).has_finalizer
            && (self.status.outcome.is_some() || is_last_crash || has_finished)
    }

    fn is_emptied(&self, slot: &Slot) -> bool {
        self.status.volume.as_ref().is_some_and(|volume| volume.emptied.contains(slot))
    }

    /// The first failure, once every pod has had its turn.
    pub(super) fn scratch_verdict(&self) -> Option<TransferResult> {
        let mut verdicts = Vec::new();
        for pod in self.seen.pods.iter().filter(|pod| self.is_due(pod) && !self.is_emptied(&membership(pod).slot)) {
            verdicts.push(match is_lost(pod, self.seen.lost_nodes) {
                true => lost(format!("pod {} was lost with its node", pod.name)),
                false => storing(pod).ok()?,
            });
        }
        let has_folders = |slot: &&Slot| super::mounts::has_volume(&self.seen.job.spec, &slot.role);
        let owed = self.status.volume.iter().flat_map(|volume| volume.owed.iter());
        let vanished = self.status.completed.iter().chain(owed).filter(has_folders).find(|slot| !self.is_emptied(slot));
        verdicts.extend(vanished.map(|slot| lost(format!("the pod of {slot} went before they were stored"))));
        Some(verdicts.into_iter().find(|verdict| *verdict != TransferResult::Done).unwrap_or(TransferResult::Done))
    }

    /// In place of removing a pod whose folders are wanted, has them stored. That also stops its trainer.
    pub(super) fn spare_results(&self, actions: &mut Vec<Action>) {
        let is_spared = |pod: &Arc<Pod>| {
            let is_awaited = self.status.completion_time.is_none() || (!pod.ended && pod.deletion.is_none());
            self.is_due(pod)
                && !self.is_emptied(&membership(pod).slot)
                && is_awaited
                && !is_lost(pod, self.seen.lost_nodes)
        };
        let mut turns = Vec::new();
        actions.retain(|action| match action {
            Action::RemoveFinalizer(pod) | Action::Delete(pod) if is_spared(pod) => {
                let told = membership(pod).storing.as_ref().and_then(|storing| storing.turn);
                let turn = storing(pod).err().filter(|turn| told != Some(*turn) && matches!(action, Action::Delete(_)));
                turns.extend(turn.map(|turn| Action::GiveTurn(pod.clone(), turn)));
                false
            }
            _ => true,
        });
        actions.append(&mut turns);
    }
}
