//! Leader election on a Lease.
//!
//! A holder's writes stop well before anyone else may take the lease over, even if it was frozen in between. Expiry is
//! judged by how long the lease has been seen unchanged, so the machines' clocks need not agree.

use std::time::Duration;

use chrono::{SecondsFormat, Utc};
use http::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Client, Error, Refusal, client::Request};

const DURATION: Duration = Duration::from_secs(15);
/// How long after a renewal was sent writes may still begin.
const WRITE_WINDOW: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(3);
const CHECK_EVERY: Duration = Duration::from_millis(500);
const REQUEST_DEADLINE: Duration = Duration::from_secs(4);

pub struct Lease {
    client: Client,
    collection: String,
    name: String,
    identity: String,
}

impl Lease {
    pub fn new(client: Client, namespace: &str, name: String) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "bellows".into());
        let identity = format!("{host}_{}_{:x}", std::process::id(), Utc::now().timestamp_micros());
        Self {
            client,
            collection: format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"),
            name,
            identity,
        }
    }

    /// Waits until the lease is ours, and calls `on_standby` if another has it. Fails only if the API server refuses from
    /// the start: one that is restarting refuses everyone for a moment.
    pub async fn acquire(&self, on_standby: impl Fn()) -> Result<(), Error> {
        let (mut unchanged, mut is_standing_by) = (None::<(Value, Instant)>, false);
        loop {
            let attempt = async {
                let Some(lease) = self.read().await? else { return self.hold(None).await.map(|()| true) };
                if !self.is_open(&lease) && !std::mem::replace(&mut is_standing_by, true) {
                    on_standby();
                    tracing::info!(holder = holder(&lease), "waiting for the lease");
                }
                let since = unchanged
                    .take()
                    .filter(|(seen, _)| *seen == lease["spec"])
                    .map_or_else(Instant::now, |(_, since)| since);
                unchanged = Some((lease["spec"].clone(), since));
                if self.is_open(&lease) || since.elapsed() >= DURATION {
                    self.hold(Some(lease)).await.map(|()| true)
                } else {
                    Ok(false)
                }
            };
            match attempt.await {
                Ok(true) => return Ok(()),
                Err(error) if unchanged.is_none() && error.is_permanent() => {
                    return Err(error);
                }
                Ok(false) | Err(Error::Conflict(..)) => {}
                Err(error) => tracing::warn!(%error, "cannot take the lease"),
            }
            sleep(CHECK_EVERY).await;
        }
    }

    /// Renews the lease until someone else has it, and returns who. An outage only pauses our writes.
    pub async fn keep(&self) -> String {
        let mut pause = RENEW_EVERY;
        loop {
            sleep(pause).await;
            let renewal = match self.read().await {
                Ok(Some(lease)) if holder(&lease) != self.identity => return holder(&lease).into(),
                Ok(lease) => self.hold(lease).await,
                Err(error) => Err(error),
            };
            let renewal = renewal.inspect_err(|error| tracing::warn!(%error, "cannot renew the lease"));
            pause = if renewal.is_ok() { RENEW_EVERY } else { 2 * CHECK_EVERY };
        }
    }

    /// Stops our writes, and lets a standby take over at once.
    pub async fn release(&self) -> Result<(), Error> {
        *self.client.may_write_until.lock() = Some(Instant::now());
        let Some(mut lease) = self.read().await?.filter(|lease| holder(lease) == self.identity) else { return Ok(()) };
        lease["spec"]["holderIdentity"] = Value::Null;
        self.send(Request::new(Method::PUT, &self.path(), &lease)).await.map(drop)
    }

    fn is_open(&self, lease: &Value) -> bool {
        holder(lease).is_empty() || holder(lease) == self.identity
    }

    /// Takes or renews the lease, provided that it is still as it was read.
    async fn hold(&self, read: Option<Value>) -> Result<(), Error> {
        let (sent, now) = (Instant::now(), Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true));
        let (method, path) =
            if read.is_some() { (Method::PUT, self.path()) } else { (Method::POST, self.collection.clone()) };
        let mut lease = read.unwrap_or_else(|| json!({"metadata": {"name": self.name}}));
        if holder(&lease) != self.identity {
            let transitions = lease["spec"]["leaseTransitions"].as_i64().map_or(0, |before| before + 1);
            lease["spec"] =
                json!({"holderIdentity": self.identity, "acquireTime": now, "leaseTransitions": transitions});
        }
        lease["spec"]["renewTime"] = now.into();
        lease["spec"]["leaseDurationSeconds"] = DURATION.as_secs().into();
        self.send(Request::new(method, &path, &lease)).await?;
        *self.client.may_write_until.lock() = Some(sent + WRITE_WINDOW);
        Ok(())
    }

    async fn read(&self) -> Result<Option<Value>, Error> {
        match self.send(Request::get(&self.path())).await {
            Err(error) if error.is(Refusal::NotFound) => Ok(None),
            lease => lease.map(Some),
        }
    }

    async fn send(&self, request: Request<'_>) -> Result<Value, Error> {
        self.client.send_at_once(Request { deadline: REQUEST_DEADLINE, ..request }).await
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection, self.name)
    }
}

fn holder(lease: &Value) -> &str {
    lease["spec"]["holderIdentity"].as_str().unwrap_or_default()
}
