//! The daemon's moving parts.
//!
//! Watches fill the caches. The planner turns them into a target per job. Workers take jobs from the queue and have
//! each job's updater turn its target into a status and pod writes. The collector removes what has lost its job.

mod burst;
mod collector;
mod coordination;
mod edge;
mod execute;
mod hub;
mod inquiries;
mod leftovers;
mod logs;
mod notifier;
mod planner;
mod review;
mod updater;
mod volumes;
mod window;

use std::{collections::BTreeSet, fmt::Display, num::NonZeroU32, path::PathBuf, sync::Arc, time::Duration};

use chrono::{SubsecRound, Utc};
use dashmap::DashMap;
pub use edge::EdgeConfig;
use futures::{FutureExt, future::OptionFuture};
pub use hub::HubConfig;
pub use notifier::{Notifier, notifier};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc},
    task::JoinSet,
    time::{Instant, timeout},
};
use updater::Updater;
pub use window::{Handle, Overview, StateReader};

use crate::{
    autoscaler,
    cluster::{self, CacheEvent, Caches, Client, Cluster, EventSender, event_channel},
    edge::{EdgeKey, hub::Hub},
    kinds::{ffdl::Keys, paddle::JobName},
    lifecycle,
    model::{JobKey, Time},
    workqueue::{Outcome, WorkQueue},
};

/// How long passes that are under way get to finish. Cutting one off is safe; it only leaves work for the next daemon.
const STOP_PATIENCE: Duration = Duration::from_secs(2);
/// Most passes cost no request, so this only has to keep a runaway key from taking a whole core.
const PASSES_PER_SECOND: NonZeroU32 = NonZeroU32::new(10_000).unwrap();

pub struct Config {
    pub scaling: autoscaler::Settings,
    pub policy: lifecycle::JobSettings,
    pub jobs: cluster::Context,
    pub workers: usize,
    pub gc_interval: Duration,
    /// Zero if logs are not read for progress.
    pub progress_interval: Duration,
    pub demand: Option<lifecycle::PlaceholderSettings>,
    pub volume_pool: Option<PathBuf>,
    pub edge: Option<EdgeConfig>,
}

/// Whom the daemon tells about jobs, besides the cluster.
pub struct Audience {
    pub notifier: Option<Notifier>,
    pub keys: Option<Keys>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Watch(cluster::Error),
    #[error("cannot open the hub: {0}")]
    Hub(String),
    #[error("an internal task stopped: {0}")]
    Task(String),
}

struct Controller {
    config: Config,
    cluster: Cluster,
    events: EventSender,
    notifier: Option<Notifier>,
    log_requests: mpsc::Sender<logs::Request>,
    signals: Arc<Signals>,
    /// A cache: whatever a restart needs is in the jobs' statuses.
    updaters: DashMap<JobKey, Arc<Updater>>,
    last_plan: Mutex<Option<Instant>>,
    /// From the latest plan.
    memory: Mutex<autoscaler::Memory>,
    burst: burst::Burst,
    admitted: review::Admitted,
    edge: Option<edge::Edge>,
}

/// How the parts wake each other.
struct Signals {
    queue: WorkQueue<JobKey>,
    edge_queue: WorkQueue<EdgeKey>,
    replan: Notify,
    sweep: Notify,
    inquired: Notify,
    /// Until the first plan, a snapshot would lack jobs.
    planned: Notify,
    /// Names whose leftovers have changed, and whose jobs the planner is yet to queue.
    leftovers: Mutex<BTreeSet<JobName>>,
}

/// Runs until `stop` completes, or until something fails that retrying cannot mend.
pub async fn run(
    client: Client,
    config: Config,
    Audience { notifier, keys }: Audience,
    on_ready: impl FnOnce(Handle) + Send + 'static,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let queue = WorkQueue::new(PASSES_PER_SECOND);
    let signals = Arc::new(Signals {
        queue,
        edge_queue: WorkQueue::new(PASSES_PER_SECOND),
        replan: Notify::new(),
        sweep: Notify::new(),
        inquired: Notify::new(),
        planned: Notify::new(),
        leftovers: Mutex::default(),
    });
    let listener = signals.clone();
    let caches = Caches::new(config.jobs.clone(), move |change| listener.hear(change));
    let (events, event_writer) = event_channel(client.clone());
    let listener = signals.clone();
    let hub = Hub::new(client.metrics.clone(), move |key| listener.edge_queue.add(key));
    let edge = config.edge.clone().map(|config| edge::Edge::new(config, hub));
    let cluster = Cluster { client, caches };
    let (log_requests, logs_to_read) = mpsc::channel(logs::BACKLOG);
    let controller = Arc::new(Controller {
        config,
        cluster,
        events,
        notifier,
        log_requests,
        signals,
        updaters: DashMap::new(),
        last_plan: Mutex::default(),
        memory: Mutex::default(),
        burst: burst::Burst::default(),
        admitted: review::Admitted::default(),
        edge,
    });

    let mut tasks: JoinSet<Option<cluster::Error>> = JoinSet::new();
    let this = controller.clone();
    tasks.spawn(async move { Some(this.cluster.caches.watch(&this.cluster.client).await) });
    tasks.spawn(event_writer.map(|()| None));
    let this = controller.clone();
    tasks.spawn(async move {
        this.read_logs_for_ever(logs_to_read).await;
        None
    });
    let this = controller.clone();
    tasks.spawn(async move {
        this.cluster.caches.synced().await;
        on_ready(Handle(Arc::downgrade(&this)));
        tracing::info!(jobs = this.cluster.caches.jobs().len(), nodes = this.cluster.caches.nodes().len(), "ready");
        let coordination = OptionFuture::from(keys.map(|keys| this.coordinate_for_ever(keys)));
        tokio::join!(this.plan_for_ever(), this.sweep_for_ever(), coordination);
        None
    });
    let this = controller.clone();
    tasks.spawn(async move {
        this.signals.planned.notified().await;
        this.answer_for_ever().await;
        None
    });
    let mut workers: JoinSet<()> = (0..controller.config.workers).map(|_| controller.clone().work()).collect();
    let edge_workers = if controller.edge.is_some() { controller.config.workers } else { 0 };
    workers.extend((0..edge_workers).map(|_| controller.clone().work_on_edge()));
    let hub = OptionFuture::from(controller.edge.as_ref().map(|edge| controller.serve_hub(edge)));

    let stopped = |error: Option<tokio::task::JoinError>| {
        Error::Task(error.map_or("it returned".into(), |error| error.to_string()))
    };
    let result = tokio::select! {
        () = stop => Ok(()),
        Some(result) = hub => result.map_err(Error::Hub),
        Some(ended) = tasks.join_next() => Err(match ended {
            Ok(Some(error)) => Error::Watch(error),
            ended => stopped(ended.err()),
        }),
        Some(ended) = workers.join_next() => Err(stopped(ended.err())),
    };
    controller.signals.queue.close();
    controller.signals.edge_queue.close();
    if controller.updaters.is_empty()
        || timeout(STOP_PATIENCE, async { while workers.join_next().await.is_some() {} }).await.is_err()
    {
        workers.shutdown().await;
    }
    result
}

impl Signals {
    fn hear(&self, change: CacheEvent) {
        match change {
            CacheEvent::Job(job) => self.queue.add(job),
            CacheEvent::Foreseen(job) => return self.queue.add(job),
            CacheEvent::DisownedPod => self.sweep.notify_one(),
            CacheEvent::Leftover(name) => drop(self.leftovers.lock().insert(name.clone())),
            CacheEvent::Capacity => {}
            CacheEvent::Edge(key) => return self.edge_queue.add(key),
            CacheEvent::Inquiry => return self.inquired.notify_one(),
        }
        self.replan.notify_one();
    }
}

impl Controller {
    async fn work(self: Arc<Self>) {
        self.cluster.caches.synced().await;
        while let Some(key) = self.signals.queue.next().await {
            let result = match self.cluster.caches.job(&key) {
                Some((job, version)) => self.update(&job, version).await,
                None => self.collect(&key).await,
            };
            let outcome = result.unwrap_or_else(|error| retry(&key, &error));
            self.signals.queue.finish(key, outcome);
        }
    }

    fn updater(&self, job: &JobKey) -> Arc<Updater> {
        self.updaters.entry(job.clone()).or_default().clone()
    }
}

fn retry(job: &impl Display, error: &cluster::Error) -> Outcome {
    // A conflict means that the cache is about to catch up, which is no news.
    if error.code() != Some(409) {
        tracing::warn!(%job, %error, "will retry");
    }
    Outcome::Failed
}

fn now() -> Time {
    Utc::now().trunc_subsecs(3)
}
