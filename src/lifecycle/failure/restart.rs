//! Answers failed pods with a restart, and says when that is over.

use std::{sync::Arc, time::Duration};

use super::{
    cause::{FailureCause, describe_exit, failed_pods, meant_action},
    log_tail::{blames_a_peer, hardware_error, log_tail},
    origin::origin,
};
use crate::lifecycle::{ActiveJob, Ending, Observed, exit, membership, running_since, watch::stalled};
use crate::model::{
    Exit, ExitAction, Failure, InPlace, Phase, Pod, Reason, Restart, RestartCause, Slot, TimeExt, count, keep_start,
    printable,
};
use crate::supervisor::log::of_attempt;

/// After running this long, earlier interruptions are forgotten.
const STABLE: Duration = Duration::from_secs(300);
/// How long a crash that looks like a peer's doing waits for that peer to show itself.
const CULPRIT_WAIT: Duration = Duration::from_secs(5);
const LOGS_READ: usize = 16;

#[derive(Default)]
pub struct Response {
    /// It replaces the one under way.
    pub restart: Option<Restart>,
    /// All trainers are replaced, rather than only those that failed.
    pub is_new_attempt: bool,
    /// The job has run well for so long that its interruptions no longer count as in a row.
    pub is_stable: bool,
    pub logs_wanted: Vec<Arc<Pod>>,
}

pub fn respond(job: &ActiveJob) -> Response {
    let failed = failed_pods(job);
    let crashed: Vec<_> = failed.iter().filter(|(cause, _)| *cause == FailureCause::Crashed).map(|f| f.1).collect();
    let is_fatal = |pod: &&Arc<Pod>| {
        let code = exit(pod).and_then(|exit| exit.code);
        !job.is_group() && job.spec.action_on(&membership(pod).slot.role, code) == ExitAction::Fail
    };
    let fatal: Vec<_> = crashed.iter().copied().filter(is_fatal).collect();
    let least_to_blame = failed.iter().min_by_key(|(cause, _)| cause);
    let mut response = match (job.state.restart.as_ref().map(|restart| restart.cause), least_to_blame) {
        _ if !fatal.is_empty() => after_crash(job, fatal),
        (Some(RestartCause::Crash | RestartCause::Failure), _) => Response::default(),
        // Independent trainers do not fall over with each other, so no free restart covers a crash.
        _ if !job.is_group() && !crashed.is_empty() => after_crash(job, crashed),
        (Some(_), _) => Response::default(),
        (None, Some((FailureCause::Crashed, _))) => after_crash(job, crashed),
        (None, Some((cause, pod))) => restart_for(job, cause.clone(), pod),
        (None, None) => without_failed_pods(job),
    };
    // Independent trainers are replaced one by one, unless they have lost the pod that they all talk to.
    response.is_new_attempt |=
        !job.is_group() && failed.iter().any(|(_, pod)| job.spec.is_leader(&membership(pod).slot));
    response
}

/// Finds the pod that failed first. Exit times have whole seconds, so it takes the logs to tell it from its peers.
fn after_crash(job: &ActiveJob, mut crashed: Vec<&Arc<Pod>>) -> Response {
    let (observed, now) = (job.observed, job.observed.now);
    let finished = |pod: &Pod| exit(pod).and_then(|exit| exit.finished);
    crashed.sort_by_key(|pod| (finished(pod), meant_action(job.spec, pod).is_none()));
    let mut culprits: Vec<_> = crashed.iter().filter_map(|pod| as_culprit(observed, pod)).collect();
    culprits.sort_by_key(|(pod, hardware_error)| (finished(pod), hardware_error.is_none()));
    let culprit = culprits.first().map(|(pod, _)| pod);
    let Some(first) = culprit.or(crashed.first()) else { return Response::default() };
    let is_fresh = finished(first).is_some_and(|at| now.since(at).max(at.since(now)) < CULPRIT_WAIT);
    let awaits_culprit = culprit.is_none() && is_fresh && job.is_group() && job.pods.running_trainers() > 0;
    let mut response =
        if awaits_culprit { Response::default() } else { restart_for(job, FailureCause::Crashed, first) };
    if let Some(failure) = response.restart.as_mut().and_then(|restart| restart.failure.as_mut()) {
        failure.origin = origin(job, &culprits);
    }
    Response { logs_wanted: unread(observed, &crashed), ..response }
}

/// The pod with the hardware error in its log, unless it only fell over with a peer.
fn as_culprit<'a>(observed: &Observed, pod: &'a Arc<Pod>) -> Option<(&'a Arc<Pod>, Option<&'static str>)> {
    let log = log(observed, pod, exit(pod)?);
    let error = hardware_error(log);
    (error.is_some() || !blames_a_peer(&log_tail(log))).then_some((pod, error))
}

fn restart_for(job: &ActiveJob, cause: FailureCause, pod: &Pod) -> Response {
    let restart = cause.free_restart(job).unwrap_or_else(|| {
        let failure = failure(job.observed, pod, exit(pod).cloned().unwrap_or_default());
        crash(job.observed, describe(&failure), failure)
    });
    // Survivors may block for ever on a peer that is gone, so a group never waits to see whether it recovers.
    Response { restart: Some(restart), is_new_attempt: job.is_group(), ..Response::default() }
}

/// A pod may still have vanished, because someone removed its finalizer, or its log may have stalled.
fn without_failed_pods(job: &ActiveJob) -> Response {
    let (observed, is_running) = (job.observed, job.state.phase == Phase::Running);
    let is_gone = |slot: &&Slot| !job.pods.current.contains_key(slot) && !job.history.completed.contains(slot);
    if let Some(slot) = job.state.placement.keys().filter(is_gone).find(|slot| is_running && job.takes_all_down(slot)) {
        let restart = FailureCause::Interrupted(format!("{slot} disappeared")).free_restart(job);
        return Response { restart, is_new_attempt: true, ..Response::default() };
    }
    if let Some((pod, timeout)) = stalled(job) {
        let member = membership(pod);
        let exit = Exit { container: member.container.clone(), reason: Failure::STALLED.into(), ..Exit::default() };
        let message = format!("{} (pod {}) showed no progress for {} s", member.slot, pod.name, timeout.as_secs());
        let restart = Some(crash(observed, message, failure(observed, pod, exit)));
        return Response { restart, is_new_attempt: true, is_stable: false, logs_wanted: unread(observed, &[pod]) };
    }
    let is_stable = |pod: &&Arc<Pod>| running_since(pod).is_some_and(|since| observed.now.since(since) >= STABLE);
    Response { is_stable: is_running && job.pods.current.values().all(is_stable), ..Response::default() }
}

/// As under the Paddle operator, one container that has been restarted as often as the limit fails the job.
pub fn check_restarts_in_place(job: &ActiveJob) -> Result<(), Ending> {
    for (slot, pod) in &job.pods.current {
        let Some((restarts, exit)) = &membership(pod).restarts_in_place else { continue };
        let is_limited = job.spec.role(&slot.role).is_some_and(|role| role.in_place == Some(InPlace::Limited));
        if is_limited && *restarts >= job.observed.restart_limit() {
            let failure = failure(job.observed, pod, exit.clone());
            let message = format!("failed after {} of one pod: {}", count(*restarts, "restart"), describe(&failure));
            let ending = Ending::new(Phase::Failed, Reason::RestartLimitExceeded, message);
            return Err(Ending { failure: Some(failure.into()), ..ending });
        }
    }
    Ok(())
}

/// Whether the restart's wait is over, and the pods that it replaces have stopped.
pub fn is_restart_over(job: &ActiveJob) -> bool {
    let is_awaited =
        |pod: &Pod| job.is_group() || (job.spec.leader().is_some() && membership(pod).attempt < job.history.attempt);
    job.state.restart.as_ref().is_some_and(|restart| job.observed.now >= restart.not_before)
        && !job.has_unsettled_crash()
        && job.pods.outdated.iter().all(|pod| !is_awaited(pod) || job.observed.has_stopped(pod))
        && failed_pods(job).is_empty()
}

fn crash(observed: &Observed, message: String, failure: Failure) -> Restart {
    Restart { cause: RestartCause::Crash, message, not_before: observed.now, failure: Some(failure) }
}

fn unread(observed: &Observed, pods: &[&Arc<Pod>]) -> Vec<Arc<Pod>> {
    pods.iter().take(LOGS_READ).filter(|pod| !observed.logs.contains_key(&pod.uid)).copied().cloned().collect()
}

fn log<'a>(observed: &Observed<'a>, pod: &Pod, exit: &'a Exit) -> &'a str {
    let log = observed.logs.get(&pod.uid).and_then(Option::as_ref).unwrap_or(&exit.message);
    of_attempt(log, &pod.uid, membership(pod).attempt).0
}

fn failure(observed: &Observed, pod: &Pod, exit: Exit) -> Failure {
    let (slot, log_tail) = (&membership(pod).slot, log_tail(log(observed, pod, &exit)));
    Failure {
        pod: pod.name.clone(),
        pod_uid: pod.uid.as_str().into(),
        role: slot.role.to_string(),
        index: slot.index,
        node: pod.node.as_deref().unwrap_or_default().into(),
        container: exit.container,
        exit_code: exit.code,
        reason: printable(keep_start(&exit.reason, 100)),
        time: exit.finished.unwrap_or(observed.now),
        log_tail,
        origin: None,
    }
}

fn describe(Failure { role, index, node, pod, reason, exit_code, .. }: &Failure) -> String {
    let reason = if reason.is_empty() { String::new() } else { format!(" ({reason})") };
    format!("{role} {index} (pod {pod}, on {node}) {}{reason}", describe_exit(*exit_code))
}
