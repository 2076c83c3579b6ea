//! While jobs start one upon another, their pods go first, and their statuses and events wait for a lull.
//! So does the Service of a job whose pods have no nodes yet.

use std::{sync::Arc, time::Duration};

use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

use super::{handles::Signals, loops::now};
use crate::{
    lifecycle::{self, Reconciliation},
    model::{Job, JobKey, Pod, Status, Time, TimeExt},
};

/// A burst ends when no job has arrived or started for this long.
const LULL: Duration = Duration::from_secs(1);
/// However long the burst goes on.
const LONGEST_DELAY: Duration = Duration::from_secs(120);
/// A few jobs that come together are no burst.
const FEW: u32 = 8;

#[derive(Default)]
pub struct Burst {
    starts: Mutex<Starts>,
    /// The status of each job's first start, until the cache has one.
    unstored: DashMap<JobKey, Status>,
    deferred: Notify,
}

#[derive(Default)]
struct Starts {
    count: u32,
    until: Time,
}

impl Burst {
    /// Until when, at most, the status of this step may stay unstored. `stored` is the job as the API server has it.
    pub fn defers(&self, stored: &Job, step: &Reconciliation, now: Time) -> Option<Time> {
        if !lifecycle::is_unrecorded(stored) || !step.is_recoverable() {
            return None;
        }
        let mut starts = self.starts.lock();
        if self.unstored.insert(stored.key.clone(), step.status.clone()).is_none() {
            let count = if now < starts.until { starts.count.saturating_add(1) } else { 1 };
            *starts = Starts { count, until: now.plus(LULL) };
        }
        let due = step.status.admission_time?.plus(LONGEST_DELAY);
        (starts.count > FEW && now < starts.until && now < due).then_some(due).inspect(|_| self.deferred.notify_one())
    }

    /// At each lull, queues the jobs that have waited for one.
    pub async fn end_for_ever(self: Arc<Self>, signals: Arc<Signals>) {
        let left = || Some(self.starts.lock().until.since(now())).filter(|left| !left.is_zero());
        loop {
            self.deferred.notified().await;
            while let Some(left) = left() {
                sleep(left).await;
            }
            self.unstored.iter().for_each(|job| signals.queue.add(job.key()));
        }
    }

    /// A job that has just arrived keeps a burst going while it waits for its plan.
    pub fn note_arrival(&self, now: Time) {
        let mut starts = self.starts.lock();
        if now < starts.until {
            starts.until = now.plus(LULL);
        }
    }

    /// The job with the status that it has in effect.
    pub fn with_unstored_status(&self, stored: &Arc<Job>, pods: &[Arc<Pod>]) -> Arc<Job> {
        if !lifecycle::is_unrecorded(stored) {
            return stored.clone();
        }
        let status =
            self.unstored.get(&stored.key).map(|known| known.clone()).or_else(|| lifecycle::recover(stored, pods));
        status.map_or(stored.clone(), |status| Arc::new(Job { status, ..Job::clone(stored) }))
    }

    pub fn forget(&self, job: &JobKey) {
        self.unstored.remove(job);
    }
}
