//! The two shapes of loop that the daemon and its extensions share.

use std::{fmt::Display, hash::Hash, time::Duration};

use chrono::{SubsecRound, Utc};
use tokio::{sync::Notify, time::timeout};

use crate::{
    cluster::Error,
    model::{Time, backoff},
    workqueue::{Outcome, WorkQueue},
};

/// A job that waits for something other than a change gets a pass this often. It costs no request unless there is something to do.
pub const REQUEUE: Duration = Duration::from_secs(3);

/// Gives each key that the queue hands out a pass, until the queue closes.
pub async fn work<Key, Pass>(queue: &WorkQueue<Key>, pass: impl Fn(Key) -> Pass)
where
    Key: Clone + Display + Hash + Ord,
    Pass: Future<Output = Result<Outcome, Error>>,
{
    while let Some(job) = queue.next().await {
        let outcome = pass(job.clone()).await.unwrap_or_else(|error| {
            // A conflict means that the cache is about to catch up, which is no news.
            if !matches!(error, Error::Conflict(..)) {
                tracing::warn!(%job, %error, "will retry");
            }
            Outcome::Failed
        });
        queue.finish(job, outcome);
    }
}

/// Sweeps at every `interval`, when it is woken, and soon after a failure.
pub async fn sweep_for_ever<Sweep>(interval: Duration, wake: &Notify, sweep: impl Fn() -> Sweep) -> String
where
    Sweep: Future<Output = Result<(), Error>>,
{
    let mut failures = 0;
    loop {
        let swept = sweep().await.inspect_err(|error| tracing::warn!(%error, "the sweep failed; will retry"));
        failures = if swept.is_ok() { 0 } else { failures + 1 };
        let pause = if swept.is_ok() { interval } else { backoff(failures, REQUEUE, interval) };
        let _ = timeout(pause, wake.notified()).await;
    }
}

pub fn now() -> Time {
    Utc::now().trunc_subsecs(3)
}
