//! The `fair` policy: peers reach equal fulfilment.

use super::{
    Policy, SharingRules,
    move_gain::{self, time_left},
};
use crate::{
    autoscaler::{
        placement::{PlacementRequest, Victims, grow, shrink},
        state::{ClusterState, DomainId, JobId, JobInfo, PoolId, Position, ResourceId, TRAINERS},
    },
    model::{Fulfilment, Reason, ResizeCause},
};

pub const POLICY: Policy = Policy { name: "fair", help: "Equal fulfilment: (size - min) / (max - min)", rules: &Fair };

/// How many of a domain's free nodes are looked at for ceilings.
const NODES_SAMPLED: usize = 8;

struct Fair;

impl SharingRules for Fair {
    /// A job gives back the trainers that were measured to make it no faster.
    fn trim(&self, state: &mut ClusterState, id: JobId) {
        let job = state.job(id);
        let may_shrink = !job.is_in_cooldown(state.now) && !job.has_work_at_stake() && job.trainers_to_move() == 0;
        if may_shrink && job.size() > job.useful_size() && job.outlook().plateau().is_some() {
            shrink::to_size(state, id, job.useful_size(), ResizeCause::NoGain.into());
        }
    }

    /// A group cannot grow beyond its domain, so it moves to one whose free capacity serves it much better.
    fn rebalance(&self, state: &mut ClusterState, _is_first_round: bool) -> bool {
        for id in state.jobs().ids() {
            if let Some((domain, size, to_beat)) = better_domain(state, state.job(id)) {
                let _ = state.transaction(|state| move_to(state, id, domain, size, to_beat));
            }
        }
        false
    }

    fn takes_from_peers_above(&self, job: &JobInfo) -> Option<Fulfilment> {
        Some(job.fulfilment())
    }

    fn why_peers_keep_theirs(&self) -> (Reason, &'static str) {
        (Reason::FairShare, "it has its share of them")
    }
}

/// With the size that the job could have there, and the time that it must beat.
fn better_domain(state: &ClusterState, job: &JobInfo) -> Option<(DomainId, u32, f64)> {
    let Position::In(home) = state.position(job) else { return None };
    let confinement = job.confinement.as_ref().filter(|_| job.may_change_domain(state.now))?;
    let (free, below_own_ceiling) = (state.free_nodes(&job.growth_class), below_ceiling(state, job, job.pool));
    let prospect = |domain: DomainId, most: u64| {
        let gpu_type = state.topology().gpu_type_in(domain);
        let fitting = (free.total_in(domain) + if domain == home { job.size().into() } else { 0 }).min(most);
        let size = job.sizes().at_most(fitting.try_into().unwrap_or(u32::MAX))?;
        let size = job.sizes().at_most(size.min(job.growth_cap_on(job.outlooks.on(gpu_type))))?;
        Some((time_left(job, gpu_type, size, domain != home), domain, size))
    };
    let others = confinement.domains.iter().filter(|domain| domain.id != home);
    let others = others.filter_map(|domain| prospect(domain.id, below_own_ceiling));
    let (time, domain, size) = others.min_by(|a, b| a.0.total_cmp(&b.0))?;
    let staying = prospect(home, below_own_ceiling)?.0.min(time_left(job, job.gpu_type, job.size(), false));
    let to_beat = Some(staying / move_gain::LEAST).filter(|to_beat| time < *to_beat)?;

    // Other jobs' ceilings on those nodes stop most moves, and trying one is slow.
    let allowed_on = |node| state.pools_of(node).iter().map(|pool| below_ceiling(state, job, *pool)).min();
    let most = free.best_fits(1, state.topology().nodes(domain)).take(NODES_SAMPLED).filter_map(allowed_on).max()?;
    (prospect(domain, most)?.0 < to_beat).then_some((domain, size, to_beat))
}

/// The most trainers that a pool's ceiling would let the job have, if it gave up those that it has.
fn below_ceiling(state: &ClusterState, job: &JobInfo, pool: PoolId) -> u64 {
    let more = |&(resource, amount): &(ResourceId, i128)| {
        let load = &state.pools()[pool].loads[resource];
        let (held, applies) = if pool == job.pool { (load.held, true) } else { (0, load.can_be_over()) };
        applies.then(|| u64::try_from((load.ceiling - held - load.planned) / amount.max(1)).unwrap_or(0))
    };
    job.trainers().class.amounts.iter().filter_map(more).min().unwrap_or(u64::MAX).saturating_add(job.size().into())
}

fn move_to(state: &mut ClusterState, id: JobId, domain: DomainId, size: u32, to_beat: f64) -> Result<(), ()> {
    let request =
        PlacementRequest { heeds_reservation: true, ..PlacementRequest::new(Victims::None, ResizeCause::BetterNodes) };
    shrink::remove_pod_set(state, id, TRAINERS, request.cause);
    grow::fill(state, id, size, Some(domain), request).map_err(drop)?;
    move_gain::check(state, id, to_beat)
}
