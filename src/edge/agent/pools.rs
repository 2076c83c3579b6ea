//! How far a job is on this node: which samples it has taken, and what it last did. Samples are kept as their numbers in the list.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::samples::SampleCount;
use crate::edge::wire::Report;

const EVAL_BATCHES: usize = 5;
/// Beyond this many in the pool, a batch must add a hundredth to it. That keeps the record small while a job cannot train.
const MANY_BATCHES: usize = 2000;

pub type Batches = Vec<Range<u64>>;

/// In the order of a round.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum NodeTask {
    Train,
    Eval,
    Decide,
    Swap,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Done {
    pub round: u32,
    #[serde(rename = "duty")]
    pub task: NodeTask,
    /// A fingerprint of the specs that it followed.
    pub basis: String,
    pub report: Option<Report>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// A fingerprint of the list's first sample, by which a replaced list is known.
    first: String,
    taken: u64,
    pub train: Batches,
    pub eval: Batches,
    /// The training pool as the latest round had it.
    pub trained: Batches,
    pub done: Option<Done>,
}

pub fn size(batches: &Batches) -> u64 {
    batches.iter().map(|batch| batch.end - batch.start).sum()
}

impl Progress {
    /// The least that is not over on this node. A job's status is behind that after its cluster was restored from a backup.
    pub fn next_round(&self) -> u32 {
        self.done.as_ref().map_or(0, |done| done.round.saturating_add((done.task != NodeTask::Train).into()))
    }

    pub fn take_new(&mut self, list: &SampleCount, train_share: f64) {
        if list.samples == 0 {
            return;
        } else if self.first != list.first {
            *self = Self { first: list.first.clone(), done: self.done.take(), ..Self::default() };
        } else if list.samples < self.taken && list.is_settled {
            self.taken = list.samples;
            for batches in [&mut self.train, &mut self.eval, &mut self.trained] {
                batches.iter_mut().for_each(|batch| batch.end = batch.end.min(list.samples));
                batches.retain(|batch| !batch.is_empty());
            }
        }
        let split = self.taken + (list.samples.saturating_sub(self.taken) as f64 * train_share) as u64;
        let least = if self.train.len() < MANY_BATCHES { 1 } else { size(&self.train) / 100 };
        // Samples that came one by one would otherwise all go to evaluation.
        if split - self.taken >= least {
            self.train.push(self.taken..split);
            self.eval.extend(Some(split..list.samples).filter(|batch| !batch.is_empty()));
            self.eval.drain(..self.eval.len().saturating_sub(EVAL_BATCHES));
            self.taken = list.samples;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(progress: &mut Progress, first: &str, samples: u64, is_settled: bool) -> [u64; 2] {
        progress.take_new(&SampleCount { samples, first: first.into(), is_settled }, 0.8);
        [size(&progress.train), size(&progress.eval)]
    }

    #[test]
    fn each_batch_is_split_once_and_evaluation_has_the_latest_five() {
        let mut progress = Progress::default();
        assert_eq!([627, 627, 628].map(|samples| take(&mut progress, "a", samples, false)), [[501, 126]; 3]);
        (1..=6).for_each(|batch| _ = take(&mut progress, "a", 627 + batch * 10, false));
        assert_eq!(progress.eval, [645..647, 655..657, 665..667, 675..677, 685..687]);
    }

    #[test]
    fn a_trickle_fills_the_pool_for_ever_in_a_record_that_stays_small() {
        let mut progress = Progress::default();
        (1..20_000)
            .for_each(|samples| progress.take_new(&SampleCount { samples, first: "a".into(), is_settled: false }, 0.8));
        assert!(size(&progress.train) > 14_000 && progress.train.len() < 2300);
    }

    #[test]
    fn a_list_that_is_being_rewritten_is_waited_for_and_a_cut_or_replaced_one_is_followed() {
        let mut progress = Progress::default();
        let seen = [
            ("a", 100, true),
            ("", 0, false),
            ("a", 50, false),
            ("a", 100, false),
            ("a", 50, true),
            ("a", 60, true),
            ("b", 10, false),
        ];
        let sizes = seen.map(|(first, samples, is_settled)| take(&mut progress, first, samples, is_settled));
        assert_eq!(sizes, [[80, 20], [80, 20], [80, 20], [80, 20], [50, 0], [58, 2], [8, 2]]);
    }
}
