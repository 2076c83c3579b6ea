//! Remembers which devices of each slice a selector selects, since every plan asks again.

use std::{cell::LazyCell, collections::HashMap, sync::Arc};

use kube_cel::{KubeCelExt, cel::Context};

use super::{
    inventory::{DeviceSet, with_bits},
    selector::{DeviceView, Selector, SelectorError},
};
use crate::model::{DeviceSlice, Uid};

/// A selector that nothing has asked about in so many snapshots is forgotten.
const KEPT_FOR: u64 = 100;
/// In the steps of a selector, for each byte of it.
const PARSING_COST: usize = 20;

#[derive(Default)]
pub struct Matcher {
    selectors: HashMap<Arc<str>, Known>,
    snapshots: u64,
}

struct Known {
    selector: Result<Selector, SelectorError>,
    by_slice: HashMap<Uid, SliceMatch>,
    last_used: u64,
}

#[derive(Default)]
struct SliceMatch {
    generation: i64,
    selected: u128,
    failed: u128,
    error: Option<SelectorError>,
}

pub enum Unmatched {
    /// The budget has run out. What was done is kept for the next snapshot.
    NotYet,
    Selector(SelectorError),
}

impl Matcher {
    pub fn begin_snapshot(&mut self) {
        self.snapshots += 1;
        self.selectors.retain(|_, known| known.last_used + KEPT_FOR > self.snapshots);
    }

    /// Leaves in `set` the devices that the selector selects, and takes the cost of new work off `budget`.
    pub fn narrow(
        &mut self,
        set: &mut DeviceSet,
        text: &Arc<str>,
        slices: &[&DeviceSlice],
        budget: &mut usize,
    ) -> Result<(), Unmatched> {
        if *budget == 0 && !self.selectors.contains_key(text) {
            return Err(Unmatched::NotYet);
        }
        let known = self.selectors.entry(text.clone()).or_insert_with(|| {
            *budget = budget.saturating_sub(text.len() * PARSING_COST);
            Known { selector: Selector::compile(text), by_slice: HashMap::new(), last_used: 0 }
        });
        known.last_used = self.snapshots;
        if known.by_slice.len() > 2 * slices.len() {
            known.by_slice.clear();
        }
        let selector = known.selector.as_ref().map_err(|error| Unmatched::Selector(error.clone()))?;
        let (functions, mut judged) = (LazyCell::new(|| Context::default().with_all()), HashMap::new());
        for (slice, devices) in slices.iter().zip(set).filter(|(_, devices)| **devices != 0) {
            if known.by_slice.get(&slice.uid).is_none_or(|found| found.generation != slice.generation) {
                if *budget == 0 {
                    return Err(Unmatched::NotYet);
                }
                let mut found = SliceMatch { generation: slice.generation, ..SliceMatch::default() };
                for (bit, device) in with_bits(slice) {
                    let properties = device.properties.iter().filter(|(name, _)| selector.mentions(name)).collect();
                    let view = DeviceView { driver: &slice.driver, is_shareable: device.is_shareable, properties };
                    *budget = budget.saturating_sub(if judged.contains_key(&view) { 1 } else { selector.cost });
                    match judged.entry(view).or_insert_with_key(|view| selector.selects(view, &functions)) {
                        Ok(is_selected) => found.selected |= if *is_selected { bit } else { 0 },
                        Err(error) => (found.failed, found.error) = (found.failed | bit, Some(error.clone())),
                    }
                }
                known.by_slice.insert(slice.uid.clone(), found);
            }
            let found = &known.by_slice[&slice.uid];
            if let Some(error) = found.error.as_ref().filter(|_| found.failed & *devices != 0) {
                return Err(Unmatched::Selector(error.clone()));
            }
            *devices &= found.selected;
        }
        Ok(())
    }
}
