//! A read-only dashboard: a few static files, and the JSON that they draw.

mod history;
pub mod redact;
mod views;

use std::{net::IpAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Path, Request, State},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::get,
};
use history::History;
use http::{HeaderValue, StatusCode, header, uri::Authority};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::block_in_place;

use crate::{
    controller::{Overview, StateReader},
    metrics::Metrics,
};

const SAMPLE_EVERY: Duration = Duration::from_secs(2);
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'";
const FILES: [(&str, &str, &str); 8] = [
    ("/", "text/html; charset=utf-8", include_str!("files/index.html")),
    ("/style.css", "text/css", include_str!("files/style.css")),
    ("/app.js", "text/javascript", include_str!("files/app.js")),
    ("/charts.js", "text/javascript", include_str!("files/charts.js")),
    ("/cluster-page.js", "text/javascript", include_str!("files/cluster-page.js")),
    ("/job-page.js", "text/javascript", include_str!("files/job-page.js")),
    ("/patch.js", "text/javascript", include_str!("files/patch.js")),
    ("/parts.js", "text/javascript", include_str!("files/parts.js")),
];

pub struct Dashboard {
    state: StateReader,
    metrics: Arc<Metrics>,
    /// Names that it may be reached by, besides loopback's.
    hosts: Vec<String>,
    history: Mutex<History>,
}

impl Dashboard {
    pub fn new(state: StateReader, metrics: Arc<Metrics>, hosts: Vec<String>) -> Arc<Self> {
        Arc::new(Self { state, metrics, hosts, history: Mutex::default() })
    }

    pub fn routes(self: &Arc<Self>) -> Router {
        let files = FILES.into_iter().fold(Router::new(), |routes, (path, kind, text)| {
            routes.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], text)))
        });
        (files.route("/api/overview/{seconds}", get(overview)).route("/api/jobs/{namespace}/{name}", get(job)))
            .layer(from_fn_with_state(self.clone(), guard))
            .with_state(self.clone())
    }

    pub async fn record_for_ever(self: Arc<Self>) {
        let mut sampled = None;
        loop {
            // Only changes are kept, and a plan follows each.
            let planned = self.state.last_plan();
            if std::mem::replace(&mut sampled, planned) != planned || planned.is_none() {
                block_in_place(|| self.state.overview().map(|overview| self.history.lock().record(&overview)));
            }
            tokio::time::sleep(SAMPLE_EVERY).await;
        }
    }

    /// A page elsewhere can point its own name at this machine, and would then be allowed to read the answers.
    fn knows_host(&self, authority: &str) -> bool {
        let Some(authority) = authority.parse::<Authority>().ok().filter(|_| !authority.contains('@')) else {
            return false;
        };
        let host = authority.host().trim_matches(['[', ']']);
        let mut names = self.hosts.iter().map(String::as_str).chain(["localhost"]);
        host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
            || names.any(|name| name.eq_ignore_ascii_case(host))
    }

    fn show(&self, view: impl FnOnce(&Overview) -> Option<Value>) -> Response {
        let problem = |code, text: &str| (code, json!({"problem": text}));
        let (code, mut body) = block_in_place(|| match self.state.overview().as_ref().map(view) {
            Some(Some(body)) => (StatusCode::OK, body),
            Some(None) => problem(StatusCode::NOT_FOUND, "There is no such job. It may have been deleted."),
            None => problem(
                StatusCode::SERVICE_UNAVAILABLE,
                "This daemon is starting or standing by. Only the leader has the dashboard.",
            ),
        });
        if let Some(silence) = self.metrics.cut_off_for() {
            let time = humantime::format_duration(Duration::from_secs(silence.as_secs()));
            body["notice"] =
                format!("Bellows has been cut off from the API server for {time}. This page may be out of date.")
                    .into();
        }
        (code, [(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
    }
}

async fn guard(State(dashboard): State<Arc<Dashboard>>, request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    let mut response = match host.filter(|host| dashboard.knows_host(host)) {
        Some(_) => next.run(request).await,
        None => (StatusCode::FORBIDDEN, "Unknown host name. Use localhost, or add it to --dashboard-hosts.\n")
            .into_response(),
    };
    let rules = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(rules.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

async fn overview(State(dashboard): State<Arc<Dashboard>>, Path(seconds): Path<u32>) -> Response {
    dashboard.show(|overview| {
        let mut view = views::cluster(overview);
        view["history"] = dashboard.history.lock().chart(overview.now, Duration::from_secs(seconds.into()));
        Some(view)
    })
}

async fn job(State(dashboard): State<Arc<Dashboard>>, Path((namespace, name)): Path<(String, String)>) -> Response {
    dashboard.show(|overview| {
        let job = overview.jobs.iter().find(|job| views::label(&job.key) == format!("{namespace}/{name}"))?;
        Some(views::job_in_full(job, overview.now))
    })
}
