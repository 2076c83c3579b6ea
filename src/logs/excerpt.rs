//! Cuts a pod's log down to the start and the end of each attempt in it.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::{model::keep_start, supervisor::protocol::LOG_PREFIX};

/// For each attempt.
pub const MOST_BYTES: usize = 64 << 10;
/// The start has the settings and the first loss, but the end has the traceback.
const START_SHARE: usize = 4;
const LONGEST_KEPT_LINE: usize = 1000;
/// A pod that has had more keeps its first, and the latest.
const MOST_ATTEMPTS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Excerpt {
    pub start: Vec<String>,
    /// How many lines are left out between the two.
    pub cut: u64,
    pub end: VecDeque<String>,
}

fn size<'a>(lines: impl IntoIterator<Item = &'a String>) -> usize {
    lines.into_iter().map(|line| line.len() + 1).sum()
}

impl Excerpt {
    pub fn shorten(&mut self, bytes: usize) {
        if size(&self.start) + size(&self.end) <= bytes {
            return;
        }
        let mut first = size(&self.start);
        while first > bytes / START_SHARE
            && let Some(line) = self.start.pop()
        {
            first -= line.len() + 1;
            if self.cut == 0 { self.end.push_front(line) } else { self.cut += 1 }
        }
        let mut all = first + size(&self.end);
        while all > bytes
            && let Some(line) = self.end.pop_front()
        {
            (all, self.cut) = (all - line.len() - 1, self.cut + 1);
        }
    }
}

/// A supervisor prints the first line of its pod's log, so any other shows that the kubelet has rotated it.
pub fn lacks_start(first_line: &str) -> bool {
    !first_line.contains(LOG_PREFIX)
}

/// Takes a log line by line, in bounded memory.
#[derive(Default)]
pub struct Excerpts {
    earlier: Vec<Excerpt>,
    latest: Excerpt,
    added_bytes: usize,
    has_begun: bool,
}

impl Excerpts {
    pub fn push(&mut self, line: &str) {
        let begins_attempt = line.strip_prefix(LOG_PREFIX).is_some_and(|words| words.starts_with("starting attempt "));
        if begins_attempt && std::mem::replace(&mut self.has_begun, true) {
            self.end_attempt();
        }
        let kept = keep_start(line, LONGEST_KEPT_LINE);
        let line = if kept.len() < line.len() { format!("{kept}…") } else { line.into() };
        self.added_bytes += line.len() + 1;
        if self.latest.end.is_empty() {
            self.latest.start.push(line)
        } else {
            self.latest.end.push_back(line)
        }
        if self.added_bytes > MOST_BYTES {
            self.added_bytes = 0;
            self.latest.shorten(MOST_BYTES);
        }
    }

    fn end_attempt(&mut self) {
        self.latest.shorten(MOST_BYTES);
        self.earlier.push(std::mem::take(&mut self.latest));
        if self.earlier.len() > MOST_ATTEMPTS {
            let dropped = self.earlier.remove(2);
            self.earlier[1].shorten(0);
            self.earlier[1].cut += dropped.cut + (dropped.start.len() + dropped.end.len()) as u64;
        }
    }

    pub fn finish(mut self) -> Vec<Excerpt> {
        self.end_attempt();
        self.earlier
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_attempt_keeps_its_first_and_last_lines_and_every_line_is_accounted_for() {
        let mut excerpts = Excerpts::default();
        for attempt in 0..40 {
            excerpts.push(&format!("{LOG_PREFIX}starting attempt {attempt}"));
            (0..9999).for_each(|step| excerpts.push(&format!("step {step} of attempt {attempt}")));
        }
        let all = excerpts.finish();
        assert_eq!(
            all.iter().map(|each| each.start.len() + each.cut as usize + each.end.len()).sum::<usize>(),
            400_000
        );
        for (Excerpt { start, end, .. }, attempt) in [(&all[0], 0), (&all[MOST_ATTEMPTS - 1], 39)] {
            assert_eq!(
                [&*start[1], &end[end.len() - 1]],
                [0, 9998].map(|step| format!("step {step} of attempt {attempt}"))
            );
            assert!(size(start) + size(end) <= MOST_BYTES);
        }
    }
}
