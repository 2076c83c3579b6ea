//! What one pod needs, in the ledger's terms. Pods that are alike share one class, and so the work done for it.

use std::{ops::Range, rc::Rc, sync::Arc};

use foldhash::HashMap;

use super::{
    Counter, CounterId, Depth, DomainId, IdVec, Ledger, LimitId, Neighbourhood, NodeId, PodClassId, ResourceId,
    Topology, ids::Id,
};
use crate::model::{Constraints, Node, PodRequirements};

type LimitCharges = Vec<(LimitId, i128)>;
/// A team's limits on GPU types, each with some of the nodes that it applies on.
pub type TypeLimits = Vec<(LimitId, Range<NodeId>)>;

/// What a domain would hold of a class if it were empty: in all, and on its largest node.
#[derive(Clone, Copy)]
pub struct DomainCapacity {
    pub id: DomainId,
    pub holds: u64,
    pub per_node: u32,
}

#[derive(Clone)]
pub struct PodClass {
    pub id: PodClassId,
    /// The class with the same amounts and nodes that stands for this one where limits and other pods do not matter.
    pub base: PodClassId,
    pub requirements: Arc<PodRequirements>,
    /// What the pod takes from its node, and from the limits of its quotas and team.
    pub amounts: Vec<(ResourceId, i128)>,
    pub limits: LimitCharges,
    /// Its accelerators count against these too, depending on its node.
    pub type_limits: TypeLimits,
    pub accelerators: i128,
    pub neighbourhood: Neighbourhood,
    /// The nodes that would take it if they were empty, in order, and the most such pods that any of them holds.
    pub nodes: Rc<[NodeId]>,
    pub per_node: u32,
}

impl PodClass {
    pub fn amount(&self, resource: ResourceId) -> i128 {
        self.amounts.iter().find(|(known, _)| *known == resource).map_or(0, |(_, amount)| *amount)
    }

    pub fn can_use(&self, node: NodeId) -> bool {
        self.nodes.binary_search(&node).is_ok()
    }

    pub fn nodes_among(&self, range: Range<NodeId>) -> &[NodeId] {
        let [start, end] = [range.start, range.end].map(|bound| self.nodes.partition_point(|node| *node < bound));
        &self.nodes[start..end]
    }

    pub fn type_limits_on(&self, node: NodeId) -> impl Iterator<Item = LimitId> {
        self.type_limits.iter().filter(move |(_, nodes)| nodes.contains(&node)).map(|(limit, _)| *limit)
    }

    pub fn limits_on(&self, node: NodeId) -> impl Iterator<Item = (LimitId, i128)> {
        self.limits.iter().copied().chain(self.type_limits_on(node).map(|limit| (limit, self.accelerators)))
    }

    /// Every counter that one pod on `node` counts against, with the amount.
    pub fn charges(&self, node: NodeId) -> impl Iterator<Item = (CounterId, i128)> {
        let on_node = self.amounts.iter().map(move |(resource, amount)| (CounterId::Node(node, *resource), *amount));
        on_node.chain(self.limits_on(node).map(|(limit, amount)| (CounterId::Limit(limit), amount)))
    }
}

/// Interns classes, so that each distinct pod is matched against the nodes only once.
#[derive(Default)]
pub struct PodClasses<'a> {
    nodes: IdVec<NodeId, &'a Node>,
    /// For each node, the first that has the same capacities.
    models: IdVec<NodeId, NodeId>,
    matching: HashMap<&'a Constraints, Vec<NodeId>>,
    by_requirements: HashMap<&'a PodRequirements, Rc<PodClass>>,
    by_limits: HashMap<(PodClassId, (LimitCharges, TypeLimits), Neighbourhood), Rc<PodClass>>,
    by_domain: HashMap<(PodClassId, u32, Depth), Rc<[DomainCapacity]>>,
    made: usize,
}

impl<'a> PodClasses<'a> {
    pub fn new(nodes: IdVec<NodeId, &'a Node>) -> Self {
        let mut first_with = HashMap::default();
        let models = nodes.entries().map(|(id, node)| *first_with.entry(&node.allocatable).or_insert(id)).collect();
        Self { nodes, models, ..Self::default() }
    }

    /// The class of a pod that counts against no limits.
    pub fn of(&mut self, ledger: &Ledger, requirements: &'a Arc<PodRequirements>) -> Rc<PodClass> {
        let class = self.by_requirements.entry(requirements).or_insert_with(|| {
            let matches = |node: &NodeId| requirements.constraints.mismatch(self.nodes[*node]).is_none();
            let matching = self.matching.entry(&requirements.constraints);
            let matching = matching.or_insert_with(|| self.nodes.ids().filter(matches).collect());
            let (amounts, mut per_node) = (ledger.amounts(requirements), 0);
            // The ledger leaves out a resource that no node has.
            let is_on_offer = amounts.len() == requirements.requests.iter().count();
            let mut by_model: IdVec<NodeId, _> = self.nodes.ids().map(|_| None).collect();
            let holds_one = |node: &NodeId| {
                let count = || ledger.pods_that_fit(&amounts, *node, Counter::capacity);
                let holds = *by_model[self.models[*node]].get_or_insert_with(count);
                per_node = per_node.max(holds);
                holds > 0
            };
            let candidates = if is_on_offer { &matching[..] } else { &[] };
            let (id, nodes) = (next_id(&mut self.made), candidates.iter().copied().filter(holds_one).collect());
            let requirements = requirements.clone();
            Rc::new(PodClass {
                id,
                base: id,
                accelerators: requirements.requests.accelerators().into(),
                requirements,
                amounts,
                limits: Vec::new(),
                type_limits: Vec::new(),
                neighbourhood: Neighbourhood::default(),
                nodes,
                per_node,
            })
        });
        class.clone()
    }

    pub fn with_limits(
        &mut self,
        class: &PodClass,
        limits: (LimitCharges, TypeLimits),
        among: Neighbourhood,
    ) -> Rc<PodClass> {
        let limited = self.by_limits.entry((class.id, limits, among)).or_insert_with_key(|(_, limits, among)| {
            let per_node = if among.one_per_node().is_some() { class.per_node.min(1) } else { class.per_node };
            let (id, (limits, type_limits), neighbourhood) = (next_id(&mut self.made), limits.clone(), among.clone());
            Rc::new(PodClass { id, limits, type_limits, neighbourhood, per_node, ..class.clone() })
        });
        limited.clone()
    }

    /// The domains at `depth` that have nodes for the class, in order.
    pub fn by_domain(
        &mut self,
        class: &PodClass,
        depth: Depth,
        topology: &Topology,
        ledger: &Ledger,
    ) -> Rc<[DomainCapacity]> {
        let count = || {
            let mut by_model: IdVec<NodeId, _> = self.nodes.ids().map(|_| None).collect();
            let domain_of = |node: &NodeId| topology.path(*node)[depth];
            let capacity = |nodes: &[NodeId]| {
                let mut capacity = DomainCapacity { id: domain_of(&nodes[0]), holds: 0, per_node: 0 };
                for node in nodes {
                    let count = || ledger.pods_that_fit(&class.amounts, *node, Counter::capacity).min(class.per_node);
                    let holds = *by_model[self.models[*node]].get_or_insert_with(count);
                    (capacity.holds, capacity.per_node) =
                        (capacity.holds + u64::from(holds), capacity.per_node.max(holds));
                }
                capacity
            };
            class.nodes.chunk_by(|a, b| domain_of(a) == domain_of(b)).map(capacity).collect()
        };
        self.by_domain.entry((class.base, class.per_node, depth)).or_insert_with(count).clone()
    }

    /// The same pod on fewer nodes. It is the same class if `keep` rules none out.
    pub fn only_on(&mut self, class: &Rc<PodClass>, keep: impl Fn(&Node) -> bool) -> Rc<PodClass> {
        let nodes: Rc<[NodeId]> = class.nodes.iter().copied().filter(|node| keep(self.nodes[*node])).collect();
        if nodes.len() == class.nodes.len() {
            return class.clone();
        }
        let id = next_id(&mut self.made);
        Rc::new(PodClass { id, base: id, nodes, ..PodClass::clone(class) })
    }
}

fn next_id(made: &mut usize) -> PodClassId {
    *made += 1;
    PodClassId::new(*made - 1)
}
