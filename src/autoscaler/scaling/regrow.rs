//! The regrow delay: room that a job gave up to other people's pods stays free for a while after they leave.
//!
//! A bursty service comes back as different pods on different nodes, so what is followed is how much other people
//! use on the job's nodes. The job stays as far below its old size as that use is below its recent peak.

use std::collections::BTreeMap;

use super::{
    Settings,
    board::{Board, JobId, ResourceId},
};
use crate::model::{PODS, ResourceName, Time, TimeExt, Uid, is_device};

/// For each job that lent room, and each resource that it was short of.
pub type Loans = BTreeMap<Uid, BTreeMap<ResourceName, Usage>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    latest: i128,
    /// Earlier and higher levels, with the time at which each is forgotten.
    peaks: Vec<(i128, Time)>,
}

/// Marks the room to be kept free on the board, and returns the loans that still stand.
pub fn hold_room(board: &mut Board, settings: &Settings, before: &Loans) -> Loans {
    let mut loans = Loans::new();
    for job in 0..board.jobs.len() {
        let entry = &board.jobs[job];
        let contender = entry.job;
        let lent = contender.size_before_lending.saturating_sub(entry.size());
        if lent == 0 || !entry.has_minimum() || settings.regrow_delay.is_zero() {
            continue;
        }
        let demand = entry.trainers().demand.clone();
        let mut loan = before.get(&contender.key.uid).cloned().unwrap_or_else(|| recover(board, job));
        let (mut held, mut until) = (0, None);
        for (resource, amount) in &demand.amounts {
            let Some(usage) = loan.get_mut(&board.resources[*resource]) else { continue };
            let (level, leaving) = foreign_use(board, job, *resource);
            if level < usage.latest {
                usage.peaks.push((usage.latest, board.now.plus(settings.regrow_delay)));
            }
            usage.latest = level;
            usage.peaks.retain(|(peak, forgotten)| *peak > level && board.now < *forgotten);
            let fall = usage.peaks.iter().map(|(peak, _)| *peak).max().unwrap_or(level) - (level - leaving);
            held = held.max(((fall + amount - 1) / amount).min(lent.into()));
            until = until.max(usage.peaks.iter().map(|(_, forgotten)| *forgotten).max());
        }
        loans.insert(contender.key.uid.clone(), loan);
        if held == 0 {
            continue;
        }
        board.jobs[job].regrow_cap = Some((contender.size_before_lending - held as u32, until));
        for pool in &mut board.pools {
            if pool.nodes.iter().any(|node| demand.nodes.binary_search(node).is_ok()) {
                demand.amounts.iter().for_each(|(resource, amount)| pool.held[*resource] += held * amount);
            }
        }
    }
    loans
}

/// Starts following the resources for which this plan takes trainers.
pub fn note_loans(board: &Board, loans: &mut Loans) {
    for step in board.moves().iter().filter(|step| step.change < 0 && step.motive.cause.lends_capacity()) {
        if let Some(resource) = step.motive.short_of {
            let loan = loans.entry(board.jobs[step.job].job.key.uid.clone()).or_default();
            let usage = || Usage { latest: foreign_use(board, step.job, resource).0, peaks: Vec::new() };
            loan.entry(board.resources[resource].clone()).or_insert_with(usage);
        }
    }
}

/// A loan from before the daemon started: assume the scarcest resources, and finish the delay that the status names.
fn recover(board: &Board, job: JobId) -> BTreeMap<ResourceName, Usage> {
    let contender = board.jobs[job].job;
    let names = || contender.trainer.requests.iter().map(|(name, _)| name);
    let has_devices = names().any(|name| is_device(name));
    let peaks: Vec<_> = contender.regrow_after.iter().map(|until| (i128::from(i64::MAX), *until)).collect();
    let followed = names().filter(|name| if has_devices { is_device(name) } else { &***name != PODS });
    followed.map(|name| (name.clone(), Usage { latest: 0, peaks: peaks.clone() })).collect()
}

/// What other people's pods use on the job's nodes, and how much of that is terminating.
fn foreign_use(board: &Board, job: JobId, resource: ResourceId) -> (i128, i128) {
    let meters = board.jobs[job].trainers().demand.nodes.iter().map(|node| board.meter(*node, resource));
    meters.fold((0, 0), |(level, leaving), meter| (level + meter.foreign, leaving + meter.foreign_leaving))
}
