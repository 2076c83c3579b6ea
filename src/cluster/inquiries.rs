//! Both ends of an inquiry: a command makes it, the daemon writes its status, and the command removes it.

use std::time::Duration;

use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Client, Cluster, Error, client::Request, paths};
use crate::{
    api::INQUIRY,
    model::{Answer, Inquiry, Question},
};

const LARGEST_QUESTION: usize = 512 << 10;

/// `None` if no daemon answers within `patience`.
pub async fn inquire(
    client: &Client,
    namespace: &str,
    question: &Question,
    patience: Duration,
) -> Result<Option<Answer>, Error> {
    let body = json!({"apiVersion": INQUIRY.api_version, "kind": INQUIRY.kind, "metadata": {"generateName": "cli-"}, "spec": question});
    let mut stored: Value =
        client.send(Request::new(Method::POST, &paths::collection(&INQUIRY, namespace), &body)).await?;
    let (path, asked) =
        (paths::object(&INQUIRY, namespace, stored["metadata"]["name"].as_str().unwrap_or_default()), Instant::now());
    while stored["status"].is_null() && asked.elapsed() < patience {
        sleep((asked.elapsed() / 4).max(Duration::from_millis(40))).await;
        stored = client.send(Request::get(&path)).await?;
    }
    // The daemon removes whatever is left.
    let _ = client.write(Request::new(Method::DELETE, &path, &json!({}))).await;
    Option::deserialize(&stored["status"]).map_err(|error| Error::no_answer(format!("unreadable answer: {error}")))
}

/// `None` if it is too large, or makes no sense.
pub async fn question(cluster: &Cluster, inquiry: &Inquiry) -> Result<Option<Question>, Error> {
    let bytes = cluster
        .client
        .send_for_bytes(Request::get(&paths::object(&INQUIRY, &inquiry.namespace, &inquiry.name)))
        .await?;
    let object = Some(bytes).filter(|bytes| bytes.len() <= LARGEST_QUESTION);
    let object = object.and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
    Ok(object.and_then(|object| Question::deserialize(&object["spec"]).ok()))
}

pub async fn answer(cluster: &Cluster, inquiry: &Inquiry, answer: &Answer) -> Result<(), Error> {
    let patch = json!({"metadata": {"uid": inquiry.uid.as_str()}, "status": answer});
    let path = format!("{}/status", paths::object(&INQUIRY, &inquiry.namespace, &inquiry.name));
    cluster
        .client
        .send(Request::merge(&path, &patch))
        .await
        .map(|stored| cluster.learn(&cluster.caches.inquiries, stored))
}

pub async fn delete_inquiry(cluster: &Cluster, inquiry: &Inquiry) -> Result<(), Error> {
    cluster
        .client
        .delete_uid(&paths::object(&INQUIRY, &inquiry.namespace, &inquiry.name), inquiry.uid.as_str())
        .await?;
    cluster.caches.inquiries.tombstone(inquiry.uid.as_str());
    Ok(())
}
