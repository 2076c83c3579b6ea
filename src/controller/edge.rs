//! The pass for one of Sedna's objects: read, decide, store the status, and only then acknowledge, route and touch pods.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Controller, hub::HubConfig, now, retry, updater::REQUEUE};
use crate::{
    api::without_nulls,
    cluster::Error,
    edge::{
        Credential, EdgeKey, EdgeKind, EdgeObject,
        hub::Hub,
        rules::{self, EdgeReconciliation, Observed, ReportOutcome, Settings},
    },
    model::Pod,
    workqueue::Outcome,
};

/// Secrets are not watched, and Services only checked. Both are read again after this long.
const REREAD: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct EdgeConfig {
    pub rules: Settings,
    pub hub: HubConfig,
}

type Credentials = BTreeMap<String, Result<Credential, String>>;

pub(super) struct Edge {
    pub config: EdgeConfig,
    pub hub: Arc<Hub>,
    /// The objects whose routes the hub has.
    pub routed: Mutex<HashSet<EdgeKey>>,
    notes: Mutex<HashMap<EdgeKey, EdgeCache>>,
}

/// Nothing here is needed after a restart.
#[derive(Clone, Default)]
struct EdgeCache {
    credentials: Credentials,
    read: Option<Instant>,
    service_checked: Option<Instant>,
    refusal: Option<String>,
}

impl Edge {
    pub fn new(config: EdgeConfig, hub: Arc<Hub>) -> Self {
        Self { config, hub, routed: Mutex::default(), notes: Mutex::default() }
    }
}

fn is_due(last: Option<Instant>, pause: Duration) -> bool {
    last.is_none_or(|last| last.elapsed() >= pause)
}

impl Controller {
    pub(super) async fn work_on_edge(self: Arc<Self>) {
        let (Some(edge), queue) = (&self.edge, &self.signals.edge_queue) else { return };
        self.cluster.caches.synced().await;
        while let Some(key) = queue.next().await {
            let outcome = self.edge_pass(edge, &key).await.unwrap_or_else(|error| retry(&key, &error));
            queue.finish(key, outcome);
        }
    }

    async fn edge_pass(&self, edge: &Edge, key: &EdgeKey) -> Result<Outcome, Error> {
        let caches = &self.cluster.caches;
        let Some((object, version)) = caches.edge_object(key) else { return self.collect_edge(edge, key).await };
        let (pods, strays): (Vec<_>, Vec<_>) = caches
            .workers_of(key)
            .into_iter()
            .partition(|pod| pod.details::<crate::edge::Worker>().is_some_and(|worker| worker.job_uid == object.uid));
        let related: Vec<_> =
            rules::references(&object).iter().filter_map(|key| Some(caches.edge_object(key)?.0)).collect();
        let (notes, pending_reports) =
            (self.read_credentials(edge, &object, &related).await?, edge.hub.pending_reports(key));
        let seen = Observed {
            now: now(),
            settings: &edge.config.rules,
            object: &object,
            related: &related,
            credentials: &notes.credentials,
            pods: &pods.iter().map(|pod| (&*pod.name, pod)).collect(),
            pending_reports: &pending_reports,
            connected: &|node| edge.hub.connected_since(node),
            refusal: notes.refusal.as_deref(),
        };
        let step = rules::step(seen);
        let stored = self.store_edge(&object, version, &step).await.inspect(|()| edge.hub.settle(key, &step.outcomes));
        let annotated = match &stored {
            Ok(()) if !step.annotations.is_empty() => self.cluster.annotate(&object, &step.annotations).await,
            _ => Ok(()),
        };
        if let Some((object, _)) = caches.edge_object(key).filter(|(latest, _)| latest.uid == object.uid) {
            edge.hub.publish(key, rules::routes(Observed { object: &object, ..seen }));
        }
        edge.routed.lock().insert(key.clone());
        stored.and(annotated)?;
        self.remove_strays(key, &strays).await?;
        self.keep_workers(edge, &object, &step, notes.service_checked).await?;
        Ok(match key.kind {
            EdgeKind::Model => Outcome::Done,
            EdgeKind::Dataset if notes.credentials.values().all(Result::is_ok) => Outcome::Again(REREAD),
            _ => Outcome::Again(REQUEUE),
        })
    }

    /// A Secret that cannot be used is a job's own problem, and is looked for again soon.
    async fn read_credentials(
        &self,
        edge: &Edge,
        object: &EdgeObject,
        related: &[Arc<EdgeObject>],
    ) -> Result<EdgeCache, Error> {
        let mut notes = edge.notes.lock().get(&object.key).cloned().unwrap_or_default();
        let objects = related.iter().map(Arc::as_ref).chain([object]).filter(|_| object.key.kind != EdgeKind::Model);
        let names: HashSet<&str> = objects.flat_map(rules::secrets).collect();
        let pause = if notes.credentials.values().all(Result::is_ok) { REREAD } else { REQUEUE };
        if is_due(notes.read, pause) || names.iter().any(|name| !notes.credentials.contains_key(*name)) {
            (notes.credentials, notes.read) = (Credentials::new(), Some(Instant::now()));
            for name in names {
                let credential = match self.cluster.client.secret(&object.key.namespace, name).await {
                    Ok(Some(secret)) => Credential::read(&secret.annotations, &secret.data),
                    Ok(None) => Err("it does not exist".into()),
                    Err(error) if error.code() == Some(403) => Err("the daemon may not read it".into()),
                    Err(error) => return Err(error),
                };
                notes.credentials.insert(name.into(), credential);
            }
            edge.notes.lock().insert(object.key.clone(), notes.clone());
        }
        Ok(notes)
    }

    async fn store_edge(&self, object: &EdgeObject, version: u64, step: &EdgeReconciliation) -> Result<(), Error> {
        if let Some((model, status)) = &step.metrics
            && let Some((model, version)) = self.cluster.caches.edge_object(model)
        {
            self.cluster.write_edge_status(&model, version, status).await?;
        }
        if without_nulls(step.status.clone()) != object.status {
            self.cluster.write_edge_status(object, version, &step.status).await?;
        }
        for notice in &step.events {
            tracing::info!(job = %object.key, "{}: {}", notice.reason, notice.message);
            self.events.send_for_edge(object, notice.clone(), now());
        }
        Ok(())
    }

    async fn keep_workers(
        &self,
        edge: &Edge,
        job: &EdgeObject,
        step: &EdgeReconciliation,
        checked: Option<Instant>,
    ) -> Result<(), Error> {
        for pod in &step.removals {
            self.cluster.delete_pod(pod, None).await?;
        }
        let create = async {
            if step.service.is_some() && (is_due(checked, REREAD) || !step.new_pods.is_empty()) {
                self.cluster.keep_edge_service(&job.key, &rules::service_name(&job.key), step.service.as_ref()).await?;
                edge.notes.lock().entry(job.key.clone()).or_default().service_checked = Some(Instant::now());
            }
            for manifest in &step.new_pods {
                self.cluster.create_pod(&job.key.namespace, manifest).await?;
            }
            Ok::<_, Error>(())
        };
        let refusal = match create.await {
            // Backing off would hold up the job's reports too.
            Err(Error::Refused { code: 400 | 403 | 404 | 422, message }) => Some(message),
            result => result.map(|()| None)?,
        };
        edge.notes.lock().entry(job.key.clone()).or_default().refusal = refusal;
        Ok(())
    }

    /// Removes the pods whose job a live read does not find.
    async fn remove_strays(&self, key: &EdgeKey, pods: &[Arc<Pod>]) -> Result<(), Error> {
        let pods: Vec<_> = pods.iter().filter(|pod| pod.deletion.is_none()).collect();
        let alive = if pods.is_empty() { None } else { self.cluster.edge_uid(key).await? };
        for pod in pods {
            // With `--cascade=orphan` it was disowned before its job went, but its watch may lag the job's.
            if self.cluster.reread_worker(pod).await?.is_some_and(|owner| Some(&owner) != alive.as_ref()) {
                self.cluster.delete_pod(pod, None).await?;
            }
        }
        Ok(())
    }

    async fn collect_edge(&self, edge: &Edge, key: &EdgeKey) -> Result<Outcome, Error> {
        let (pods, pending_reports) = (self.cluster.caches.workers_of(key), edge.hub.pending_reports(key).len());
        edge.hub.settle(key, &vec![ReportOutcome::Stale; pending_reports]);
        edge.hub.publish(key, BTreeMap::new());
        let was_known = edge.routed.lock().contains(key) || !pods.is_empty();
        if key.kind == EdgeKind::Federated && was_known && self.cluster.edge_uid(key).await?.is_none() {
            self.cluster.keep_edge_service(key, &rules::service_name(key), None).await?;
        }
        self.remove_strays(key, &pods).await?;
        edge.routed.lock().remove(key);
        edge.notes.lock().remove(key);
        Ok(Outcome::Done)
    }
}
