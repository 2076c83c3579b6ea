//! Acts on a job's log: keeps its progress in the status, restarts it if it stalls, and times resizes by its checkpoints.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{
    Observed, Reconciler,
    roster::{ClassifiedPods, is_running, membership},
};
use crate::{
    model::{
        Checkpoint, Phase, Placement, Pod, Progress, Reason, Resize, RunState, Runtime, Slot, Target, Time, TimeExt,
    },
    progress::{Position, Reading, record_speed},
};

/// How old a checkpoint may be when a resize follows it.
const FRESH: Duration = Duration::from_secs(10);
/// The shortest and longest wait for one.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(60), Duration::from_secs(1800));
/// How long after a start the first step is watched for closely.
const START: Duration = Duration::from_secs(300);
/// Going back to the first step from fewer than this says nothing.
const FEW_STEPS: u64 = 10;
/// After this many in a row, the job gets no more optional resizes.
pub const MOST_REWINDS: u32 = 2;

/// A log to read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Watch {
    pub pod: Arc<Pod>,
    /// The trainers and nodes that the pod works with.
    pub layout: (u32, u32),
    /// Something is waiting for what it will say.
    pub is_eager: bool,
}

/// What a [`Watch`] found.
#[derive(Clone, Debug)]
pub struct Report {
    pub pod: Arc<Pod>,
    pub layout: (u32, u32),
    pub reading: Reading,
}

impl<'a> Reconciler<'a> {
    pub(super) fn watch(&self) -> Option<Watch> {
        let (spec, status, roster) = (&self.seen.job.spec, &self.status, self.roster());
        if spec.progress.disabled || self.has_ended() {
            return None;
        }
        // The last words of a group that is being replaced tell how many steps that costs.
        let is_read = |pod: &&&Arc<Pod>| {
            self.seen.report.is_some_and(|report| report.pod.uid == pod.uid && report.reading.position.is_some())
        };
        if let Some((pod, report)) =
            roster.outdated.iter().find(is_read).filter(|pod| !self.has_stopped(pod)).zip(self.seen.report)
        {
            return Some(Watch { pod: (*pod).clone(), layout: report.layout, is_eager: true });
        }
        let pod = self.reporter(&roster)?;
        let trainers: Vec<_> =
            roster.current.iter().filter(|(slot, _)| slot.is_trainer()).map(|(_, pod)| &pod.node).collect();
        let size = if self.is_group() { membership(pod).size } else { trainers.len() as u32 };
        let nodes = trainers.into_iter().collect::<BTreeSet<_>>().len() as u32;
        let is_resuming = is_young(pod, self.seen.now)
            && status.progress.as_ref().is_some_and(|progress| progress.attempt != membership(pod).attempt);
        Some(Watch {
            pod: pod.clone(),
            layout: (size, nodes),
            is_eager: is_resuming || checkpoint_due(self.seen).is_some(),
        })
    }

    /// Most programs print from rank 0, which torchrun gives to the first address in the order of text.
    fn reporter(&self, roster: &ClassifiedPods<'a>) -> Option<&'a Arc<Pod>> {
        let spec = &self.seen.job.spec;
        let mut running =
            roster.current.iter().filter(|(slot, pod)| (slot.is_trainer() || spec.is_ranked(slot)) && is_running(pod));
        match spec.runtime {
            Runtime::Independent => running.next().map(|(_, pod)| *pod),
            _ if self.status.restart.is_some()
                || roster.running_trainers() < membership(running.clone().next()?.1).size =>
            {
                None
            }
            Runtime::Torch => running.min_by_key(|(_, pod)| &membership(pod).address).map(|(_, pod)| *pod),
            _ => roster.current.get(&spec.leader().unwrap_or(Slot::trainer(0))).copied().filter(|pod| is_running(pod)),
        }
    }

    pub(super) fn record_progress(&mut self) {
        if self.seen.job.spec.progress.disabled {
            self.status.progress = None;
            return;
        }
        let Some(Report { layout, reading, pod }) = self.seen.report else { return };
        self.status.metrics.extend(reading.metrics.clone());
        self.status
            .metrics
            .retain(|name, _| self.seen.job.spec.progress.metrics.iter().any(|(wanted, _)| wanted == name));
        let before = self.status.progress.clone().unwrap_or_default();
        let (attempt, is_of_this_spec) = (membership(pod).attempt, membership(pod).revision == self.status.revision);
        let is_new_attempt = self.status.progress.is_some() && attempt != before.attempt;
        // A resumed counter may show 0 before it jumps to its place.
        let is_sure = |position: &Position| {
            let has_begun = reading.began.is_some() || reading.speed.is_some() || position.step > before.step;
            !is_new_attempt
                || (has_begun && !(is_young(pod, self.seen.now) && is_too_long(position, layout.0, &before)))
        };
        let Some(position) = reading.position.filter(is_sure).filter(|_| reading.time > before.time && is_of_this_spec)
        else {
            return;
        };
        if !is_new_attempt
            && (position.step, position.total, None) == (before.step, before.total, reading.speed)
            && self.status.progress.is_some()
        {
            return;
        }
        let mut progress = before.clone();
        if let Some(began) = reading.began.filter(|_| is_new_attempt) {
            self.note_cost(&mut progress, &position, began, layout.0);
        }
        if let Some(speed) = reading.speed {
            record_speed(&mut progress.speeds, *layout, speed, position.counter_length);
        }
        if let Some((step, time)) =
            reading.checkpoint.filter(|(_, time)| before.checkpoint.as_ref().is_none_or(|known| known.time < *time))
        {
            let earlier = before.checkpoint.as_ref();
            // Until now there was nothing to resume from.
            progress.rewinds *= u32::from(earlier.is_some());
            let interval = earlier.filter(|_| !is_new_attempt).map(|earlier| time.since(earlier.time).as_secs() as u32);
            progress.checkpoint = Some(Checkpoint {
                step,
                time,
                interval_seconds: interval.or(earlier.and_then(|earlier| earlier.interval_seconds)),
            });
        }
        let speed = progress
            .speeds
            .iter()
            .find(|speed| (speed.trainers, speed.nodes) == *layout)
            .map(|speed| speed.steps_per_second);
        let left = position.total.map(|total| total.saturating_sub(position.step));
        self.status.progress = Some(Progress {
            step: position.step,
            total: position.total,
            percent: position.total.map(|total| (position.step.min(total) as f64 * 100.0 / total as f64) as u32),
            steps_per_second: speed,
            seconds_left: left.zip(speed).map(|(steps, speed)| (steps as f64 / speed).min(1e15) as u64),
            trainers: layout.0,
            attempt,
            counter_length: position.counter_length,
            time: reading.time,
            rewinds: if position.is_adrift { 0 } else { progress.rewinds },
            ..progress
        });
    }

    /// Records what the latest resize cost, now that the job has begun again at `step`.
    fn note_cost(&mut self, before: &mut Progress, now: &Position, (step, began): (u64, Time), size: u32) {
        let is_the_cause =
            |resize: &&mut Resize| (resize.from, resize.to, resize.lost_steps) == (before.trainers, size, None);
        let Some(resize) = self.status.resizes.last_mut().filter(is_the_cause) else { return };
        let resumed = in_earlier_steps(step, now, size, before);
        resize.lost_steps = resumed.map(|resumed| before.step.saturating_sub(resumed));
        let was_lucky =
            before.checkpoint.as_ref().is_some_and(|saved| Some(saved.step) >= resumed && saved.time <= resize.time);
        before.saves_when_stopped = resize.lost_steps == Some(0) && (before.saves_when_stopped || !was_lucky);
        if let Some(resumed) = resumed.filter(|_| before.step >= FEW_STEPS) {
            before.rewinds = if resumed == 0 { before.rewinds + 1 } else { 0 };
        }
        let redone = resize.lost_steps.zip(before.steps_per_second).map_or(0.0, |(steps, speed)| steps as f64 / speed);
        let pause = began.since(resize.time.max(before.time)).as_secs_f64() + redone;
        before.pause_seconds =
            Some(before.pause_seconds.map_or(pause, |earlier| f64::midpoint(earlier.into(), pause)).ceil() as u32);
    }

    /// The pod whose log has stood still for the job's stall timeout, and for how long. A log that cannot be read is no stall.
    pub(super) fn stalled(&self, roster: &ClassifiedPods<'a>) -> Option<(&'a Arc<Pod>, Duration)> {
        let (timeout, report) = (self.seen.job.spec.progress.stall_timeout?, self.seen.report?);
        let pod = self.reporter(roster).filter(|pod| pod.uid == report.pod.uid && !self.is_finishing())?;
        (report.reading.time.since(report.reading.advanced) >= timeout).then_some((pod, timeout))
    }
}

fn is_young(pod: &Pod, now: Time) -> bool {
    matches!(membership(pod).state, RunState::Running { since } if now.since(since) < START)
}

/// A counter that no change of size could have made of the earlier one is that of the data's preparation.
fn is_too_long(now: &Position, size: u32, before: &Progress) -> bool {
    let stretch = (f64::from(before.trainers) / f64::from(size.max(1))).max(1.0) * 1.1;
    now.counter_length.zip(before.counter_length).is_some_and(|(new, old)| new as f64 > old as f64 * stretch + 1.0)
}

impl Observed<'_> {
    /// Without a target that waited for a checkpoint until it had led back to where the job is. Its victims still stand.
    pub(super) fn without_futile_target(self) -> Self {
        let nodes = |placement: &Placement| {
            let mut nodes: Vec<_> = placement.iter().map(|(slot, node)| (slot.role.clone(), node.clone())).collect();
            nodes.sort();
            nodes
        };
        let status = &self.job.status;
        let is_futile = |target: &Target| {
            status.reason == Reason::AwaitingCheckpoint
                && !target.victims.is_empty()
                && target.change.as_ref().is_some_and(|change| change.cause.is_optional())
                && nodes(&target.placement) == nodes(&status.placement)
        };
        Self { target: self.target.filter(|target| !is_futile(target)), ..self }
    }
}

/// A step of the new attempt, counted as the one before would have.
fn in_earlier_steps(step: u64, now: &Position, size: u32, before: &Progress) -> Option<u64> {
    let (old, new) = match (before.counter_length, now.counter_length) {
        _ if now.is_adrift || (before.total.is_none() && now.total.is_some()) => return None,
        (Some(old), Some(new)) if old != new => (old, new),
        _ => return Some(step),
    };
    let grows_with_size =
        (0.9..1.1).contains(&(old as f64 * f64::from(before.trainers) / (new as f64 * f64::from(size))));
    if now.is_per_epoch || grows_with_size {
        return Some((step as f64 * old as f64 / new as f64) as u64);
    }
    // It counts only what was left to do.
    old.checked_sub(new).map(|done| done + step)
}

/// Until when an optional resize waits for the job's next checkpoint.
pub(super) fn checkpoint_due(seen: Observed) -> Option<Time> {
    let (status, target) = (&seen.job.status, seen.target?);
    let checkpoint = status.progress.as_ref()?.checkpoint.as_ref()?;
    let is_optional = target.change.as_ref().is_some_and(|change| change.cause.is_optional()) && !target.is_urgent;
    let is_at_work = status.phase == Phase::Running && status.restart.is_none() && seen.job.spec.runtime.is_group();
    let saves_when_stopped = status.progress.as_ref()?.saves_when_stopped;
    if !is_optional
        || !is_at_work
        || target.placement == status.placement
        || saves_when_stopped
        || seen.now.since(checkpoint.time) <= FRESH
    {
        return None;
    }
    let patience =
        checkpoint.interval_seconds.map_or(PATIENCE.1 / 3, |seconds| Duration::from_secs(2 * u64::from(seconds)));
    Some(seen.target_since.plus(patience.clamp(PATIENCE.0, PATIENCE.1))).filter(|due| seen.now < *due)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_of_another_length_is_compared_on_the_old_scale() {
        let before =
            Progress { step: 450, total: Some(1000), counter_length: Some(1000), trainers: 2, ..Progress::default() };
        let counter = |length| Position { total: Some(length), counter_length: Some(length), ..Position::default() };
        for (what, step, position, resumed) in [
            ("the same counter", 400, counter(1000), Some(400)),
            ("steps twice as large", 200, counter(500), Some(400)),
            ("only the steps that were left", 0, counter(600), Some(400)),
            ("epochs without numbers", 0, Position { is_adrift: true, ..counter(1000) }, None),
        ] {
            assert_eq!(in_earlier_steps(step, &position, 4, &before), resumed, "{what}");
        }
    }
}
