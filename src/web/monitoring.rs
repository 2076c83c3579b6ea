//! `/metrics`, `/healthz` and `/readyz`.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use axum::{Router, extract::State, response::IntoResponse, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use parking_lot::Mutex;
use prometheus_client::{
    encoding::text::encode,
    metrics::{family::Family, gauge::Gauge, info::Info},
    registry::Registry,
};

use super::usage_counters::UsageCounters;
use crate::{
    controller::{Overview, StateReader},
    metrics::Metrics,
    model::{Load, Phase, TimeExt},
    suspects::AvoidedBy,
};

/// A plan is made at least once a minute, and needs no answer from the API server.
const LONGEST_SILENCE: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Monitor {
    pub metrics: Arc<Metrics>,
    pub state: StateReader,
    is_standing_by: AtomicBool,
    usage: Mutex<UsageCounters>,
}

impl Monitor {
    pub fn routes(self: &Arc<Self>) -> Router {
        let routes = Router::new().route("/metrics", get(metrics));
        routes.route("/healthz", get(health)).route("/readyz", get(readiness)).with_state(self.clone())
    }

    /// A standby must be ready, or no rolling update could replace the leader.
    pub fn set_standing_by(&self, is_standing_by: bool) {
        self.is_standing_by.store(is_standing_by, Ordering::Relaxed);
    }

    fn exposition(&self) -> Result<String, std::fmt::Error> {
        let (mut registry, overview) = (Registry::with_prefix("bellows"), self.state.overview());
        registry.register("build", "The release", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
        single(&mut registry, "leader", "1 on the daemon that acts", overview.is_some().into());
        self.metrics.register(&mut registry);
        if let Some(overview) = &overview {
            describe_cluster(&mut registry, overview);
            self.usage.lock().register(&mut registry, &overview.accounts());
        }
        let mut text = String::new();
        encode(&mut text, &registry).map(|()| text)
    }
}

async fn health(State(monitor): State<Arc<Monitor>>) -> (StatusCode, &'static str) {
    match monitor.state.last_plan() {
        Some(planned) if planned.elapsed() > LONGEST_SILENCE => {
            (StatusCode::SERVICE_UNAVAILABLE, "the planner is stuck\n")
        }
        _ => (StatusCode::OK, "ok\n"),
    }
}

async fn readiness(State(monitor): State<Arc<Monitor>>) -> (StatusCode, &'static str) {
    if monitor.metrics.cut_off_for().is_some() {
        return (StatusCode::SERVICE_UNAVAILABLE, "cut off from the API server\n");
    }
    match (monitor.state.is_open(), monitor.is_standing_by.load(Ordering::Relaxed)) {
        (true, _) => (StatusCode::OK, "leading\n"),
        (false, true) => (StatusCode::OK, "standing by\n"),
        (false, false) => (StatusCode::SERVICE_UNAVAILABLE, "starting\n"),
    }
}

async fn metrics(State(monitor): State<Arc<Monitor>>) -> Result<impl IntoResponse, StatusCode> {
    let text = tokio::task::block_in_place(|| monitor.exposition()).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}

fn describe_cluster(registry: &mut Registry, Overview { now, loads, jobs, suspects, queue_depth, .. }: &Overview) {
    let by_resource =
        |amount: fn(&Load) -> f64| loads.iter().map(move |load| (load.resource.to_string(), amount(load)));
    let allocatable = by_resource(|load| load.allocatable);
    summed(registry, "allocatable", "On the ready nodes, in cores, bytes or pieces", "resource", allocatable);
    summed(registry, "requested", "By all pods on those nodes", "resource", by_resource(|load| load.requested));
    summed(registry, "ceiling", "What --max-load allows on those nodes", "resource", by_resource(|load| load.ceiling));
    let states = suspects.iter().map(|(_, suspect)| match suspect.avoided_by {
        AvoidedBy::Everyone => ("AvoidedByAll", 1.0),
        AvoidedBy::Tenant(_) => ("AvoidedByTenant", 1.0),
        AvoidedBy::NobodyOverCap => ("OverCap", 1.0),
        AvoidedBy::NobodyOnRetry => ("Retrying", 1.0),
    });
    let none = ["AvoidedByAll", "AvoidedByTenant", "OverCap", "Retrying"].map(|state| (state, 0.0));
    let states = states.chain(none).map(|(state, nodes)| (state.into(), nodes));
    summed(registry, "suspect_nodes", "Nodes that crash trainers or have a bad condition", "state", states);

    let statuses = || jobs.iter().map(|job| &job.status);
    let phases = Phase::ALL.map(|phase| (phase, 0.0)).into_iter().chain(statuses().map(|status| (status.phase, 1.0)));
    summed(registry, "jobs", "Jobs of both kinds", "phase", phases.map(|(phase, jobs)| (format!("{phase:?}"), jobs)));
    let waiting = || statuses().filter(|status| status.phase == Phase::Pending);
    let reasons = waiting().map(|status| (format!("{:?}", status.reason), 1.0));
    summed(registry, "waiting_jobs", "Pending jobs", "reason", reasons.chain([("InsufficientCapacity".into(), 0.0)]));
    let longest = waiting().filter_map(|status| status.waiting_since()).min().map(|since| now.since(since));
    single(registry, "longest_wait_seconds", "Of any pending job", longest.unwrap_or_default().as_secs_f64());
    let desired: f64 = statuses().map(|status| f64::from(status.trainers.desired)).sum();
    let running: f64 = statuses().map(|status| f64::from(status.trainers.running)).sum();
    summed(registry, "trainers", "Of all jobs", "state", [("desired".into(), desired), ("running".into(), running)]);
    single(registry, "queue_depth", "Jobs that are due a pass and have no worker yet", *queue_depth as f64);
}

fn single(registry: &mut Registry, name: &str, help: &str, value: f64) {
    let gauge = Gauge::<f64, AtomicU64>::default();
    gauge.set(value);
    registry.register(name, help, gauge);
}

/// A gauge for each value of `label`, with the sum of its amounts.
fn summed(
    registry: &mut Registry,
    name: &str,
    help: &str,
    label: &'static str,
    amounts: impl IntoIterator<Item = (String, f64)>,
) {
    let family = Family::<_, Gauge<f64, AtomicU64>>::default();
    for (value, amount) in amounts {
        family.get_or_create(&[(label, value)]).inc_by(amount);
    }
    registry.register(name, help, family);
}
