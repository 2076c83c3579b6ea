//! Keeps small jobs from passing a large one for ever, by reserving capacity for the job that has been pending longest.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
};

use super::minimum::usage_at_minimums;
use crate::{
    autoscaler::state::{
        CLUSTER, ClusterState, Counter, CounterId, DomainId, JobId, JobInfo, NodeId, PerCounter, PodSetState,
        Reservation, Rule, Usage,
    },
    model::{Time, Uid},
};

const DOMAINS_TRIED: usize = 8;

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

/// How many of the pods their rules about other pods would allow on `node`, with everything gone that ends by itself.
fn eventually_allowed(state: &ClusterState, pods: &PodSetState, node: NodeId) -> u32 {
    let allowed = |rule| {
        let at_first = state.occupancy().allowed_by(rule, &pods.class.neighbourhood, node, Usage::Permanent);
        match rule {
            // As the emptiest node fills up, the others may too.
            Rule::Spread { nodes, .. } if nodes.len() == pods.class.nodes.len() => {
                at_first.max(pods.min.div_ceil(nodes.len().max(1) as u32))
            }
            _ => at_first,
        }
    };
    pods.class.neighbourhood.rules.iter().map(allowed).min().unwrap_or(u32::MAX)
}

/// Where the job's minimum would go with everything gone that ends by itself, on the nodes that are nearest to free.
fn eventual_place(state: &ClusterState, used: &PerCounter<i128>, job: &JobInfo) -> Option<BTreeMap<CounterId, i128>> {
    let Some(confinement) = &job.confinement else { return eventual_place_in(state, used, job, CLUSTER) };
    let PodSetState { class, min, .. } = job.trainers();
    let mut domains: Vec<_> = confinement.domains.iter().filter(|domain| domain.holds >= u64::from(*min)).collect();
    domains.sort_by_cached_key(|domain| {
        let free = |node: &NodeId| {
            let needs = class.amounts.iter().map(|(resource, amount)| (CounterId::Node(*node, *resource), amount));
            needs.map(|(id, amount)| (state.ledger().counter(id).capacity() - used[id]).max(0) / amount).min()
        };
        Reverse(class.nodes_among(state.topology().nodes(domain.id)).iter().filter_map(free).sum::<i128>())
    });
    let domains = domains.iter().take(DOMAINS_TRIED).map(|domain| domain.id);
    domains.chain((!confinement.is_required).then_some(CLUSTER)).find_map(|id| eventual_place_in(state, used, job, id))
}

fn eventual_place_in(
    state: &ClusterState,
    used: &PerCounter<i128>,
    job: &JobInfo,
    domain: DomainId,
) -> Option<BTreeMap<CounterId, i128>> {
    let (ledger, mut taken) = (state.ledger(), BTreeMap::new());
    for pods in job.pod_sets.iter() {
        let usable = pods.class.nodes_among(state.topology().nodes(if pods.is_confined { domain } else { CLUSTER }));
        let mut nodes: Vec<NodeId> = usable.iter().copied().filter(|node| !job.avoided.contains(node)).collect();
        // By what they lack, in thousandths of one pod, of the resource that is furthest off.
        nodes.sort_by_cached_key(|node| {
            let needs = pods.class.amounts.iter().map(|(resource, amount)| (CounterId::Node(*node, *resource), amount));
            needs.map(|(id, amount)| (used[id] + amount - ledger.counter(id).capacity()) * 1000 / amount).max()
        });
        let mut left = pods.min;
        for node in nodes {
            let fits = |taken: &BTreeMap<CounterId, i128>| {
                let filler = |id| {
                    if pods.class.requirements.preempts_filler() { 0 } else { ledger.counter(id).used(Usage::Filler) }
                };
                let free =
                    |id| ledger.counter(id).left_by(Usage::Permanent) - filler(id) - taken.get(&id).unwrap_or(&0);
                pods.class.charges(node).all(|(id, amount)| amount <= free(id))
            };
            let neighbourhood = &pods.class.neighbourhood;
            let lasting = |counter: &Counter| counter.left_by(Usage::Permanent);
            if neighbourhood.keeps_to_one_node() && ledger.pods_that_fit(&pods.class.amounts, node, lasting) < left {
                continue;
            }
            let beyond = left.saturating_sub(eventually_allowed(state, pods, node));
            while left > beyond && fits(&taken) {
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
