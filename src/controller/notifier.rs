//! Posts changes of status to one URL. A job's are sent in order, and each is tried for some minutes.

use std::time::Duration;

use futures::future::join_all;
use reqwest::{Client, StatusCode, Url, header::CONTENT_TYPE, redirect};
use serde_json::Value;
use tokio::{sync::mpsc, time::sleep};

use crate::{
    http_client::{describe, http_client},
    model::{Uid, backoff},
};

/// One job whose news is refused delays only a part of the others.
const LANES: usize = 8;
const BACKLOG: usize = 2048;
const TRIES: u32 = 12;
const DEADLINE: Duration = Duration::from_secs(10);

pub struct Notifier(Vec<mpsc::Sender<String>>);

impl Notifier {
    pub fn send(&self, job: &Uid, notification: &Value) {
        let lane = job.as_str().bytes().map(usize::from).sum::<usize>() % LANES;
        if self.0.get(lane).is_some_and(|lane| lane.try_send(notification.to_string()).is_err()) {
            tracing::warn!("a notification is dropped, because too many are waiting");
        }
    }
}

/// The notifier, and the future that posts what it is given.
pub fn notifier(url: Url) -> Result<(Notifier, impl Future<Output = ()>), String> {
    // A redirect would turn the POST into a GET, and its answer would pass for a delivery.
    let client = http_client(|builder| builder.timeout(DEADLINE).redirect(redirect::Policy::none()))?;
    let (senders, receivers): (Vec<_>, Vec<_>) = (0..LANES).map(|_| mpsc::channel(BACKLOG)).unzip();
    let poster = async move {
        let serve = async |mut lane: mpsc::Receiver<String>| {
            while let Some(body) = lane.recv().await {
                if let Err(why) = post(&client, &url, &body).await {
                    tracing::warn!(why, "a notification is dropped");
                }
            }
        };
        join_all(receivers.into_iter().map(serve)).await;
    };
    Ok((Notifier(senders), poster))
}

async fn post(client: &Client, url: &Url, body: &str) -> Result<(), String> {
    let mut why = String::new();
    for failures in 0..TRIES {
        sleep(backoff(failures, Duration::from_millis(500), Duration::from_secs(60))).await;
        let answer =
            client.post(url.clone()).header(CONTENT_TYPE, "application/json").body(body.to_owned()).send().await;
        why = match answer.map(|answer| answer.status()) {
            Ok(status) if status.is_success() => return Ok(()),
            Ok(status @ (StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)) => status.to_string(),
            Ok(status) if status.is_server_error() => status.to_string(),
            Ok(status) => return Err(status.to_string()),
            Err(error) => describe(error),
        };
    }
    Err(why)
}
