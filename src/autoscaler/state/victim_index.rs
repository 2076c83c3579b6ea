//! Which jobs could shrink, and on which nodes. In a full cluster most searches fail, and with this they fail fast.

use std::{
    cell::{RefCell, RefMut},
    collections::{BTreeMap, BTreeSet},
};

use super::{
    ClusterState, CounterId, DomainId, IdVec, JobId, JobInfo, Ledger, NodeId, PodClass, PodClassId, Topology, Usage,
    ids::{TeamId, add_to_count},
    job::VictimOrder,
};
use crate::model::Fulfilment;

pub struct VictimIndex {
    /// Each team's jobs that are above their minimum, with the most fulfilment that each would have left.
    pub by_team: IdVec<TeamId, BTreeMap<VictimOrder, Fulfilment>>,
    /// The nodes with trainers of such jobs, and how many.
    pub nodes: BTreeMap<NodeId, u32>,
    /// The accelerators that such jobs have in each domain. A trainer without any counts as one.
    pub in_domain: IdVec<DomainId, i128>,
    /// The jobs with trainers on each node, whether or not they could shrink.
    pub jobs_on: IdVec<NodeId, BTreeSet<JobId>>,
    pub(super) freeable: FreeableIndex,
}

/// A class's entry is made when first asked for, and catches up when asked again.
#[derive(Default)]
pub struct FreeableIndex {
    /// Each node on which the trainers that could go have changed.
    changed: Vec<NodeId>,
    classes: RefCell<IdVec<PodClassId, Freeable>>,
}

#[derive(Default)]
struct Freeable {
    /// How far it has caught up with those changes, and with those to the nodes' planned usage.
    seen: Option<(usize, usize)>,
    nodes: BTreeSet<NodeId>,
}

impl VictimIndex {
    /// The nodes with victims where such a pod would fit, if they and all filler left. Only one may be held at a time.
    pub fn freeable(&self, state: &ClusterState, class: &PodClass) -> RefMut<'_, BTreeSet<NodeId>> {
        let could_fit = |node: &NodeId| {
            let has_enough = |&(resource, amount): &_| {
                let counter = state.ledger.on_node(*node, resource);
                counter.free() + counter.used(Usage::Shrinkable) + counter.used(Usage::Filler) >= amount
            };
            class.amounts.iter().all(has_enough) && class.can_use(*node)
        };
        let (own, planned) = (&self.freeable.changed, state.free_capacity.changed());
        RefMut::map(self.freeable.classes.borrow_mut(), |classes| {
            let Freeable { seen, nodes } = classes.grown_to(class.base);
            match seen.replace((own.len(), planned.len())).map(|seen| [&own[seen.0..], &planned[seen.1..]]) {
                Some(news) if news[0].len() + news[1].len() < self.nodes.len() => {
                    for node in news.iter().flat_map(|news| news.chunk_by(|a, b| a == b)).map(|same| &same[0]) {
                        let is_freeable = could_fit(node) && self.nodes.contains_key(node);
                        if is_freeable {
                            nodes.insert(*node)
                        } else {
                            nodes.remove(node)
                        };
                    }
                }
                _ => *nodes = self.nodes.keys().copied().filter(could_fit).collect(),
            }
            nodes
        })
    }

    /// Follows a change in a job's trainers on `node`. `was` is its earlier place in the order, if it had one.
    pub fn update(
        &mut self,
        ledger: &mut Ledger,
        topology: &Topology,
        job: &JobInfo,
        was: Option<VictimOrder>,
        node: NodeId,
        change: i32,
    ) {
        let mut count = |node: NodeId, trainers: i32| {
            for (resource, amount) in &job.trainers().class.amounts {
                ledger.charge(CounterId::Node(node, *resource), Usage::Shrinkable, amount * i128::from(trainers));
            }
            add_to_count(&mut self.nodes, node, trainers);
            self.freeable.changed.push(node);
            let accelerators = job.trainers().class.accelerators.max(1) * i128::from(trainers);
            topology.path(node).iter().for_each(|domain| self.in_domain[*domain] += accelerators);
        };
        if let Some(was) = &was {
            count(node, change);
            self.by_team[job.team].remove(was);
        }
        if was.is_some() != job.can_shrink() {
            let sign = if job.can_shrink() { 1 } else { -1 };
            job.trainers().assigned.iter().for_each(|(node, trainers)| count(*node, sign * *trainers as i32));
        }
        if job.can_shrink() {
            self.by_team[job.team].insert(job.victim_order(), job.fulfilment_as_victim(job.size() - 1));
        }
        match job.trainers().on(node) {
            0 => self.jobs_on[node].remove(&job.id),
            _ => self.jobs_on[node].insert(job.id),
        };
    }
}
