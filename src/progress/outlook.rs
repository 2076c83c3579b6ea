//! Learns a job's speed at every size from noisy readings at a few. The daemon and the simulator share this.

use std::collections::BTreeSet;

use super::{speeds::infer_work_per_step, unsaved::UnsavedWork};
use crate::model::{PlacedOn, Progress, Sizes, Speed, WorkPerStep};

/// Growth stops where doubling the size gains less than this.
pub const LEAST_GAIN: f64 = 1.07;
/// The error of one reading.
const NOISE: f64 = 0.05;
/// The work assumed of a job that has told nothing, in seconds of one trainer.
const UNKNOWN_WORK: f64 = 4000.0;
const UNKNOWN_PAUSE: f64 = 30.0;
/// A first start that takes longer than this was probably preparing data, which the next finds ready.
const LONGEST_GUESSED_PAUSE: f64 = 300.0;

/// Until readings say otherwise: the speed that is left to a job on several nodes, on more than it needs, and with a last
/// node that is part empty.
const ACROSS_NODES: f64 = 0.8;
const SCATTERED: f64 = 0.9;
const RAGGED: f64 = 0.85;
/// A doubling that has not been tried is hoped to gain 19%, which repays a long job's resize and not a short one's.
const HOPED_EXPONENT: f64 = 0.25;

/// What is known and guessed of a job's future.
#[derive(Clone, Debug, PartialEq)]
pub struct Outlook {
    pub preferred: Option<u32>,
    /// It has readings, or is expected to have one soon.
    pub is_watched: bool,
    /// By size, and then by nodes. They are all of one GPU type, at first that of the latest reading.
    all: Vec<Measurement>,
    /// For each size, the one on the fewest nodes.
    measured: Vec<Measurement>,
    /// The same as `all` for each GPU type that it has run on by itself.
    by_type: Vec<(String, Vec<Measurement>)>,
    /// How much faster than usual its GPUs are, which matters only until it has a reading.
    gpu_speed: f64,
    /// In the units of a measurement's rate.
    work_done: f64,
    work_left: Option<f64>,
    /// What jobs like it have in all, in seconds of one trainer.
    usual_work: Option<f64>,
    pub pause_seconds: f64,
    /// What its resizes have cost on top of that, in steps that were done again.
    pub redone_seconds: f64,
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
        let on = |gpu_type: Option<&String>| {
            let of_type = sound.clone().filter(|speed| speed.gpu_type.as_ref() == gpu_type);
            let mut points: Vec<Measurement> = of_type.map(measure).collect();
            points.sort_by_key(|point| (point.size, point.nodes));
            points
        };
        // Just after a move, it has no reading yet on the type that it is on.
        let present = sound.clone().find(|speed| speed.gpu_type == progress.gpu_type);
        let all = on(present
            .or_else(|| sound.clone().max_by_key(|speed| speed.readings))
            .and_then(|speed| speed.gpu_type.as_ref()));
        let measured = on_fewest_nodes(&all);
        let types: BTreeSet<_> = sound.clone().filter_map(|speed| speed.gpu_type.as_ref()).collect();
        let types = types.into_iter().filter(|name| !name.contains(PlacedOn::TYPE_SEPARATOR));
        Self {
            preferred,
            is_watched: !measured.is_empty(),
            all,
            measured,
            by_type: types.map(|name| (name.clone(), on(Some(name)))).collect(),
            gpu_speed: 1.0,
            work_done: progress.step as f64 * work(progress.trainers),
            work_left: progress.total.map(|total| total.saturating_sub(progress.step) as f64 * work(progress.trainers)),
            usual_work: None,
            pause_seconds: expected_pause(progress),
            redone_seconds: (progress.pause_seconds.map_or(0.0, f64::from) - expected_pause(progress)).max(0.0),
            unsaved: None,
        }
    }

    pub fn expecting_readings(self, is_expected: bool) -> Self {
        Self { is_watched: self.is_watched || is_expected, ..self }
    }

    pub fn expecting_work(self, seconds: f64) -> Self {
        Self { usual_work: Some(seconds), ..self }
    }

    /// The work that it has done and is expected to have in all, in seconds of one trainer.
    pub fn length(&self) -> Option<(f64, f64)> {
        let alone = self.has_readings().then(|| self.rate(Layout::packed(1, 1)))?;
        Some((self.work_done / alone, (self.work_done + self.work_left()) / alone))
    }

    /// Its time left is more than the guess that is made of any job.
    pub fn has_expected_end(&self) -> bool {
        self.tells_its_length() || self.usual_work.is_some()
    }

    pub fn tells_its_length(&self) -> bool {
        self.has_readings() && self.work_left.is_some()
    }

    pub fn with_unsaved_work(self, unsaved: Option<UnsavedWork>) -> Self {
        Self { unsaved, ..self }
    }

    /// Whether it can tell one GPU type from another. It cannot if its readings do not say which they are from.
    pub fn knows_its_types(&self) -> bool {
        !self.has_readings() || !self.by_type.is_empty()
    }

    /// The one whose readings it goes by.
    pub fn gpu_type(&self) -> Option<&str> {
        self.by_type.iter().find(|(_, points)| *points == self.all).map(|(name, _)| &**name)
    }

    /// Its future on one GPU type. For a type that it has not met, the readings of another are scaled by `speed_of` the two.
    pub fn on(&self, gpu_type: &str, speed_of: impl Fn(&str) -> f64) -> Self {
        let own = self.by_type.iter().find(|(name, _)| name == gpu_type);
        let Some((source, points)) = own.or_else(|| self.best_known_type()) else {
            return Self { gpu_speed: speed_of(gpu_type), ..self.clone() };
        };
        let ratio = speed_of(gpu_type) / speed_of(source);
        let all: Vec<_> = points.iter().map(|point| Measurement { rate: point.rate * ratio, ..*point }).collect();
        self.with_measurements(all)
    }

    fn with_measurements(&self, all: Vec<Measurement>) -> Self {
        let (measured, work_left) = (on_fewest_nodes(&all), Some(self.work_left()));
        Self { all, measured, work_left, by_type: Vec::new(), ..*self }
    }

    fn best_known_type(&self) -> Option<&(String, Vec<Measurement>)> {
        self.by_type.iter().max_by_key(|(_, points)| points.len())
    }

    /// Its speed on each GPU type beside that on one of them, if it has met several.
    pub fn speeds_by_type(&self) -> Vec<(&str, f64)> {
        let Some((_, known)) = self.best_known_type().filter(|_| self.by_type.len() > 1) else { return Vec::new() };
        let reference = self.with_measurements(known.clone());
        // The nearer two sizes are, the less the guess at its scaling matters. At small ones the network matters least.
        let distance = |point: &&Measurement| {
            let gap = |a: u32, b: u32| u64::from(a.max(b)) * 100 / u64::from(a.min(b));
            let gaps = known.iter().map(|other| gap(point.size, other.size));
            (gaps.min(), point.size)
        };
        let ratio = |points: &[Measurement]| {
            let &Measurement { size, nodes, rate, .. } = points.iter().min_by_key(distance)?;
            Some(rate / reference.rate(Layout { size, nodes, per_node: size.div_ceil(nodes) }))
        };
        self.by_type.iter().filter_map(|(name, points)| Some((&**name, ratio(points)?))).collect()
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
            ([], []) => corrected(0.0) * self.gpu_speed,
        }
    }

    /// What growing beyond the largest size is expected to bring at least, so that a gloomy prior is put to the test.
    fn hoped_for(&self, largest: &Measurement, layout: Layout) -> f64 {
        let growth = f64::from(layout.size) / f64::from(largest.size);
        largest.rate * growth.powf(HOPED_EXPONENT) * self.untidiness(layout)
    }

    /// The work left, in the units of [`Outlook::rate`]. Without a total, a job that has run long will run long.
    pub fn work_left(&self) -> f64 {
        let alone = || self.rate(Layout::packed(1, 1));
        match (self.work_left, self.usual_work) {
            (_, usual) if !self.has_readings() => usual.unwrap_or(UNKNOWN_WORK),
            (Some(left), _) => left,
            (None, Some(usual)) => usual * alone() - self.work_done,
            (None, None) => self.work_done.max(UNKNOWN_WORK * alone()),
        }
    }

    pub fn seconds_left(&self, layout: Layout) -> f64 {
        self.work_left() / self.rate(layout)
    }
}

/// What a resize that Bellows chooses would cost. It waits for a checkpoint if there are any, and so loses no steps.
fn expected_pause(progress: &Progress) -> f64 {
    match (progress.pause_seconds, progress.start_seconds) {
        (None, start) => f64::from(start.unwrap_or(0)).clamp(UNKNOWN_PAUSE, LONGEST_GUESSED_PAUSE),
        (Some(_), Some(start)) if progress.checkpoint.is_some() => start.into(),
        (Some(pause), _) => pause.into(),
    }
}

fn on_fewest_nodes(all: &[Measurement]) -> Vec<Measurement> {
    all.chunk_by(|a, b| a.size == b.size).map(|of_size| of_size[0]).collect()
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
