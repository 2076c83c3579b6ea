//! Keeps small jobs from passing a large one for ever, by reserving capacity for the job that has been pending longest.

use std::collections::{BTreeMap, HashSet};

use super::minimum::usage_at_minimums;
use crate::{
    autoscaler::state::{ClusterState, CounterId, JobId, JobInfo, NodeId, PerCounter, Reservation, Usage},
    model::{Time, Uid},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueHead {
    uid: Uid,
    /// When it became the oldest. Counting from here leaves priority its say in a long queue.
    pub since: Time,
}

/// The job that has been pending longest, among those that could fit once other jobs end.
pub fn oldest(state: &ClusterState, pending: &[JobId], before: Option<&QueueHead>) -> Option<(JobId, QueueHead)> {
    let mut by_age: Vec<&JobInfo> = pending.iter().map(|job| state.job(*job)).collect();
    by_age.sort_by_key(|job| (job.workload.waiting_since, job.id));
    // Jobs that are alike are judged once.
    let mut judged = HashSet::new();
    let outline = |job: &JobInfo| job.pod_sets.iter().map(|pods| (pods.class.id, pods.min)).collect::<Vec<_>>();
    by_age.retain(|job| judged.insert((outline(job), job.avoided_id)));
    let used = (!by_age.is_empty()).then(|| usage_at_minimums(state))?;
    let job = by_age.into_iter().find(|job| eventual_place(state, &used, job).is_some())?;
    let uid = job.workload.key.uid.clone();
    let since = match before {
        Some(before) if before.uid == uid => before.since,
        Some(_) => state.now,
        None => job.workload.waiting_since,
    };
    Some((job.id, QueueHead { uid, since }))
}

pub fn reserve(state: &mut ClusterState, job: JobId, since: Time) {
    let used = usage_at_minimums(state);
    let mut amounts = eventual_place(state, &used, state.job(job)).unwrap_or_default();
    // A job that waits on its own namespace's quota has no call to keep other namespaces off the nodes.
    let is_limit = |counter: &CounterId| matches!(counter, CounterId::Limit(_));
    if amounts.iter().any(|(id, amount)| is_limit(id) && used[*id] + amount > state.ledger().counter(*id).capacity()) {
        amounts.retain(|counter, _| is_limit(counter));
    }
    state.set_reservation(Some(Reservation { job, since, amounts }));
}

/// Where the job's minimum would go with everything gone that ends by itself, on the nodes that are nearest to free.
fn eventual_place(state: &ClusterState, used: &PerCounter<i128>, job: &JobInfo) -> Option<BTreeMap<CounterId, i128>> {
    let (ledger, mut taken) = (state.ledger(), BTreeMap::new());
    for pods in job.pod_sets.iter() {
        let mut nodes: Vec<NodeId> =
            pods.class.nodes.iter().copied().filter(|node| !job.avoided.contains(node)).collect();
        // By what they lack, in thousandths of one pod, of the resource that is furthest off.
        nodes.sort_by_cached_key(|node| {
            let needs = pods.class.amounts.iter().map(|(resource, amount)| (CounterId::Node(*node, *resource), amount));
            needs.map(|(id, amount)| (used[id] + amount - ledger.counter(id).capacity()) * 1000 / amount).max()
        });
        let mut left = pods.min;
        for node in nodes {
            let fits = |taken: &BTreeMap<CounterId, i128>| {
                let free = |id| ledger.counter(id).left_by(Usage::Permanent) - taken.get(&id).unwrap_or(&0);
                pods.class.charges(node).all(|(id, amount)| amount <= free(id))
            };
            while left > 0 && fits(&taken) {
                pods.class.charges(node).for_each(|(counter, amount)| *taken.entry(counter).or_default() += amount);
                left -= 1;
            }
        }
        if left > 0 {
            return None;
        }
    }
    Some(taken)
}
