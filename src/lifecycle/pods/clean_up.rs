//! The pods of a job whose training has ended. Whatever still runs stops, and what has ended stays for its logs, unless
//! the job cleans up after itself.

use std::time::Duration;

use crate::lifecycle::{
    Action, Observed, ResourceOp, exit, is_running, membership, release, remove_pod,
    supervisor::{self, Fate},
};
use crate::model::{History, JobState, Phase, Pod, Success, TimeExt};

const WIND_DOWN: Duration = Duration::from_secs(10);

pub fn clean_up(observed: &Observed, state: &JobState, history: &History) -> Vec<Action> {
    let (spec, now, finished) = (&observed.job.spec, observed.now, state.finished());
    // Whoever decides the job may finish a moment before the rest, whose logs are lost if they are deleted.
    let training = state.outcome().or(finished.map(|finished| &finished.result));
    // A launcher outlasts its ranks, and has their output.
    let is_winding_down = spec.success != Success::AllTrainers
        && !spec.runtime.has_launcher
        && training.is_some_and(|ended| ended.phase == Phase::Succeeded && now.since(ended.time) < WIND_DOWN);
    // The pods of a job that never trained have nothing to show, and the status says why.
    let has_trained = finished.is_none_or(|finished| !finished.failed_to_fetch);
    let mut actions = Vec::new();
    for pod in observed.pods {
        let may_finish = is_winding_down && membership(pod).slot.is_trainer() && is_running(pod);
        let mut stays = may_finish || (has_trained && is_kept(observed, state, history, pod));
        if let Fate::Stays(instruction) = supervisor::let_exit(observed, pod) {
            stays = true;
            actions.extend(instruction);
        }
        actions.extend(if stays {
            release(pod, observed.lost_nodes, now)
        } else {
            remove_pod(pod, observed.lost_nodes, now)
        });
    }
    actions.extend((!observed.services.is_empty()).then_some(Action::DeleteService));
    if spec.isolated && observed.have_all_stopped() && !observed.ops_done.contains(&ResourceOp::DeleteIsolation) {
        actions.push(Action::Do(ResourceOp::DeleteIsolation));
    }
    let is_expired =
        finished.zip(spec.time_to_live).is_some_and(|(finished, ttl)| now >= finished.result.time.plus(ttl));
    actions.extend((is_expired && may_discard(state, history)).then_some(Action::DeleteJob));
    actions
}

pub fn is_kept(observed: &Observed, state: &JobState, history: &History, pod: &Pod) -> bool {
    let is_culprit = history.last_failure.as_ref().is_some_and(|failure| failure.pod_uid == pod.uid.as_str());
    // Its command may have been restarted in place, and have succeeded since.
    let is_culprit = is_culprit && exit(pod).is_none_or(|exit| exit.code != Some(0));
    pod.ended && (!observed.autoclean() || is_culprit || !may_discard(state, history))
}

fn may_discard(state: &JobState, history: &History) -> bool {
    state.finished().is_some() && history.stored() != Some(false)
}
