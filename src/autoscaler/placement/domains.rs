//! Chooses the topology domain for a job's trainers, and the part of it that keeps them nearest together.

use std::cmp::Reverse;

use crate::autoscaler::state::{
    Area, CLUSTER, ClusterState, DomainCapacity, DomainId, FreeNodes, GPU_TYPES, JobInfo, PodSetState, ZONES,
};

/// With racks as domains there can be thousands.
const MOST_TRIED: usize = 32;
/// How a job's speed is taken to grow with its size, when domains are compared.
const SCALING_EXPONENT: f64 = 0.8;

/// Those `among` that could hold the job's minimum, best first, each with whether it has free capacity for that.
///
/// A domain with enough free capacity comes before one where others must shrink. Then the job's speed there decides.
pub fn by_preference(state: &ClusterState, job: &JobInfo, among: &[DomainCapacity]) -> Vec<(DomainId, bool)> {
    let PodSetState { class, min, .. } = job.trainers();
    let (free_nodes, min) = (state.free_nodes(class), u64::from(*min));
    let share = |domain: DomainId| {
        // It would get about half of what is above the other jobs' minimums.
        let shrinkable = (state.victims().in_domain[domain] / class.accelerators.max(1)) as u64;
        (free_nodes.total_in(domain) + shrinkable / 2).min(job.growth_cap().into()).max(min)
    };
    let domains = among.iter().filter(|domain| domain.holds >= min).map(|domain| domain.id);
    let enough = domains.clone().map(share).max().unwrap_or(0).div_ceil(2).max(min);
    let mut domains: Vec<_> = domains.collect();
    domains.sort_by_cached_key(|&domain| {
        let (free, speed) = (free_nodes.total_in(domain), job.outlooks.speed(state.topology().gpu_type_in(domain)));
        // Positive floats are in the order of their bits.
        let throughput = (speed * (share(domain) as f64).powf(SCALING_EXPONENT)).to_bits();
        let spare = if free >= min { free } else { u64::MAX - free - state.victims().in_domain[domain] as u64 };
        let mut limits = class.type_limits_on(state.topology().nodes(domain).start);
        let is_at_limit =
            limits.any(|limit| state.ledger().of_limit(limit).free() < class.accelerators * i128::from(min));
        (is_at_limit, free < enough, Reverse(throughput), spare, domain)
    });
    domains.into_iter().take(MOST_TRIED).map(|domain| (domain, free_nodes.total_in(domain) >= min)).collect()
}

/// What a group may span, least harmful first: one GPU type in several zones, several types in one zone, or anything.
pub fn for_spanning(state: &ClusterState, job: &JobInfo) -> Vec<Area> {
    let topology = state.topology();
    let domains = job.confinement.iter().filter(|each| each.depth == GPU_TYPES).flat_map(|each| each.domains.iter());
    let mut types: Vec<_> = domains.clone().filter_map(|domain| topology.gpu_type_in(domain.id)).collect();
    types.sort_by_key(|gpu_type| (Reverse(job.outlooks.speed(Some(*gpu_type)).to_bits()), *gpu_type));
    types.dedup();
    let mut zones: Vec<_> = domains.map(|domain| topology.path(topology.nodes(domain.id).start)[ZONES]).collect();
    zones.dedup();
    let types = types.into_iter().map(|gpu_type| Area { domain: CLUSTER, gpu_type: Some(gpu_type) });
    types.chain(zones.into_iter().map(Area::from)).take(MOST_TRIED).chain([CLUSTER.into()]).collect()
}

/// The rack, or other deepest domain, of `within` that should take the next of `wanted` more pods of a group.
///
/// The group goes into the smallest domain that holds it, and fills the ones that it is in before it enters another.
pub fn nearest(state: &ClusterState, free: &FreeNodes, pods: &PodSetState, wanted: u32, within: DomainId) -> DomainId {
    let (topology, wanted) = (state.topology(), u64::from(wanted));
    let (domains, deepest) = (topology.domains(), topology.packing_depth());
    if deepest == GPU_TYPES || (pods.size == 0 && wanted <= pods.class.per_node.into()) {
        return within;
    }
    let mut chosen = within;
    if pods.size == 0 {
        let mut holding = vec![within];
        while holding.first().is_some_and(|domain| domains[*domain].depth < deepest) {
            holding = holding.iter().flat_map(|domain| &domains[*domain].children).copied().collect();
            holding.retain(|domain| free.total_in(*domain) >= wanted);
            // Nodes without the label may be anywhere.
            let labelled = holding.iter().copied().filter(|domain| domains[*domain].has_label);
            chosen = labelled.min_by_key(|domain| free.total_in(*domain)).unwrap_or(chosen);
        }
    }
    let rank = |domain: &DomainId| {
        let (is_new, free) = (pods.assigned.range(topology.nodes(*domain)).next().is_none(), free.total_in(*domain));
        (is_new, if free >= wanted { (0, free) } else { (1, u64::MAX - free) })
    };
    while domains[chosen].depth < deepest
        && let Some(child) =
            domains[chosen].children.iter().copied().filter(|child| free.total_in(*child) > 0).min_by_key(rank)
    {
        chosen = child;
    }
    chosen
}
