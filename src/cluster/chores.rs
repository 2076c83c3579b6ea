//! Writes to a job's claim and NetworkPolicy, which are not watched. Each may be repeated.

use http::Method;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{Cluster, Error, admission::claim_path, client::Request, writes::core_path};
use crate::{
    api::labels,
    model::{JobKey, is_name},
};

fn policies(job: &JobKey) -> String {
    format!("/apis/networking.k8s.io/v1/namespaces/{}/networkpolicies", job.namespace)
}

impl Cluster {
    /// One that is being deleted is of no more use.
    pub async fn has_claim(&self, namespace: &str, name: &str) -> Result<bool, Error> {
        let found: Option<Value> =
            if is_name(name) { self.client.find(&claim_path(namespace, name)).await? } else { None };
        Ok(found.is_some_and(|claim| claim["metadata"]["deletionTimestamp"].is_null()))
    }

    pub async fn create_claim(&self, job: &JobKey, manifest: &Value) -> Result<(), Error> {
        self.ensure(&core_path(&job.namespace, "persistentvolumeclaims"), manifest).await
    }

    pub async fn isolate(&self, job: &JobKey, manifest: &Value) -> Result<(), Error> {
        self.ensure(&policies(job), manifest).await
    }

    async fn ensure(&self, path: &str, manifest: &Value) -> Result<(), Error> {
        match self.client.send_for_bytes(Request::new(Method::POST, path, manifest)).await {
            Err(Error::Refused { code: 409, message }) if message.contains("already exists") => Ok(()),
            answer => answer.map(drop),
        }
    }

    pub async fn patch_claim(&self, job: &JobKey, name: &str, mut patch: Value) -> Result<(), Error> {
        let path = claim_path(&job.namespace, name);
        let Some(uid) = self.uid_if_ours(job, &path).await? else { return Ok(()) };
        patch["metadata"]["uid"] = uid;
        self.client.send_for_bytes(Request::merge(&path, &patch)).await.map(drop)
    }

    pub async fn delete_claim(&self, job: &JobKey, name: &str) -> Result<(), Error> {
        self.delete_if_ours(job, &claim_path(&job.namespace, name)).await
    }

    pub async fn end_isolation(&self, job: &JobKey, name: &str) -> Result<(), Error> {
        self.delete_if_ours(job, &format!("{}/{name}", policies(job))).await
    }

    async fn delete_if_ours(&self, job: &JobKey, path: &str) -> Result<(), Error> {
        let Some(uid) = self.uid_if_ours(job, path).await? else { return Ok(()) };
        self.delete::<IgnoredAny>(path, json!({"preconditions": {"uid": uid}})).await.map(drop)
    }

    async fn uid_if_ours(&self, job: &JobKey, path: &str) -> Result<Option<Value>, Error> {
        let found = self.client.find::<Value>(path).await?.map(|mut object| object["metadata"].take());
        Ok(found
            .filter(|metadata| metadata["labels"][labels::JOB_UID] == job.uid.as_str())
            .map(|metadata| metadata["uid"].clone()))
    }
}
