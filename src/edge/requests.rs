//! Requests about the Secrets and Services that edge jobs and the hub need.

use std::collections::BTreeMap;

use http::Method;
use k8s_openapi::api::core::v1 as core;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{decode::edge_owner, object::EdgeKey, rules::service_name};
use crate::{
    cluster::{
        Client, Error, Request,
        decode::Object,
        paths::{self, SECRETS, SERVICES},
    },
    model::is_name,
};

#[derive(Clone, Default)]
pub struct Secret {
    pub annotations: BTreeMap<String, String>,
    pub data: BTreeMap<String, String>,
}

/// The edge job that controls the object at `path` and its UID, with the object's own UID.
pub async fn owner_of(client: &Client, path: &str) -> Result<Option<(Option<(EdgeKey, String)>, String)>, Error> {
    let found: Option<Object<IgnoredAny, IgnoredAny>> = client.find(path).await?;
    Ok(found.map(|found| (edge_owner(&found.metadata), found.metadata.uid.unwrap_or_default())))
}

/// Makes the job's Service, or with no manifest removes it. One that an earlier job left is replaced, and
/// anyone else's is left alone.
pub async fn keep_service(client: &Client, job: &EdgeKey, manifest: Option<&Value>) -> Result<(), Error> {
    let name = &service_name(job);
    let path = paths::object(&SERVICES, &job.namespace, name);
    if let Some((owner, service_uid)) = if is_name(name) { owner_of(client, &path).await? } else { None } {
        let Some((_, uid)) = owner.filter(|(owner, _)| owner == job) else { return Ok(()) };
        if manifest.is_some_and(|manifest| manifest["metadata"]["ownerReferences"][0]["uid"] == uid) {
            return Ok(());
        }
        client.delete_uid(&path, &service_uid).await?;
    }
    let Some(manifest) = manifest else { return Ok(()) };
    client.write(Request::new(Method::POST, &paths::collection(&SERVICES, &*job.namespace), manifest)).await
}

pub async fn secret(client: &Client, namespace: &str, name: &str) -> Result<Option<Secret>, Error> {
    let path = paths::object(&SECRETS, namespace, name);
    let found: Option<core::Secret> = if is_name(name) { client.find(&path).await? } else { None };
    Ok(found.map(|secret| {
        let data = secret.data.into_iter().flatten();
        Secret {
            annotations: secret.metadata.annotations.unwrap_or_default(),
            data: data.map(|(key, value)| (key, String::from_utf8_lossy(&value.0).into())).collect(),
        }
    }))
}

pub async fn create_secret(client: &Client, namespace: &str, name: &str, data: Value) -> Result<(), Error> {
    let secret = json!({"metadata": {"name": name}, "stringData": data});
    client.write(Request::new(Method::POST, &paths::collection(&SECRETS, namespace), &secret)).await
}

/// With no value, the key is removed.
pub async fn set_in_secret(
    client: &Client,
    namespace: &str,
    name: &str,
    key: &str,
    value: Option<&str>,
) -> Result<(), Error> {
    let patch = json!({if value.is_some() { "stringData" } else { "data" }: {key: value}});
    client.write(Request::merge(&paths::object(&SECRETS, namespace, name), &patch)).await
}
