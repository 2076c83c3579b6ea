//! The workers' HTTP API. A report is on disk before it is answered, whether or not the node has its job yet.

use std::sync::Arc;

use axum::{
    Router,
    body::Bytes,
    extract::{DefaultBodyLimit, Path, State as With, rejection::BytesRejection},
    response::IntoResponse,
    routing::post,
};
use http::{StatusCode, header::CONTENT_TYPE};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::block_in_place};

use super::Agent;
use crate::{
    edge::{
        EdgeKey, EdgeKind,
        api::{CycleStatus, Stage, State, read_status},
        wire::{self, Files, ModelInfo, Output, Report},
    },
    model::is_name,
};

/// With the envelope's base64, it must stay within what the hub takes.
const MOST_BYTES: usize = 512 << 10;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Info {
    name: String,
    namespace: String,
    owner_name: String,
    owner_kind: String,
    kind: String,
    status: String,
    results: Option<Vec<ModelInfo>>,
    owner_info: Value,
}

pub async fn serve(agent: Arc<Agent>, listener: TcpListener) {
    let routes =
        Router::new().route("/sedna/workers/{name}/info", post(answer)).layer(DefaultBodyLimit::max(MOST_BYTES));
    // It never returns.
    let _ = axum::serve(listener, routes.with_state(agent)).await;
}

fn read_info(agent: &Agent, worker: &str, body: &[u8]) -> Result<Option<(EdgeKey, Report)>, String> {
    let info: Info = serde_json::from_slice(body)
        .map_err(|error| format!("the body cannot be read: {error}. JSON has no NaN or Infinity"))?;
    let kind = wire::owner_kind(&info.owner_kind).filter(|kind| EdgeKind::JOBS.contains(kind));
    let key = EdgeKey {
        kind: kind.ok_or("ownerKind is no kind of learning job")?,
        namespace: info.namespace,
        name: info.owner_name,
    };
    if info.name != worker {
        return Err("name is not the one in the path".into());
    } else if !is_name(&key.namespace) || !is_name(&key.name) {
        return Err("namespace and ownerName must name the job".into());
    }
    let output =
        Some(Output { files: Files { models: info.results, ..Files::default() }, owner_info: info.owner_info });
    let mut report =
        Report { phase: info.kind, status: info.status, output, worker: Some(info.name), ..Report::default() };
    if let Some(job) = agent.held(&key) {
        // The inference worker is the same in every round, and answers the swap that this node made.
        let round = (report.stage() == Some(Stage::Deploy)).then(|| read_status::<CycleStatus>(&job).folder_round());
        (report.round, report.uid) = (round, Some(job.uid.clone()));
    }
    if json!(report).to_string().len() > MOST_BYTES {
        return Err(format!("the report is above the limit of {} KiB", MOST_BYTES >> 10));
    }
    let has_ended = report.stage().is_some() && matches!(report.state(), Some(State::Completed | State::Failed));
    Ok((has_ended || key.kind == EdgeKind::Federated).then_some((key, report)))
}

async fn answer(
    With(agent): With<Arc<Agent>>,
    Path(worker): Path<String>,
    body: Result<Bytes, BytesRejection>,
) -> impl IntoResponse {
    let body = body.map_err(|refusal| (refusal.status(), refusal.body_text()));
    let info = body.and_then(|body| read_info(&agent, &worker, &body).map_err(|why| (StatusCode::BAD_REQUEST, why)));
    let posted = info.and_then(|info| {
        let posted = info.map_or(Ok(()), |(key, report)| block_in_place(|| agent.database.post(&key, &report)));
        posted.map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, why))
    });
    agent.has_outgoing.notify_one();
    let (status, message) = posted.err().unwrap_or((StatusCode::OK, "OK".into()));
    let body = format!(r#"{{"Status":{},"Message":{}}}"#, status.as_u16(), json!(message));
    (status, [(CONTENT_TYPE, "application/json")], body)
}
