//! Requests about one job and what it owns.
//!
//! Every write names the object's UID, so that it cannot hit a later object of the same name. Every answer goes into
//! the caches.

use http::Method;
use kube::{Resource, core::ObjectList};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{
    Caches, Client, Error,
    client::Request,
    decode::{Decode, Object, Service, Wire, absorb},
    openshift,
    paths::{self, PODS, SERVICES},
    store::{Source, Store},
};
use crate::{
    api::labels,
    model::{JobKey, Pod, Status, Uid, is_name},
    supervisor::protocol::Instruction,
};

pub struct Cluster {
    pub client: Client,
    pub caches: Caches,
}

pub enum Creation {
    Done,
    /// The object with this UID has the name.
    NameTaken(Uid),
}

impl Cluster {
    /// Puts the answer to a write into its cache.
    pub fn learn<T: Decode>(&self, store: &Store<T>, answer: Wire<T>) {
        absorb(store, answer, &self.caches.context, Source::Write);
    }

    /// Fails with a conflict unless the job is still at `version`.
    pub async fn write_status(&self, job: &JobKey, version: u64, status: &Status) -> Result<(), Error> {
        let api = self.caches.context.api(job.kind.api_version, job.kind.kind);
        let (api, store) =
            api.zip(self.caches.jobs_of(job.kind)).ok_or(Error::Invalid("its kind is not served".into()))?;
        self.put_status(store, job, version, api.stored_status(status)).await
    }

    /// For an object of any kind. Fails with a conflict unless it is still at `version`.
    pub async fn put_status<T: Decode>(
        &self,
        store: &Store<T>,
        key: &JobKey,
        version: u64,
        status: Value,
    ) -> Result<(), Error> {
        let metadata = json!({"name": key.name, "uid": key.uid.as_str(), "resourceVersion": version.to_string()});
        let body =
            json!({"apiVersion": key.kind.api_version, "kind": key.kind.kind, "metadata": metadata, "status": status});
        let answer = self.client.send(Request::new(Method::PUT, &format!("{}/status", paths::job(key)), &body)).await?;
        self.learn(store, answer);
        Ok(())
    }

    /// Asks the API server rather than the cache.
    pub async fn job_exists(&self, job: &JobKey) -> Result<bool, Error> {
        Ok(self.uid_under_name(job).await?.as_ref() == Some(&job.uid))
    }

    /// The UID of whichever job has this one's kind and name.
    pub async fn uid_under_name(&self, job: &JobKey) -> Result<Option<Uid>, Error> {
        // An owner reference can hold any text, and only a name is safe in a path.
        if !is_name(&job.name) {
            return Ok(None);
        }
        let found: Option<Object<IgnoredAny, IgnoredAny>> = self.client.find(&paths::job(job)).await?;
        Ok(found.and_then(|found| found.metadata.uid.as_deref().map(Uid::from)))
    }

    /// Brings the cached pods and Services of a job up to date.
    pub async fn reread_owned(&self, job: &JobKey) -> Result<(), Error> {
        // An owner reference can hold any text, and a real UID is safe in a query.
        if job.uid.as_str().chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            self.reread(&self.caches.pods, &PODS, job).await?;
            self.reread(&self.caches.services, &SERVICES, job).await?;
        }
        Ok(())
    }

    async fn reread<T: Decode>(
        &self,
        store: &Store<T>,
        resource: &crate::model::Resource,
        job: &JobKey,
    ) -> Result<(), Error> {
        let all = paths::collection(resource, &*job.namespace);
        let path = format!("{all}?labelSelector={}%3D{}", labels::JOB_UID, job.uid.as_str());
        let list: ObjectList<Wire<T>> = self.client.send(Request::get(&path)).await?;
        list.items.into_iter().for_each(|object| self.learn(store, object));
        Ok(())
    }

    /// Deletes the job unless it has changed since `version`, since the change may have been to its time to live.
    pub async fn delete_job(&self, job: &JobKey, version: u64) -> Result<(), Error> {
        let preconditions = json!({"uid": job.uid.as_str(), "resourceVersion": version.to_string()});
        self.client.delete::<IgnoredAny>(&paths::job(job), json!({"preconditions": preconditions})).await.map(drop)
    }

    pub async fn create_pod(&self, namespace: &str, manifest: &Value) -> Result<Creation, Error> {
        let (pods, path) = (&self.caches.pods, paths::collection(&PODS, namespace));
        let mut taken_by = self.create(pods, &path, manifest).await;
        if let Some(other) = taken_by.as_ref().err().and_then(|refusal| openshift::second_try(manifest, refusal)) {
            taken_by = self.create(pods, &path, &other).await;
        }
        Ok(taken_by?.map_or(Creation::Done, Creation::NameTaken))
    }

    pub async fn create_service(&self, namespace: &str, manifest: &Value) -> Result<Creation, Error> {
        let taken_by = self.create(&self.caches.services, &paths::collection(&SERVICES, namespace), manifest).await?;
        Ok(taken_by.map_or(Creation::Done, Creation::NameTaken))
    }

    /// Returns the UID of the object that has the name already. That may be ours, from a write that timed out.
    async fn create<T: Decode>(&self, store: &Store<T>, path: &str, manifest: &Value) -> Result<Option<Uid>, Error> {
        let conflict = match self.client.send(Request::new(Method::POST, path, manifest)).await {
            Err(error @ Error::Conflict(..)) => error,
            answer => return answer.map(|created| self.learn(store, created)).map(|()| None),
        };
        let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
        let holder: Wire<T> = self.client.find(&format!("{path}/{name}")).await?.ok_or(conflict)?;
        let uid = holder.meta().uid.as_deref().unwrap_or_default().into();
        self.learn(store, holder);
        Ok(Some(uid))
    }

    /// Without a grace period, the pod gets its own.
    pub async fn delete_pod(&self, pod: &Pod, grace_seconds: Option<u32>) -> Result<(), Error> {
        let options = json!({"preconditions": {"uid": pod.uid.as_str()}, "gracePeriodSeconds": grace_seconds});
        match self.client.delete(&paths::pod(pod), options).await? {
            Some(answer) => self.learn(&self.caches.pods, answer),
            None => self.caches.pods.tombstone(pod.uid.as_str()),
        }
        Ok(())
    }

    pub async fn add_finalizer(&self, pod: &Pod) -> Result<(), Error> {
        self.patch_pod(pod, "finalizers", json!([labels::FINALIZER])).await
    }

    pub async fn remove_finalizer(&self, pod: &Pod) -> Result<(), Error> {
        self.patch_pod(pod, "$deleteFromPrimitiveList/finalizers", json!([labels::FINALIZER])).await
    }

    pub async fn give_turn(&self, pod: &Pod, turn: usize) -> Result<(), Error> {
        self.patch_pod(pod, "annotations", json!({labels::TURN: turn.to_string()})).await
    }

    /// One write, so the pod's attempt and size are always those that its supervisor was told.
    pub async fn instruct(&self, pod: &Pod, size: u32, instruction: &Instruction) -> Result<(), Error> {
        let annotations = json!({
            labels::INSTRUCTION: json!(instruction).to_string(),
            labels::ATTEMPT: instruction.attempt.to_string(),
            labels::SIZE: size.to_string(),
        });
        self.patch_pod(pod, "annotations", annotations).await
    }

    async fn patch_pod(&self, pod: &Pod, field: &str, value: Value) -> Result<(), Error> {
        let patch = json!({"metadata": {"uid": pod.uid.as_str(), field: value}});
        let (path, content_type) = (paths::pod(pod), "application/strategic-merge-patch+json");
        match self.client.send(Request { content_type, ..Request::new(Method::PATCH, &path, &patch) }).await {
            Ok(answer) => self.learn(&self.caches.pods, answer),
            Err(error) if error.is_gone() => self.caches.pods.tombstone(pod.uid.as_str()),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub async fn delete_services(&self, job: &JobKey) -> Result<(), Error> {
        for service in self.caches.services_of(job) {
            let Service { name, uid, .. } = &*service;
            self.client.delete_uid(&paths::object(&SERVICES, &job.namespace, name), uid.as_str()).await?;
            self.caches.services.tombstone(uid.as_str());
        }
        Ok(())
    }
}
