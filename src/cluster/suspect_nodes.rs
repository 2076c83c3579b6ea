//! Writes to SuspectNodes. Each answer goes into the cache.

use http::Method;
use serde_json::json;

use super::{Cluster, Error, client::Request, paths};
use crate::{
    api::{SUSPECT_NODE, SuspectNodeStatus},
    model::SuspectNode,
};

pub async fn create(cluster: &Cluster, namespace: &str, record: &SuspectNode) -> Result<(), Error> {
    let manifest = json!({
        "apiVersion": SUSPECT_NODE.api_version,
        "kind": SUSPECT_NODE.kind,
        "metadata": {"name": record.node},
        "status": SuspectNodeStatus::from(&record.evidence[..]),
    });
    let path = paths::collection(&SUSPECT_NODE, namespace);
    let stored = cluster.client.send(Request::new(Method::POST, &path, &manifest)).await?;
    cluster.learn(&cluster.caches.suspect_nodes, stored);
    Ok(())
}

/// One that an administrator has deleted meanwhile stays deleted.
pub async fn update(cluster: &Cluster, namespace: &str, record: &SuspectNode) -> Result<(), Error> {
    let status = SuspectNodeStatus::from(&record.evidence[..]);
    let patch = json!({"metadata": {"uid": record.uid.as_str()}, "status": status});
    match cluster.client.send(Request::merge(&paths::object(&SUSPECT_NODE, namespace, &record.node), &patch)).await {
        Ok(stored) => cluster.learn(&cluster.caches.suspect_nodes, stored),
        Err(error) if error.is_gone() => cluster.caches.suspect_nodes.tombstone(record.uid.as_str()),
        Err(error) => return Err(error),
    }
    Ok(())
}

pub async fn delete(cluster: &Cluster, namespace: &str, record: &SuspectNode) -> Result<(), Error> {
    cluster.client.delete_uid(&paths::object(&SUSPECT_NODE, namespace, &record.node), record.uid.as_str()).await?;
    cluster.caches.suspect_nodes.tombstone(record.uid.as_str());
    Ok(())
}
