//! Reaching the API server from a company's network: through a proxy, and with its identity provider's tokens.

use std::{
    fs,
    process::Command,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    routing::{get, post},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{HeaderMap, StatusCode};

use crate::{chart::output, harness::*};

fn list_jobs(kubeconfig: &str) -> Command {
    let mut command = bellows();
    command.args(["jobs", "--kubeconfig", kubeconfig]);
    command
}

#[test]
fn commands_go_through_the_proxy_of_the_kubeconfig_or_the_environment_but_not_to_loopback() {
    let stage = Stage::new(1, &[]);
    let mut relay = Relay::start(&stage.cluster);
    output(list_jobs(relay.write_kubeconfig()).env("HTTPS_PROXY", &relay.url)).unwrap();
    assert_eq!(relay.take_requests(), "");

    relay.kubeconfig["clusters"][0]["cluster"]["proxy-url"] = relay.url.replace("//", "//me:secret@").into();
    output(list_jobs(relay.write_kubeconfig()).env("NO_PROXY", "*")).unwrap();
    assert_shows(&relay.take_requests(), &["CONNECT 127.0.0.1:", "Basic bWU6c2VjcmV0"]);

    // Only the proxy knows this name.
    let cluster = &mut relay.kubeconfig["clusters"][0]["cluster"];
    (cluster["proxy-url"], cluster["server"], cluster["tls-server-name"]) =
        (Value::Null, "https://api.localhost".into(), "127.0.0.1".into());
    output(list_jobs(relay.write_kubeconfig()).env("HTTPS_PROXY", &relay.url).env("NO_PROXY", ",corp.example,"))
        .unwrap();
    assert_shows(&relay.take_requests(), &["CONNECT api.localhost:443"]);
}

fn token(expiry: i64) -> String {
    format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(json!({"exp": expiry}).to_string()))
}

#[test]
fn an_expired_oidc_token_is_renewed_once_and_saved_for_the_next_command() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (fresh, renewals) = (token(1 << 40), Arc::new(Mutex::new(Vec::new())));
    let discovery = json!({"token_endpoint": format!("{url}/token")}).to_string();
    let (issued, seen) = (json!({"id_token": fresh, "refresh_token": "second"}).to_string(), renewals.clone());
    let issue = move |form: String| async move {
        seen.lock().unwrap().push(form.clone());
        if form.contains("refresh_token=first") { Ok(issued) } else { Err(StatusCode::BAD_REQUEST) }
    };
    let bearer = format!("Bearer {fresh}");
    let api_server = move |headers: HeaderMap| async move {
        let empty = json!({"metadata": {}, "items": []}).to_string();
        if headers["authorization"] == *bearer { Ok(empty) } else { Err(StatusCode::UNAUTHORIZED) }
    };
    let routes = Router::new().route("/.well-known/openid-configuration", get(discovery)).route("/token", post(issue));
    runtime.spawn(axum::serve(listener, routes.fallback(api_server)).into_future());

    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("config");
    let kubeconfig = |id: &str, refresh: &str| {
        let settings = json!({"idp-issuer-url": url, "client-id": "k8s", "id-token": id, "refresh-token": refresh});
        json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "me", "namespace": "0123"}}],
            "clusters": [{"name": "c", "cluster": {"server": url}}],
            "users": [{"name": "me", "user": {"auth-provider": {"name": "oidc", "config": settings}}}],
        })
    };
    fs::write(&file, kubeconfig(&token(1), "first").to_string()).unwrap();
    for _ in 0..2 {
        output(&mut list_jobs(file.to_str().unwrap())).unwrap();
    }
    assert_eq!(*renewals.lock().unwrap(), ["grant_type=refresh_token&refresh_token=first&client_id=k8s"]);
    let saved: Value = serde_saphyr::from_str(&fs::read_to_string(&file).unwrap()).unwrap();
    assert_eq!(saved, kubeconfig(&fresh, "second"));

    fs::write(&file, kubeconfig(&token(1), "revoked").to_string()).unwrap();
    assert_shows(&output(&mut list_jobs(file.to_str().unwrap())).unwrap_err(), &["cannot renew", "log in again"]);
}
