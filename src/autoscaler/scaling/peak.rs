//! Follows a level that rises and falls, and remembers its peaks for a while.

use crate::model::Time;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RecentPeak {
    latest: i128,
    /// Earlier and higher levels, with the time at which each is forgotten.
    peaks: Vec<(i128, Time)>,
}

impl RecentPeak {
    pub fn at(level: i128) -> Self {
        Self { latest: level, peaks: Vec::new() }
    }

    /// Counts a level as seen, until it is `forgotten`.
    pub fn expect(&mut self, level: i128, forgotten: Time) {
        self.peaks.push((level, forgotten));
    }

    /// A level that it has fallen from is `forgotten` at the time given.
    pub fn follow(&mut self, level: i128, now: Time, forgotten: Time) {
        if level < self.latest {
            self.expect(self.latest, forgotten);
        }
        self.latest = level;
        self.peaks.retain(|(peak, forgotten)| *peak > level && now < *forgotten);
    }

    pub fn highest(&self) -> i128 {
        self.peaks.iter().map(|(peak, _)| *peak).fold(self.latest, i128::max)
    }

    /// When the last of its peaks is forgotten.
    pub fn until(&self) -> Option<Time> {
        self.peaks.iter().map(|(_, forgotten)| *forgotten).max()
    }
}
