//! Keeps each node's SuspectNode: takes in what jobs have confirmed, and forgets a node that has recovered.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use super::verdict::Suspects;
use crate::model::{AvoidedNode, Job, JobKey, Node, NodeEvidence, Pod, RunState, SuspectNode, Time, TimeExt, backoff};

/// How long jobs keep off a node before it is tried again: at first, and at most.
pub const FIRST_WAIT: Duration = Duration::from_secs(30 * 60);
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);
/// How long a trainer must run on a node that is being tried again to clear it.
const RECOVERY: Duration = Duration::from_secs(10 * 60);
/// How long evidence that has run out is kept, if no trainer clears the node.
const REMEMBERED: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RecordWrite {
    Create(SuspectNode),
    Update(SuspectNode),
    Delete(Arc<SuspectNode>),
}

/// The writes that bring the records up to date. `pods` is called only while a node is being tried again.
pub fn record_writes(
    suspects: &Suspects,
    records: &[Arc<SuspectNode>],
    nodes: &[Arc<Node>],
    jobs: &[Arc<Job>],
    pods: impl FnOnce() -> Vec<Arc<Pod>>,
    now: Time,
) -> Vec<RecordWrite> {
    let stored: BTreeMap<&str, _> = records.iter().map(|record| (&*record.node, record)).collect();
    let mut wanted: BTreeMap<&str, _> = stored.iter().map(|(node, record)| (*node, record.evidence.clone())).collect();

    let mut reports: Vec<(&JobKey, &AvoidedNode)> = Vec::new();
    for job in jobs {
        let avoided = job.status.node_history.avoided.iter();
        reports.extend(avoided.filter(|avoided| avoided.is_to_report(now)).map(|avoided| (&job.key, avoided)));
    }
    reports.sort_by_key(|(job, avoided)| (avoided.last_crash, *job));
    for (job, avoided) in reports {
        take_in(suspects, wanted.entry(&avoided.node).or_default(), job, avoided, now);
    }

    let (pods, names) = (std::cell::LazyCell::new(pods), nodes.iter().map(|node| &*node.name).collect::<HashSet<_>>());
    let write = |(node, mut evidence): (&str, Vec<NodeEvidence>)| {
        evidence.retain(|each| now.since(each.until) < REMEMBERED);
        let retried = evidence.iter().map(|each| each.until).max();
        let has_recovered = |retried: Time| {
            now.since(retried) >= RECOVERY && pods.iter().any(|pod| has_trained_well(pod, node, retried, now))
        };
        // A node that joins under the same name is another machine.
        let is_kept = names.contains(node) && retried.is_some_and(|retried| !has_recovered(retried));
        match (stored.get(node), is_kept) {
            (Some(record), false) => Some(RecordWrite::Delete(Arc::clone(record))),
            (Some(record), true) if record.evidence != evidence => {
                Some(RecordWrite::Update(SuspectNode { node: node.into(), uid: record.uid.clone(), evidence }))
            }
            (None, true) => {
                Some(RecordWrite::Create(SuspectNode { node: node.into(), evidence, ..Default::default() }))
            }
            (Some(_), true) | (None, false) => None,
        }
    };
    wanted.into_iter().filter_map(write).collect()
}

fn take_in(suspects: &Suspects, evidence: &mut Vec<NodeEvidence>, job: &JobKey, avoided: &AvoidedNode, now: Time) {
    let earlier = evidence.iter().find(|each| each.namespace == job.namespace);
    let (since, until, relapses) = match earlier {
        Some(earlier) if earlier.last_crash >= avoided.last_crash => return,
        // It crashed before the node was tried again, so this is the same fault.
        Some(earlier) if avoided.last_crash < earlier.until => (earlier.since, earlier.until, earlier.relapses),
        _ => {
            let own = earlier.map_or(0, |earlier| earlier.relapses.saturating_add(1));
            let relapses = own.max(agreed_relapses(suspects, evidence, avoided.last_crash));
            (now, now.plus(backoff(relapses.saturating_add(1), FIRST_WAIT, LONGEST_WAIT)), relapses)
        }
    };
    evidence.retain(|each| each.namespace != job.namespace);
    evidence.push(NodeEvidence {
        namespace: job.namespace.clone(),
        job: job.name.clone(),
        crashes: avoided.crashes,
        last_crash: avoided.last_crash,
        hardware_error: avoided.hardware_error.clone(),
        since,
        until,
        relapses,
    });
}

/// The most relapses that two tenants' evidence shows, with a crash at this time. One tenant cannot lengthen another's wait.
fn agreed_relapses(suspects: &Suspects, evidence: &[NodeEvidence], crash: Time) -> u32 {
    let relapses = |each: &NodeEvidence| each.relapses.saturating_add((each.until <= crash).into());
    let Some(most) = evidence.iter().max_by_key(|each| relapses(each)) else { return 0 };
    let others = evidence.iter().filter(|each| suspects.tenant(&each.namespace) != suspects.tenant(&most.namespace));
    others.map(relapses).max().unwrap_or(0)
}

fn has_trained_well(pod: &Pod, node: &str, retried: Time, now: Time) -> bool {
    let Some(member) = pod.membership.as_ref().filter(|_| pod.node.as_deref() == Some(node)) else { return false };
    let RunState::Running { since } = member.state else { return false };
    // A supervised pod outlives its command's crashes.
    let since = member.supervision.as_ref().map_or(since, |supervision| supervision.told.max(since));
    member.slot.is_trainer() && since >= retried && now.since(since) >= RECOVERY
}
