//! Keeps the speeds that a status stores: a mean of the readings for each size, number of nodes and GPU type.

use crate::model::{Speed, WorkPerStep};

/// Beyond this many readings at one size, older ones fade.
const MEMORY: u32 = 12;
/// A reading that is further than this from the mean, as over a silent validation, counts as only this far.
const OUTLIER: f64 = 1.3;
/// After this many readings at one size, a larger one that has only one for so many of them is in doubt.
const FIRST_RETRY: u32 = 16;
const OUTNUMBERED: u32 = 8;
/// That is if doubling the size gained less than this.
const POOR_GAIN: f64 = 1.1;
/// For each GPU type.
const MOST_SIZES: usize = 24;
const MOST_TYPES: usize = 6;

pub fn record_speed(
    speeds: &mut Vec<Speed>,
    gpu_type: Option<&str>,
    layout: (u32, u32),
    steps_per_second: f64,
    counter_length: Option<u64>,
) {
    if !(1e-9..1e12).contains(&steps_per_second) {
        return;
    }
    let mut on_type: Vec<_> = speeds.extract_if(.., |speed| speed.gpu_type.as_deref() == gpu_type).collect();
    let mut others: Vec<_> = speeds.iter().map(|speed| speed.gpu_type.clone()).collect();
    others.sort();
    others.dedup();
    let readings = |on: &&Option<String>| -> u64 {
        speeds.iter().filter(|speed| speed.gpu_type == **on).map(|speed| u64::from(speed.readings)).sum()
    };
    if let Some(least_known) = others.iter().min_by_key(readings).filter(|_| others.len() >= MOST_TYPES) {
        speeds.retain(|speed| speed.gpu_type != *least_known);
    }
    let (trainers, nodes) = layout;
    let gpu_type = gpu_type.map(Into::into);
    add_reading(&mut on_type, Speed { trainers, nodes, gpu_type, steps_per_second, readings: 0, counter_length });
    speeds.append(&mut on_type);
    speeds.sort_by(|a, b| (a.trainers, a.nodes, &a.gpu_type).cmp(&(b.trainers, b.nodes, &b.gpu_type)));
}

/// A larger size that seemed hardly faster keeps the job from ever being measured there again. So a few old readings of
/// one are forgotten each time that those of the present size have doubled, and the job tries it afresh ever more seldom.
pub fn forget_doubtful_caps(
    speeds: &mut Vec<Speed>,
    gpu_type: Option<&str>,
    layout: (u32, u32),
    work_per_step: Option<WorkPerStep>,
) {
    let is_present = |speed: &&Speed| (speed.trainers, speed.nodes) == layout && speed.gpu_type.as_deref() == gpu_type;
    let is_due = |speed: &&Speed| speed.readings >= FIRST_RETRY && speed.readings.is_power_of_two();
    let Some(present) = speeds.iter().find(is_present).filter(is_due).cloned() else { return };
    let grows_with_size = work_per_step.unwrap_or_else(|| infer_work_per_step(speeds)) == WorkPerStep::PerTrainer;
    let work = |speed: &Speed| speed.steps_per_second * if grows_with_size { speed.trainers.into() } else { 1.0 };
    speeds.retain(|other| {
        let doublings = (f64::from(other.trainers) / f64::from(present.trainers)).log2();
        let is_larger = other.trainers > present.trainers && other.gpu_type == present.gpu_type;
        let is_poor = work(other) < work(&present) * POOR_GAIN.powf(doublings);
        !(is_larger && is_poor && other.readings <= present.readings / OUTNUMBERED)
    });
}

fn add_reading(speeds: &mut Vec<Speed>, reading: Speed) {
    let Speed { trainers, nodes, steps_per_second, counter_length, .. } = reading;
    let at = speeds.partition_point(|speed| (speed.trainers, speed.nodes) < (trainers, nodes));
    if speeds.get(at).is_none_or(|speed| (speed.trainers, speed.nodes) != (trainers, nodes)) {
        speeds.insert(at, reading);
    }
    let speed = &mut speeds[at];
    // The earlier readings were of another counter.
    speed.readings *= u32::from(speed.counter_length == counter_length);
    speed.readings = speed.readings.saturating_add(1);
    let reach = if speed.readings > 2 { OUTLIER } else { f64::INFINITY };
    let ratio = (steps_per_second / speed.steps_per_second).clamp(1.0 / reach, reach);
    let mean = speed.steps_per_second * ratio.powf(1.0 / f64::from(speed.readings.min(MEMORY)));
    speed.steps_per_second = format!("{mean:.3e}").parse().unwrap_or(steps_per_second);
    speed.counter_length = counter_length;
    if speeds.len() > MOST_SIZES {
        // The size that says least is the one nearest to its neighbours.
        let gap = |at: &usize| u64::from(speeds[at + 1].trainers) * 1000 / u64::from(speeds[at - 1].trainers.max(1));
        let inner = (1..speeds.len() - 1).filter(|other| *other != at);
        if let Some(needless) = inner.min_by_key(gap) {
            speeds.remove(needless);
        }
    }
}

/// A job whose counter is half as long at twice the size does twice the work in each step.
pub(super) fn infer_work_per_step(speeds: &[Speed]) -> WorkPerStep {
    let lengths: Vec<(f64, f64)> =
        speeds.iter().filter_map(|speed| Some((speed.trainers.into(), speed.counter_length? as f64))).collect();
    match lengths[..] {
        [(few, long), .., (many, short)] if short < long && (0.9..1.1).contains(&(few * long / (many * short))) => {
            WorkPerStep::PerTrainer
        }
        _ => WorkPerStep::Fixed,
    }
}
