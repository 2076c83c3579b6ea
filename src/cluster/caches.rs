//! The watched state of the cluster.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::select_all};
use kube::{
    Api, Resource,
    core::{ApiResource, GroupVersionKind},
    runtime::watcher::{self, Event, watcher},
};
use tokio::sync::watch;

use super::{
    Client, Context, Error,
    decode::{Decode, Service, Wire, absorb, version},
    store::{Listener, Source, Store},
};
use crate::{
    api::{self, labels},
    edge::{EdgeKey, EdgeKind, EdgeObject},
    http_client::root_cause,
    kinds::paddle::{JobName, OldWorkload, ROLE_LABELS},
    model::{Inquiry, Job, JobKey, Kind, Node, Phase, Pod, Quota, Team, backoff},
};

/// What a change to the caches bears on.
pub enum CacheEvent<'a> {
    Job(&'a JobKey),
    /// A job has got a pod or status that its plan foresaw, or its Service has changed. No plan would differ for that.
    Foreseen(&'a JobKey),
    /// A pod has our finalizer, but no job that would remove it.
    DisownedPod,
    /// Something that the Paddle operator made, for whichever TrainingJob has this name.
    Leftover(&'a JobName),
    /// Nodes, quotas, teams or other people's pods.
    Capacity,
    Inquiry,
    /// One of Sedna's objects, or a pod of one.
    Edge(&'a EdgeKey),
}

pub struct Caches {
    jobs: Vec<(Kind, Store<Job>)>,
    pub(super) pods: Store<Pod>,
    pub(super) services: Store<Service>,
    nodes: Store<Node>,
    quotas: Store<Quota>,
    teams: Store<Team>,
    pub(super) inquiries: Store<Inquiry>,
    old_trainers: Store<OldWorkload>,
    /// In the order of [`EdgeKind::ALL`].
    pub(super) edge: [Store<EdgeObject>; 5],
    pub(super) context: Context,
    /// How many watches have yet to list, once they have begun.
    unsynced: watch::Sender<Option<usize>>,
}

/// What to watch: the API version with its group, the kind and its plural.
pub(super) type Watched<'a> = (&'a str, &'a str, &'a str);

pub(super) fn api_resource((api_version, kind, plural): Watched) -> ApiResource {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural)
}

/// A first status only records the plan.
fn is_foreseen(old: &Job, new: &Job) -> bool {
    (old.generation, old.deleting) == (new.generation, new.deleting)
        && old.status.observed_generation == 0
        && new.status.phase == Phase::Creating
}

fn bearing_of_pod(pod: &Pod) -> CacheEvent<'_> {
    match (pod.owner(), &pod.membership, pod.details::<crate::kinds::paddle::Leftover>()) {
        (Some(job), ..) => CacheEvent::Job(job),
        (None, Some(_), _) => CacheEvent::DisownedPod,
        (None, None, Some(old)) => CacheEvent::Leftover(&old.job),
        (None, None, None) => CacheEvent::Capacity,
    }
}

impl Caches {
    pub fn new(context: Context, on_change: impl Fn(CacheEvent) + Clone + Send + Sync + 'static) -> Self {
        fn listener<T>(
            on_change: impl Fn(CacheEvent) + Send + Sync + 'static,
            bearing: fn(&T) -> CacheEvent,
        ) -> Listener<T>
        where
            T: 'static,
        {
            Box::new(move |old, new| old.into_iter().chain(new).map(bearing).for_each(&on_change))
        }
        let on_pod_change = on_change.clone();
        let jobs = || {
            let on_change = on_change.clone();
            Store::new(Box::new(move |old: Option<&Job>, new: Option<&Job>| match old.zip(new) {
                Some((old, new)) if is_foreseen(old, new) => on_change(CacheEvent::Foreseen(&new.key)),
                _ => old.or(new).into_iter().for_each(|job| on_change(CacheEvent::Job(&job.key))),
            }))
        };
        Self {
            jobs: context.kinds().map(|kind| (kind, jobs())).collect(),
            pods: Store::new(Box::new(move |old: Option<&Pod>, new| {
                let workers = old.into_iter().chain(new).filter_map(|pod| pod.details::<crate::edge::Worker>());
                workers.for_each(|worker| on_pod_change(CacheEvent::Edge(&worker.job)));
                match new.filter(|pod| old.is_none() && pod.node.is_none()).and_then(Pod::owner) {
                    Some(job) => on_pod_change(CacheEvent::Foreseen(job)),
                    None => old.into_iter().chain(new).map(bearing_of_pod).for_each(&on_pod_change),
                }
            })),
            services: Store::new(listener(on_change.clone(), |service: &Service| CacheEvent::Foreseen(&service.owner))),
            nodes: Store::new(listener(on_change.clone(), |_| CacheEvent::Capacity)),
            quotas: Store::new(listener(on_change.clone(), |_| CacheEvent::Capacity)),
            teams: Store::new(listener(on_change.clone(), |_| CacheEvent::Capacity)),
            inquiries: Store::new(listener(on_change.clone(), |_| CacheEvent::Inquiry)),
            edge: EdgeKind::ALL
                .map(|_| Store::new(listener(on_change.clone(), |object: &EdgeObject| CacheEvent::Edge(&object.key)))),
            old_trainers: Store::new(listener(on_change, |old: &OldWorkload| CacheEvent::Leftover(&old.job))),
            context,
            unsynced: watch::Sender::new(None),
        }
    }

    pub(super) fn jobs_of(&self, kind: Kind) -> Option<&Store<Job>> {
        self.jobs.iter().find(|(served, _)| *served == kind).map(|(_, store)| store)
    }

    /// Keeps the caches current. Returns only if the first list of some kind is refused for good.
    pub async fn watch(&self, client: &Client) -> Error {
        let (scope, all) = (self.context.scope.as_deref(), watcher::Config::default);
        let mut watches = Vec::new();
        for (names, store) in &self.jobs {
            watches
                .push(self.follow(client, store, (names.api_version, names.kind, names.plural), scope, all()).boxed());
        }
        watches.extend([
            self.follow(client, &self.pods, ("v1", "Pod", "pods"), None, all()).boxed(),
            self.follow(client, &self.services, ("v1", "Service", "services"), scope, all().labels(labels::JOB))
                .boxed(),
            self.follow(client, &self.teams, (api::TEAM.api_version, api::TEAM.kind, api::TEAM.plural), None, all())
                .boxed(),
            self.follow(
                client,
                &self.inquiries,
                (api::INQUIRY.api_version, api::INQUIRY.kind, api::INQUIRY.plural),
                scope,
                all(),
            )
            .boxed(),
            self.follow(client, &self.nodes, ("v1", "Node", "nodes"), None, all()).boxed(),
            self.follow(client, &self.quotas, ("v1", "ResourceQuota", "resourcequotas"), scope, all()).boxed(),
        ]);
        if self.serves(crate::kinds::paddle::KIND) {
            let [(_, label), ..] = ROLE_LABELS;
            watches.push(
                self.follow(client, &self.old_trainers, ("batch/v1", "Job", "jobs"), scope, all().labels(label))
                    .boxed(),
            );
        }
        for (kind, store) in EdgeKind::ALL.into_iter().zip(&self.edge).filter(|_| self.context.edge) {
            watches.push(
                self.follow(client, store, (crate::edge::API_VERSION, kind.name(), kind.plural()), scope, all())
                    .boxed(),
            );
        }
        self.unsynced.send_replace(Some(watches.len()));
        select_all(watches).await.0
    }

    async fn follow<T: Decode>(
        &self,
        client: &Client,
        store: &Store<T>,
        watched: Watched<'_>,
        within: Option<&str>,
        config: watcher::Config,
    ) -> Error {
        let resource = api_resource(watched);
        let (kube, context) = (client.kube.clone(), &self.context);
        let api: Api<Wire<T>> = match within {
            Some(namespace) => Api::namespaced_with(kube, namespace, &resource),
            None => Api::all_with(kube, &resource),
        };
        let mut events = pin!(watcher(api, config));
        let (mut is_synced, mut failures) = (false, 0);
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => store.begin_list(),
                Ok(Event::InitApply(wire)) => absorb(store, wire, context, Source::List),
                Ok(Event::InitDone) => {
                    store.end_list();
                    failures = 0;
                    if !std::mem::replace(&mut is_synced, true) {
                        self.unsynced.send_modify(|left| *left = left.map(|left| left - 1));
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
                    return Error::Refused {
                        code: status.code,
                        message: format!("cannot list {}: {why}", resource.plural),
                    };
                }
                Err(error) => {
                    failures += 1;
                    tracing::warn!(kind = resource.plural, error = root_cause(&error), "watch interrupted");
                    tokio::time::sleep(backoff(failures, Duration::from_millis(200), Duration::from_secs(10))).await;
                }
            }
        }
        Error::Transport(format!("the watch of {} ended", resource.plural))
    }

    /// Waits until every kind has been listed once.
    pub async fn synced(&self) {
        // The sender is ours, so waiting cannot fail.
        let _ = self.unsynced.subscribe().wait_for(|left| *left == Some(0)).await;
    }

    pub fn serves(&self, kind: Kind) -> bool {
        self.jobs_of(kind).is_some()
    }

    /// The job with its resource version.
    pub fn job(&self, key: &JobKey) -> Option<(Arc<Job>, u64)> {
        self.jobs_of(key.kind)?.get(key.uid.as_str()).filter(|(job, _)| job.key == *key)
    }

    pub fn jobs(&self) -> Vec<Arc<Job>> {
        self.jobs.iter().flat_map(|(_, store)| store.all()).collect()
    }

    pub fn training_job(&self, name: &JobName) -> Option<Arc<Job>> {
        self.jobs_of(crate::kinds::paddle::KIND)?
            .all()
            .into_iter()
            .find(|job| (&*job.key.namespace, &*job.key.name) == name.parts())
    }

    /// The pods and the trainers' batch Job that the Paddle operator left under this name.
    pub fn leftovers(&self, name: &JobName) -> (Vec<Arc<Pod>>, Option<Arc<OldWorkload>>) {
        (self.pods.in_group(name.as_str()), self.old_trainers.in_group(name.as_str()).pop())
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

    pub fn has_service(&self, job: &JobKey) -> bool {
        self.services_of(job).any(|service| !service.deleting)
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

    pub fn teams(&self) -> Vec<Arc<Team>> {
        self.teams.all()
    }

    pub fn inquiries(&self) -> Vec<Arc<Inquiry>> {
        self.inquiries.all()
    }

    pub fn quotas(&self) -> Vec<Arc<Quota>> {
        self.quotas.all()
    }
}
