//! Counts everything that can run out: each resource of each node, and limits that span nodes, such as quotas.
//!
//! Placement sees only counters and amounts. To count something new, give it a [`ResourceId`] if every node has so
//! much of it, or a [`Limit`] if nodes share it, and add it to the charges of the pods that use it.

use std::ops::{Index, IndexMut};

use super::ids::{Id, IdVec, LimitId, NodeId, ResourceId};
use crate::model::{Node, PodRequirements, ResourceName};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CounterId {
    Node(NodeId, ResourceId),
    Limit(LimitId),
}

/// The sums that a counter keeps. One pod can be in several.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Usage {
    /// In use once the plan is carried out and terminating pods are gone.
    Planned,
    /// In use at this moment.
    Present,
    /// In use by the trainers of jobs that are above their minimum.
    Shrinkable,
    /// Kept for the oldest pending job.
    Reserved,
    /// In use by pods that never end by themselves.
    Permanent,
    /// In use on a node by other people's pods below priority 0, which a minimum lets the scheduler preempt.
    Filler,
    /// In use by pods that Bellows did not make.
    Foreign,
    /// The part of that which is terminating.
    ForeignLeaving,
}

#[derive(Default)]
pub struct Counter {
    capacity: i128,
    used: [i128; Usage::ForeignLeaving as usize + 1],
}

impl Counter {
    pub fn capacity(&self) -> i128 {
        self.capacity
    }

    pub fn used(&self, usage: Usage) -> i128 {
        self.used[usage as usize]
    }

    /// What `usage` leaves of the capacity. It is negative if the counter is overcommitted.
    pub fn left_by(&self, usage: Usage) -> i128 {
        self.capacity - self.used(usage)
    }

    /// What is left once the plan is carried out.
    pub fn free(&self) -> i128 {
        self.left_by(Usage::Planned)
    }

    /// What is left now, or will be when the scheduler has preempted the filler that the plan counts on.
    pub fn free_now(&self) -> i128 {
        self.left_by(Usage::Present) + (-self.free()).clamp(0, self.used(Usage::Filler))
    }
}

/// Who sets a limit, and on which resource.
pub enum Limit {
    Quota(String, ResourceName),
    Team(String, ResourceName),
}

/// One value for each counter.
#[derive(Default)]
pub struct PerCounter<T> {
    /// Node by node, and then the limits.
    values: Vec<T>,
    resources: usize,
    first_limit: usize,
}

impl<T> PerCounter<T> {
    fn position(&self, counter: CounterId) -> usize {
        match counter {
            CounterId::Node(node, resource) => node.position() * self.resources + resource.position(),
            CounterId::Limit(limit) => self.first_limit + limit.position(),
        }
    }
}

impl<T> Index<CounterId> for PerCounter<T> {
    type Output = T;

    fn index(&self, counter: CounterId) -> &T {
        &self.values[self.position(counter)]
    }
}

impl<T> IndexMut<CounterId> for PerCounter<T> {
    fn index_mut(&mut self, counter: CounterId) -> &mut T {
        let position = self.position(counter);
        &mut self.values[position]
    }
}

pub struct Ledger {
    /// In order of name.
    resources: IdVec<ResourceId, ResourceName>,
    limits: IdVec<LimitId, Limit>,
    counters: PerCounter<Counter>,
    totals: IdVec<ResourceId, i128>,
}

impl Ledger {
    pub(super) fn new(nodes: &[&Node], resources: IdVec<ResourceId, ResourceName>) -> Self {
        let (mut values, mut totals) = (Vec::new(), IdVec::from_iter(resources.iter().map(|_| 0)));
        for node in nodes {
            for (resource, name) in resources.entries() {
                let capacity = node.capacity(name).into();
                values.push(Counter { capacity, ..Counter::default() });
                totals[resource] += capacity;
            }
        }
        let counters = PerCounter { resources: resources.len(), first_limit: values.len(), values };
        Self { resources, limits: IdVec::default(), counters, totals }
    }

    pub(super) fn add_limit(&mut self, limit: Limit, capacity: i128) -> LimitId {
        self.counters.values.push(Counter { capacity, ..Counter::default() });
        self.limits.push(limit)
    }

    /// A negative amount releases what was charged.
    pub(super) fn charge(&mut self, counter: CounterId, usage: Usage, amount: i128) {
        self.counters[counter].used[usage as usize] += amount;
    }

    pub fn resources(&self) -> &IdVec<ResourceId, ResourceName> {
        &self.resources
    }

    /// The capacity of all nodes together.
    pub fn total(&self, resource: ResourceId) -> i128 {
        self.totals[resource]
    }

    pub fn counter(&self, counter: CounterId) -> &Counter {
        &self.counters[counter]
    }

    pub fn on_node(&self, node: NodeId, resource: ResourceId) -> &Counter {
        self.counter(CounterId::Node(node, resource))
    }

    pub fn of_limit(&self, limit: LimitId) -> &Counter {
        self.counter(CounterId::Limit(limit))
    }

    pub fn limit(&self, limit: LimitId) -> &Limit {
        &self.limits[limit]
    }

    pub fn map<T>(&self, read: impl Fn(&Counter) -> T) -> PerCounter<T> {
        let PerCounter { ref values, resources, first_limit } = self.counters;
        PerCounter { values: values.iter().map(read).collect(), resources, first_limit }
    }

    /// What a pod takes from its node. Resources that nothing to be placed asks for, or no node has, are not counted.
    pub(super) fn amounts(&self, pod: &PodRequirements) -> Vec<(ResourceId, i128)> {
        let counted = |(name, amount): (_, i64)| Some((self.resources.search(|known| known.cmp(name))?, amount.into()));
        pod.requests.iter().filter_map(counted).collect()
    }

    /// How many pods of these amounts fit on `node`, where `free` says what a counter has left.
    pub fn pods_that_fit(&self, amounts: &[(ResourceId, i128)], node: NodeId, free: impl Fn(&Counter) -> i128) -> u32 {
        let mut pods = u32::MAX;
        for (resource, amount) in amounts {
            let free = free(self.on_node(node, *resource));
            if free < *amount {
                return 0;
            }
            // Both fit in 64 bits, where division is several times as fast.
            pods = pods.min((free as u64 / *amount as u64).try_into().unwrap_or(u32::MAX));
        }
        pods
    }
}
