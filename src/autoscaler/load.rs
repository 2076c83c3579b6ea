//! How full the whole cluster is, and what each team uses. Each job has a ceiling of its own, over the nodes that it can use.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use super::max_load::MaxLoad;
use crate::model::{CPU, Load, Node, Pod, ResourceName, Resources, Team, TeamUse, in_whole_units, is_device};

/// The pods that hold capacity on a ready node.
pub fn holders<'a>(nodes: &'a [Arc<Node>], pods: &'a [Arc<Pod>]) -> impl Iterator<Item = &'a Arc<Pod>> {
    let ready: HashSet<&str> = nodes.iter().filter(|node| node.down_since.is_none()).map(|node| &*node.name).collect();
    let is_holding = move |pod: &&Arc<Pod>| {
        !pod.ended && !pod.is_placeholder && pod.node.as_deref().is_some_and(|node| ready.contains(node))
    };
    pods.iter().filter(is_holding)
}

/// The resource that matters most comes first: the most plentiful device, or else CPU.
pub fn loads(nodes: &[Arc<Node>], pods: &[Arc<Pod>], max_load: &MaxLoad) -> Vec<Load> {
    let mut sums: BTreeMap<&ResourceName, (i128, i128)> = BTreeMap::new();
    let ready = nodes.iter().filter(|node| node.down_since.is_none());
    for (resource, amount) in ready.flat_map(|node| node.allocatable.iter()) {
        sums.entry(resource).or_default().0 += i128::from(amount);
    }
    for (resource, amount) in holders(nodes, pods).flat_map(|pod| pod.requirements.requests.iter()) {
        sums.entry(resource).and_modify(|(_, requested)| *requested += i128::from(amount));
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|(name, (total, _))| {
        (!name.ends_with("/gpu"), if is_device(name) { -total } else { (&***name != CPU).into() })
    });
    let load = |(resource, (total, requested)): (&ResourceName, (i128, i128))| Load {
        resource: resource.clone(),
        allocatable: in_whole_units(resource, total),
        requested: in_whole_units(resource, requested),
        ceiling: in_whole_units(resource, max_load.ceiling(resource, total, 1)),
    };
    sums.into_iter().map(load).collect()
}

/// In each resource that a team has a guarantee or a limit of, or else in `main`.
pub fn team_uses(
    teams: &[Arc<Team>],
    nodes: &[Arc<Node>],
    pods: &[Arc<Pod>],
    main: Option<&ResourceName>,
) -> Vec<TeamUse> {
    let mut teams: Vec<_> = teams.iter().map(|team| (team, Resources::default())).collect();
    teams.sort_by_key(|(team, _)| &team.name);
    let mut owners: HashMap<&str, usize> = HashMap::new();
    for (at, (team, _)) in teams.iter().enumerate().rev() {
        owners.extend(team.namespaces.iter().map(|namespace| (&**namespace, at)));
    }
    for pod in holders(nodes, pods) {
        owners.get(&*pod.namespace).into_iter().for_each(|at| teams[*at].1.add(&pod.requirements.requests));
    }
    let mut uses = Vec::new();
    for (team, used) in &teams {
        let named = team.guaranteed.iter().map(|(name, _)| name).chain(team.limits.iter().map(|(name, _)| name));
        let mut resources: BTreeSet<&ResourceName> = named.collect();
        resources.extend(main.filter(|_| resources.is_empty()));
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
