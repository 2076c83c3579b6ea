//! The restart budget, which keeps a group's resizes to about a tenth of its time.
//!
//! Each resize is a debt that the job pays off in ten times its pause. It may owe a few, so that a new job can find its size.

use std::time::Duration;

use crate::model::{ResizeCause, Time, TimeExt};

const PAUSES_TO_REPAY: f64 = 10.0;
/// One resize that went badly must not keep a job small for half a day.
const LONGEST_PAUSE: f64 = 300.0;
/// The resizes that a job may owe and still grow, and still give up trainers for another job's gain. It stops growing
/// first, since a job that stays small leaves capacity to the next arrivals, and one that stays large keeps it from them.
const DEBT_TO_GROW: u32 = 2;
const DEBT_TO_SHRINK: u32 = 5;

/// The default is never spent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RestartBudget {
    applies: bool,
    /// It does not grow or move before this time.
    pub spent_until: Time,
    /// It gets no optional resize at all before this time.
    pub overdrawn_until: Time,
    /// When it last shrank for a new job, and when that resize alone is repaid.
    last_arrival: Option<(Time, Time)>,
}

impl RestartBudget {
    /// `resizes` come oldest first, and each costs `pause_seconds`.
    pub fn new(resizes: impl IntoIterator<Item = (Time, ResizeCause)>, pause_seconds: f64) -> Self {
        let period = Duration::from_secs_f64(pause_seconds.min(LONGEST_PAUSE) * PAUSES_TO_REPAY);
        let (mut repaid, mut last_arrival) = (Time::UNIX_EPOCH, None);
        for (time, cause) in resizes {
            repaid = repaid.max(time).plus(period);
            last_arrival = (cause == ResizeCause::WaitingJob).then(|| (time, time.plus(period))).or(last_arrival);
        }
        let until_owing = |resizes: u32| repaid.minus(period * resizes);
        Self {
            applies: true,
            spent_until: until_owing(DEBT_TO_GROW),
            overdrawn_until: until_owing(DEBT_TO_SHRINK),
            last_arrival,
        }
    }

    /// When it shrank for a new job, if it has not yet repaid that.
    pub fn recent_arrival(&self, now: Time) -> Option<Time> {
        self.last_arrival.filter(|(_, repaid)| now < *repaid).map(|(time, _)| time)
    }

    /// Whether shrinking and growing back would take more than the budget of so little time.
    pub fn is_too_short(&self, seconds_left: f64, pause_seconds: f64) -> bool {
        self.applies && seconds_left < 2.0 * PAUSES_TO_REPAY * pause_seconds.min(LONGEST_PAUSE)
    }

    /// Whether it should be spared from shrinking for a new job, if there is another way.
    pub fn is_strained(&self, now: Time) -> bool {
        now < self.spent_until || self.recent_arrival(now).is_some()
    }
}
