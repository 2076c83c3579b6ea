//! The `fair` policy: peers reach equal fulfilment.

use super::{
    Policy, SharingRules,
    move_gain::{self, time_left},
};
use crate::{
    autoscaler::{
        placement::{PlacementRequest, Victims, grow, shrink},
        state::{ClusterState, DomainId, JobId, JobInfo, Position, ResourceId, TRAINERS},
    },
    model::{Fulfilment, Reason, ResizeCause},
};

pub const POLICY: Policy = Policy { name: "fair", help: "Equal fulfilment: (size - min) / (max - min)", rules: &Fair };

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
    let (free, loads) = (state.free_nodes(&job.growth_class), &state.pools()[job.pool].loads);
    let more =
        |&(r, amount): &(ResourceId, i128)| (loads[r].ceiling - loads[r].held - loads[r].planned) / amount.max(1);
    let below_ceiling = job.trainers().class.amounts.iter().map(more).min().unwrap_or(0).max(0);
    let most = (i128::from(job.size()) + below_ceiling).min(job.cap().into()) as u64;
    let fitting =
        |domain| (free.total_in(domain) + if domain == home { job.size().into() } else { 0 }).min(most) as u32;
    let prospect = |domain: DomainId| {
        let gpu_type = state.topology().gpu_type_in(domain);
        let size = job.sizes().at_most(fitting(domain).min(job.growth_cap_on(job.outlooks.on(gpu_type))))?;
        Some((time_left(job, gpu_type, size, domain != home), domain, size))
    };
    // Few domains are worth an estimate: most would not do even if the job scaled perfectly.
    let at_best = |domain| f64::from(fitting(domain)) * job.outlooks.speed(state.topology().gpu_type_in(domain));
    let least = f64::from(job.size()) * job.outlooks.speed(job.gpu_type) * move_gain::LEAST;
    let others = confinement.domains.iter().map(|domain| domain.id).filter(|id| *id != home && at_best(*id) > least);
    let (time, domain, size) = others.filter_map(prospect).min_by(|a, b| a.0.total_cmp(&b.0))?;
    let to_beat = prospect(home)?.0.min(time_left(job, job.gpu_type, job.size(), false)) / move_gain::LEAST;
    (time < to_beat).then_some((domain, size, to_beat))
}

fn move_to(state: &mut ClusterState, id: JobId, domain: DomainId, size: u32, to_beat: f64) -> Result<(), ()> {
    let request =
        PlacementRequest { heeds_reservation: true, ..PlacementRequest::new(Victims::None, ResizeCause::BetterNodes) };
    shrink::remove_pod_set(state, id, TRAINERS, request.cause);
    grow::fill(state, id, size, Some(domain), request).map_err(drop)?;
    move_gain::check(state, id, to_beat)
}
