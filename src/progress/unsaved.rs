//! The work that a job would lose by a restart, if it has shown no way to keep it.

use std::time::Duration;

use crate::model::Progress;

/// Long enough for a new job to be measured and given its share.
const SUBSTANTIAL_SECONDS: f64 = 300.0;
const SUBSTANTIAL_SHARE: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct UnsavedWork {
    /// How long it took.
    pub seconds: f64,
    /// Its share of all the job's steps, and its size beside those that are left.
    share: Option<f64>,
    pub(super) of_the_rest: Option<f64>,
}

impl UnsavedWork {
    /// `running` is the age of the attempt. Steps that do not fit into it were done earlier, and so were kept somehow.
    pub fn new(progress: Option<&Progress>, running: Duration) -> Self {
        let running = running.as_secs_f64();
        let Some(progress) = progress else { return Self { seconds: running, share: None, of_the_rest: None } };
        let speed = progress.steps_per_second.filter(|speed| *speed > 0.0);
        let steps = speed.map_or(f64::INFINITY, |speed| speed * running).min(progress.step as f64);
        Self {
            seconds: speed.map_or(running, |speed| steps / speed),
            share: progress.total.map(|total| steps / total.max(1) as f64),
            of_the_rest: progress.total.map(|total| steps / total.saturating_sub(progress.step).max(1) as f64),
        }
    }

    /// Too much to throw away for another job's gain.
    pub fn is_substantial(&self) -> bool {
        self.seconds >= SUBSTANTIAL_SECONDS || self.share >= Some(SUBSTANTIAL_SHARE)
    }
}
