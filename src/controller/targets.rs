//! The target that the planner has issued to each job, for the updater to carry out.

use std::sync::Arc;

use dashmap::{DashMap, Entry};
use parking_lot::Mutex;

use crate::model::{JobKey, Target, Time};

#[derive(Clone)]
pub struct Issued {
    pub target: Arc<Target>,
    /// When its placement last changed.
    pub since: Time,
}

#[derive(Default)]
pub struct Targets {
    issued: DashMap<JobKey, Issued>,
    /// The time of the snapshot from which the latest plan was made.
    pub planned: Mutex<Time>,
}

impl Targets {
    pub fn get(&self, job: &JobKey) -> Option<Issued> {
        self.issued.get(job).map(|issued| issued.clone())
    }

    /// Returns whether the target is new to the job. `exists` keeps a slow plan from bringing back a job that was removed.
    pub fn issue(&self, job: &JobKey, target: &Target, now: Time, exists: impl FnOnce() -> bool) -> bool {
        let issued = |since| Issued { target: target.clone().into(), since };
        match self.issued.entry(job.clone()) {
            Entry::Occupied(known) if *known.get().target == *target => return false,
            Entry::Occupied(mut known) => {
                let since = if known.get().target.placement == target.placement { known.get().since } else { now };
                known.insert(issued(since));
            }
            Entry::Vacant(entry) if exists() => drop(entry.insert(issued(now))),
            Entry::Vacant(_) => return false,
        }
        true
    }

    pub fn remove(&self, job: &JobKey) {
        self.issued.remove(job);
    }

    /// Keeps the job's capacity, but lets no pod be made until a new plan says so.
    pub fn withhold_clearance(&self, job: &JobKey) {
        if let Some(mut issued) = self.issued.get_mut(job).filter(|issued| issued.target.clear) {
            Arc::make_mut(&mut issued.target).clear = false;
        }
    }

    /// Whether pods may still be made as they could under an earlier target.
    pub fn still_clears(&self, job: &JobKey, earlier: &Target) -> bool {
        self.issued
            .get(job)
            .is_some_and(|now| now.target.placement == earlier.placement && now.target.clear == earlier.clear)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Slot;

    #[test]
    fn a_new_plan_stops_the_pods_of_the_old_one_unless_only_its_words_differ() {
        let mut earlier = Target { clear: true, ..Target::default() };
        earlier.placement.insert(Slot::trainer(0), "n1".into());
        let clears = |now: Target| {
            let (targets, job) = (Targets::default(), JobKey::default());
            targets.issue(&job, &now, Time::UNIX_EPOCH, || true);
            targets.still_clears(&job, &earlier)
        };
        assert!(clears(Target { message: "other words".into(), ..earlier.clone() }));
        assert!(!clears(Target { clear: false, ..earlier.clone() }));
        assert!(!clears(Target { clear: true, ..Target::default() }));
    }
}
