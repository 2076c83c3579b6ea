//! Jobs on scratch, whose transfers run inside their own pods. Such a pod may not go before its folders are stored.

use std::sync::Arc;

use crate::lifecycle::{
    Action, Observed, exit, failure::is_last_crash, has_started, manifests::has_volume, membership,
};
use crate::model::{History, JobState, Pod, Slot, TransferResult, Volume};

/// Its program has run, beside containers that can store what it left.
pub fn has_results(pod: &Pod) -> bool {
    let has_run = has_started(pod)
        && exit(pod).is_none_or(|exit| exit.container == membership(pod).container && exit.started.is_some());
    membership(pod).storing.is_some() && has_run
}

/// What its storing containers have come to, or else whose turn it is.
fn storing(pod: &Pod) -> Result<TransferResult, usize> {
    let messages = membership(pod).storing.iter().flat_map(|storing| &storing.messages);
    let said = messages.clone().flatten().find_map(|message| TransferResult::read(message));
    match (said, messages.into_iter().position(Option::is_none)) {
        (Some(result), _) => Ok(result),
        (None, Some(turn)) if !pod.ended && pod.deletion.is_none() => Err(turn),
        _ => Ok(TransferResult::lost(format!("pod {} stopped before they were stored", pod.name))),
    }
}

/// Whether the pod's folders are wanted now: it has finished, or the job has ended or is about to.
fn is_due(observed: &Observed, state: &JobState, history: &History, pod: &Pod) -> bool {
    let crash = state.active().and_then(|active| active.restart.as_ref()?.failure.as_ref());
    let is_ending = state.outcome().is_some() || crash.is_some_and(|crash| is_last_crash(observed, history, crash));
    let has_finished =
        history.completed.contains(&membership(pod).slot) && exit(pod).is_some_and(|exit| exit.code == Some(0));
    has_results(pod) && membership(pod).has_finalizer && (is_ending || has_finished)
}

fn is_unstored(observed: &Observed, state: &JobState, history: &History, pod: &Pod) -> bool {
    is_due(observed, state, history, pod) && !is_emptied(history, &membership(pod).slot)
}

fn is_emptied(history: &History, slot: &Slot) -> bool {
    history.volume.as_ref().is_some_and(|volume| volume.emptied.contains(slot))
}

/// The volume, with the slots whose folders have been stored and those whose folders are owed.
pub fn record_scratch(observed: &Observed, state: &JobState, history: &History) -> Option<Box<Volume>> {
    let (mut volume, has_ended) = (history.volume.clone()?, state.active().is_none());
    if !history.is_on_scratch() {
        return Some(volume);
    }
    for pod in observed.pods.iter().filter(|pod| is_due(observed, state, history, pod)) {
        if storing(pod) == Ok(TransferResult::Done) {
            volume.emptied.insert(membership(pod).slot.clone());
        }
        // A pod on a lost node is removed before the others have had their turn.
        if has_ended {
            volume.owed.insert(membership(pod).slot.clone());
        }
    }
    // The others will run again.
    volume.emptied.retain(|slot| has_ended || history.completed.contains(slot));
    Some(volume)
}

/// The first failure, or else success, once every pod has had its turn.
pub fn scratch_result(observed: &Observed, state: &JobState, history: &History) -> Option<TransferResult> {
    let unstored = observed.pods.iter().filter(|pod| is_unstored(observed, state, history, pod));
    let result = |pod: &Arc<Pod>| match observed.is_lost(pod) {
        true => Some(TransferResult::lost(format!("pod {} was lost with its node", pod.name))),
        false => storing(pod).ok(),
    };
    let mut results: Vec<_> = unstored.map(result).collect::<Option<_>>()?;
    let mut owed = history.completed.iter().chain(history.volume.iter().flat_map(|volume| volume.owed.iter()));
    let vanished = owed.find(|slot| has_volume(&observed.job.spec, &slot.role) && !is_emptied(history, slot));
    results
        .extend(vanished.map(|slot| TransferResult::lost(format!("the pod of {slot} went before they were stored"))));
    Some(results.into_iter().find(|result| *result != TransferResult::Done).unwrap_or(TransferResult::Done))
}

/// In place of removing a pod whose folders are wanted, has them stored. That also stops its trainer.
pub fn spare_unstored(
    observed: &Observed,
    state: &JobState,
    history: &History,
    mut actions: Vec<Action>,
) -> Vec<Action> {
    let is_spared = |pod: &Pod| {
        let is_awaited = state.finished().is_none() || (!pod.ended && pod.deletion.is_none());
        is_unstored(observed, state, history, pod) && is_awaited && !observed.is_lost(pod)
    };
    let mut turns = Vec::new();
    actions.retain(|action| match action {
        Action::RemoveFinalizer(pod) => !is_spared(pod),
        Action::Delete(pod) if is_spared(pod) => {
            let told = membership(pod).storing.as_ref().and_then(|storing| storing.turn);
            let turn = storing(pod).err().filter(|turn| told != Some(*turn));
            turns.extend(turn.map(|turn| Action::GiveTurn(pod.clone(), turn)));
            false
        }
        Action::Delete(_) | Action::ForceDelete(_) | Action::AddFinalizer(_) | Action::GiveTurn(..) => true,
        Action::Instruct { .. } => true,
        Action::CreatePod(_) | Action::CreatePlaceholder(_) | Action::CreateTransfer(_) | Action::Do(_) => true,
        Action::CreateNetworkPolicy | Action::CreateService(_) | Action::DeleteService | Action::DeleteJob => true,
    });
    [actions, turns].concat()
}
