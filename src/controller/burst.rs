//! While jobs start one upon another, their pods go first, and their statuses and events wait for a lull.
//! So does the Service of a job whose pods have no nodes yet.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::updater::Updater;
use crate::{
    lifecycle::{self, Reconciliation},
    model::{Job, Pod, Time, TimeExt},
};

/// A burst ends when no job has arrived or started for this long.
const LULL: Duration = Duration::from_secs(1);
/// However long the burst goes on.
const LONGEST_DELAY: Duration = Duration::from_secs(120);
/// A few jobs that come together are no burst.
const FEW: u32 = 8;

#[derive(Default)]
pub(super) struct Burst(Mutex<Starts>);

#[derive(Default)]
struct Starts {
    count: u32,
    until: Time,
}

impl Burst {
    /// Whether the status of this step may stay unstored for now. `stored` is the job as the API server has it.
    pub fn defers(&self, stored: &Job, step: &Reconciliation, updater: &Updater, now: Time) -> bool {
        if !lifecycle::is_unrecorded(stored) || !step.is_recoverable() {
            return false;
        }
        let (mut starts, mut notes) = (self.0.lock(), updater.notes.lock());
        if notes.unstored.is_none() {
            let count = if now < starts.until { starts.count.saturating_add(1) } else { 1 };
            *starts = Starts { count, until: now.plus(LULL) };
        }
        notes.unstored = Some(Arc::new(step.status.clone()));
        let is_overdue = step.status.admission_time.is_none_or(|admitted| now.since(admitted) > LONGEST_DELAY);
        starts.count > FEW && now < starts.until && !is_overdue
    }

    /// A job that has just arrived keeps a burst going while it waits for its plan.
    pub fn note_arrival(&self, now: Time) {
        let mut starts = self.0.lock();
        if now < starts.until {
            starts.until = now.plus(LULL);
        }
    }
}

/// The job with the status that it has in effect.
pub(super) fn with_unstored_status(stored: &Arc<Job>, updater: &Updater, pods: &[Arc<Pod>]) -> Arc<Job> {
    if !lifecycle::is_unrecorded(stored) {
        return stored.clone();
    }
    let known = updater.notes.lock().unstored.as_deref().cloned();
    let status = known.or_else(|| lifecycle::recover(stored, pods));
    status.map_or(stored.clone(), |status| Arc::new(Job { status, ..Job::clone(stored) }))
}
