//! Removes the pods and Services of jobs that no longer exist.
//!
//! It sees only what carries our marks, matches owners by UID, and confirms with a live read that an owner is gone.

use std::{collections::BTreeSet, sync::Arc};

use dashmap::DashSet;

use super::{
    execute::{write_all_pods, write_pods},
    handles::Handles,
    loops::{REQUEUE, now, sweep_for_ever},
    observe::lost_nodes,
};
use crate::{
    cluster::Error,
    lifecycle::{Action, remove_pod},
    model::JobKey,
    workqueue::Outcome,
};

pub struct Collector {
    handles: Arc<Handles>,
    /// Jobs that exist, but are not in the cache because they cannot be read.
    unreadable: DashSet<JobKey>,
}

impl Collector {
    pub fn new(handles: Arc<Handles>) -> Self {
        Self { handles, unreadable: DashSet::new() }
    }

    pub fn is_unreadable(&self, job: &JobKey) -> bool {
        self.unreadable.contains(job)
    }

    /// The pass for a job that is not in the cache.
    pub async fn collect(&self, job: &JobKey) -> Result<Outcome, Error> {
        let (cluster, caches) = (&self.handles.cluster, &self.handles.cluster.caches);
        let removals = || {
            let pods = caches.pods_of(job);
            let lost_nodes = lost_nodes(&self.handles, &pods, now());
            pods.iter().flat_map(|pod| remove_pod(pod, &lost_nodes, now())).collect::<Vec<_>>()
        };
        if !removals().is_empty() || !caches.service_names(job).is_empty() {
            if cluster.job_exists(job).await? {
                if self.unreadable.insert(job.clone()) {
                    self.handles.signals.replan.notify_one();
                }
                return Ok(Outcome::Done);
            }
            // With `--cascade=orphan` they were disowned before the job went, but their watch may lag the job's.
            cluster.reread_owned(job).await?;
            tracing::debug!(%job, "collecting what a deleted job left");
            write_pods(cluster, &removals()).await?;
            cluster.delete_services(job).await?;
        }
        self.unreadable.remove(job).inspect(|_| self.handles.signals.replan.notify_one());
        // A terminating pod's node may yet turn out to be lost, or its deletion to be torn.
        let is_busy = caches.pods_of(job).iter().any(|pod| !pod.ended || pod.awaits_removal());
        Ok(if is_busy { Outcome::Again(REQUEUE) } else { Outcome::Done })
    }

    /// Changes queue their owners as they happen. The sweep makes up for any that went unheard.
    pub async fn sweep_for_ever(self: Arc<Self>) -> String {
        let Handles { config, cluster, signals, .. } = &*self.handles;
        let sweep = || async {
            let pods = cluster.caches.pods();
            let owners: BTreeSet<JobKey> =
                pods.iter().filter_map(|pod| pod.owner().cloned()).chain(cluster.caches.service_owners()).collect();
            owners.iter().for_each(|owner| signals.queue.add(owner));
            // After `--cascade=orphan` a pod is no longer ours, and only our finalizer has to go.
            let disowned = pods.into_iter().filter(|pod| pod.membership.is_some() && pod.owner().is_none());
            write_all_pods(cluster, &disowned.map(Action::RemoveFinalizer).collect::<Vec<_>>()).await
        };
        sweep_for_ever(config.gc_interval, &signals.sweep, sweep).await
    }
}
