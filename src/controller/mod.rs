//! The daemon's loops. Each owns its state, and [`run`] hands it what it needs of the others'.
//!
//! Watches fill the caches. The planner turns them into a target per job. Workers take jobs from the queue and have
//! the updater turn each job's target into a status and pod writes. The collector removes what has lost its job.

mod accountant;
mod admission;
mod backlog;
mod burst;
mod collector;
mod dependents;
mod execute;
mod handles;
mod inquiries;
mod log_saver;
mod logs;
mod loops;
mod notifier;
mod observe;
mod planner;
mod services;
mod state_reader;
mod status;
mod supervisors;
mod suspects;
mod targets;
mod unready;
mod updater;

use std::{sync::Arc, time::Duration};

use admission::AdmissionChecks;
use collector::Collector;
pub use execute::write_all_pods;
use futures::FutureExt;
pub use handles::{Config, Extension, Handles, PASSES_PER_SECOND, Signals};
use logs::LogReader;
pub use loops::{REQUEUE, now, sweep_for_ever, work};
pub use notifier::{Notifier, notifier};
use planner::Planner;
pub use state_reader::{Overview, StateReader};
use supervisors::Supervisors;
use tokio::{sync::Notify, task::JoinSet, time::timeout};
use updater::Updater;

use crate::{
    cluster::{self, CacheEvent, Caches, Client, Cluster, event_channel},
    model::JobKey,
    workqueue::{Outcome, WorkQueue},
};

/// How long passes that are under way get to finish. Cutting one off is safe; it only leaves work for the next daemon.
const STOP_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Watch(cluster::Error),
    #[error("{0}")]
    Extension(String),
    #[error("an internal task stopped: {0}")]
    Task(String),
}

/// What the daemon tells about its jobs, and what else runs in it.
pub struct Attached {
    pub notifier: Option<Notifier>,
    pub state_reader: StateReader,
    pub extensions: Vec<Arc<dyn Extension>>,
}

/// Runs until `stop` completes, or until something fails that retrying cannot mend.
pub async fn run(
    client: Client,
    config: Config,
    Attached { notifier, state_reader, extensions }: Attached,
    on_ready: impl FnOnce(),
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let (mut tasks, mut stop) = (JoinSet::new(), std::pin::pin!(stop));
    let returned = |()| Error::Task("it returned".into());
    let failure =
        |ended: Result<Error, tokio::task::JoinError>| ended.unwrap_or_else(|error| Error::Task(error.to_string()));

    // 1. Fill the caches. Nothing acts before they are whole.
    let (events, event_writer) = event_channel(client.clone());
    tasks.spawn(event_writer.map(returned));
    let (cluster, signals) = connect(client, &config, &extensions);
    let handles = Arc::new(Handles { config, cluster, events, signals, suspects: Default::default(), extensions });
    tasks.spawn(watch(handles.clone()));
    let caches = &handles.cluster.caches;
    tokio::select! {
        () = caches.synced() => {}
        () = &mut stop => return Ok(()),
        Some(ended) = tasks.join_next() => return Err(failure(ended)),
    }

    // 2. Start the loops.
    suspects::publish_first(&handles);
    let (targets, burst) = (Arc::<targets::Targets>::default(), Arc::<burst::Burst>::default());
    let checks = Arc::new(AdmissionChecks::new(handles.clone(), targets.clone()));
    let collector = Arc::new(Collector::new(handles.clone()));
    let (logs, log_loop) = LogReader::new(handles.clone());
    let (supervisors, report_loop) = Supervisors::new(handles.clone());
    let planner = Arc::new(Planner::new(
        handles.clone(),
        targets.clone(),
        checks.clone(),
        burst.clone(),
        collector.clone(),
        supervisors.clone(),
    ));
    let updater =
        Arc::new(Updater::new(handles.clone(), targets, checks.clone(), burst.clone(), logs, supervisors, notifier));
    state_reader.open(&handles, &planner, &burst);
    on_ready();
    tracing::info!(jobs = caches.jobs().len(), nodes = caches.nodes().len(), "ready");
    tasks.spawn(log_loop.map(returned));
    tasks.spawn(report_loop.map(returned));
    tasks.spawn(planner.clone().plan_for_ever().map(returned));
    tasks.spawn(collector.clone().sweep_for_ever().map(Error::Task));
    tasks.spawn(updater.accountant.clone().record_for_ever().map(returned));
    tasks.spawn(updater.accountant.clone().fold_for_ever().map(Error::Task));
    tasks.spawn(suspects::keep_for_ever(handles.clone()).map(returned));
    tasks.spawn(unready::wake_for_ever(handles.clone()).map(returned));
    tasks.spawn(burst.end_for_ever(handles.signals.clone()).map(returned));
    tasks.spawn(inquiries::answer_for_ever(handles.clone(), planner, checks).map(returned));
    for extension in handles.extensions.clone() {
        let handles = handles.clone();
        tasks.spawn(async move { Error::Extension(extension.run(&handles).await) });
    }
    let worker = |_| {
        let (handles, updater, collector) = (handles.clone(), updater.clone(), collector.clone());
        async move { work(&handles.signals.queue, |job| pass(&handles, &updater, &collector, job)).map(returned).await }
    };
    let mut workers: JoinSet<Error> = (0..handles.config.workers).map(worker).collect();

    // 3. Stop.
    let result = tokio::select! {
        () = stop => Ok(()),
        Some(ended) = tasks.join_next() => Err(failure(ended)),
        Some(ended) = workers.join_next() => Err(failure(ended)),
    };
    handles.signals.queue.close();
    let _ = timeout(STOP_PATIENCE, async { while workers.join_next().await.is_some() {} }).await;
    workers.shutdown().await;
    result
}

/// Makes the caches, and has each change to them wake the loops that it bears on.
fn connect(client: Client, config: &Config, extensions: &[Arc<dyn Extension>]) -> (Cluster, Arc<Signals>) {
    let queue = WorkQueue::new(PASSES_PER_SECOND);
    let signals = Arc::new(Signals {
        queue,
        replan: Notify::new(),
        replan_soon: Notify::new(),
        node_down: Notify::new(),
        sweep: Notify::new(),
        inquired: Notify::new(),
        evidence: Notify::new(),
    });
    let pod_readers = extensions.iter().filter_map(|extension| extension.pod_reader()).collect();
    let (woken, extensions) = (signals.clone(), extensions.to_vec());
    let caches = Caches::new(cluster::Context { pod_readers, ..config.context.clone() }, move |event| {
        match event {
            CacheEvent::Job(job) => woken.queue.add(job),
            CacheEvent::DisownedPod => woken.sweep.notify_one(),
            CacheEvent::Capacity => {}
            CacheEvent::NodeDown => woken.node_down.notify_one(),
            CacheEvent::Foreseen(job) => {
                woken.queue.add(job);
                return woken.replan_soon.notify_one();
            }
            CacheEvent::Inquiry => return woken.inquired.notify_one(),
            CacheEvent::Evidence => return woken.evidence.notify_one(),
            CacheEvent::Details(details) => return extensions.iter().for_each(|each| each.on_pod_change(details)),
        }
        woken.replan.notify_one();
    });
    (Cluster { client, caches }, signals)
}

async fn watch(handles: Arc<Handles>) -> Error {
    let cluster = &handles.cluster;
    let mut watches: Vec<_> = handles.extensions.iter().flat_map(|extension| extension.watches(cluster)).collect();
    watches.push(cluster.caches.follow_suspect_nodes(&cluster.client, handles.config.records_namespace()));
    Error::Watch(cluster.caches.watch(&cluster.client, watches).await)
}

async fn pass(
    handles: &Handles,
    updater: &Updater,
    collector: &Collector,
    key: JobKey,
) -> Result<Outcome, cluster::Error> {
    if let Some((job, version)) = handles.cluster.caches.job(&key) {
        return updater.update(&job, version).await;
    }
    if !collector.is_unreadable(&key) {
        updater.accountant.settle(&key).await?;
    }
    let outcome = collector.collect(&key).await?;
    if !collector.is_unreadable(&key) && updater.forget(&key) {
        handles.extensions.iter().for_each(|extension| extension.on_job_end(&handles.cluster, &key));
    }
    Ok(outcome)
}
