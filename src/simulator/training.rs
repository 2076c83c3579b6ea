//! A job's processes: when they train, what they have saved, and what a stop makes them do again.

use super::{
    costs::Costs,
    work::{Pace, Position, Work},
};

#[derive(Default)]
pub struct Training {
    pub position: Position,
    pub run: Option<Run>,
    /// Where it would resume, and when that was saved.
    pub checkpoint: Option<(Position, f64)>,
    /// Seconds of its trainers that went into steps which have not been lost.
    pub kept_seconds: f64,
    unsaved_seconds: f64,
}

/// The processes of one start.
#[derive(Clone, Copy)]
pub struct Run {
    pub pace: Pace,
    pub size: u32,
    /// When it takes its first step, and after how many iterations.
    pub first_step: (f64, f64),
    pub next_checkpoint: Option<f64>,
}

impl Training {
    /// The processes begin at `time`.
    pub fn start(&mut self, pace: Pace, size: u32, time: f64, costs: &Costs) {
        self.stop();
        let first_step = (time + costs.restart, self.position.iterations);
        let next_checkpoint = costs.checkpoint_interval.map(|interval| first_step.0 + interval);
        self.run = Some(Run { pace, size, first_step, next_checkpoint });
    }

    pub fn stop(&mut self) {
        if self.run.take().is_some() {
            self.position = self.checkpoint.map(|(position, _)| position).unwrap_or_default();
            self.kept_seconds -= std::mem::take(&mut self.unsaved_seconds);
        }
    }

    /// Trains between two times. Returns when the work was finished, if it was.
    pub fn advance(&mut self, work: &Work, costs: &Costs, from: f64, until: f64) -> Option<f64> {
        let run = self.run.as_mut()?;
        let mut now = from.max(run.first_step.0);
        while now < until {
            let end = run.next_checkpoint.map_or(until, |time| time.min(until));
            let took = work.advance(&mut self.position, run.pace, end - now);
            let spent = took.unwrap_or(end - now) * f64::from(run.size);
            self.kept_seconds += spent;
            self.unsaved_seconds += spent;
            if let Some(took) = took {
                self.run = None;
                return Some(now + took);
            }
            if run.next_checkpoint.is_none_or(|time| time <= end) {
                (self.checkpoint, self.unsaved_seconds) = (Some((self.position, end)), 0.0);
                run.next_checkpoint = costs.checkpoint_interval.map(|interval| end + interval);
            }
            now = end;
        }
        None
    }
}
