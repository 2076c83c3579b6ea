//! Takes TrainingJobs over from the Paddle operator, without running anything twice or side by side.

use std::sync::Arc;

use super::{Observed, Reconciler};
use crate::model::{JobKey, OldWorkload, Phase, Pod, Reason, Time, WorkloadState, count};

/// What the old operator's objects say of a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Predecessor {
    /// Its trainers run or will, as the text says.
    Training(String),
    /// Its trainers have ended. The text, if any, names the supporting pods that still run.
    Ended { succeeded: bool, support: Option<String> },
    /// Only supporting pods are left, which new trainers would mistake for their own.
    Support(String),
}

/// `pods` are the leftovers that name this job, and `trainers` is its batch Job.
pub fn predecessor(job: &JobKey, pods: &[Arc<Pod>], trainers: Option<&OldWorkload>, now: Time) -> Option<Predecessor> {
    let of_trainers =
        |wanted: bool| pods.iter().filter(move |pod| pod.leftover.as_ref().is_some_and(|old| old.is_trainer == wanted));
    let live = |wanted: bool| of_trainers(wanted).filter(|pod| !pod.ended && !pod.is_overdue(now)).count();
    let (JobKey { namespace, name, .. }, state) = (job, trainers.map(|trainers| trainers.state));
    let delete = format!(
        "kubectl delete -n {namespace} --ignore-not-found job/{name}-trainer rs/{name}-pserver rs/{name}-master"
    );
    if live(true) > 0 || state == Some(WorkloadState::Active) {
        let what = if live(true) > 0 { count(live(true), "live trainer") } else { "an unfinished Job".into() };
        return Some(Predecessor::Training(format!(
            "it has {what} that Bellows did not start, and gets no trainers meanwhile. Wait, or start afresh with: {delete}"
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
        |pod: &Arc<Pod>| pod.deletion.is_none() && pod.leftover.as_ref().is_some_and(|old| old.has_succeeded);
    match state {
        Some(WorkloadState::Complete) => Some(Predecessor::Ended { succeeded: true, support }),
        Some(WorkloadState::Failed) => Some(Predecessor::Ended { succeeded: false, support }),
        None if of_trainers(true).next().is_some() && of_trainers(true).all(has_finished) => {
            Some(Predecessor::Ended { succeeded: true, support })
        }
        _ => support.map(Predecessor::Support),
    }
}

impl<'a> Observed<'a> {
    /// Why the job may have no new pods, if the old operator's are in the way.
    pub(super) fn held_for_handover(&self) -> Option<&'a str> {
        match self.predecessor? {
            Predecessor::Training(why) | Predecessor::Support(why) => Some(why),
            Predecessor::Ended { support, .. } => support.as_deref(),
        }
    }
}

impl Reconciler<'_> {
    /// The old trainers' result is the job's, unless they belonged to an earlier job of the same name.
    pub(super) fn take_over(&mut self) {
        match self.seen.predecessor.filter(|_| self.status.inherited) {
            Some(Predecessor::Ended { succeeded: true, .. }) => {
                self.end(
                    Phase::Succeeded,
                    Reason::Completed,
                    "the trainers that the old operator started have finished".into(),
                );
            }
            Some(Predecessor::Ended { succeeded: false, .. }) => {
                self.end(
                    Phase::Failed,
                    Reason::FatalExit,
                    "the trainers that the old operator started have failed".into(),
                );
            }
            _ => {}
        }
    }
}
