//! Which nodes have free capacity for a class of pod, and for how many. Without it, each pod would visit every node.
//!
//! A change only notes its node. A class's entry is made when first asked for, and catches up when asked again.

use std::{
    cell::{RefCell, RefMut},
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use super::{CounterId, DomainId, Ledger, NodeId, PerCounter, PodClass, ResourceId, Topology, ids::Id};

#[derive(Default)]
pub struct FreeCapacityIndex {
    changed: Vec<NodeId>,
    /// Every class reads this copy, since the counters themselves are too large for the CPU's cache.
    free: PerCounter<u64>,
    classes: RefCell<Vec<FreeNodes>>,
}

#[derive(Default)]
pub struct FreeNodes {
    /// How far into the changes it has caught up, if it was made at all.
    seen: Option<usize>,
    /// How many pods fit on each node that the class can use.
    fitting: Vec<Option<u32>>,
    by_fitting: BTreeMap<u32, BTreeSet<NodeId>>,
    /// How many fit in each domain.
    totals: Vec<u64>,
}

impl FreeCapacityIndex {
    pub fn new(ledger: &Ledger) -> Self {
        let free = ledger.map(|counter| counter.free().max(0) as u64);
        Self { changed: Vec::new(), free, classes: RefCell::default() }
    }

    /// Must be called whenever a node's planned usage has changed.
    pub fn update(&mut self, ledger: &Ledger, node: NodeId, amounts: &[(ResourceId, i128)]) {
        for (resource, _) in amounts {
            self.free[CounterId::Node(node, *resource)] = ledger.on_node(node, *resource).free().max(0) as u64;
        }
        self.changed.push(node);
    }

    /// Each node whose planned usage has changed, in order and with repeats.
    pub fn changed(&self) -> &[NodeId] {
        &self.changed
    }

    pub fn of(&self, class: &PodClass, topology: &Topology) -> RefMut<'_, FreeNodes> {
        let mut nodes = RefMut::map(self.classes.borrow_mut(), |classes| {
            classes.resize_with(classes.len().max(class.base.position() + 1), FreeNodes::default);
            &mut classes[class.base.position()]
        });
        let fitting = |node| {
            let pairs =
                || class.amounts.iter().map(|(r, amount)| (self.free[CounterId::Node(node, *r)], *amount as u64));
            // Most nodes are full, and comparing is far faster than dividing.
            let fits = pairs().all(|(free, amount)| free >= amount);
            if fits { pairs().map(|(free, amount)| free / amount).fold(u32::MAX.into(), u64::min) as u32 } else { 0 }
        };
        match nodes.seen.replace(self.changed.len()).map(|seen| &self.changed[seen..]) {
            Some(news) if news.len() < class.nodes.len() => {
                for same in news.chunk_by(|a, b| a == b) {
                    if let Some(Some(_)) = nodes.fitting.get(same[0].position()) {
                        nodes.set(same[0], fitting(same[0]), topology);
                    }
                }
            }
            Some(_) => class.nodes.iter().for_each(|node| nodes.set(*node, fitting(*node), topology)),
            None => nodes.fill(&class.nodes, fitting, topology),
        }
        nodes
    }
}

impl FreeNodes {
    pub fn total_in(&self, domain: DomainId) -> u64 {
        self.totals[domain.position()]
    }

    /// The tightest nodes that take `wanted` pods first, and then the emptiest of the rest.
    pub fn best_fits(&self, wanted: u32, among: Range<NodeId>) -> impl Iterator<Item = NodeId> {
        let (enough, fewer) = (self.by_fitting.range(wanted..), self.by_fitting.range(..wanted).rev());
        enough.chain(fewer).flat_map(move |(_, nodes)| nodes.range(among.clone())).copied()
    }

    /// Sets that are made whole from ordered lists cost far less than those that are added to.
    fn fill(&mut self, nodes: &[NodeId], fitting: impl Fn(NodeId) -> u32, topology: &Topology) {
        self.fitting = vec![None; nodes.last().map_or(0, |last| last.position() + 1)];
        self.totals = vec![0; topology.domains().len()];
        let mut lists: BTreeMap<u32, Vec<NodeId>> = BTreeMap::new();
        for &node in nodes {
            let pods = *self.fitting[node.position()].insert(fitting(node));
            if pods > 0 {
                topology.path(node).iter().for_each(|domain| self.totals[domain.position()] += u64::from(pods));
                lists.entry(pods).or_default().push(node);
            }
        }
        self.by_fitting = lists.into_iter().map(|(pods, nodes)| (pods, nodes.into_iter().collect())).collect();
    }

    fn set(&mut self, node: NodeId, pods: u32, topology: &Topology) {
        let before = self.fitting[node.position()].replace(pods).unwrap_or(0);
        if before == pods {
            return;
        }
        for domain in topology.path(node) {
            let total = &mut self.totals[domain.position()];
            *total = *total + u64::from(pods) - u64::from(before);
        }
        if self.by_fitting.get_mut(&before).is_some_and(|nodes| nodes.remove(&node) && nodes.is_empty()) {
            self.by_fitting.remove(&before);
        }
        if pods > 0 {
            self.by_fitting.entry(pods).or_default().insert(node);
        }
    }
}
