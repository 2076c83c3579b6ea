//! Transactions on an etcd, through the JSON gateway that it serves beside gRPC. A gRPC client would need `protoc` to build.

use std::{path::PathBuf, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::{Certificate, Client, Identity, Url, header::AUTHORIZATION};
use serde_json::{Value, json};

use crate::{
    http_client::{describe, http_client},
    model::{keep_start, printable},
};

const DEADLINE: Duration = Duration::from_secs(10);
/// etcd's default limit is 128.
pub const MOST_OPERATIONS: usize = 100;

#[derive(Clone, Debug, Default)]
pub struct EtcdLogin {
    pub endpoints: Vec<Url>,
    pub ca_file: Option<PathBuf>,
    /// A certificate and its key.
    pub identity_files: Option<(PathBuf, PathBuf)>,
    /// A user, and the file with the password.
    pub user: Option<(String, PathBuf)>,
}

pub struct Etcd {
    login: EtcdLogin,
    /// Dropped after any failure, so that renewed files and tokens are taken up.
    session: Option<(Client, Option<String>)>,
}

fn read(file: &PathBuf) -> Result<Vec<u8>, String> {
    std::fs::read(file).map_err(|error| format!("cannot read {}: {error}", file.display()))
}

impl Etcd {
    /// Fails only for a file that cannot be used. It does not connect yet.
    pub fn new(login: EtcdLogin) -> Result<Self, String> {
        let etcd = Self { login, session: None };
        etcd.login.user.iter().try_for_each(|(_, file)| read(file).map(drop))?;
        etcd.client().map(|_| etcd)
    }

    fn client(&self) -> Result<Client, String> {
        let authorities = self.login.ca_file.as_ref().map(|file| {
            let found = Certificate::from_pem_bundle(&read(file)?).ok().filter(|all| !all.is_empty());
            found.ok_or(format!("{} has no certificate", file.display()))
        });
        let identity = self.login.identity_files.as_ref().map(|(certificate, key)| {
            let both = [read(certificate)?, read(key)?].join(&b'\n');
            Identity::from_pem(&both)
                .map_err(|_| format!("{} and {} are no certificate and key", certificate.display(), key.display()))
        });
        let (authorities, identity) = (authorities.transpose()?, identity.transpose()?);
        http_client(|builder| {
            let builder =
                authorities.iter().cloned().fold(builder.timeout(DEADLINE), reqwest::ClientBuilder::tls_certs_only);
            identity.iter().cloned().fold(builder, reqwest::ClientBuilder::identity)
        })
    }

    /// Does `operations` if all `conditions` hold, and returns their answers. After a failure the next endpoint has its turn.
    pub async fn transact(&mut self, conditions: &[Value], operations: &[Value]) -> Result<Option<Vec<Value>>, String> {
        let answer = self.try_transaction(&json!({"compare": conditions, "success": operations})).await;
        if answer.is_err() && !self.login.endpoints.is_empty() {
            self.session = None;
            self.login.endpoints.rotate_left(1);
        }
        answer.map(|answer| {
            (answer["succeeded"] == true).then(|| answer["responses"].as_array().cloned().unwrap_or_default())
        })
    }

    async fn try_transaction(&mut self, transaction: &Value) -> Result<Value, String> {
        let session = match (self.session.take(), &self.login.user) {
            (Some(session), _) => session,
            (None, None) => (self.client()?, None),
            (None, Some((name, file))) => {
                let (password, session) = (read(file)?, (self.client()?, None));
                let login = json!({"name": name, "password": String::from_utf8_lossy(&password).trim_end_matches(['\r', '\n'])});
                let token = self.post(&session, "auth/authenticate", &login).await?["token"].as_str().map(Into::into);
                (session.0, token)
            }
        };
        let answer = self.post(&session, "kv/txn", transaction).await;
        self.session = Some(session);
        answer
    }

    async fn post(
        &self,
        (client, token): &(Client, Option<String>),
        path: &str,
        body: &Value,
    ) -> Result<Value, String> {
        let url =
            self.login.endpoints.first().and_then(|url| url.join(&format!("/v3/{path}")).ok()).ok_or("no endpoint")?;
        let request = token.iter().fold(client.post(url), |request, token| request.header(AUTHORIZATION, token));
        let answer = request.body(body.to_string()).send().await.map_err(describe)?;
        let (status, bytes) = (answer.status(), answer.bytes().await.map_err(describe)?);
        let refusal = || format!("{status}: {}", printable(keep_start(&String::from_utf8_lossy(&bytes), 300)));
        serde_json::from_slice(&bytes).ok().filter(|_| status.is_success()).ok_or_else(refusal)
    }
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

pub fn is_missing(key: &str) -> Value {
    json!({"key": encode(key), "target": "CREATE", "result": "EQUAL", "create_revision": "0"})
}

pub fn has_value(key: &str, value: &str) -> Value {
    json!({"key": encode(key), "target": "VALUE", "result": "EQUAL", "value": encode(value)})
}

pub fn put(key: &str, value: &str) -> Value {
    json!({"request_put": {"key": encode(key), "value": encode(value)}})
}

pub fn get(key: &str) -> Value {
    json!({"request_range": {"key": encode(key)}})
}

pub fn delete(key: &str) -> Value {
    json!({"request_delete_range": {"key": encode(key)}})
}

/// The keys that begin with `folder` and a slash, which is followed by `0`.
fn below(folder: &str) -> Value {
    json!({"key": encode(format!("{folder}/")), "range_end": encode(format!("{folder}0"))})
}

pub fn get_below(folder: &str) -> Value {
    json!({"request_range": below(folder)})
}

pub fn delete_below(folder: &str) -> Value {
    json!({"request_delete_range": below(folder)})
}

/// The keys and values in the answer to a `get`.
pub fn entries(answer: &Value) -> impl Iterator<Item = (String, String)> {
    let bytes = |value: &Value| BASE64_STANDARD.decode(value.as_str().unwrap_or_default()).unwrap_or_default();
    let text = move |value: &Value| String::from_utf8_lossy(&bytes(value)).into_owned();
    let found = answer["response_range"]["kvs"].as_array().into_iter().flatten();
    found.map(move |entry| (text(&entry["key"]), text(&entry["value"])))
}
