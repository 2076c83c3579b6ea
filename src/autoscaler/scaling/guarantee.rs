//! Moves a group to where its team's guarantee is lent out. Growth alone reclaims it only in the group's own domain.

use crate::{
    autoscaler::{
        placement::{PlacementRequest, Victims, assign, grow::step_up, shrink, victims::borrowed_share},
        policy::move_gain,
        state::{ClusterState, DomainId, JobId, JobInfo, Position, TRAINERS},
    },
    model::ResizeCause,
};

pub fn reclaim_in_other_domains(state: &mut ClusterState) {
    for id in state.jobs().ids() {
        let job = state.job(id);
        if borrowed_share(state, job, 0) < 0.0 && job.size() < job.growth_cap() && job.may_change_domain(state.now) {
            let to_beat = move_gain::time_left(job, job.gpu_type, job.size(), false) / move_gain::LEAST;
            let domains = larger_domains(state, job);
            domains.into_iter().any(|domain| state.transaction(|state| move_to(state, id, domain, to_beat)).is_ok());
        }
    }
}

/// Those of its GPU type where free capacity, and what is above other jobs' minimums, would hold more than it has.
fn larger_domains(state: &ClusterState, job: &JobInfo) -> Vec<DomainId> {
    let Position::In(home) = state.position(job) else { return Vec::new() };
    let (topology, free) = (state.topology(), state.free_nodes(&job.growth_class));
    let is_larger = |domain: &DomainId| {
        let shrinkable = state.victims().in_domain[*domain] / job.trainers().class.accelerators.max(1);
        i128::from(free.total_in(*domain)) + shrinkable > job.size().into()
    };
    let domains = job.confinement.iter().flat_map(|confinement| confinement.domains.iter()).map(|domain| domain.id);
    let is_alike = |domain: &DomainId| *domain != home && topology.gpu_type_in(*domain) == topology.gpu_type_in(home);
    domains.filter(is_alike).filter(is_larger).collect()
}

fn move_to(state: &mut ClusterState, id: JobId, domain: DomainId, to_beat: f64) -> Result<(), ()> {
    let victims = |state: &ClusterState| {
        let share = borrowed_share(state, state.job(id), 0);
        (share < 0.0).then_some(Victims::BetterOff { job: id, share, peers_above: None, heeds_cooldown: true })
    };
    shrink::remove_pod_set(state, id, TRAINERS, ResizeCause::BetterNodes.into());
    let (min, cap, mark) = (state.job(id).sizes().min(), state.job(id).growth_cap(), state.moves().len());
    let request = PlacementRequest::new(victims(state).ok_or(())?, ResizeCause::IdleCapacity);
    let request = PlacementRequest { heeds_reservation: true, within: Some(domain.into()), ..request };
    assign(state, (id, TRAINERS), min, cap, request).map_err(drop)?;
    shrink::round_down_victims(state, mark);
    while state.job(id).sizes().above(state.job(id).size()).is_some_and(|next| next <= cap)
        && let Some(victims) = victims(state)
        && step_up(state, id, cap, victims).is_ok()
    {}
    move_gain::check(state, id, to_beat)
}
