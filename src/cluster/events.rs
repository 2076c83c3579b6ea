//! Kubernetes events, written beside the real work so that they never hold it up.

use http::Method;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{Client, client::Request, writes::core_path};
use crate::{
    edge::EdgeObject,
    lifecycle::Event,
    model::{JobKey, Time, TimeExt, keep_start},
};

/// Beyond this many, events are dropped. The job's status has the same facts.
const BACKLOG: usize = 4096;
const MESSAGE_BYTES: usize = 1024;

pub struct EventSender(mpsc::Sender<(Value, Event, Time)>);

impl EventSender {
    pub fn send(&self, job: &JobKey, notice: Event, now: Time) {
        let names = job.kind;
        self.send_about([names.api_version, names.kind, &job.namespace, &job.name, job.uid.as_str()], notice, now);
    }

    pub fn send_for_edge(&self, EdgeObject { key, uid, .. }: &EdgeObject, notice: Event, now: Time) {
        self.send_about([crate::edge::API_VERSION, key.kind.name(), &key.namespace, &key.name, uid], notice, now);
    }

    fn send_about(&self, [version, kind, namespace, name, uid]: [&str; 5], notice: Event, now: Time) {
        let subject = json!({"apiVersion": version, "kind": kind, "namespace": namespace, "name": name, "uid": uid});
        if self.0.try_send((subject, notice, now)).is_err() {
            tracing::debug!(namespace, job = name, "event dropped");
        }
    }
}

/// The sender, and the future that writes what is sent.
pub fn event_channel(client: Client) -> (EventSender, impl Future<Output = ()>) {
    let (sender, mut receiver) = mpsc::channel::<(Value, Event, Time)>(BACKLOG);
    let writer = async move {
        while let Some((subject, notice, time)) = receiver.recv().await {
            let event = event(&subject, &notice, time);
            let path = core_path(subject["namespace"].as_str().unwrap_or_default(), "events");
            if let Err(error) = client.send_for_bytes(Request::new(Method::POST, &path, &event)).await {
                tracing::debug!(%subject, %error, "event not written");
            }
        }
    };
    (EventSender(sender), writer)
}

fn event(subject: &Value, notice: &Event, time: Time) -> Value {
    json!({
        "metadata": {"generateName": format!("{}-", subject["name"].as_str().unwrap_or_default())},
        "involvedObject": subject,
        "type": if notice.is_warning { "Warning" } else { "Normal" },
        "reason": notice.reason,
        "message": keep_start(&notice.message, MESSAGE_BYTES),
        "source": {"component": "bellows"},
        "firstTimestamp": time.stamp(),
        "lastTimestamp": time.stamp(),
        "count": 1,
    })
}
