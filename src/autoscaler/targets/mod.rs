//! Reads the finished board off as targets: gives the counts indexes, names victims, and sees whose room is free.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::{
    Member, Snapshot,
    board::{Board, Group, JobId, MeterId, Motive, NodeId, TRAINERS},
    explain::{self, Memo},
    waiters::Line,
};
use crate::model::{Placement, Reason, Slot, Target, Uid, count};

/// One pod of the plan.
struct Seat<'a> {
    slot: Slot,
    group: usize,
    node: NodeId,
    /// The member that stays in it.
    member: Option<&'a Member>,
}

pub fn read_off(board: &mut Board, snapshot: &Snapshot, line: &Line) -> BTreeMap<Uid, Target> {
    let mut first_loss: HashMap<JobId, Motive> = HashMap::new();
    for step in board.moves().iter().filter(|step| step.change < 0) {
        first_loss.entry(step.job).or_insert(step.motive);
    }
    // Jobs that are already in get the free room before those that are about to start.
    let mut jobs: Vec<JobId> = (0..board.jobs.len()).collect();
    jobs.sort_by_key(|job| !board.jobs[*job].job.started);

    let (mut targets, mut memo) = (BTreeMap::new(), Memo::default());
    let mut awaited = Awaited { nodes: line.awaited_nodes().collect(), caps: false };
    for job in jobs {
        let contender = board.jobs[job].job;
        let mut seats = seats(board, job);
        let victims = dismiss(board, job, &mut seats);
        let placement: Placement =
            seats.iter().map(|seat| (seat.slot.clone(), board.nodes[seat.node].name.clone())).collect();
        let unchanged = placement.len() == contender.members.len()
            && contender.members.iter().all(|member| placement.get(&member.slot) == Some(&member.node));
        let change = (!unchanged).then(|| explain::change(board, job, first_loss.get(&job).copied()));
        let lacking = claim_free_room(board, job, &seats);
        let clear = lacking.is_empty();
        if !contender.is_training {
            awaited.add(board, &lacking);
        }
        let (reason, message) = if seats.is_empty() {
            explain::waiting(board, job, line.reserver, &mut memo)
        } else if clear {
            explain::size(board, job, &mut memo)
        } else {
            let trainers = count(placement.trainers(), "trainer");
            (Reason::WaitingForRoom, format!("gets room for {trainers} once the pods that are leaving it have stopped"))
        };
        // A pure addition to a target that is not carried out yet does not change why it was issued.
        let change = if first_loss.contains_key(&job) || board.jobs[job].lost_room {
            change.or(contender.change.clone())
        } else {
            contender.change.clone().or(change)
        };
        let regrow_after = board.jobs[job].regrow_cap.and_then(|(_, until)| until);
        let generation = contender.generation;
        let wants_nodes = seats.is_empty() && may_ask_for_nodes(board, job, reason);
        let target = Target {
            generation,
            placement,
            victims,
            clear,
            change,
            is_urgent: false,
            wants_nodes,
            reason,
            message,
            regrow_after,
        };
        targets.insert(contender.key.uid.clone(), target);
    }
    for pod in snapshot.pods.iter().filter(|_| awaited.caps || !awaited.nodes.is_empty()) {
        let Some(target) = pod.owner().and_then(|job| targets.get_mut(&job.uid)) else { continue };
        let is_in_the_way = || {
            awaited.caps
                || pod
                    .node
                    .as_ref()
                    .and_then(|node| board.node_id(node))
                    .is_some_and(|node| awaited.nodes.contains(&node))
        };
        target.is_urgent |= target.victims.contains(&pod.uid) && is_in_the_way();
    }
    targets
}

/// Room that somebody who cannot work is waiting for.
struct Awaited {
    nodes: HashSet<NodeId>,
    /// Under some quota or team limit.
    caps: bool,
}

impl Awaited {
    fn add(&mut self, board: &Board, meters: &[MeterId]) {
        for node in meters.iter().map(|meter| meter / board.resources.len()) {
            if node < board.nodes.len() {
                self.nodes.insert(node);
            } else {
                self.caps = true;
            }
        }
    }
}

/// Placeholders count against quotas, so they get only what nobody's real pods need.
fn may_ask_for_nodes(board: &mut Board, job: JobId, reason: Reason) -> bool {
    let lacks_nodes =
        matches!(reason, Reason::NoMatchingNode | Reason::TooLarge | Reason::InsufficientCapacity | Reason::Reserved);
    if !board.settings.shows_demand || !lacks_nodes {
        return false;
    }
    let mut needed: BTreeMap<MeterId, i128> = BTreeMap::new();
    for group in &board.jobs[job].groups {
        group
            .demand
            .quotas
            .iter()
            .for_each(|(meter, amount)| *needed.entry(*meter).or_default() += amount * i128::from(group.needed));
    }
    let fits = needed.iter().all(|(meter, amount)| {
        board.meters[*meter].booked + board.meters[*meter].asked + amount <= board.meters[*meter].capacity
    });
    needed.into_iter().filter(|_| fits).for_each(|(meter, amount)| board.meters[meter].asked += amount);
    fits
}

fn seats<'a>(board: &Board<'a>, job: JobId) -> Vec<Seat<'a>> {
    let entry = &board.jobs[job];
    let mut seats = Vec::new();
    for (group, pods) in entry.groups.iter().enumerate() {
        let numbered_from_zero = group == TRAINERS && entry.job.is_group;
        let mut kept = BTreeSet::new();
        let mut vacant = Vec::new();
        for (&node, &seated) in &pods.seats {
            let members = pods.members.get(&node).into_iter().flatten().map(|member| Some(*member));
            for member in members.chain(std::iter::repeat(None)).take(seated as usize) {
                match member.filter(|member| !numbered_from_zero || member.slot.index < pods.size) {
                    Some(member) => {
                        kept.insert(member.slot.index);
                        seats.push(Seat { slot: member.slot.clone(), group, node, member: Some(member) });
                    }
                    None => vacant.push(node),
                }
            }
        }
        // The lowest index goes to a node that will stay.
        vacant.sort_by_key(|node| board.nodes[*node].is_spot);
        let indexes = free_indexes(board, job, group, pods).filter(|index| kept.insert(*index));
        for (node, index) in vacant.into_iter().zip(indexes) {
            let slot = Slot { role: pods.role.clone(), index };
            // An unpinned pod that is still pending does not care which node it was counted on.
            let is_adrift =
                |member: &&Member| member.slot == slot && member.pod.as_ref().is_some_and(|pod| pod.node.is_none());
            let member = pods
                .demand
                .requirements
                .constraints
                .unmodelled
                .then(|| entry.job.members.iter().find(is_adrift))
                .flatten();
            seats.push(Seat { slot, group, node, member });
        }
    }
    seats
}

/// The indexes to hand out, in order. It may repeat itself and name some that are taken.
fn free_indexes<'a>(board: &Board<'a>, job: JobId, group: usize, pods: &Group) -> Box<dyn Iterator<Item = u32> + 'a> {
    let contender = board.jobs[job].job;
    if group != TRAINERS {
        return Box::new(contender.support[group - 1].indexes.iter().copied());
    }
    if contender.is_group {
        return Box::new(0..pods.size);
    }
    // A replacement takes over the lost trainer's index, but none is shared with a trainer that is still running.
    let trainers = contender.members.iter().filter(|member| member.slot.is_trainer());
    let (bound, lost): (Vec<&Member>, Vec<&Member>) =
        trainers.partition(|member| member.is_bound() && board.node_id(&member.node).is_some());
    let indexes = |members: Vec<&Member>| members.iter().map(|member| member.slot.index).collect::<BTreeSet<u32>>();
    let bound = indexes(bound);
    let unused =
        (0..).filter(move |index| !bound.contains(index) && !contender.completed.contains(&Slot::trainer(*index)));
    Box::new(indexes(lost).into_iter().chain(unused))
}

/// Names the pods that must go. A group that loses a working trainer loses them all.
fn dismiss(board: &Board, job: JobId, seats: &mut [Seat]) -> BTreeSet<Uid> {
    let contender = board.jobs[job].job;
    let leavers = |seats: &[Seat]| {
        let staying: BTreeSet<&Slot> = seats.iter().filter_map(|seat| seat.member).map(|member| &member.slot).collect();
        contender.members.iter().filter(|member| !staying.contains(&member.slot)).collect::<Vec<_>>()
    };
    if contender.is_group && leavers(seats).iter().any(|member| member.slot.is_trainer() && member.is_working()) {
        seats.iter_mut().filter(|seat| seat.group == TRAINERS).for_each(|seat| seat.member = None);
    }
    let pods = leavers(seats).into_iter().filter_map(|member| member.pod.as_ref());
    pods.map(|pod| pod.uid.clone()).chain(contender.victims.iter().cloned()).collect()
}

/// The meters on which the job's missing pods do not fit beside what is there now. If none, that room is taken.
fn claim_free_room(board: &mut Board, job: JobId, seats: &[Seat]) -> Vec<MeterId> {
    let mut needed: BTreeMap<MeterId, i128> = BTreeMap::new();
    for seat in seats.iter().filter(|seat| seat.member.is_none_or(|member| member.pod.is_none())) {
        for (meter, amount) in board.charges(&board.jobs[job].groups[seat.group].demand, seat.node) {
            *needed.entry(meter).or_default() += amount;
        }
    }
    let is_short =
        |(meter, amount): &(&MeterId, &i128)| board.meters[**meter].present + **amount > board.meters[**meter].capacity;
    let lacking: Vec<MeterId> = needed.iter().filter(is_short).map(|(meter, _)| *meter).collect();
    if lacking.is_empty() {
        needed.into_iter().for_each(|(meter, amount)| board.meters[meter].present += amount);
    }
    lacking
}
