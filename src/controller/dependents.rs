//! Which jobs wait for which, so that a job's end wakes those that are to start after it.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;

use super::handles::Handles;
use crate::model::{Job, JobKey, Kind};

/// The name of the job that is waited for, and the job that waits.
type Wait = (Arc<str>, JobKey);

pub struct Dependents {
    handles: Arc<Handles>,
    waits: Mutex<BTreeSet<Wait>>,
}

impl Dependents {
    pub fn new(handles: Arc<Handles>) -> Self {
        let dependents = Self { handles, waits: Mutex::default() };
        dependents.handles.cluster.caches.jobs().iter().for_each(|job| dependents.note(job));
        dependents
    }

    /// Must come before the job's dependencies are looked up, or the end of one could go unheard.
    pub fn note(&self, job: &Job) {
        job.open_dependencies().for_each(|name| _ = self.waits.lock().insert((name.as_str().into(), job.key.clone())));
    }

    pub fn forget(&self, job: &JobKey) {
        self.waits.lock().retain(|(_, waiter)| waiter != job);
        self.wake(job);
    }

    /// Queues the jobs that still wait for this one, and returns whether there are any.
    pub fn wake(&self, job: &JobKey) -> bool {
        let first = (job.name.clone(), JobKey { namespace: job.namespace.clone(), ..JobKey::default() });
        let is_for_it = |(name, waiter): &&Wait| *name == job.name && waiter.namespace == job.namespace;
        let waiters: Vec<_> = self.waits.lock().range(first..).take_while(is_for_it).cloned().collect();
        let still_waits = |(name, waiter): &&Wait| {
            let waiter = self.handles.cluster.caches.job(waiter).filter(|_| job.kind == Kind::ELASTIC_JOB);
            waiter.is_some_and(|(waiter, _)| waiter.open_dependencies().any(|open| **open == **name))
        };
        waiters.iter().filter(still_waits).map(|(_, waiter)| self.handles.signals.queue.add(waiter)).count() > 0
    }
}
