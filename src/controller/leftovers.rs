//! Watches over what the Paddle operator left: tells each TrainingJob of its own, and sweeps up the rest.

use super::{Controller, now};
use crate::{
    cluster::Error,
    kinds::paddle::JobName,
    lifecycle::{Action, Predecessor},
    model::{JobKey, Time},
};

impl Controller {
    pub(super) fn predecessor(&self, job: &JobKey, now: Time) -> Option<Predecessor> {
        let name = (job.kind == crate::kinds::paddle::KIND).then(|| JobName::new(&job.namespace, &job.name))?;
        let (pods, trainers) = self.cluster.caches.leftovers(&name);
        crate::kinds::paddle::predecessor(job, &pods, trainers.as_deref(), now)
    }

    pub(super) fn queue_successors(&self) {
        let names = std::mem::take(&mut *self.signals.leftovers.lock());
        for job in names.iter().filter_map(|name| self.cluster.caches.training_job(name)) {
            self.signals.queue.add(&job.key);
        }
    }

    /// What a TrainingJob that has ended or gone had from the old operator need not wait for the next sweep.
    pub(super) fn hasten_sweep(&self, job: &JobKey) {
        let (pods, trainers) = self.cluster.caches.leftovers(&JobName::new(&job.namespace, &job.name));
        if job.kind == crate::kinds::paddle::KIND && (trainers.is_some() || !pods.is_empty()) {
            self.signals.sweep.notify_one();
        }
    }

    pub(super) async fn sweep_leftovers(&self) -> Result<(), Error> {
        let caches = &self.cluster.caches;
        if !caches.serves(crate::kinds::paddle::KIND) {
            return Ok(());
        }
        let stuck: Vec<Action> =
            caches.pods().iter().filter_map(|pod| crate::kinds::paddle::stuck_pod_removal(pod, now())).collect();
        self.remove_all_pods(&stuck).await?;
        for workload in self.cluster.old_workloads().await? {
            let why = match caches.training_job(&workload.job) {
                Some(job)
                    if self.config.policy.autoclean && job.status.inherited && job.status.completion_time.is_some() =>
                {
                    "has ended"
                }
                None if !self.cluster.training_job_exists(&workload.job).await? => "is gone",
                _ => continue,
            };
            tracing::info!(job = workload.job.as_str(), "deleting {}, whose TrainingJob {why}", workload.name);
            self.cluster.delete_old_workload(&workload).await?;
            let (mut pods, _) = caches.leftovers(&workload.job);
            pods.retain(|pod| {
                pod.deletion.is_none()
                    && pod
                        .details::<crate::kinds::paddle::Leftover>()
                        .is_some_and(|old| old.workload.as_ref() == Some(&workload.uid))
            });
            self.remove_all_pods(&pods.into_iter().map(Action::Delete).collect::<Vec<_>>()).await?;
        }
        Ok(())
    }
}
