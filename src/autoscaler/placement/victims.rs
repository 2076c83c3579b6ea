//! Who may lose trainers to whom, and who does so first.

use std::cmp::Reverse;

use super::{PlacementRequest, Victims};
use crate::{
    autoscaler::state::{ClusterState, JobId, JobInfo, MoveCause, Usage},
    model::{Fulfilment, ResizeCause},
};

/// The share of the cluster that the job's team would borrow with `fewer` trainers, over the team's weight.
///
/// It is negative while the team has less than its guarantee, and 0 for all if there are no teams.
pub fn borrowed_share(state: &ClusterState, job: &JobInfo, fewer: u32) -> f64 {
    if !state.namespaces().has_teams() {
        return 0.0;
    }
    let (team, resource) = (state.team_of(job), job.team_resource);
    let used = state.ledger().of_limit(team.limits[resource]).used(Usage::Planned);
    let borrowed = used - job.main_amount() * i128::from(fewer) - team.guarantees[resource];
    let weight = team.spec.as_ref().map_or(1, |team| team.weight.max(1));
    borrowed as f64 / f64::from(weight) / state.ledger().total(resource).max(1) as f64
}

/// The lowest shrinks first and grows last: the team that borrows most.
pub fn team_order(state: &ClusterState, job: &JobInfo) -> i64 {
    (borrowed_share(state, job, 0) * -1e12) as i64
}

/// The jobs that may be able to give the request a trainer, in victim order. [`can_give`] has the last word.
pub fn in_order(state: &ClusterState, victims: Victims) -> impl Iterator<Item = JobId> {
    let mut teams: Vec<_> = state.victims().by_team.entries().filter(|_| !matches!(victims, Victims::None)).collect();
    teams.sort_by_key(|(_, jobs)| jobs.keys().next().map(|(.., Reverse(job))| team_order(state, state.job(*job))));
    teams.into_iter().flat_map(move |(team, jobs)| {
        // Up to which priority, and at that priority above which fulfilment.
        let (most, above) = match victims {
            Victims::UpTo(most) => (i64::from(most), None),
            Victims::BetterOff { job, peers_above, .. } if state.job(job).team == team => {
                (i64::from(state.job(job).priority()) - i64::from(peers_above.is_none()), peers_above)
            }
            Victims::BetterOff { .. } | Victims::None => (i64::MAX, None),
        };
        let is_better_off = move |priority: i32, fulfilment: Fulfilment| {
            i64::from(priority) < most || (i64::from(priority) == most && above.is_none_or(|than| fulfilment > than))
        };
        let now = jobs.iter().take_while(move |((priority, now, _), _)| is_better_off(*priority, now.0));
        now.filter(move |((priority, ..), left)| is_better_off(*priority, **left)).map(|((.., Reverse(job)), _)| *job)
    })
}

pub fn can_give(state: &ClusterState, victim: JobId, trainers: u32, request: &PlacementRequest) -> bool {
    let victim = state.job(victim);
    let left = victim.size().checked_sub(trainers + victim.trainers_on_unschedulable_nodes());
    let left = left.and_then(|left| victim.sizes().at_most(left));
    let Some(left) = left.filter(|_| request.job() != Some(victim.id)) else { return false };
    match request.victims {
        Victims::None => false,
        Victims::UpTo(priority) => {
            let is_spared = request.heeds_budgets
                && !victim.restarts_anyway()
                && (victim.cannot_afford_restart(state.now)
                    || victim.has_work_at_stake()
                    || victim.workload.is_rewinding);
            victim.priority() <= priority && !is_spared
        }
        Victims::BetterOff { job, share, peers_above, heeds_cooldown } => {
            let must_wait = heeds_cooldown
                && (victim.is_in_cooldown(state.now)
                    || victim.has_work_at_stake()
                    || (!victim.restarts_anyway() && victim.ends_too_soon_to_shrink()));
            let taker = state.job(job);
            if taker.team != victim.team {
                // A team below its guarantee reclaims it at once.
                return stays_better_off(state, victim, victim.size() - left, taker, share)
                    && (share < 0.0 || !must_wait);
            }
            let is_fuller = peers_above.is_some_and(|than| victim.fulfilment_as_victim(left) > than);
            !must_wait && (taker.outranks(victim) || (victim.priority() == taker.priority() && is_fuller))
        }
    }
}

/// Whether the victim's team would keep its guarantee, and stay above the `share` that the taker's team had.
pub fn stays_better_off(state: &ClusterState, victim: &JobInfo, fewer: u32, taker: &JobInfo, share: f64) -> bool {
    let after = borrowed_share(state, victim, fewer);
    after >= 0.0 && if victim.team_resource == taker.team_resource { after > share } else { share < 0.0 }
}

/// Why the victim shrinks. For another job's growth, that is the rule which lets the other job take from it.
pub fn cause(state: &ClusterState, victim: JobId, request: &PlacementRequest) -> MoveCause {
    let (Victims::BetterOff { job, share, .. }, ResizeCause::IdleCapacity) = (request.victims, request.cause.kind)
    else {
        return request.cause;
    };
    let (victim, taker) = (state.job(victim), state.job(job));
    let kind = match victim.team == taker.team {
        false if share < 0.0 => ResizeCause::Guarantee,
        false => ResizeCause::TeamShare,
        true if victim.priority() < taker.priority() => ResizeCause::Priority,
        true => ResizeCause::FairShare,
    };
    MoveCause { kind, for_job: Some(job), ..request.cause }
}
