//! Reads and writes a job's SavedLog, which has the job's UID as its name. These are too large to be watched.

use http::Method;
use serde_json::{Value, json};

use super::{Client, Error, Request, paths};
use crate::{
    api::{SAVED_LOG, owner_reference},
    model::JobKey,
};

pub struct Stored {
    pub data: String,
    version: Value,
}

pub async fn read(client: &Client, job: &JobKey) -> Result<Option<Stored>, Error> {
    let found: Option<Value> = client.find(&paths::object(&SAVED_LOG, &job.namespace, job.uid.as_str())).await?;
    Ok(found.map(|mut found| Stored {
        data: found["data"].as_str().unwrap_or_default().into(),
        version: found["metadata"]["resourceVersion"].take(),
    }))
}

/// Fails with a conflict unless it is still as it was `before`.
pub async fn write(client: &Client, job: &JobKey, before: Option<Stored>, data: String) -> Result<(), Error> {
    let (method, path, version) = match before {
        Some(before) => (Method::PUT, paths::object(&SAVED_LOG, &job.namespace, job.uid.as_str()), before.version),
        None => (Method::POST, paths::collection(&SAVED_LOG, &*job.namespace), Value::Null),
    };
    let metadata =
        json!({"name": job.uid.as_str(), "resourceVersion": version, "ownerReferences": [owner_reference(job)]});
    let manifest =
        json!({"apiVersion": SAVED_LOG.api_version, "kind": SAVED_LOG.kind, "metadata": metadata, "data": data});
    client.write(Request::new(method, &path, &manifest)).await
}
