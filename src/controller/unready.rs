//! Wakes the jobs that have pods on a node that is not ready. Nothing happens to such a pod that would.

use std::sync::Arc;

use tokio::time::{Duration, sleep};

use super::handles::Handles;
use crate::{cluster::Caches, model::Pod};

/// Nodes go in groups, and each look goes through all pods.
const PAUSE: Duration = Duration::from_millis(500);

/// A node that is gone is not ready either.
pub fn is_on_unready_node(caches: &Caches, pod: &Pod) -> bool {
    pod.node.as_ref().is_some_and(|name| caches.node(name).is_none_or(|node| node.down_since.is_some()))
}

pub async fn wake_for_ever(handles: Arc<Handles>) {
    let (caches, signals) = (&handles.cluster.caches, &handles.signals);
    loop {
        signals.node_down.notified().await;
        for pod in caches.pods().iter().filter(|pod| !pod.ended) {
            pod.owner().filter(|_| is_on_unready_node(caches, pod)).inspect(|job| signals.queue.add(job));
        }
        sleep(PAUSE).await;
    }
}
