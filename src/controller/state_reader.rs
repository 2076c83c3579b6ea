//! A read-only view into the controller, for the metrics and the dashboard.

use std::sync::{Arc, OnceLock, Weak};

use serde_json::Value;
use tokio::time::Instant;

use super::{
    burst::Burst,
    handles::{Extension, Handles},
    loops::now,
    planner::Planner,
};
use crate::{
    autoscaler,
    model::{GpuTypeLoad, Job, Load, Node, Pod, Team, Time, UsageRecord},
    suspects::Suspects,
    usage::{self, Account},
};

/// It shows nothing until this daemon leads and its caches have synced.
#[derive(Clone, Default)]
pub struct StateReader(Arc<OnceLock<Sources>>);

struct Sources(Weak<Handles>, Weak<Planner>, Arc<Burst>);

pub struct Overview {
    pub now: Time,
    pub loads: Vec<Load>,
    pub gpu_types: Vec<GpuTypeLoad>,
    pub jobs: Vec<Arc<Job>>,
    pub nodes: Vec<Arc<Node>>,
    pub pods: Vec<Arc<Pod>>,
    pub teams: Vec<Arc<Team>>,
    pub usage_records: Vec<Arc<UsageRecord>>,
    pub suspects: Arc<Suspects>,
    pub queue_depth: usize,
    extensions: Vec<Arc<dyn Extension>>,
}

impl Overview {
    pub fn accounts(&self) -> Vec<Account> {
        usage::accounts(self.jobs.iter().map(Arc::as_ref), &self.usage_records, self.now)
    }

    /// The dashboard's rows for the jobs that extensions run by themselves.
    pub fn other_jobs(&self) -> Vec<Value> {
        self.extensions.iter().flat_map(|extension| extension.dashboard_rows()).collect()
    }
}

impl StateReader {
    pub(super) fn open(&self, handles: &Arc<Handles>, planner: &Arc<Planner>, burst: &Arc<Burst>) {
        self.0.get_or_init(|| Sources(Arc::downgrade(handles), Arc::downgrade(planner), burst.clone()));
    }

    pub fn is_open(&self) -> bool {
        self.0.get().is_some_and(|Sources(handles, ..)| handles.strong_count() > 0)
    }

    /// A plan follows every change to the cluster, and there is one a minute without any.
    pub fn last_plan(&self) -> Option<Instant> {
        let Sources(_, planner, _) = self.0.get()?;
        planner.upgrade()?.last_plan()
    }

    pub fn overview(&self) -> Option<Overview> {
        let Sources(handles, planner, burst) = self.0.get()?;
        let Handles { config, cluster, signals, suspects, extensions, .. } = &*handles.upgrade()?;
        let planner = planner.upgrade()?;
        let ((nodes, pods), suspects) = (planner.nodes_and_pods(), suspects.read().clone());
        Some(Overview {
            now: now(),
            loads: autoscaler::loads(&nodes, &pods, &config.scaling.max_load),
            gpu_types: autoscaler::gpu_type_loads(&nodes, &pods, &planner.memory().type_speeds, None),
            jobs: cluster.caches.jobs().iter().map(|job| burst.with_unstored_status(job, &[])).collect(),
            nodes,
            pods,
            teams: cluster.caches.teams(),
            usage_records: cluster.caches.usage_records(),
            suspects,
            queue_depth: signals.queue.depth(),
            extensions: extensions.clone(),
        })
    }
}
