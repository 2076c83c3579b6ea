//! Lays a snapshot out on a board: counts every pod as the scheduler would, and seats each job's members.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    rc::Rc,
    sync::Arc,
};

use super::{
    Member, Settings, Snapshot, Workload,
    board::{Board, Entry, Group, JobId, Meter, MeterId, NodeId, Pool},
    demand::{Demand, Demands, amounts, quota_charges},
    teams::Teams,
    vacancies::Vacancies,
};
use crate::model::{Pod, TRAINER, Uid};

pub fn lay_out<'a>(snapshot: &'a Snapshot, settings: &'a Settings) -> Board<'a> {
    let mut board = empty_board(snapshot, settings);
    let mut jobs: Vec<&Workload> = snapshot.jobs.iter().collect();
    jobs.sort_by_key(|job| (Reverse(job.trainer.priority), job.waiting_since, &job.key));
    let (mut demands, mut narrowed) = (Demands::default(), Narrowed::new());
    let has_spot = board.nodes.iter().any(|node| node.is_spot);
    board.jobs = jobs.into_iter().map(|job| entry(&board, &mut demands, &mut narrowed, has_spot, job)).collect();
    let nodes: NodeIds = board.nodes.iter().enumerate().map(|(id, node)| (&*node.name, id)).collect();
    count_pods(&mut board, snapshot, &nodes);
    (0..board.nodes.len()).for_each(|node| board.note_change(node));
    form_pools(&mut board, settings);
    seat_members(&mut board, &nodes);
    board
}

type NodeIds<'a> = HashMap<&'a str, NodeId>;
/// For each demand, its forms for growth and for a group's first trainer.
type Narrowed = HashMap<*const Demand, (Rc<Demand>, Rc<Demand>)>;

fn empty_board<'a>(snapshot: &'a Snapshot, settings: &'a Settings) -> Board<'a> {
    let mut nodes: Vec<_> = snapshot.nodes.iter().map(|node| &**node).collect();
    nodes.sort_by_key(|node| &node.name);
    let of_jobs =
        snapshot.jobs.iter().flat_map(|job| job.support.iter().map(|part| &part.requirements).chain([&job.trainer]));
    let of_waiters = snapshot.pods.iter().filter(|pod| pod.unschedulable.is_some()).map(|pod| &pod.requirements);
    let resources: BTreeSet<_> =
        of_jobs.chain(of_waiters).flat_map(|requirements| requirements.requests.iter()).map(|(name, _)| name).collect();

    let meter = |capacity: i64| Meter { capacity: capacity.into(), ..Meter::default() };
    let mut meters: Vec<_> =
        nodes.iter().flat_map(|node| resources.iter().map(|name| meter(node.allocatable.get(name)))).collect();
    let mut sorted: Vec<_> = snapshot.quotas.iter().collect();
    sorted.sort_by_key(|quota| (&quota.namespace, &quota.name));
    let mut quotas: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for quota in sorted {
        quotas.entry(&*quota.namespace).or_default().push((&**quota, meters.len()));
        meters.extend(quota.caps().map(|(_, cap)| meter(*cap)));
    }
    let resources: Vec<_> = resources.into_iter().cloned().collect();
    let total = |resource: usize| (0..nodes.len()).map(|node| meters[node * resources.len() + resource].capacity).sum();
    let totals = (0..resources.len()).map(total).collect();
    let mut first_with = HashMap::new();
    let models =
        nodes.iter().enumerate().map(|(id, node)| *first_with.entry(&node.allocatable).or_insert(id)).collect();
    let teams = Teams::new(&snapshot.teams, &resources, &mut meters);
    Board {
        now: snapshot.now,
        settings,
        models,
        resources,
        totals,
        shrinkable: vec![BTreeMap::new(); teams.all.len()],
        teams,
        yielding_nodes: BTreeMap::new(),
        vacancies: Vacancies::default(),
        meters,
        quotas,
        pools: Vec::new(),
        pools_of_node: vec![Vec::new(); nodes.len()],
        tenants: vec![BTreeSet::new(); nodes.len()],
        jobs: Vec::new(),
        reserved_since: None,
        log: Vec::new(),
        is_blind: false,
        nodes,
    }
}

fn entry<'a>(
    board: &Board,
    demands: &mut Demands<'a>,
    narrowed: &mut Narrowed,
    has_spot: bool,
    job: &'a Workload,
) -> Entry<'a> {
    let mut group = |role: Arc<str>, requirements, needed| Group {
        role,
        demand: demands.of(board, requirements, Some(&job.key.namespace)),
        needed,
        size: 0,
        seats: BTreeMap::new(),
        members: BTreeMap::new(),
    };
    let mut groups = vec![group(TRAINER.into(), &job.trainer, job.sizes.min())];
    groups
        .extend(job.support.iter().map(|part| group(part.role.clone(), &part.requirements, part.indexes.len() as u32)));
    let avoided = job.backoff.iter().flat_map(|setback| &setback.avoid_nodes).filter_map(|name| board.node_id(name));
    let trainer = &groups[0].demand;
    let (growth, steady) = narrowed.entry(Rc::as_ptr(trainer)).or_insert_with(|| {
        let selector = board.settings.growth_nodes.as_ref();
        (
            selector.map_or(trainer.clone(), |term| trainer.only_on(board, |node| term.matches(node))),
            if has_spot { trainer.only_on(board, |node| !node.is_spot) } else { trainer.clone() },
        )
    });
    let plateau = job.outlook.plateau().map(|(size, _)| size);
    Entry {
        job,
        pool: 0,
        team: board.teams.of(&job.key.namespace),
        currency: board.currency(trainer),
        growth: growth.clone(),
        steady: Some(steady.clone()).filter(|steady| job.is_group && !Rc::ptr_eq(steady, trainer)),
        useful: plateau.or(job.outlook.reach(&job.sizes, trainer.per_node)).unwrap_or(u32::MAX).max(job.sizes.min()),
        goal: None,
        avoided: avoided.collect(),
        closed: Vec::new(),
        lost_room: false,
        lost_to_quota: None,
        moves: 0,
        regrow_cap: None,
        groups,
    }
}

fn form_pools(board: &mut Board, settings: &Settings) {
    let mut by_class: BTreeMap<usize, Vec<JobId>> = BTreeMap::new();
    for (id, entry) in board.jobs.iter().enumerate() {
        by_class.entry(entry.trainers().demand.class).or_default().push(id);
    }
    let mut sharing: BTreeMap<Rc<[NodeId]>, Vec<JobId>> = BTreeMap::new();
    for jobs in by_class.into_values() {
        sharing.entry(board.jobs[jobs[0]].trainers().demand.nodes.clone()).or_default().extend(jobs);
    }
    let resources = 0..board.resources.len();
    for (nodes, jobs) in sharing {
        let sum = |amount: fn(&Meter) -> i128| -> Vec<i128> {
            resources
                .clone()
                .map(|resource| nodes.iter().map(|node| amount(board.meter(*node, resource))).sum())
                .collect()
        };
        let (total, load) = (sum(|meter| meter.capacity), sum(|meter| meter.booked));
        // One ceiling serves all of the pool's jobs, or one would grow to where another must shrink.
        let smallest_trainer = |resource| {
            let elastic = jobs.iter().map(|job| &board.jobs[*job]).filter(|entry| entry.job.sizes.is_elastic());
            elastic
                .map(|entry| entry.trainers().demand.amount(resource))
                .filter(|amount| *amount > 0)
                .min()
                .unwrap_or(0)
        };
        let ceiling =
            resources.clone().map(|r| settings.max_load.ceiling(&board.resources[r], total[r], smallest_trainer(r)));
        let (ceiling, none) = (ceiling.collect(), vec![0; resources.len()]);
        nodes.iter().for_each(|node| board.pools_of_node[*node].push(board.pools.len()));
        jobs.iter().for_each(|job| board.jobs[*job].pool = board.pools.len());
        board.pools.push(Pool { nodes, total, ceiling, load, held: none, shrinkable: vec![0; resources.len()] });
    }
}

/// Counts what every pod uses now, and books those that stay and are not members. Members are booked by seating them.
fn count_pods(board: &mut Board, snapshot: &Snapshot, nodes: &NodeIds) {
    let members = snapshot.jobs.iter().flat_map(|job| &job.members);
    let members: HashMap<&Uid, &Member> =
        members.filter_map(|member| Some((&member.pod.as_ref()?.uid, member))).collect();
    for pod in snapshot.pods.iter().filter(|pod| !pod.ended) {
        let member = members.get(&pod.uid);
        let dismissed =
            pod.owner().is_some_and(|owner| !snapshot.untouchable.contains(&owner.uid)) && !pod.is_transfer();
        let booked = member.is_none() && (pod.is_overdue(board.now) || (pod.deletion.is_none() && !dismissed));
        let permanent = booked && (!pod.requirements.runs_to_completion || pod.deletion.is_some());
        let count = |meter: &mut Meter, amount: i128| {
            meter.present += amount;
            meter.booked += if booked { amount } else { 0 };
            meter.permanent += if permanent { amount } else { 0 };
        };
        for (meter, amount) in quota_charges(board, &pod.namespace, &pod.requirements) {
            count(&mut board.meters[meter], amount);
        }
        let place = pod.node.as_ref().or(member.map(|member| &member.node)).or_else(|| heading_for(pod));
        let Some(&node) = place.filter(|_| !pod.is_placeholder).and_then(|name| nodes.get(&**name)) else { continue };
        let amounts = amounts(board, &pod.requirements);
        for (meter, amount) in board.team_charges(&pod.namespace, &amounts) {
            count(&mut board.meters[meter], amount);
        }
        for (resource, amount) in amounts {
            let meter = board.meter_id(node, resource);
            let meter = &mut board.meters[meter];
            count(meter, amount);
            if pod.owner().is_none() {
                meter.foreign += amount;
                meter.foreign_leaving += if booked { 0 } else { amount };
            }
        }
    }
}

fn heading_for(pod: &Pod) -> Option<&Arc<str>> {
    pod.nominated.as_ref().or_else(|| pod.membership.as_ref()?.pin.as_ref())
}

/// Bound pods are facts. The other members keep their place only if it is still there for them.
fn seat_members(board: &mut Board, nodes: &NodeIds) {
    let mut members: Vec<(JobId, &Member)> =
        board.jobs.iter().enumerate().flat_map(|(id, entry)| entry.job.members.iter().map(move |m| (id, m))).collect();
    members.sort_by_key(|(job, member)| {
        (
            !member.is_working(),
            !member.is_bound(),
            member.pod.is_none(),
            !board.jobs[*job].job.started,
            *job,
            &member.slot,
        )
    });
    let wanted: HashSet<(JobId, &str, u32)> = (board.jobs.iter().enumerate())
        .flat_map(|(id, entry)| entry.job.support.iter().map(move |part| (id, part)))
        .flat_map(|(id, part)| part.indexes.iter().map(move |index| (id, &*part.role, *index)))
        .collect();
    for (job, member) in members {
        let entry = &board.jobs[job];
        let wanted = member.slot.is_trainer() || wanted.contains(&(job, &member.slot.role, member.slot.index));
        let Some(group) = entry.groups.iter().position(|group| wanted && group.role == member.slot.role) else {
            continue;
        };
        let demand = entry.groups[group].demand.clone();
        let still_there = |node: &NodeId| {
            let fits = |(meter, amount): (MeterId, i128)| {
                let admitted = member.pod.is_some() && meter >= board.meter_id(board.nodes.len(), 0);
                admitted || board.meters[meter].booked + amount <= board.meters[meter].capacity
            };
            demand.nodes.binary_search(node).is_ok()
                && !entry.avoided.contains(node)
                && board.charges(&demand, *node).all(fits)
        };
        let stays = |node: &NodeId| (member.is_bound() && !board.nodes[*node].is_leaving) || still_there(node);
        let Some(node) = nodes.get(&*member.node).copied().filter(stays) else {
            let is_spent = |(meter, amount): &&(MeterId, i128)| {
                board.meters[*meter].booked + amount > board.meters[*meter].capacity
            };
            let quota = demand.quotas.iter().find(is_spent).filter(|_| member.pod.is_none()).map(|(meter, _)| *meter);
            let entry = &mut board.jobs[job];
            (entry.lost_room, entry.lost_to_quota) = (true, entry.lost_to_quota.or(quota));
            continue;
        };
        let is_closed = demand.nodes.binary_search(&node).is_err() || entry.avoided.contains(&node);
        if is_closed
            && entry.job.is_group
            && member.slot.is_trainer()
            && member.is_working()
            && !entry.closed.contains(&node)
        {
            board.jobs[job].closed.push(node);
        }
        board.shift(job, group, node, 1);
        board.jobs[job].groups[group].members.entry(node).or_default().push(member);
        // A pod can be larger than today's dry run says, if admission has changed since it was made.
        if let Some(pod) = member.pod.as_ref().filter(|pod| pod.requirements.requests != demand.requirements.requests) {
            let mut excess = amounts(board, &pod.requirements);
            excess.iter_mut().for_each(|(resource, amount)| *amount = (*amount - demand.amount(*resource)).max(0));
            board.book(node, &excess, 1);
        }
    }
}
