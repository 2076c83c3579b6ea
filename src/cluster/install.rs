//! Installs or updates the CRDs.

use std::time::Duration;

use http::Method;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Client, Error, Refusal, client::Request};
use crate::api::crd::OPTIONAL;

const POLL: Duration = Duration::from_millis(100);
const POLLS: u32 = 300;
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// For another project's CRDs, which are left as they are if that project has installed them.
pub async fn install_missing_crds(client: &Client, crds: Vec<Value>) -> Result<(), Error> {
    let mut missing = Vec::new();
    for crd in crds {
        let path = format!("{CRDS}/{}", crd["metadata"]["name"].as_str().unwrap_or_default());
        if client.find::<IgnoredAny>(&path).await?.is_none() {
            missing.push(crd);
        }
    }
    install_crds(client, missing).await
}

/// Returns once the API server serves them.
pub async fn install_crds(client: &Client, crds: Vec<Value>) -> Result<(), Error> {
    for crd in crds {
        let name = crd["metadata"]["name"].as_str().unwrap_or_default();
        let path = format!("{CRDS}/{name}");
        let (apply, content_type) = (format!("{path}?fieldManager=bellows&force=true"), "application/apply-patch+yaml");
        let is_optional = OPTIONAL.iter().any(|optional| crd["spec"]["names"]["kind"] == optional.kind);
        let mut stored: Value =
            match client.send(Request { content_type, ..Request::new(Method::PATCH, &apply, &crd) }).await {
                // An earlier release's role does not allow it. The daemon does without, and says so.
                Err(error) if error.is(Refusal::Forbidden) && is_optional => continue,
                answer => answer?,
            };
        let mut polls = 0..POLLS;
        while !is_established(&stored) {
            polls
                .next()
                .ok_or_else(|| Error::no_answer(format!("{name} was not established in {:?}", POLL * POLLS)))?;
            tokio::time::sleep(POLL).await;
            stored = client.send(Request::get(&path)).await?;
        }
    }
    Ok(())
}

fn is_established(crd: &Value) -> bool {
    let mut conditions = crd["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Established" && condition["status"] == "True")
}
