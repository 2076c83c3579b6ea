//! Decides how many trainers each job gets, and on which nodes.
//!
//! [`plan`] is a pure function: the same snapshot and memory give the same plan, whatever order their contents come
//! in, and a plan that was carried out asks for nothing more. `docs/scaling.md` gives the rules.
//!
//! Each folder uses only those before it: `state`, `placement`, `policy`, `admission`, `scaling`, `explain`, `targets`.

mod admission;
mod budget;
mod explain;
mod lengths;
mod load;
mod max_load;
mod placement;
mod policy;
mod scaling;
mod settings;
mod snapshot;
mod state;
mod targets;
pub mod timers;
mod type_speeds;
mod what_if;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use admission::{PendingQueue, QueueMemory, pause, spanning, unreachable};
pub use budget::RestartBudget;
use lengths::Lengths;
pub use load::{gpu_type_loads, holders, loads, team_uses};
pub use max_load::MaxLoad;
pub use policy::Policy;
use scaling::{growth, guarantee, headroom, limits, regrow};
pub use settings::Settings;
pub use snapshot::{Member, PodSet, Snapshot, Workload, size_before_lending};
use state::JobId;
pub use type_speeds::TypeSpeeds;
pub use what_if::WhatIf;

use crate::model::{Target, Uid};

/// Plans take a handful. This only keeps a fault in the rules from stopping the daemon.
const MOST_ROUNDS: usize = 64;
const MOST_TRIES: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    /// One for every job in the snapshot, by the job's UID.
    pub targets: BTreeMap<Uid, Target>,
    /// To be handed to the next plan.
    pub memory: Memory,
}

/// Timers and estimates that go from one plan to the next. Losing them changes when something happens, never whether it does.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    queue: QueueMemory,
    regrow: regrow::RegrowMemory,
    headroom: headroom::HeadroomMemory,
    turns: targets::TurnMemory,
    lengths: Lengths,
    pub type_speeds: TypeSpeeds,
}

pub fn plan(snapshot: &Snapshot, settings: &Settings, memory: &Memory) -> Plan {
    // Only a finished plan shows that a pause helps nobody, and the job must then be left as if it had never been touched.
    let mut spared = Vec::new();
    for _ in 1..MOST_TRIES {
        let (plan, needless) = plan_sparing(snapshot, settings, memory, &spared);
        if needless.is_empty() {
            return plan;
        }
        spared.extend(needless);
    }
    plan_sparing(snapshot, settings, memory, &spared).0
}

/// Pauses none of the `spared` jobs. Also returns those that it has paused needlessly.
fn plan_sparing(snapshot: &Snapshot, settings: &Settings, memory: &Memory, spared: &[JobId]) -> (Plan, Vec<JobId>) {
    // 1. Count what is there, and what was promised to other people's pods.
    let Settings { max_load, growth_nodes, topology_labels, .. } = settings;
    let type_speeds = memory.type_speeds.with(&snapshot.jobs, settings.policy.rules.tries_new_gpu_types());
    let mut state = state::from_snapshot(snapshot, max_load, growth_nodes.as_ref(), topology_labels, &type_speeds);
    let lengths = memory.lengths.with(&snapshot.jobs);
    lengths.inform(&mut state);
    let mut queue = PendingQueue::new(&mut state, &snapshot.pods, settings, &memory.queue);

    // 2. Take from each job what it may not have.
    limits::enforce_bounds(&mut state, settings.policy);
    if settings.pauses_long_jobs {
        pause::pause_long_jobs(&mut state, settings.min_runtime, spared);
    }

    // 3. Serve the minimums and other people's pods, shrinking or preempting jobs for them.
    queue.admit(&mut state);

    // 4. Keep free what other people's pods have just left, and room for the next new jobs.
    let mut regrow = regrow::hold_capacity(&mut state, settings.regrow_delay, &memory.regrow);
    let headroom = headroom::keep_free(&mut state, settings.regrow_delay, &memory.headroom);

    // 5. Share out the rest. Each part can free capacity for another, so they repeat until nothing changes.
    let mut is_repacked = false;
    for round in 0..MOST_ROUNDS {
        let before = (state.moves().len(), queue.nominated_pods());
        limits::enforce_ceilings(&mut state);
        limits::enforce_team_limits(&mut state);
        let needs_another_round = settings.policy.rules.rebalance(&mut state, round == 0);
        spanning::move_into_one_domain(&mut state);
        growth::share_out(&mut state, settings.policy);
        guarantee::reclaim_in_other_domains(&mut state);
        queue.admit(&mut state);
        if needs_another_round || (state.moves().len(), queue.nominated_pods()) != before {
            continue;
        }

        // 6. Pack the new trainers onto fewer nodes, once. If that moves any, settle again.
        if is_repacked || !placement::repack(&mut state) {
            break;
        }
        is_repacked = true;
    }

    // 7. Note what the next plan must remember, and give each job its target with the reason for it.
    let needless = pause::needless(&mut state);
    regrow::note_losses(&state, &mut regrow);
    let (queue, awaited_nodes) = queue.conclude(&mut state);
    let giving_up = unreachable::jobs_that_give_up(&mut state, settings.policy);
    let mut turns = targets::Turns::new(&state, &memory.turns);
    let targets = targets::build(&mut state, snapshot, settings, awaited_nodes, &giving_up, &mut turns);
    (Plan { targets, memory: Memory { queue, regrow, headroom, turns: turns.memory, lengths, type_speeds } }, needless)
}
