//! Says why a job waits, has the size it has, or changes size.
//!
//! Messages prefer numbers that hold still, since each new message is a status write. They never name a job in
//! another namespace.

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use super::{
    Policy,
    board::{Board, Group, JobId, MeterId, Motive, TRAINERS},
    demand::Demand,
    donors::Donors,
    growth::{Step, next_step, step_up},
    room::{Obstacle, Seeker},
    waiters::{Refusal, admit, minimum_seeker},
};
use crate::model::{
    Fulfilment, Mismatch, Reason, ResizeCause, ResizeReason, SchedulingBackoff, TimeExt, count, describe_amount,
    is_device,
};

type Explanation = (Reason, String);

/// What was found out for one job and holds for its like.
#[derive(Default)]
pub struct Memo {
    waiting: HashMap<(*const Demand, u32), Explanation>,
    /// The least fulfilment at which a step was found not to be owed.
    unowed: HashMap<Step, Fulfilment>,
    obstacles: HashMap<Step, Result<(), Obstacle>>,
    /// Up to two jobs that could shrink, on each pool's nodes.
    sharers: HashMap<usize, Vec<JobId>>,
}

pub fn waiting(board: &mut Board, job: JobId, reserver: Option<JobId>, memo: &mut Memo) -> Explanation {
    let entry = &board.jobs[job];
    let kind = (Rc::as_ptr(&entry.trainers().demand), entry.job.sizes.min());
    let is_ordinary = entry.groups.len() == 1 && entry.job.backoff.is_none() && reserver != Some(job);
    if let Some(known) = memo.waiting.get(&kind).filter(|_| is_ordinary) {
        return known.clone();
    }
    let found = why_waiting(board, job, reserver);
    // That message names a job, which not every reader may know of.
    memo.waiting.extend((is_ordinary && found.0 != Reason::Reserved).then(|| (kind, found.clone())));
    found
}

fn why_waiting(board: &mut Board, job: JobId, reserver: Option<JobId>) -> Explanation {
    let entry = &board.jobs[job];
    let backoff = entry.job.backoff.as_ref();
    if let Some(impossible) =
        entry.groups.iter().filter(|group| group.needed > 0).find_map(|group| impossible(board, group))
    {
        return impossible;
    }
    if let Some(backoff) = backoff.filter(|_| entry.cap() < entry.job.sizes.min()) {
        return set_back(backoff);
    }
    let Err(refusal) = board.probe(|board| admit(board, job, false)) else {
        let trainers = count(board.jobs[job].job.sizes.min(), "trainer");
        let holder = reserver.map_or_else(|| "another job".into(), |reserver| other_job(board, job, reserver));
        return (
            Reason::Reserved,
            format!("needs {trainers}; the room is reserved for {holder}, which has waited longer"),
        );
    };
    if let Some(backoff) = backoff {
        return set_back(backoff);
    }
    let (reason, message) = no_room(board, job, refusal);
    let reserved = if reserver == Some(job) { "; room is being reserved for it as other jobs end" } else { "" };
    (reason, message + reserved)
}

fn set_back(backoff: &SchedulingBackoff) -> Explanation {
    (backoff.reason, format!("{}; trying again at {}", backoff.message, backoff.until.stamp()))
}

/// Why the group could not run even on an empty cluster, if that is so.
fn impossible(board: &Board, group: &Group) -> Option<Explanation> {
    let demand = &group.demand;
    let needed = i128::from(group.needed);
    if let Some((meter, amount)) =
        demand.quotas.iter().find(|(meter, amount)| amount * needed > board.meters[*meter].capacity)
    {
        let (reason, resource, allows) = cap_of(board, *meter);
        return Some((reason, format!("needs {}; {allows}", amount_of(resource, amount * needed))));
    }
    if demand.nodes.is_empty() {
        return Some(no_node(board, group));
    }
    if group.needed > group.most() {
        let nodes = count(demand.nodes.len(), "node");
        return Some((
            Reason::TooLarge,
            format!("needs {}, and a node each for their host ports; it can use {nodes}", pods(group)),
        ));
    }
    let most: u64 =
        demand.nodes.iter().map(|node| u64::from(board.room(&demand.amounts, *node, |meter| meter.capacity))).sum();
    (most < group.needed.into()).then(|| {
        let nodes = count(demand.nodes.len(), "node");
        (Reason::TooLarge, format!("needs {}; the {nodes} it can use would hold {most} even if empty", pods(group)))
    })
}

fn no_node(board: &Board, group: &Group) -> Explanation {
    let requirements = &group.demand.requirements;
    let mut mismatches: BTreeMap<Mismatch, usize> = BTreeMap::new();
    let mut matching = Vec::new();
    for node in &board.nodes {
        match requirements.constraints.mismatch(node) {
            Some(mismatch) => *mismatches.entry(mismatch).or_default() += 1,
            None => matching.push(node),
        }
    }
    let describe = |(mismatch, nodes): (&Mismatch, &usize)| match mismatch {
        Mismatch::Selector if requirements.constraints.affinities.is_empty() => {
            let labels = requirements.constraints.selector.iter().take(3).map(|(key, value)| format!("{key}={value}"));
            format!("{nodes} outside its node selector ({})", labels.collect::<Vec<_>>().join(","))
        }
        Mismatch::Selector => format!("{nodes} outside its node selector or affinity"),
        Mismatch::NotReady => format!("{nodes} not ready"),
        Mismatch::Leaving => format!("{nodes} about to be terminated"),
        Mismatch::Taint("node.kubernetes.io/unschedulable") => format!("{nodes} cordoned"),
        Mismatch::Taint(key) => format!("{nodes} with the taint {key}, which it does not tolerate"),
    };
    let unusable = mismatches.iter().take(5).map(describe).collect::<Vec<_>>().join(", ");
    if board.nodes.is_empty() {
        return (Reason::NoMatchingNode, "the cluster has 0 nodes".into());
    }
    if matching.is_empty() {
        let nodes = count(board.nodes.len(), "node");
        return (Reason::NoMatchingNode, format!("a {} can use none of the {nodes}: {unusable}", group.role));
    }
    let largest = |name: &str| matching.iter().map(|node| node.allocatable.get(name)).max().unwrap_or(0);
    let problem = match requirements.requests.iter().find(|(name, amount)| largest(name) < *amount) {
        Some((name, amount)) if largest(name) == 0 => {
            format!("a {} needs {}; no node it can use has any {name}", group.role, describe_amount(name, amount))
        }
        Some((name, amount)) => {
            let (needs, has) = (describe_amount(name, amount), describe_amount(name, largest(name)));
            format!("a {} needs {needs} on one node; the largest node it can use has {has}", group.role)
        }
        None => {
            format!("a {} needs {} on one node; no node it can use has all of that", group.role, requirements.requests)
        }
    };
    (Reason::TooLarge, if unusable.is_empty() { problem } else { format!("{problem} (other nodes: {unusable})") })
}

fn no_room(board: &Board, job: JobId, Refusal { obstacle, group, seated }: Refusal) -> Explanation {
    let pods_of = &board.jobs[job].groups[group];
    if let Obstacle::Quota(meter) = obstacle {
        let (reason, _, allows) = cap_of(board, meter);
        return (reason, format!("needs {}; {allows}, which leaves room for {seated}", pods(pods_of)));
    }
    let seeker = Seeker { place: Some((job, group)), ..minimum_seeker(job, false) };
    let nearest = nearest_node(board, &pods_of.demand, &seeker).filter(|_| seated == 0);
    let message = nearest.unwrap_or_else(|| {
        format!(
            "needs {}; shrinking other jobs makes room for {seated}, and their minimums or other pods hold the rest",
            pods(pods_of)
        )
    });
    (Reason::InsufficientCapacity, message)
}

/// How near the best node comes to taking one pod.
fn nearest_node(board: &Board, demand: &Demand, seeker: &Seeker) -> Option<String> {
    let worst_gap = |node| {
        let gaps = board.shortfall_after_shrinking(demand, node, seeker).into_iter();
        let gaps = gaps
            .map(|(r, lacking)| (lacking * 1000 / demand.amount(r), is_device(&board.resources[r]), node, r, lacking));
        gaps.max()
    };
    let (.., node, resource, lacking) = board.open_nodes(demand, seeker).filter_map(worst_gap).min()?;
    let name = &board.resources[resource];
    let (needs, free) = (demand.amount(resource), (demand.amount(resource) - lacking).max(0));
    let most = if is_device(name) { free.to_string() } else { amount_of(name, free) };
    let place = if free > 0 { format!(", on {}", board.nodes[node].name) } else { String::new() };
    Some(format!("needs {} on one node; the most that shrinking can free is {most}{place}", amount_of(name, needs)))
}

pub fn size(board: &mut Board, job: JobId, memo: &mut Memo) -> Explanation {
    let entry = &board.jobs[job];
    let (sizes, size) = (&entry.job.sizes, entry.size());
    let Some(next) = sizes.above(size) else {
        let all = if sizes.is_elastic() { "its maximum of" } else { "its" };
        return (Reason::AtMaximum, format!("has {all} {}", count(size, "trainer")));
    };
    let (reason, why) = limit(board, job, next, memo);
    (reason, format!("has {size} of {sizes} trainers; {why}"))
}

/// What keeps a job from its next size.
fn limit(board: &mut Board, job: JobId, next: u32, memo: &mut Memo) -> Explanation {
    let entry = &board.jobs[job];
    let contender = entry.job;

    if let Some(backoff) = &contender.backoff {
        return set_back(backoff);
    }
    if next > entry.trainers().most() {
        return (Reason::InsufficientCapacity, "each needs a node of its own for its host ports".into());
    }
    if contender.is_rewinding {
        return (
            Reason::Rewinding,
            "resizes keep sending it back to its first step, so it is left alone; have it resume from a checkpoint"
                .into(),
        );
    }
    if next > entry.useful {
        return match contender.outlook.plateau() {
            Some((size, gain)) => (
                Reason::NoGain,
                format!("beyond {size}, twice the trainers changed its speed by {:+.0}%", (gain - 1.0) * 100.0),
            ),
            None => (Reason::Measuring, "it grows further once its speed at this size is known".into()),
        };
    }
    if let Some((_, until)) = entry.regrow_cap.filter(|(cap, _)| next > *cap) {
        let until = until.map_or_else(|| "for the regrow delay".into(), |until| format!("until {}", until.stamp()));
        return (
            Reason::RegrowDelay,
            format!("the room it gave to other pods stays free {until}, in case they return"),
        );
    }
    let is_weighed = board.settings.policy == Policy::Speed && contender.outlook.has_readings();
    if (is_weighed && !entry.wants_more()) || entry.least_worthwhile().is_none() {
        let pause = contender.outlook.pause_seconds;
        return (Reason::BestUse, format!("more would not end it enough sooner to repay a pause of {pause:.0} s"));
    }
    let (step, fulfilment, is_cooling) = (next_step(board, job), entry.fulfilment(), entry.is_cooling(board.now));
    let mut try_free_room = || board.probe(|board| step_up(board, job, Donors::Nobody));
    let free_room = match step {
        Some(step) => *memo.obstacles.entry(step).or_insert_with(try_free_room),
        None => try_free_room(),
    };
    let is_unowed = step.and_then(|step| memo.unowed.get(&step)).is_some_and(|least| fulfilment >= *least);
    if free_room.is_ok()
        || (!is_unowed && board.probe(|board| step_up(board, job, board.richer_than(job, false))).is_ok())
    {
        return match contender.cooldown_until.filter(|_| is_cooling) {
            Some(until) => (Reason::Cooldown, format!("it was just resized, and grows again at {}", until.stamp())),
            None if contender.outlook.has_readings()
                && (free_room.is_ok() || board.jobs[job].least_worthwhile() > Some(next)) =>
            {
                (Reason::BestUse, "the room that it could have would not repay a resize".into())
            }
            None => {
                (Reason::Cooldown, "the job that owes it room was just resized, and gives it after its cooldown".into())
            }
        };
    }
    memo.unowed.extend(step.filter(|_| !is_unowed).map(|step| (step, fulfilment)));
    let obstacle = free_room.err().unwrap_or(Obstacle::Nodes);
    let entry = &board.jobs[job];
    if let Some(node) = entry.closed.iter().filter(|node| entry.trainers().on(**node) > 0).min() {
        let (node, stranded) = (board.nodes[*node], entry.stranded());
        let state = if node.down_since.is_some() { "is not ready" } else { "takes no new pods" };
        let why = format!("node {} {state}, and growing would need other room for {stranded} of them too", node.name);
        return (Reason::InsufficientCapacity, why);
    }
    match obstacle {
        Obstacle::Quota(meter) => {
            let (reason, _, allows) = cap_of(board, meter);
            (reason, allows)
        }
        Obstacle::Ceiling { pool, resource } => {
            let (name, pool) = (&board.resources[resource], &board.pools[pool]);
            let more = entry.trainers().demand.amount(resource) * i128::from(next - entry.size());
            if pool.load[resource] + more <= pool.ceiling[resource] {
                let held = amount_of(name, pool.held[resource]);
                return (
                    Reason::RegrowDelay,
                    format!("room for {held} stays free, in case the pods that used it return"),
                );
            }
            let (allowed, total) = (amount_of(name, pool.ceiling[resource]), amount_of(name, pool.total[resource]));
            let share = board.settings.max_load.share(name);
            (Reason::AtCeiling, format!("--max-load {share} allows {allowed} in use, out of {total} on its nodes"))
        }
        Obstacle::Nodes => full_nodes(board, job, next, memo),
    }
}

fn full_nodes(board: &Board, job: JobId, next: u32, memo: &mut Memo) -> Explanation {
    let entry = &board.jobs[job];
    let (demand, trainers) = (&entry.trainers().demand, next - entry.size());
    let more = format!("{trainers} more of {}", demand.requirements.requests);
    let has_room = |demand| board.vacancies_for(demand).total >= trainers.into();
    let sharers = memo.sharers.entry(entry.pool).or_insert_with(|| {
        let mut sharers = demand
            .nodes
            .iter()
            .flat_map(|node| &board.tenants[*node])
            .copied()
            .filter(|other| board.jobs[*other].can_shrink());
        let first = sharers.next();
        first.into_iter().chain(sharers.find(|other| Some(*other) != first)).collect()
    });
    if has_room(&entry.growth) {
        (Reason::Reserved, format!("the room for {more} is reserved for a job that has waited longer"))
    } else if has_room(demand) {
        (Reason::InsufficientCapacity, format!("the nodes of --grow-node-selector have no room for {more}"))
    } else if sharers.iter().all(|other| *other == job) {
        (Reason::InsufficientCapacity, format!("its nodes have no room for {more}"))
    } else if let Some(team) = board.teams.all[entry.team] {
        let (name, used) =
            (&board.resources[entry.currency], board.meters[board.team_meter(entry.team, entry.currency)].booked);
        let (used, guaranteed) = (amount_of(name, used), amount_of(name, board.guarantee(entry.team, entry.currency)));
        (
            Reason::TeamShare,
            format!(
                "its nodes have no room for {more}; team {} uses {used}, with {guaranteed} guaranteed and a weight of {}",
                team.name, team.weight
            ),
        )
    } else if board.settings.policy == Policy::Speed {
        (Reason::BestUse, format!("its nodes have no room for {more}, and the other jobs gain more from theirs"))
    } else {
        (Reason::FairShare, format!("its nodes have no room for {more}, and it has its share of them"))
    }
}

/// Why a job's placement changes, given the first trainer that it lost in this plan.
pub fn change(board: &Board, job: JobId, first_loss: Option<Motive>) -> ResizeReason {
    let entry = &board.jobs[job];
    let before = entry.job.members.iter().filter(|member| member.slot.is_trainer()).count() as u32;
    let motive = match first_loss {
        _ if entry.size() > before && (1..entry.groups[TRAINERS].needed).contains(&before) => {
            ResizeCause::SpecChanged.into()
        }
        _ if entry.lost_room => ResizeCause::RoomLost.into(),
        _ if entry.size() > before => ResizeCause::IdleCapacity.into(),
        Some(motive) => motive,
        None => ResizeCause::SpecChanged.into(),
    };
    let taker = || motive.for_job.map_or_else(|| "another job".into(), |other| other_job(board, job, other));
    let message = match motive.cause {
        ResizeCause::IdleCapacity => "there was room".into(),
        ResizeCause::FairShare => format!("to give {} its share", taker()),
        ResizeCause::Priority => format!("for {}, which has a higher priority", taker()),
        ResizeCause::WaitingJob => format!("to make room for {}", taker()),
        ResizeCause::OtherPods => "to make room for pods that could not be scheduled".into(),
        ResizeCause::OverCeiling => {
            let name = motive.short_of.map_or("", |resource| &board.resources[resource]);
            format!("the load of {name} was above --max-load {}", board.settings.max_load.share(name))
        }
        ResizeCause::Speed => "other jobs gain more from the room than it does".into(),
        ResizeCause::NoGain => format!("it was no faster with more than {}", entry.useful),
        ResizeCause::TeamShare => "to give another team its share".into(),
        ResizeCause::Guarantee => "another team takes back the guarantee that it had lent".into(),
        ResizeCause::TeamLimit => "its team was above its limit".into(),
        ResizeCause::Preempted => {
            format!("it was sent back to wait for {}, which has its team's guarantee or a higher priority", taker())
        }
        ResizeCause::Unknown(word) => word.into(),
        ResizeCause::SpecChanged => format!("the spec asks for {} trainers", entry.job.sizes),
        ResizeCause::RoomLost => match &entry.job.backoff {
            Some(backoff) => backoff.message.clone(),
            None => lost_room(board, job),
        },
    };
    ResizeReason { cause: motive.cause, message }
}

fn lost_room(board: &Board, job: JobId) -> String {
    let entry = &board.jobs[job];
    if let Some(meter) = entry.lost_to_quota {
        return cap_of(board, meter).2;
    }
    let is_seated = |member: &&super::Member| {
        let Some(node) = board.node_id(&member.node) else { return false };
        entry.groups.iter().any(|group| group.came_with(node).iter().any(|seated| seated.slot == member.slot))
    };
    let Some(node) = entry.job.members.iter().filter(|member| !is_seated(member)).map(|member| &member.node).min()
    else {
        return "it lost some of its room".into();
    };
    match board.node_id(node) {
        Some(id) if board.nodes[id].is_leaving => format!("node {node} is about to be terminated"),
        Some(id) if board.nodes[id].down_since.is_none() => format!("node {node} no longer has room for it"),
        _ => format!("node {node} was lost"),
    }
}

fn other_job(board: &Board, reader: JobId, other: JobId) -> String {
    let (reader, other) = (&board.jobs[reader].job.key, &board.jobs[other].job.key);
    if reader.namespace == other.namespace {
        format!("job {}", other.name)
    } else {
        "a job in another namespace".into()
    }
}

/// "8 trainers of 1 GPU each".
fn pods(group: &Group) -> String {
    let noun =
        if &*group.role == crate::model::TRAINER { group.role.to_string() } else { format!("{} pod", group.role) };
    let each = if group.needed == 1 { "" } else { " each" };
    format!("{} of {}{each}", count(group.needed, &noun), group.demand.requirements.requests)
}

fn amount_of(resource: &str, amount: i128) -> String {
    describe_amount(resource, amount.try_into().unwrap_or(i64::MAX))
}

/// The resource of a quota's or a team's meter, and what it allows: "quota gpus allows 6 GPUs".
fn cap_of<'b>(board: &'b Board, meter: MeterId) -> (Reason, &'b str, String) {
    let allowed = |resource| amount_of(resource, board.meters[meter].capacity);
    if let Some((team, resource)) = board.team_behind(meter) {
        return (Reason::TeamLimit, resource, format!("team {} is limited to {}", team.name, allowed(resource)));
    }
    let caps = board.quotas.values().flatten().flat_map(|(quota, first)| {
        (*first..).zip(quota.caps()).map(|(id, (resource, _))| (id, (quota.name.as_str(), &**resource)))
    });
    let (quota, resource) = caps.into_iter().find(|(id, _)| *id == meter).map_or(("", ""), |(_, names)| names);
    (Reason::QuotaExceeded, resource, format!("quota {quota} allows {}", allowed(resource)))
}
