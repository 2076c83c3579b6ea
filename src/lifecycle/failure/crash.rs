//! Counts a crash, once it is clear that it was not a trainer falling over with a peer.
//!
//! A peer's dead node or eviction shows later than the crash that it causes, but no later than the group's last pod stops.

use std::{sync::Arc, time::Duration};

use super::{
    cause::{FailureCause, meant_action, outside_cause},
    origin::on_suspect_node,
};
use crate::lifecycle::{ActiveJob, Ending, Observed, exit, membership};
use crate::model::{ExitAction, Failure, History, Phase, Pod, Reason, Restart, RestartCause, TimeExt, backoff, count};

const LONGEST_BACKOFF: Duration = Duration::from_secs(300);

/// The restart that a crash turns into, if that is known by now, or the job's end.
pub fn settle_crash(job: &ActiveJob) -> Result<Option<Restart>, Ending> {
    let (observed, restarts) = (job.observed, job.history.restarts);
    let Some(Restart { cause: RestartCause::Crash, message, failure, .. }) = job.state.restart.clone() else {
        return Ok(None);
    };
    if job.is_group() {
        let free = |cause: Option<FailureCause>| cause?.free_restart(job);
        if let Some(restart) = free(witnesses(observed).filter_map(|pod| outside_cause(observed, pod)).min()) {
            return Ok(Some(restart));
        }
        if witnesses(observed)
            .any(|pod| job.spec.restarts_with_trainers(&membership(pod).slot) && !observed.has_stopped(pod))
        {
            return Ok(None);
        }
        if let Some(restart) = free(failure.as_ref().and_then(|failure| free_retry(job, failure))) {
            return Ok(Some(restart));
        }
    }
    if let Some(restart) =
        failure.as_ref().and_then(|failure| on_suspect_node(job, failure, &message)?.free_restart(job))
    {
        return Ok(Some(restart));
    }
    let (reason, message) = if failure.as_ref().is_some_and(|failure| is_fatal(observed, failure)) {
        (Reason::FatalExit, format!("{message}, which is not retried"))
    } else if restarts >= observed.restart_limit() {
        (Reason::RestartLimitExceeded, format!("failed after {}: {message}", count(restarts, "restart")))
    } else {
        let not_before = observed.now.plus(backoff(restarts + 1, observed.settings.restart_backoff, LONGEST_BACKOFF));
        return Ok(Some(Restart { cause: RestartCause::Failure, message, not_before, failure }));
    };
    Err(Ending { failure: failure.map(Box::new), ..Ending::new(Phase::Failed, reason, message) })
}

/// Whether the crash ends the job, if it turns out to count.
pub fn is_last_crash(observed: &Observed, history: &History, failure: &Failure) -> bool {
    history.restarts >= observed.restart_limit() || is_fatal(observed, failure)
}

fn is_fatal(observed: &Observed, failure: &Failure) -> bool {
    observed.job.spec.action_on(&failure.role, failure.exit_code) == ExitAction::Fail
}

/// The pods whose results have not been recorded.
fn witnesses<'a>(observed: &Observed<'a>) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
    observed.pods.iter().filter(|pod| membership(pod).has_finalizer)
}

/// The rules retry the group's crash for free, or an exit that was no later and was only reported later.
fn free_retry(job: &ActiveJob, failure: &Failure) -> Option<FailureCause> {
    if job.spec.role(&failure.role)?.action_on(failure.exit_code) == ExitAction::RetryFree {
        return Some(FailureCause::free_retry(&format!("{} {}", failure.role, failure.index), failure.exit_code));
    }
    witnesses(job.observed).filter(|pod| meant_action(job.spec, pod) == Some(ExitAction::RetryFree)).find_map(|pod| {
        let (exit, at) = (exit(pod)?, exit(pod)?.finished?);
        // In the same second, it may have answered our own SIGTERM.
        let is_first = at < failure.time || (at == failure.time && membership(pod).disruption.is_none());
        is_first.then(|| FailureCause::free_retry(&membership(pod).slot.to_string(), exit.code))
    })
}
