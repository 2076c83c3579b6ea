//! The order in which jobs' logs are read, when more is due than may be read at once.

use std::collections::{BTreeMap, HashMap};

use crate::model::JobKey;

/// One turn in this many goes to whoever has waited longest, so that no job's log goes unread for ever.
const TURNS: u64 = 4;

/// The most urgent comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// A resize waits for a checkpoint, which is of use only if it is seen within seconds.
    Checkpoint,
    Eager,
    Routine,
}

/// Holds at most one request for each job.
pub struct Backlog<T> {
    /// By urgency, and then by when the job joined.
    waiting: BTreeMap<Place, (JobKey, T)>,
    places: HashMap<JobKey, Place>,
    joined: u64,
    taken: u64,
}

type Place = (Urgency, u64);

impl<T> Default for Backlog<T> {
    fn default() -> Self {
        Self { waiting: BTreeMap::new(), places: HashMap::new(), joined: 0, taken: 0 }
    }
}

impl<T> Backlog<T> {
    /// A job that is already waiting gets the new request and urgency, and keeps the time that it has waited.
    pub fn put(&mut self, job: &JobKey, urgency: Urgency, request: T) {
        self.joined += 1;
        let place = (urgency, self.remove(job).unwrap_or(self.joined));
        self.places.insert(job.clone(), place);
        self.waiting.insert(place, (job.clone(), request));
    }

    /// Returns when the job joined, if it was waiting.
    pub fn remove(&mut self, job: &JobKey) -> Option<u64> {
        let place @ (_, joined) = self.places.remove(job)?;
        self.waiting.remove(&place);
        Some(joined)
    }

    pub fn take(&mut self) -> Option<(JobKey, T)> {
        let first_from = |urgency| self.waiting.range((urgency, 0)..).next().map(|(place, _)| *place);
        let mut firsts = [Urgency::Checkpoint, Urgency::Eager, Urgency::Routine].into_iter().filter_map(first_from);
        let is_for_the_oldest = self.taken % TURNS == TURNS - 1;
        let place = if is_for_the_oldest { firsts.min_by_key(|(_, joined)| *joined) } else { firsts.next() }?;
        self.taken += 1;
        self.waiting.remove(&place).inspect(|(job, _)| _ = self.places.remove(job))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(number: u32) -> JobKey {
        JobKey { name: number.to_string().into(), ..JobKey::default() }
    }

    fn backlog(jobs: u32, urgency: Urgency) -> Backlog<u32> {
        let mut backlog = Backlog::default();
        (0..jobs).for_each(|number| backlog.put(&job(number), urgency, number));
        backlog
    }

    fn take(backlog: &mut Backlog<u32>, turns: usize) -> Vec<u32> {
        std::iter::from_fn(|| backlog.take()).map(|(_, request)| request).take(turns).collect()
    }

    #[test]
    fn a_read_that_waits_for_a_checkpoint_passes_any_number_of_others() {
        for urgency in [Urgency::Routine, Urgency::Eager] {
            let mut backlog = backlog(10_000, urgency);
            for _ in 0..10 {
                backlog.put(&job(10_000), Urgency::Checkpoint, 10_000);
                assert!(take(&mut backlog, 2).contains(&10_000));
            }
        }
    }

    #[test]
    fn a_job_whose_routine_read_becomes_eager_moves_up_and_is_read_once() {
        let mut backlog = backlog(4, Urgency::Routine);
        backlog.put(&job(3), Urgency::Eager, 33);
        backlog.put(&job(0), Urgency::Routine, 0);
        backlog.remove(&job(1));
        assert_eq!(take(&mut backlog, 10), [33, 0, 2]);
    }

    #[test]
    fn routine_reads_go_on_however_many_are_urgent() {
        let mut backlog = backlog(2, Urgency::Routine);
        (10..100).for_each(|number| backlog.put(&job(number), Urgency::Checkpoint, number));
        assert_eq!(take(&mut backlog, 8), [10, 11, 12, 0, 13, 14, 15, 1]);
    }
}
