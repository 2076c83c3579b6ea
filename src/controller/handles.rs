//! What every loop of the daemon is handed, and how an extension adds loops of its own.

use std::{num::NonZeroU32, path::PathBuf, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use parking_lot::RwLock;
use serde_json::Value;
use tokio::sync::Notify;

use crate::{
    autoscaler,
    cluster::{self, Client, Cluster, EventSender, Watch, decode::PodReader},
    lifecycle::{JobSettings, PlaceholderSettings, Predecessor},
    model::{JobKey, PodDetails, Time},
    suspects::Suspects,
    workqueue::WorkQueue,
};

/// Most passes cost no request, so this only has to keep a runaway key from taking a whole core.
pub const PASSES_PER_SECOND: NonZeroU32 = NonZeroU32::new(10_000).unwrap();

pub struct Config {
    pub scaling: autoscaler::Settings,
    pub jobs: JobSettings,
    pub context: cluster::Context,
    /// The daemon's own namespace.
    pub home: String,
    pub workers: usize,
    pub gc_interval: Duration,
    /// Zero if logs are not read for progress.
    pub progress_interval: Duration,
    pub placeholders: Option<PlaceholderSettings>,
    pub volume_pool: Option<PathBuf>,
}

impl Config {
    /// Where the SuspectNodes are. Daemons for different namespaces each keep their own, and may write nowhere else.
    pub fn records_namespace(&self) -> &str {
        self.context.scope.as_deref().unwrap_or(&self.home)
    }
}

/// No loop keeps state of its own here.
pub struct Handles {
    pub config: Config,
    pub cluster: Cluster,
    pub events: EventSender,
    pub signals: Arc<Signals>,
    /// Follows from the caches and the time.
    pub suspects: RwLock<Arc<Suspects>>,
    pub extensions: Vec<Arc<dyn Extension>>,
}

/// How the loops wake each other.
pub struct Signals {
    /// The jobs that are due a pass.
    pub queue: WorkQueue<JobKey>,
    pub replan: Notify,
    /// Something has changed that can wait for the planner's next tick.
    pub replan_soon: Notify,
    pub node_down: Notify,
    pub sweep: Notify,
    pub inquired: Notify,
    pub evidence: Notify,
}

/// What a kind of job adds to the daemon, beyond the reading of its objects.
pub trait Extension: Send + Sync {
    /// Runs once the caches have synced, until the daemon stops. It returns only with the reason to stop the daemon.
    fn run<'a>(&'a self, handles: &'a Handles) -> BoxFuture<'a, String>;

    /// The daemon installs these, and starts no loop before the `watches` have listed.
    fn crds(&self) -> Vec<Value> {
        Vec::new()
    }

    /// Runs before the `watches` begin. It is for what must not be installed over somebody else's.
    fn prepare<'a>(&'a self, _client: &'a Client) -> BoxFuture<'a, Result<(), cluster::Error>> {
        Box::pin(async { Ok(()) })
    }

    fn watches<'a>(&'a self, _cluster: &'a Cluster) -> Vec<Watch<'a>> {
        Vec::new()
    }

    fn pod_reader(&self) -> Option<PodReader> {
        None
    }

    /// A pod with details has changed. They may be another extension's.
    fn on_pod_change(&self, _details: &dyn PodDetails) {}

    /// A job that another controller started has ended, or any job is gone.
    fn on_job_end(&self, _cluster: &Cluster, _job: &JobKey) {}

    fn predecessor(&self, _cluster: &Cluster, _job: &JobKey, _now: Time) -> Option<Predecessor> {
        None
    }

    fn requests_halt(&self, _job: &JobKey) -> bool {
        false
    }

    /// The dashboard's rows for the jobs that the extension runs by itself.
    fn dashboard_rows(&self) -> Vec<Value> {
        Vec::new()
    }
}
