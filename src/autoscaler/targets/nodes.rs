//! What a job's target says about the kind of nodes that it is on.

use std::collections::BTreeSet;

use crate::{
    autoscaler::state::{ClusterState, DomainCapacity, GPU_TYPES, JobInfo, NodeId, PodSetState},
    model::{HOSTNAME, PlacedOn, SmallerGpus, Unpinned, ZONE},
};

/// Each pod carries the list.
const MOST_HOSTS: usize = 100;

pub fn placed_on(state: &ClusterState, job: &JobInfo) -> PlacedOn {
    let sets = job.pod_sets.iter().filter(|pods| job.trains_on_gpus(pods)).chain([job.trainers()]);
    let nodes = sets.flat_map(|pods| pods.assigned.keys().map(move |node| (pods, state.nodes()[*node])));
    let (mut gpu_types, mut zones) = (BTreeSet::new(), BTreeSet::new());
    for (pods, node) in nodes {
        gpu_types.extend(node.gpu.as_ref().filter(|_| pods.class.accelerators > 0).map(|gpu| &gpu.name));
        zones.extend(node.labels.get(ZONE).map(String::as_str));
    }
    PlacedOn { gpu_types: gpu_types.into_iter().cloned().collect(), zones: zones.into_iter().map(Into::into).collect() }
}

/// Without these, the scheduler would put such pods on any GPU type and in any domain.
pub fn unpinned(state: &ClusterState, job: &JobInfo) -> Vec<Unpinned> {
    let steer = |pods: &PodSetState| {
        let depth = job.confinement.as_ref().filter(|_| pods.is_confined).map_or(0, |confinement| confinement.depth);
        let mut labels: BTreeSet<&str> = state.topology().levels_to(depth).iter().copied().collect();
        labels.extend((depth > 0).then_some(ZONE));
        let constraints = &pods.class.requirements.constraints;
        let is_counted_by_type = !pods.class.type_limits.is_empty() && !constraints.devices.may_not_match;
        let mut unlabelled = BTreeSet::new();
        if depth >= GPU_TYPES || !constraints.gpus.is_any() || is_counted_by_type {
            for gpu in pods.assigned.keys().filter_map(|node| state.nodes()[*node].gpu.as_ref()) {
                labels.extend(gpu.label);
                unlabelled.extend((gpu.label.is_none() && state.topology().gpu_types().len() > 1).then_some(&gpu.name));
            }
        }
        let hosts_by_type = unlabelled.into_iter().map(|name| hosts_with(state, pods, name)).collect();
        Unpinned { role: pods.role.clone(), labels: labels.into_iter().map(Into::into).collect(), hosts_by_type }
    };
    job.pod_sets.iter().filter(|pods| pods.class.requirements.constraints.unmodelled).map(steer).collect()
}

/// The planned nodes of a GPU type, and some more to choose from.
fn hosts_with(state: &ClusterState, pods: &PodSetState, gpu_type: &str) -> Vec<String> {
    let host = |node: &NodeId| {
        let node = state.nodes()[*node];
        node.labels.get(HOSTNAME).filter(|_| node.gpu.as_ref().is_some_and(|gpu| &*gpu.name == gpu_type))
    };
    let more = pods.class.nodes.iter().filter_map(host).take(MOST_HOSTS);
    pods.assigned.keys().filter_map(host).chain(more).collect::<BTreeSet<_>>().into_iter().cloned().collect()
}

pub fn smaller_gpus(state: &ClusterState, job: &JobInfo) -> Option<SmallerGpus> {
    let (topology, PodSetState { class, assigned, min, .. }) = (state.topology(), job.trainers());
    let nodes = || assigned.keys().filter(|_| !job.by_gpu_type.is_empty()).map(|node| state.nodes()[*node]);
    let gpus = nodes().filter_map(|node| node.gpu.as_ref());
    let smallest = gpus.reduce(|least, gpu| if least.seems_larger_than(gpu) { gpu } else { least })?;
    let will_do = |domain: &&DomainCapacity| {
        let mut limits = class.type_limits_on(topology.nodes(domain.id).start);
        topology.gpu_type_in(domain.id).is_some_and(|id| topology.gpu_types()[id].seems_larger_than(smallest))
            && limits.all(|limit| state.ledger().of_limit(limit).capacity() >= class.accelerators * i128::from(*min))
    };
    let holds = match job.confinement.as_ref().filter(|confinement| confinement.is_required) {
        Some(confinement) => confinement.domains.iter().filter(will_do).map(|domain| domain.holds).max()?,
        None => job.by_gpu_type.iter().filter(will_do).map(|domain| domain.holds).sum(),
    };
    let nodes = nodes().filter(|node| node.gpu.as_ref().is_some_and(|gpu| gpu.name == smallest.name));
    (holds >= u64::from(*min))
        .then(|| SmallerGpus { gpu: smallest.clone(), nodes: nodes.map(|node| node.name.clone()).collect() })
}
