//! A pool is the set of nodes that some jobs' trainers can use. `--max-load` puts a ceiling on each pool.

use std::rc::Rc;

use super::{IdVec, JobInfo, Ledger, NodeId, ResourceId, Usage};
use crate::{autoscaler::max_load::MaxLoad, model::ResourceName};

pub struct Pool {
    pub nodes: Rc<[NodeId]>,
    pub loads: IdVec<ResourceId, PoolLoad>,
}

#[derive(Clone, Copy, Default)]
pub struct PoolLoad {
    pub total: i128,
    pub ceiling: i128,
    /// Filler is left out, as it keeps no other pod from starting.
    pub planned: i128,
    /// Kept free, by the regrow delay or as headroom, and the part that is headroom.
    pub held: i128,
    pub headroom: i128,
    /// How many of the pool's jobs use the resource and could shrink.
    pub(super) shrinkable_jobs: i32,
}

impl Pool {
    pub(super) fn new(nodes: Rc<[NodeId]>, jobs: &[&JobInfo], ledger: &Ledger, max_load: &MaxLoad) -> Self {
        let load = |(resource, name): (ResourceId, &ResourceName)| {
            let counters = || nodes.iter().map(|node| ledger.on_node(*node, resource));
            let total = counters().map(|counter| counter.capacity()).sum();
            let planned = counters().map(|counter| counter.used(Usage::Planned) - counter.used(Usage::Filler)).sum();
            // One ceiling serves all of the pool's jobs, or one would grow to where another must shrink.
            let elastic = jobs.iter().filter(|job| job.sizes().is_elastic());
            let smallest = elastic.map(|job| job.trainers().class.amount(resource)).filter(|amount| *amount > 0).min();
            PoolLoad {
                total,
                planned,
                ceiling: max_load.ceiling(name, total, smallest.unwrap_or(0)),
                ..PoolLoad::default()
            }
        };
        Self { loads: ledger.resources().entries().map(load).collect(), nodes }
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.nodes.binary_search(&node).is_ok()
    }
}

impl PoolLoad {
    /// A ceiling binds only while one of the pool's jobs could shrink.
    pub fn can_be_over(&self) -> bool {
        self.shrinkable_jobs > 0
    }

    /// Whether one of the pool's jobs would have to shrink if `more` were added.
    pub fn is_over_with(&self, more: i128) -> bool {
        self.can_be_over() && self.planned + more > self.ceiling
    }

    pub fn is_over(&self) -> bool {
        self.is_over_with(0)
    }
}
