//! Writes to UsageRecords. Each answer goes into the cache.

use http::Method;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{Cluster, Error, client::Request, decode::record_key, paths};
use crate::{
    api::{USAGE_RECORD, UsageRecordStatus},
    model::UsageRecord,
};

pub async fn apply(cluster: &Cluster, record: &UsageRecord) -> Result<(), Error> {
    let manifest = json!({
        "apiVersion": USAGE_RECORD.api_version,
        "kind": USAGE_RECORD.kind,
        "metadata": {"name": record.name},
        "status": UsageRecordStatus::from(record),
    });
    let path = paths::object(&USAGE_RECORD, &record.namespace, &record.name) + "?fieldManager=bellows&force=true";
    let request =
        Request { content_type: "application/apply-patch+yaml", ..Request::new(Method::PATCH, &path, &manifest) };
    cluster.learn(&cluster.caches.usage_records, cluster.client.send(request).await?);
    Ok(())
}

pub async fn delete(cluster: &Cluster, UsageRecord { namespace, name, .. }: &UsageRecord) -> Result<(), Error> {
    cluster.client.delete::<IgnoredAny>(&paths::object(&USAGE_RECORD, namespace, name), json!({})).await?;
    cluster.caches.usage_records.remove(&record_key(namespace, name), None);
    Ok(())
}
