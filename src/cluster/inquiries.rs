//! Both ends of an inquiry: a command makes it, the daemon writes its status, and the command removes it.

use std::time::Duration;

use http::Method;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Client, Cluster, Error, client::Request, writes::collection_path};
use crate::{
    api::INQUIRY,
    model::{Answer, Inquiry, Question},
};

const LARGEST_QUESTION: usize = 512 << 10;

fn path(namespace: &str, name: &str) -> String {
    format!("{}/{name}", collection_path(&INQUIRY, namespace))
}

impl Client {
    /// `None` if no daemon answers within `patience`.
    pub async fn inquire(
        &self,
        namespace: &str,
        question: &Question,
        patience: Duration,
    ) -> Result<Option<Answer>, Error> {
        let body = json!({"apiVersion": INQUIRY.api_version, "kind": INQUIRY.kind, "metadata": {"generateName": "cli-"}, "spec": question});
        let mut stored: Value =
            self.send(Request::new(Method::POST, &collection_path(&INQUIRY, namespace), &body)).await?;
        let (path, asked) = (path(namespace, stored["metadata"]["name"].as_str().unwrap_or_default()), Instant::now());
        while stored["status"].is_null() && asked.elapsed() < patience {
            sleep((asked.elapsed() / 4).max(Duration::from_millis(40))).await;
            stored = self.send(Request::get(&path)).await?;
        }
        // The daemon removes whatever is left.
        let _ = self.send_for_bytes(Request::new(Method::DELETE, &path, &json!({}))).await;
        Option::deserialize(&stored["status"]).map_err(|error| Error::Transport(format!("unreadable answer: {error}")))
    }
}

impl Cluster {
    /// `None` if it is too large, or makes no sense.
    pub async fn question(&self, inquiry: &Inquiry) -> Result<Option<Question>, Error> {
        let bytes = self.client.send_for_bytes(Request::get(&path(&inquiry.namespace, &inquiry.name))).await?;
        let object = Some(bytes).filter(|bytes| bytes.len() <= LARGEST_QUESTION);
        let object = object.and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
        Ok(object.and_then(|object| Question::deserialize(&object["spec"]).ok()))
    }

    pub async fn answer(&self, inquiry: &Inquiry, answer: &Answer) -> Result<(), Error> {
        let patch = json!({"metadata": {"uid": inquiry.uid.as_str()}, "status": answer});
        let path = format!("{}/status", path(&inquiry.namespace, &inquiry.name));
        self.client.send(Request::merge(&path, &patch)).await.map(|stored| self.learn(&self.caches.inquiries, stored))
    }

    pub async fn delete_inquiry(&self, inquiry: &Inquiry) -> Result<(), Error> {
        let options = json!({"preconditions": {"uid": inquiry.uid.as_str()}});
        self.delete::<IgnoredAny>(&path(&inquiry.namespace, &inquiry.name), options).await?;
        self.caches.inquiries.tombstone(inquiry.uid.as_str());
        Ok(())
    }
}
