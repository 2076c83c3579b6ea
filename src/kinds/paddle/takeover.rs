//! Watches over what the Paddle operator left: tells each TrainingJob of its own, and sweeps up the rest.

use std::{any::Any, collections::BTreeSet, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use kube::core::ObjectList;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    decode, handover,
    leftover::{JobName, Leftover, OldWorkload},
    pods::ROLE_LABELS,
    spec::KIND,
};
use crate::{
    cluster::{
        Cluster, Error, Request, Watch,
        decode::{Decode, PodReader, Wire},
        paths,
        store::Store,
    },
    controller::{Extension, Handles, now, sweep_for_ever, write_all_pods},
    lifecycle::{Action, Predecessor},
    model::{JobKey, Pod, PodDetails, Resource, TRAINER, Time},
};

const JOBS: Resource = Resource::new("batch/v1", "Job", "jobs");
const REPLICA_SETS: Resource = Resource::new("apps/v1", "ReplicaSet", "replicasets");

type Leftovers = (Vec<Arc<Pod>>, Option<Arc<OldWorkload>>);

pub struct Takeover {
    /// The trainers' batch Jobs.
    trainers: Store<OldWorkload>,
    changed: Arc<Changed>,
    sweep: Notify,
}

/// The names whose leftovers have changed, and whose jobs are yet to be queued.
#[derive(Default)]
struct Changed(Mutex<BTreeSet<JobName>>, Notify);

impl Changed {
    fn add(&self, name: &JobName) {
        self.0.lock().insert(name.clone());
        self.1.notify_one();
    }
}

impl Takeover {
    pub fn new() -> Self {
        let changed = Arc::new(Changed::default());
        let listener = changed.clone();
        Self {
            trainers: Store::on_change(move |old: &OldWorkload| listener.add(&old.job)),
            changed,
            sweep: Notify::new(),
        }
    }

    /// The pods and the trainers' batch Job that were left under a TrainingJob's name.
    fn leftovers(&self, cluster: &Cluster, job: &JobKey) -> Option<Leftovers> {
        let name = (job.kind == KIND).then(|| JobName::new(&job.namespace, &job.name))?;
        let (pods, trainers) =
            (cluster.caches.pods_with::<Leftover>(name.as_str()), self.trainers.in_group(name.as_str()).pop());
        (trainers.is_some() || !pods.is_empty()).then_some((pods, trainers))
    }

    async fn queue_successors(&self, Handles { cluster, signals, .. }: &Handles) -> String {
        loop {
            let names = std::mem::take(&mut *self.changed.0.lock());
            let jobs = names
                .iter()
                .map(JobName::parts)
                .filter_map(|(namespace, name)| cluster.caches.job_named(KIND, namespace, name));
            jobs.for_each(|job| signals.queue.add(&job.key));
            signals.replan.notify_one();
            // Changes come in bursts, and each look goes through all TrainingJobs.
            tokio::time::sleep(Duration::from_millis(100)).await;
            self.changed.1.notified().await;
        }
    }
}

impl Extension for Takeover {
    fn run<'a>(&'a self, handles: &'a Handles) -> BoxFuture<'a, String> {
        let sweeps = sweep_for_ever(handles.config.gc_interval, &self.sweep, || sweep(handles));
        futures::future::select(sweeps.boxed(), self.queue_successors(handles).boxed())
            .map(|ended| ended.factor_first().0)
            .boxed()
    }

    fn watches<'a>(&'a self, cluster: &'a Cluster) -> Vec<Watch<'a>> {
        let [(_, label), ..] = ROLE_LABELS;
        vec![cluster.caches.follow(&cluster.client, &self.trainers, &JOBS, Some(label))]
    }

    fn pod_reader(&self) -> Option<PodReader> {
        Some(decode::leftover)
    }

    fn on_pod_change(&self, details: &dyn PodDetails) {
        (details as &dyn Any).downcast_ref::<Leftover>().inspect(|old| self.changed.add(&old.job));
    }

    /// What it had from the old operator need not wait for the next sweep.
    fn on_job_end(&self, cluster: &Cluster, job: &JobKey) {
        self.leftovers(cluster, job).inspect(|_| self.sweep.notify_one());
    }

    fn predecessor(&self, cluster: &Cluster, job: &JobKey, now: Time) -> Option<Predecessor> {
        let (pods, trainers) = self.leftovers(cluster, job)?;
        handover::predecessor(job, &pods, trainers.as_deref(), now)
    }
}

async fn sweep(Handles { cluster, config, .. }: &Handles) -> Result<(), Error> {
    let caches = &cluster.caches;
    let stuck: Vec<Action> = caches.pods().iter().filter_map(|pod| handover::stuck_pod_removal(pod, now())).collect();
    write_all_pods(cluster, &stuck).await?;
    for (resource, workload) in old_workloads(cluster).await? {
        let (namespace, name) = workload.job.parts();
        let key = JobKey { namespace: namespace.into(), name: name.into(), kind: KIND, ..JobKey::default() };
        let why = match caches.job_named(KIND, namespace, name) {
            Some(job) if config.jobs.autoclean && job.status.inherited && job.status.completion_time.is_some() => {
                "has ended"
            }
            None if cluster.uid_under_name(&key).await?.is_none() => "is gone",
            _ => continue,
        };
        tracing::info!(job = workload.job.as_str(), "deleting {}, whose TrainingJob {why}", workload.name);
        cluster.client.delete_uid(&paths::object(&resource, namespace, &workload.name), workload.uid.as_str()).await?;
        let mut pods = caches.pods_with::<Leftover>(workload.job.as_str());
        pods.retain(|pod| {
            pod.deletion.is_none()
                && pod.details::<Leftover>().is_some_and(|old| old.workload.as_ref() == Some(&workload.uid))
        });
        write_all_pods(cluster, &pods.into_iter().map(Action::Delete).collect::<Vec<_>>()).await?;
    }
    Ok(())
}

/// Asks the API server rather than the cache.
async fn old_workloads(cluster: &Cluster) -> Result<Vec<(Resource, OldWorkload)>, Error> {
    let (mut all, context) = (Vec::new(), &cluster.caches.context);
    for (role, label) in ROLE_LABELS {
        let resource = if role == TRAINER { JOBS } else { REPLICA_SETS };
        let path = format!("{}?labelSelector={label}", paths::collection(&resource, context.scope.as_deref()));
        let list: ObjectList<Wire<OldWorkload>> = cluster.client.send(Request::get(&path)).await?;
        let decoded = list.items.into_iter().filter_map(|wire| OldWorkload::decode(wire, context));
        let its_own = decoded.filter(|workload| workload.has_its_marks && workload.is_batch_job == (role == TRAINER));
        all.extend(its_own.map(|workload| (resource, workload)));
    }
    Ok(all)
}
