//! Turns a snapshot into a state, and counts every pod as the scheduler would.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use foldhash::{HashMap, HashSet};

use super::{
    ClusterState, CounterId, FreeCapacityIndex, IdVec, JobId, Ledger, Namespaces, NodeId, Occupancy, PodClasses, Pool,
    Subject, Tags, Topology, Usage, VictimIndex, build_jobs::add_jobs, members::assign_members,
};
use crate::{
    autoscaler::{
        max_load::MaxLoad,
        snapshot::{Member, Snapshot},
        type_speeds::TypeSpeeds,
    },
    model::{HOSTNAME, Node, PODS, ResourceName, Term, Uid, gpu_type_in},
};

pub fn from_snapshot<'a>(
    snapshot: &'a Snapshot,
    max_load: &MaxLoad,
    growth_nodes: Option<&Term>,
    topology_labels: &'a [String],
    speeds: &TypeSpeeds,
) -> ClusterState<'a> {
    let nodes: Vec<&Node> = snapshot.nodes.iter().map(|node| &**node).collect();
    let mut levels = snapshot.jobs.iter().flat_map(|job| [&job.topology.required, &job.topology.preferred]).flatten();
    let (topology, nodes) = Topology::new(&nodes, topology_labels, levels.any(|level| level == HOSTNAME));
    let mut ledger = Ledger::new(&nodes, counted_resources(snapshot).into_iter().collect());
    let namespaces = Namespaces::new(&snapshot.quotas, &snapshot.teams, &topology, &mut ledger);
    let mut state = ClusterState {
        now: snapshot.now,
        jobs: IdVec::default(),
        classes: PodClasses::new(nodes.clone()),
        pools: IdVec::default(),
        pools_of_node: nodes.iter().map(|_| Vec::new()).collect(),
        free_capacity: FreeCapacityIndex::default(),
        victims: VictimIndex {
            by_team: namespaces.teams().iter().map(|_| BTreeMap::new()).collect(),
            nodes: BTreeMap::new(),
            in_domain: topology.domains().iter().map(|_| 0).collect(),
            jobs_on: nodes.iter().map(|_| BTreeSet::new()).collect(),
            freeable: Default::default(),
        },
        occupancy: Occupancy::default(),
        tags: tags(snapshot),
        filled_nodes: Vec::new(),
        reservation: None,
        moves: Vec::new(),
        counts_only: false,
        node_ids: nodes.entries().map(|(id, node)| (&*node.name, id)).collect(),
        nodes,
        topology,
        ledger,
        namespaces,
    };
    count_pods(&mut state, snapshot);
    state.free_capacity = FreeCapacityIndex::new(&state.ledger);
    add_jobs(&mut state, snapshot, growth_nodes, speeds);
    form_pools(&mut state, max_load);
    assign_members(&mut state);
    state
}

/// The resources that anything to be placed asks for, and that a node has or a team is limited in.
///
/// Each costs a counter on every node, and a tenant can make up any number of names.
fn counted_resources(snapshot: &Snapshot) -> BTreeSet<ResourceName> {
    let of_nodes = snapshot.nodes.iter().flat_map(|node| node.allocatable.iter()).map(|(name, _)| name);
    let of_teams = snapshot.teams.iter().flat_map(|team| &team.limits).map(|(name, _)| name);
    let known: HashSet<&ResourceName> = of_nodes.chain(of_teams).collect();
    let of_jobs =
        snapshot.jobs.iter().flat_map(|job| job.support.iter().map(|pods| &pods.requirements).chain([&job.trainer]));
    let of_pods = snapshot.pods.iter().filter(|pod| pod.unschedulable.is_some()).map(|pod| &pod.requirements);
    let requested = of_jobs.chain(of_pods).flat_map(|requirements| requirements.requests.iter()).map(|(name, _)| name);
    let counted = requested.collect::<HashSet<_>>().into_iter().filter(|name| known.contains(name));
    let gpu_types = snapshot.teams.iter().flat_map(|team| team.resources()).filter(|name| gpu_type_in(name).is_some());
    // Every job needs a main resource, even on a cluster without nodes.
    counted.chain(gpu_types).cloned().chain([PODS.into()]).collect()
}

fn tags(snapshot: &Snapshot) -> Tags<'_> {
    let of_jobs = snapshot.jobs.iter().flat_map(|job| {
        let roles = job.support.iter().map(|pods| (&pods.labels, &pods.requirements));
        let namespace = &job.key.namespace;
        roles.chain([(&job.labels, &job.trainer)]).map(|(labels, requirements)| Subject {
            namespace,
            labels,
            requirements,
        })
    });
    let pods = || snapshot.pods.iter().map(|pod| &**pod).filter(|pod| !pod.ended);
    let unschedulable = pods().filter(|pod| pod.unschedulable.is_some());
    Tags::new(
        of_jobs.chain(unschedulable.map(Subject::from)),
        pods().filter(|pod| pod.node.is_some()).map(Subject::from),
    )
}

/// Counts what every pod uses now, and plans for those that stay and are not members. Members are assigned later.
fn count_pods<'a>(state: &mut ClusterState<'a>, snapshot: &'a Snapshot) {
    let ClusterState { node_ids: nodes, ledger, namespaces, occupancy, tags, filled_nodes, .. } = state;
    let members = snapshot.jobs.iter().flat_map(|job| &job.members);
    let members: HashMap<&Uid, &Member> =
        members.filter_map(|member| Some((&member.pod.as_ref()?.uid, member))).collect();
    // The caches give pods that are alike one copy of their requirements.
    let mut known_amounts = HashMap::default();
    for pod in snapshot.pods.iter().filter(|pod| !pod.ended) {
        let (member, is_foreign) = (members.get(&pod.uid), pod.owner().is_none());
        let dismissed =
            pod.owner().is_some_and(|owner| !snapshot.untouchable.contains(&owner.uid)) && !pod.is_transfer();
        let stays = member.is_none() && (pod.is_overdue(snapshot.now) || (pod.deletion.is_none() && !dismissed));
        let is_filler = is_foreign && pod.requirements.is_filler() && pod.node.is_some() && pod.deletion.is_none();
        let usages = [
            (Usage::Present, true),
            (Usage::Planned, stays),
            (Usage::Permanent, stays && !is_filler && (!pod.requirements.runs_to_completion || pod.deletion.is_some())),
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
        let amounts = match Arc::strong_count(&pod.requirements) {
            1 => &ledger.amounts(&pod.requirements),
            _ => &*known_amounts
                .entry(Arc::as_ptr(&pod.requirements))
                .or_insert_with(|| ledger.amounts(&pod.requirements)),
        };
        for (limit, amount) in namespaces.team_charges(&pod.namespace, amounts) {
            count(ledger, CounterId::Limit(limit), amount);
        }
        for (limit, nodes) in namespaces.type_limits(&pod.namespace, &pod.requirements) {
            if nodes.contains(&node) {
                count(ledger, CounterId::Limit(limit), pod.requirements.requests.accelerators().into());
            }
        }
        amounts.iter().for_each(|(resource, amount)| count(ledger, CounterId::Node(node, *resource), *amount));
        let tags = tags.of((&**pod).into());
        usages.iter().filter(|(_, applies)| *applies).for_each(|(usage, _)| occupancy.count(&tags, node, *usage, 1));
        if is_filler {
            amounts.iter().for_each(|(r, amount)| ledger.charge(CounterId::Node(node, *r), Usage::Filler, *amount));
            filled_nodes.push(node);
        }
    }
    filled_nodes.sort();
    filled_nodes.dedup();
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
