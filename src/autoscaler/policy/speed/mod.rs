//! The `speed` policy: sizes jobs so that they finish soonest on average, and places them on few nodes.
//!
//! A change is kept only if it has more utility, as placed, than what there was, so plans settle.

mod candidate;
mod knapsack;
mod utility;

use std::{cmp::Reverse, collections::BTreeMap};

use candidate::Candidate;

use super::{Policy, SharingRules};
use crate::{
    autoscaler::{
        placement::{PlacementRequest, Victims, assign, grow, shrink},
        state::{ClusterState, JobId, JobInfo, MoveCause, NodeId, TRAINERS, Usage},
    },
    model::{Reason, ResizeCause},
};

pub const POLICY: Policy =
    Policy { name: "speed", help: "The least mean completion time, by the speed that jobs' logs show", rules: &Speed };

struct Speed;

impl SharingRules for Speed {
    /// The first round weighs jobs as they came. Another must follow, which weighs them as the next plan will find them.
    fn rebalance(&self, state: &mut ClusterState, is_first_round: bool) -> bool {
        let mut peers: BTreeMap<_, Vec<Candidate>> = BTreeMap::new();
        for job in state.jobs().iter().filter(|job| job.has_minimum() && job.sizes().is_elastic()) {
            if !job.workload.is_invalid
                && !job.is_in_cooldown(state.now)
                && !job.has_work_at_stake()
                && job.trainers_to_move() == 0
            {
                peers.entry((Reverse(job.priority()), job.team)).or_default().push(Candidate::new(job, is_first_round));
            }
        }
        peers.into_values().for_each(|peers| rebalance_peers(state, peers));
        is_first_round
    }

    /// Free capacity has been weighed already, so a measured job is left only what other teams and priorities owe it.
    /// One with work at stake was not weighed, and may have what the others left.
    fn may_grow(&self, state: &mut ClusterState, job: JobId) -> bool {
        let was_weighed = !state.job(job).has_work_at_stake();
        !state.job(job).workload.outlook.has_readings()
            || (self.wants_more(state.job(job)) && (!was_weighed || grow::fits_free_capacity(state, job).is_err()))
    }

    fn wants_more(&self, job: &JobInfo) -> bool {
        !job.workload.outlook.has_readings() || utility::gains_by_growing(job)
    }

    fn why_peers_keep_theirs(&self) -> (Reason, &'static str) {
        (Reason::BestUse, "the other jobs gain more from theirs")
    }
}

fn rebalance_peers(state: &mut ClusterState, mut peers: Vec<Candidate>) {
    let total = |state: &ClusterState, peers: &[Candidate]| peers.iter().map(|peer| peer.utility(state)).sum::<f64>();
    let before = total(state, &peers);
    knapsack::choose_sizes(state, &mut peers);
    if peers.iter().all(|peer| peer.is_in_place(state)) {
        return;
    }
    state.dry_run(|state| {
        let _ = resize(state, &peers, true);
        peers.iter_mut().for_each(|peer| peer.stay_if_futile(state));
    });
    for may_move in [true, false] {
        let gains = |state: &mut ClusterState| {
            resize(state, &peers, may_move)?;
            if total(state, &peers) > before * (1.0 + 1e-9) { Ok(()) } else { Err(()) }
        };
        if state.transaction(gains).is_ok() {
            break;
        }
    }
}

/// Takes the jobs to their chosen sizes, or as near as fits. A group that restarts anyway is placed anew.
fn resize(state: &mut ClusterState, peers: &[Candidate], may_move: bool) -> Result<(), ()> {
    // Whoever shrinks in the place of a job that was forced to, does so for the same cause.
    let forced = state.moves().iter().find(|each| each.is_removal && each.cause.is_forced());
    let cause = forced.map_or(ResizeCause::Speed.into(), |forced| forced.cause);
    let mut changing: Vec<_> = peers.iter().filter(|peer| !peer.is_in_place(state)).collect();
    for peer in &changing {
        let workload = state.job(peer.job).workload;
        if may_move && (workload.is_group || !workload.started) {
            shrink::remove_pod_set(state, peer.job, TRAINERS, cause);
        } else {
            shrink::to_size(state, peer.job, peer.size(), cause);
        }
    }
    changing.retain(|peer| peer.stays_on().is_none_or(|nodes| put_back(state, peer.job, nodes, cause).is_err()));
    changing.sort_by_key(|peer| (state.job(peer.job).trainers().class.nodes.len(), Reverse(peer.size())));
    // Where its pods are now must not count, or a group would stay as scattered as it is.
    state.with_counts_only(|state| changing.iter().try_for_each(|peer| fill(state, peer.job, peer.size(), cause)))
}

fn put_back(state: &mut ClusterState, job: JobId, nodes: &BTreeMap<NodeId, u32>, cause: MoveCause) -> Result<(), ()> {
    state.transaction(|state| {
        for (&node, &trainers) in nodes {
            for _ in state.job(job).trainers().on(node)..trainers {
                if !state.occupancy().still_allows(&state.job(job).trainers().class.neighbourhood, node, Usage::Planned)
                {
                    return Err(());
                }
                state.add(job, TRAINERS, node, cause);
            }
        }
        let trainers = state.job(job).trainers();
        let mut charges = nodes.keys().flat_map(|node| trainers.class.charges(*node));
        let fits = charges.all(|(counter, _)| state.ledger().counter(counter).free() >= 0);
        if fits && trainers.assigned == *nodes { Ok(()) } else { Err(()) }
    })
}

fn fill(state: &mut ClusterState, id: JobId, size: u32, cause: MoveCause) -> Result<(), ()> {
    let job = state.job(id);
    let request =
        PlacementRequest { heeds_reservation: !job.workload.started, ..PlacementRequest::new(Victims::None, cause) };
    let (missing, wanted) = (job.sizes().min().saturating_sub(job.size()), size.saturating_sub(job.size()));
    assign(state, (id, TRAINERS), missing, wanted, request).map_err(drop)?;
    while state.job(id).size() < size && grow::step_up(state, id, size, Victims::None).is_ok() {}
    Ok(())
}
