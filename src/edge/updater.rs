//! The pass for one of Sedna's objects: read, decide, store the status, and only then acknowledge, route and touch pods.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use super::{
    credential::Credential,
    hub::Hub,
    object::{EdgeKey, EdgeKind, EdgeObject, Worker},
    requests,
    rules::{self, EdgeReconciliation, EdgeSettings, EdgeSnapshot, ReportOutcome},
};
use crate::{
    api::without_nulls,
    cluster::{Cluster, Error, EventSender, Refusal, Request, paths, store::Store},
    controller::{Handles, REQUEUE, now},
    model::Pod,
    workqueue::Outcome,
};

/// Secrets are not watched, and Services only checked. Both are read again after this long.
const REREAD: Duration = Duration::from_secs(30);

type Credentials = BTreeMap<String, Result<Credential, String>>;

/// The watched objects of each kind.
pub struct Stores(pub BTreeMap<EdgeKind, Store<EdgeObject>>);

impl Stores {
    /// The object with its resource version.
    pub fn get(&self, key: &EdgeKey) -> Option<(Arc<EdgeObject>, u64)> {
        self.0[&key.kind].get(&format!("{}/{}", key.namespace, key.name))
    }
}

pub struct EdgeUpdater<'a> {
    cluster: &'a Cluster,
    events: &'a EventSender,
    settings: &'a EdgeSettings,
    hub: &'a Hub,
    stores: &'a Stores,
    /// The objects whose routes the hub has.
    routed: Mutex<HashSet<EdgeKey>>,
    caches: Mutex<HashMap<EdgeKey, EdgeCache>>,
}

/// Nothing here is needed after a restart.
#[derive(Clone, Default)]
struct EdgeCache {
    credentials: Credentials,
    read: Option<Instant>,
    service_checked: Option<Instant>,
    refusal: Option<String>,
}

fn is_due(last: Option<Instant>, pause: Duration) -> bool {
    last.is_none_or(|last| last.elapsed() >= pause)
}

impl<'a> EdgeUpdater<'a> {
    pub fn new(handles: &'a Handles, settings: &'a EdgeSettings, hub: &'a Hub, stores: &'a Stores) -> Self {
        let Handles { cluster, events, .. } = handles;
        Self { cluster, events, settings, hub, stores, routed: Mutex::default(), caches: Mutex::default() }
    }

    /// Waits until the hub has the routes of every object that exists now.
    pub async fn all_routed(&self) {
        for object in self.stores.0.values().flat_map(Store::all) {
            while !self.routed.lock().contains(&object.key) && self.stores.get(&object.key).is_some() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
    }

    /// The pods of whichever jobs have had this name.
    fn workers_of(&self, job: &EdgeKey) -> Vec<Arc<Pod>> {
        let mut pods = self.cluster.caches.pods_with::<Worker>(&job.name);
        pods.retain(|pod| pod.details::<Worker>().is_some_and(|worker| worker.job == *job));
        pods
    }

    pub async fn pass(&self, key: &EdgeKey) -> Result<Outcome, Error> {
        let Some((object, version)) = self.stores.get(key) else { return self.collect(key).await };
        let is_its_own = |pod: &Arc<Pod>| pod.details::<Worker>().is_some_and(|worker| worker.job_uid == object.uid);
        let (pods, orphans): (Vec<_>, Vec<_>) = self.workers_of(key).into_iter().partition(is_its_own);
        let (related, older_jobs) = (self.related(&object), self.older_jobs(&object).await?);
        let (cache, pending_reports) = (self.read_credentials(&object, &related).await?, self.hub.pending_reports(key));
        let seen = EdgeSnapshot {
            now: now(),
            settings: self.settings,
            object: &object,
            related: &related,
            credentials: &cache.credentials,
            older_jobs: &older_jobs,
            pods: &pods.iter().map(|pod| (&*pod.name, pod)).collect(),
            pending_reports: &pending_reports,
            connected: &|node| self.hub.connected_since(node),
            refusal: cache.refusal.as_deref(),
        };
        let next = rules::reconcile(seen);
        let stored = self.store(&object, version, &next).await.inspect(|()| self.hub.acknowledge(key, &next.outcomes));
        let annotated = match &stored {
            Ok(()) if !next.annotations.is_empty() => self.annotate(&object, &next.annotations).await,
            _ => Ok(()),
        };
        if let Some((object, _)) = self.stores.get(key).filter(|(latest, _)| latest.uid == object.uid) {
            self.hub.publish(key, rules::routes(EdgeSnapshot { object: &object, ..seen }));
        }
        self.routed.lock().insert(key.clone());
        stored.and(annotated)?;
        self.remove_orphans(key, &orphans).await?;
        self.keep_workers(&object, &next, cache.service_checked).await?;
        Ok(match key.kind {
            EdgeKind::Model => Outcome::Done,
            EdgeKind::Dataset if cache.credentials.values().all(Result::is_ok) => Outcome::Again(REREAD),
            _ => Outcome::Again(REQUEUE),
        })
    }

    fn related(&self, object: &EdgeObject) -> Vec<Arc<EdgeObject>> {
        rules::references(object).iter().filter_map(|key| Some(self.stores.get(key)?.0)).collect()
    }

    /// Their Secrets are read here if need be, since after a restart their own passes may come later than this one.
    async fn older_jobs(&self, job: &EdgeObject) -> Result<Vec<(Arc<EdgeObject>, Credential)>, Error> {
        let Some(bucket) = job.output_bucket() else { return Ok(Vec::new()) };
        let in_bucket = self.stores.0.values().flat_map(|store| store.in_group(bucket)).collect();
        let mut found = Vec::new();
        for older in rules::older_with_output_dir(job, in_bucket) {
            let mut credentials = self.read_credentials(&older, &self.related(&older)).await?.credentials;
            let credential = rules::secrets(&older).next().and_then(|name| credentials.remove(name)?.ok());
            found.extend(credential.map(|credential| (older, credential)));
        }
        Ok(found)
    }

    /// A Secret that cannot be used is a job's own problem, and is looked for again soon.
    async fn read_credentials(&self, object: &EdgeObject, related: &[Arc<EdgeObject>]) -> Result<EdgeCache, Error> {
        let mut cache = self.caches.lock().get(&object.key).cloned().unwrap_or_default();
        let objects = related.iter().map(Arc::as_ref).chain([object]).filter(|_| object.key.kind != EdgeKind::Model);
        let names: HashSet<&str> = objects.flat_map(rules::secrets).collect();
        let pause = if cache.credentials.values().all(Result::is_ok) { REREAD } else { REQUEUE };
        if is_due(cache.read, pause) || names.iter().any(|name| !cache.credentials.contains_key(*name)) {
            (cache.credentials, cache.read) = (Credentials::new(), Some(Instant::now()));
            for name in names {
                let credential = match requests::secret(&self.cluster.client, &object.key.namespace, name).await {
                    Ok(Some(secret)) => Credential::read(&secret.annotations, &secret.data),
                    Ok(None) => Err("it does not exist".into()),
                    Err(error) if error.is(Refusal::Forbidden) => Err("the daemon may not read it".into()),
                    Err(error) => return Err(error),
                };
                cache.credentials.insert(name.into(), credential);
            }
            self.caches.lock().insert(object.key.clone(), cache.clone());
        }
        Ok(cache)
    }

    async fn store(&self, object: &EdgeObject, version: u64, next: &EdgeReconciliation) -> Result<(), Error> {
        if let Some((model, status)) = &next.metrics
            && let Some((model, version)) = self.stores.get(model)
        {
            self.write_status(&model, version, status).await?;
        }
        if without_nulls(next.status.clone()) != object.status {
            self.write_status(object, version, &next.status).await?;
        }
        for event in &next.events {
            tracing::info!(job = %object.key, "{}: {}", event.reason, event.message);
            self.events.send(&object.key.with_uid(&object.uid), event.clone(), now());
        }
        Ok(())
    }

    async fn write_status(&self, object: &EdgeObject, version: u64, status: &serde_json::Value) -> Result<(), Error> {
        let (store, key) = (&self.stores.0[&object.key.kind], object.key.with_uid(&object.uid));
        self.cluster.put_status(store, &key, version, without_nulls(status.clone())).await
    }

    async fn annotate(&self, job: &EdgeObject, annotations: &BTreeMap<String, String>) -> Result<(), Error> {
        let patch = json!({"metadata": {"uid": job.uid, "annotations": annotations}});
        let answer = self.cluster.client.send(Request::merge(&paths::job(&job.key.with_uid(&job.uid)), &patch)).await?;
        self.cluster.learn(&self.stores.0[&job.key.kind], answer);
        Ok(())
    }

    async fn keep_workers(
        &self,
        job: &EdgeObject,
        next: &EdgeReconciliation,
        checked: Option<Instant>,
    ) -> Result<(), Error> {
        for pod in &next.removals {
            self.cluster.delete_pod(pod, None).await?;
        }
        let create = async {
            if next.service.is_some() && (is_due(checked, REREAD) || !next.new_pods.is_empty()) {
                requests::keep_service(&self.cluster.client, &job.key, next.service.as_ref()).await?;
                self.caches.lock().entry(job.key.clone()).or_default().service_checked = Some(Instant::now());
            }
            for manifest in &next.new_pods {
                self.cluster.create_pod(&job.key.namespace, manifest).await?;
            }
            Ok::<_, Error>(())
        };
        let refusal = match create.await {
            // Backing off would hold up the job's reports too.
            Err(error) if error.is_rejection() && error.is_permanent() => Some(error.to_string()),
            result => result.map(|()| None)?,
        };
        self.caches.lock().entry(job.key.clone()).or_default().refusal = refusal;
        Ok(())
    }

    /// Removes the pods whose job a live read does not find.
    async fn remove_orphans(&self, key: &EdgeKey, pods: &[Arc<Pod>]) -> Result<(), Error> {
        let pods: Vec<_> = pods.iter().filter(|pod| pod.deletion.is_none()).collect();
        let alive = if pods.is_empty() { None } else { self.cluster.uid_under_name(&key.with_uid("")).await? };
        for pod in pods {
            // With `--cascade=orphan` it was disowned before its job went, but its watch may lag the job's.
            let owner = requests::owner_of(&self.cluster.client, &paths::pod(pod)).await?.and_then(|(owner, _)| owner);
            if owner.is_some_and(|(_, uid)| alive.as_ref().is_none_or(|alive| alive.as_str() != uid)) {
                self.cluster.delete_pod(pod, None).await?;
            }
        }
        Ok(())
    }

    async fn collect(&self, key: &EdgeKey) -> Result<Outcome, Error> {
        let (pods, pending_reports) = (self.workers_of(key), self.hub.pending_reports(key).len());
        self.hub.acknowledge(key, &vec![ReportOutcome::Stale; pending_reports]);
        self.hub.publish(key, BTreeMap::new());
        let may_have_service =
            key.kind == EdgeKind::Federated && (self.routed.lock().contains(key) || !pods.is_empty());
        if may_have_service && self.cluster.uid_under_name(&key.with_uid("")).await?.is_none() {
            requests::keep_service(&self.cluster.client, key, None).await?;
        }
        self.remove_orphans(key, &pods).await?;
        self.routed.lock().remove(key);
        self.caches.lock().remove(key);
        Ok(Outcome::Done)
    }
}
