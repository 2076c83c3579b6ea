//! Decides how many trainers each job gets, and on which nodes.
//!
//! [`plan`] is a pure function: the same snapshot and memory give the same plan, whatever order their contents come
//! in, and a plan that was carried out asks for nothing more. `docs/scaling.md` gives the rules.

#[path = "policy/speed/knapsack.rs"]
mod auction;
#[path = "state/mod.rs"]
mod board;
#[path = "state/pod_class.rs"]
mod demand;
#[path = "placement/victims.rs"]
mod donors;
mod explain;
#[path = "scaling/growth.rs"]
mod growth;
mod load;
mod max_load;
#[path = "admission/preemption.rs"]
mod preemption;
#[path = "scaling/regrow.rs"]
mod regrow;
#[path = "admission/reservation.rs"]
mod reservation;
#[path = "placement/mod.rs"]
mod room;
#[path = "state/build.rs"]
mod setup;
mod snapshot;
#[path = "policy/speed/mod.rs"]
mod speed;
mod targets;
#[path = "state/teams.rs"]
mod teams;
#[path = "state/free_capacity.rs"]
mod vacancies;
#[path = "admission/queue.rs"]
mod waiters;
mod what_if;
#[path = "policy/speed/utility.rs"]
mod worth;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use load::{holders, loads, team_uses};
pub use max_load::MaxLoad;
pub use snapshot::{Member, PodSet, Policy, Settings, Snapshot, Workload, size_before_lending};
pub use what_if::WhatIf;

use crate::model::{Target, Uid};

/// Plans take a handful. This only keeps a fault in the rules from stopping the daemon.
const MOST_ROUNDS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    /// One for every job in the snapshot, by the job's UID.
    pub targets: BTreeMap<Uid, Target>,
    /// To be handed to the next plan.
    pub memory: Memory,
}

/// Timers that run from one plan to the next. Losing them changes when something happens, never whether it does.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    claims: waiters::Claims,
    loans: regrow::Loans,
    oldest_waiter: Option<reservation::OldestWaiter>,
}

pub fn plan(snapshot: &Snapshot, settings: &Settings, memory: &Memory) -> Plan {
    let mut board = setup::lay_out(snapshot, settings);
    let mut line = waiters::Line::new(&mut board, snapshot, settings, memory);
    growth::trim_to_bounds(&mut board);
    line.serve(&mut board);
    let mut loans = regrow::hold_room(&mut board, settings, &memory.loans);

    // Each step can open room for an earlier one, so they run until none has anything left to do.
    let mut packed = false;
    for round in 0..MOST_ROUNDS {
        let before = (board.moves().len(), line.seated_pods());
        growth::enforce_ceilings(&mut board);
        teams::enforce_limits(&mut board);
        if settings.policy == Policy::Speed {
            speed::rebalance(&mut board, round == 0);
        }
        growth::share_out(&mut board);
        line.serve(&mut board);
        let is_settled =
            (round > 0 || settings.policy == Policy::Fair) && (board.moves().len(), line.seated_pods()) == before;
        if is_settled && (std::mem::replace(&mut packed, true) || !growth::pack(&mut board)) {
            break;
        }
    }

    regrow::note_loans(&board, &mut loans);
    let (claims, oldest_waiter) = line.conclude(&mut board);
    let targets = targets::read_off(&mut board, snapshot, &line);
    Plan { targets, memory: Memory { claims, loans, oldest_waiter } }
}
