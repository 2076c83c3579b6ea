//! Listens to refusals. What the job should avoid goes into its status, where the autoscaler reads it.

use std::time::Duration;

use super::{
    Reconciler,
    roster::{ClassifiedPods, exit, has_started, membership},
};
use crate::model::{Disruption, Pod, Reason, SchedulingBackoff, TimeExt, backoff};

/// How long a pod may stay unschedulable. An unpinned one gets longer: its volumes or its gang may be on their way.
const PINNED_PATIENCE: Duration = Duration::from_secs(10);
const UNPINNED_PATIENCE: Duration = Duration::from_secs(30);
const BLOCKED_PATIENCE: Duration = Duration::from_secs(60);
/// A quota's count lags the deletion of pods, so a restart at the quota's limit is refused for a moment.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(10);
/// The first and longest wait of a job that cannot run meanwhile, and of one that a new try may disturb.
const WHILE_STOPPED: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(300));
const WHILE_RUNNING: (Duration, Duration) = (Duration::from_secs(60), Duration::from_secs(1800));
/// Finding out again that a node cannot start a pod would idle the whole group for minutes.
const AFTER_A_LONG_WAIT: (Duration, Duration) = (Duration::from_secs(900), Duration::from_secs(7200));
const REMEMBERED: Duration = Duration::from_secs(1800);
const MOST_AVOIDED_NODES: usize = 256;

impl Reconciler<'_> {
    pub(super) fn active_setback(&self) -> Option<&SchedulingBackoff> {
        self.status.backoff.as_ref().filter(|setback| setback.applies(self.seen.now))
    }

    pub(super) fn note_setbacks(&mut self) {
        let now = self.seen.now;
        let roster = self.roster();
        let is_over = |setback: &mut SchedulingBackoff| {
            if setback.until_started { roster.running_trainers() > 0 } else { now.since(setback.until) > REMEMBERED }
        };
        self.status.backoff.take_if(is_over);
        self.fall_back_while_blocked(&roster);
        let trainers = |keep: fn(&Pod) -> bool| {
            roster.placed().filter(|(slot, pod)| slot.is_trainer() && keep(pod)).count() as u32
        };

        for (slot, pod) in roster.placed().filter(|(_, pod)| pod.node.is_none() && pod.nominated.is_none()) {
            let pin = &membership(pod).pin;
            let patience = if pin.is_some() { PINNED_PATIENCE } else { UNPINNED_PATIENCE };
            let Some(why) = pod.unschedulable.as_ref().filter(|why| now.since(why.since) >= patience) else { continue };
            let message = format!("the scheduler could not place {slot}: {}", why.message.trim_end_matches('.'));
            match pin {
                Some(node) => self.set_back(Reason::Unschedulable, message, vec![node.to_string()], None),
                None => {
                    let most = if slot.is_trainer() { trainers(|pod| pod.node.is_some()) } else { 0 };
                    self.set_back(Reason::Unschedulable, message, Vec::new(), Some(most));
                }
            }
        }

        let is_lasting = |since| now.since(since) >= REFUSAL_PATIENCE && !self.status.placement.is_empty();
        if let Some(refusal) = self.seen.refusal.filter(|refusal| is_lasting(refusal.since)) {
            let lacks_support =
                self.status.placement.keys().any(|slot| !slot.is_trainer() && !roster.current.contains_key(slot));
            let most = if lacks_support { 0 } else { trainers(|_| true) };
            self.set_back(refusal.reason(), refusal.message.clone(), Vec::new(), Some(most));
        }
    }

    /// A job none of whose trainers can start keeps only its minimum, with which it finds out when they can.
    fn fall_back_while_blocked(&mut self, roster: &ClassifiedPods) {
        let least = self.seen.job.spec.sizes.min();
        let trainers = || roster.current.iter().filter(|(slot, _)| slot.is_trainer()).map(|(_, pod)| pod);
        if self.status.placement.trainers() <= least || trainers().any(|pod| has_started(pod)) {
            return;
        }
        let mut overdue = trainers().filter(|pod| self.seen.now.since(pod.created) >= BLOCKED_PATIENCE);
        if let Some(why) = overdue.find_map(|pod| self.blocker(pod)) {
            self.set_back(
                Reason::SetupFailed,
                format!("none of its trainers can start: {why}"),
                Vec::new(),
                Some(least),
            );
            self.status.backoff.iter_mut().for_each(|setback| setback.until_started = true);
        }
    }

    /// Keeps the job off nodes that will not run its pods, and calls off growth whose newcomers have died.
    pub(super) fn avoid_faulty_nodes(&mut self, roster: &ClassifiedPods) {
        for (slot, pod) in roster.placed() {
            let Some(node) = &pod.node else { continue };
            if let Some(Disruption::Rejected(why)) = &membership(pod).disruption {
                let message = format!("node {node} rejected {slot}: {why}");
                self.set_back(Reason::Unschedulable, message, vec![node.to_string()], None);
            } else if let Some(message) = self.why_stuck(pod, roster) {
                self.set_back(Reason::SetupFailed, message, vec![node.to_string()], None);
            } else if roster.standby.contains_key(slot) && exit(pod).is_some() {
                let working = roster.current.keys().filter(|slot| slot.is_trainer()).count() as u32;
                let message = format!("{slot} ended on {node} before it could join");
                self.set_back(Reason::Interrupted, message, Vec::new(), Some(working));
            }
        }
    }

    /// Adds to the setback in force, or begins a new one. Saying the same again changes nothing.
    pub(super) fn set_back(&mut self, reason: Reason, message: String, nodes: Vec<String>, most: Option<u32>) {
        let count = self.status.backoff.as_ref().map_or(0, |earlier| earlier.count).saturating_add(1);
        let before =
            self.active_setback().cloned().unwrap_or(SchedulingBackoff { count, ..SchedulingBackoff::default() });
        let mut setback = before.clone();
        setback.avoid_nodes.extend(nodes.into_iter().filter(|node| !before.avoid_nodes.contains(node)));
        setback.avoid_nodes.drain(..setback.avoid_nodes.len().saturating_sub(MOST_AVOIDED_NODES));
        setback.max_trainers = before.max_trainers.into_iter().chain(most).min();
        if setback == before {
            return;
        }
        let is_stopped = setback.max_trainers.is_some_and(|most| most < self.seen.job.spec.sizes.min());
        let (first, longest) = match reason {
            Reason::SetupFailed => AFTER_A_LONG_WAIT,
            _ if is_stopped => WHILE_STOPPED,
            _ => WHILE_RUNNING,
        };
        let until = self.seen.now.plus(backoff(setback.count, first, longest));
        self.status.backoff = Some(SchedulingBackoff { reason, message, until, ..setback });
    }
}

impl super::CreateError {
    pub(super) fn reason(&self) -> Reason {
        if self.by_quota { Reason::QuotaExceeded } else { Reason::CreateRefused }
    }
}
