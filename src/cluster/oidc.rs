//! Renews the token of a kubeconfig's `oidc` provider, and saves it there as `kubectl` does.
//!
//! The library's own support saves nothing, which logs the user out wherever a refresh token works only once. It also
//! ignores the provider's certificate authority and any proxy.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use http::{
    HeaderValue, Request,
    header::{AUTHORIZATION, CONTENT_TYPE},
};
use kube::{client::Body, config::Kubeconfig};
use reqwest::{Certificate, ClientBuilder, RequestBuilder};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::http_client::{describe, http_client};

const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";
/// A token must outlive the request that it is sent with.
const MARGIN_SECONDS: f64 = 10.0;

/// The provider's `config` in the kubeconfig.
type Settings = HashMap<String, String>;

#[derive(Clone)]
pub struct Oidc(Arc<Mutex<Session>>);

struct Session {
    user: String,
    /// The first kubeconfig that has the user.
    file: Option<PathBuf>,
    settings: Settings,
}

impl Oidc {
    pub fn new(user: String, settings: Settings, files: Vec<PathBuf>) -> Self {
        let file = files.into_iter().find(|file| stored_settings(file, &user).is_some());
        Self(Arc::new(Mutex::new(Session { user, file, settings })))
    }

    pub async fn authorize(self, mut request: Request<Body>) -> Result<Request<Body>, String> {
        let mut session = self.0.lock_owned().await;
        let token = match live_token(&session.settings) {
            Some(token) => token,
            // A request's deadline must not end a renewal between spending the refresh token and saving the next.
            None => (tokio::spawn(async move { session.renew().await }).await.map_err(|error| error.to_string())?)
                .map_err(|why| format!("cannot renew the kubeconfig's oidc token: {why}"))?,
        };
        let mut header = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| "the oidc token is malformed")?;
        header.set_sensitive(true);
        request.headers_mut().insert(AUTHORIZATION, header);
        Ok(request)
    }
}

impl Session {
    async fn renew(&mut self) -> Result<String, String> {
        // Another program may have renewed it meanwhile.
        if let Some(stored) = self.file.as_ref().and_then(|file| stored_settings(file, &self.user))
            && expiry(&stored) > expiry(&self.settings)
        {
            self.settings = stored;
        }
        if let Some(token) = live_token(&self.settings) {
            return Ok(token);
        }
        let answer = refresh(&self.settings).await?;
        let token = answer["id_token"].as_str().ok_or("the provider gave no ID token")?;
        self.settings.insert(ID_TOKEN.into(), token.into());
        let next = answer["refresh_token"].as_str().filter(|next| !next.is_empty());
        self.settings.extend(next.map(|next| (REFRESH_TOKEN.into(), next.into())));
        if let Some(Err(error)) = self.file.as_ref().map(|file| save(file, &self.user, &self.settings)) {
            tracing::warn!(%error, "cannot save the renewed token in the kubeconfig");
        }
        Ok(token.into())
    }
}

fn expiry(settings: &Settings) -> Option<f64> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(settings.get(ID_TOKEN)?.split('.').nth(1)?.trim_end_matches('='));
    serde_json::from_slice::<Value>(&claims.ok()?).ok()?["exp"].as_f64()
}

/// A token that cannot be read or renewed is left for the API server to judge.
fn live_token(settings: &Settings) -> Option<String> {
    let has_expired = expiry(settings).is_some_and(|end| end < chrono::Utc::now().timestamp() as f64 + MARGIN_SECONDS);
    let is_due = has_expired && settings.contains_key(REFRESH_TOKEN);
    settings.get(ID_TOKEN).filter(|token| !token.is_empty() && !is_due).cloned()
}

async fn refresh(settings: &Settings) -> Result<Value, String> {
    let setting = |name: &str| settings.get(name).map(String::as_str).ok_or(format!("it has no {name}"));
    let (issuer, id, token) = (setting("idp-issuer-url")?, setting("client-id")?, setting(REFRESH_TOKEN)?);
    let authorities = authorities(settings)?;
    let client = http_client(|builder| authorities.iter().cloned().fold(builder, ClientBuilder::tls_certs_only))?;
    let discovery =
        ask(client.get(format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/')))).await?;
    let endpoint = discovery["token_endpoint"].as_str().ok_or("the provider names no token endpoint")?;
    let post = |more: &[(&str, &str)]| {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs([("grant_type", "refresh_token"), ("refresh_token", token)]).extend_pairs(more);
        client.post(endpoint).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form.finish())
    };
    let Some(secret) = setting("client-secret").ok().filter(|secret| !secret.is_empty()) else {
        return ask(post(&[("client_id", id)])).await;
    };
    // Providers differ in where they want the client's secret.
    let escaped = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    match ask(post(&[]).basic_auth(escaped(id), Some(escaped(secret)))).await {
        Ok(answer) => Ok(answer),
        Err(_) => ask(post(&[("client_id", id), ("client_secret", secret)])).await,
    }
}

fn authorities(settings: &Settings) -> Result<Option<Vec<Certificate>>, String> {
    let pem = match (settings.get("idp-certificate-authority-data"), settings.get("idp-certificate-authority")) {
        (Some(data), _) => BASE64_STANDARD.decode(data).ok(),
        (None, Some(file)) => fs::read(file).ok(),
        (None, None) => return Ok(None),
    };
    let found = pem.and_then(|pem| Certificate::from_pem_bundle(&pem).ok());
    found.map(Some).ok_or("its idp-certificate-authority cannot be read".into())
}

async fn ask(request: RequestBuilder) -> Result<Value, String> {
    let answer = request.send().await.map_err(describe)?;
    if !answer.status().is_success() {
        return Err(format!("the provider answers {}; log in again", answer.status()));
    }
    serde_json::from_slice(&answer.bytes().await.map_err(describe)?)
        .map_err(|_| "the provider's answer is not JSON".into())
}

fn stored_settings(file: &Path, user: &str) -> Option<Settings> {
    let users = Kubeconfig::read_from(file).ok()?.auth_infos;
    Some(users.into_iter().find(|named| named.name == user)?.auth_info?.auth_provider?.config)
}

/// Writes the file under the name that `kubectl` locks it with, and then moves it into place.
fn save(file: &Path, user: &str, settings: &Settings) -> io::Result<()> {
    let file = file.canonicalize()?;
    let lock = file.with_added_extension("lock");
    let mut locked = File::options().write(true).create_new(true).mode(0o600).open(&lock)?;
    let mut replace = || {
        // A parser's message would quote the file.
        let mut kubeconfig: Value =
            serde_saphyr::from_str(&fs::read_to_string(&file)?).map_err(|_| io::ErrorKind::InvalidData)?;
        let users = kubeconfig.get_mut("users").and_then(Value::as_array_mut).into_iter().flatten();
        let stored = users
            .filter(|named| named["name"] == user)
            .find_map(|named| named.pointer_mut("/user/auth-provider/config"));
        let stored = stored.and_then(Value::as_object_mut).ok_or(io::ErrorKind::NotFound)?;
        stored.extend([ID_TOKEN, REFRESH_TOKEN].map(|name| (name.into(), settings.get(name).cloned().into())));
        locked.write_all(serde_saphyr::to_string(&kubeconfig).map_err(io::Error::other)?.as_bytes())?;
        locked.set_permissions(fs::metadata(&file)?.permissions())?;
        locked.sync_all()?;
        fs::rename(&lock, &file)
    };
    replace().inspect_err(|_| drop(fs::remove_file(&lock)))
}
