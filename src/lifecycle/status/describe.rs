//! Puts the job's state into words: phase, reason, message and conditions.

use std::{sync::Arc, time::Duration};

use super::{
    Admission, Reconciler,
    roster::{ClassifiedPods, has_started, is_running, membership},
    watching::checkpoint_due,
};
use crate::model::{
    Blocker, Condition, Phase, Pod, Reason, RestartCause, RunState, Status, TimeExt, TrainerCounts, count, keep_start,
    printable,
};

const MESSAGE_BYTES: usize = 1000;
/// A pod that takes longer than this to start may have a reason among its events.
const SLOW_START: Duration = Duration::from_secs(10);

type Words = (Reason, String);

impl Reconciler<'_> {
    pub(super) fn describe(&mut self) {
        let roster = self.roster();
        let phase = self.phase(&roster);
        let words = match self.problem() {
            Some(problem) if phase.is_active() => (
                Reason::InvalidSpec,
                format!("{problem}; until that is mended it keeps the pods it has, but gets no new ones"),
            ),
            Some(problem) => (Reason::InvalidSpec, problem.into()),
            None => self.obstacle(&roster).unwrap_or_else(|| self.progress(phase, &roster)),
        };
        (self.status.phase, self.status.reason, self.status.message) = (phase, words.0, words.1);
    }

    fn phase(&self, roster: &ClassifiedPods) -> Phase {
        let (status, before) = (&self.status, self.seen.job.status.phase);
        let is_at_work =
            |slot| status.completed.contains(slot) || roster.current.get(slot).is_some_and(|pod| is_running(pod));
        let is_whole = status.restart.is_none() && status.placement.keys().all(is_at_work);
        let is_shedding = roster.outdated.iter().any(|pod| !self.has_stopped(pod));
        if status.placement.is_empty() {
            // It has no completion time, so an edit that mends it brings it back.
            if self.problem().is_some() { Phase::Failed } else { Phase::Pending }
        } else if self.resized || (before == Phase::Scaling && (!is_whole || is_shedding)) {
            Phase::Scaling
        } else if is_whole || (before == Phase::Running && roster.running_trainers() > 0) {
            Phase::Running
        } else {
            Phase::Creating
        }
    }

    /// Whatever keeps pods from being made or from starting.
    fn obstacle(&self, roster: &ClassifiedPods) -> Option<Words> {
        if let Some(message) = self.seen.held_for_handover() {
            return Some((Reason::Handover, message.into()));
        }
        if let Admission::Refused(reason, message) = self.seen.admission {
            return Some((*reason, message.clone()));
        }
        if let Some(refusal) = self.seen.refusal.filter(|_| !self.status.placement.is_empty()) {
            return Some((refusal.reason(), refusal.message.clone()));
        }
        roster.placed().find_map(|(slot, pod)| {
            let warning = self.warning_about(pod);
            let (reason, why) = match (&membership(pod).state, &pod.unschedulable, warning) {
                (RunState::Waiting(Some(Blocker::Image(why))), ..) => (Reason::ImagePullFailed, why.as_str()),
                (RunState::Waiting(Some(Blocker::Setup(why))), ..) => (Reason::SetupFailed, why.as_str()),
                (RunState::Waiting(None), Some(why), _) => (Reason::Unschedulable, why.message.as_str()),
                (RunState::Waiting(None), None, Some(why)) => (Reason::SetupFailed, why),
                (RunState::Waiting(None), None, None)
                    if pod.node.is_none() && self.seen.now.since(pod.created) >= SLOW_START =>
                {
                    let scheduler = self.seen.job.spec.role(&slot.role)?.template["spec"]["schedulerName"].as_str()?;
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
        })
    }

    fn progress(&self, phase: Phase, roster: &ClassifiedPods) -> Words {
        let (status, before) = (&self.status, &self.seen.job.status);
        let (size, running) = (status.placement.trainers(), roster.running_trainers());
        let planned = self.target().map(|target| (target.reason, target.message.clone()));
        let unchanged = || {
            (before.phase == phase && before.observed_generation > 0).then(|| (before.reason, before.message.clone()))
        };
        if phase == Phase::Pending {
            let needs = count(self.seen.job.spec.sizes.min(), "trainer");
            return planned.or_else(unchanged).unwrap_or((Reason::Queued, format!("waiting for room for {needs}")));
        }
        if let Some(restart) = status.restart.as_ref().filter(|restart| restart.cause != RestartCause::Resize) {
            let (what, at) = (&restart.message, restart.not_before.stamp());
            let cost = format!("restarts stay at {} of {}", status.restarts, self.restart_limit());
            return match restart.cause {
                RestartCause::Crash => (Reason::Restarting, format!("{what}; stopping the other trainers")),
                RestartCause::Failure => (
                    Reason::Restarting,
                    format!("{what}; restart {} of {} at {at}", status.restarts, self.restart_limit()),
                ),
                RestartCause::NodeLost => (Reason::NodeLost, format!("{what}; starting again at {at}, and {cost}")),
                _ => (Reason::Interrupted, format!("{what}; starting again at {at}, and {cost}")),
            };
        }
        if let Some((target, until)) =
            self.seen.target.zip(checkpoint_due(self.seen)).filter(|_| self.awaits_checkpoint())
        {
            let (to, until) = (count(target.placement.trainers(), "trainer"), until.stamp());
            return (
                Reason::AwaitingCheckpoint,
                format!("goes from {size} to {to} after its next checkpoint, or at {until}"),
            );
        }
        let done = status.completed.trainers();
        if done > 0 {
            let all = if self.is_group() { size } else { size + done };
            return (Reason::Finishing, format!("{done} of {all} trainers finished"));
        }
        if let Some(larger) = self.target().map(|target| target.placement.trainers()).filter(|planned| *planned > size)
        {
            return (
                Reason::WaitingForRoom,
                format!("has {}, and grows to {larger} once that room is free", count(size, "trainer")),
            );
        }
        match (phase, status.resizes.last()) {
            (Phase::Running, _) => {
                planned.or_else(unchanged).unwrap_or((Reason::Starting, format!("{running} trainers are running")))
            }
            (Phase::Scaling, Some(resize)) if resize.from == size => {
                (Reason::Resizing, format!("moving some of its {size} trainers: {}", resize.message))
            }
            (Phase::Scaling, Some(resize)) => (
                Reason::Resizing,
                format!("going from {} to {}: {}", resize.from, count(size, "trainer"), resize.message),
            ),
            _ => (planned.filter(|(reason, _)| *reason == Reason::WaitingForRoom))
                .unwrap_or((Reason::Starting, format!("starting {}", count(size, "trainer")))),
        }
    }

    /// Fills in what follows from the rest of the status.
    pub(super) fn summarise(&mut self) {
        let running = self.roster().running_trainers();
        let is_still = self.seen.pods.iter().all(|pod| self.has_stopped(pod));
        let (status, now) = (&mut self.status, self.seen.now);
        status.trainers = TrainerCounts { desired: status.placement.trainers(), running };
        status.message = printable(keep_start(&status.message, MESSAGE_BYTES));
        let Status { phase, reason, .. } = *status;
        status.first_run_time = status.first_run_time.or((phase == Phase::Running).then_some(now));
        for (kind, holds) in [
            ("Admitted", phase.is_active()),
            ("Running", phase == Phase::Running),
            ("Suspended", phase == Phase::Suspended && is_still),
            ("Succeeded", phase == Phase::Succeeded),
            ("Failed", phase == Phase::Failed),
            ("Halted", phase == Phase::Halted),
        ] {
            let (value, reason) = (if holds { "True" } else { "False" }, format!("{reason:?}"));
            let (kind, message) = (kind.to_owned(), status.message.clone());
            let new = Condition { kind, status: value.into(), reason, message, last_transition_time: now };
            match status.conditions.iter_mut().find(|known| known.kind == new.kind) {
                Some(known) if known.status != new.status => *known = new,
                Some(known) if new.kind == "Admitted" && !holds => {
                    (known.reason, known.message) = (new.reason, new.message)
                }
                None if holds || new.kind == "Admitted" => status.conditions.push(new),
                _ => {}
            }
        }
        (self.status.stage, self.status.error_code) = (self.stage(), self.error_code());
    }

    pub(super) fn slow_pod(&self) -> Option<Arc<Pod>> {
        let is_slow = |pod: &&Arc<Pod>| {
            let is_idle = pod.node.is_some() && !has_started(pod) && !membership(pod).is_initialising;
            is_idle && self.seen.now.since(pod.created) >= SLOW_START
        };
        self.roster().placed().map(|(_, pod)| pod).chain(self.seen.transfers).find(is_slow).cloned()
    }
}
