//! Gives the devices names as resources, so that nodes can offer them and pods request them.
//!
//! Each group is one resource. Where a request can have only some of a node's devices of a group, those are a further
//! resource, which is requested as well.

use std::collections::{BTreeMap, HashMap};

use super::{
    demand::{Resolver, Selection},
    inventory::{DeviceSet, Inventory, both, either, size, with_bits, without},
};
use crate::model::{
    Allocation, Device, DeviceProperty, GpuType, MEMORY, Node, ResourceName, Resources, SELECTED_DEVICES,
    is_accelerator, parse_quantity,
};

/// Each costs a counter on every node.
const MOST_SUBSETS_PER_NAMESPACE: usize = 4;
const PRODUCT_ATTRIBUTES: [&str; 2] = ["productName", "model"];

pub struct DeviceResources<'a> {
    inventory: &'a Inventory<'a>,
    resources: Vec<(ResourceName, DeviceSet)>,
    /// For each selection, the resources that one of its devices is taken from, and whether those say all about it.
    of_selection: Vec<(Vec<ResourceName>, bool)>,
    of_node: HashMap<&'a str, OnNode<'a>>,
}

#[derive(Default)]
struct OnNode<'a> {
    amounts: Vec<(ResourceName, u32)>,
    selections: Vec<usize>,
    accelerator: Option<&'a Device>,
}

impl<'a> DeviceResources<'a> {
    pub fn new(Resolver { inventory, groups, selections, .. }: &Resolver<'a>) -> Self {
        // A tainted device is capacity only if some request tolerates it.
        let tainted = without(&inventory.repelling(&[]), &inventory.allocated);
        let unusable = selections.iter().fold(tainted, |unusable, selection| without(&unusable, &selection.devices));
        let mut resources: Vec<_> =
            groups.iter().map(|group| (group.resource.clone(), without(&group.devices, &unusable))).collect();
        let (mut subsets, mut are_exact) = (HashMap::<&str, usize>::new(), Vec::new());
        for (at, Selection { devices, group, namespace }) in selections.iter().enumerate() {
            let offered = group.map(|group| inventory.by_node(&resources[group].1));
            let is_subset =
                offered.is_some_and(|of| inventory.by_node(devices).iter().any(|(node, has)| *has < of[node]));
            let used = subsets.entry(namespace).or_default();
            *used += usize::from(is_subset);
            are_exact.push(!is_subset || *used <= MOST_SUBSETS_PER_NAMESPACE);
            if is_subset && *used <= MOST_SUBSETS_PER_NAMESPACE {
                resources.push((format!("{SELECTED_DEVICES}{at}").into(), devices.clone()));
            }
        }
        let of_selection = selections.iter().zip(are_exact).map(|(selection, is_exact)| {
            let encloses =
                |devices: &DeviceSet| selection.group.is_some() && either(devices, &selection.devices) == *devices;
            (
                resources.iter().filter(|(_, devices)| encloses(devices)).map(|(name, _)| name.clone()).collect(),
                is_exact,
            )
        });
        let of_selection = of_selection.collect();

        let mut of_node: HashMap<&str, OnNode> = HashMap::new();
        for (name, devices) in resources.iter().filter(|(_, devices)| size(devices) > 0) {
            for (node, count) in inventory.by_node(devices) {
                of_node.entry(node).or_default().amounts.push((name.clone(), count));
            }
        }
        for (at, selection) in selections.iter().enumerate() {
            inventory
                .by_node(&selection.devices)
                .into_keys()
                .for_each(|node| of_node.entry(node).or_default().selections.push(at));
        }
        for group in groups.iter().filter(|group| is_accelerator(&group.resource)) {
            for (slice, devices) in inventory.slices.iter().zip(both(&group.devices, &inventory.all)) {
                if let Some((node, (_, device))) =
                    slice.node.as_ref().zip(with_bits(slice).find(|(bit, _)| bit & devices != 0))
                {
                    of_node.entry(node).or_default().accelerator.get_or_insert(device);
                }
            }
        }
        Self { inventory, resources, of_selection, of_node }
    }

    /// The node with its devices, if it has any.
    pub fn offered_by(&self, node: &Node) -> Option<Node> {
        let (OnNode { amounts, selections, accelerator }, mut node) = (self.of_node.get(&*node.name)?, node.clone());
        // The scheduler too goes by a device plug-in's count, where there is one.
        for (name, count) in amounts {
            if node.allocatable.get(name) == 0 {
                node.allocatable.set(name, (*count).into());
            }
        }
        node.device_sets = selections.clone();
        if let Some(device) = accelerator {
            let labelled = node.gpu.take().or_else(|| GpuType::of_node(&node.labels, true));
            node.gpu = gpu_type(device, labelled);
        }
        Some(node)
    }

    /// What so many devices of a selection take, and whether that is exact.
    pub fn requested_by(&self, (selection, count): (usize, u32)) -> (Resources, bool) {
        let (names, is_exact) = &self.of_selection[selection];
        (names.iter().map(|name| (name, count.into())).collect(), *is_exact)
    }

    /// Also with the node that the devices are on.
    pub fn held_by(&self, allocation: &Allocation) -> (Resources, Option<&'a str>) {
        let (taken, mut counts) = (self.inventory.locate(allocation), BTreeMap::new());
        for (slice, bit) in &taken {
            let holding = self.resources.iter().filter(|(_, devices)| devices[*slice] & bit != 0);
            holding.for_each(|(name, _)| *counts.entry(name).or_default() += 1);
        }
        (
            counts.into_iter().collect(),
            taken.iter().find_map(|(slice, _)| self.inventory.slices[*slice].node.as_deref()),
        )
    }
}

/// A label for the GPU comes first, since nodes with a device plug-in may have the same.
fn gpu_type(device: &Device, labelled: Option<GpuType>) -> Option<GpuType> {
    let product = device.properties.iter().find_map(|(name, property)| match property {
        DeviceProperty::Text(text) if PRODUCT_ATTRIBUTES.contains(&&**name) && !text.is_empty() => {
            Some(GpuType::named(text))
        }
        _ => None,
    });
    let memory = device.properties.iter().find_map(|(name, property)| match property {
        DeviceProperty::Capacity(amount) if name == MEMORY => parse_quantity(MEMORY, amount),
        _ => None,
    });
    let gpu = labelled.clone().filter(|gpu| !gpu.is_only_an_instance_type()).or(product).or(labelled)?;
    Some(GpuType { memory: memory.or(gpu.memory), ..gpu })
}
