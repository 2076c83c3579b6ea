//! Starts an attempt in the slots that lack it, by making a pod or by telling the one that is there.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use crate::lifecycle::{
    Action, ActiveJob, NewPod, is_running,
    manifests::instruction,
    membership,
    resize::is_staging,
    runtime, supervision,
    supervisor::{self, Kept},
    unfinished,
};
use crate::model::{Pod, Slot, TimeExt};
use crate::supervisor::protocol::Order;

/// Each may list every peer. Their writes bring on the next pass, which tells the rest.
const INSTRUCTIONS_PER_PASS: usize = 128;
/// How long the pods that are there wait for a new pod of rank 0 to get its address.
const ADDRESS_PATIENCE: Duration = Duration::from_secs(8);

/// The instructions for the pods that are there, and the pods to make.
pub fn start(job: &ActiveJob, kept: &Kept) -> (Vec<Action>, Vec<NewPod>) {
    let pod_in = |slot: &Slot| kept.get(slot).or(job.pods.current.get(slot)).copied();
    let (told, new_pods): (Vec<_>, _) =
        open_slots(job, kept).into_iter().partition(|open| pod_in(&open.slot).is_some());
    // Until then DNS would answer with the address of the pod that it replaces, or with none, and cache that.
    let first_rank = pod_in(&job.spec.first_rank())
        .filter(|pod| !membership(pod).address.is_empty() || job.observed.now.since(pod.created) >= ADDRESS_PATIENCE);
    let tell = |open: &NewPod| {
        let instruction = instruction(job.observed.job, open, &membership(first_rank?).address, job.observed.now);
        Some(Action::Instruct { pod: pod_in(&open.slot)?.clone(), size: open.size, instruction: instruction.into() })
    };
    (told.iter().take(INSTRUCTIONS_PER_PASS).filter_map(tell).collect(), new_pods)
}

/// The slots in which an attempt is to start or to stand by now.
fn open_slots(job: &ActiveJob, kept: &Kept) -> Vec<NewPod> {
    let ActiveJob { observed, spec, state, history, ref pods, .. } = *job;
    let has_capacity = job.target.map_or(job.is_finishing(), |target| {
        target.clear && unfinished(spec, &history.completed, &target.placement) == state.placement
    });
    if !has_capacity || observed.problem().is_some() || state.restart.is_some() || history.revision != spec.revision {
        return Vec::new();
    }
    let is_empty = |slot: &Slot| {
        let waits = |pod: &&Arc<Pod>| supervision(pod).is_some_and(|supervision| supervision.order == Order::Wait);
        pods.current.get(slot).is_none_or(waits)
            && !pods.standby.contains_key(slot)
            && !history.completed.contains(slot)
    };
    let empty: Vec<_> = state.placement.iter().filter(|(slot, _)| is_empty(slot)).collect();
    let size = state.placement.trainers();
    // The target may be older than the backoff.
    if let Some(backoff) = state.backoff.as_ref().and_then(|backoff| backoff.in_force(observed.now, spec.sizes.min())) {
        let is_avoided = |node: &str| backoff.avoid_nodes.iter().any(|avoided| avoided == node);
        if backoff.max_trainers.is_some_and(|most| most < size)
            || empty
                .iter()
                .any(|(slot, node)| is_avoided(node) && !kept.contains_key(slot) && !pods.current.contains_key(slot))
        {
            return Vec::new();
        }
    }
    // Waiting for the old pod to go frees its name, and keeps two pods from doing one slot's work.
    let is_reusable = |pod: &Pod| {
        kept.get(&membership(pod).slot).is_some_and(|kept| kept.uid == pod.uid) && supervisor::is_ready_for_attempt(pod)
    };
    let lingering = pods.outdated.iter().filter(|pod| !pod.is_overdue(observed.now) && !is_reusable(pod));
    let blocked: BTreeSet<&Slot> = lingering.map(|pod| &membership(pod).slot).collect();
    let is_staging = is_staging(job);
    let outgrown = !is_staging
        && pods.current.iter().any(|(slot, pod)| spec.restarts_with_trainers(slot) && membership(pod).size != size);
    if job.is_group() && (outgrown || empty.iter().any(|(slot, _)| blocked.contains(slot))) {
        return Vec::new();
    }
    let attempt = history.attempt.saturating_add(is_staging.into());
    let prerequisite = runtime::of(spec.runtime).prerequisite(spec);
    let lacks_prerequisite =
        prerequisite.is_some_and(|slot| !pods.current.get(&slot).is_some_and(|pod| is_running(pod)));
    let is_ready = |slot: &Slot| !(blocked.contains(slot) || (lacks_prerequisite && spec.is_ranked(slot)));
    let unblocked = empty.into_iter().filter(|(slot, _)| is_ready(slot));
    let (is_supervised, order) =
        (supervisor::is_supervised(job, attempt), if is_staging { Order::Wait } else { Order::Run });
    let start = |(slot, node): (&Slot, &Arc<str>)| {
        let is_supervised = (is_supervised && spec.is_ranked(slot)) || pods.current.contains_key(slot);
        NewPod {
            slot: slot.clone(),
            node: Some(node.clone()),
            attempt,
            size,
            supervisor: is_supervised.then_some(order),
        }
    };
    unblocked.map(start).collect()
}
