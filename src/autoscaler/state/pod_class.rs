//! What one pod needs, in the board's terms. Pods that are alike share one value, and so the work done for it.

use std::{collections::HashMap, rc::Rc, sync::Arc};

use super::board::{Board, MeterId, NodeId, ResourceId};
use crate::model::{Constraints, Node, PodRequirements};

type Charges = Vec<(MeterId, i128)>;

pub struct Demand {
    pub requirements: Arc<PodRequirements>,
    pub amounts: Vec<(ResourceId, i128)>,
    /// The caps of quotas and of its team.
    pub quotas: Vec<(MeterId, i128)>,
    /// The nodes that would take it if they were empty.
    pub nodes: Rc<[NodeId]>,
    /// The most of it that any of them holds.
    pub per_node: u32,
    /// Shared by demands with the same amounts and nodes. See [`super::vacancies`].
    pub class: usize,
}

impl Demand {
    pub fn amount(&self, resource: ResourceId) -> i128 {
        self.amounts.iter().find(|(known, _)| *known == resource).map_or(0, |(_, amount)| *amount)
    }

    pub fn can_use(&self, node: NodeId) -> bool {
        self.nodes.binary_search(&node).is_ok()
    }

    /// The same on fewer nodes.
    pub fn only_on(self: &Rc<Self>, board: &Board, keep: impl Fn(&Node) -> bool) -> Rc<Self> {
        let nodes: Rc<[NodeId]> = self.nodes.iter().copied().filter(|node| keep(board.nodes[*node])).collect();
        if nodes.len() == self.nodes.len() {
            self.clone()
        } else {
            Rc::new(Self { nodes, class: board.vacancies.new_class(), ..self.with_quotas(self.quotas.clone()) })
        }
    }

    fn with_quotas(&self, quotas: Vec<(MeterId, i128)>) -> Self {
        Self {
            requirements: self.requirements.clone(),
            amounts: self.amounts.clone(),
            quotas,
            nodes: self.nodes.clone(),
            ..*self
        }
    }
}

/// Turns shapes into demands, matching each distinct shape against the nodes only once.
#[derive(Default)]
pub struct Demands<'a> {
    matching: HashMap<&'a Constraints, Vec<NodeId>>,
    by_shape: HashMap<&'a PodRequirements, Rc<Demand>>,
    by_quotas: HashMap<(usize, Charges), Rc<Demand>>,
}

impl<'a> Demands<'a> {
    /// The demand of a pod to be made in `namespace`, or of one that exists and so has passed its quotas.
    pub fn of(&mut self, board: &Board, requirements: &'a Arc<PodRequirements>, namespace: Option<&str>) -> Rc<Demand> {
        let matching = &mut self.matching;
        let plain = self.by_shape.entry(requirements).or_insert_with(|| {
            let matches = |node: &NodeId| requirements.constraints.mismatch(board.nodes[*node]).is_none();
            let matching = matching
                .entry(&requirements.constraints)
                .or_insert_with(|| (0..board.nodes.len()).filter(matches).collect());
            let amounts = amounts(board, requirements);
            let mut by_model = vec![None; board.nodes.len()];
            let mut holds = |node: &NodeId| {
                *by_model[board.models[*node]]
                    .get_or_insert_with(|| board.room(&amounts, *node, |meter| meter.capacity))
            };
            let mut per_node = 0;
            let nodes = matching
                .iter()
                .filter(|node| {
                    let holds = holds(node);
                    per_node = per_node.max(holds);
                    holds > 0
                })
                .copied()
                .collect();
            Rc::new(Demand {
                requirements: requirements.clone(),
                amounts,
                quotas: Vec::new(),
                nodes,
                per_node,
                class: board.vacancies.new_class(),
            })
        });
        let Some(namespace) = namespace else { return plain.clone() };
        let mut quotas = quota_charges(board, namespace, requirements);
        quotas.extend(board.team_charges(namespace, &plain.amounts));
        let charged = self.by_quotas.entry((plain.class, quotas));
        charged.or_insert_with_key(|(_, quotas)| Rc::new(plain.with_quotas(quotas.clone()))).clone()
    }
}

pub fn amounts(board: &Board, requirements: &PodRequirements) -> Vec<(ResourceId, i128)> {
    let known = |(name, amount): (_, i64)| Some((board.resources.binary_search(name).ok()?, amount.into()));
    requirements.requests.iter().filter_map(known).collect()
}

pub fn quota_charges(board: &Board, namespace: &str, requirements: &PodRequirements) -> Vec<(MeterId, i128)> {
    let quotas = board.quotas.get(namespace).into_iter().flatten().filter(|(quota, _)| quota.covers(requirements));
    let charges = quotas.flat_map(|(quota, first)| (*first..).zip(quota.charges(requirements).map(i128::from)));
    charges.filter(|(_, amount)| *amount > 0).collect()
}
