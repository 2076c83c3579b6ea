//! Requests about Sedna's objects, and the Secrets that they and the hub need.

use std::{collections::BTreeMap, sync::Arc};

use http::Method;
use k8s_openapi::api::core::v1 as core;
use kube::core::NotUsed;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{
    Caches, Client, Cluster, Error,
    client::Request,
    decode::{Object, Wire, edge_owner},
    store::Store,
    writes::{core_path, pod_path},
};
use crate::{
    api,
    edge::{API_VERSION, EdgeKey, EdgeKind, EdgeObject},
    model::{Pod, is_name},
};

#[derive(Clone, Default)]
pub struct Secret {
    pub annotations: BTreeMap<String, String>,
    pub data: BTreeMap<String, String>,
}

pub(super) fn collection(kind: EdgeKind, namespace: Option<&str>) -> String {
    let within = namespace.map(|namespace| format!("namespaces/{namespace}/")).unwrap_or_default();
    format!("/apis/{API_VERSION}/{within}{}", kind.plural())
}

pub(super) fn path(key: &EdgeKey) -> String {
    format!("{}/{}", collection(key.kind, Some(&key.namespace)), key.name)
}

impl Caches {
    fn edge_store(&self, kind: EdgeKind) -> &Store<EdgeObject> {
        &self.edge[kind as usize]
    }

    /// The object with its resource version.
    pub fn edge_object(&self, key: &EdgeKey) -> Option<(Arc<EdgeObject>, u64)> {
        self.edge_store(key.kind).get(&format!("{}/{}", key.namespace, key.name))
    }

    pub fn edge_objects(&self, kinds: &[EdgeKind]) -> Vec<Arc<EdgeObject>> {
        kinds.iter().flat_map(|kind| self.edge_store(*kind).all()).collect()
    }

    /// Those of whichever jobs have had this name.
    pub fn workers_of(&self, job: &EdgeKey) -> Vec<Arc<Pod>> {
        let mut pods = self.pods.in_group(&job.name);
        pods.retain(|pod| pod.details::<crate::edge::Worker>().is_some_and(|worker| worker.job == *job));
        pods
    }
}

impl Cluster {
    /// Fails with a conflict unless the object is still at `version`.
    pub async fn write_edge_status(&self, object: &EdgeObject, version: u64, status: &Value) -> Result<(), Error> {
        let (key, status) = (&object.key, api::without_nulls(status.clone()));
        let metadata = json!({"name": key.name, "uid": object.uid, "resourceVersion": version.to_string()});
        let body = json!({"apiVersion": API_VERSION, "kind": key.kind.name(), "metadata": metadata, "status": status});
        let answer = self.client.send(Request::new(Method::PUT, &format!("{}/status", path(key)), &body)).await?;
        self.learn(self.caches.edge_store(key.kind), answer);
        Ok(())
    }

    pub async fn annotate(&self, job: &EdgeObject, annotations: &BTreeMap<String, String>) -> Result<(), Error> {
        let patch = json!({"metadata": {"uid": job.uid, "annotations": annotations}});
        let answer = self.client.send(Request::merge(&path(&job.key), &patch)).await?;
        self.learn(self.caches.edge_store(job.key.kind), answer);
        Ok(())
    }

    /// Asks the API server rather than the cache.
    pub async fn edge_uid(&self, key: &EdgeKey) -> Result<Option<String>, Error> {
        let found: Option<Wire<EdgeObject>> =
            if is_name(&key.name) { self.client.find(&path(key)).await? } else { None };
        Ok(found.and_then(|found| found.metadata.uid))
    }

    /// The UID of the job that the pod belongs to now, if it still does.
    pub async fn reread_worker(&self, pod: &Pod) -> Result<Option<String>, Error> {
        let found: Option<Wire<Pod>> = self.client.find(&pod_path(pod)).await?;
        Ok(found.and_then(|found| edge_owner(&found.metadata)).map(|(_, uid)| uid))
    }

    /// Makes the job's Service of this name, or with no manifest removes it. One that an earlier job left is replaced, and
    /// anyone else's is left alone.
    pub async fn keep_edge_service(&self, job: &EdgeKey, name: &str, manifest: Option<&Value>) -> Result<(), Error> {
        let all = core_path(&job.namespace, "services");
        let one = format!("{all}/{name}");
        let found: Option<Object<NotUsed, NotUsed>> = if is_name(name) { self.client.find(&one).await? } else { None };
        if let Some(Object { metadata, .. }) = found {
            let Some((_, uid)) = edge_owner(&metadata).filter(|(owner, _)| owner == job) else { return Ok(()) };
            if manifest.is_some_and(|manifest| manifest["metadata"]["ownerReferences"][0]["uid"] == uid) {
                return Ok(());
            }
            self.delete::<IgnoredAny>(&one, json!({"preconditions": {"uid": metadata.uid}})).await?;
        }
        let Some(manifest) = manifest else { return Ok(()) };
        self.client.send_for_bytes(Request::new(Method::POST, &all, manifest)).await.map(drop)
    }
}

impl Client {
    pub async fn secret(&self, namespace: &str, name: &str) -> Result<Option<Secret>, Error> {
        let path = format!("{}/{name}", core_path(namespace, "secrets"));
        let found: Option<core::Secret> = if is_name(name) { self.find(&path).await? } else { None };
        Ok(found.map(|secret| {
            let data = secret.data.into_iter().flatten();
            Secret {
                annotations: secret.metadata.annotations.unwrap_or_default(),
                data: data.map(|(key, value)| (key, String::from_utf8_lossy(&value.0).into())).collect(),
            }
        }))
    }

    pub async fn create_secret(&self, namespace: &str, name: &str, data: Value) -> Result<(), Error> {
        let secret = json!({"metadata": {"name": name}, "stringData": data});
        self.send_for_bytes(Request::new(Method::POST, &core_path(namespace, "secrets"), &secret)).await.map(drop)
    }

    /// With no value, the key is removed.
    pub async fn set_in_secret(
        &self,
        namespace: &str,
        name: &str,
        key: &str,
        value: Option<&str>,
    ) -> Result<(), Error> {
        let patch = json!({if value.is_some() { "stringData" } else { "data" }: {key: value}});
        self.send_for_bytes(Request::merge(&format!("{}/{name}", core_path(namespace, "secrets")), &patch))
            .await
            .map(drop)
    }
}
