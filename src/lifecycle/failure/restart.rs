//! Answers troubles with restarts, and counts those that are the job's own doing.

use std::{sync::Arc, time::Duration};

use super::{
    Reconciler,
    log_tail::{blames_a_peer, log_tail},
    roster::{ClassifiedPods, exit, is_lost, membership},
    trouble::FailureCause,
};
use crate::model::{
    Exit, ExitAction, Failure, InPlace, Phase, Pod, Reason, Restart, RestartCause, RunState, TimeExt, backoff, count,
    keep_start, printable,
};

const LONGEST_BACKOFF: Duration = Duration::from_secs(300);
const LONGEST_FREE_BACKOFF: Duration = Duration::from_secs(60);
/// After running this long, earlier interruptions are forgotten.
const STABLE: Duration = Duration::from_secs(300);
/// Interruptions in a row after which one that the job may have brought on itself counts as a failure.
const BENEFIT_OF_THE_DOUBT: u32 = 10;
/// How long a crash that looks like a peer's doing waits for that peer to show itself.
const CULPRIT_WAIT: Duration = Duration::from_secs(5);
const LOGS_READ: usize = 16;

impl<'a> Reconciler<'a> {
    pub(super) fn judge_troubles(&mut self) {
        let roster = self.roster();
        self.avoid_faulty_nodes(&roster);
        let crashed: Vec<_> =
            self.troubled(&roster).filter(|(t, _)| *t == FailureCause::Crashed).map(|(_, pod)| pod).collect();
        let least_to_blame = self.troubled(&roster).min_by_key(|(trouble, _)| trouble.clone());
        let is_fatal = |pod: &&Arc<Pod>| !self.is_group() && self.exit_action(pod) == ExitAction::Fail;
        let fatal: Vec<_> = crashed.iter().copied().filter(is_fatal).collect();
        let is_leader_lost = self.troubled(&roster).any(|(_, pod)| self.seen.job.spec.is_leader(&membership(pod).slot));
        match (self.status.restart.as_ref().map(|restart| restart.cause), least_to_blame) {
            _ if !fatal.is_empty() => self.restart_after_crash(fatal, &roster),
            (Some(RestartCause::Crash | RestartCause::Failure), _) => {}
            // Independent trainers do not fall over with each other, so no free restart covers a crash.
            _ if !self.is_group() && !crashed.is_empty() => self.restart_after_crash(crashed, &roster),
            (Some(_), _) => {}
            (None, Some((FailureCause::Crashed, _))) => self.restart_after_crash(crashed, &roster),
            (None, Some((trouble, pod))) => self.restart_for(trouble, pod),
            (None, None) => match self.vanished(&roster) {
                Some(slot) => {
                    self.start_afresh();
                    self.restart_for_free(FailureCause::Interrupted(format!("{slot} disappeared")));
                }
                None => match self.stalled(&roster) {
                    Some((pod, timeout)) => self.restart_after_stall(pod, timeout),
                    None => self.forget_interruptions(&roster),
                },
            },
        }
        // Independent trainers are replaced one by one, unless they have lost the pod that they all talk to.
        if is_leader_lost && !self.is_group() {
            self.start_afresh();
        }
        if self.awaits_verdict() {
            self.reach_verdict();
        }
        if !self.has_ended() {
            self.limit_restarts_in_place(&roster);
        }
    }

    /// As under the Paddle operator, one container that has been restarted as often as the limit fails the job.
    fn limit_restarts_in_place(&mut self, roster: &ClassifiedPods) {
        for (slot, pod) in &roster.current {
            let Some((restarts, exit)) = &membership(pod).restarts_in_place else { continue };
            let is_limited =
                self.seen.job.spec.role(&slot.role).is_some_and(|role| role.in_place == Some(InPlace::Limited));
            if is_limited && *restarts >= self.restart_limit() {
                let failure = self.failure(pod, exit.clone());
                let message =
                    format!("failed after {} of one pod: {}", count(*restarts, "restart"), describe_failure(&failure));
                self.status.last_failure = Some(failure);
                return self.end(Phase::Failed, Reason::RestartLimitExceeded, message);
            }
        }
    }

    pub(super) fn awaits_verdict(&self) -> bool {
        self.status.restart.as_ref().is_some_and(|restart| restart.cause == RestartCause::Crash)
    }

    fn forget_interruptions(&mut self, roster: &ClassifiedPods) {
        let is_stable = |pod: &&Arc<Pod>| matches!(membership(pod).state, RunState::Running { since } if self.seen.now.since(since) >= STABLE);
        if self.status.phase == Phase::Running && roster.current.values().all(is_stable) {
            self.status.interruptions = 0;
        }
    }

    /// Finds the pod that failed first. Exit times have whole seconds, so it takes the logs to tell it from its peers.
    fn restart_after_crash(&mut self, mut crashed: Vec<&'a Arc<Pod>>, roster: &ClassifiedPods) {
        let finished = |pod: &Pod| exit(pod).and_then(|exit| exit.finished);
        crashed.sort_by_key(|pod| (finished(pod), self.meant_action(pod).is_none()));
        let unread = crashed.iter().take(LOGS_READ).filter(|pod| !self.seen.logs.contains_key(&pod.uid));
        self.logs_wanted = unread.map(|pod| (*pod).clone()).collect();
        let culprit =
            crashed.iter().find(|pod| exit(pod).is_some_and(|exit| !blames_a_peer(&self.log_tail(pod, exit))));
        let Some(first) = culprit.or(crashed.first()) else { return };
        let is_fresh =
            finished(first).is_some_and(|at| self.seen.now.since(at).max(at.since(self.seen.now)) < CULPRIT_WAIT);
        if culprit.is_none() && is_fresh && self.is_group() && roster.running_trainers() > 0 {
            return;
        }
        self.status.restart = None;
        self.restart_for(FailureCause::Crashed, first);
    }

    fn restart_after_stall(&mut self, pod: &Arc<Pod>, timeout: Duration) {
        self.logs_wanted.extend((!self.seen.logs.contains_key(&pod.uid)).then(|| pod.clone()));
        let failure = self.failure(
            pod,
            Exit { container: membership(pod).container.clone(), reason: "Stalled".into(), ..Exit::default() },
        );
        let message =
            format!("{} (pod {}) showed no progress for {} s", membership(pod).slot, pod.name, timeout.as_secs());
        self.start_afresh();
        self.status.restart =
            Some(Restart { cause: RestartCause::Crash, message, not_before: self.seen.now, failure: Some(failure) });
    }

    fn log_tail(&self, pod: &Pod, exit: &Exit) -> String {
        log_tail(self.seen.logs.get(&pod.uid).and_then(Option::as_ref).unwrap_or(&exit.message))
    }

    fn restart_for(&mut self, trouble: FailureCause, pod: &Pod) {
        // Survivors may block for ever on a peer that is gone, so a group never waits to see whether it recovers.
        if self.is_group() {
            self.start_afresh();
        }

        if self.restart_for_free(trouble) {
            return;
        }
        let failure = self.failure(pod, exit(pod).cloned().unwrap_or_default());
        let (message, failure) = (describe_failure(&failure), Some(failure));
        self.status.restart = Some(Restart { cause: RestartCause::Crash, message, not_before: self.seen.now, failure });
    }

    /// Begins a restart that costs nothing, unless the trouble is the job's own.
    fn restart_for_free(&mut self, trouble: FailureCause) -> bool {
        let (cause, message) = match trouble {
            FailureCause::NodeLost(message) => (RestartCause::NodeLost, message),
            FailureCause::Interrupted(message) => (RestartCause::Interruption, message),
            FailureCause::Doubtful(message) if self.status.interruptions < BENEFIT_OF_THE_DOUBT => {
                (RestartCause::Interruption, message)
            }
            FailureCause::Doubtful(_) | FailureCause::Crashed => return false,
        };
        let wait = backoff(self.status.interruptions, self.seen.policy.restart_backoff, LONGEST_FREE_BACKOFF);
        self.status.interruptions = self.status.interruptions.saturating_add(1);
        self.status.restart = None;
        self.begin_restart(cause, message, wait);
        true
    }

    /// Counts a crash, once it is clear that it was not a trainer falling over with a peer.
    ///
    /// A peer's dead node or eviction shows later than the crash it causes, but no later than the group's last pod
    /// stops.
    fn reach_verdict(&mut self) {
        if self.is_group() {
            let witnesses = || self.seen.pods.iter().filter(|pod| membership(pod).has_finalizer);
            if let Some(trouble) = witnesses().filter_map(|pod| self.outside_cause(pod)).min()
                && self.restart_for_free(trouble)
            {
                return;
            }
            if witnesses().any(|pod| self.seen.job.spec.starts_afresh(&membership(pod).slot) && !self.has_stopped(pod))
            {
                return;
            }
        }
        if self.free_retry().is_some_and(|trouble| self.restart_for_free(trouble)) {
            return;
        }
        let limit = self.restart_limit();
        let Some(Restart { message, failure, .. }) = self.status.restart.take() else { return };
        let action = failure
            .as_ref()
            .and_then(|failure| Some(self.seen.job.spec.role(&failure.role)?.action_on(failure.exit_code)));
        self.status.last_failure = failure;
        if action == Some(ExitAction::Fail) {
            return self.end(Phase::Failed, Reason::FatalExit, format!("{message}, which is not retried"));
        }
        if self.status.restarts >= limit {
            let spent = count(self.status.restarts, "restart");
            return self.end(Phase::Failed, Reason::RestartLimitExceeded, format!("failed after {spent}: {message}"));
        }
        self.status.restarts += 1;
        let wait = backoff(self.status.restarts, self.seen.policy.restart_backoff, LONGEST_BACKOFF);
        self.begin_restart(RestartCause::Failure, message, wait);
    }

    /// The rules retry the group's crash for free, or an exit that was no later and was only reported later.
    fn free_retry(&self) -> Option<FailureCause> {
        let failure = self.status.restart.as_ref()?.failure.as_ref().filter(|_| self.is_group())?;
        if self.seen.job.spec.role(&failure.role)?.action_on(failure.exit_code) == ExitAction::RetryFree {
            return Some(FailureCause::free_retry(&format!("{} {}", failure.role, failure.index), failure.exit_code));
        }
        let asked = self
            .seen
            .pods
            .iter()
            .filter(|pod| membership(pod).has_finalizer && self.meant_action(pod) == Some(ExitAction::RetryFree));
        let is_first = |(pod, exit): &(&Arc<Pod>, &Exit)| {
            // In the same second, it may have answered our own SIGTERM.
            let is_ours = membership(pod).disruption.is_some();
            exit.finished.is_some_and(|at| at < failure.time || (at == failure.time && !is_ours))
        };
        let (pod, exit) = asked.filter_map(|pod| Some((pod, exit(pod)?))).find(is_first)?;
        Some(FailureCause::free_retry(&membership(pod).slot.to_string(), exit.code))
    }

    pub(super) fn restart_limit(&self) -> u32 {
        self.seen.job.spec.restart_limit.unwrap_or(self.seen.policy.restart_limit)
    }

    /// Whether nothing more is to be expected of the pod's work.
    pub(super) fn has_stopped(&self, pod: &Pod) -> bool {
        exit(pod).is_some()
            || pod.deletion.is_some_and(|deletion| deletion.complete)
            || pod.is_overdue(self.seen.now)
            || is_lost(pod, self.seen.lost_nodes)
    }

    /// Ends a restart when its wait is over and the pods that it replaces have stopped.
    pub(super) fn conclude_restart(&mut self) {
        let roster = self.roster();
        let is_due = self.status.restart.as_ref().is_some_and(|restart| self.seen.now >= restart.not_before);
        let is_awaited = |pod: &Pod| {
            self.is_group() || (self.seen.job.spec.leader().is_some() && membership(pod).attempt < self.status.attempt)
        };
        let old_group_runs = roster.outdated.iter().any(|pod| is_awaited(pod) && !self.has_stopped(pod));
        if is_due && !self.awaits_verdict() && !old_group_runs && self.troubled(&roster).next().is_none() {
            self.status.restart = None;
        }
    }

    fn failure(&self, pod: &Pod, exit: Exit) -> Failure {
        let (slot, log_tail) = (&membership(pod).slot, self.log_tail(pod, &exit));
        Failure {
            pod: pod.name.clone(),
            pod_uid: pod.uid.as_str().into(),
            role: slot.role.to_string(),
            index: slot.index,
            node: pod.node.as_deref().unwrap_or_default().into(),
            container: exit.container,
            exit_code: exit.code,
            reason: printable(keep_start(&exit.reason, 100)),
            time: exit.finished.unwrap_or(self.seen.now),
            log_tail,
        }
    }
}

fn describe_failure(failure: &Failure) -> String {
    let Failure { role, index, node, pod, reason, .. } = failure;
    let how = failure.exit_code.map_or_else(|| "failed".into(), |code| format!("exited with code {code}"));
    let reason = if reason.is_empty() { String::new() } else { format!(" ({reason})") };
    format!("{role} {index} (pod {pod}, on {node}) {how}{reason}")
}
