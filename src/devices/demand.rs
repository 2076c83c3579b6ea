//! Works out how many devices a claim asks for, and from which set.

use std::{collections::HashMap, rc::Rc, sync::Arc};

use super::{
    inventory::{DeviceSet, Inventory, both, either, size, without},
    matcher::{Matcher, Unmatched},
    selector::SelectorError,
};
use crate::model::{ClaimSpec, DeviceClass, DeviceCount, DeviceObjects, DeviceRequest, ResourceName, is_accelerator};

/// The selector steps that one namespace's claims may take in one snapshot, which is some tens of milliseconds.
const BUDGET: usize = 50_000;
/// Even with its result known, each costs time on every slice in every snapshot.
const MOST_REQUESTS_AND_SELECTORS: usize = 64;

/// Devices that are counted as one resource.
pub struct DeviceGroup {
    pub resource: ResourceName,
    pub devices: DeviceSet,
}

/// The devices that some request can be given.
pub struct Selection<'a> {
    pub devices: DeviceSet,
    /// Absent if it only picks nodes.
    pub group: Option<usize>,
    pub namespace: &'a str,
}

#[derive(Default)]
pub struct Demand {
    /// For each request, its place among the selections and how many devices it takes.
    pub requests: Vec<(usize, u32)>,
    pub problem: Option<String>,
    pub unmodelled: Option<String>,
    pub may_not_match: bool,
}

/// The selectors have not all been evaluated.
pub struct NotYet;

pub struct Resolver<'a> {
    pub inventory: &'a Inventory<'a>,
    pub groups: Vec<DeviceGroup>,
    pub selections: Vec<Selection<'a>>,
    classes: HashMap<&'a str, &'a DeviceClass>,
    matcher: &'a mut Matcher,
    budgets: HashMap<&'a str, usize>,
    /// The different requests and selectors that each namespace has had so far.
    asked: HashMap<&'a str, usize>,
    demands: HashMap<(&'a str, &'a ClaimSpec), Rc<Demand>>,
}

impl<'a> Resolver<'a> {
    pub fn new(inventory: &'a Inventory<'a>, objects: &'a DeviceObjects, matcher: &'a mut Matcher) -> Self {
        let classes = objects.classes.iter().map(|class| (&*class.name, &**class)).collect();
        let groups = groups(inventory, &objects.classes, matcher);
        Self {
            inventory,
            groups,
            selections: Vec::new(),
            classes,
            matcher,
            budgets: HashMap::new(),
            asked: HashMap::new(),
            demands: HashMap::new(),
        }
    }

    pub fn demand(&mut self, namespace: &'a str, spec: &'a ClaimSpec) -> Result<Rc<Demand>, NotYet> {
        if let Some(known) = self.demands.get(&(namespace, spec)) {
            return Ok(known.clone());
        }
        let asked = self.asked.entry(namespace).or_default();
        *asked += spec.requests.iter().flatten().map(|request| 1 + request.selectors.len()).sum::<usize>();
        if *asked > MOST_REQUESTS_AND_SELECTORS {
            let problem = format!(
                "its namespace's claims have over {MOST_REQUESTS_AND_SELECTORS} different requests and selectors"
            );
            return Ok(Demand { problem: Some(problem), ..Demand::default() }.into());
        }
        let unmodelled = spec.has_constraints.then(|| "a claim has constraints".into());
        let mut demand = Demand { unmodelled, ..Demand::default() };
        for alternatives in &spec.requests {
            let options =
                alternatives.iter().map(|request| self.devices_for(namespace, request, &mut demand)).collect();
            match options {
                Ok(options) => self.add_request(namespace, options, &mut demand),
                Err(Unmatched::NotYet) => return Err(NotYet),
                Err(Unmatched::Selector(SelectorError::Fails(why))) => demand.problem = Some(why),
                Err(Unmatched::Selector(SelectorError::Unmodelled(why))) => demand.unmodelled = Some(why),
            }
        }
        Ok(self.demands.entry((namespace, spec)).insert_entry(demand.into()).get().clone())
    }

    /// The selection of the nodes on which so many of another's devices are free at this moment.
    pub fn free_now(&mut self, namespace: &'a str, (selection, count): (usize, u32)) -> usize {
        let free = without(&self.selections[selection].devices, &self.inventory.allocated);
        self.selection(Selection {
            devices: self.inventory.on_nodes(&free, |_, free| free >= count),
            group: None,
            namespace,
        })
    }

    /// On the nodes that have enough of them, and how many it takes there.
    fn devices_for(
        &mut self,
        namespace: &'a str,
        request: &DeviceRequest,
        demand: &mut Demand,
    ) -> Result<(DeviceSet, u32), Unmatched> {
        let (inventory, name) = (self.inventory, &request.class);
        let missing = || Unmatched::Selector(SelectorError::Fails(format!("there is no DeviceClass {name}")));
        let mut devices = selected(inventory, self.classes.get(&**name).ok_or_else(missing)?, self.matcher)?;
        for selector in &request.selectors {
            let budget = self.budgets.entry(namespace).or_insert(BUDGET);
            match self.matcher.narrow(&mut devices, selector, &inventory.slices, budget) {
                // The devices are still counted, or any selector would take a job past its team's limit.
                Err(Unmatched::Selector(SelectorError::Unmodelled(why))) => {
                    (demand.unmodelled, demand.may_not_match) = (Some(why), true)
                }
                other => other?,
            }
        }
        let unmodelled = |why: &str| Err(Unmatched::Selector(SelectorError::Unmodelled(why.into())));
        if size(&both(&devices, &inventory.remote)) > 0 {
            return unmodelled("they are not all on one node each");
        } else if request.asks_for_capacity || size(&both(&devices, &inventory.shareable)) > 0 {
            return unmodelled("a claim asks for a share of a device's capacity");
        }
        let repelling = both(&devices, &inventory.repelling(&request.tolerations));
        let (devices, count) = match request.count {
            DeviceCount::Unknown => return unmodelled("a claim has an allocation mode that Bellows does not know"),
            // A tainted device that is in use counts on both sides, so that its taint shrinks nobody.
            DeviceCount::Exactly(count) => {
                let usable = without(&devices, &without(&repelling, &inventory.allocated));
                (inventory.on_nodes(&usable, |_, has| has >= count), count)
            }
            DeviceCount::All => {
                let (tainted, counts) = (inventory.by_node(&repelling), inventory.by_node(&devices));
                let count =
                    usual_count(counts.iter().filter(|(node, _)| !tainted.contains_key(*node)).map(|(_, n)| *n));
                (inventory.on_nodes(&devices, |node, has| has == count && !tainted.contains_key(node)), count)
            }
        };
        Ok((devices, if request.has_admin_access { 0 } else { count }))
    }

    fn add_request(&mut self, namespace: &'a str, mut options: Vec<(DeviceSet, u32)>, demand: &mut Demand) {
        options.retain(|(devices, _)| size(devices) > 0);
        let none = vec![0; self.inventory.slices.len()];
        let all = options.iter().fold(none, |all, (devices, _)| either(&all, devices));
        let group = (0..self.groups.len()).max_by_key(|at| size(&both(&self.groups[*at].devices, &all)));
        let group = group.filter(|_| size(&all) > 0);
        let devices = group.map_or(all.clone(), |group| both(&self.groups[group].devices, &all));
        let count = options.iter().map(|(_, count)| *count).min().unwrap_or(0);
        if options.iter().any(|(_, other)| *other != count) {
            demand.unmodelled = Some("the alternatives of a request differ in their count".into());
        } else if size(&both(&devices, &self.inventory.partitions)) > 0 {
            demand.unmodelled = Some("they are partitions that overlap".into());
        }
        demand.requests.push((self.selection(Selection { devices, group, namespace }), count));
    }

    fn selection(&mut self, new: Selection<'a>) -> usize {
        let known = self.selections.iter().position(|known| {
            (known.namespace, known.group) == (new.namespace, new.group) && known.devices == new.devices
        });
        known.unwrap_or_else(|| {
            self.selections.push(new);
            self.selections.len() - 1
        })
    }
}

/// Only an administrator can write a class, so its selectors have no budget.
fn selected(inventory: &Inventory, class: &DeviceClass, matcher: &mut Matcher) -> Result<DeviceSet, Unmatched> {
    let (mut devices, mut budget) = (inventory.all.clone(), usize::MAX);
    class.selectors.iter().try_for_each(|text| matcher.narrow(&mut devices, text, &inventory.slices, &mut budget))?;
    Ok(devices)
}

/// A job's trainers must be alike, so `All` keeps to the size of node that has the most devices between them.
fn usual_count(counts: impl Iterator<Item = u32>) -> u32 {
    let mut totals: HashMap<u32, u32> = HashMap::new();
    counts.for_each(|count| *totals.entry(count).or_default() += count);
    totals.into_iter().max_by_key(|(count, total)| (*total, *count)).map_or(1, |(count, _)| count)
}

/// Each device is in one: that of the extended resource that a class gives it, or else its driver's.
fn groups(inventory: &Inventory, classes: &[Arc<DeviceClass>], matcher: &mut Matcher) -> Vec<DeviceGroup> {
    let (mut groups, mut left) = (Vec::<DeviceGroup>::new(), without(&inventory.all, &inventory.remote));
    let mut add = |resource: &str, devices: DeviceSet| {
        let devices = both(&devices, &left);
        left = without(&left, &devices);
        match groups.iter_mut().find(|group| &*group.resource == resource) {
            Some(group) => group.devices = either(&group.devices, &devices),
            None => groups.push(DeviceGroup { resource: resource.into(), devices }),
        }
    };
    let mut classes: Vec<_> =
        classes.iter().filter_map(|class| Some((class.extended_resource.as_ref()?, class))).collect();
    classes.sort_by_key(|(_, class)| &class.name);
    for (resource, class) in classes {
        selected(inventory, class, matcher).into_iter().for_each(|devices| add(resource, devices));
    }
    let mut drivers: Vec<_> = inventory.slices.iter().map(|slice| &slice.driver).collect();
    drivers.dedup();
    for driver in drivers {
        let kind = driver.split(['.', '-']).find(|word| is_accelerator(&format!("{driver}/{word}")));
        let of_driver = inventory.slices.iter().map(|slice| if slice.driver == *driver { u128::MAX } else { 0 });
        add(&format!("{driver}/{}", kind.unwrap_or("device")), of_driver.collect());
    }
    groups
}
