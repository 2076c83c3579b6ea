//! Judges what the Paddle operator left, so that a TrainingJob is taken over without running anything twice.

use std::sync::Arc;

use super::{
    leftover::{Leftover, OldWorkload, WorkloadState},
    spec::KIND,
};
use crate::{
    lifecycle::{Action, Predecessor},
    model::{JobKey, Pod, Time, count},
};

/// `pods` are the leftovers that name this job, and `trainers` is its batch Job.
pub fn predecessor(job: &JobKey, pods: &[Arc<Pod>], trainers: Option<&OldWorkload>, now: Time) -> Option<Predecessor> {
    let of_trainers = |wanted: bool| {
        pods.iter().filter(move |pod| pod.details::<Leftover>().is_some_and(|old| old.is_trainer == wanted))
    };
    let live = |wanted: bool| of_trainers(wanted).filter(|pod| !pod.ended && !pod.is_overdue(now)).count();
    let (JobKey { namespace, name, .. }, state) = (job, trainers.map(|trainers| trainers.state));
    let delete = format!(
        "kubectl delete -n {namespace} --ignore-not-found job/{name}-trainer rs/{name}-pserver rs/{name}-master"
    );
    if live(true) > 0 || state == Some(WorkloadState::Active) {
        let what = if live(true) > 0 { count(live(true), "live trainer") } else { "an unfinished Job".into() };
        return Some(Predecessor::Training(format!(
            "it has {what} that Bellows did not start, and gets no trainers meanwhile. Wait, or start again with: {delete}"
        )));
    }
    let support = (live(false) > 0).then(|| {
        format!(
            "it has {} that Bellows did not start. It starts after: {delete}",
            count(live(false), "master or pserver pod")
        )
    });
    // One that exits 0 as it is deleted has not finished.
    let has_finished =
        |pod: &Arc<Pod>| pod.deletion.is_none() && pod.details::<Leftover>().is_some_and(|old| old.has_succeeded);
    match state {
        Some(WorkloadState::Complete) => Some(Predecessor::Ended { succeeded: true, support }),
        Some(WorkloadState::Failed) => Some(Predecessor::Ended { succeeded: false, support }),
        None if of_trainers(true).next().is_some() && of_trainers(true).all(has_finished) => {
            Some(Predecessor::Ended { succeeded: true, support })
        }
        _ => support.map(Predecessor::Support),
    }
}

/// Removes a TrainingJob's pod that outstays its grace period, or whose containers cannot be made.
///
/// A pod of ours keeps its finalizer, so its job takes the deletion as an interruption.
pub fn stuck_pod_removal(pod: &Arc<Pod>, now: Time) -> Option<Action> {
    let is_ours = pod.owner().is_some_and(|job| job.kind == KIND);
    let is_inherited = pod.details::<Leftover>().is_some_and(|old| old.workload.is_some());
    match pod.deletion {
        _ if !is_ours && !is_inherited => None,
        Some(deletion) => (!deletion.complete && deletion.deadline < now).then(|| Action::ForceDelete(pod.clone())),
        None => pod.has_create_error.then(|| Action::Delete(pod.clone())),
    }
}
