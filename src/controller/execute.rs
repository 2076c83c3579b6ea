//! Carries a list of actions out, in its order.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering},
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use parking_lot::Mutex;
use serde_json::Value;

use super::{handles::Handles, loops::now, services};
use crate::{
    cluster::{
        Cluster, Creation, Error, Refusal,
        paths::{CLAIMS, NETWORK_POLICIES},
        unwatched,
    },
    lifecycle::{self, Action, ActionStage, CreateError, NewPod, ResourceOp, RoleRequirements},
    model::{Job, Pod, Slot, Target, Uid},
};

/// Pods handled in one pass. A huge job then goes to the back of the queue, and does not keep a worker from the rest.
const PODS_PER_PASS: usize = 128;
const CONCURRENT_REQUESTS: usize = 16;

type Write<'a> = BoxFuture<'a, Result<(), Error>>;

/// What became of a job's earlier actions, where no cache shows it.
#[derive(Default)]
pub struct WriteResults {
    pub create_error: Option<CreateError>,
    /// A creation failed in a way that leaves open whether it took effect.
    pub may_have_unseen_pods: bool,
    pub ops_done: BTreeSet<ResourceOp>,
    /// The Services that need not or cannot be made. They are tried again after new pods.
    pub skipped_services: BTreeSet<String>,
}

pub struct Executor<'a> {
    pub handles: &'a Handles,
    /// With the status that was stored before this pass. An action that needs the new one waits for the next.
    pub job: &'a Job,
    pub version: u64,
    pub requirements: Option<&'a RoleRequirements>,
    pub target: Option<&'a Target>,
}

impl Executor<'_> {
    pub async fn execute(&self, actions: &[Action], results: &mut WriteResults) -> Result<(), Error> {
        let (removals, creations) =
            actions.split_at(actions.partition_point(|action| action.stage() < ActionStage::Prepare));
        if creations.iter().any(|action| matches!(action, Action::CreatePod(_))) {
            results.skipped_services.clear();
        }
        let shared = Mutex::new(&mut *results);
        self.in_order(removals, &shared).await?;
        match self.in_order(creations, &shared).await {
            Ok(()) => results.create_error = None,
            Err(error) if error.is_rejection() => {
                if results.create_error.is_none() {
                    self.handles.signals.queue.add(&self.job.key);
                }
                // Which pod was refused differs from try to try.
                let message = error.to_string();
                let why = message.split_once(" is forbidden: ").map_or(&*message, |(_, why)| why);
                results.create_error = Some(CreateError {
                    since: results.create_error.as_ref().map_or_else(now, |earlier| earlier.since),
                    by_quota: error.is(Refusal::Quota),
                    message: format!("the API server refuses what it needs: {why}"),
                });
            }
            Err(error) => {
                results.may_have_unseen_pods = true;
                return Err(error);
            }
        }
        Ok(())
    }

    async fn in_order(&self, actions: &[Action], results: &Mutex<&mut WriteResults>) -> Result<(), Error> {
        for stage in actions.chunk_by(|a, b| a.stage() == b.stage()) {
            let some = stage.iter().take(PODS_PER_PASS);
            match stage[0].stage() {
                ActionStage::WritePods => write_pods(&self.handles.cluster, stage).await?,
                ActionStage::CreatePods => {
                    // After a failure no more are begun. Those under way are awaited, or they could land after the next status.
                    let has_failed = AtomicBool::new(false);
                    let create = async |action: &Action| match has_failed.load(Ordering::Relaxed) {
                        true => Ok(()),
                        false => self
                            .perform(action, results)
                            .await
                            .inspect_err(|_| has_failed.store(true, Ordering::Relaxed)),
                    };
                    concurrently(some.map(|action| create(action).boxed()).collect()).await?;
                }
                ActionStage::Delete
                | ActionStage::CreatePlaceholders
                | ActionStage::Prepare
                | ActionStage::CreateNetwork => {
                    for action in some {
                        self.perform(action, results).await?;
                    }
                }
            }
        }
        Ok(())
    }

    async fn perform(&self, action: &Action, results: &Mutex<&mut WriteResults>) -> Result<(), Error> {
        let (Handles { cluster, config, signals, .. }, job, key) = (self.handles, self.job, &self.job.key);
        match action {
            Action::AddFinalizer(_)
            | Action::RemoveFinalizer(_)
            | Action::Delete(_)
            | Action::ForceDelete(_)
            | Action::GiveTurn(..)
            | Action::Instruct { .. } => write_pods(cluster, std::slice::from_ref(action)).await,
            Action::DeleteService => cluster.delete_services(key).await,
            Action::DeleteJob => cluster.delete_job(key, self.version).await,
            Action::CreatePlaceholder(index) => {
                let manifest =
                    config.placeholders.as_ref().zip(self.requirements).and_then(|(settings, requirements)| {
                        lifecycle::placeholder_manifest(job, *index, requirements, settings)
                    });
                let Some(manifest) = manifest else { return Ok(()) };
                cluster.create_pod(&key.namespace, &manifest).await.map(drop)
            }
            Action::CreateTransfer(slot) => {
                self.create_under_free_name(slot, |name| {
                    lifecycle::transfer_manifest(job, slot, name, &config.jobs.storage)
                })
                .await
            }
            Action::Do(op) => {
                if self.perform_op(*op).await? {
                    results.lock().ops_done.insert(*op);
                    signals.queue.add(key);
                }
                Ok(())
            }
            Action::CreateNetworkPolicy => {
                unwatched::create(&cluster.client, &NETWORK_POLICIES, key, &lifecycle::isolation_manifest(job)).await
            }
            Action::CreateService(slot) => {
                let skipped = services::create(self.handles, job, slot.as_ref()).await?;
                results.lock().skipped_services.extend(skipped);
                Ok(())
            }
            Action::CreatePod(pod) => {
                let requirements = self.requirements.and_then(|all| all.by_role.get(&pod.slot.role));
                let mut unpinned = self.target.iter().flat_map(|target| &target.unpinned);
                let unpinned = unpinned.find(|each| each.role == pod.slot.role);
                let can_pin = unpinned.is_none() && requirements.is_some_and(|each| !each.constraints.unmodelled);
                let near = unpinned.zip(pod.node.as_ref().and_then(|node| cluster.caches.node(node)));
                let (planned, suspects) = (pod, self.handles.suspects.read().clone());
                let pod = NewPod { node: pod.node.clone().filter(|_| can_pin), ..pod.clone() };
                let manifest = |name: &str| {
                    let mut manifest = lifecycle::pod_manifest(job, &pod, name, &config.jobs);
                    if !can_pin {
                        lifecycle::keep_off_suspects(&mut manifest["spec"], job, planned, &suspects, now());
                    }
                    if let Some((unpinned, node)) = &near {
                        lifecycle::keep_near(&mut manifest["spec"], node, unpinned);
                    }
                    manifest
                };
                self.create_under_free_name(&pod.slot, manifest).await
            }
        }
    }

    /// Returns false if it must wait for a stored status that names the claim.
    async fn perform_op(&self, op: ResourceOp) -> Result<bool, Error> {
        let (client, job, key) = (&self.handles.cluster.client, self.job, &self.job.key);
        match (op, job.status.volume.as_deref().filter(|volume| !volume.claim_name.is_empty())) {
            (ResourceOp::DeleteIsolation, _) => {
                unwatched::delete(client, &NETWORK_POLICIES, key, &lifecycle::own_name(key)).await?
            }
            (ResourceOp::CreateClaim | ResourceOp::AdoptClaim | ResourceOp::DeleteClaim, None) => return Ok(false),
            (ResourceOp::CreateClaim, Some(volume)) => {
                let manifest = lifecycle::claim_manifest(job, volume, &self.handles.config.jobs.storage);
                unwatched::create(client, &CLAIMS, key, &manifest).await?
            }
            (ResourceOp::AdoptClaim, Some(volume)) => {
                unwatched::patch(client, &CLAIMS, key, &volume.claim_name, lifecycle::adoption(job)).await?
            }
            (ResourceOp::DeleteClaim, Some(volume)) => {
                unwatched::delete(client, &CLAIMS, key, &volume.claim_name).await?
            }
        }
        Ok(true)
    }

    async fn create_under_free_name(&self, slot: &Slot, manifest: impl Fn(&str) -> Value + Sync) -> Result<(), Error> {
        let (cluster, job) = (&self.handles.cluster, self.job);
        let create = async |name: String| cluster.create_pod(&job.key.namespace, &manifest(&name)).await;
        let Creation::NameTaken(holder) = create(lifecycle::pod_name(job, slot)).await? else {
            return Ok(());
        };
        // A pod of this job that the cache had missed is for the next pass to judge.
        let is_own = |other: &Pod| other.uid == holder && !other.is_overdue(now());
        if !cluster.caches.pods_of(&job.key).iter().any(|other| is_own(other)) {
            create(lifecycle::spare_pod_name(job, slot, holder.as_str())).await?;
        }
        Ok(())
    }
}

/// Carries out the writes to existing pods, each pod's in order. Each changes the cache, which queues the job again for whatever is left.
pub async fn write_pods(cluster: &Cluster, actions: &[Action]) -> Result<(), Error> {
    let mut per_pod: Vec<(&Uid, Vec<Write>)> = Vec::new();
    for (pod, write) in actions.iter().filter_map(|action| pod_write(cluster, action)) {
        match per_pod.last_mut().filter(|(last, _)| **last == pod.uid) {
            Some((_, writes)) => writes.push(write),
            None => per_pod.push((&pod.uid, vec![write])),
        }
    }
    let in_order = async |writes: Vec<Write<'_>>| {
        for write in writes {
            write.await?;
        }
        Ok(())
    };
    concurrently(per_pod.into_iter().take(PODS_PER_PASS).map(|(_, writes)| in_order(writes).boxed()).collect()).await
}

/// For a sweep, which no change queues again. Each pod must have one action.
pub async fn write_all_pods(cluster: &Cluster, actions: &[Action]) -> Result<(), Error> {
    for actions in actions.chunks(PODS_PER_PASS) {
        write_pods(cluster, actions).await?;
    }
    Ok(())
}

fn pod_write<'a>(cluster: &'a Cluster, action: &'a Action) -> Option<(&'a Pod, Write<'a>)> {
    Some(match action {
        Action::AddFinalizer(pod) => (pod, cluster.add_finalizer(pod).boxed()),
        Action::RemoveFinalizer(pod) => (pod, cluster.remove_finalizer(pod).boxed()),
        Action::Delete(pod) => (pod, cluster.delete_pod(pod, None).boxed()),
        Action::ForceDelete(pod) => (pod, cluster.delete_pod(pod, Some(0)).boxed()),
        Action::GiveTurn(pod, turn) => (pod, cluster.give_turn(pod, *turn).boxed()),
        Action::Instruct { pod, size, instruction } => (pod, cluster.instruct(pod, *size, instruction).boxed()),
        Action::DeleteService
        | Action::DeleteJob
        | Action::CreatePlaceholder(_)
        | Action::CreateTransfer(_)
        | Action::Do(_)
        | Action::CreateNetworkPolicy
        | Action::CreateService(_)
        | Action::CreatePod(_) => return None,
    })
}

/// One write that fails does not spare the others.
async fn concurrently(writes: Vec<Write<'_>>) -> Result<(), Error> {
    let results: Vec<_> = stream::iter(writes).buffer_unordered(CONCURRENT_REQUESTS).collect().await;
    results.into_iter().collect()
}
