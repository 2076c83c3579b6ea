//! The `speed` policy: sizes jobs so that they finish soonest on average, and places them on few nodes.
//!
//! A change is kept only if it has more utility, as placed, than what there was, so plans settle.

mod candidate;
mod knapsack;
mod moves;
mod utility;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use candidate::{Baseline, Candidate};

use super::{Policy, SharingRules};
use crate::{
    autoscaler::{
        placement::{PlacementRequest, Victims, grow, shrink},
        state::{ClusterState, JobId, JobInfo, MoveCause, NodeId, Position, TRAINERS, Usage},
    },
    model::{Reason, ResizeCause},
};

pub const POLICY: Policy =
    Policy { name: "speed", help: "The least mean completion time, by the speed that jobs' logs show", rules: &Speed };

/// A plan stops looking for moves between domains after so many that were made, or in one round so many that were not.
const MOST_MOVES: usize = 16;
const MOST_FUTILE_MOVES: usize = 6;

struct Speed;

impl SharingRules for Speed {
    fn tries_new_gpu_types(&self) -> bool {
        true
    }

    /// The first round weighs jobs as they came. Another must follow, which weighs them as the next plan will find them.
    fn rebalance(&self, state: &mut ClusterState, is_first_round: bool) -> bool {
        let mut peers: BTreeMap<_, Vec<JobId>> = BTreeMap::new();
        for job in state.jobs().iter().filter(|job| job.has_minimum()) {
            if (job.sizes().is_elastic() || job.may_change_domain(state.now))
                && !job.workload.is_invalid
                && !job.is_in_cooldown(state.now)
                && !job.has_work_at_stake()
                && job.trainers_to_move() == 0
            {
                peers.entry((Reverse(job.priority()), job.team)).or_default().push(job.id);
            }
        }
        let baseline = if is_first_round { Baseline::AsItCame } else { Baseline::AsPlanned };
        let weigh = |peers: &Vec<JobId>| {
            let elastic = peers.iter().map(|job| state.job(*job)).filter(|job| job.sizes().is_elastic());
            elastic.map(|job| Candidate::new(state, job, baseline)).collect()
        };
        let candidates: Vec<_> = peers.values().map(weigh).collect();
        candidates.into_iter().for_each(|peers| _ = rebalance_peers(state, peers));
        // If nothing has changed, the first round has made this very search.
        if is_first_round || !state.moves().is_empty() {
            peers.values().for_each(|peers| move_between_domains(state, peers));
        }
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

fn move_between_domains(state: &mut ClusterState, peers: &[JobId]) {
    let leavers = state.moves().iter().filter(|each| each.is_removal && each.cause.kind == ResizeCause::BetterNodes);
    let mut made = leavers.map(|each| each.job).collect::<BTreeSet<_>>().len();
    if made >= MOST_MOVES || !peers.iter().any(|job| state.job(*job).may_change_domain(state.now)) {
        return;
    }
    let mut futile = 0;
    for moves::Move { job, to, neighbours } in moves::promising(state, peers, MOST_MOVES + MOST_FUTILE_MOVES) {
        let neighbours = neighbours.iter().map(|job| Candidate::new(state, state.job(*job), Baseline::AsItCame));
        let peers =
            neighbours.chain([Candidate::in_domain(state, state.job(job), Some(to), Baseline::AsItCame)]).collect();
        *if rebalance_peers(state, peers) { &mut made } else { &mut futile } += 1;
        if made == MOST_MOVES || futile == MOST_FUTILE_MOVES {
            break;
        }
    }
}

/// Returns whether anything changed.
fn rebalance_peers(state: &mut ClusterState, mut peers: Vec<Candidate>) -> bool {
    let total = |state: &ClusterState, peers: &[Candidate]| peers.iter().map(|peer| peer.utility(state)).sum::<f64>();
    let before = total(state, &peers);
    knapsack::choose_sizes(state, &mut peers);
    if peers.iter().all(|peer| peer.is_in_place(state)) {
        return false;
    }
    state.dry_run(|state| {
        let _ = resize(state, &peers, true);
        peers.iter_mut().for_each(|peer| peer.stay_if_futile(state));
    });
    [true, false].into_iter().any(|may_move| {
        let gains = |state: &mut ClusterState| {
            resize(state, &peers, may_move)?;
            if total(state, &peers) > before * (1.0 + 1e-9) { Ok(()) } else { Err(()) }
        };
        state.transaction(gains).is_ok()
    })
}

/// Takes the jobs to their chosen sizes, or as near as fits. A group that restarts anyway is placed anew.
fn resize(state: &mut ClusterState, peers: &[Candidate], may_move: bool) -> Result<(), ()> {
    // Whoever shrinks in the place of a job that was forced to, does so for the same cause.
    let forced = state.moves().iter().find(|each| each.is_removal && each.cause.is_forced());
    let cause = forced.map_or(ResizeCause::Speed.into(), |forced| forced.cause);
    let mut changing: Vec<_> = peers.iter().filter(|peer| !peer.is_in_place(state)).collect();
    for peer in &changing {
        let job = state.job(peer.job);
        if peer.changes_domain(state) {
            shrink::remove_pod_set(state, peer.job, TRAINERS, ResizeCause::BetterNodes.into());
        } else if may_move && (job.workload.is_group || !job.workload.started) && can_be_placed_anew(state, job) {
            shrink::remove_pod_set(state, peer.job, TRAINERS, cause);
        } else {
            shrink::to_size(state, peer.job, peer.size(), cause);
        }
    }
    changing.retain(|peer| peer.stays_on().is_none_or(|nodes| put_back(state, peer.job, nodes, cause).is_err()));
    changing.sort_by_key(|peer| (state.job(peer.job).trainers().class.nodes.len(), Reverse(peer.size())));
    // Where its pods are now must not count, or a group would stay as scattered as it is.
    state.with_counts_only(|state| changing.iter().try_for_each(|peer| fill(state, peer, cause)))
}

/// Admission chose the domains of one that spans several, or prefers a narrow one.
fn can_be_placed_anew(state: &ClusterState, job: &JobInfo) -> bool {
    state.position(job) != Position::Across && job.confinement.as_ref().is_none_or(|of| of.preferred.is_empty())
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

fn fill(state: &mut ClusterState, peer: &Candidate, cause: MoveCause) -> Result<(), ()> {
    let job = state.job(peer.job);
    let heeds_reservation = !job.workload.started || grow::heeds_reservation(state, job);
    let request = PlacementRequest { heeds_reservation, ..PlacementRequest::new(Victims::None, cause) };
    grow::fill(state, peer.job, peer.size(), peer.domain, request).map_err(drop)
}
