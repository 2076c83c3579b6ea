//! Kubernetes events, written beside the real work so that they never hold it up.

use http::Method;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{Client, client::Request, paths};
use crate::{
    lifecycle::Event,
    model::{JobKey, Time, TimeExt, keep_start},
};

/// Beyond this many, events are dropped. The job's status has the same facts. A burst's all come at its end.
const BACKLOG: usize = 16_384;
const MESSAGE_BYTES: usize = 1024;

pub struct EventSender(mpsc::Sender<(Value, Event, Time)>);

impl EventSender {
    pub fn send(&self, JobKey { namespace, name, uid, kind }: &JobKey, event: Event, now: Time) {
        let subject = json!({"apiVersion": kind.api_version, "kind": kind.kind, "namespace": namespace, "name": name, "uid": uid.as_str()});
        if self.0.try_send((subject, event, now)).is_err() {
            tracing::debug!(%namespace, job = %name, "event dropped");
        }
    }

    /// Like the kubelet, it gives the node's name as its UID, which is what `kubectl describe` looks for.
    pub fn send_about_node(&self, node: &str, event: Event, now: Time) {
        let subject = json!({"apiVersion": "v1", "kind": "Node", "name": node, "uid": node});
        if self.0.try_send((subject, event, now)).is_err() {
            tracing::debug!(node, "event dropped");
        }
    }
}

/// The sender, and the future that writes what is sent.
pub fn event_channel(client: Client) -> (EventSender, impl Future<Output = ()>) {
    let (sender, mut receiver) = mpsc::channel::<(Value, Event, Time)>(BACKLOG);
    let writer = async move {
        while let Some((subject, event, time)) = receiver.recv().await {
            let manifest = manifest(&subject, &event, time);
            let path = paths::collection(&paths::EVENTS, subject["namespace"].as_str().unwrap_or("default"));
            if let Err(error) = client.write(Request::new(Method::POST, &path, &manifest)).await {
                tracing::debug!(%subject, %error, "event not written");
            }
        }
    };
    (EventSender(sender), writer)
}

fn manifest(subject: &Value, event: &Event, time: Time) -> Value {
    json!({
        "metadata": {"generateName": format!("{}-", subject["name"].as_str().unwrap_or_default())},
        "involvedObject": subject,
        "type": if event.is_warning { "Warning" } else { "Normal" },
        "reason": event.reason,
        "message": keep_start(&event.message, MESSAGE_BYTES),
        "source": {"component": "bellows"},
        "firstTimestamp": time.stamp(),
        "lastTimestamp": time.stamp(),
        "count": 1,
    })
}
