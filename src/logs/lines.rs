//! Cuts a log with the kubelet's times into what a terminal would be left showing.

use crate::{model::Time, supervisor::log::for_people};

/// A progress bar never ends its line, so its latest drawing is shown after this many bytes.
pub const LONGEST_LINE: usize = 16 << 10;

#[derive(Default)]
pub struct Lines {
    unfinished: Vec<u8>,
    /// Lines up to this time were printed before. The API server skips only whole seconds.
    skip_until: Option<Time>,
    pub latest: Option<Time>,
    /// A time at the start of a line is then the program's own.
    is_unstamped: bool,
}

impl Lines {
    pub fn after(skip_until: Option<Time>) -> Self {
        Self { skip_until, ..Self::default() }
    }

    pub fn unstamped() -> Self {
        Self { is_unstamped: true, ..Self::default() }
    }

    /// Nothing more to feed ends the last line.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<String> {
        self.unfinished.extend_from_slice(bytes);
        let end = match self.unfinished.iter().rposition(|byte| *byte == b'\n') {
            Some(at) if !bytes.is_empty() => at + 1,
            _ if bytes.is_empty() || self.unfinished.len() > LONGEST_LINE => self.unfinished.len(),
            _ => 0,
        };
        let whole: Vec<u8> = self.unfinished.drain(..end).collect();
        let mut shown = Vec::new();
        for line in String::from_utf8_lossy(&whole).lines() {
            let stamped = line.split_once(' ').filter(|_| !self.is_unstamped);
            let stamped = stamped.and_then(|(stamp, rest)| Some((stamp.parse::<Time>().ok()?, rest)));
            self.latest = self.latest.max(stamped.map(|(time, _)| time));
            let drawings = stamped.map_or(line, |(_, rest)| rest).rsplit('\r');
            if self.skip_until.is_none() || self.latest > self.skip_until {
                shown.extend(for_people(
                    drawings.clone().find(|drawing| !drawing.trim().is_empty()).unwrap_or_default(),
                ));
            }
        }
        shown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_is_the_same_however_it_is_cut_and_repeats_nothing_after_a_reconnection() {
        let log = "2026-01-01T00:00:01.1Z old\n2026-01-01T00:00:01.2Z 10%\r20%\r\n2026-01-01T00:00:02Z \n2026-01-01T00:00:03Z né";
        for size in [1, 7, 999] {
            let mut lines = Lines::after("2026-01-01T00:00:01.1Z".parse().ok());
            let shown: Vec<String> =
                log.as_bytes().chunks(size).chain([&[][..]]).flat_map(|bytes| lines.feed(bytes)).collect();
            assert_eq!(shown, ["20%", "", "né"]);
        }
    }
}
