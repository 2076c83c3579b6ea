//! Says on which node a crash began, if it is one that a node could have caused.

use std::{sync::Arc, time::Duration};

use super::cause::FailureCause;
use crate::lifecycle::{ActiveJob, exit, membership};
use crate::model::{Failure, NodeCrash, Pod, TimeExt};

/// A crash that begins on more nodes than this in one second is the job's own.
const MOST_NODES: usize = 3;

/// `culprits` are the crashed pods whose logs blame no peer, earliest first, each with its hardware error.
pub fn origin(job: &ActiveJob, culprits: &[(&Arc<Pod>, Option<&str>)]) -> Option<NodeCrash> {
    let (first, hardware_error) = culprits.first()?;
    // A launcher fails with any of its ranks, on whichever node that was.
    let is_launcher = job.spec.runtime.has_launcher && membership(first).slot == job.spec.first_rank();
    if is_launcher && job.pods.current.values().any(|pod| membership(pod).slot.is_trainer() && pod.node != first.node) {
        return None;
    }
    let ended = exit(first).filter(|exit| exit.reason != "OOMKilled")?;
    let is_as_likely = |(pod, error): &&(&Arc<Pod>, Option<&str>)| {
        error.is_some() == hardware_error.is_some() && exit(pod).is_some_and(|exit| exit.finished == ended.finished)
    };
    let mut nodes: Vec<String> =
        culprits.iter().filter(is_as_likely).filter_map(|(pod, _)| pod.node.as_deref().map(Into::into)).collect();
    nodes.sort();
    nodes.dedup();
    let (now, started) = (job.observed.now, ended.started.unwrap_or(first.created));
    let finished = ended.finished.unwrap_or(now);
    (1..=MOST_NODES).contains(&nodes.len()).then(|| NodeCrash {
        nodes,
        // A bad node's clock may be wrong too.
        time: finished.min(now),
        ran_seconds: finished.since(started).as_secs().try_into().unwrap_or(u32::MAX),
        hardware_error: hardware_error.map(Into::into),
    })
}

/// The crash began on a node that came under suspicion while the pod ran there. A pod that started later had no other
/// node to go to, and its crashes count, or the job would never stop.
pub fn on_suspect_node(job: &ActiveJob, failure: &Failure, message: &str) -> Option<FailureCause> {
    let (crash, observed) = (failure.origin.as_ref()?, job.observed);
    let started = crash.time.minus(Duration::from_secs(crash.ran_seconds.into()));
    let since = |node: &String| observed.suspects.avoided_since(node, &observed.job.key.namespace);
    let is_at_limit = job.history.restarts >= observed.restart_limit();
    let is_excused =
        |node: &&String| since(node).is_some_and(|since| started < since) || (is_at_limit && is_leaving(job, node));
    let node = crash.nodes.iter().find(is_excused)?;
    Some(FailureCause::Doubtful(format!("{message}, and node {node} is suspect")))
}

/// The job avoids the node, and has made no pod there since. Independent trainers that were there already may crash
/// one by one, and must not end the job before it has been tried elsewhere.
fn is_leaving(job: &ActiveJob, node: &str) -> bool {
    let Some(avoided) = job.history.node_history.avoided.iter().find(|avoided| avoided.node == node) else {
        return false;
    };
    let mut there = job.observed.pods.iter().filter(|pod| pod.node.as_deref() == Some(node));
    !job.is_group() && there.all(|pod| pod.created < avoided.last_crash)
}
