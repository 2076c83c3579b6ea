//! Everything above the minimums: bounds, the ceiling, fair shares and packing.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap, HashSet},
    rc::Rc,
};

use super::{
    Policy,
    board::{Board, Entry, JobId, Motive, NodeId, ResourceId, TRAINERS},
    demand::Demand,
    donors::Donors,
    room::{Obstacle, Seeker},
};
use crate::model::ResizeCause;

/// Brings each job down to a size that its spec allows.
pub fn trim_to_bounds(board: &mut Board) {
    for job in 0..board.jobs.len() {
        let entry = &board.jobs[job];
        let refused = entry.lost_room || entry.cap() < entry.job.sizes.max();
        let cause = if refused { ResizeCause::RoomLost } else { ResizeCause::SpecChanged };
        board.shrink_to(job, entry.size().min(entry.cap()), cause.into());

        let entry = &board.jobs[job];
        // Under `speed`, what the surplus is worth decides.
        let may_shrink = board.settings.policy == Policy::Fair && !entry.is_cooling(board.now) && entry.stranded() == 0;
        if may_shrink && entry.size() > entry.useful && entry.job.outlook.plateau().is_some() {
            board.shrink_to(job, entry.useful, ResizeCause::NoGain.into());
        }
    }
}

/// Shrinks the jobs whose nodes are loaded above the ceiling in a resource that they use.
pub fn enforce_ceilings(board: &mut Board) {
    for pool in 0..board.pools.len() {
        // If this plan put someone on these nodes, the shrinking is on their account.
        let nodes = board.pools[pool].nodes.clone();
        let arrival = board.moves().iter().find(|step| {
            step.change > 0 && step.motive.cause == ResizeCause::WaitingJob && nodes.binary_search(&step.node).is_ok()
        });
        let motive = arrival.map_or(ResizeCause::OverCeiling.into(), |step| step.motive);
        for resource in 0..board.resources.len() {
            let motive = Motive { short_of: Some(resource), ..motive };
            let seeker = Seeker { place: None, donors: Donors::UpTo(i32::MAX), motive, heeds_reservation: false };
            while is_over(board, pool, resource) {
                let mark = board.moves().len();
                if relieve(board, pool, resource, &seeker, |entry| entry.pool == pool).is_err() {
                    break;
                }
                board.round_down_donors(mark);
            }
        }
    }
}

/// Grows jobs a step at a time, into free room or that of richer jobs. The team that borrows least goes first, and in
/// it the job of highest priority and least fulfilment.
///
/// Every step raises a job or a team without lowering any equal to where that was, so this ends.
pub fn share_out(board: &mut Board) {
    let need = |board: &Board, job: JobId| (board.jobs[job].priority(), Reverse((board.jobs[job].fulfilment(), job)));
    let mut lines: BTreeMap<_, BinaryHeap<_>> = BTreeMap::new();
    for (job, entry) in board.jobs.iter().enumerate().filter(|(_, entry)| entry.has_minimum()) {
        let team = board.teams.exist().then_some((entry.team, entry.currency));
        lines.entry(team).or_default().push(need(board, job));
    }
    // What failed for one job fails for its like that are better off. If room opens meanwhile, there is another round.
    let mut hopeless = HashSet::new();
    while let Some(line) = lines.values_mut().filter(|line| !line.is_empty()).max_by_key(|line| {
        line.peek().map(|first @ (_, Reverse((_, job)))| (board.team_reluctance(&board.jobs[*job]), *first))
    }) {
        let Some(queued @ (_, Reverse((_, job)))) = line.pop() else { break };
        let has_given = queued != need(board, job);
        if has_given || grow(board, job, &mut hopeless) {
            line.push(need(board, job));
        }
    }
}

/// All that decides whether a job's next step fits, apart from how well off the job is.
pub type Step = (*const Demand, u32, bool);

/// `None` for a job that is like no other.
pub fn next_step(board: &Board, job: JobId) -> Option<Step> {
    let entry = &board.jobs[job];
    let trainers = entry.job.sizes.above(entry.size())? - entry.size();
    let is_ordinary = entry.avoided.is_empty() && entry.closed.is_empty();
    is_ordinary.then(|| (Rc::as_ptr(&entry.growth), trainers, heeds_reservation(board, entry)))
}

fn heeds_reservation(board: &Board, entry: &Entry) -> bool {
    board.reserved_since.is_some_and(|since| entry.job.waiting_since >= since)
}

fn grow(board: &mut Board, job: JobId, hopeless: &mut HashSet<Step>) -> bool {
    let (entry, step) = (&board.jobs[job], next_step(board, job));
    let may_grow = !entry.is_cooling(board.now)
        && entry.job.sizes.above(entry.size()).is_some_and(|next| next <= entry.growth_cap());
    if !may_grow || step.is_some_and(|step| hopeless.contains(&step)) {
        return false;
    }
    // `speed` has weighed the free room already, and has left this only what other teams and priorities owe.
    if board.settings.policy == Policy::Speed
        && entry.job.outlook.has_readings()
        && (!entry.wants_more() || board.probe(|board| step_up(board, job, Donors::Nobody)).is_ok())
    {
        return false;
    }
    let (size, goal) = (board.jobs[job].size(), board.jobs[job].least_worthwhile());
    let grown: Result<(), Option<Step>> = board.attempt(|board| {
        while board.jobs[job].size() < goal.ok_or(None)? {
            step_up(board, job, board.richer_than(job, true))
                .map_err(|_| step.filter(|_| board.jobs[job].size() == size))?;
        }
        Ok(())
    });
    grown.map_err(|failed| hopeless.extend(failed)).is_ok()
}

/// Takes a job to its next size, or changes nothing.
pub fn step_up(board: &mut Board, job: JobId, donors: Donors) -> Result<(), Obstacle> {
    let entry = &board.jobs[job];
    let (size, own) = (entry.size(), entry.pool);
    let next = entry.job.sizes.above(size).ok_or(Obstacle::Nodes)?;
    let wish = entry.goal.unwrap_or(entry.growth_cap()).max(next) - size;
    let demand = entry.trainers().demand.clone();
    let seeker = Seeker {
        place: Some((job, TRAINERS)),
        donors,
        motive: growth_motive(board, job),
        heeds_reservation: heeds_reservation(board, entry),
    };
    // Room held by the regrow delay cannot be grown into, but jobs may still trade what they have.
    let pool = &board.pools[own];
    let limit = |r: ResourceId| (r, (pool.ceiling[r] - pool.held[r]).max(pool.load[r]).min(pool.ceiling[r]));
    let limits: Vec<_> = demand.amounts.iter().map(|(resource, _)| limit(*resource)).collect();

    let stranded = entry.stranded();
    let step = |board: &mut Board, seeker: Seeker| {
        board.leave_closed_nodes(job, seeker.motive);
        let mark = board.moves().len();
        board.seat(job, TRAINERS, next - size + stranded, wish + stranded, seeker)?;
        let added = board.moves()[mark..].iter().filter(|step| step.change > 0);
        let pools: BTreeSet<usize> = added.flat_map(|step| &board.pools_of_node[step.node]).copied().collect();
        for &(resource, limit) in &limits {
            while board.pools[own].load[resource] > limit {
                relieve(board, own, resource, &seeker, |_| true)?;
            }
            // Growth must not push another job's nodes over their ceiling either, or the two would take turns.
            for pool in &pools {
                while is_over(board, *pool, resource) {
                    relieve(board, *pool, resource, &seeker, |_| true)?;
                }
            }
        }
        board.round_down_donors(mark);
        // Several donors of one team may together have given more than any of them could.
        if let Donors::Richer { standing, .. } = seeker.donors {
            let donors = board.moves()[mark..].iter().map(|step| &board.jobs[step.job]);
            let mut of_other_teams = donors.filter(|donor| donor.team != board.jobs[job].team);
            return if of_other_teams.all(|donor| board.stays_richer(donor, 0, &board.jobs[job], standing)) {
                Ok(())
            } else {
                Err(Obstacle::Nodes)
            };
        }
        Ok(())
    };
    // Most steps go into free room, where one search is enough.
    (board.attempt(|board| step(board, Seeker { donors: Donors::Nobody, ..seeker }))).or_else(|obstacle| match donors {
        Donors::Nobody => Err(obstacle),
        _ => board.attempt_repeatably(|board| step(board, seeker)),
    })
}

/// A job that was just made to give room passes the loss on to richer jobs, under the same cause.
fn growth_motive(board: &Board, job: JobId) -> Motive {
    let entry = &board.jobs[job];
    let is_behind = entry.moves > 0 && (entry.size() as usize) < entry.trainers().members.values().map(Vec::len).sum();
    let first = if is_behind { board.moves().iter().find(|step| step.job == job) } else { None };
    let forced =
        first.map(|step| step.motive).filter(|m| m.cause.lends_capacity() || m.cause == ResizeCause::WaitingJob);
    forced.unwrap_or(ResizeCause::IdleCapacity.into())
}

fn is_over(board: &Board, pool: usize, resource: ResourceId) -> bool {
    let pool = &board.pools[pool];
    pool.shrinkable[resource] > 0 && pool.load[resource] > pool.ceiling[resource]
}

/// Takes one trainer that uses `resource` off the pool's nodes.
fn relieve(
    board: &mut Board,
    pool: usize,
    resource: ResourceId,
    seeker: &Seeker,
    jobs: impl Fn(&Entry) -> bool,
) -> Result<(), Obstacle> {
    let nodes = board.pools[pool].nodes.clone();
    let uses_it = |entry: &Entry| jobs(entry) && entry.trainers().demand.amount(resource) > 0;
    board
        .take_one(seeker, uses_it, |node| nodes.binary_search(&node).is_ok())
        .ok_or(Obstacle::Ceiling { pool, resource })
}

/// Places the trainers added in this plan again, now that sizes are known. Keeps the result if it uses fewer nodes.
pub fn pack(board: &mut Board) -> bool {
    let mut added: Vec<(JobId, Vec<NodeId>)> = Vec::new();
    for (job, entry) in board.jobs.iter().enumerate().filter(|(_, entry)| entry.moves > 0) {
        let group = entry.trainers();
        // A group that restarts anyway, and whose speed is watched, is placed anew as a whole.
        let is_changed = group
            .seats
            .iter()
            .map(|(node, seated)| (node, *seated as usize))
            .ne(group.members.iter().map(|(node, members)| (node, members.len())));
        let moves_whole = entry.job.is_group && entry.job.outlook.has_readings() && is_changed;
        let extra = |(node, seated): (&NodeId, &u32)| {
            vec![*node; (*seated as usize).saturating_sub(if moves_whole { 0 } else { group.came_with(*node).len() })]
        };
        added.push((job, group.seats.iter().flat_map(extra).collect()));
    }
    added.sort_by_key(|(job, nodes)| (board.jobs[*job].trainers().demand.nodes.len(), Reverse(nodes.len())));
    let spread = |board: &Board| board.jobs.iter().map(|entry| entry.trainers().seats.len()).sum::<usize>();
    let loads = |board: &Board| board.pools.iter().map(|pool| pool.load.clone()).collect::<Vec<_>>();
    let (spread_before, loads_before) = (spread(board), loads(board));
    let motive = Motive::from(ResizeCause::IdleCapacity);
    let repacked = board.attempt(|board| {
        for (job, nodes) in &added {
            nodes.iter().for_each(|node| board.remove(*job, TRAINERS, *node, motive));
        }
        for (job, nodes) in &added {
            let seeker = Seeker { place: None, donors: Donors::Nobody, motive, heeds_reservation: true };
            let seat = |board: &mut Board| {
                board.seat(*job, TRAINERS, nodes.len() as u32, nodes.len() as u32, seeker).map_err(drop)
            };
            if board.jobs[*job].size() == 0 { board.blindly(seat)? } else { seat(board)? }
        }
        let overfills = |(pool, before): (usize, &Vec<i128>)| {
            (0..before.len()).any(|r| is_over(board, pool, r) && board.pools[pool].load[r] > before[r])
        };
        if spread(board) < spread_before && !loads_before.iter().enumerate().any(overfills) { Ok(()) } else { Err(()) }
    });
    repacked.is_ok()
}
