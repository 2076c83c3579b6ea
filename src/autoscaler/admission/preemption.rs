//! Sends whole jobs back to wait, where a team's job has the better right and shrinking is not enough.

use std::cmp::Reverse;

use super::{
    board::{Board, JobId, Motive},
    reservation::unyielding_use,
    teams::NO_TEAM,
    waiters::{admit, release},
};
use crate::model::{ResizeCause, TimeExt};

const MOST_VICTIMS: usize = 256;

/// Whether the job's minimum lies within its team's guarantee, beside what the team cannot give up.
pub fn is_entitled(board: &Board, unyielding: &[i128], job: JobId) -> bool {
    let entry = &board.jobs[job];
    let needed = entry.groups.iter().map(|group| group.demand.amount(entry.currency) * i128::from(group.needed));
    entry.team != NO_TEAM
        && unyielding[board.team_meter(entry.team, entry.currency)] + needed.sum::<i128>()
            <= board.guarantee(entry.team, entry.currency)
}

/// Gives a waiting job its minimum at the cost of as few jobs as will do, or changes nothing.
pub fn preempt_for(board: &mut Board, job: JobId, heeds_reservation: bool) -> bool {
    if board.jobs[job].team == NO_TEAM {
        return false;
    }
    let motive = Motive { for_job: Some(job), ..ResizeCause::Preempted.into() };
    let make_way = |board: &mut Board, victims: &[JobId]| {
        board.attempt(|board| {
            victims.iter().for_each(|victim| release(board, *victim, motive));
            admit(board, job, heeds_reservation)
        })
    };
    let mut victims = candidates(board, job);
    if victims.is_empty() || board.probe(|board| make_way(board, &victims)).is_err() {
        return false;
    }
    // Those with the best claim to stay are spared first.
    for at in (0..victims.len()).rev() {
        let spared = victims.remove(at);
        if board.probe(|board| make_way(board, &victims)).is_err() {
            victims.insert(at, spared);
        }
    }
    make_way(board, &victims).is_ok()
}

/// The jobs that may go, those to go first in front. No team loses more of them than takes it to its guarantee.
fn candidates(board: &Board, job: JobId) -> Vec<JobId> {
    let (waiter, mut unyielding) = (&board.jobs[job], unyielding_use(board));
    let is_entitled = is_entitled(board, &unyielding, job);
    let mut running: Vec<JobId> =
        (0..board.jobs.len()).filter(|other| *other != job && board.jobs[*other].size() > 0).collect();
    running.retain(|other| {
        let other = &board.jobs[*other];
        let is_protected = other.job.started
            && other.job.admitted.is_none_or(|since| board.now.since(since) < board.settings.min_runtime);
        let shares_nodes = other
            .groups
            .iter()
            .flat_map(|group| group.seats.keys())
            .any(|node| waiter.groups.iter().any(|group| group.demand.can_use(*node)));
        !is_protected && (shares_nodes || other.team == waiter.team)
    });
    // The job that started last has the least to lose.
    running.sort_by_key(|other| {
        (
            board.jobs[*other].priority(),
            board.jobs[*other].job.started,
            Reverse((board.jobs[*other].job.admitted, *other)),
        )
    });
    running.retain(|other| {
        let other = &board.jobs[*other];
        let is_outranked = other.priority() < waiter.priority();
        if other.team == waiter.team {
            return is_outranked;
        }
        let meter = board.team_meter(other.team, other.currency);
        let may_go = unyielding[meter] > board.guarantee(other.team, other.currency) && (is_entitled || is_outranked);
        let held = other.groups.iter().map(|group| group.demand.amount(other.currency) * i128::from(group.needed));
        unyielding[meter] -= if may_go { held.sum() } else { 0 };
        may_go
    });
    running.truncate(MOST_VICTIMS);
    running
}
