//! What the daemon would read in a job's log.

use super::objects::time;
use crate::{
    lifecycle::{ProgressReport, Watch},
    progress::{Position, Reading},
    simulator::{Setup, world::Job},
};

/// The training that one reading of the speed covers, as with the daemon's default interval.
const READING_SECONDS: f64 = 30.0;

#[derive(Default)]
pub struct Log {
    pub report: Option<ProgressReport>,
    last_speed: f64,
}

impl Log {
    /// Returns whether there was anything to read.
    pub fn read(&mut self, watch: &Watch, job: &Job, setup: &Setup, now: f64, noise: &mut fastrand::Rng) -> bool {
        let (Some(run), Some(pod)) = (job.training.run, watch.pods.first.first()) else { return false };
        let (began, first_step) = run.first_step;
        if now <= began {
            return false;
        }
        let speed = (now - self.last_speed.max(began) >= READING_SECONDS).then(|| {
            self.last_speed = now;
            run.pace.iterations_per_second * (setup.noise * normal(noise)).exp()
        });
        let total = (!setup.hide_totals).then(|| (job.spec.work.total_iterations() as u64).max(1));
        let reading = Reading {
            time: time(now),
            advanced: time(now),
            position: Some(Position { step: job.training.position.iterations as u64, total, ..Position::default() }),
            speed,
            checkpoint: job.training.checkpoint.map(|(position, saved)| (position.iterations as u64, time(saved))),
            is_from_start: true,
            began: Some((first_step as u64, time(began))),
            ..Reading::default()
        };
        self.report = Some(ProgressReport { pod: pod.clone(), layout: watch.layout, reading });
        true
    }
}

/// A standard normal sample, by Box and Muller's method.
fn normal(random: &mut fastrand::Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}
