//! The watched state of the cluster.

use std::{
    collections::BTreeSet,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use kube::{
    Resource as _,
    runtime::watcher::{self, Event, watcher},
};
use tokio::sync::watch;

use super::{
    Client, Context, Error,
    decode::{Decode, Service, Wire, absorb, record_key, version},
    device_caches::{self, DeviceCaches},
    paths,
    store::{Source, Store},
};
use crate::{
    api::{INQUIRY, SUSPECT_NODE, TEAM, USAGE_RECORD, labels},
    http_client::root_cause,
    model::{
        DeviceObjects, Inquiry, Job, JobKey, Kind, Node, Phase, Pod, PodDetails, Quota, Resource, Status, SuspectNode,
        Team, UsageRecord, backoff,
    },
};

const NODES: Resource = Resource::new("v1", "Node", "nodes");
const QUOTAS: Resource = Resource::new("v1", "ResourceQuota", "resourcequotas");

/// What a change to the caches bears on.
pub enum CacheEvent<'a> {
    Job(&'a JobKey),
    /// A job has got a pod or status that its plan foresaw, has done more steps, or its Service has changed. Nobody waits
    /// for a plan because of that.
    Foreseen(&'a JobKey),
    /// A pod has our finalizer, but no job that would remove it.
    DisownedPod,
    /// Nodes, quotas, teams, devices or other people's pods.
    Capacity,
    /// A node is gone, or has stopped being ready.
    NodeDown,
    Inquiry,
    /// A SuspectNode, a job with evidence for one, a node's bad condition, or the teams that evidence is weighed by.
    Evidence,
    /// A pod that an extension has recognised.
    Details(&'a dyn PodDetails),
}

pub struct Caches {
    jobs: Vec<(Kind, Store<Job>)>,
    pub(super) pods: Store<Pod>,
    pub(super) services: Store<Service>,
    nodes: Store<Node>,
    quotas: Store<Quota>,
    teams: Store<Team>,
    devices: DeviceCaches,
    pub(super) inquiries: Store<Inquiry>,
    pub(super) suspect_nodes: Store<SuspectNode>,
    lacks_suspect_nodes: AtomicBool,
    pub(super) usage_records: Store<UsageRecord>,
    lacks_usage_records: AtomicBool,
    pub context: Context,
    /// How many watches have yet to list, once they have begun.
    unsynced: watch::Sender<Option<usize>>,
}

/// Keeps one store current. It ends only if its first list is refused for good.
pub type Watch<'a> = BoxFuture<'a, Error>;

/// A first status only records the plan. A reading of a log, or a count of usage, comes every few moments from some job or other.
fn is_foreseen(old: &Job, new: &Job) -> bool {
    let is_first = old.status.observed_generation == 0 && new.status.phase == Phase::Creating;
    let is_reading = || {
        let Status { progress, metrics, metric_history, usage, .. } = old.status.clone();
        new.status != old.status
            && Status { progress, metrics, metric_history, usage, ..new.status.clone() } == old.status
    };
    (old.generation, old.deleting) == (new.generation, new.deleting) && (is_first || is_reading())
}

fn bearing_of_node(old: Option<&Node>, new: Option<&Node>) -> CacheEvent<'static> {
    let is_ready = |node: Option<&Node>| node.is_some_and(|node| node.down_since.is_none());
    if is_ready(old) && !is_ready(new) { CacheEvent::NodeDown } else { CacheEvent::Capacity }
}

fn has_new_evidence(old: Option<&Job>, new: &Job) -> bool {
    old.is_some_and(|old| old.status.node_history.avoided != new.status.node_history.avoided)
}

fn bearing_of_pod(pod: &Pod) -> CacheEvent<'_> {
    match (pod.owner(), &pod.membership) {
        (Some(job), _) => CacheEvent::Job(job),
        (None, Some(_)) => CacheEvent::DisownedPod,
        (None, None) => CacheEvent::Capacity,
    }
}

impl Caches {
    pub fn new(context: Context, on_change: impl Fn(CacheEvent) + Clone + Send + Sync + 'static) -> Self {
        fn store<T: Decode>(
            on_change: &(impl Fn(CacheEvent) + Clone + Send + Sync + 'static),
            bearing: fn(&T) -> CacheEvent,
        ) -> Store<T> {
            let on_change = on_change.clone();
            Store::on_change(move |object| on_change(bearing(object)))
        }
        let jobs = || {
            let on_change = on_change.clone();
            Store::new(Box::new(move |old: Option<&Job>, new: Option<&Job>| {
                if new.is_some_and(|new| has_new_evidence(old, new)) {
                    on_change(CacheEvent::Evidence);
                }
                match old.zip(new) {
                    Some((old, new)) if is_foreseen(old, new) => on_change(CacheEvent::Foreseen(&new.key)),
                    _ => old.or(new).into_iter().for_each(|job| on_change(CacheEvent::Job(&job.key))),
                }
            }))
        };
        Self {
            jobs: context.kinds().map(|kind| (kind, jobs())).collect(),
            services: store(&on_change, |service: &Service| CacheEvent::Foreseen(&service.owner)),
            nodes: Store::new(Box::new({
                let on_change = on_change.clone();
                move |old: Option<&Node>, new| {
                    if new.is_some_and(|new: &Node| new.bad_condition.is_some()) {
                        on_change(CacheEvent::Evidence);
                    }
                    on_change(bearing_of_node(old, new));
                }
            })),
            quotas: store(&on_change, |_| CacheEvent::Capacity),
            teams: Store::on_change({
                let on_change = on_change.clone();
                move |_| [CacheEvent::Evidence, CacheEvent::Capacity].into_iter().for_each(&on_change)
            }),
            devices: DeviceCaches::new({
                let on_change = on_change.clone();
                move || on_change(CacheEvent::Capacity)
            }),
            inquiries: store(&on_change, |_| CacheEvent::Inquiry),
            suspect_nodes: store(&on_change, |_| CacheEvent::Evidence),
            lacks_suspect_nodes: AtomicBool::new(false),
            usage_records: Store::on_change(|_| ()),
            lacks_usage_records: AtomicBool::new(false),
            pods: Store::new(Box::new(move |old: Option<&Pod>, new| {
                let details = old.into_iter().chain(new).filter_map(|pod| pod.details.as_deref());
                details.map(CacheEvent::Details).for_each(&on_change);
                match new.filter(|pod| old.is_none() && pod.node.is_none()).and_then(Pod::owner) {
                    Some(job) => on_change(CacheEvent::Foreseen(job)),
                    None => old.into_iter().chain(new).map(bearing_of_pod).for_each(&on_change),
                }
            })),
            context,
            unsynced: watch::Sender::new(None),
        }
    }

    pub(super) fn jobs_of(&self, kind: Kind) -> Option<&Store<Job>> {
        self.jobs.iter().find(|(served, _)| *served == kind).map(|(_, store)| store)
    }

    /// Keeps the caches current, beside the extensions' own `watches`. Returns only if one of them ends.
    pub async fn watch<'a>(&'a self, client: &'a Client, mut watches: Vec<Watch<'a>>) -> Error {
        watches.extend(self.jobs.iter().map(|(kind, store)| self.follow(client, store, kind, None)));
        watches.extend([
            self.follow(client, &self.services, &paths::SERVICES, Some(labels::JOB)),
            self.follow(client, &self.inquiries, &INQUIRY, None),
            self.follow(client, &self.quotas, &QUOTAS, None),
            // Pods count as load wherever they are.
            self.follow_within(client, &self.pods, &paths::PODS, None, None).boxed(),
            self.follow_within(client, &self.teams, &TEAM, None, None).boxed(),
            self.follow_within(client, &self.nodes, &NODES, None, None).boxed(),
        ]);
        let scope = self.context.scope.as_deref();
        watches.push(self.follow_if_possible(client, &self.usage_records, &USAGE_RECORD, scope, |error| {
            tracing::warn!(%error, "a job's usage goes with the job; update the CRDs and roles, and restart");
            self.lacks_usage_records.store(true, Ordering::Relaxed);
        }));
        let (devices, lack) = (&self.devices, |error: &Error| self.devices.do_without(error));
        watches.extend([
            self.follow_if_possible(client, &devices.slices, &device_caches::SLICES, None, lack),
            self.follow_if_possible(client, &devices.classes, &device_caches::CLASSES, None, lack),
            self.follow_if_possible(client, &devices.claims, &device_caches::CLAIMS, None, lack),
            self.follow_if_possible(client, &devices.templates, &device_caches::TEMPLATES, scope, lack),
        ]);
        let rules = devices.taint_rules.iter().zip(&device_caches::TAINT_RULES);
        watches.extend(rules.map(|(store, resource)| self.follow_if_possible(client, store, resource, None, |_| ())));
        self.unsynced.send_replace(Some(watches.len()));
        // Unlike `select_all`, this polls only the watch that has news.
        FuturesUnordered::from_iter(watches).select_next_some().await
    }

    /// Watches the objects in the daemon's scope, or only those with this label.
    pub fn follow<'a, T: Decode>(
        &'a self,
        client: &'a Client,
        store: &'a Store<T>,
        resource: &'a Resource,
        label: Option<&'a str>,
    ) -> Watch<'a> {
        self.follow_within(client, store, resource, self.context.scope.as_deref(), label).boxed()
    }

    /// The daemon does without them under an earlier release's role or CRDs.
    pub fn follow_suspect_nodes<'a>(&'a self, client: &'a Client, namespace: &'a str) -> Watch<'a> {
        self.follow_if_possible(client, &self.suspect_nodes, &SUSPECT_NODE, Some(namespace), |error| {
            tracing::warn!(%error, "each job must find bad nodes for itself; update the CRDs and roles, and restart");
            self.lacks_suspect_nodes.store(true, Ordering::Relaxed);
        })
    }

    fn follow_if_possible<'a, T: Decode>(
        &'a self,
        client: &'a Client,
        store: &'a Store<T>,
        resource: &'a Resource,
        namespace: Option<&'a str>,
        on_refusal: impl FnOnce(&Error) + Send + 'a,
    ) -> Watch<'a> {
        let watch = async move {
            let error = self.follow_within(client, store, resource, namespace, None).await;
            if !error.is_permanent() {
                return error;
            }
            on_refusal(&error);
            self.note_synced();
            std::future::pending().await
        };
        watch.boxed()
    }

    fn note_synced(&self) {
        self.unsynced.send_modify(|left| *left = left.map(|left| left - 1));
    }

    async fn follow_within<T: Decode>(
        &self,
        client: &Client,
        store: &Store<T>,
        resource: &Resource,
        namespace: Option<&str>,
        label: Option<&str>,
    ) -> Error {
        let config = watcher::Config { label_selector: label.map(Into::into), ..watcher::Config::default() };
        let mut events = pin!(watcher(paths::api::<Wire<T>>(client.kube.clone(), resource, namespace), config));
        let context = &self.context;
        let (mut is_synced, mut failures) = (false, 0);
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => store.begin_list(),
                Ok(Event::InitApply(wire)) => absorb(store, wire, context, Source::List),
                Ok(Event::InitDone) => {
                    store.end_list();
                    failures = 0;
                    if !std::mem::replace(&mut is_synced, true) {
                        self.note_synced();
                    }
                }
                Ok(Event::Apply(wire)) => {
                    failures = 0;
                    absorb(store, wire, context, Source::Watch);
                }
                Ok(Event::Delete(wire)) => store.remove(&T::key(wire.meta()), Some(version(wire.meta()))),
                Err(watcher::Error::InitialListFailed(kube::Error::Api(status)))
                    if !is_synced && (401..=404).contains(&status.code) =>
                {
                    let why = if status.code == 404 {
                        "its CRD is not installed; apply `bellows crds`"
                    } else {
                        &status.message
                    };
                    return Error::from_answer(status.code, format!("cannot list {}: {why}", resource.plural));
                }
                Err(error) => {
                    failures += 1;
                    tracing::warn!(kind = resource.plural, error = root_cause(&error), "watch interrupted");
                    tokio::time::sleep(backoff(failures, Duration::from_millis(200), Duration::from_secs(10))).await;
                }
            }
        }
        Error::no_answer(format!("the watch of {} ended", resource.plural))
    }

    /// Waits until every kind has been listed once.
    pub async fn synced(&self) {
        // The sender is ours, so waiting cannot fail.
        let _ = self.unsynced.subscribe().wait_for(|left| *left == Some(0)).await;
    }

    /// The job with its resource version.
    pub fn job(&self, key: &JobKey) -> Option<(Arc<Job>, u64)> {
        self.jobs_of(key.kind)?.get(key.uid.as_str()).filter(|(job, _)| job.key == *key)
    }

    pub fn jobs(&self) -> Vec<Arc<Job>> {
        self.jobs.iter().flat_map(|(_, store)| store.all()).collect()
    }

    /// The job of this kind that has the name now.
    pub fn job_named(&self, kind: Kind, namespace: &str, name: &str) -> Option<Arc<Job>> {
        self.jobs_of(kind)?.in_group(name).into_iter().find(|job| *job.key.namespace == *namespace)
    }

    /// The pods that have details of this type, with this index key.
    pub fn pods_with<T: PodDetails>(&self, index_key: &str) -> Vec<Arc<Pod>> {
        let mut pods = self.pods.in_group(index_key);
        pods.retain(|pod| pod.details::<T>().is_some());
        pods
    }

    pub fn pods(&self) -> Vec<Arc<Pod>> {
        self.pods.all()
    }

    /// The whole key must match, because a pod in any namespace can name any UID as its owner.
    pub fn pods_of(&self, job: &JobKey) -> Vec<Arc<Pod>> {
        let mut pods = self.pods.in_group(job.uid.as_str());
        pods.retain(|pod| pod.owner() == Some(job));
        pods
    }

    pub(super) fn services_of(&self, job: &JobKey) -> impl Iterator<Item = Arc<Service>> {
        self.services.in_group(job.uid.as_str()).into_iter().filter(|service| service.owner == *job)
    }

    pub fn service_names(&self, job: &JobKey) -> BTreeSet<String> {
        self.services_of(job).filter(|service| !service.deleting).map(|service| service.name.clone()).collect()
    }

    pub fn service_owners(&self) -> Vec<JobKey> {
        self.services.all().iter().map(|service| service.owner.clone()).collect()
    }

    pub fn node(&self, name: &str) -> Option<Arc<Node>> {
        self.nodes.get(name).map(|(node, _)| node)
    }

    pub fn nodes(&self) -> Vec<Arc<Node>> {
        self.nodes.all()
    }

    /// `None` if the cluster has no such API, or does not let the daemon read it.
    pub fn devices(&self) -> Option<DeviceObjects> {
        self.devices.objects()
    }

    pub fn teams(&self) -> Vec<Arc<Team>> {
        self.teams.all()
    }

    /// `None` if the cluster does not let the daemon keep any.
    pub fn suspect_nodes(&self) -> Option<Vec<Arc<SuspectNode>>> {
        (!self.lacks_suspect_nodes.load(Ordering::Relaxed)).then(|| self.suspect_nodes.all())
    }

    /// False if the cluster does not let the daemon keep any.
    pub fn has_usage_records(&self) -> bool {
        !self.lacks_usage_records.load(Ordering::Relaxed)
    }

    pub fn usage_records(&self) -> Vec<Arc<UsageRecord>> {
        self.usage_records.all()
    }

    pub fn usage_record(&self, job: &JobKey) -> Option<Arc<UsageRecord>> {
        self.usage_records.get(&record_key(&job.namespace, job.uid.as_str())).map(|(record, _)| record)
    }

    pub fn inquiries(&self) -> Vec<Arc<Inquiry>> {
        self.inquiries.all()
    }

    pub fn quotas(&self) -> Vec<Arc<Quota>> {
        self.quotas.all()
    }
}
