//! Tells a pod that failed by its own fault from one that was interrupted through none of its own.

use std::{sync::Arc, time::Duration};

use super::{
    Reconciler,
    roster::{ClassifiedPods, exit, is_lost, is_running, membership},
};
use crate::model::{Blocker, Disruption, ExitAction, Phase, Pod, RunState, Runtime, Slot, Time, TimeExt};

/// A trainer that gives up after this long without its peers has timed out rather than crashed.
const PEER_WAIT: Duration = Duration::from_secs(55);

/// How long a node has to get over a failed pull or mount.
const START_PATIENCE: Duration = Duration::from_secs(120);

/// What is wrong with a pod, least blameworthy first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum FailureCause {
    NodeLost(String),
    Interrupted(String),
    /// Probably the cluster's doing, but a broken job would look the same.
    Doubtful(String),
    Crashed,
}

impl FailureCause {
    pub(super) fn free_retry(who: &str, code: Option<i32>) -> Self {
        let how = code.map_or_else(|| "failed".into(), |code| format!("exited with code {code}"));
        Self::Doubtful(format!("{who} {how}, which its onExit rules retry for free"))
    }
}

impl<'a> Reconciler<'a> {
    /// The current pods that have stopped or are stopping, without having finished.
    pub(super) fn troubled<'s>(
        &'s self,
        roster: &'s ClassifiedPods<'a>,
    ) -> impl Iterator<Item = (FailureCause, &'a Arc<Pod>)> + 's {
        let unfinished = roster.current.iter().filter(|(slot, _)| !self.status.completed.contains(slot));
        unfinished.filter_map(|(_, pod)| Some((self.trouble(pod, roster)?, *pod)))
    }

    fn trouble(&self, pod: &Pod, roster: &ClassifiedPods) -> Option<FailureCause> {
        let slot = &membership(pod).slot;
        if let Some(trouble) = self.outside_cause(pod) {
            return Some(trouble);
        }
        if membership(pod).disruption == Some(Disruption::Deleted) {
            return Some(FailureCause::Interrupted(format!("{slot} was deleted")));
        }
        if let Some(message) = self.why_stuck(pod, roster) {
            return Some(FailureCause::Interrupted(message));
        }
        if let Some(peer) = self.deserted_by(pod, roster) {
            return Some(FailureCause::Doubtful(format!("{slot} gave up waiting for {peer}, which came too late")));
        }
        let exit = exit(pod).filter(|exit| exit.code != Some(0))?;
        // In a group it may only have fallen over with a peer, which the verdict will show.
        if !self.is_group() && self.exit_action(pod) == ExitAction::RetryFree {
            return Some(FailureCause::free_retry(&slot.to_string(), exit.code));
        }
        if let Some(support) = self.interrupted_support(roster).filter(|_| slot.is_trainer()) {
            return Some(FailureCause::Doubtful(format!("{slot} failed while {support} was away")));
        }
        let waited =
            exit.started.zip(exit.finished).is_some_and(|(started, finished)| finished.since(started) >= PEER_WAIT);
        let is_absent = |peer: &Pod| match &membership(peer).state {
            RunState::Waiting(blocker) => waited || blocker.is_some() || peer.unschedulable.is_some(),
            _ => false,
        };
        Some(match roster.current.iter().find(|(_, peer)| self.is_group() && is_absent(peer)) {
            Some((peer, _)) => {
                FailureCause::Doubtful(format!("{slot} gave up waiting for {peer}, which never started"))
            }
            None => FailureCause::Crashed,
        })
    }

    /// Whether all trainers must start afresh when this slot's pod is replaced.
    pub(super) fn takes_all_down(&self, slot: &Slot) -> bool {
        self.is_group() || self.seen.job.spec.is_leader(slot)
    }

    pub(super) fn exit_action(&self, pod: &Pod) -> ExitAction {
        let role = self.seen.job.spec.role(&membership(pod).slot.role);
        role.map_or(ExitAction::Retry, |role| role.action_on(exit(pod).and_then(|exit| exit.code)))
    }

    /// What a rule that names the pod's very exit code says. Such an exit was probably meant.
    pub(super) fn meant_action(&self, pod: &Pod) -> Option<ExitAction> {
        let rule = self.seen.job.spec.role(&membership(pod).slot.role)?.rule_for(exit(pod)?.code)?;
        rule.codes.as_ref().map(|_| rule.action)
    }

    /// The peer without which a Paddle launcher exited 0, as it does when it has waited long enough and never trained.
    pub(super) fn deserted_by(&self, pod: &Pod, roster: &ClassifiedPods) -> Option<&Slot> {
        let spec = &self.seen.job.spec;
        let is_launcher = spec.runtime == Runtime::Paddle && spec.is_ranked(&membership(pod).slot);
        let left = exit(pod).filter(|exit| is_launcher && exit.code == Some(0))?.finished;
        let is_late = |slot: &&Slot| {
            let started = match roster.current.get(slot).map(|peer| &membership(peer).state) {
                Some(RunState::Running { since }) => Some(*since),
                Some(RunState::Exited(exit) | RunState::Restarting(exit)) => exit.started,
                Some(RunState::Waiting(_)) | None => return !self.status.completed.contains(slot),
            };
            started.zip(left).is_some_and(|(started, left)| started > left)
        };
        self.status.placement.keys().filter(|slot| spec.is_ranked(slot)).find(is_late)
    }

    /// A supporting pod that the cluster has stopped, or whose replacement does not run yet.
    fn interrupted_support(&self, roster: &ClassifiedPods) -> Option<&Slot> {
        let is_away = |slot: &&Slot| match roster.current.get(slot) {
            Some(pod) if self.outside_cause(pod).is_some() || membership(pod).disruption.is_some() => true,
            Some(pod) if is_running(pod) || exit(pod).is_some() => false,
            _ => self.status.interruptions > 0,
        };
        self.status.placement.keys().filter(|slot| !slot.is_trainer()).find(is_away)
    }

    /// Why a pod does not start, if its like have started on other nodes and so its node is to blame.
    pub(super) fn why_stuck(&self, pod: &Pod, roster: &ClassifiedPods) -> Option<String> {
        let (slot, node) = (&membership(pod).slot, pod.node.as_ref()?);
        let why = self.blocker(pod)?;
        let is_long_ago = |since: &Time| self.seen.now.since(pod.created.max(*since)) >= START_PATIENCE;
        let mut peers = roster.running.iter().take_while(|(since, _)| is_long_ago(since)).map(|(_, peer)| peer);
        let is_alone = peers.any(|peer| membership(peer).slot.role == slot.role && peer.node != pod.node);
        is_alone.then(|| format!("{slot} could not start on {node}: {why}"))
    }

    /// What keeps the kubelet from starting the pod.
    pub(super) fn blocker<'p>(&self, pod: &'p Pod) -> Option<&'p str>
    where
        'a: 'p,
    {
        match &membership(pod).state {
            RunState::Waiting(Some(Blocker::Image(why) | Blocker::Setup(why))) => Some(why),
            RunState::Waiting(None) => self.warning_about(pod),
            _ => None,
        }
    }

    /// The kubelet's warning about a pod, unless the pod has got past it.
    pub(super) fn warning_about(&self, pod: &Pod) -> Option<&'a str> {
        let (uid, warning) = self.seen.warning?;
        (*uid == pod.uid && !membership(pod).is_initialising).then_some(warning)
    }

    /// What the cluster did to this pod. A plain deletion is left out, since that may be our own.
    pub(super) fn outside_cause(&self, pod: &Pod) -> Option<FailureCause> {
        let (slot, node) = (&membership(pod).slot, pod.node.as_deref().unwrap_or_default());
        if is_lost(pod, self.seen.lost_nodes) {
            return Some(FailureCause::NodeLost(format!("node {node} was lost, and {slot} with it")));
        }
        match membership(pod).disruption.as_ref()? {
            Disruption::Deleted => None,
            Disruption::Evicted(why) => {
                Some(FailureCause::Interrupted(format!("{slot} was evicted from {node}: {why}")))
            }
            Disruption::NodePressure(why) => {
                Some(FailureCause::Doubtful(format!("{slot} was evicted from {node}: {why}")))
            }
            Disruption::Rejected(why) => Some(FailureCause::Doubtful(format!("node {node} rejected {slot}: {why}"))),
        }
    }

    /// A leader, or a member of a running group, whose pod went without our seeing how, because someone removed the finalizer.
    pub(super) fn vanished(&self, roster: &ClassifiedPods) -> Option<Slot> {
        let status = &self.status;
        let is_gone = |slot: &&Slot| !roster.current.contains_key(slot) && !status.completed.contains(slot);
        let is_missed = |slot: &&Slot| status.phase == Phase::Running && self.takes_all_down(slot);
        status.placement.keys().filter(is_gone).find(is_missed).cloned()
    }
}
