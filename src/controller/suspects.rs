//! Stores the evidence against nodes, and tells the other loops which nodes are suspect.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};

use super::{handles::Handles, loops::now};
use crate::{
    cluster::{Error, suspect_nodes},
    lifecycle::Event,
    model::backoff,
    suspects::{self, RecordWrite, Suspects},
};

/// Evidence runs out and nodes recover without waking this loop. Neither can while no node is suspect.
const TICK: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Must come before any job's pass, which would take a record that it does not see for one that was cleared.
pub fn publish_first(handles: &Handles) {
    *handles.suspects.write() = Arc::new(judge(handles));
}

pub async fn keep_for_ever(handles: Arc<Handles>) {
    let mut failures = 0;
    loop {
        let stored = store_evidence(&handles).await;
        publish(&handles);
        failures = if stored.is_ok() { 0 } else { failures + 1 };
        let is_idle = stored.is_ok() && handles.suspects.read().iter().next().is_none();
        if let Err(error) = stored {
            tracing::warn!(%error, "a SuspectNode could not be written; will retry");
            sleep(backoff(failures, TICK, LONGEST_PAUSE)).await;
        }
        let _ = timeout(if is_idle { LONGEST_PAUSE } else { TICK }, handles.signals.evidence.notified()).await;
    }
}

fn judge(handles: &Handles) -> Suspects {
    let caches = &handles.cluster.caches;
    Suspects::judge(&caches.nodes(), &caches.suspect_nodes().unwrap_or_default(), &caches.teams(), now())
}

async fn store_evidence(handles: &Handles) -> Result<(), Error> {
    let (cluster, namespace) = (&handles.cluster, handles.config.records_namespace());
    let (caches, suspects) = (&cluster.caches, handles.suspects.read().clone());
    let Some(records) = caches.suspect_nodes() else { return Ok(()) };
    let mut outcome = Ok(());
    for write in suspects::record_writes(&suspects, &records, &caches.nodes(), &caches.jobs(), || caches.pods(), now())
    {
        outcome = outcome.and(match write {
            RecordWrite::Create(record) => suspect_nodes::create(cluster, namespace, &record).await,
            RecordWrite::Update(record) => suspect_nodes::update(cluster, namespace, &record).await,
            RecordWrite::Delete(record) => suspect_nodes::delete(cluster, namespace, &record).await,
        });
    }
    outcome
}

fn publish(handles: &Handles) {
    let Handles { config, cluster, events, signals, .. } = handles;
    let after = Arc::new(judge(handles));
    let before = std::mem::replace(&mut *handles.suspects.write(), after.clone());
    if before == after {
        return;
    }
    signals.replan.notify_one();
    // What a job makes of its crashes depends on the suspects, and one that rests or has ended gets no other pass.
    let jobs = cluster.caches.jobs().into_iter().filter(|job| !job.status.node_history.is_empty());
    jobs.for_each(|job| signals.queue.add(&job.key));
    for (node, is_warning, message) in suspects::changes(&before, &after) {
        let reason = if is_warning { "NodeSuspect" } else { "NodeNotSuspect" };
        tracing::info!("{reason}: {message}");
        // A node's events are in the namespace `default`, where a daemon for one namespace has no say.
        if config.context.scope.is_none() {
            events.send_about_node(&node, Event { is_warning, reason: reason.into(), message }, now());
        }
    }
}
