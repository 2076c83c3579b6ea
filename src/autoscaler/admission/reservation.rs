//! Keeps small jobs from passing a large one for ever, by reserving room for the job that has waited longest.

use std::{
    collections::{BTreeMap, HashSet},
    rc::Rc,
};

use super::{
    board::{Board, JobId, Meter, MeterId, NodeId},
    demand::Demand,
};
use crate::model::{Time, Uid};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OldestWaiter {
    uid: Uid,
    /// When it came to the head of the line. Counting from here leaves priority its say in a long queue.
    pub since: Time,
}

/// The longest-waiting job among those that could fit once other jobs end.
pub fn oldest_waiter(board: &Board, waiting: &[JobId], before: Option<&OldestWaiter>) -> Option<(JobId, OldestWaiter)> {
    let mut by_age = waiting.to_vec();
    by_age.sort_by_key(|job| (board.jobs[*job].job.waiting_since, *job));
    // Jobs that are alike are judged once.
    let mut judged = HashSet::new();
    let outline = |job: &JobId| {
        board.jobs[*job].groups.iter().map(|group| (Rc::as_ptr(&group.demand), group.needed)).collect::<Vec<_>>()
    };
    by_age.retain(|job| !board.jobs[*job].avoided.is_empty() || judged.insert(outline(job)));
    let unyielding = if by_age.is_empty() { Vec::new() } else { unyielding_use(board) };
    let job = by_age.into_iter().find(|job| eventual_room(board, &unyielding, *job).is_some())?;
    let contender = board.jobs[job].job;
    let since = match before {
        Some(before) if before.uid == contender.key.uid => before.since,
        Some(_) => board.now,
        None => contender.waiting_since,
    };
    Some((job, OldestWaiter { uid: contender.key.uid.clone(), since }))
}

pub fn reserve(board: &mut Board, job: JobId, since: Time) {
    let unyielding = unyielding_use(board);
    let mut room = eventual_room(board, &unyielding, job).unwrap_or_default();
    // A job that waits on its own namespace's quota has no call to keep other namespaces off the nodes.
    let first_quota = board.meter_id(board.nodes.len(), 0);
    if room.range(first_quota..).any(|(meter, amount)| unyielding[*meter] + amount > board.meters[*meter].capacity) {
        room = room.split_off(&first_quota);
    }
    for (meter, amount) in room {
        board.meters[meter].reserved = amount;
    }
    board.reserved_since = Some(since);
}

pub fn lift(board: &mut Board) {
    if board.reserved_since.take().is_some() {
        board.meters.iter_mut().for_each(|meter| meter.reserved = 0);
    }
}

/// What each meter has booked, less the trainers of jobs that could shrink.
pub fn unyielding_use(board: &Board) -> Vec<i128> {
    let mut used: Vec<i128> = board.meters.iter().map(|meter| meter.booked).collect();
    for entry in board.jobs.iter().filter(|entry| entry.can_shrink()) {
        let trainers = entry.trainers();
        let mut spare = entry.size() - trainers.needed;
        for (node, seated) in &trainers.seats {
            let yielded = spare.min(*seated);
            spare -= yielded;
            board
                .charges(&trainers.demand, *node)
                .for_each(|(meter, amount)| used[meter] -= amount * i128::from(yielded));
        }
    }
    used
}

/// Where the job's minimum would go with everything gone that ends by itself, on the nodes that are nearest to free.
fn eventual_room(board: &Board, unyielding: &[i128], job: JobId) -> Option<BTreeMap<MeterId, i128>> {
    let entry = &board.jobs[job];
    let eventually = |meter: &Meter| meter.capacity - meter.permanent;
    let mut room: BTreeMap<MeterId, i128> = BTreeMap::new();
    for group in &entry.groups {
        let demand: &Demand = &group.demand;
        // In thousandths of one pod, for the resource that is furthest off.
        let lacking = |node: &NodeId| {
            let short = |(resource, amount): &(usize, i128)| {
                let meter = board.meter_id(*node, *resource);
                (unyielding[meter] + amount - board.meters[meter].capacity) * 1000 / amount
            };
            demand.amounts.iter().map(short).max()
        };
        let mut nodes: Vec<NodeId> =
            demand.nodes.iter().copied().filter(|node| !entry.avoided.contains(node)).collect();
        nodes.sort_by_cached_key(lacking);
        let mut left = group.needed;
        for node in nodes {
            let fits = |room: &BTreeMap<MeterId, i128>| {
                (board.charges(demand, node))
                    .all(|(meter, amount)| room.get(&meter).unwrap_or(&0) + amount <= eventually(&board.meters[meter]))
            };
            while left > 0 && fits(&room) {
                board.charges(demand, node).for_each(|(meter, amount)| *room.entry(meter).or_default() += amount);
                left -= 1;
            }
        }
        if left > 0 {
            return None;
        }
    }
    Some(room)
}
