//! How much work jobs of one program have had, which is the best guess for one that does not tell its own.

use std::{collections::BTreeMap, sync::Arc};

use super::{snapshot::Workload, state::ClusterState};
use crate::model::{Time, Uid};

/// For each program, and in all.
const MOST_JOBS: usize = 16;
const MOST_PROGRAMS: usize = 1024;
/// A job goes by those that had this many times what it has done, so that it never seems to be just about to end.
const LONGER: f64 = 1.1;

/// A namespace and a program. What one tenant runs says nothing about another's jobs.
type Program = (Arc<str>, Arc<str>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lengths(BTreeMap<Program, BTreeMap<Uid, Length>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Length {
    submitted: Time,
    /// In seconds of one trainer: what it has done, and what it is expected to have in all.
    done: u64,
    expected: u64,
    pause_seconds: u64,
}

impl Lengths {
    /// With what these jobs show now. One that is no longer among them had no more work than it did.
    pub fn with(&self, jobs: &[Workload]) -> Self {
        let mut programs = self.0.clone();
        programs.values_mut().flat_map(BTreeMap::values_mut).for_each(|length| length.expected = length.done);
        for job in jobs {
            let Some((done, expected)) = job.outlook.length() else { continue };
            let length = Length {
                submitted: job.waiting_since,
                done: done as u64,
                expected: expected as u64,
                pause_seconds: job.outlook.pause_seconds as u64,
            };
            programs.entry(program(job)).or_default().insert(job.key.uid.clone(), length);
        }
        programs.values_mut().for_each(|jobs| keep_latest(jobs, MOST_JOBS, |length| length.submitted));
        keep_latest(&mut programs, MOST_PROGRAMS, |jobs| jobs.values().map(|length| length.submitted).max());
        Self(programs)
    }

    /// Has the jobs that do not tell their length go by that of their like.
    pub fn inform(&self, state: &mut ClusterState) {
        for id in state.jobs().ids().filter(|_| !self.0.is_empty()) {
            let job = state.job(id).workload;
            if let Some(seconds) = (!job.outlook.tells_its_length()).then(|| self.expected_of(job)).flatten() {
                state.expect_work(id, seconds, self.pause_of(job));
            }
        }
    }

    /// That of the latest of its like, until the job has shown its own.
    fn pause_of(&self, job: &Workload) -> Option<f64> {
        let latest = self.0.get(&program(job))?.values().max_by_key(|length| length.submitted)?;
        (!job.outlook.has_readings()).then_some(latest.pause_seconds as f64)
    }

    /// The median work of its like that had more than it has done, in seconds of one trainer.
    fn expected_of(&self, job: &Workload) -> Option<f64> {
        let done = job.outlook.length().map_or(0.0, |(done, _)| done);
        let others = self.0.get(&program(job))?.iter().filter(|(uid, _)| **uid != job.key.uid);
        let mut longer: Vec<u64> =
            others.map(|(_, length)| length.expected).filter(|work| *work as f64 > done * LONGER).collect();
        longer.sort_unstable();
        longer.get(longer.len() / 2).map(|work| *work as f64)
    }
}

fn program(job: &Workload) -> Program {
    (job.key.namespace.clone(), job.program.clone())
}

fn keep_latest<K: Ord + Clone, V, T: Ord>(map: &mut BTreeMap<K, V>, most: usize, time: impl Fn(&V) -> T) {
    if map.len() > most {
        let mut by_age: Vec<(T, K)> = map.iter().map(|(key, value)| (time(value), key.clone())).collect();
        by_age.sort();
        by_age[..by_age.len() - most].iter().for_each(|(_, key)| _ = map.remove(key));
    }
}
