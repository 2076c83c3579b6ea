//! The truth about a job: how much there is to do, and how fast it goes on which nodes. Our policies never see this.

use std::{collections::BTreeMap, rc::Rc};

use super::application::Application;

pub enum Work {
    /// A share of each iteration does not get faster with more trainers.
    Amdahl { serial: f64, iterations: f64 },
    /// Iterations per second, by size.
    Listed { speeds: Rc<BTreeMap<u32, f64>>, iterations: f64 },
    /// `iterations` has the count at the end of each epoch, were the batch exactly as asked.
    Epochs { application: Rc<Application>, batch: u32, iterations: Vec<f64> },
}

/// How far a job is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Position {
    pub iterations: f64,
    epoch: usize,
    progress: f64,
}

/// How a job goes on the nodes that it has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    pub iterations_per_second: f64,
    batch: f64,
}

/// What one trainer does in a second, where the trace does not say.
const ITERATIONS_PER_SECOND: f64 = 10.0;

fn speed_up(serial: f64, size: u32) -> f64 {
    f64::from(size) / (1.0 + serial * f64::from(size.saturating_sub(1)))
}

impl Work {
    /// It takes `duration` with `size` trainers.
    pub fn by_amdahl(serial: f64, size: u32, duration: f64) -> Self {
        Self::Amdahl { serial, iterations: duration * ITERATIONS_PER_SECOND * speed_up(serial, size) }
    }

    pub fn by_epochs(application: Rc<Application>, batch: u32) -> Self {
        let (mut start, mut total, mut iterations) = (0.0, 0.0, Vec::new());
        for (epoch, end) in application.epoch_ends.iter().enumerate() {
            total += (end - start).max(0.0) / application.gain(epoch, batch.into());
            start = *end;
            iterations.push(total);
        }
        Self::Epochs { application, batch, iterations }
    }

    pub fn total_iterations(&self) -> f64 {
        match self {
            Self::Amdahl { iterations, .. } | Self::Listed { iterations, .. } => *iterations,
            Self::Epochs { iterations, .. } => iterations.last().copied().unwrap_or(0.0),
        }
    }

    /// `nodes` has the trainers on each node, and `speed` is that of the slowest GPU among them.
    pub fn pace(&self, nodes: &[u32], speed: f64) -> Pace {
        let size: u32 = nodes.iter().sum();
        let (iterations_per_second, batch) = match self {
            _ if size == 0 => (0.0, 0.0),
            Self::Amdahl { serial, .. } => (ITERATIONS_PER_SECOND * speed_up(*serial, size) * speed, 0.0),
            // Trainers beyond a size that was measured stand idle.
            Self::Listed { speeds, .. } => {
                (speeds.range(..=size).next_back().map_or(0.0, |(_, listed)| listed * speed), 0.0)
            }
            Self::Epochs { application, batch, .. } => {
                let (seconds, batch) = application.iteration(*batch, nodes, speed);
                (1.0 / seconds, batch)
            }
        };
        Pace { iterations_per_second, batch }
    }

    /// Trains for `seconds`. Returns how many of them it took, if the work was finished.
    pub fn advance(&self, position: &mut Position, pace: Pace, seconds: f64) -> Option<f64> {
        let Self::Epochs { application, batch, iterations } = self else {
            let needed = (self.total_iterations() - position.iterations) / pace.iterations_per_second;
            position.iterations += seconds * pace.iterations_per_second;
            return (needed <= seconds).then_some(needed);
        };
        let mut left = seconds;
        while left > 0.0 {
            let (epoch, end) = (position.epoch, application.epoch_ends[position.epoch]);
            let goodput = application.gain(epoch, pace.batch) * pace.iterations_per_second;
            let needed = ((end - position.progress) / goodput).max(0.0);
            if needed > left {
                position.progress += goodput * left;
                position.iterations =
                    iterations[epoch] - (end - position.progress) / application.gain(epoch, (*batch).into());
                break;
            }
            // As in the authors' simulator, an epoch ends on a whole second.
            left -= needed.round();
            *position = Position { iterations: iterations[epoch], epoch: epoch + 1, progress: end };
            if position.epoch == iterations.len() {
                return Some(seconds - left);
            }
        }
        None
    }
}
