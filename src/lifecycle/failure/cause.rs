//! Tells a pod that failed by its own fault from one that was interrupted through none of its own.

use std::{sync::Arc, time::Duration};

use crate::lifecycle::{ActiveJob, Observed, exit, is_running, membership, runtime, supervisor};
use crate::model::{Disruption, ExitAction, Pod, Restart, RestartCause, RunState, Slot, Spec, Time, TimeExt, backoff};

/// A trainer that gives up after this long without its peers has timed out rather than crashed.
const PEER_WAIT: Duration = Duration::from_secs(55);
/// How long a node has to get over a failed pull or mount.
const START_PATIENCE: Duration = Duration::from_secs(120);
/// Interruptions in a row after which one that the job may have brought on itself counts as a failure.
const BENEFIT_OF_THE_DOUBT: u32 = 10;
const LONGEST_FREE_BACKOFF: Duration = Duration::from_secs(60);

/// What is wrong with a pod, least blameworthy first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum FailureCause {
    NodeLost(String),
    Interrupted(String),
    /// Probably the cluster's doing, but a broken job would look the same.
    Doubtful(String),
    Crashed,
}

impl FailureCause {
    pub fn free_retry(who: &str, code: Option<i32>) -> Self {
        Self::Doubtful(format!("{who} {}, which its onExit rules retry for free", describe_exit(code)))
    }

    /// A restart that does not count against the limit, unless the job itself is to blame.
    pub fn free_restart(self, job: &ActiveJob) -> Option<Restart> {
        let interruptions = job.history.interruptions;
        let (cause, message) = match self {
            Self::NodeLost(message) => (RestartCause::NodeLost, message),
            Self::Interrupted(message) => (RestartCause::Interruption, message),
            Self::Doubtful(message) if interruptions < BENEFIT_OF_THE_DOUBT => (RestartCause::Interruption, message),
            Self::Doubtful(_) | Self::Crashed => return None,
        };
        let wait = backoff(interruptions, job.observed.settings.restart_backoff, LONGEST_FREE_BACKOFF);
        Some(Restart { cause, message, not_before: job.observed.now.plus(wait), failure: None })
    }
}

pub fn describe_exit(code: Option<i32>) -> String {
    code.map_or_else(|| "failed".into(), |code| format!("exited with code {code}"))
}

/// The current pods that have stopped or are stopping, without having finished.
pub fn failed_pods<'a>(job: &ActiveJob<'a>) -> Vec<(FailureCause, &'a Arc<Pod>)> {
    let unfinished = job.pods.current.iter().filter(|(slot, _)| !job.history.completed.contains(slot));
    unfinished.filter_map(|(_, pod)| Some((cause(job, pod)?, *pod))).collect()
}

fn cause(job: &ActiveJob, pod: &Pod) -> Option<FailureCause> {
    let slot = &membership(pod).slot;
    if let Some(cause) = outside_cause(job.observed, pod) {
        return Some(cause);
    }
    if membership(pod).disruption == Some(Disruption::Deleted) {
        return Some(FailureCause::Interrupted(format!("{slot} was deleted")));
    }
    if let Some(message) = why_stuck(job, pod) {
        return Some(FailureCause::Interrupted(message));
    }
    if let Some(cause) = supervisors_fault(job, pod) {
        return Some(cause);
    }
    if let Some(peer) = late_peer(job, pod) {
        return Some(FailureCause::Doubtful(format!("{slot} gave up waiting for {peer}, which came too late")));
    }
    let exit = exit(pod).filter(|exit| exit.code != Some(0))?;
    // In a group it may only have fallen over with a peer, which shows when the crash is settled.
    if !job.is_group() && job.spec.action_on(&slot.role, exit.code) == ExitAction::RetryFree {
        return Some(FailureCause::free_retry(&slot.to_string(), exit.code));
    }
    if let Some(support) = interrupted_support(job).filter(|_| slot.is_trainer()) {
        return Some(FailureCause::Doubtful(format!("{slot} failed while {support} was away")));
    }
    let waited = exit.started.zip(exit.finished).is_some_and(|(started, ended)| ended.since(started) >= PEER_WAIT);
    let is_absent = |peer: &Pod| match &membership(peer).state {
        RunState::Waiting(blocker) => waited || blocker.is_some() || peer.unschedulable.is_some(),
        _ => false,
    };
    Some(match job.pods.current.iter().find(|(_, peer)| job.is_group() && is_absent(peer)) {
        Some((peer, _)) => FailureCause::Doubtful(format!("{slot} gave up waiting for {peer}, which never started")),
        None => FailureCause::Crashed,
    })
}

/// A job never pays for a failure that it would not have had without a supervisor.
fn supervisors_fault(job: &ActiveJob, pod: &Pod) -> Option<FailureCause> {
    let slot = &membership(pod).slot;
    if supervisor::is_silent(job, pod) {
        Some(FailureCause::Doubtful(format!("the supervisor of {slot} does not answer")))
    } else if supervisor::failed_to_rerun(pod) {
        Some(FailureCause::Interrupted(format!("{slot} failed early when its command ran again in the same pod")))
    } else {
        let was_killed = supervisor::was_killed(job.observed, pod);
        was_killed.then(|| FailureCause::Doubtful(format!("the supervisor of {slot} was killed")))
    }
}

/// What a rule that names the pod's very exit code says. Such an exit was probably meant.
pub fn meant_action(spec: &Spec, pod: &Pod) -> Option<ExitAction> {
    let rule = spec.role(&membership(pod).slot.role)?.rule_for(exit(pod)?.code)?;
    rule.codes.as_ref().map(|_| rule.action)
}

/// The peer for want of which a launcher exited 0 without having trained.
pub fn late_peer<'a>(job: &ActiveJob<'a>, pod: &Pod) -> Option<&'a Slot> {
    let may_give_up =
        runtime::of(job.spec.runtime).exits_0_without_peers() && job.spec.is_ranked(&membership(pod).slot);
    let left = exit(pod).filter(|exit| may_give_up && exit.code == Some(0))?.finished;
    let is_late = |slot: &&Slot| {
        let started = match job.pods.current.get(slot).map(|peer| &membership(peer).state) {
            Some(RunState::Running { since }) => Some(*since),
            Some(RunState::Exited(exit) | RunState::Restarting(exit)) => exit.started,
            Some(RunState::Waiting(_)) | None => return !job.history.completed.contains(slot),
        };
        started.zip(left).is_some_and(|(started, left)| started > left)
    };
    job.state.placement.keys().filter(|slot| job.spec.is_ranked(slot)).find(is_late)
}

/// A supporting pod that the cluster has stopped, or whose replacement does not run yet.
fn interrupted_support<'a>(job: &ActiveJob<'a>) -> Option<&'a Slot> {
    let is_away = |slot: &&Slot| match job.pods.current.get(slot) {
        Some(pod) if job.observed.is_lost(pod) || membership(pod).disruption.is_some() => true,
        Some(pod) if is_running(pod) || exit(pod).is_some() => false,
        _ => job.history.interruptions > 0,
    };
    job.state.placement.keys().filter(|slot| !slot.is_trainer()).find(is_away)
}

/// Why a pod does not start, if others of its role have started on other nodes and so its node is to blame.
pub fn why_stuck(job: &ActiveJob, pod: &Pod) -> Option<String> {
    let (slot, node) = (&membership(pod).slot, pod.node.as_ref()?);
    let why = job.observed.blocker(pod)?;
    let is_long_ago = |since: &Time| job.observed.now.since(pod.created.max(*since)) >= START_PATIENCE;
    let mut peers = job.pods.running.iter().take_while(|(since, _)| is_long_ago(since)).map(|(_, peer)| peer);
    let is_alone = peers.any(|peer| membership(peer).slot.role == slot.role && peer.node != pod.node);
    is_alone.then(|| format!("{slot} could not start on {node}: {why}"))
}

/// What the cluster did to this pod. A plain deletion is left out, since that may be our own.
pub fn outside_cause(observed: &Observed, pod: &Pod) -> Option<FailureCause> {
    let (slot, node) = (&membership(pod).slot, pod.node.as_deref().unwrap_or_default());
    if observed.is_lost(pod) {
        return Some(FailureCause::NodeLost(format!("node {node} was lost, and {slot} with it")));
    }
    Some(match membership(pod).disruption.as_ref()? {
        Disruption::Deleted | Disruption::Stopped => return None,
        Disruption::Evicted(why) => FailureCause::Interrupted(format!("{slot} was evicted from {node}: {why}")),
        Disruption::NodePressure(why) => FailureCause::Doubtful(format!("{slot} was evicted from {node}: {why}")),
        Disruption::Rejected(why) => FailureCause::Doubtful(format!("node {node} rejected {slot}: {why}")),
    })
}
