//! Shrinks jobs that have more than they may: by their spec, by `--max-load`, or by their team's limit.

use crate::{
    autoscaler::{
        placement::{PlacementRequest, Victims, shrink},
        policy::Policy,
        state::{ClusterState, MoveCause},
    },
    model::ResizeCause,
};

/// Brings each job down to a size that its spec and the policy allow.
pub fn enforce_bounds(state: &mut ClusterState, policy: Policy) {
    for id in state.jobs().ids() {
        let job = state.job(id);
        let was_refused = job.lost_capacity || job.cap() < job.sizes().max();
        let cause = if was_refused { ResizeCause::RoomLost } else { ResizeCause::SpecChanged };
        shrink::to_size(state, id, job.size().min(job.cap()), cause.into());
        policy.rules.trim(state, id);
    }
}

/// Shrinks the jobs whose nodes are loaded above the ceiling in a resource that they use.
pub fn enforce_ceilings(state: &mut ClusterState) {
    for pool in state.pools().ids() {
        // If this plan admitted a job to these nodes, the shrinking is on its account.
        let arrival = state.moves().iter().find(|each| {
            !each.is_removal && each.cause.kind == ResizeCause::WaitingJob && state.pools()[pool].contains(each.node)
        });
        let cause = arrival.map_or(ResizeCause::OverCeiling.into(), |arrival| arrival.cause);
        for resource in state.ledger().resources().ids() {
            let request =
                PlacementRequest::new(Victims::UpTo(i32::MAX), MoveCause { short_of: Some(resource), ..cause });
            while state.pools()[pool].loads[resource].is_over() {
                let mark = state.moves().len();
                let Ok(()) = shrink::relieve_pool(state, (pool, resource), &request, |job| job.pool == pool) else {
                    break;
                };
                shrink::round_down_victims(state, mark);
            }
        }
    }
}

/// Shrinks the jobs of a team that is above its limit, as it is when that was lowered or its other pods grew.
pub fn enforce_team_limits(state: &mut ClusterState) {
    let request = PlacementRequest::new(Victims::UpTo(i32::MAX), ResizeCause::TeamLimit);
    let limits: Vec<_> = state.namespaces().teams().iter().flat_map(|team| team.limits.iter().copied()).collect();
    for limit in limits {
        while state.ledger().of_limit(limit).free() < 0 {
            let mark = state.moves().len();
            let Ok(()) = shrink::relieve_limit(state, limit, &request) else { break };
            shrink::round_down_victims(state, mark);
        }
    }
}
