//! How full the whole cluster is, and what each team uses. Each job has a ceiling of its own, over the nodes that it can use.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use super::{max_load::MaxLoad, type_speeds::TypeSpeeds};
use crate::model::{
    CPU, GpuType, GpuTypeLoad, Load, Node, Pod, ResourceName, Resources, SELECTED_DEVICES, Team, TeamUse, gpu_type_in,
    in_whole_units, is_accelerator, is_device, is_network_device,
};

/// The pods that hold capacity on a ready node.
pub fn holders<'a>(nodes: &'a [Arc<Node>], pods: &'a [Arc<Pod>]) -> impl Iterator<Item = &'a Arc<Pod>> {
    let ready: HashSet<&str> = nodes.iter().filter(|node| node.down_since.is_none()).map(|node| &*node.name).collect();
    let is_holding = move |pod: &&Arc<Pod>| {
        !pod.ended && !pod.is_placeholder && pod.node.as_deref().is_some_and(|node| ready.contains(node))
    };
    pods.iter().filter(is_holding)
}

/// The resource that matters most comes first: the most plentiful accelerator or other device, or else CPU.
pub fn loads(nodes: &[Arc<Node>], pods: &[Arc<Pod>], max_load: &MaxLoad) -> Vec<Load> {
    let mut sums: BTreeMap<&ResourceName, (i128, i128)> = BTreeMap::new();
    let ready = nodes.iter().filter(|node| node.down_since.is_none());
    for (resource, amount) in ready.flat_map(|node| node.allocatable.iter()) {
        sums.entry(resource).or_default().0 += i128::from(amount);
    }
    // Jobs keep the trainers that they have on a cordoned node, but cannot grow there.
    let mut cordoned = Resources::default();
    nodes
        .iter()
        .filter(|node| node.down_since.is_none() && node.is_cordoned())
        .for_each(|node| cordoned.add(&node.allocatable));
    for (resource, amount) in holders(nodes, pods).flat_map(|pod| pod.requirements.requests.iter()) {
        sums.entry(resource).and_modify(|(_, requested)| *requested += i128::from(amount));
    }
    let mut sums: Vec<_> = sums.into_iter().filter(|(name, _)| !name.starts_with(SELECTED_DEVICES)).collect();
    sums.sort_by_key(|(name, (total, _))| {
        let kind = (is_network_device(name), !name.ends_with("/gpu"), !is_accelerator(name));
        (kind, if is_device(name) { -total } else { (&***name != CPU).into() })
    });
    let load = |(resource, (total, requested)): (&ResourceName, (i128, i128))| Load {
        resource: resource.clone(),
        allocatable: in_whole_units(resource, total),
        requested: in_whole_units(resource, requested),
        ceiling: in_whole_units(resource, max_load.ceiling(resource, total - i128::from(cordoned.get(resource)), 1)),
    };
    sums.into_iter().map(load).collect()
}

/// In order of name. The speeds are those that one namespace's jobs have shown, or any.
pub fn gpu_type_loads(
    nodes: &[Arc<Node>],
    pods: &[Arc<Pod>],
    speeds: &TypeSpeeds,
    namespace: Option<&str>,
) -> Vec<GpuTypeLoad> {
    let mut requested: HashMap<&str, f64> = HashMap::new();
    for pod in holders(nodes, pods) {
        let node = pod.node.as_deref().unwrap_or_default();
        *requested.entry(node).or_default() += pod.requirements.requests.accelerators() as f64;
    }
    let mut loads: BTreeMap<&str, (&GpuType, GpuTypeLoad)> = BTreeMap::new();
    for node in nodes.iter().filter(|node| node.down_since.is_none()) {
        let Some(gpu) = &node.gpu else { continue };
        let empty = || (gpu, GpuTypeLoad { gpu_type: gpu.name.to_string(), ..GpuTypeLoad::default() });
        let (_, load) = loads.entry(&gpu.name).or_insert_with(empty);
        load.nodes += 1;
        load.allocatable += node.allocatable.accelerators() as f64;
        load.requested += requested.get(&*node.name).unwrap_or(&0.0);
        load.memory = load.memory.into_iter().chain(gpu.memory).min();
    }
    let (types, loads): (Vec<_>, Vec<_>) = loads.into_values().unzip();
    loads
        .into_iter()
        .zip(speeds.measured(&types, namespace))
        .map(|(load, speed)| GpuTypeLoad { speed, ..load })
        .collect()
}

/// In `main`, in the other accelerators that a team holds, and in each resource that it has a guarantee or a limit of.
/// The namespaces that are in no team come last, as one, if they hold any of the former.
pub fn team_uses(
    teams: &[Arc<Team>],
    nodes: &[Arc<Node>],
    pods: &[Arc<Pod>],
    main: Option<&ResourceName>,
) -> Vec<TeamUse> {
    let no_team = Arc::new(Team { name: "(no team)".into(), weight: 1, ..Team::default() });
    let mut teams: Vec<_> = teams.iter().map(|team| (team, Resources::default())).collect();
    teams.sort_by_key(|(team, _)| &team.name);
    let last = teams.len();
    teams.extend((last > 0).then(|| (&no_team, Resources::default())));
    let mut owners: HashMap<&str, usize> = HashMap::new();
    for (at, (team, _)) in teams.iter().enumerate().rev() {
        owners.extend(team.namespaces.iter().map(|namespace| (&**namespace, at)));
    }
    let by_name: HashMap<_, _> = nodes.iter().map(|node| (&node.name, node)).collect();
    for pod in holders(nodes, pods) {
        let Some((team, used)) = teams.get_mut(*owners.get(&*pod.namespace).unwrap_or(&last)) else { continue };
        let (requests, node) = (&pod.requirements.requests, pod.node.as_ref().and_then(|name| by_name.get(name)));
        used.add(requests);
        for name in team.resources() {
            if gpu_type_in(name).zip(node).is_some_and(|(wanted, node)| node.has_gpu_type(wanted)) {
                used.set(name, used.get(name) + requests.accelerators());
            }
        }
    }
    let mut uses = Vec::new();
    for (at, (team, used)) in teams.iter().enumerate() {
        let mut resources = team.resources();
        resources.extend(main.filter(|main| at < last || used.get(main) > 0));
        resources.extend(used.iter().map(|(name, _)| name).filter(|name| is_accelerator(name)));
        uses.extend(resources.into_iter().map(|resource| {
            let whole = |amount: i64| in_whole_units(resource, amount.into());
            TeamUse {
                team: team.name.clone(),
                weight: team.weight,
                resource: resource.clone(),
                used: whole(used.get(resource)),
                guaranteed: whole(team.guaranteed.get(resource)),
                limit: team.limits.iter().find(|(name, _)| name == resource).map(|(_, limit)| whole(*limit)),
            }
        }));
    }
    uses
}
