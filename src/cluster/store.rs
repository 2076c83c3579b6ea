//! A cache of one kind of object, fed by a watch and by the answers to our own writes.
//!
//! Because of the answers, a pass never works from a state older than what the pass before it wrote.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;

pub type Key = Arc<str>;

/// What a [`Store`] can hold.
pub trait Cached: PartialEq + Send + Sync + 'static {
    /// What it is looked up by besides its key, such as its owner's UID.
    fn group(&self) -> Option<&str> {
        None
    }

    /// Carries over whatever only an earlier state could show.
    fn follow(&mut self, _earlier: &Self) {}
}

/// Told of the old and the new value after every real change.
pub type Listener<T> = Box<dyn Fn(Option<&T>, Option<&T>) + Send + Sync>;

pub struct Store<T> {
    inner: Mutex<Inner<T>>,
    listener: Listener<T>,
}

struct Inner<T> {
    entries: HashMap<Key, Entry<T>>,
    by_group: HashMap<Key, BTreeSet<Key>>,
    /// The resource version that the watch has reached.
    watched: u64,
    /// Counts lists, to find the entries that the latest one did not mention.
    listing: u64,
    /// Objects known to be gone before the watch has said so, with the list during which that was learnt.
    tombstones: HashMap<Key, u64>,
    /// What the latest list found gone. The watch will never mention these, but a slow answer may.
    vanished: BTreeSet<Key>,
}

struct Entry<T> {
    value: Arc<T>,
    version: u64,
    listing: u64,
    /// It came from a write, and the watch has not caught up.
    is_ahead: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    List,
    Watch,
    Write,
}

impl<T: Cached> Store<T> {
    pub fn new(listener: Listener<T>) -> Self {
        let inner = Inner {
            entries: HashMap::new(),
            by_group: HashMap::new(),
            watched: 0,
            listing: 0,
            tombstones: HashMap::new(),
            vanished: BTreeSet::new(),
        };
        Self { inner: Mutex::new(inner), listener }
    }

    /// Tells `listener` of the old and of the new value alike.
    pub fn on_change(listener: impl Fn(&T) + Send + Sync + 'static) -> Self {
        Self::new(Box::new(move |old, new| old.into_iter().chain(new).for_each(&listener)))
    }

    /// The object with its resource version.
    pub fn get(&self, key: &str) -> Option<(Arc<T>, u64)> {
        self.inner.lock().entries.get(key).map(|entry| (entry.value.clone(), entry.version))
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.inner.lock().entries.values().map(|entry| entry.value.clone()).collect()
    }

    pub fn in_group(&self, group: &str) -> Vec<Arc<T>> {
        let inner = self.inner.lock();
        let keys = inner.by_group.get(group).into_iter().flatten();
        keys.filter_map(|key| Some(inner.entries.get(key)?.value.clone())).collect()
    }

    /// Each of our writes is told of twice, by its answer and by the watch. Returns true for the second, which need not be read.
    pub fn confirm(&self, key: &str, version: u64, source: Source) -> bool {
        let inner = &mut *self.inner.lock();
        let Some(known) = inner.entries.get_mut(key).filter(|known| known.version == version) else { return false };
        match source {
            Source::List => return false,
            Source::Watch => (known.is_ahead, known.listing, inner.watched) = (false, inner.listing, version),
            Source::Write => {}
        }
        true
    }

    pub fn put(&self, key: Key, version: u64, mut value: T, source: Source) {
        let mut inner = self.inner.lock();
        let (mut listing, watched) = (inner.listing, inner.watched);
        if source == Source::Watch {
            inner.watched = version;
        }
        if inner.tombstones.contains_key(&key) || (source == Source::Write && inner.vanished.contains(&key)) {
            return;
        }
        let known = inner.entries.get_mut(&key);
        // If the watch is past this write it has told us of it, and perhaps of the object's deletion.
        if source == Source::Write
            && (version <= watched || known.as_ref().is_some_and(|known| version <= known.version))
        {
            return;
        }
        if let Some(known) = known {
            // A list that is under way is newer than an answer may be, and will mention whatever still exists.
            if source == Source::Write {
                listing = known.listing;
            }
            known.listing = listing;
            if known.is_ahead && version < known.version {
                return;
            }
            value.follow(&known.value);
        }
        let value = Arc::new(value);
        let old = inner.remove(&key);
        if let Some(group) = value.group() {
            inner.by_group.entry(group.into()).or_default().insert(key.clone());
        }
        inner.entries.insert(key, Entry { value: value.clone(), version, listing, is_ahead: source == Source::Write });
        drop(inner);
        if old.as_ref() != Some(&value) {
            (self.listener)(old.as_deref(), Some(&value));
        }
    }

    /// Forgets an object. The watch gives the version at which it went.
    pub fn remove(&self, key: &str, watched: Option<u64>) {
        let mut inner = self.inner.lock();
        if let Some(version) = watched {
            inner.watched = version;
            inner.tombstones.remove(key);
        }
        let old = inner.remove(key);
        drop(inner);
        if let Some(old) = old {
            (self.listener)(Some(&old), None);
        }
    }

    /// Forgets an object that a write found gone, and ignores what a lagging watch has yet to say of it.
    ///
    /// The key must be one that is never used again, such as a UID.
    pub fn tombstone(&self, key: &str) {
        let mut inner = self.inner.lock();
        // Otherwise the watch has had its last word already.
        if inner.entries.contains_key(key) {
            let listing = inner.listing;
            inner.tombstones.insert(key.into(), listing);
        }
        drop(inner);
        self.remove(key, None);
    }

    pub fn begin_list(&self) {
        self.inner.lock().listing += 1;
    }

    /// Forgets what vanished while nothing was watching.
    pub fn end_list(&self) {
        let mut inner = self.inner.lock();
        let listing = inner.listing;
        let gone: Vec<Key> =
            inner.entries.iter().filter(|(_, e)| e.listing < listing).map(|(key, _)| key.clone()).collect();
        inner.tombstones.retain(|_, since| *since == listing);
        inner.vanished = gone.iter().cloned().collect();
        drop(inner);
        gone.iter().for_each(|key| self.remove(key, None));
    }
}

impl<T: Cached> Inner<T> {
    fn remove(&mut self, key: &str) -> Option<Arc<T>> {
        let value = self.entries.remove(key)?.value;
        if let Some(group) = value.group()
            && let Some(keys) = self.by_group.get_mut(group)
            && keys.remove(key)
            && keys.is_empty()
        {
            self.by_group.remove(group);
        }
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Cached for &'static str {}

    type Heard = Arc<Mutex<Vec<Option<&'static str>>>>;

    fn store() -> (Store<&'static str>, Heard) {
        let heard = Heard::default();
        let sink = heard.clone();
        (Store::new(Box::new(move |_, new| sink.lock().push(new.copied()))), heard)
    }

    #[test]
    fn a_lagging_watch_does_not_undo_our_own_write() {
        let (store, heard) = store();
        store.put("a".into(), 5, "written", Source::Write);
        store.put("a".into(), 4, "older", Source::Watch);
        store.put("a".into(), 5, "written", Source::Watch);
        store.put("a".into(), 6, "newer", Source::Watch);
        assert_eq!(*heard.lock(), [Some("written"), Some("newer")]);
    }

    #[test]
    fn the_second_word_of_a_write_is_not_read_but_moves_the_watch_on() {
        let (store, _) = store();
        assert!(!store.confirm("a", 5, Source::Write));
        store.put("a".into(), 5, "written", Source::Write);
        assert!(store.confirm("a", 5, Source::Watch) && !store.confirm("a", 6, Source::Watch));
        store.put("b".into(), 4, "deleted since", Source::Write);
        assert!(store.get("b").is_none());
    }

    #[test]
    fn a_late_answer_does_not_bring_a_deleted_object_back() {
        let (store, _) = store();
        store.put("a".into(), 5, "made", Source::Watch);
        store.remove("a", Some(6));
        store.put("a".into(), 5, "made", Source::Write);
        assert!(store.all().is_empty());
    }

    #[test]
    fn a_lagging_watch_does_not_bring_back_what_a_write_found_gone() {
        let (store, heard) = store();
        store.put("a".into(), 5, "crashed", Source::Watch);
        store.tombstone("a");
        store.put("a".into(), 6, "released", Source::Watch);
        store.remove("a", Some(7));
        assert_eq!(*heard.lock(), [Some("crashed"), None]);
        assert!(store.inner.lock().tombstones.is_empty());
    }

    #[test]
    fn an_answer_that_a_relist_overtakes_does_not_bring_a_deleted_object_back() {
        let (store, _) = store();
        for key in ["seen", "during", "after"] {
            store.put(key.into(), 1, key, Source::List);
        }
        store.remove("seen", Some(3));
        store.begin_list();
        store.put("during".into(), 4, "deleted", Source::Write);
        store.end_list();
        store.put("after".into(), 5, "deleted", Source::Write);
        store.put("seen".into(), 2, "deleted", Source::Write);
        assert!(store.all().is_empty());
    }

    #[test]
    fn a_relist_reports_what_vanished_and_keeps_what_was_written_meanwhile() {
        let (store, heard) = store();
        store.put("gone".into(), 1, "gone", Source::Watch);
        store.put("kept".into(), 2, "kept", Source::Watch);
        store.begin_list();
        store.put("new".into(), 9, "new", Source::Write);
        store.put("kept".into(), 2, "kept", Source::List);
        store.end_list();
        assert_eq!(*heard.lock(), [Some("gone"), Some("kept"), Some("new"), None]);
        assert!(store.get("gone").is_none() && store.get("new").is_some());
    }
}
