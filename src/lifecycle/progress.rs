//! Turns what a job's logs say into its status.

use std::collections::BTreeMap;

use super::{ProgressReport, membership, running_since, watch::is_young};
use crate::model::{Checkpoint, History, Progress, Resize, Spec, Time, TimeExt};
use crate::progress::{Position, forget_doubtful_caps, record_speed};

/// Going back to the first step from fewer than this says nothing.
const FEW_STEPS: u64 = 10;
/// Where an attempt began is an estimate, so the first of this many parts of the earlier work counts as its first step.
const PARTS: u64 = 20;

/// The latest value of each metric that the spec still asks for. One that is no longer a number has none, since its
/// last good value would hide that.
pub fn metrics(spec: &Spec, report: &ProgressReport, known: &BTreeMap<String, f64>) -> BTreeMap<String, f64> {
    let is_wanted = |(name, _): &(String, f64)| spec.progress.wants_metric(name);
    let mut latest: BTreeMap<_, _> =
        known.clone().into_iter().chain(report.reading.metrics.clone()).filter(is_wanted).collect();
    latest.retain(|_, value| value.is_finite());
    latest
}

/// Whether the job has been seen to save a checkpoint or to resume from one. `history` is from before the report.
pub fn saves_work(ProgressReport { layout, reading, pod }: &ProgressReport, history: &History) -> Option<bool> {
    if membership(pod).revision != history.revision {
        return history.saves_work;
    }
    let was_seen = history.saves_work == Some(true);
    Some(match (&history.progress, reading.position) {
        (None, None) => was_seen || reading.saves_repeatedly,
        // Whatever it wrote before its first step was a download.
        (None, Some(_)) => reading.checkpoint.is_some(),
        (Some(before), position) => {
            let began =
                reading.began.filter(|(step, _)| *step >= FEW_STEPS && membership(pod).attempt != before.attempt);
            let resumed =
                began.zip(position).and_then(|((step, _), now)| in_earlier_steps(step, &now, layout.0, before));
            let has_saved = reading.checkpoint.is_some() || before.checkpoint.is_some() || before.saves_when_stopped;
            was_seen || has_saved || resumed.is_some_and(|step| step >= before.step / 2)
        }
    })
}

/// The job's progress, if the report is news, and the steps that its latest resize lost, if the report is the first to tell.
pub fn read(
    ProgressReport { layout, reading, pod }: &ProgressReport,
    history: &History,
    spec: &Spec,
    now: Time,
) -> Option<(Progress, Option<u64>)> {
    let (before, attempt) = (history.progress.clone().unwrap_or_default(), membership(pod).attempt);
    let is_new_attempt = history.progress.is_some() && attempt != before.attempt;
    // A resumed counter may show 0 before it jumps to its place.
    let is_sure = |position: &Position| {
        // A log that is seen from its start tells where the attempt began by its second step.
        let will_tell = reading.is_from_start && position.total != Some(position.step);
        let has_begun =
            reading.began.is_some() || reading.speed.is_some() || (position.step > before.step && !will_tell);
        !is_new_attempt || (has_begun && !(is_young(pod, now) && is_too_long(position, layout.0, &before)))
    };
    let position = reading.position.filter(is_sure)?;
    let is_same = (position.step, position.total, None) == (before.step, before.total, reading.speed);
    let is_news = reading.time > before.time && (is_new_attempt || !is_same || history.progress.is_none());
    if !is_news || membership(pod).revision != history.revision {
        return None;
    }

    let is_the_cause =
        |resize: &&Resize| (resize.from, resize.to, resize.lost_steps) == (before.trainers, layout.0, None);
    let (mut progress, lost_steps) = match history.resizes.last().filter(is_the_cause).zip(reading.began) {
        Some((resize, began)) if is_new_attempt => after_resize(before.clone(), resize, &position, began),
        _ => (before.clone(), None),
    };
    // The job may have been placed anew since the attempt ran. Independent trainers come and go on any type.
    let is_known_attempt = history.progress.is_some() && !is_new_attempt;
    let placed_on = history.placed_on.gpu_type().filter(|_| spec.runtime.is_group);
    let gpu_type = if is_known_attempt { before.gpu_type.clone() } else { placed_on };
    if let Some(speed) = reading.speed.filter(|_| is_known_attempt || gpu_type.is_none() || attempt == history.attempt)
    {
        record_speed(&mut progress.speeds, gpu_type.as_deref(), *layout, speed, position.counter_length);
        forget_doubtful_caps(&mut progress.speeds, gpu_type.as_deref(), *layout, spec.progress.work_per_step);
    }
    let earlier = before.checkpoint.as_ref();
    if let Some((step, time)) = reading.checkpoint.filter(|(_, time)| earlier.is_none_or(|known| known.time < *time)) {
        // Until now there was nothing to resume from.
        progress.rewinds *= u32::from(earlier.is_some());
        let interval = earlier.filter(|_| !is_new_attempt).map(|earlier| time.since(earlier.time).as_secs() as u32);
        let interval_seconds = interval.or(earlier.and_then(|earlier| earlier.interval_seconds));
        progress.checkpoint = Some(Checkpoint { step, time, interval_seconds });
    }
    let measured =
        progress.speeds.iter().find(|speed| (speed.trainers, speed.nodes) == *layout && speed.gpu_type == gpu_type);
    let speed = measured.map(|speed| speed.steps_per_second);
    let left = position.total.map(|total| total.saturating_sub(position.step));
    let progress = Progress {
        step: position.step,
        total: position.total,
        percent: position.total.map(|total| (position.step.min(total) as f64 * 100.0 / total as f64) as u32),
        steps_per_second: speed,
        seconds_left: left.zip(speed).map(|(steps, speed)| (steps as f64 / speed).min(1e15) as u64),
        trainers: layout.0,
        gpu_type,
        attempt,
        counter_length: position.counter_length,
        time: reading.time,
        start_seconds: progress.start_seconds.or_else(|| {
            let ((_, began), started) = reading.began.zip(running_since(pod))?;
            Some(began.since(started).as_secs() as u32)
        }),
        rewinds: if position.is_adrift { 0 } else { progress.rewinds },
        ..progress
    };
    Some((progress, lost_steps))
}

/// Adds what the resize cost, now that the job has begun again at `step`. Also returns the steps that it lost.
fn after_resize(
    mut progress: Progress,
    resize: &Resize,
    now: &Position,
    (step, began): (u64, Time),
) -> (Progress, Option<u64>) {
    let resumed = in_earlier_steps(step, now, resize.to, &progress);
    let lost_steps = resumed.map(|resumed| progress.step.saturating_sub(resumed));
    let was_lucky =
        progress.checkpoint.as_ref().is_some_and(|saved| Some(saved.step) >= resumed && saved.time <= resize.time);
    progress.saves_when_stopped = lost_steps == Some(0) && (progress.saves_when_stopped || !was_lucky);
    if let Some(resumed) = resumed.filter(|_| progress.step >= FEW_STEPS) {
        progress.rewinds = if resumed <= progress.step / PARTS { progress.rewinds + 1 } else { 0 };
    }
    let redone = lost_steps.zip(progress.steps_per_second).map_or(0.0, |(steps, speed)| steps as f64 / speed);
    let start = began.since(resize.time.max(progress.time)).as_secs_f64();
    let mean = |earlier: Option<u32>, new: f64| {
        earlier.map_or(new, |earlier| f64::midpoint(earlier.into(), new)).ceil() as u32
    };
    progress.start_seconds = Some(mean(progress.start_seconds.filter(|_| progress.pause_seconds.is_some()), start));
    progress.pause_seconds = Some(mean(progress.pause_seconds, start + redone));
    (progress, lost_steps)
}

/// A counter that no change of size could have made of the earlier one is that of the data's preparation.
fn is_too_long(now: &Position, size: u32, before: &Progress) -> bool {
    let stretch = (f64::from(before.trainers) / f64::from(size.max(1))).max(1.0) * 1.1;
    now.counter_length.zip(before.counter_length).is_some_and(|(new, old)| new as f64 > old as f64 * stretch + 1.0)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loss_is_read_by_default_and_has_no_value_once_it_has_diverged() {
        let (spec, known) = (Spec::default(), [("loss".into(), 9.0)].into());
        for (log, loss) in [
            ("step 1 loss 0.5 val_loss=3", Some(0.5)),
            ("{'loss': '1e-3', 'epoch': 1}", Some(0.001)),
            ("loss info follows", Some(9.0)),
            ("loss: 0.5\nloss: nan", None),
        ] {
            let mut report = ProgressReport { layout: (1, 1), reading: Default::default(), pod: Default::default() };
            report.reading.metrics.extend(crate::progress::Patterns::default().metrics(log));
            assert_eq!(metrics(&spec, &report, &known).get("loss").copied(), loss, "{log}");
        }
    }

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
