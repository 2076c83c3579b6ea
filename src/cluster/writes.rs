//! Requests about one job and what it owns.
//!
//! Every write names the object's UID, so that it cannot hit a later object of the same name. Every answer goes into
//! the caches.

use std::time::Duration;

use http::Method;
use kube::{Resource, core::ObjectList};
use serde_json::{Value, json};

use super::{
    Caches, Client, Error,
    client::Request,
    decode::{Decode, Service, Wire, absorb},
    store::{Source, Store},
};
use crate::{
    api::labels,
    model::{Job, JobKey, Pod, Status, Uid, keep_start, printable},
};

/// A node that is down would otherwise hold a worker for the whole request timeout.
const LOG_DEADLINE: Duration = Duration::from_secs(3);

pub struct Cluster {
    pub client: Client,
    pub caches: Caches,
}

pub enum Creation {
    Done,
    /// The pod with this UID has the name.
    NameTaken(Uid),
}

pub(super) fn core_path(namespace: &str, plural: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/{plural}")
}

pub(super) fn pod_path(pod: &Pod) -> String {
    format!("{}/{}", core_path(&pod.namespace, "pods"), pod.name)
}

pub(super) fn collection_path(names: &crate::model::Resource, namespace: &str) -> String {
    format!("/apis/{}/namespaces/{namespace}/{}", names.api_version, names.plural)
}

pub(super) fn job_path(job: &JobKey) -> String {
    format!("{}/{}", collection_path(&job.kind, &job.namespace), job.name)
}

/// Whether a deletion was refused because its object is not there. After any other conflict it still is.
fn is_absence(error: &Error) -> bool {
    match error {
        Error::Refused { code: 409, message } => message.to_lowercase().contains("precondition"),
        _ => error.code() == Some(404),
    }
}

impl Cluster {
    pub(super) fn learn<T: Decode>(&self, store: &Store<T>, answer: Wire<T>) {
        absorb(store, answer, &self.caches.context, Source::Write);
    }

    /// Fails with a conflict unless the job is still at `version`.
    pub async fn write_status(&self, job: &JobKey, version: u64, status: &Status) -> Result<(), Error> {
        let metadata = json!({"name": job.name, "uid": job.uid.as_str(), "resourceVersion": version.to_string()});
        let names = job.kind;
        let status = self.caches.context.api(names.api_version, names.kind).map(|api| api.stored_status(status));
        let body = json!({"apiVersion": names.api_version, "kind": names.kind, "metadata": metadata, "status": status});
        let answer = self.client.send(Request::new(Method::PUT, &format!("{}/status", job_path(job)), &body)).await?;
        self.caches.jobs_of(job.kind).map(|store| self.learn(store, answer));
        Ok(())
    }

    /// Asks the API server rather than the cache.
    pub async fn job_exists(&self, job: &JobKey) -> Result<bool, Error> {
        Ok(self.uid_under_name(job).await?.as_ref() == Some(&job.uid))
    }

    /// The UID of whichever job has this one's kind and name.
    pub(super) async fn uid_under_name(&self, job: &JobKey) -> Result<Option<Uid>, Error> {
        // An owner reference can hold any text, and no job has a name that is not safe in a path.
        if job.name.is_empty() || !job.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.') {
            return Ok(None);
        }
        let found: Option<Wire<Job>> = self.client.find(&job_path(job)).await?;
        Ok(found.and_then(|found| found.metadata.uid.as_deref().map(Uid::from)))
    }

    /// Brings the cached pods and Services of a job up to date.
    pub async fn reread_owned(&self, job: &JobKey) -> Result<(), Error> {
        // An owner reference can hold any text, and a real UID is safe in a query.
        if job.uid.as_str().chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            self.reread(&self.caches.pods, "pods", job).await?;
            self.reread(&self.caches.services, "services", job).await?;
        }
        Ok(())
    }

    async fn reread<T: Decode>(&self, store: &Store<T>, plural: &str, job: &JobKey) -> Result<(), Error> {
        let all = core_path(&job.namespace, plural);
        let path = format!("{all}?labelSelector={}%3D{}", labels::JOB_UID, job.uid.as_str());
        let list: ObjectList<Wire<T>> = self.client.send(Request::get(&path)).await?;
        list.items.into_iter().for_each(|object| self.learn(store, object));
        Ok(())
    }

    /// Deletes the job unless it has changed since `version`, since the change may have been to its time to live.
    pub async fn delete_job(&self, job: &JobKey, version: u64) -> Result<(), Error> {
        let preconditions = json!({"uid": job.uid.as_str(), "resourceVersion": version.to_string()});
        self.delete::<serde::de::IgnoredAny>(&job_path(job), json!({"preconditions": preconditions})).await.map(drop)
    }

    pub async fn create_pod(&self, namespace: &str, manifest: &Value) -> Result<Creation, Error> {
        let taken_by = self.create(&self.caches.pods, &core_path(namespace, "pods"), manifest).await?;
        Ok(taken_by.map_or(Creation::Done, Creation::NameTaken))
    }

    pub async fn create_service(&self, namespace: &str, manifest: &Value) -> Result<(), Error> {
        self.create(&self.caches.services, &core_path(namespace, "services"), manifest).await.map(drop)
    }

    /// Returns the UID of the object that has the name already. That may be ours, from a write that timed out.
    async fn create<T: Decode>(&self, store: &Store<T>, path: &str, manifest: &Value) -> Result<Option<Uid>, Error> {
        let conflict = match self.client.send(Request::new(Method::POST, path, manifest)).await {
            Err(error) if error.code() == Some(409) => error,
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
        match self.delete(&pod_path(pod), options).await? {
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

    async fn patch_pod(&self, pod: &Pod, field: &str, value: Value) -> Result<(), Error> {
        let patch = json!({"metadata": {"uid": pod.uid.as_str(), field: value}});
        let (path, content_type) = (pod_path(pod), "application/strategic-merge-patch+json");
        match self.client.send(Request { content_type, ..Request::new(Method::PATCH, &path, &patch) }).await {
            Ok(answer) => self.learn(&self.caches.pods, answer),
            // A later pod of the same name refuses to have its UID changed.
            Err(Error::Refused { code, message })
                if code == 404 || (code == 422 && message.contains("metadata.uid")) =>
            {
                self.caches.pods.tombstone(pod.uid.as_str());
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub async fn delete_services(&self, job: &JobKey) -> Result<(), Error> {
        for service in self.caches.services_of(job) {
            let Service { name, uid, .. } = &*service;
            let path = format!("{}/{name}", core_path(&job.namespace, "services"));
            self.delete::<Value>(&path, json!({"preconditions": {"uid": uid.as_str()}})).await?;
            self.caches.services.tombstone(uid.as_str());
        }
        Ok(())
    }

    /// `None` if the object that the preconditions describe is not there.
    pub(super) async fn delete<T: serde::de::DeserializeOwned>(
        &self,
        path: &str,
        options: Value,
    ) -> Result<Option<T>, Error> {
        match self.client.send(Request::new(Method::DELETE, path, &options)).await {
            Err(error) if is_absence(&error) => Ok(None),
            answer => answer.map(Some),
        }
    }

    /// The end of a container's log, if its node still serves it.
    pub async fn read_log(&self, pod: &Pod, container: &str) -> Option<String> {
        self.get_log(pod, container, "tailLines=120&limitBytes=1048576").await.filter(|log| !log.is_empty())
    }

    /// The last `lines` with the time of each. What is beyond `bytes` is cut off the end.
    pub async fn read_timed_log(&self, pod: &Pod, container: &str, lines: u32, bytes: usize) -> Option<String> {
        self.get_log(pod, container, &format!("timestamps=true&tailLines={lines}&limitBytes={bytes}")).await
    }

    async fn get_log(&self, pod: &Pod, container: &str, query: &str) -> Option<String> {
        let path = format!("{}/log?container={container}&{query}", pod_path(pod));
        let bytes = self.client.send_for_bytes(Request { deadline: LOG_DEADLINE, ..Request::get(&path) }).await.ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
            .filter(|log| !log.starts_with("unable to retrieve container logs"))
    }

    /// The kubelet's latest warning about a pod. Only events tell of a volume that cannot be mounted.
    pub async fn latest_warning(&self, pod: &Pod) -> Option<String> {
        let selector = format!("involvedObject.uid%3D{},type%3DWarning,reason!%3DFailedScheduling", pod.uid.as_str());
        let path = format!("{}?fieldSelector={selector}", core_path(&pod.namespace, "events"));
        let list: Value = self.client.send(Request::get(&path)).await.ok()?;
        let latest = list["items"].as_array()?.iter().max_by_key(|event| event["lastTimestamp"].as_str())?;
        Some(printable(keep_start(latest["message"].as_str()?, 500)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_failed_precondition_makes_a_conflict_mean_that_the_object_is_gone() {
        for (why, is_gone) in [
            ("Precondition failed: UID in precondition: a, UID in object meta: b", true),
            ("the UID in the precondition (a) does not match the UID in record (b)", true),
            ("the object has been modified; please apply your changes to the latest version", false),
        ] {
            let message = format!("Operation cannot be fulfilled on pods \"p\": {why}");
            assert_eq!(is_absence(&Error::Refused { code: 409, message }), is_gone, "{why}");
        }
    }
}
