//! Typed ids, and the tables that they index. Only `state` can make an id or turn one into a number.

use std::{
    cmp::Ordering,
    collections::BTreeMap,
    marker::PhantomData,
    ops::{Deref, Index, IndexMut},
};

pub trait Id: Copy {
    fn new(position: usize) -> Self;
    fn position(self) -> usize;
}

macro_rules! ids {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u32);

        impl Id for $name {
            fn new(position: usize) -> Self {
                Self(position as u32)
            }

            fn position(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids!(DomainId, GpuTypeId, JobId, LimitId, NodeId, PodClassId, PodSetId, PoolId, ResourceId, TagId, TeamId);

/// The domain of all nodes.
pub const CLUSTER: DomainId = DomainId(0);
/// Every job's first pod set.
pub const TRAINERS: PodSetId = PodSetId(0);
/// The namespaces that no team names. They share as one team with no guarantee.
pub const NO_TEAM: TeamId = TeamId(0);

/// A `Vec` that only its own kind of id can index.
#[derive(Clone)]
pub struct IdVec<I, T>(Vec<T>, PhantomData<I>);

impl<I: Id, T> IdVec<I, T> {
    pub fn push(&mut self, item: T) -> I {
        self.0.push(item);
        I::new(self.0.len() - 1)
    }

    pub fn ids(&self) -> impl DoubleEndedIterator<Item = I> + Clone + use<I, T> {
        (0..self.len()).map(I::new)
    }

    pub fn entries(&self) -> impl Iterator<Item = (I, &T)> {
        self.ids().zip(&self.0)
    }

    pub fn find(&self, id: I) -> Option<&T> {
        self.0.get(id.position())
    }

    pub fn grown_to(&mut self, id: I) -> &mut T
    where
        T: Default,
    {
        self.0.resize_with(self.0.len().max(id.position() + 1), T::default);
        &mut self[id]
    }

    /// A binary search, for a table that is sorted.
    pub fn search(&self, compare: impl Fn(&T) -> Ordering) -> Option<I> {
        self.binary_search_by(compare).ok().map(I::new)
    }
}

impl<I, T> Default for IdVec<I, T> {
    fn default() -> Self {
        Self(Vec::new(), PhantomData)
    }
}

impl<I, T> FromIterator<T> for IdVec<I, T> {
    fn from_iter<All: IntoIterator<Item = T>>(all: All) -> Self {
        Self(all.into_iter().collect(), PhantomData)
    }
}

impl<I, T> Deref for IdVec<I, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<I: Id, T> Index<I> for IdVec<I, T> {
    type Output = T;

    fn index(&self, id: I) -> &T {
        &self.0[id.position()]
    }
}

impl<I: Id, T> IndexMut<I> for IdVec<I, T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.0[id.position()]
    }
}

/// A node whose count comes to zero leaves the map.
pub fn add_to_count(counts: &mut BTreeMap<NodeId, u32>, node: NodeId, change: i32) {
    match counts.get(&node).copied().unwrap_or(0).saturating_add_signed(change) {
        0 => counts.remove(&node),
        count => counts.insert(node, count),
    };
}
