//! One copy of each value that many objects have, such as the requirements of a Deployment's pods.

use std::{borrow::Borrow, collections::HashSet, hash::Hash, sync::Arc};

use parking_lot::Mutex;

#[derive(Debug)]
pub struct Shared<T: ?Sized>(Mutex<HashSet<Arc<T>>>);

impl<T: ?Sized> Default for Shared<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: ?Sized + Eq + Hash> Shared<T> {
    pub fn share(&self, value: impl Borrow<T> + Into<Arc<T>>) -> Arc<T> {
        let mut all = self.0.lock();
        if let Some(known) = all.get(value.borrow()) {
            return known.clone();
        }
        if all.len() == all.capacity() {
            all.retain(|known| Arc::strong_count(known) > 1);
            let kept = all.len();
            all.reserve(kept);
        }
        let value = value.into();
        all.insert(value.clone());
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_are_one_and_unused_ones_are_forgotten() {
        let shared = Shared::<u32>::default();
        let kept = shared.share(0);
        (1..10_000).for_each(|number| drop(shared.share(number)));
        assert!(Arc::ptr_eq(&kept, &shared.share(0)) && shared.0.lock().len() < 20);
    }
}
