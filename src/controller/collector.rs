//! Removes the pods and Services of jobs that no longer exist.
//!
//! It sees only what carries our marks, matches owners by UID, and confirms with a live read that an owner is gone.

use std::collections::BTreeSet;

use tokio::time::timeout;

use super::{Controller, now, updater::REQUEUE};
use crate::{
    cluster::Error,
    lifecycle::{Action, clear_away},
    model::{JobKey, backoff},
    workqueue::Outcome,
};

impl Controller {
    /// The pass for a job that is not in the cache.
    pub(super) async fn collect(&self, job: &JobKey) -> Result<Outcome, Error> {
        let caches = &self.cluster.caches;
        let removals = || {
            let pods = caches.pods_of(job);
            let lost_nodes = self.lost_nodes(&pods, now());
            pods.iter().flat_map(|pod| clear_away(pod, &lost_nodes, now())).collect::<Vec<_>>()
        };
        if !removals().is_empty() || caches.has_service(job) {
            if self.cluster.job_exists(job).await? {
                self.updater(job).notes.lock().is_unreadable = true;
                return Ok(Outcome::Done);
            }
            // With `--cascade=orphan` they were disowned before the job went, but their watch may lag the job's.
            self.cluster.reread_owned(job).await?;
            tracing::debug!(%job, "collecting what a deleted job left");
            self.remove_pods(&removals()).await?;
            self.cluster.delete_services(job).await?;
        }
        if self.updaters.remove(job).is_some() {
            self.hasten_sweep(job);
        }
        // A terminating pod's node may yet turn out to be lost, or its deletion to be torn.
        let is_busy = caches.pods_of(job).iter().any(|pod| !pod.ended || pod.awaits_removal());
        Ok(if is_busy { Outcome::Again(REQUEUE) } else { Outcome::Done })
    }

    /// Changes queue their owners as they happen. The sweep makes up for any that went unheard.
    pub(super) async fn sweep_for_ever(&self) {
        let mut failures = 0;
        loop {
            let caches = &self.cluster.caches;
            let pods = caches.pods();
            let owners: BTreeSet<JobKey> =
                pods.iter().filter_map(|pod| pod.owner().cloned()).chain(caches.service_owners()).collect();
            owners.iter().for_each(|owner| self.signals.queue.add(owner));

            // After `--cascade=orphan` a pod is no longer ours, and only our finalizer has to go.
            let disowned = pods.into_iter().filter(|pod| pod.membership.is_some() && pod.owner().is_none());
            let mut pause = self.config.gc_interval;
            let released = self.remove_all_pods(&disowned.map(Action::RemoveFinalizer).collect::<Vec<_>>()).await;
            if let Err(error) = released.and(self.sweep_leftovers().await) {
                tracing::warn!(%error, "the sweep failed; will retry");
                failures += 1;
                pause = backoff(failures, REQUEUE, pause);
            } else {
                failures = 0;
            }
            let _ = timeout(pause, self.signals.sweep.notified()).await;
        }
    }
}
