//! Which of a job's pods exist and where, in the compact form that its status stores.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::{Deref, DerefMut},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::NodeName;

pub const TRAINER: &str = "trainer";

/// The most pods in one role. It keeps a status well inside what etcd stores.
pub const MAX_REPLICAS: u32 = 5000;

/// Indexes have gaps while trainers are being moved, but never this many.
const MAX_INDEX: u32 = 4 * MAX_REPLICAS;

/// A place in a job that one pod at a time fills.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot {
    pub role: Arc<str>,
    pub index: u32,
}

impl Slot {
    pub fn trainer(index: u32) -> Self {
        Self { role: TRAINER.into(), index }
    }

    pub fn is_trainer(&self) -> bool {
        &*self.role == TRAINER
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.role, self.index)
    }
}

/// Indexes such as `0-7,12`, under some key.
type Ranges = BTreeMap<String, String>;

/// The node of each slot. Stored as role, then node, then indexes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "BTreeMap<String, Ranges>", try_from = "BTreeMap<String, Ranges>")]
pub struct Placement(BTreeMap<Slot, NodeName>);

impl Placement {
    pub fn trainers(&self) -> u32 {
        self.0.keys().filter(|slot| slot.is_trainer()).count() as u32
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Deref for Placement {
    type Target = BTreeMap<Slot, NodeName>;
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Placement {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl FromIterator<(Slot, NodeName)> for Placement {
    fn from_iter<I: IntoIterator<Item = (Slot, NodeName)>>(slots: I) -> Self {
        Self(slots.into_iter().collect())
    }
}

impl From<Placement> for BTreeMap<String, Ranges> {
    fn from(placement: Placement) -> Self {
        let mut roles: BTreeMap<&str, Vec<(&str, u32)>> = BTreeMap::new();
        for (slot, node) in &placement.0 {
            roles.entry(&slot.role).or_default().push((node, slot.index));
        }
        roles.into_iter().map(|(role, indexes)| (role.into(), to_ranges(indexes))).collect()
    }
}

impl TryFrom<BTreeMap<String, Ranges>> for Placement {
    type Error = String;
    fn try_from(roles: BTreeMap<String, Ranges>) -> Result<Self, String> {
        let mut placement = Self::default();
        for (role, nodes) in &roles {
            let role: Arc<str> = role.as_str().into();
            for (node, index) in from_ranges(nodes)? {
                placement.insert(Slot { role: role.clone(), index }, node);
            }
        }
        Ok(placement)
    }
}

/// Some slots. Stored as role, then indexes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Ranges", try_from = "Ranges")]
pub struct SlotSet(BTreeSet<Slot>);

impl SlotSet {
    pub fn insert(&mut self, slot: Slot) {
        self.0.insert(slot);
    }

    pub fn contains(&self, slot: &Slot) -> bool {
        self.0.contains(slot)
    }

    pub fn trainers(&self) -> u32 {
        self.0.iter().filter(|slot| slot.is_trainer()).count() as u32
    }

    pub fn iter(&self) -> impl Iterator<Item = &Slot> {
        self.0.iter()
    }

    pub fn retain(&mut self, keep: impl Fn(&Slot) -> bool) {
        self.0.retain(keep);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<SlotSet> for Ranges {
    fn from(slots: SlotSet) -> Self {
        to_ranges(slots.0.iter().map(|slot| (&*slot.role, slot.index)))
    }
}

impl TryFrom<Ranges> for SlotSet {
    type Error = String;
    fn try_from(roles: Ranges) -> Result<Self, String> {
        Ok(Self(from_ranges(&roles)?.into_iter().map(|(role, index)| Slot { role, index }).collect()))
    }
}

/// Each key's indexes must come in rising order.
fn to_ranges<'a>(indexes: impl IntoIterator<Item = (&'a str, u32)>) -> Ranges {
    let mut runs: BTreeMap<&str, Vec<(u32, u32)>> = BTreeMap::new();
    for (key, index) in indexes {
        let runs = runs.entry(key).or_default();
        match runs.last_mut() {
            Some((_, last)) if *last + 1 == index => *last = index,
            _ => runs.push((index, index)),
        }
    }
    let show = |(first, last): (u32, u32)| if first == last { first.to_string() } else { format!("{first}-{last}") };
    runs.into_iter().map(|(key, runs)| (key.into(), runs.into_iter().map(show).collect::<Vec<_>>().join(","))).collect()
}

fn from_ranges(ranges: &Ranges) -> Result<Vec<(Arc<str>, u32)>, String> {
    let mut indexes = Vec::new();
    for (key, text) in ranges {
        let key: Arc<str> = key.as_str().into();
        for run in text.split(',') {
            let (first, last) = run.split_once('-').unwrap_or((run, run));
            match (first.parse::<u32>(), last.parse::<u32>()) {
                (Ok(first), Ok(last)) if last <= MAX_INDEX && indexes.len() <= MAX_INDEX as usize => {
                    indexes.extend((first..=last).map(|index| (key.clone(), index)));
                }
                _ => return Err(format!("{run:?} is not a range of indexes up to {MAX_INDEX}")),
            }
        }
    }
    Ok(indexes)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json, to_value};

    use super::*;

    #[test]
    fn a_placement_is_stored_as_ranges_per_node() {
        let stored = json!({"ps": {"n1": "0"}, "trainer": {"n1": "0-2,7", "n2": "3"}});
        let placement: Placement = from_value(stored.clone()).unwrap();
        assert_eq!((placement.trainers(), &*placement[&Slot::trainer(7)]), (5, "n1"));
        assert_eq!(to_value(placement).unwrap(), stored);
    }

    #[test]
    fn an_endless_range_is_refused_rather_than_expanded() {
        assert!(from_value::<SlotSet>(json!({"trainer": "0-4000000000"})).is_err());
    }
}
