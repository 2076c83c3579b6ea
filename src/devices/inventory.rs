//! The devices that the cluster's ResourceSlices offer, and which of them are taken or tainted.

use std::collections::{BTreeMap, HashMap};

use crate::model::{Allocation, Device, DeviceObjects, DeviceSlice, DeviceTaintRule, Taint, Toleration};

/// A bit for each device of each slice, which has at most 128.
pub type DeviceSet = Vec<u128>;

pub fn with_bits(slice: &DeviceSlice) -> impl Iterator<Item = (u128, &Device)> {
    (0..u128::BITS).map(|at| 1 << at).zip(&slice.devices)
}

pub fn both(a: &DeviceSet, b: &DeviceSet) -> DeviceSet {
    a.iter().zip(b).map(|(a, b)| a & b).collect()
}

pub fn either(a: &DeviceSet, b: &DeviceSet) -> DeviceSet {
    a.iter().zip(b).map(|(a, b)| a | b).collect()
}

pub fn without(a: &DeviceSet, b: &DeviceSet) -> DeviceSet {
    a.iter().zip(b).map(|(a, b)| a & !b).collect()
}

pub fn size(set: &DeviceSet) -> u32 {
    set.iter().map(|devices| devices.count_ones()).sum()
}

pub struct Inventory<'a> {
    /// Those of each pool's latest generation, if all of them are there.
    pub slices: Vec<&'a DeviceSlice>,
    of_pool: HashMap<(&'a str, &'a str), Vec<usize>>,
    tainted: Vec<(usize, u128, &'a Taint)>,
    pub all: DeviceSet,
    pub allocated: DeviceSet,
    /// Those that several nodes can reach.
    pub remote: DeviceSet,
    pub shareable: DeviceSet,
    pub partitions: DeviceSet,
}

impl<'a> Inventory<'a> {
    pub fn new(objects: &'a DeviceObjects) -> Self {
        let mut sorted: Vec<&DeviceSlice> = objects.slices.iter().map(|slice| &**slice).collect();
        sorted.sort_by_key(|slice| (&slice.driver, &slice.pool, slice.pool_generation, &slice.uid));
        let (mut slices, mut of_pool) = (Vec::new(), HashMap::new());
        for pool in sorted.chunk_by(|a, b| (&a.driver, &a.pool) == (&b.driver, &b.pool)) {
            let latest = pool.chunk_by(|a, b| a.pool_generation == b.pool_generation).next_back().unwrap_or(pool);
            if latest.len() >= latest[0].slices_in_pool {
                of_pool.insert((&*pool[0].driver, &*pool[0].pool), (slices.len()..).take(latest.len()).collect());
                slices.extend_from_slice(latest);
            }
        }
        let set_of = |holds: fn(&DeviceSlice, &Device) -> bool| {
            let bits = |slice: &&DeviceSlice| {
                with_bits(slice).filter(|(_, device)| holds(slice, device)).map(|(bit, _)| bit).sum()
            };
            slices.iter().map(bits).collect()
        };
        let mut inventory = Self {
            all: set_of(|_, _| true),
            allocated: vec![0; slices.len()],
            remote: set_of(|slice, _| slice.node.is_none()),
            shareable: set_of(|_, device| device.is_shareable),
            partitions: set_of(|_, device| device.is_partition),
            tainted: tainted(&slices, objects),
            slices,
            of_pool,
        };
        let allocations = objects.claims.iter().filter_map(|claim| claim.allocation.as_ref());
        let taken: Vec<_> = allocations.flat_map(|allocation| inventory.locate(allocation)).collect();
        taken.into_iter().for_each(|(slice, bit)| inventory.allocated[slice] |= bit);
        inventory
    }

    /// The slice and the bit of each of its devices that is still offered.
    pub fn locate(&self, allocation: &Allocation) -> Vec<(usize, u128)> {
        let find = |[driver, pool, name]: &[String; 3]| {
            let bit_in = |at: usize| with_bits(self.slices[at]).find(|(_, device)| device.name == *name);
            self.of_pool.get(&(driver, pool))?.iter().find_map(|at| Some((*at, bit_in(*at)?.0)))
        };
        allocation.devices.iter().filter_map(find).collect()
    }

    /// The devices that a request with these tolerations cannot be given.
    pub fn repelling(&self, tolerations: &[Toleration]) -> DeviceSet {
        let mut set = vec![0; self.slices.len()];
        let repelling = self.tainted.iter().filter(|(.., taint)| !tolerations.iter().any(|each| each.tolerates(taint)));
        repelling.for_each(|(slice, bit, _)| set[*slice] |= bit);
        set
    }

    /// How many of the set each node has, if any.
    pub fn by_node(&self, set: &DeviceSet) -> BTreeMap<&'a str, u32> {
        let mut counts = BTreeMap::new();
        for (slice, devices) in self.slices.iter().zip(set).filter(|(_, devices)| **devices != 0) {
            slice.node.iter().for_each(|node| *counts.entry(&**node).or_default() += devices.count_ones());
        }
        counts
    }

    /// The part of the set that is on the nodes which `keep` allows, given how many of it they have.
    pub fn on_nodes(&self, set: &DeviceSet, keep: impl Fn(&str, u32) -> bool) -> DeviceSet {
        let counts = self.by_node(set);
        let is_kept = |node: &str| counts.get(node).is_some_and(|count| keep(node, *count));
        let kept =
            |(slice, devices): (&&DeviceSlice, &u128)| u128::from(slice.node.as_deref().is_some_and(is_kept)) * devices;
        self.slices.iter().zip(set).map(kept).collect()
    }
}

fn tainted<'a>(slices: &[&'a DeviceSlice], objects: &'a DeviceObjects) -> Vec<(usize, u128, &'a Taint)> {
    let mut tainted = Vec::new();
    for (at, slice) in slices.iter().enumerate() {
        for (bit, device) in with_bits(slice) {
            let applies = |DeviceTaintRule { driver, pool, device: name, .. }: &DeviceTaintRule| {
                let pairs = [(driver, &slice.driver), (pool, &slice.pool), (name, &device.name)];
                pairs.into_iter().all(|(wanted, own)| wanted.as_ref().is_none_or(|wanted| wanted == own))
            };
            let by_rule = objects.taint_rules.iter().filter(|rule| applies(rule)).map(|rule| &rule.taint);
            let taints = device.taints.iter().chain(by_rule);
            tainted.extend(
                taints
                    .filter(|taint| ["NoSchedule", "NoExecute"].contains(&&*taint.effect))
                    .map(|taint| (at, bit, taint)),
            );
        }
    }
    tainted
}
