//! Sees whether `mpirun` has started a rank for every slot, and not only in its own pod.
//!
//! `mpirun` fills the hosts in order, so the first and the last tell of all. When in doubt, nothing is said.

use std::time::Duration;

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::{processes, protocol::PEER_PATIENCE};

/// How Open MPI, Hydra and Horovod's own launcher tell a rank the number of ranks.
const SIZE_VARIABLES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE=", "PMI_SIZE=", "HOROVOD_SIZE="];
/// Fewer ranks for a shorter time than this may be a check before the training, or ranks that are still starting.
const FEWER_RANKS_PATIENCE: Duration = Duration::from_secs(10);
/// All ranks of a run that is shorter than this may have come and gone between two looks.
const SHORT_RUN: Duration = Duration::from_secs(15);

/// Absent unless the process is a rank, or was started by one.
pub fn world_size(pid: Pid) -> Option<u32> {
    let size = |word: &String| SIZE_VARIABLES.iter().find_map(|name| word.strip_prefix(name)?.parse().ok());
    processes::words(pid, "environ").iter().find_map(size)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    pub has_had_ranks: bool,
    pub uses_all_slots: Option<bool>,
}

#[derive(Default)]
pub struct RankWatch {
    slots: u64,
    /// For the first and the last host.
    has_had_rank: [bool; 2],
    /// At the latest look that found any rank.
    is_full: bool,
    /// The time with a rank in every slot, with fewer, and in all.
    full: Duration,
    fewer: Duration,
    elapsed: Duration,
}

impl RankWatch {
    pub fn new(slots: u64) -> Self {
        Self { slots, ..Self::default() }
    }

    /// `sizes` are the world sizes on the first and the last host, `elapsed` after the start.
    pub fn note(&mut self, sizes: [Option<u32>; 2], elapsed: Duration) {
        let since_last = elapsed.saturating_sub(std::mem::replace(&mut self.elapsed, elapsed));
        let Some(size) = sizes.into_iter().flatten().max() else { return };
        self.has_had_rank.iter_mut().zip(sizes).for_each(|(has_had, size)| *has_had |= size.is_some());
        self.is_full = u64::from(size) >= self.slots && self.has_had_rank == [true; 2];
        *(if self.is_full { &mut self.full } else { &mut self.fewer }) += since_last;
    }

    /// A smaller `mpirun` beside the training, as for an evaluation, counts only once it has taken the longer time.
    pub fn verdict(&self, has_succeeded: bool) -> Verdict {
        let has_had_ranks = self.has_had_rank.contains(&true);
        let uses_all_slots = if self.is_full {
            Some(true)
        } else if has_had_ranks && self.fewer > self.full && self.fewer >= FEWER_RANKS_PATIENCE {
            Some(false)
        } else if has_had_ranks {
            (!self.full.is_zero()).then_some(true)
        } else {
            (self.elapsed >= if has_succeeded { SHORT_RUN } else { PEER_PATIENCE }).then_some(false)
        };
        Verdict { has_had_ranks, uses_all_slots }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each stretch has its seconds, and the world sizes on the two hosts, with 0 for no rank. There are 6 slots.
    fn verdict(stretches: &[(u64, [u32; 2])], has_succeeded: bool) -> Option<bool> {
        let (mut watch, mut seconds) = (RankWatch::new(6), 0);
        for (length, sizes) in stretches {
            seconds += length;
            watch.note(sizes.map(|size| (size > 0).then_some(size)), Duration::from_secs(seconds));
        }
        watch.verdict(has_succeeded).uses_all_slots
    }

    #[test]
    fn a_literal_number_of_ranks_and_ranks_that_stay_in_one_pod_are_caught() {
        for sizes in [[4, 0], [4, 4], [6, 0], [0, 0]] {
            assert_eq!([2, 60].map(|seconds| verdict(&[(seconds, sizes)], false)), [None, Some(false)], "{sizes:?}");
            assert_eq!(verdict(&[(20, sizes)], true), Some(false), "{sizes:?}");
        }
        assert_eq!(verdict(&[(30, [6, 6]), (40, [4, 0])], false), Some(false));
    }

    #[test]
    fn a_preparation_an_evaluation_and_a_rank_that_ends_last_are_no_fault() {
        for stretches in [
            [(600, [1, 0]), (1, [6, 6])],
            [(600, [0, 0]), (1, [8, 8])],
            [(600, [6, 6]), (300, [1, 0])],
            [(5, [6, 6]), (300, [6, 0])],
            [(5, [6, 6]), (300, [0, 0])],
        ] {
            assert_eq!(verdict(&stretches, true), Some(true), "{stretches:?}");
        }
    }
}
