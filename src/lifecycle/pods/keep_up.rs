//! The pods of a job that may still train: which go, and what must be there before new ones are made.

use std::collections::BTreeSet;

use super::start::start;
use crate::lifecycle::{
    Action, ActiveJob, Observed, delete, exit,
    failure::{failed_pods, why_stuck},
    membership,
    naming::service_name,
    pod_name, release, remove_pod, supervision,
    supervisor::{self, Fate, Kept},
};
use crate::model::{Pod, Slot};

pub fn keep_up(job: &ActiveJob) -> Vec<Action> {
    let kept = supervisor::kept_pods(job);
    let (mut actions, (instructions, new_pods)) = (removals(job, &kept), start(job, &kept));
    actions.extend(instructions);
    let had_service = job.spec.convention.as_ref().is_some_and(|convention| convention.service_name().is_some());
    let has_peers = job.is_group() || !job.spec.roles.is_empty() || (had_service && job.spec.sizes.max() > 1);
    let has_pods = !new_pods.is_empty() || (!job.pods.current.is_empty() && job.observed.problem().is_none());
    // Before its pods, so that none of them is ever without.
    if job.spec.isolated && !new_pods.is_empty() {
        actions.push(Action::CreateNetworkPolicy);
    }
    if has_peers && has_pods {
        actions.extend(missing_services(job).map(Action::CreateService));
    }
    actions.extend(new_pods.into_iter().map(Action::CreatePod));
    actions
}

fn missing_services(job: &ActiveJob) -> impl Iterator<Item = Option<Slot>> {
    let Observed { job: stored, services, .. } = job.observed;
    let has_pod_services = job.spec.convention.as_ref().is_some_and(|convention| convention.has_pod_services());
    let slots = has_pod_services.then(|| job.state.placement.keys()).into_iter().flatten();
    let of_pods = slots.filter(move |slot| !services.contains(&pod_name(stored, slot))).cloned().map(Some);
    (!services.contains(&service_name(stored))).then_some(None).into_iter().chain(of_pods)
}

fn removals(job: &ActiveJob, kept: &Kept) -> Vec<Action> {
    let (pods, lost, now) = (&job.pods, job.observed.lost_nodes, job.observed.now);
    let (mut actions, mut leaving) = (Vec::new(), Vec::new());
    for (pod, fate) in supervisor::fates(job, kept) {
        match fate {
            Fate::Stays(instruction) => actions.extend(instruction),
            Fate::Goes => leaving.push(pod),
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
