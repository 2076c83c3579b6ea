//! A connection to the API server on which every request is rate-limited, has a deadline, and is sent once.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::{Method, header::CONTENT_TYPE};
use parking_lot::Mutex;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::{ConnectError, Error, Login, Refusal, Transient};
use crate::{
    http_client::root_cause,
    metrics::Metrics,
    model::{ServerVersion, keep_start, printable},
};

const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const CONTACT_EVERY: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Client {
    pub(super) kube: kube::Client,
    limit: Arc<DefaultDirectRateLimiter>,
    pub metrics: Arc<Metrics>,
    pub server: Arc<ServerVersion>,
    /// Set by the lease, if there is one.
    pub(super) may_write_until: Arc<Mutex<Option<Instant>>>,
}

pub struct Request<'a> {
    pub method: Method,
    pub path: &'a str,
    pub content_type: &'static str,
    pub body: Option<&'a Value>,
    pub deadline: Duration,
}

impl<'a> Request<'a> {
    pub fn get(path: &'a str) -> Self {
        Self { method: Method::GET, path, content_type: "application/json", body: None, deadline: REQUEST_TIMEOUT }
    }

    pub fn new(method: Method, path: &'a str, body: &'a Value) -> Self {
        Self { method, body: Some(body), ..Self::get(path) }
    }

    pub fn merge(path: &'a str, patch: &'a Value) -> Self {
        Self { content_type: "application/merge-patch+json", ..Self::new(Method::PATCH, path, patch) }
    }
}

impl Client {
    pub async fn connect(
        login: &Login,
        requests_per_second: NonZeroU32,
        metrics: Arc<Metrics>,
    ) -> Result<Self, ConnectError> {
        let (kube, server) = login.client().await?;
        let limit = Arc::new(RateLimiter::direct(Quota::per_second(requests_per_second)));
        let client = Self { kube, limit, metrics, server: Arc::default(), may_write_until: Arc::default() };
        match client.send(Request { deadline: FIRST_ANSWER_TIMEOUT, ..Request::get("/version") }).await {
            Ok(version) => Ok(Self { server: Arc::new(version), ..client }),
            Err(error) => Err(ConnectError::Unreachable { server, cause: error.to_string() }),
        }
    }

    /// Asks for something whenever nothing else has. A watch that is silent may be quiet or cut off.
    pub async fn keep_in_contact(self) {
        loop {
            let silence = self.metrics.api_silence().unwrap_or(CONTACT_EVERY);
            if silence < CONTACT_EVERY {
                sleep(CONTACT_EVERY - silence).await;
                continue;
            }
            // Unlike /version, this needs the server's storage.
            let request = Request::get("/api/v1/nodes?limit=1");
            if self.send_at_once::<IgnoredAny>(Request { deadline: CONTACT_EVERY, ..request }).await.is_err() {
                sleep(CONTACT_EVERY / 5).await;
            }
        }
    }

    pub fn default_namespace(&self) -> &str {
        self.kube.default_namespace()
    }

    pub async fn send<T: DeserializeOwned>(&self, request: Request<'_>) -> Result<T, Error> {
        decode(&self.send_for_bytes(request).await?)
    }

    /// `None` if there is no such object.
    pub async fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Error> {
        match self.send(Request::get(path)).await {
            Err(error) if error.is(Refusal::NotFound) => Ok(None),
            found => found.map(Some),
        }
    }

    /// For a write whose answer is of no interest.
    pub async fn write(&self, request: Request<'_>) -> Result<(), Error> {
        self.send_for_bytes(request).await.map(drop)
    }

    /// `None` if the object that the preconditions describe is not there.
    pub async fn delete<T: DeserializeOwned>(&self, path: &str, options: Value) -> Result<Option<T>, Error> {
        match self.send(Request::new(Method::DELETE, path, &options)).await {
            Err(error) if error.is_gone() => Ok(None),
            answer => answer.map(Some),
        }
    }

    /// Deletes the object with this UID if it is there, and leaves what it owns to the garbage collector.
    pub async fn delete_uid(&self, path: &str, uid: &str) -> Result<(), Error> {
        let options = json!({"preconditions": {"uid": uid}, "propagationPolicy": "Background"});
        self.delete::<IgnoredAny>(path, options).await.map(drop)
    }

    /// The cluster IP of the API server's Service.
    pub async fn api_server_ip(&self) -> Option<String> {
        let service: Value = self.find("/api/v1/namespaces/default/services/kubernetes").await.ok()??;
        service["spec"]["clusterIP"].as_str().map(Into::into)
    }

    pub(super) async fn send_for_bytes(&self, request: Request<'_>) -> Result<Vec<u8>, Error> {
        self.limit.until_ready().await;
        if request.method != Method::GET && self.may_write_until.lock().is_some_and(|until| Instant::now() >= until) {
            return Err(Error::Retry(Transient::Fenced, "not writing, because the lease could not be renewed".into()));
        }
        self.exchange(request).await
    }

    /// For the lease, which must neither queue behind other requests nor be stopped by its own fence.
    pub(super) async fn send_at_once<T: DeserializeOwned>(&self, request: Request<'_>) -> Result<T, Error> {
        decode(&self.exchange(request).await?)
    }

    async fn exchange(
        &self,
        Request { method, path, content_type, body, deadline }: Request<'_>,
    ) -> Result<Vec<u8>, Error> {
        let broken = |error: &dyn std::error::Error| Error::no_answer(root_cause(error));
        let body = body.map(serde_json::to_vec).transpose().map_err(|error| broken(&error))?.unwrap_or_default();
        let request = http::Request::builder().method(&method).uri(path).header(CONTENT_TYPE, content_type);
        let request = request.body(body.into()).map_err(|error| broken(&error))?;
        let exchange = async {
            let response = self.kube.send(request).await?;
            Ok::<_, kube::Error>((response.status(), response.into_body().collect_bytes().await?))
        };
        let answer = match timeout(deadline, exchange).await {
            Ok(answer) => answer.map_err(|error| broken(&error)),
            Err(_) => Err(Error::no_answer(format!("no answer in {deadline:?}"))),
        };
        self.metrics.note_request(method.as_str(), answer.as_ref().ok().map(|(status, _)| status.as_u16()));
        let (status, bytes) = answer?;
        if status.is_success() {
            return Ok(bytes.into());
        }
        let said = serde_json::from_slice::<Value>(&bytes)
            .ok()
            .and_then(|answer| Some(answer["message"].as_str()?.to_owned()));
        let message = said.map_or_else(|| status.to_string(), |said| printable(keep_start(&said, 800)));
        Err(Error::from_answer(status.as_u16(), message))
    }
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(bytes).map_err(|error| Error::no_answer(format!("unreadable answer: {error}")))
}
