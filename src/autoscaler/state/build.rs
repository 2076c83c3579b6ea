//! Turns a snapshot into a state: counts every pod as the scheduler would, and assigns each job's members.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    rc::Rc,
    sync::Arc,
};

use super::{
    ClusterState, CounterId, FreeCapacityIndex, IdVec, JobId, JobInfo, Ledger, LimitId, Namespaces, NodeId, PodClasses,
    PodSetId, PodSetState, Pool, PoolId, TRAINERS, Usage, VictimIndex, ids::Id, suspects,
};
use crate::{
    autoscaler::{
        max_load::MaxLoad,
        snapshot::{Member, Snapshot},
    },
    model::{Node, PODS, ResourceName, TRAINER, Term, Uid},
};

type NodeIds<'a> = HashMap<&'a str, NodeId>;

pub fn from_snapshot<'a>(snapshot: &'a Snapshot, max_load: &MaxLoad, growth_nodes: Option<&Term>) -> ClusterState<'a> {
    let mut nodes: Vec<&Node> = snapshot.nodes.iter().map(|node| &**node).collect();
    nodes.sort_by_key(|node| &node.name);
    let nodes: IdVec<NodeId, _> = nodes.into_iter().collect();
    let node_ids: NodeIds = nodes.entries().map(|(id, node)| (&*node.name, id)).collect();
    let mut ledger = Ledger::new(&nodes, counted_resources(snapshot).into_iter().collect());
    let namespaces = Namespaces::new(&snapshot.quotas, &snapshot.teams, &mut ledger);
    count_pods(&mut ledger, &namespaces, snapshot, &node_ids);
    let mut state = ClusterState {
        now: snapshot.now,
        jobs: IdVec::default(),
        classes: PodClasses::new(nodes.clone()),
        pools: IdVec::default(),
        pools_of_node: nodes.iter().map(|_| Vec::new()).collect(),
        free_capacity: FreeCapacityIndex::new(&ledger),
        victims: VictimIndex {
            by_team: namespaces.teams().iter().map(|_| BTreeMap::new()).collect(),
            nodes: BTreeMap::new(),
            jobs_on: nodes.iter().map(|_| BTreeSet::new()).collect(),
        },
        reservation: None,
        moves: Vec::new(),
        counts_only: false,
        nodes,
        ledger,
        namespaces,
    };
    add_jobs(&mut state, snapshot, growth_nodes);
    form_pools(&mut state, max_load);
    assign_members(&mut state, &node_ids);
    state
}

/// The resources that anything to be placed asks for, and that a node has or a team is limited in.
///
/// Each costs a counter on every node, and a tenant can make up any number of names.
fn counted_resources(snapshot: &Snapshot) -> BTreeSet<ResourceName> {
    let of_nodes = snapshot.nodes.iter().flat_map(|node| node.allocatable.iter()).map(|(name, _)| name);
    let of_teams = snapshot.teams.iter().flat_map(|team| &team.limits).map(|(name, _)| name);
    let known: BTreeSet<&ResourceName> = of_nodes.chain(of_teams).collect();
    let of_jobs =
        snapshot.jobs.iter().flat_map(|job| job.support.iter().map(|pods| &pods.requirements).chain([&job.trainer]));
    let of_pods = snapshot.pods.iter().filter(|pod| pod.unschedulable.is_some()).map(|pod| &pod.requirements);
    let requested = of_jobs.chain(of_pods).flat_map(|requirements| requirements.requests.iter()).map(|(name, _)| name);
    let counted: BTreeSet<_> = requested.filter(|name| known.contains(name)).collect();
    // Every job needs a main resource, even on a cluster without nodes.
    counted.into_iter().cloned().chain([PODS.into()]).collect()
}

/// Counts what every pod uses now, and plans for those that stay and are not members. Members are assigned later.
fn count_pods(ledger: &mut Ledger, namespaces: &Namespaces, snapshot: &Snapshot, nodes: &NodeIds) {
    let members = snapshot.jobs.iter().flat_map(|job| &job.members);
    let members: HashMap<&Uid, &Member> =
        members.filter_map(|member| Some((&member.pod.as_ref()?.uid, member))).collect();
    for pod in snapshot.pods.iter().filter(|pod| !pod.ended) {
        let (member, is_foreign) = (members.get(&pod.uid), pod.owner().is_none());
        let dismissed =
            pod.owner().is_some_and(|owner| !snapshot.untouchable.contains(&owner.uid)) && !pod.is_transfer();
        let stays = member.is_none() && (pod.is_overdue(snapshot.now) || (pod.deletion.is_none() && !dismissed));
        let usages = [
            (Usage::Present, true),
            (Usage::Planned, stays),
            (Usage::Permanent, stays && (!pod.requirements.runs_to_completion || pod.deletion.is_some())),
            (Usage::Foreign, is_foreign),
            (Usage::ForeignLeaving, is_foreign && !stays),
        ];
        let count = |ledger: &mut Ledger, counter, amount| {
            usages.iter().filter(|(_, applies)| *applies).for_each(|(usage, _)| ledger.charge(counter, *usage, amount));
        };
        for (limit, amount) in namespaces.quota_charges(&pod.namespace, &pod.requirements) {
            count(ledger, CounterId::Limit(limit), amount);
        }
        let heading_for = || pod.nominated.as_ref().or_else(|| pod.membership.as_ref()?.pin.as_ref());
        let place = pod.node.as_ref().or(member.map(|member| &member.node)).or_else(heading_for);
        let Some(&node) = place.filter(|_| !pod.is_placeholder).and_then(|name| nodes.get(&**name)) else { continue };
        let amounts = ledger.amounts(&pod.requirements);
        for (limit, amount) in namespaces.team_charges(&pod.namespace, &amounts) {
            count(ledger, CounterId::Limit(limit), amount);
        }
        amounts.iter().for_each(|(resource, amount)| count(ledger, CounterId::Node(node, *resource), *amount));
    }
}

fn add_jobs<'a>(state: &mut ClusterState<'a>, snapshot: &'a Snapshot, growth_nodes: Option<&Term>) {
    let mut workloads: Vec<_> = snapshot.jobs.iter().collect();
    workloads.sort_by_key(|job| (Reverse(job.trainer.priority), job.waiting_since, &job.key));
    let (has_spot, mut narrowed) = (state.nodes.iter().any(|node| node.is_spot), HashMap::new());
    let mut avoided_ids = HashMap::new();
    for workload in workloads {
        let (namespace, sizes, outlook) = (&workload.key.namespace, &workload.sizes, &workload.outlook);
        let mut pod_set = |role: Arc<str>, requirements, indexes, min| {
            let class = state.class_of(requirements);
            let quotas = state.namespaces.quota_charges(namespace, requirements);
            let limits = quotas.chain(state.namespaces.team_charges(namespace, &class.amounts)).collect();
            let class = state.classes.with_limits(&class, limits);
            PodSetState { role, class, indexes, min, size: 0, assigned: BTreeMap::new(), members: BTreeMap::new() }
        };
        let mut pod_sets = IdVec::from_iter([pod_set(TRAINER.into(), &workload.trainer, &[], sizes.min())]);
        for pods in &workload.support {
            pod_sets.push(pod_set(pods.role.clone(), &pods.requirements, &pods.indexes, pods.indexes.len() as u32));
        }
        let trainer = &pod_sets[TRAINERS].class;
        let (growth, non_spot) = narrowed.entry(trainer.id).or_insert_with(|| {
            let growth = growth_nodes.map(|term| state.class_only_on(trainer, |node| term.matches(node)));
            let non_spot = has_spot.then(|| state.class_only_on(trainer, |node| !node.is_spot));
            (growth.unwrap_or(trainer.clone()), non_spot.filter(|class| class.id != trainer.id))
        });
        let useful_size = outlook.plateau().map(|(size, _)| size).or(outlook.reach(sizes, trainer.per_node));
        let avoided = workload.backoff.iter().flat_map(|backoff| &backoff.avoid_nodes);
        let mut avoided: BTreeSet<_> = avoided.filter_map(|name| state.node_id(name)).collect();
        avoided.extend(suspects::to_avoid(state, workload, &pod_sets));
        let avoided_id = *avoided_ids.entry(avoided.clone()).or_insert(state.jobs.len());
        state.jobs.push(JobInfo {
            id: JobId::new(state.jobs.len()),
            workload,
            pool: PoolId::default(),
            team: state.namespaces.team_of(namespace),
            main_resource: state.namespaces.main_resource(&state.ledger, &trainer.amounts),
            growth_class: growth.clone(),
            non_spot_class: non_spot.clone().filter(|_| workload.is_group),
            useful_size: useful_size.unwrap_or(u32::MAX).max(sizes.min()),
            avoided,
            avoided_id,
            unschedulable_nodes: Vec::new(),
            lost_capacity: false,
            lost_to_limit: None,
            regrow_cap: None,
            moves: 0,
            pod_sets,
        });
    }
}

fn form_pools(state: &mut ClusterState, max_load: &MaxLoad) {
    // Lists of nodes are slow to compare, so jobs are first gathered by class.
    let mut by_class: BTreeMap<_, Vec<JobId>> = BTreeMap::new();
    state.jobs.iter().for_each(|job| by_class.entry(job.trainers().class.base).or_default().push(job.id));
    let mut by_nodes: BTreeMap<Rc<[NodeId]>, Vec<JobId>> = BTreeMap::new();
    for jobs in by_class.into_values() {
        by_nodes.entry(state.jobs[jobs[0]].trainers().class.nodes.clone()).or_default().extend(jobs);
    }
    for (nodes, ids) in by_nodes {
        let jobs: Vec<_> = ids.iter().map(|job| &state.jobs[*job]).collect();
        let pool = state.pools.push(Pool::new(nodes.clone(), &jobs, &state.ledger, max_load));
        nodes.iter().for_each(|node| state.pools_of_node[*node].push(pool));
        ids.iter().for_each(|job| state.jobs[*job].pool = pool);
    }
}

/// The members with the most to lose go first.
fn assign_members(state: &mut ClusterState, nodes: &NodeIds) {
    let (mut members, mut unfinished) = (Vec::new(), HashSet::new());
    for &JobInfo { id, workload, .. } in state.jobs.iter() {
        members.extend(workload.members.iter().map(|member| (id, workload.started, member)));
        for pods in &workload.support {
            unfinished.extend(pods.indexes.iter().map(|index| (id, &pods.role, *index)));
        }
    }
    members.sort_by_key(|&(job, started, member)| {
        (!member.is_working(), !member.is_bound(), member.pod.is_none(), !started, job, &member.slot)
    });
    for (job, _, member) in members {
        let slot = &member.slot;
        let is_wanted = slot.is_trainer() || unfinished.contains(&(job, &slot.role, slot.index));
        let pod_sets = &state.jobs[job].pod_sets;
        if let Some(pod_set) = pod_sets.ids().find(|id| is_wanted && pod_sets[*id].role == slot.role) {
            assign_member(state, job, pod_set, member, nodes);
        }
    }
}

/// A bound pod is a fact. Any other member keeps its place only if that is still there for it.
fn assign_member<'a>(state: &mut ClusterState<'a>, id: JobId, pod_set: PodSetId, member: &'a Member, nodes: &NodeIds) {
    let (job, ledger) = (&mut state.jobs[id], &state.ledger);
    let class = job.pod_sets[pod_set].class.clone();
    // A pod that exists has passed its quotas.
    let is_spent =
        |(limit, amount): &&(LimitId, i128)| member.pod.is_none() && ledger.of_limit(*limit).free() < *amount;
    let spent_limit = class.limits.iter().find(is_spent).map(|(limit, _)| *limit);
    let is_schedulable = |node: NodeId| class.can_use(node) && !job.avoided.contains(&node);
    let stays = |node: &NodeId| {
        let fits = || class.amounts.iter().all(|(resource, amount)| ledger.on_node(*node, *resource).free() >= *amount);
        // Between attempts a trainer leaves a cordoned node, as it would if its pod were replaced.
        let is_free_to_leave = member.on_standby && member.survives_restarts && !is_schedulable(*node);
        (member.is_bound() && !state.nodes[*node].is_leaving && !is_free_to_leave)
            || (spent_limit.is_none() && is_schedulable(*node) && fits())
    };
    let Some(node) = nodes.get(&*member.node).copied().filter(stays) else {
        (job.lost_capacity, job.lost_to_limit) = (true, job.lost_to_limit.or(spent_limit));
        return;
    };
    let is_in_group = job.workload.is_group && member.slot.is_trainer() && member.is_working();
    if is_in_group && !is_schedulable(node) && !job.unschedulable_nodes.contains(&node) {
        job.unschedulable_nodes.push(node);
    }
    job.pod_sets[pod_set].members.entry(node).or_default().push(member);
    state.shift(id, pod_set, node, 1);
    // A pod can be larger than today's dry run says, if admission has changed since it was made.
    if let Some(pod) = member.pod.as_ref().filter(|pod| pod.requirements.requests != class.requirements.requests) {
        let mut excess = state.ledger.amounts(&pod.requirements);
        excess.iter_mut().for_each(|(resource, amount)| *amount = (*amount - class.amount(*resource)).max(0));
        state.charge_node(node, &excess, 1);
    }
}
