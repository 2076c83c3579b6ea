//! The pods of a job that may still train: which go, which are told a new attempt, and which are made.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::lifecycle::{
    Action, ActiveJob, NewPod, delete, exit,
    failure::{failed_pods, why_stuck},
    is_running,
    manifests::instruction,
    membership, release, remove_pod,
    resize::is_staging,
    runtime, supervision,
    supervisor::{self, Fate},
    unfinished,
};
use crate::model::{Pod, Slot};
use crate::supervisor::protocol::Step;

/// The outdated pods that will fill their slots again.
type Kept<'a> = BTreeMap<&'a Slot, &'a Arc<Pod>>;

pub fn keep_up(job: &ActiveJob) -> Vec<Action> {
    let kept = supervisor::kept_pods(job);
    let (mut actions, mut new_pods) = (removals(job, &kept), Vec::new());
    for start in starts(job, &kept) {
        match kept.get(&start.slot).or(job.pods.current.get(&start.slot)) {
            Some(pod) => {
                let instruction = instruction(job.observed.job, &start, job.observed.now).into();
                actions.push(Action::Instruct { pod: Arc::clone(pod), size: start.size, instruction });
            }
            None => new_pods.push(start),
        }
    }
    let has_peers = job.is_group() || !job.spec.roles.is_empty();
    let has_pods = !new_pods.is_empty() || (!job.pods.current.is_empty() && job.observed.problem().is_none());
    // Before its pods, so that none of them is ever without.
    if job.spec.isolated && !new_pods.is_empty() {
        actions.push(Action::CreateNetworkPolicy);
    }
    if has_peers && has_pods && !job.observed.has_service {
        actions.push(Action::CreateService);
    }
    actions.extend(new_pods.into_iter().map(Action::CreatePod));
    actions
}

fn removals(job: &ActiveJob, kept: &Kept) -> Vec<Action> {
    let (pods, lost, now) = (&job.pods, job.observed.lost_nodes, job.observed.now);
    let (mut actions, mut leaving) = (Vec::new(), Vec::new());
    for pod in &pods.outdated {
        match supervisor::fate(job, pod, kept) {
            Fate::Stays(instruction) => actions.extend(instruction),
            Fate::Goes => leaving.push(*pod),
        }
    }
    if job.has_unsettled_crash() {
        // Their objects are evidence, and the one that crashed may turn out to be the one to keep.
        actions.extend(leaving.iter().filter(|pod| !pod.ended).filter_map(|pod| delete(pod, lost, now)));
        return actions;
    }
    // A failed pod may go only once a restart is on record for it.
    let failed: BTreeSet<_> =
        job.state.restart.iter().flat_map(|_| failed_pods(job)).map(|(_, pod)| &pod.uid).collect();
    let cannot_join = |pod: &Pod| {
        let is_on_standby = pods.standby.get(&membership(pod).slot).is_some_and(|other| other.uid == pod.uid);
        let is_unwanted = || supervision(pod).is_some() && !supervisor::is_wanted(job);
        is_on_standby && (exit(pod).is_some() || why_stuck(job, pod).is_some() || is_unwanted())
    };
    let must_go =
        |pod: &Pod| failed.contains(&pod.uid) || job.is_victim(pod) || job.observed.is_lost(pod) || cannot_join(pod);
    let placed = pods.placed().map(|(_, pod)| (pod, must_go(pod)));
    for (pod, must_go) in placed.chain(leaving.into_iter().map(|pod| (pod, true))) {
        let is_done = job.history.completed.contains(&membership(pod).slot);
        if is_done && pod.ended {
            actions.extend(release(pod, lost, now));
        } else if must_go || is_done {
            // A finished pod that has not ended is kept up by a sidecar, and holds its capacity.
            actions.extend(remove_pod(pod, lost, now));
        } else if !membership(pod).has_finalizer && pod.deletion.is_none() {
            // It was released in order to be deleted, and is wanted again.
            actions.push(Action::AddFinalizer(pod.clone()));
        }
    }
    actions
}

/// The slots in which an attempt is to start or to stand by, whether in a new pod or in one that is there.
fn starts(job: &ActiveJob, kept: &Kept) -> Vec<NewPod> {
    let ActiveJob { observed, spec, state, history, ref pods, .. } = *job;
    let has_capacity = job.target.map_or(job.is_finishing() && observed.problem().is_none(), |target| {
        target.clear && unfinished(spec, &history.completed, &target.placement) == state.placement
    });
    if !has_capacity || state.restart.is_some() || history.revision != spec.revision {
        return Vec::new();
    }
    let is_empty = |slot: &Slot| {
        let waits = |pod: &&Arc<Pod>| supervision(pod).is_some_and(|supervision| supervision.step == Step::Wait);
        pods.current.get(slot).is_none_or(waits)
            && !pods.standby.contains_key(slot)
            && !history.completed.contains(slot)
    };
    let empty: Vec<_> = state.placement.iter().filter(|(slot, _)| is_empty(slot)).collect();
    let size = state.placement.trainers();
    // The target may be older than the backoff.
    if let Some(backoff) = state.backoff.as_ref().filter(|backoff| backoff.applies(observed.now)) {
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
    let (is_supervised, step) =
        (supervisor::is_supervised(job, attempt), if is_staging { Step::Wait } else { Step::Run });
    let start = |(slot, node): (&Slot, &Arc<str>)| {
        let is_supervised = (is_supervised && spec.is_ranked(slot)) || pods.current.contains_key(slot);
        NewPod {
            slot: slot.clone(),
            node: Some(node.clone()),
            attempt,
            size,
            supervisor: is_supervised.then_some(step),
        }
    };
    unblocked.map(start).collect()
}
