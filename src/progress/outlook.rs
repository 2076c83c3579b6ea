//! Learns a job's speed at every size from noisy readings at a few. The daemon and the simulator share this.

use super::unsaved::UnsavedWork;
use crate::model::{Progress, Sizes, Speed, WorkPerStep};

/// Beyond this many readings at one size, older ones fade.
const MEMORY: u32 = 12;
/// A reading that is further than this from the mean, as over a silent validation, counts as only this far.
const OUTLIER: f64 = 1.3;
const MOST_SIZES: usize = 24;
/// Growth stops where doubling the size gains less than this.
pub const LEAST_GAIN: f64 = 1.07;
/// The error of one reading.
const NOISE: f64 = 0.05;
/// The work assumed of a job that has told nothing, in seconds of one trainer.
const UNKNOWN_WORK: f64 = 4000.0;
const UNKNOWN_PAUSE: f64 = 30.0;

/// Until readings say otherwise: the speed that is left to a job on several nodes, on more than it needs, and with a last
/// node that is part empty.
const ACROSS_NODES: f64 = 0.8;
const SCATTERED: f64 = 0.9;
const RAGGED: f64 = 0.85;
/// A doubling that has not been tried is hoped to gain 19%, which repays a long job's resize and not a short one's.
const HOPED_EXPONENT: f64 = 0.25;

/// Adds a reading to the speeds that a status stores.
pub fn record_speed(
    speeds: &mut Vec<Speed>,
    (trainers, nodes): (u32, u32),
    steps_per_second: f64,
    counter_length: Option<u64>,
) {
    if !(1e-9..1e12).contains(&steps_per_second) {
        return;
    }
    let at = speeds.partition_point(|speed| (speed.trainers, speed.nodes) < (trainers, nodes));
    if speeds.get(at).is_none_or(|speed| (speed.trainers, speed.nodes) != (trainers, nodes)) {
        speeds.insert(at, Speed { trainers, nodes, steps_per_second, readings: 0, counter_length });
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

/// What is known and guessed of a job's future.
#[derive(Clone, Debug, PartialEq)]
pub struct Outlook {
    pub preferred: Option<u32>,
    /// It has readings, or is expected to have one soon.
    pub is_watched: bool,
    /// By size, and then by nodes.
    all: Vec<Measurement>,
    /// For each size, the one on the fewest nodes.
    measured: Vec<Measurement>,
    /// In the units of a measurement's rate.
    work_done: f64,
    work_left: Option<f64>,
    pub pause_seconds: f64,
    /// Present if a restart is expected to send it back to its first step.
    pub unsaved: Option<UnsavedWork>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Measurement {
    size: u32,
    nodes: u32,
    /// Work per second, comparable between sizes.
    rate: f64,
    readings: u32,
}

/// So many trainers on so many nodes, of which one would hold `per_node`.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub size: u32,
    pub nodes: u32,
    pub per_node: u32,
}

impl Layout {
    pub fn packed(size: u32, per_node: u32) -> Self {
        Self { size, nodes: size.div_ceil(per_node.max(1)), per_node: per_node.max(1) }
    }
}

impl Outlook {
    pub fn new(progress: Option<&Progress>, preferred: Option<u32>, work_per_step: Option<WorkPerStep>) -> Self {
        let none = Progress::default();
        let progress = progress.unwrap_or(&none);
        let work_per_step = work_per_step.unwrap_or_else(|| infer_work_per_step(&progress.speeds));
        let work = |size: u32| if work_per_step == WorkPerStep::PerTrainer { f64::from(size) } else { 1.0 };
        let sound =
            progress.speeds.iter().filter(|speed| speed.trainers > 0 && (1e-9..1e12).contains(&speed.steps_per_second));
        let measure = |speed: &Speed| Measurement {
            size: speed.trainers,
            nodes: speed.nodes.max(1),
            rate: speed.steps_per_second * work(speed.trainers),
            readings: speed.readings.max(1),
        };
        let mut all: Vec<Measurement> = sound.map(measure).collect();
        all.sort_by_key(|point| (point.size, point.nodes));
        let mut measured = all.clone();
        measured.dedup_by_key(|point| point.size);
        Self {
            preferred,
            is_watched: !measured.is_empty(),
            all,
            measured,
            work_done: progress.step as f64 * work(progress.trainers),
            work_left: progress.total.map(|total| total.saturating_sub(progress.step) as f64 * work(progress.trainers)),
            pause_seconds: progress.pause_seconds.map_or(UNKNOWN_PAUSE, f64::from),
            unsaved: None,
        }
    }

    pub fn expecting_readings(self, is_expected: bool) -> Self {
        Self { is_watched: self.is_watched || is_expected, ..self }
    }

    pub fn with_unsaved_work(self, unsaved: Option<UnsavedWork>) -> Self {
        Self { unsaved, ..self }
    }

    /// The training time that a restart costs.
    pub fn restart_seconds(&self) -> f64 {
        self.pause_seconds + self.unsaved.map_or(0.0, |unsaved| unsaved.seconds)
    }

    /// Whether going from one layout to a larger one saves more time than the job's unsaved work took, and the pause.
    pub fn repays_unsaved_work(&self, from: Layout, to: Layout) -> bool {
        match self.unsaved {
            None => true,
            Some(_) if self.has_readings() => {
                (self.seconds_left(to) + self.restart_seconds()) * LEAST_GAIN < self.seconds_left(from)
            }
            Some(UnsavedWork { of_the_rest: Some(redone), .. }) => {
                (self.rate(from) / self.rate(to) + redone) * LEAST_GAIN < 1.0
            }
            // Nothing says what there is to gain.
            Some(unsaved) => !unsaved.is_substantial(),
        }
    }

    pub fn has_readings(&self) -> bool {
        !self.measured.is_empty()
    }

    pub fn sizes_measured(&self) -> impl ExactSizeIterator<Item = u32> {
        self.measured.iter().map(|point| point.size)
    }

    /// The largest size to try until more is known. A job whose first reading is due starts as its owner would have it.
    pub fn reach(&self, sizes: &Sizes, per_node: u32) -> Option<u32> {
        let Some(largest) = self.measured.last().map(|point| point.size) else {
            return self.preferred.filter(|_| self.is_watched).map(|preferred| preferred.max(per_node));
        };
        Some(largest.saturating_mul(2).max(self.preferred.unwrap_or(0)).max(sizes.above(largest).unwrap_or(0)))
    }

    /// The size beyond which none that was measured is faster by enough, with what a doubling gained at most.
    pub fn plateau(&self) -> Option<(u32, f64)> {
        self.measured.iter().find_map(|base| {
            let larger = || self.measured.iter().filter(|point| point.size > base.size);
            larger().find(|point| is_well_above(point, base))?;
            let gain = |point: &Measurement, doubt: f64| {
                let doublings = (f64::from(point.size) / f64::from(base.size)).log2().max(0.5);
                let noise = NOISE * (1.0 / f64::from(base.readings) + 1.0 / f64::from(point.readings)).sqrt();
                (point.rate / base.rate * (1.0 + doubt * noise)).powf(1.0 / doublings)
            };
            let is_flat = larger().all(|point| gain(point, 0.5) < LEAST_GAIN);
            is_flat.then(|| (base.size, larger().map(|point| gain(point, 0.0)).fold(0.0, f64::max)))
        })
    }

    /// The speed-up that most jobs have. An owner tends to pick a size at which two thirds of the trainers' time is of use.
    fn prior(&self, layout: Layout) -> f64 {
        let Layout { size, nodes, .. } = layout;
        let serial = self.preferred.filter(|size| *size > 1).map_or(0.2, |size| 0.5 / f64::from(size - 1));
        let left = if nodes > 1 && self.is_watched { ACROSS_NODES } else { 1.0 } * self.untidiness(layout);
        left * f64::from(size) / (1.0 + serial * f64::from(size.saturating_sub(1)))
    }

    /// The speed that is left on an awkward layout. No guess about nodes is made for a job that could never correct it.
    fn untidiness(&self, Layout { size, nodes, per_node }: Layout) -> f64 {
        let losses = [(nodes > size.div_ceil(per_node), SCATTERED), (size > per_node && size % per_node != 0, RAGGED)];
        losses.into_iter().filter(|(applies, _)| *applies && self.is_watched).map(|(_, left)| left).product()
    }

    /// Work per second: as measured, or else the prior corrected by how far the nearest readings were from it.
    pub fn rate(&self, layout: Layout) -> f64 {
        if let Some(point) = self.all.iter().find(|point| (point.size, point.nodes) == (layout.size, layout.nodes)) {
            return point.rate;
        }
        let error = |point: &Measurement| {
            (point.rate / self.prior(Layout { size: point.size, nodes: point.nodes, ..layout })).ln()
        };
        let through = |low: &Measurement, high: &Measurement| {
            let share =
                (f64::from(layout.size) / f64::from(low.size)).ln() / (f64::from(high.size) / f64::from(low.size)).ln();
            error(low) * (1.0 - share) + error(high) * share
        };
        let corrected = |error: f64| self.prior(layout) * error.exp();
        match self.measured.split_at(self.measured.partition_point(|point| point.size < layout.size)) {
            ([.., below], [above, ..]) => corrected(through(below, above)),
            ([.., below], []) => corrected(error(below)).max(self.hoped_for(below, layout)),
            // A job that gains little from growing loses little from shrinking.
            ([], [above, rest @ ..]) => {
                let trend = rest
                    .iter()
                    .find(|point| is_well_above(point, above))
                    .map(|next| corrected(through(above, next)).min(above.rate));
                corrected(error(above)).max(trend.unwrap_or(0.0))
            }
            ([], []) => corrected(0.0),
        }
    }

    /// What growing beyond the largest size is expected to bring at least, so that a gloomy prior is put to the test.
    fn hoped_for(&self, largest: &Measurement, layout: Layout) -> f64 {
        let growth = f64::from(layout.size) / f64::from(largest.size);
        largest.rate * growth.powf(HOPED_EXPONENT) * self.untidiness(layout)
    }

    /// The work left, in the units of [`Outlook::rate`]. Without a total, a job that has run long will run long.
    pub fn work_left(&self) -> f64 {
        match self.work_left {
            _ if !self.has_readings() => UNKNOWN_WORK,
            Some(left) => left,
            None => self.work_done.max(UNKNOWN_WORK * self.rate(Layout::packed(1, 1))),
        }
    }

    pub fn seconds_left(&self, layout: Layout) -> f64 {
        self.work_left() / self.rate(layout)
    }
}

/// Between sizes that are closer, noise would pass for a trend.
fn is_well_above(point: &Measurement, base: &Measurement) -> bool {
    2 * u64::from(point.size) >= 3 * u64::from(base.size)
}

impl Default for Outlook {
    fn default() -> Self {
        Self::new(None, None, None)
    }
}

/// A job whose counter is half as long at twice the size does twice the work in each step.
fn infer_work_per_step(speeds: &[Speed]) -> WorkPerStep {
    let lengths: Vec<(f64, f64)> =
        speeds.iter().filter_map(|speed| Some((speed.trainers.into(), speed.counter_length? as f64))).collect();
    match lengths[..] {
        [(few, long), .., (many, short)] if short < long && (0.9..1.1).contains(&(few * long / (many * short))) => {
            WorkPerStep::PerTrainer
        }
        _ => WorkPerStep::Fixed,
    }
}
