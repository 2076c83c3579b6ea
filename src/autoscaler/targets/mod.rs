//! Turns the finished state into a target for each job: its pods, its victims, whether it can go ahead now, and why.

mod nodes;
mod slots;
mod turns;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    rc::Rc,
};

use slots::PlannedPod;
pub use turns::{TurnMemory, Turns};

use super::{
    explain::{self, pending::PendingOn},
    settings::Settings,
    snapshot::Snapshot,
    state::{ClusterState, Counter, CounterId, JobId, JobInfo, LimitId, NodeId, PodClass, Usage},
};
use crate::model::{Reason, Target, Uid, count};

type Targets = BTreeMap<Uid, Target>;
type NodeSet = HashSet<NodeId>;

/// `awaited` has the nodes on which other people's pods wait for pods to leave.
pub fn build(
    state: &mut ClusterState,
    snapshot: &Snapshot,
    settings: &Settings,
    mut awaited: NodeSet,
    giving_up: &BTreeSet<JobId>,
    turns: &mut Turns,
) -> Targets {
    let mut first_losses = HashMap::new();
    for loss in state.moves().iter().filter(|each| each.is_removal) {
        first_losses.entry(loss.job).or_insert(loss.cause);
    }
    // Jobs that are already admitted get the free capacity before those that are about to start.
    let mut jobs: Vec<JobId> = state.jobs().ids().collect();
    // Of those that take turns, the ones that the scheduler has often refused go last.
    let refusals = |job: &JobInfo| if turns::needs_turn(job) { job.workload.refusals } else { 0 };
    jobs.sort_by_key(|job| (!state.job(*job).workload.started, refusals(state.job(*job))));

    let (mut targets, mut is_limit_awaited) = (Targets::new(), false);
    let (mut pending_memo, mut size_memo, mut placeholders) = Default::default();
    for id in jobs {
        let (job, workload) = (state.job(id), state.job(id).workload);
        let mut pods = slots::number_pods(state, job);
        let mut target = Target {
            generation: workload.generation,
            victims: slots::choose_victims(workload, &mut pods),
            placement: pods.iter().map(|pod| (pod.slot.clone(), state.nodes()[pod.node].name.clone())).collect(),
            placed_on: nodes::placed_on(state, job),
            gpus_per_trainer: workload.trainer.requests.accelerators().try_into().unwrap_or(u32::MAX),
            unpinned: nodes::unpinned(state, job),
            smaller_gpus: nodes::smaller_gpus(state, job),
            regrow_after: job.regrow_cap.and_then(|(_, until)| until),
            gives_up_unreachable: giving_up.contains(&id),
            needs_every_node: needs_every_node(job),
            ..Target::default()
        };
        let is_unchanged = target.placement.len() == workload.members.len()
            && workload.members.iter().all(|member| target.placement.get(&member.slot) == Some(&member.node));
        let (first_loss, earlier) = (first_losses.get(&id).copied(), workload.change.clone());
        let change = (!is_unchanged)
            .then(|| explain::resize::why(state, &settings.max_load, job, &target.placed_on, first_loss));
        // A pure addition to a target that is not carried out yet does not change why it was issued.
        target.change = if first_loss.is_some() || job.lost_capacity { change.or(earlier) } else { earlier.or(change) };

        let lacking = take_free_capacity(state, id, &pods);
        let makes_pods = lacking.is_empty() && pods.iter().any(PlannedPod::is_missing);
        let ahead = makes_pods.then(|| turns.take(state, id)).flatten();
        target.clear = lacking.is_empty() && ahead.is_none();
        for lack in lacking.into_iter().filter(|_| !workload.is_training) {
            match lack {
                Lack::Node(node) => awaited.extend([node]),
                Lack::Limit => is_limit_awaited = true,
            }
        }
        (target.reason, target.message) = if pods.is_empty() {
            let (pending_on, explanation) = explain::pending::why(state, id, &mut pending_memo);
            target.wants_nodes = settings.makes_placeholders
                && matches!(pending_on, PendingOn::Nodes | PendingOn::Reservation)
                && take_quota_for_placeholders(state, state.job(id), &mut placeholders);
            explanation
        } else if ahead.is_some() {
            explain::waiting_for_turn(state, state.job(id), ahead)
        } else if target.clear {
            explain::size::why(state, settings, id, &mut size_memo)
        } else {
            let trainers = count(target.placement.trainers(), "trainer");
            let message = format!("gets capacity for {trainers} once the pods that are leaving it have stopped");
            (Reason::WaitingForRoom, message)
        };
        target.message += &explain::notes::notes(state, state.job(id), &target.placed_on);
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

fn needs_every_node(job: &JobInfo) -> bool {
    let trainers = job.trainers();
    let avoided = job.avoided.iter().filter(|node| trainers.class.can_use(**node)).count();
    (trainers.class.nodes.len().saturating_sub(avoided + 1) as u64) * u64::from(trainers.class.per_node)
        < trainers.min.into()
}

enum Lack {
    Node(NodeId),
    Limit,
}

/// Returns where the job's missing pods do not fit beside what is there now. If nowhere, they are assumed.
fn take_free_capacity(state: &mut ClusterState, job: JobId, pods: &[PlannedPod]) -> Vec<Lack> {
    let missing = pods.iter().filter(|pod| pod.is_missing());
    let missing: Vec<_> = missing.map(|pod| (pod.node, state.job(job).pod_sets[pod.pod_set].class.clone())).collect();
    let needed = sum(missing.iter().flat_map(|(node, class)| class.charges(*node)));
    let free = |counter: &Counter| match state.job(job).workload.trainer.preempts_filler() {
        true => counter.free_now(),
        false => counter.left_by(Usage::Present),
    };
    let short = needed.iter().filter(|(counter, amount)| free(state.ledger().counter(**counter)) < **amount);
    let short = short.map(|(counter, _)| match counter {
        CounterId::Node(node, _) => Lack::Node(*node),
        CounterId::Limit(_) => Lack::Limit,
    });
    let clashes = |(node, class): &&(NodeId, Rc<PodClass>)| {
        !state.occupancy().still_allows(&class.neighbourhood, *node, Usage::Present)
    };
    let lacking: Vec<_> = short.chain(missing.iter().filter(clashes).map(|(node, _)| Lack::Node(*node))).collect();
    missing.iter().filter(|_| lacking.is_empty()).for_each(|(node, class)| state.assume(*node, class));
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
