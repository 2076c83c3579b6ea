//! Pollux's measurements of one application (Qiao et al., OSDI 2021), and its model of how a job advances.

use std::{collections::BTreeMap, path::Path};

use super::table::{InputError, Row, Table};

/// The authors use less of these applications' range than they measured.
const LARGEST_LOCAL_BATCH: [(&str, u32); 1] = [("yolov3", 8)];

/// By the batch on one GPU: the time of a step, and the part of it spent exchanging gradients.
type Timings = BTreeMap<u32, [f64; 2]>;

pub struct Application {
    /// By the GPUs on each node, in their smallest rotation.
    placements: BTreeMap<Vec<u32>, Timings>,
    /// By nodes, then by GPUs in all.
    scalability: BTreeMap<u32, BTreeMap<u32, Timings>>,
    /// For each epoch, by global batch: the gradient's squared norm and its variance.
    gradients: Vec<BTreeMap<u32, [f64; 2]>>,
    /// The progress at which each epoch ends, in steps at the smallest batch.
    pub epoch_ends: Vec<f64>,
    pub global_batches: (u32, u32),
    pub local_batches: (u32, u32),
}

impl Application {
    pub fn read(folder: &Path, name: &str) -> Result<Self, InputError> {
        let timing = |row: &Row| -> Result<_, InputError> {
            let step = row.number("step_time", 1e-6, 1e6)?;
            Ok((row.count("local_bsz", 1, u32::MAX)?, [step, row.number("sync_time", 0.0, 1e6)?.min(step)]))
        };
        let mut placements: BTreeMap<Vec<u32>, Timings> = BTreeMap::new();
        let mut samples: BTreeMap<(u32, u32, u32), Vec<[f64; 2]>> = BTreeMap::new();
        for row in Table::read(&folder.join("placements.csv"), &["placement"])?.rows() {
            let digits = row.count("placement", 1, 999_999_999)?.to_string();
            let (nodes, (batch, times)): (Vec<u32>, _) =
                (digits.chars().filter_map(|digit| digit.to_digit(10)).collect(), timing(&row)?);
            samples.entry((nodes.len() as u32, nodes.iter().sum(), batch)).or_default().push(times);
            placements.entry(nodes).or_default().insert(batch, times);
        }
        for row in Table::read(&folder.join("scalability.csv"), &["num_nodes"])?.rows() {
            let (batch, times) = timing(&row)?;
            samples
                .entry((row.count("num_nodes", 1, u32::MAX)?, row.count("num_replicas", 1, u32::MAX)?, batch))
                .or_default()
                .push(times);
        }
        let mut scalability: BTreeMap<u32, BTreeMap<u32, Timings>> = BTreeMap::new();
        for ((nodes, gpus, batch), times) in samples {
            let mean = [0, 1].map(|at| times.iter().map(|times| times[at]).sum::<f64>() / times.len() as f64);
            scalability.entry(nodes).or_default().entry(gpus).or_default().insert(batch, mean);
        }
        let measured = || placements.values().flat_map(BTreeMap::keys).copied();
        let largest =
            LARGEST_LOCAL_BATCH.iter().find(|(known, _)| *known == name).map(|(_, batch)| *batch).or(measured().max());
        let local_batches = (measured().min().unwrap_or(1), largest.unwrap_or(1));
        let mut application = Self {
            placements,
            scalability,
            gradients: Vec::new(),
            epoch_ends: Vec::new(),
            global_batches: (u32::MAX, 0),
            local_batches,
        };
        application.read_epochs(folder).map(|()| application)
    }

    fn read_epochs(&mut self, folder: &Path) -> Result<(), InputError> {
        let files =
            folder.read_dir().map_err(|error| InputError(format!("cannot read {}: {error}", folder.display())))?;
        for file in files.flatten() {
            let batch = file
                .file_name()
                .to_str()
                .and_then(|name| name.strip_prefix("validation-")?.strip_suffix(".csv")?.parse().ok());
            let Some(batch @ 1..) = batch else { continue };
            self.global_batches = (self.global_batches.0.min(batch), self.global_batches.1.max(batch));
            for (epoch, row) in Table::read(&file.path(), &["progress"])?.rows().enumerate() {
                if epoch == self.epoch_ends.len() {
                    self.epoch_ends.push(f64::INFINITY);
                    self.gradients.push(BTreeMap::new());
                }
                self.epoch_ends[epoch] = self.epoch_ends[epoch].min(row.number("progress", 0.0, 1e15)?);
                self.gradients[epoch]
                    .insert(batch, [row.number("grad_sqr", 0.0, f64::MAX)?, row.number("grad_var", 0.0, f64::MAX)?]);
            }
        }
        if self.epoch_ends.is_empty() {
            Err(InputError(format!("{}: there is no validation-BATCH.csv", folder.display())))
        } else {
            Ok(())
        }
    }

    /// The time of one iteration with these GPUs on each node, and the batch that it really has.
    ///
    /// `speed` divides the time spent computing, and leaves that spent exchanging gradients.
    pub fn iteration(&self, batch: u32, nodes: &[u32], speed: f64) -> (f64, f64) {
        let gpus = nodes.iter().sum::<u32>().max(1);
        let local = batch.div_ceil(gpus);
        let micro_steps =
            local.div_ceil(self.local_batches.1).max(if gpus == 1 && batch > self.global_batches.0 { 2 } else { 1 });
        let micro_batch =
            local.div_ceil(micro_steps).min(self.global_batches.1 / gpus.saturating_mul(micro_steps)).max(1);
        let at_batch = |timings: &Timings| interpolate(timings, micro_batch.into(), |_, times| *times);
        let rotations = (0..nodes.len()).filter(|_| nodes.len() < 10).map(|by| [&nodes[by..], &nodes[..by]].concat());
        let [step, sync] = match rotations.min().and_then(|placement| self.placements.get(&placement)) {
            Some(timings) => at_batch(timings),
            // Axis by axis, where the authors triangulate.
            None => interpolate(&self.scalability, nodes.len() as f64, |measured, by_gpus| {
                interpolate(by_gpus, f64::from(gpus) * f64::from(measured) / nodes.len() as f64, |_, timings| {
                    at_batch(timings)
                })
            }),
        };
        (
            step + (f64::from(micro_steps) / speed - 1.0) * (step - sync),
            f64::from(gpus) * f64::from(micro_steps) * f64::from(micro_batch),
        )
    }

    /// The progress that one iteration with this batch makes.
    pub fn gain(&self, epoch: usize, batch: f64) -> f64 {
        let [square, variance] = interpolate(&self.gradients[epoch], batch, |_, statistics| *statistics);
        let gain = (variance + square) / (variance * f64::from(self.global_batches.0) / batch + square);
        if gain.is_normal() { gain } else { 1.0 }
    }
}

/// Linear between the two nearest keys, and level beyond the outermost.
fn interpolate<T>(points: &BTreeMap<u32, T>, at: f64, value: impl Fn(u32, &T) -> [f64; 2]) -> [f64; 2] {
    match (points.range(..=at as u32).next_back(), points.range(at.ceil() as u32..).next()) {
        (Some((low, below)), Some((high, above))) if low < high => {
            let (share, below, above) =
                ((at - f64::from(*low)) / f64::from(high - low), value(*low, below), value(*high, above));
            [0, 1].map(|at| below[at] * (1.0 - share) + above[at] * share)
        }
        (Some((key, nearest)), _) | (_, Some((key, nearest))) => value(*key, nearest),
        (None, None) => [1.0, 0.0],
    }
}
