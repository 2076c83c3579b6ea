//! The limits on how long a job may take.

use std::time::Duration;

use super::{Ending, Observed};
use crate::model::{Active, History, Phase, Reason, Spec, Time, TimeExt};

pub struct TimeLimit {
    name: &'static str,
    length: Duration,
    pub due: Time,
}

/// The limits that have begun to run.
pub fn time_limits(spec: &Spec, history: &History) -> impl Iterator<Item = TimeLimit> + use<> {
    [("deadline", spec.deadline, history.start_time), ("walltime", spec.walltime, history.first_run_time)]
        .into_iter()
        .filter_map(|(name, length, start)| Some(TimeLimit { name, length: length?, due: start?.plus(length?) }))
}

pub fn check(observed: &Observed, history: &History) -> Result<(), Ending> {
    let Some(limit) = time_limits(&observed.job.spec, history).find(|limit| observed.now >= limit.due) else {
        return Ok(());
    };
    let message = format!("it did not finish within its {} of {} s", limit.name, limit.length.as_secs());
    Err(Ending::new(Phase::Failed, Reason::DeadlineExceeded, message))
}

/// When the job joined the queue. Creation times have whole seconds, so a job seen at once gets the finer time.
pub fn start_time(&Observed { job, now, .. }: &Observed, active: &Active, history: &History) -> Time {
    let was_missed = active.phase != Phase::Suspended && now.since(job.created) > Duration::from_secs(2);
    history.start_time.unwrap_or(if was_missed { job.created } else { now })
}
