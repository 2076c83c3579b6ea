//! Holds a job back until those in its `spec.after` have succeeded.

use std::{collections::BTreeSet, sync::Arc};

use super::{Dependency, Ending, Observed, Stop};
use crate::model::{Job, Phase, Reason, count};

/// `find` looks a job of the same namespace up by its name.
pub fn dependencies(job: &Job, find: impl Fn(&str) -> Option<Arc<Job>>) -> Vec<(String, Dependency)> {
    // A job that was passed once without leading back does not do so on another path either.
    let mut passed = BTreeSet::new();
    let mut leads_back = |first: &str| {
        let mut open = vec![first.to_owned()];
        while let Some(name) = open.pop() {
            if *name == *job.key.name {
                return true;
            } else if passed.insert(name.clone()) {
                open.extend(find(&name).iter().flat_map(|other| other.open_dependencies()).cloned());
            }
        }
        false
    };
    let mut look_up = |name: &str| match find(name) {
        None => Dependency::Missing,
        Some(other) if other.status.completion_time.is_some() => Dependency::Ended(other.status.phase),
        Some(_) if leads_back(name) => Dependency::InCycle,
        Some(_) => Dependency::Unfinished,
    };
    job.open_dependencies().map(|name| (name.clone(), look_up(name))).collect()
}

/// Those that have just been seen to succeed. The status keeps them, since they may then be deleted.
pub fn succeeded<'a>(observed: &Observed<'a>) -> impl Iterator<Item = String> + use<'a> {
    let all = observed.dependencies.iter();
    all.filter(|(_, state)| *state == Dependency::Ended(Phase::Succeeded)).map(|(name, _)| name.clone())
}

pub fn check_failed(observed: &Observed) -> Result<(), Ending> {
    observed.dependencies.iter().try_for_each(|(name, state)| {
        let (reason, message) = match state {
            Dependency::Missing | Dependency::Unfinished | Dependency::Ended(Phase::Succeeded) => return Ok(()),
            Dependency::Ended(phase) => {
                (Reason::DependencyFailed, format!("it was to start after {name}, which ended as {phase:?}"))
            }
            Dependency::InCycle => {
                let own = &observed.job.key.name;
                let message = format!("spec.after makes a cycle: it waits for {name}, which cannot start before {own}");
                (Reason::DependencyCycle, message)
            }
        };
        Err(Ending::new(Phase::Failed, reason, message))
    })
}

pub fn check_succeeded(observed: &Observed) -> Result<(), Stop> {
    let mut open = Vec::new();
    for (name, state) in observed.dependencies {
        match state {
            Dependency::Ended(_) | Dependency::InCycle => {}
            Dependency::Missing => open.insert(0, format!("{name}, which does not exist,")),
            Dependency::Unfinished => open.push(name.clone()),
        }
    }
    let Some((first, rest)) = open.split_first() else { return Ok(()) };
    let more = if rest.is_empty() { String::new() } else { format!(" and {}", count(rest.len(), "other job")) };
    Err(Stop::Await(Reason::Dependency, format!("waiting for {first}{more} to succeed")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Spec, Time};

    fn job(name: &str, after: &[&str]) -> Job {
        let spec = Spec { after: after.iter().map(|name| (*name).into()).collect(), ..Spec::default() };
        let mut job = Job { spec: spec.into(), ..Job::default() };
        job.key.name = name.into();
        job
    }

    #[test]
    fn only_the_jobs_that_wait_for_themselves_are_in_a_cycle() {
        let mut done = job("done", &["a"]);
        (done.status.phase, done.status.completion_time) = (Phase::Halted, Some(Time::UNIX_EPOCH));
        let all = [job("a", &["b"]), job("b", &["c"]), job("c", &["a"]), job("self", &["self"]), done].map(Arc::new);
        let states = |job: &Job| {
            let find = |name: &str| all.iter().find(|job| &*job.key.name == name).cloned();
            dependencies(job, find).into_iter().map(|(_, state)| state).collect::<Vec<_>>()
        };
        assert_eq!([states(&all[0]), states(&all[3])], [[Dependency::InCycle], [Dependency::InCycle]]);
        assert_eq!(
            states(&job("d", &["a", "done", "typo"])),
            [Dependency::Unfinished, Dependency::Ended(Phase::Halted), Dependency::Missing]
        );
    }
}
