//! Turns the finished state into a target for each job: its pods, its victims, whether it can go ahead now, and why.

mod slots;

use std::collections::{BTreeMap, HashMap, HashSet};

use slots::PlannedPod;

use super::{
    explain::{self, pending::PendingOn},
    settings::Settings,
    snapshot::Snapshot,
    state::{ClusterState, CounterId, JobId, JobInfo, LimitId, NodeId, Usage},
};
use crate::model::{Reason, Target, Uid, count};

type Targets = BTreeMap<Uid, Target>;
type NodeSet = HashSet<NodeId>;

/// `awaited` has the nodes on which other people's pods wait for pods to leave.
pub fn build(state: &mut ClusterState, snapshot: &Snapshot, settings: &Settings, mut awaited: NodeSet) -> Targets {
    let mut first_losses = HashMap::new();
    for loss in state.moves().iter().filter(|each| each.is_removal) {
        first_losses.entry(loss.job).or_insert(loss.cause);
    }
    // Jobs that are already admitted get the free capacity before those that are about to start.
    let mut jobs: Vec<JobId> = state.jobs().ids().collect();
    jobs.sort_by_key(|job| !state.job(*job).workload.started);

    let (mut targets, mut is_limit_awaited) = (Targets::new(), false);
    let (mut pending_memo, mut size_memo, mut placeholders) = Default::default();
    for id in jobs {
        let (job, workload) = (state.job(id), state.job(id).workload);
        let mut pods = slots::number_pods(state, job);
        let mut target = Target {
            generation: workload.generation,
            victims: slots::choose_victims(workload, &mut pods),
            placement: pods.iter().map(|pod| (pod.slot.clone(), state.nodes()[pod.node].name.clone())).collect(),
            regrow_after: job.regrow_cap.and_then(|(_, until)| until),
            ..Target::default()
        };
        let is_unchanged = target.placement.len() == workload.members.len()
            && workload.members.iter().all(|member| target.placement.get(&member.slot) == Some(&member.node));
        let (first_loss, earlier) = (first_losses.get(&id).copied(), workload.change.clone());
        let change = (!is_unchanged).then(|| explain::resize::why(state, &settings.max_load, job, first_loss));
        // A pure addition to a target that is not carried out yet does not change why it was issued.
        target.change = if first_loss.is_some() || job.lost_capacity { change.or(earlier) } else { earlier.or(change) };

        let lacking = take_free_capacity(state, id, &pods);
        target.clear = lacking.is_empty();
        for counter in lacking.into_iter().filter(|_| !workload.is_training) {
            match counter {
                CounterId::Node(node, _) => awaited.extend([node]),
                CounterId::Limit(_) => is_limit_awaited = true,
            }
        }
        (target.reason, target.message) = if pods.is_empty() {
            let (pending_on, explanation) = explain::pending::why(state, id, &mut pending_memo);
            target.wants_nodes = settings.makes_placeholders
                && matches!(pending_on, PendingOn::Nodes | PendingOn::Reservation)
                && take_quota_for_placeholders(state, state.job(id), &mut placeholders);
            explanation
        } else if target.clear {
            explain::size::why(state, settings, id, &mut size_memo)
        } else {
            let trainers = count(target.placement.trainers(), "trainer");
            let message = format!("gets capacity for {trainers} once the pods that are leaving it have stopped");
            (Reason::WaitingForRoom, message)
        };
        targets.insert(workload.key.uid.clone(), target);
    }

    // A victim is urgent if somebody who cannot work is waiting for its node, or for any quota or team limit.
    for pod in snapshot.pods.iter().filter(|_| is_limit_awaited || !awaited.is_empty()) {
        let Some(target) = pod.owner().and_then(|job| targets.get_mut(&job.uid)) else { continue };
        let node = || pod.node.as_ref().and_then(|node| state.node_id(node));
        let is_in_the_way = || is_limit_awaited || node().is_some_and(|node| awaited.contains(&node));
        target.is_urgent |= target.victims.contains(&pod.uid) && is_in_the_way();
    }
    targets
}

/// Returns the counters on which the job's missing pods do not fit beside what is there now. If none, they are assumed.
fn take_free_capacity(state: &mut ClusterState, job: JobId, pods: &[PlannedPod]) -> Vec<CounterId> {
    let missing = pods.iter().filter(|pod| pod.member.is_none_or(|member| member.pod.is_none()));
    let needed = sum(missing.flat_map(|pod| state.job(job).pod_sets[pod.pod_set].class.charges(pod.node)));
    let is_short = |counter: &CounterId| state.ledger().counter(*counter).left_by(Usage::Present) < needed[counter];
    let lacking: Vec<_> = needed.keys().copied().filter(is_short).collect();
    if lacking.is_empty() {
        state.assume(needed);
    }
    lacking
}

/// Placeholders count against quotas, so they get only what nobody's real pods need.
fn take_quota_for_placeholders(state: &ClusterState, job: &JobInfo, taken: &mut HashMap<LimitId, i128>) -> bool {
    let limits = job.pod_sets.iter().flat_map(|pods| pods.class.limits.iter().map(|charge| (charge, pods.min)));
    let needed = sum(limits.map(|((limit, amount), pods)| (*limit, amount * i128::from(pods))));
    let fits =
        needed.iter().all(|(id, amount)| taken.get(id).unwrap_or(&0) + amount <= state.ledger().of_limit(*id).free());
    needed.into_iter().filter(|_| fits).for_each(|(limit, amount)| *taken.entry(limit).or_default() += amount);
    fits
}

fn sum<K: Ord>(charges: impl Iterator<Item = (K, i128)>) -> BTreeMap<K, i128> {
    let mut sums = BTreeMap::new();
    charges.for_each(|(key, amount)| *sums.entry(key).or_default() += amount);
    sums
}
