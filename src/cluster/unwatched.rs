//! Requests about a job's claim and NetworkPolicy, which are not watched. Each write may be repeated.

use http::Method;
use serde_json::Value;

use super::{Client, Conflict, Error, Request, paths};
use crate::{
    api::labels,
    model::{JobKey, Resource, is_name},
};

/// One that is being deleted is of no more use.
pub async fn has_claim(client: &Client, namespace: &str, name: &str) -> Result<bool, Error> {
    let path = paths::object(&paths::CLAIMS, namespace, name);
    let found: Option<Value> = if is_name(name) { client.find(&path).await? } else { None };
    Ok(found.is_some_and(|claim| claim["metadata"]["deletionTimestamp"].is_null()))
}

pub async fn create(client: &Client, resource: &Resource, job: &JobKey, manifest: &Value) -> Result<(), Error> {
    match client.write(Request::new(Method::POST, &paths::collection(resource, &*job.namespace), manifest)).await {
        Err(Error::Conflict(Conflict::AlreadyExists, _)) => Ok(()),
        answer => answer,
    }
}

/// Leaves alone an object of that name that is not the job's.
pub async fn patch(
    client: &Client,
    resource: &Resource,
    job: &JobKey,
    name: &str,
    mut patch: Value,
) -> Result<(), Error> {
    let path = paths::object(resource, &job.namespace, name);
    let Some(uid) = uid_if_ours(client, job, &path).await? else { return Ok(()) };
    patch["metadata"]["uid"] = uid.into();
    client.write(Request::merge(&path, &patch)).await
}

/// Leaves alone an object of that name that is not the job's.
pub async fn delete(client: &Client, resource: &Resource, job: &JobKey, name: &str) -> Result<(), Error> {
    let path = paths::object(resource, &job.namespace, name);
    let Some(uid) = uid_if_ours(client, job, &path).await? else { return Ok(()) };
    client.delete_uid(&path, &uid).await
}

async fn uid_if_ours(client: &Client, job: &JobKey, path: &str) -> Result<Option<String>, Error> {
    let found = client.find::<Value>(path).await?.map(|mut object| object["metadata"].take());
    let ours = found.filter(|metadata| metadata["labels"][labels::JOB_UID] == job.uid.as_str());
    Ok(ours.and_then(|metadata| metadata["uid"].as_str().map(Into::into)))
}
