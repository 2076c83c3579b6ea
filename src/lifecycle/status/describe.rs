//! The phase, reason and message of a job that may still train.

use std::{sync::Arc, time::Duration};

use crate::lifecycle::{ActiveJob, Admission, Observed, has_started, is_running, membership, queued};
use crate::model::{Blocker, Phase, Pod, Reason, Restart, RestartCause, RunState, Slot, TimeExt, count};

/// A pod that takes longer than this to start may have a reason among its events.
const SLOW_START: Duration = Duration::from_secs(10);

type Words = (Reason, String);

/// `job` still has the phase that it had before this pass.
pub fn phase(job: &ActiveJob, is_resized: bool) -> Phase {
    let ActiveJob { observed, state, history, ref pods, .. } = *job;
    let is_at_work =
        |slot| history.completed.contains(slot) || pods.current.get(slot).is_some_and(|pod| is_running(pod));
    let is_whole = state.restart.is_none() && state.placement.keys().all(is_at_work);
    let is_shedding = pods.outdated.iter().any(|pod| !observed.has_stopped(pod));
    if state.placement.is_empty() {
        // It has no completion time, so an edit that fixes it brings it back.
        if observed.problem().is_some() { Phase::Failed } else { Phase::Pending }
    } else if is_resized || (state.phase == Phase::Scaling && (!is_whole || is_shedding)) {
        Phase::Scaling
    } else if is_whole || (state.phase == Phase::Running && pods.running_trainers() > 0) {
        Phase::Running
    } else {
        Phase::Creating
    }
}

pub fn suspended(observed: &Observed) -> Words {
    let message = match observed.pods.iter().filter(|pod| !observed.has_stopped(pod)).count() {
        0 => "it holds 0 trainers until spec.suspend is false".into(),
        stopping => format!("waiting for {} to stop", count(stopping, "pod")),
    };
    (Reason::Suspended, message)
}

pub fn active(job: &ActiveJob) -> Words {
    let observed = job.observed;
    if let Some(problem) = observed.problem() {
        let meanwhile = "; until that is fixed it gets no new pods, and can lose those it has to other jobs";
        (Reason::InvalidSpec, format!("{problem}{}", if job.state.phase.is_active() { meanwhile } else { "" }))
    } else if let Some(message) = observed.handover_wait() {
        (Reason::Handover, message.into())
    } else if let Admission::Refused(reason, message) = observed.admission {
        (*reason, message.clone())
    } else if let Some(create_error) = observed.create_error.filter(|_| !job.state.placement.is_empty()) {
        (create_error.reason(), create_error.message.clone())
    } else {
        job.pods.placed().find_map(|(slot, pod)| obstacle(job, slot, pod)).unwrap_or_else(|| unhindered(job))
    }
}

/// Whatever keeps the pod from starting.
fn obstacle(job: &ActiveJob, slot: &Slot, pod: &Pod) -> Option<Words> {
    let (reason, why) = match (&membership(pod).state, &pod.unschedulable, job.observed.blocker(pod)) {
        (RunState::Waiting(Some(Blocker::Image(why))), ..) => (Reason::ImagePullFailed, why.as_str()),
        (RunState::Waiting(None), Some(why), None) => (Reason::Unschedulable, why.message.as_str()),
        (.., Some(why)) => (Reason::SetupFailed, why),
        (RunState::Waiting(_), ..) if pod.node.is_none() && job.observed.now.since(pod.created) >= SLOW_START => {
            let scheduler = job.spec.role(&slot.role)?.template["spec"]["schedulerName"].as_str()?;
            return Some((
                Reason::Starting,
                format!("{slot} waits for its scheduler, {scheduler}, which has not answered"),
            ));
        }
        (RunState::Restarting(exit), ..) => {
            let code = exit.code.map(|code| format!(" with code {code}")).unwrap_or_default();
            return Some((Reason::Restarting, format!("{slot} failed{code}, and restarts in its pod")));
        }
        _ => return None,
    };
    Some((reason, format!("{slot} cannot start: {why}")))
}

fn unhindered(job: &ActiveJob) -> Words {
    let (phase, before) = (job.state.phase, &job.observed.job.status);
    let (size, done) = (job.state.placement.trainers(), job.history.completed.trainers());
    let trainers = count(size, "trainer");
    let planned = job.target.map(|target| (target.reason, target.message.clone()));
    let unchanged = || {
        (before.phase == phase && before.observed_generation > 0 && before.reason != Reason::GroupNotFormed)
            .then(|| (before.reason, before.message.clone()))
    };
    if phase == Phase::Pending {
        return planned.or_else(unchanged).unwrap_or_else(|| queued(job.spec));
    }
    if let Some(words) = job.state.restart.as_ref().and_then(|restart| restarting(job, restart)) {
        return words;
    }
    if let Some((target, until)) = job.timing.target.zip(job.timing.checkpoint_due).filter(|_| job.awaits_checkpoint())
    {
        let (to, until) = (count(target.placement.trainers(), "trainer"), until.stamp());
        let message = format!("goes from {size} to {to} after its next checkpoint, or at {until}");
        return (Reason::AwaitingCheckpoint, message);
    }
    if done > 0 {
        let all = if job.is_group() { size } else { size + done };
        return (Reason::Finishing, format!("{done} of {all} trainers finished"));
    }
    if let Some(larger) = job.target.map(|target| target.placement.trainers()).filter(|planned| *planned > size) {
        return (Reason::WaitingForRoom, format!("has {trainers}, and grows to {larger} once that capacity is free"));
    }
    match (phase, job.history.resizes.last()) {
        (Phase::Running, _) => planned
            .or_else(unchanged)
            .unwrap_or((Reason::Starting, format!("{} trainers are running", job.pods.running_trainers()))),
        (Phase::Scaling, Some(resize)) if resize.from == size => {
            (Reason::Resizing, format!("moving some of its {size} trainers: {}", resize.message))
        }
        (Phase::Scaling, Some(resize)) => {
            (Reason::Resizing, format!("going from {} to {trainers}: {}", resize.from, resize.message))
        }
        _ => (planned.filter(|(reason, _)| *reason == Reason::WaitingForRoom))
            .unwrap_or((Reason::Starting, format!("starting {trainers}"))),
    }
}

/// A restart for a resize is described as the resize.
fn restarting(job: &ActiveJob, restart: &Restart) -> Option<Words> {
    let (what, at) = (&restart.message, restart.not_before.stamp());
    let used = format!("{} of {}", job.history.restarts, job.observed.restart_limit());
    let free = format!("{what}; starting again at {at}, and restarts stay at {used}");
    Some(match restart.cause {
        RestartCause::Resize => return None,
        RestartCause::Crash => (Reason::Restarting, format!("{what}; stopping the other trainers")),
        RestartCause::Failure => (Reason::Restarting, format!("{what}; restart {used} at {at}")),
        RestartCause::NodeLost => (Reason::NodeLost, free),
        RestartCause::Interruption | RestartCause::Edit | RestartCause::Unknown(_) => (Reason::Interrupted, free),
    })
}

pub fn slow_pod(observed: &Observed, active: Option<&ActiveJob>) -> Option<Arc<Pod>> {
    let is_slow = |pod: &&Arc<Pod>| {
        let has_events = pod.node.is_some() || !pod.requirements.colocation.claims.is_empty();
        let is_idle = has_events && !has_started(pod) && !membership(pod).is_initialising;
        is_idle && observed.now.since(pod.created) >= SLOW_START
    };
    let placed = active.into_iter().flat_map(|job| job.pods.placed()).map(|(_, pod)| pod);
    placed.chain(observed.transfers).find(is_slow).cloned()
}
