//! When nodes fail and come back. That depends on the seed alone, so every policy meets the same failures.

use std::{cmp::Reverse, collections::BinaryHeap};

/// Meta's mean time to failure is 47.7 days for a job of 8 GPUs.
const GPU_SECONDS_TO_FAILURE: f64 = 47.7 * 86_400.0 * 8.0;
/// How long Kubernetes takes to mark a silent node as not ready.
const SILENCE: u64 = 50;
/// The default of `--lost-node-timeout`.
pub const LOST_NODE_TIMEOUT: u64 = 30;
const REPAIR: u64 = 3600;

/// A node goes through these in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Ready,
    /// It has failed, and nobody knows yet.
    Silent,
    NotReady,
    /// Schedulers give up on its pods.
    Lost,
}

#[derive(Default)]
pub struct Outages {
    /// Each node's next change, by the second at which it comes.
    changes: BinaryHeap<Reverse<(u64, usize, Health)>>,
    /// Each node's mean time to failure, and its own source of chance.
    nodes: Vec<(f64, fastrand::Rng)>,
}

impl Outages {
    /// `gpus` has the count on each node. A node without any fails as seldom as one with one.
    pub fn new(gpus: impl Iterator<Item = i64>, from: f64, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let nodes = gpus.map(|gpus| (GPU_SECONDS_TO_FAILURE / gpus.max(1) as f64, random.fork())).collect();
        let mut outages = Self { changes: BinaryHeap::new(), nodes };
        (0..outages.nodes.len()).for_each(|node| outages.follow(from as u64, node, Health::Ready));
        outages
    }

    pub fn next_time(&self) -> Option<f64> {
        self.changes.peek().map(|Reverse((time, ..))| *time as f64)
    }

    /// The next change, if it has come by `now`.
    pub fn take(&mut self, now: f64) -> Option<(usize, Health)> {
        self.next_time().filter(|time| *time <= now)?;
        let Reverse((time, node, health)) = self.changes.pop()?;
        self.follow(time, node, health);
        Some((node, health))
    }

    fn follow(&mut self, time: u64, node: usize, health: Health) {
        let (mean, random) = &mut self.nodes[node];
        let (after, next) = match health {
            Health::Ready => ((-*mean * (1.0 - random.f64()).ln()).ceil() as u64, Health::Silent),
            Health::Silent => (SILENCE, Health::NotReady),
            Health::NotReady => (LOST_NODE_TIMEOUT, Health::Lost),
            Health::Lost => (REPAIR, Health::Ready),
        };
        self.changes.push(Reverse((time + after, node, next)));
    }
}
