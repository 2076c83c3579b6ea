//! Which nodes have room for a demand, by how much. Without it, placing every job would walk over every node.
//!
//! The board only notes which nodes changed. A class's index is made when first asked for, and catches up when asked again.

use std::{
    cell::{RefCell, RefMut},
    collections::{BTreeMap, BTreeSet},
};

use super::{
    board::{Board, NodeId},
    demand::Demand,
};

#[derive(Default)]
pub struct Vacancies {
    changed: Vec<NodeId>,
    /// What each node's meters have left. Every index reads this, and the meters themselves are too large for the CPU's cache.
    free: Vec<u64>,
    classes: RefCell<Vec<Index>>,
}

#[derive(Default)]
pub struct Index {
    /// How far into the changes it has caught up, if it was made at all.
    seen: Option<usize>,
    /// For each node that the demand can use.
    rooms: Vec<Option<u32>>,
    by_room: BTreeMap<u32, BTreeSet<NodeId>>,
    /// How many such pods all nodes have room for.
    pub total: u64,
}

impl Vacancies {
    pub fn new_class(&self) -> usize {
        let mut classes = self.classes.borrow_mut();
        classes.push(Index::default());
        classes.len() - 1
    }
}

impl Index {
    /// The tightest nodes that take `wish` pods first, and then the roomiest of the rest.
    pub fn best_fits(&self, wish: u32) -> impl Iterator<Item = NodeId> {
        self.by_room.range(wish..).chain(self.by_room.range(..wish).rev()).flat_map(|(_, nodes)| nodes).copied()
    }

    fn set(&mut self, node: NodeId, room: u32) {
        let before = self.rooms[node].replace(room).unwrap_or(0);
        if before == room {
            return;
        }
        self.total = self.total + u64::from(room) - u64::from(before);
        if self.by_room.get_mut(&before).is_some_and(|nodes| nodes.remove(&node) && nodes.is_empty()) {
            self.by_room.remove(&before);
        }
        if room > 0 {
            self.by_room.entry(room).or_default().insert(node);
        }
    }
}

impl Board<'_> {
    /// Must be called for every node once, and again whenever its bookings have changed.
    pub fn note_change(&mut self, node: NodeId) {
        let (meters, vacancies) = (self.meter_id(node, 0)..self.meter_id(node + 1, 0), &mut self.vacancies);
        vacancies.free.resize(vacancies.free.len().max(meters.end), 0);
        for meter in meters {
            vacancies.free[meter] = (self.meters[meter].capacity - self.meters[meter].booked).max(0) as u64;
        }
        vacancies.changed.push(node);
    }

    /// Only one may be held at a time.
    pub fn vacancies_for(&self, demand: &Demand) -> RefMut<'_, Index> {
        let Vacancies { changed, free, classes } = &self.vacancies;
        let mut index = RefMut::map(classes.borrow_mut(), |classes| &mut classes[demand.class]);
        let room = |node| {
            let pairs = || {
                demand.amounts.iter().map(|(resource, amount)| (free[self.meter_id(node, *resource)], *amount as u64))
            };
            // Most nodes are full, and comparing is far faster than dividing.
            let fits = pairs().all(|(free, amount)| free >= amount);
            if fits { pairs().map(|(free, amount)| free / amount).fold(u32::MAX.into(), u64::min) as u32 } else { 0 }
        };
        match index.seen.replace(changed.len()).map(|seen| &changed[seen..]) {
            Some(news) if news.len() < demand.nodes.len() => {
                for same in news.chunk_by(|a, b| a == b) {
                    if index.rooms[same[0]].is_some() {
                        index.set(same[0], room(same[0]));
                    }
                }
            }
            _ => {
                index.rooms.resize(self.nodes.len(), None);
                demand.nodes.iter().for_each(|node| index.set(*node, room(*node)));
            }
        }
        index
    }
}
