//! Finds the pod that prints a job's counter, stays with it, and adds the checkpoints that other pods tell of.
//!
//! The logs are read in rounds. The caller fetches each log that a [`Round`] asks for, and hands it back.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{Patterns, Reader, Reading};
use crate::{
    model::{Pod, RunState, Slot, Time, TimeExt, Uid},
    supervisor::log::{of_attempt, printed_since},
};

/// A counter that has stood still for this long may not be the training's.
const IDLE: Duration = Duration::from_secs(120);
/// How many of the unlikely pods one round of the search tries.
const OTHERS_IN_A_ROUND: usize = 2;

/// The pods of one attempt, by how likely they are to print. None is listed twice.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Candidates {
    /// Those that may have rank 0, which most programs print and save from.
    pub first: Vec<Arc<Pod>>,
    /// Those that may have the last rank, where a pipeline knows its loss.
    pub last: Vec<Arc<Pod>>,
    pub others: Vec<Arc<Pod>>,
}

impl Candidates {
    pub fn all(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.first.iter().chain(&self.last).chain(&self.others)
    }
}

#[derive(Default)]
pub struct GroupReader {
    patterns: Arc<Patterns>,
    /// A pod may run several attempts in turn, and each is read afresh.
    readers: BTreeMap<(Uid, u32), Reader>,
    /// Where the counter was last found. It outlasts pods and attempts.
    followed: Option<Slot>,
    size: u32,
    /// How many of the unlikely pods have been tried.
    turn: usize,
}

impl GroupReader {
    pub fn new(patterns: Patterns) -> Self {
        Self { patterns: patterns.into(), ..Self::default() }
    }

    /// `size` is the number of trainers. There is no round without a pod.
    pub fn round<'a>(&'a mut self, pods: &'a Candidates, size: u32) -> Option<Round<'a>> {
        let present: BTreeSet<_> = pods.all().map(|pod| key(pod)).collect();
        self.readers.retain(|key, _| present.contains(key));
        // An Independent trainer goes on while the job's size changes.
        if std::mem::replace(&mut self.size, size) != size {
            self.readers.values_mut().for_each(Reader::restart_timing);
        }
        let followed = pods.all().find(|pod| slot(pod) == self.followed.as_ref()).or(pods.all().next())?;
        Some(Round { group: self, pods, followed, to_read: vec![followed], read: Vec::new() })
    }
}

pub struct Round<'a> {
    group: &'a mut GroupReader,
    pods: &'a Candidates,
    followed: &'a Arc<Pod>,
    /// The next is the last.
    to_read: Vec<&'a Arc<Pod>>,
    read: Vec<&'a Arc<Pod>>,
}

impl<'a> Round<'a> {
    /// The followed pod comes first. If its log cannot be read, the round ends there.
    pub fn next_pod(&mut self) -> Option<&'a Arc<Pod>> {
        self.to_read.pop()
    }

    /// Takes the end of a pod's log. `is_whole` says that it goes back to the pod's start.
    pub fn take(&mut self, pod: &'a Arc<Pod>, log: &str, is_whole: bool, now: Time) {
        let (group, (uid, attempt)) = (&mut *self.group, key(pod));
        let (log, has_start) = of_attempt(printed_since(log, &uid, started(pod)), &uid, attempt);
        let reader = group.readers.entry((uid, attempt)).or_insert_with(|| Reader::new(group.patterns.clone()));
        let before = reader.reading().clone();
        let after = reader.read(log, is_whole || has_start, now);
        self.read.push(pod);
        if pod.uid == self.followed.uid {
            self.to_read = self.rest_of_round(&after);
            self.to_read.reverse();
        } else if self.reading().is_some_and(|followed| takes_over(&before, &after, followed)) {
            (self.followed, self.to_read) = (pod, Vec::new());
        }
    }

    pub fn has_counter(&self) -> bool {
        self.reading().is_some_and(|reading| reading.position.is_some())
    }

    /// The followed pod and what the group's logs have said, unless none could be read.
    pub fn finish(self) -> Option<(Arc<Pod>, Reading)> {
        self.read.first()?;
        if self.has_counter() {
            self.group.followed = slot(self.followed).cloned();
        }
        let (readers, mut saves, mut advanced) = (&mut self.group.readers, Vec::new(), Time::default());
        for pod in self.read.iter().filter(|pod| pod.uid != self.followed.uid) {
            let reader = readers.get(&key(pod))?;
            saves.extend(reader.new_saves());
            // Rank 0 may count through a validation while the pod that prints the steps is silent.
            if self.pods.first.iter().any(|first| first.uid == pod.uid) {
                advanced = advanced.max(reader.reading().advanced);
            }
        }
        saves.sort_by_key(|save| save.time);
        let reader = readers.get_mut(&key(self.followed))?;
        reader.take_peers_saves(&saves);
        let reading = reader.reading();
        Some((self.followed.clone(), Reading { advanced: advanced.max(reading.advanced), ..reading.clone() }))
    }

    fn reading(&self) -> Option<&Reading> {
        self.group.readers.get(&key(self.followed)).map(Reader::reading)
    }

    /// The logs that are worth reading after the followed one.
    fn rest_of_round(&mut self, followed: &Reading) -> Vec<&'a Arc<Pod>> {
        let Candidates { first, last, others } = self.pods;
        let mut rest = Vec::new();
        if is_idle(followed) {
            let in_turn = others.iter().cycle().skip(self.group.turn % others.len().max(1));
            rest.extend(first.iter().chain(last).chain(in_turn.take(OTHERS_IN_A_ROUND.min(others.len()))));
            self.group.turn = self.group.turn.wrapping_add(OTHERS_IN_A_ROUND);
        } else if !self.group.readers.get(&key(self.followed)).is_some_and(Reader::tells_of_saves) {
            rest.extend(first);
        }
        rest.retain(|pod| pod.uid != self.followed.uid);
        rest
    }
}

fn is_idle(reading: &Reading) -> bool {
    reading.position.is_none_or(|at| at.total == Some(at.step)) || reading.time.since(reading.advanced) >= IDLE
}

/// Any counter is better than none. A different one that has moved while the followed one stood still is the training's.
fn takes_over(before: &Reading, after: &Reading, followed: &Reading) -> bool {
    let Some((new, old)) = after.position.zip(followed.position) else { return after.position.is_some() };
    let has_moved = before.time >= followed.advanced && before.position != after.position;
    is_idle(followed) && has_moved && new.counter_length != old.counter_length
}

fn key(pod: &Pod) -> (Uid, u32) {
    (pod.uid.clone(), pod.membership.as_ref().map_or(0, |member| member.attempt))
}

fn slot(pod: &Pod) -> Option<&Slot> {
    pod.membership.as_ref().map(|member| &member.slot)
}

fn started(pod: &Pod) -> Option<Time> {
    if let RunState::Running { since } = pod.membership.as_ref()?.state { Some(since) } else { None }
}
