//! A keyed work queue.
//!
//! A key is with at most one worker at a time. Adding a key that already waits does nothing, and adding one that is
//! being worked on runs it once more afterwards. A failed key backs off until it succeeds, and all keys together
//! are handed out no faster than the overall limit.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    hash::Hash,
    num::NonZeroU32,
    pin::pin,
    time::Duration,
};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use crate::model::backoff;

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// Longer waits are cut to this, which keeps instants in range. The key merely gets one early turn.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

pub struct WorkQueue<K> {
    state: Mutex<State<K>>,
    changed: Notify,
    limit: DefaultDirectRateLimiter,
}

/// How a worker's turn with a key ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// Done, and the key wants another turn after this long unless it gets one sooner.
    Again(Duration),
    Failed,
}

struct State<K> {
    /// Every key that is waiting, delayed or being worked on.
    entries: HashMap<K, Entry>,
    ready: VecDeque<K>,
    delayed: BTreeSet<(Instant, K)>,
    closed: bool,
}

struct Entry {
    place: Place,
    failures: u32,
}

#[derive(Clone, Copy)]
enum Place {
    Ready,
    Delayed(Instant),
    Working { added_meanwhile: bool },
}

impl<K: Clone + Ord + Hash> WorkQueue<K> {
    pub fn new(keys_per_second: NonZeroU32) -> Self {
        let state = State { entries: HashMap::new(), ready: VecDeque::new(), delayed: BTreeSet::new(), closed: false };
        let limit = RateLimiter::direct(Quota::per_second(keys_per_second));
        Self { state: Mutex::new(state), changed: Notify::new(), limit }
    }

    /// Asks for a turn as soon as possible. A key that is backing off keeps waiting.
    pub fn add(&self, key: &K) {
        let state = &mut *self.state.lock();
        match state.entries.get_mut(key) {
            Some(Entry { place: Place::Working { added_meanwhile }, .. }) => return *added_meanwhile = true,
            Some(Entry { place: Place::Delayed(due), failures: 0 }) => drop(state.delayed.remove(&(*due, key.clone()))),
            Some(_) => return,
            None => {}
        }
        state.put(key.clone(), Place::Ready, 0);
        self.changed.notify_one();
    }

    /// Asks for a turn after `wait` at the latest. A key that is backing off keeps waiting.
    pub fn add_after(&self, key: &K, wait: Duration) {
        let (mut state, due) = (self.state.lock(), Instant::now() + wait.min(LONGEST_WAIT));
        match state.entries.get(key).map(|entry| (entry.place, entry.failures)) {
            Some((Place::Delayed(later), 0)) if due < later => drop(state.delayed.remove(&(later, key.clone()))),
            Some((Place::Delayed(_) | Place::Ready, _)) => return,
            Some((Place::Working { .. }, _)) => {
                drop(state);
                return self.add(key);
            }
            None => {}
        }
        state.put(key.clone(), Place::Delayed(due), 0);
        self.changed.notify_one();
    }

    /// Waits for a key, which the caller must hand back to [`WorkQueue::finish`]. `None` once the queue is closed.
    pub async fn next(&self) -> Option<K> {
        loop {
            let mut changed = pin!(self.changed.notified());
            changed.as_mut().enable();
            let (key, next_due) = {
                let mut state = self.state.lock();
                if state.closed {
                    return None;
                }
                (state.take(), state.delayed.first().map(|(due, _)| *due))
            };
            match (key, next_due) {
                (Some(key), _) => {
                    // Whoever is idle takes over watching the remaining keys and timers.
                    self.changed.notify_one();
                    self.limit.until_ready().await;
                    return Some(key);
                }
                (None, Some(due)) => drop(timeout_at(due, changed).await),
                (None, None) => changed.await,
            }
        }
    }

    pub fn finish(&self, key: K, outcome: Outcome) {
        let mut state = self.state.lock();
        let Some(entry) = state.entries.remove(&key) else { return };
        let after = |wait: Duration| Place::Delayed(Instant::now() + wait.min(LONGEST_WAIT));
        match (outcome, entry.place) {
            (Outcome::Failed, _) => {
                let failures = entry.failures.saturating_add(1);
                state.put(key, after(backoff(failures, FIRST_RETRY, LONGEST_RETRY)), failures);
            }
            (_, Place::Working { added_meanwhile: true }) => state.put(key, Place::Ready, 0),
            (Outcome::Again(wait), _) => state.put(key, after(wait), 0),
            (Outcome::Done, _) => return,
        }
        self.changed.notify_one();
    }

    /// How many keys are due and have no worker yet.
    pub fn depth(&self) -> usize {
        self.state.lock().ready.len()
    }

    /// Hands out no more keys.
    pub fn close(&self) {
        self.state.lock().closed = true;
        self.changed.notify_waiters();
    }
}

impl<K: Clone + Ord + Hash> State<K> {
    fn put(&mut self, key: K, place: Place, failures: u32) {
        match place {
            Place::Ready => self.ready.push_back(key.clone()),
            Place::Delayed(due) => drop(self.delayed.insert((due, key.clone()))),
            Place::Working { .. } => {}
        }
        self.entries.insert(key, Entry { place, failures });
    }

    fn take(&mut self) -> Option<K> {
        let now = Instant::now();
        while let Some((_, key)) = self.delayed.first().filter(|(due, _)| *due <= now).cloned() {
            self.delayed.pop_first();
            let failures = self.entries.get(&key).map_or(0, |entry| entry.failures);
            self.put(key, Place::Ready, failures);
        }
        let key = self.ready.pop_front()?;
        self.entries.get_mut(&key)?.place = Place::Working { added_meanwhile: false };
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn queue() -> WorkQueue<&'static str> {
        WorkQueue::new(NonZeroU32::MAX)
    }

    fn ready(queue: &WorkQueue<&'static str>) -> Vec<&'static str> {
        std::iter::from_fn(|| queue.next().now_or_never().flatten()).collect()
    }

    /// Finishes the key's turn and returns how long the next one took to come.
    async fn wait_after(queue: &WorkQueue<&'static str>, outcome: Outcome) -> Duration {
        let start = Instant::now();
        queue.finish("a", outcome);
        assert_eq!(queue.next().await, Some("a"));
        start.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn duplicates_merge_and_order_is_kept() {
        let queue = queue();
        ["b", "a", "b", "a"].iter().for_each(|key| queue.add(key));
        assert_eq!(ready(&queue), ["b", "a"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_added_during_its_turn_runs_once_more_afterwards() {
        let queue = queue();
        queue.add(&"a");
        assert_eq!(ready(&queue), ["a"]);
        queue.add(&"a");
        queue.add(&"a");
        assert!(ready(&queue).is_empty());
        queue.finish("a", Outcome::Done);
        assert_eq!(ready(&queue), ["a"]);
        queue.finish("a", Outcome::Done);
        assert!(queue.state.lock().entries.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn failures_back_off_until_a_success() {
        let queue = queue();
        queue.add(&"a");
        queue.next().await;
        let mut waits = Vec::new();
        for outcome in
            [Outcome::Failed, Outcome::Failed, Outcome::Failed, Outcome::Again(Duration::ZERO), Outcome::Failed]
        {
            waits.push(wait_after(&queue, outcome).await.as_millis());
        }
        assert_eq!(waits, [50, 100, 200, 0, 50]);
    }

    #[tokio::test(start_paused = true)]
    async fn adding_cuts_a_delay_short_but_not_a_backoff() {
        let queue = queue();
        queue.add(&"a");
        queue.add(&"b");
        ready(&queue);
        queue.finish("a", Outcome::Again(Duration::MAX));
        queue.finish("b", Outcome::Failed);
        queue.add(&"a");
        queue.add(&"b");
        assert_eq!(ready(&queue), ["a"]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_earliest_of_several_delays_holds() {
        let (queue, start) = (queue(), Instant::now());
        [9, 5, 7].into_iter().for_each(|seconds| queue.add_after(&"a", Duration::from_secs(seconds)));
        assert_eq!((queue.next().await, start.elapsed().as_secs()), (Some("a"), 5));
        queue.finish("a", Outcome::Done);
        assert!(queue.state.lock().delayed.is_empty());
    }

    #[tokio::test]
    async fn the_overall_limit_holds_keys_back() {
        let queue = WorkQueue::new(NonZeroU32::MIN);
        ["a", "b", "c", "d", "e", "f"].iter().for_each(|key| queue.add(key));
        assert!((1..6).contains(&ready(&queue).len()));
    }

    #[tokio::test(start_paused = true)]
    async fn closing_releases_idle_workers() {
        let queue = queue();
        let (first, second, ()) = tokio::join!(queue.next(), queue.next(), async { queue.close() });
        assert_eq!((first, second), (None, None));
    }
}
