//! The daemon's loop for TrainJobs: it makes each one's ElasticJobs, and copies their state back.

use std::{sync::Arc, time::Duration};

use dashmap::DashSet;
use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use http::Method;
use serde_json::{Value, json};

use super::{
    api::{self, CLUSTER_RUNTIME, KIND},
    kubeflow_controller::{KubeflowController, has_started},
    objects::{Child, OWNER_LABEL, REVISION, TrainJob},
    spec::RuntimeRef,
    status::{Obstacle, conditions, has_ended, status},
};
use crate::{
    cluster::{
        Client, Cluster, Conflict, Error, Refusal, Request, Watch, install_missing_crds, paths, store::Store, unwatched,
    },
    controller::{Extension, Handles, PASSES_PER_SECOND, REQUEUE, now, work},
    lifecycle::Event,
    model::{JobKey, Kind},
    workqueue::{Outcome, WorkQueue},
};

/// Nothing is watched that tells when a runtime is mended, or Kubeflow's controller removed.
const LOOK_AGAIN: Duration = Duration::from_secs(30);

pub struct Controller {
    queue: Arc<WorkQueue<JobKey>>,
    jobs: Store<TrainJob>,
    children: Store<Child>,
    kubeflow: KubeflowController,
    /// The jobs that have had an event about being left to Kubeflow.
    left_alone: DashSet<JobKey>,
}

impl Extension for Controller {
    fn prepare<'a>(&'a self, client: &'a Client) -> BoxFuture<'a, Result<(), Error>> {
        let prepare = async {
            install_missing_crds(client, api::crds().into()).await?;
            if self.kubeflow.sign(client).await?.is_none() {
                let (path, runtime) = (paths::collection(&CLUSTER_RUNTIME, None), api::shipped_runtime());
                match client.write(Request::new(Method::POST, &path, &runtime)).await {
                    Ok(()) | Err(Error::Conflict(Conflict::AlreadyExists, _)) => {}
                    Err(error) => tracing::warn!(%error, "cannot create the runtime torch-distributed"),
                }
            }
            Ok(())
        };
        prepare
            .map(|done| done.map_err(|error: Error| Error::Invalid(format!("cannot serve TrainJobs: {error}"))))
            .boxed()
    }

    fn watches<'a>(&'a self, Cluster { client, caches }: &'a Cluster) -> Vec<Watch<'a>> {
        vec![
            caches.follow(client, &self.jobs, KIND.0, None),
            caches.follow(client, &self.children, Kind::ELASTIC_JOB.0, Some(OWNER_LABEL)),
        ]
    }

    fn run<'a>(&'a self, handles: &'a Handles) -> BoxFuture<'a, String> {
        let workers = (0..handles.config.workers).map(|_| work(&self.queue, |key| self.pass(handles, key)));
        join_all(workers).map(|_| "the workers for TrainJobs stopped".into()).boxed()
    }
}

impl Controller {
    pub fn new() -> Self {
        let queue = Arc::new(WorkQueue::new(PASSES_PER_SECOND));
        let (for_jobs, for_children) = (queue.clone(), queue.clone());
        Self {
            queue,
            jobs: Store::on_change(move |job: &TrainJob| for_jobs.add(&job.key)),
            children: Store::on_change(move |child: &Child| for_children.add(&child.owner)),
            kubeflow: KubeflowController::default(),
            left_alone: DashSet::new(),
        }
    }

    /// The whole key must match, because an ElasticJob in any namespace can name any UID as its owner.
    fn children_of(&self, job: &JobKey) -> Vec<Arc<Child>> {
        self.children.in_group(job.uid.as_str()).into_iter().filter(|child| child.owner == *job).collect()
    }

    async fn pass(&self, handles: &Handles, key: JobKey) -> Result<Outcome, Error> {
        let (cluster, children) = (&handles.cluster, self.children_of(&key));
        let Some((job, version)) = self.jobs.get(key.uid.as_str()).filter(|(job, _)| job.key == key) else {
            return self.collect(cluster, &key, &children).await;
        };
        let main = children.iter().find(|child| child.key.name == key.name);
        let is_current = main.is_some_and(|main| main.has_ended || main.revision == job.revision());
        let is_settled = is_current && status(&job, &children, None, now()) == job.status;
        if is_settled || job.is_deleting || job.is_managed_elsewhere() || (main.is_none() && has_ended(&job.status)) {
            return Ok(Outcome::Done);
        }
        let mut sign = self.kubeflow.sign(&cluster.client).await?;
        if sign.is_none() && main.is_none() && has_started(&cluster.client, &key).await? {
            sign = Some("its JobSet".into());
        }
        if let Some(sign) = sign {
            if self.left_alone.insert(key.clone()) {
                let twice = if main.is_some() { "; its ElasticJob goes on, so the job may run twice" } else { "" };
                let message = format!(
                    "Bellows leaves this job to Kubeflow's controller, which {sign} shows to be at work{twice}"
                );
                tracing::info!(job = %key, "{message}");
                send(handles, &key, main.is_some(), "LeftToKubeflow", message);
            }
            return Ok(Outcome::Again(LOOK_AGAIN));
        }

        let obstacle = if is_current { None } else { self.apply(handles, &job, &children).await? };
        let new = status(&job, &self.children_of(&key), obstacle.as_ref(), now());
        if new != job.status {
            cluster.put_status(&self.jobs, &key, version, new.clone()).await?;
            announce(handles, &job, &new);
        }
        Ok(match obstacle {
            None => Outcome::Done,
            Some(Obstacle::Waiting(..)) => Outcome::Again(REQUEUE),
            Some(Obstacle::Refused(_)) => Outcome::Failed,
            Some(Obstacle::Invalid(_)) => Outcome::Again(LOOK_AGAIN),
        })
    }

    /// Kubernetes' garbage collector would do this too, but may not know a new CRD yet.
    async fn collect(&self, cluster: &Cluster, job: &JobKey, children: &[Arc<Child>]) -> Result<Outcome, Error> {
        self.left_alone.remove(job);
        if !children.is_empty() && !cluster.job_exists(job).await? {
            // One that was orphaned on purpose has changed since its version, and so stays.
            for (child, version) in children.iter().filter_map(|child| self.children.get(child.key.uid.as_str())) {
                cluster.delete_job(&child.key, version).await?;
            }
        }
        Ok(Outcome::Done)
    }

    /// Makes the job's objects, or brings them up to date. Its own ElasticJob comes last, so that one shows that all is done.
    async fn apply(
        &self,
        handles: &Handles,
        job: &TrainJob,
        children: &[Arc<Child>],
    ) -> Result<Option<Obstacle>, Error> {
        let (cluster, mut warnings) = (&handles.cluster, Vec::new());
        let runtime = match children.iter().find_map(|child| serde_json::from_str(&child.runtime).ok()) {
            Some(runtime) => Ok(runtime),
            None => fetch_runtime(&cluster.client, job).await?,
        };
        let manifests =
            match runtime.and_then(|runtime| job.manifests(&runtime, &mut warnings).map_err(Obstacle::Invalid)) {
                Ok(manifests) => manifests,
                Err(obstacle) => return Ok(Some(obstacle)),
            };
        // The watch of its ElasticJobs may tell of their deletion before the TrainJob's tells of its own.
        if !cluster.job_exists(&job.key).await? {
            return Ok(None);
        }
        let has_begun = children.iter().any(|child| child.key.name == job.key.name);
        for manifest in &manifests {
            let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
            let is_taken = || cluster.caches.job_named(Kind::ELASTIC_JOB, &job.key.namespace, name).is_some();
            let written = match children.iter().find(|child| *child.key.name == *name) {
                // An initializer that was deleted after its end must not run again beside the trainers.
                None if has_begun => Ok(()),
                _ if manifest["kind"] != Kind::ELASTIC_JOB.kind => {
                    unwatched::create(&cluster.client, &paths::CLAIMS, &job.key, manifest).await
                }
                Some(child) if child.has_ended || child.revision == job.revision() => Ok(()),
                None if is_taken() => Err(Error::Conflict(Conflict::AlreadyExists, String::new())),
                child => self.write(cluster, job, child.map(|child| &child.key), manifest).await,
            };
            return Ok(Some(match written {
                Ok(()) => continue,
                Err(Error::Conflict(Conflict::AlreadyExists, _)) => Obstacle::Waiting(
                    "NameTaken",
                    format!("another ElasticJob is named {name}; delete it, or rename this job"),
                ),
                Err(error) if error.is_rejection() && !error.is(Refusal::NotFound) => {
                    Obstacle::Refused(error.to_string())
                }
                Err(error) => return Err(error),
            }));
        }
        for warning in warnings {
            send(handles, &job.key, true, "NotCarriedOver", warning);
        }
        Ok(None)
    }

    async fn write(
        &self,
        cluster: &Cluster,
        job: &TrainJob,
        old: Option<&JobKey>,
        manifest: &Value,
    ) -> Result<(), Error> {
        let answer = match old {
            None => {
                let path = paths::collection(&Kind::ELASTIC_JOB, &*job.key.namespace);
                cluster.client.send(Request::new(Method::POST, &path, manifest)).await?
            }
            Some(old) => {
                let patch = json!([
                    {"op": "replace", "path": "/metadata/uid", "value": old.uid.as_str()},
                    {"op": "replace", "path": "/spec", "value": manifest["spec"]},
                    {"op": "add", "path": format!("/metadata/annotations/{}", REVISION.replace('/', "~1")), "value": job.revision()},
                ]);
                let (path, content_type) = (paths::job(old), "application/json-patch+json");
                cluster.client.send(Request { content_type, ..Request::new(Method::PATCH, &path, &patch) }).await?
            }
        };
        cluster.learn(&self.children, answer);
        Ok(())
    }
}

async fn fetch_runtime(client: &Client, job: &TrainJob) -> Result<Result<Value, Obstacle>, Error> {
    let (names, name) = match RuntimeRef::of(&job.object) {
        Ok(named) => named,
        Err(why) => return Ok(Err(Obstacle::Invalid(why))),
    };
    let namespace = (names != CLUSTER_RUNTIME).then_some(&*job.key.namespace);
    let found = client.find::<Value>(&format!("{}/{name}", paths::collection(&names, namespace))).await?;
    let missing =
        || Obstacle::Waiting("RuntimeNotFound", format!("waiting for the {} {name}, which does not exist", names.kind));
    Ok(found.map(|mut runtime| runtime["spec"].take()).ok_or_else(missing))
}

/// The SDK shows a TrainJob's own events, and not those of its ElasticJobs.
fn announce(handles: &Handles, job: &TrainJob, new: &Value) {
    let is_known = |condition: &Value| {
        conditions(&job.status)
            .iter()
            .any(|old| old["type"] == condition["type"] && old["reason"] == condition["reason"])
    };
    for condition in conditions(new).iter().filter(|condition| !is_known(condition)) {
        let [reason, message] = ["reason", "message"].map(|key| condition[key].as_str().unwrap_or_default());
        if !message.is_empty() && condition["status"] == "True" {
            send(
                handles,
                &job.key,
                ["Failed", "Degraded", "EditRefused"].iter().any(|kind| condition["type"] == *kind),
                reason,
                message.into(),
            );
        }
    }
}

fn send(handles: &Handles, job: &JobKey, is_warning: bool, reason: &str, message: String) {
    handles.events.send(job, Event { is_warning, reason: reason.into(), message }, now());
}
