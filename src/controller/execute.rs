//! Carries a step's actions out.

use std::sync::atomic::{AtomicBool, Ordering};

use futures::{FutureExt, StreamExt, stream};
use serde_json::Value;

use super::{Controller, now, updater::Updater};
use crate::{
    cluster::{Creation, Error},
    lifecycle::{self, Action, CreateError, NewPod},
    model::{Job, Pod, Slot, Uid},
};

/// Pods handled in one pass. A huge job then goes to the back of the queue, and does not keep a worker from the rest.
const PODS_PER_PASS: usize = 128;
const CONCURRENT_REQUESTS: usize = 16;

impl Controller {
    pub(super) async fn execute(
        &self,
        job: &Job,
        version: u64,
        actions: &[Action],
        updater: &Updater,
    ) -> Result<(), Error> {
        self.remove_pods(actions).await?;
        if actions.contains(&Action::DeleteService) {
            self.cluster.delete_services(&job.key).await?;
        }
        if actions.contains(&Action::DeleteJob) {
            self.cluster.delete_job(&job.key, version).await?;
        }
        self.show_demand(job, actions, updater).await?;
        let refusal = match self.create(job, actions, updater).await {
            // Anything else is the API server's own trouble, and says nothing about this job.
            Err(Error::Refused { code, message })
                if matches!(code, 400 | 403 | 404 | 413 | 422) || message.contains("webhook") =>
            {
                message
            }
            Err(error) => {
                updater.notes.lock().may_have_unseen_pods = true;
                return Err(error);
            }
            Ok(()) => {
                updater.notes.lock().refusal = None;
                return Ok(());
            }
        };
        let mut notes = updater.notes.lock();
        if notes.refusal.is_none() {
            self.signals.queue.add(&job.key);
        }
        // Which pod was refused differs from try to try.
        let why = refusal.split_once(" is forbidden: ").map_or(&*refusal, |(_, why)| why);
        notes.refusal = Some(CreateError {
            since: notes.refusal.as_ref().map_or_else(now, |earlier| earlier.since),
            by_quota: why.contains("exceeded quota"),
            message: format!("the API server refuses what it needs: {why}"),
        });
        Ok(())
    }

    /// Each write changes the cache, which queues the job again for whatever is left.
    pub(super) async fn remove_pods(&self, actions: &[Action]) -> Result<(), Error> {
        fn subject(action: &Action) -> Option<&Uid> {
            match action {
                Action::AddFinalizer(pod)
                | Action::RemoveFinalizer(pod)
                | Action::Delete(pod)
                | Action::ForceDelete(pod)
                | Action::GiveTurn(pod, _) => Some(&pod.uid),
                _ => None,
            }
        }
        let per_pod =
            actions.chunk_by(|a, b| subject(a) == subject(b)).filter(|chunk| chunk.first().and_then(subject).is_some());
        let removals: Vec<_> = per_pod.take(PODS_PER_PASS).map(|actions| self.remove_pod(actions).boxed()).collect();
        // One pod that cannot be removed must not spare the others.
        let results: Vec<_> = stream::iter(removals).buffer_unordered(CONCURRENT_REQUESTS).collect().await;
        results.into_iter().collect()
    }

    /// For a sweep, which no change queues again. Each pod must have one action.
    pub(super) async fn remove_all_pods(&self, actions: &[Action]) -> Result<(), Error> {
        for actions in actions.chunks(PODS_PER_PASS) {
            self.remove_pods(actions).await?;
        }
        Ok(())
    }

    async fn remove_pod(&self, actions: &[Action]) -> Result<(), Error> {
        for action in actions {
            match action {
                Action::AddFinalizer(pod) => self.cluster.add_finalizer(pod).await?,
                Action::RemoveFinalizer(pod) => self.cluster.remove_finalizer(pod).await?,
                Action::Delete(pod) => self.cluster.delete_pod(pod, None).await?,
                Action::ForceDelete(pod) => self.cluster.delete_pod(pod, Some(0)).await?,
                Action::GiveTurn(pod, turn) => self.cluster.give_turn(pod, *turn).await?,
                _ => {}
            }
        }
        Ok(())
    }

    async fn show_demand(&self, job: &Job, actions: &[Action], updater: &Updater) -> Result<(), Error> {
        let review = updater.notes.lock().review.clone();
        let Some((demand, shapes)) =
            self.config.demand.as_ref().zip(review.as_ref().and_then(|review| review.shapes.as_ref()))
        else {
            return Ok(());
        };
        let indexes = actions
            .iter()
            .filter_map(|action| if let Action::CreatePlaceholder(index) = action { Some(*index) } else { None });
        let manifests: Vec<_> = indexes
            .take(PODS_PER_PASS)
            .filter_map(|index| lifecycle::placeholder_manifest(job, index, shapes, demand))
            .collect();
        for manifest in manifests {
            self.cluster.create_pod(&job.key.namespace, &manifest).await?;
        }
        Ok(())
    }

    async fn create(&self, job: &Job, actions: &[Action], updater: &Updater) -> Result<(), Error> {
        for action in actions {
            match action {
                Action::Do(chore) => self.do_chore(job, *chore, updater).await?,
                Action::CreateTransfer(slot) => {
                    let manifest =
                        |name: &str| lifecycle::transfer_manifest(job, slot, name, &self.config.policy.storage);
                    self.create_under_free_name(job, slot, manifest).await?;
                }
                _ => {}
            }
        }
        // Before its pods, so that none of them is ever without.
        if job.spec.isolated && actions.iter().any(|action| matches!(action, Action::CreatePod(_))) {
            self.cluster.isolate(&job.key, &lifecycle::isolation_manifest(job)).await?;
        }
        if actions.contains(&Action::CreateService) {
            self.cluster.create_service(&job.key.namespace, &lifecycle::service_manifest(job)).await?;
        }
        let pods =
            actions.iter().filter_map(|action| if let Action::CreatePod(pod) = action { Some(pod) } else { None });
        // After a failure no more are begun. Those under way are awaited, or they could land after the next status.
        let has_failed = AtomicBool::new(false);
        let create = async |pod: &NewPod| {
            if has_failed.load(Ordering::Relaxed) {
                return Ok(());
            }
            self.create_pod(job, pod).await.inspect_err(|_| has_failed.store(true, Ordering::Relaxed))
        };
        let creations: Vec<_> = pods.take(PODS_PER_PASS).map(|pod| create(pod).boxed()).collect();
        let results: Vec<_> = stream::iter(creations).buffer_unordered(CONCURRENT_REQUESTS).collect().await;
        results.into_iter().collect()
    }

    async fn create_pod(&self, job: &Job, pod: &NewPod) -> Result<(), Error> {
        let review = self.updater(&job.key).notes.lock().review.clone();
        let requirements = review.as_ref().and_then(|review| review.shapes.as_ref()?.by_role.get(&pod.slot.role));
        let can_pin = requirements.is_some_and(|requirements| !requirements.constraints.unmodelled);
        let pod = NewPod { node: pod.node.clone().filter(|_| can_pin), ..pod.clone() };
        self.create_under_free_name(job, &pod.slot, |name| {
            lifecycle::pod_manifest(job, &pod, name, &self.config.policy)
        })
        .await
    }

    async fn create_under_free_name(
        &self,
        job: &Job,
        slot: &Slot,
        manifest: impl Fn(&str) -> Value + Sync,
    ) -> Result<(), Error> {
        let create = async |name: String| self.cluster.create_pod(&job.key.namespace, &manifest(&name)).await;
        let Creation::NameTaken(holder) = create(lifecycle::pod_name(job, slot)).await? else {
            return Ok(());
        };
        // A pod of this job that the cache had missed is for the next pass to judge.
        let is_own = |other: &Pod| other.uid == holder && !other.is_overdue(now());
        if !self.cluster.caches.pods_of(&job.key).iter().any(|other| is_own(other)) {
            create(lifecycle::spare_pod_name(job, slot, holder.as_str())).await?;
        }
        Ok(())
    }
}
