//! Chooses the logs that may tell a job's progress.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{ActiveJob, Observed, has_started, is_running, membership, running_since, runtime};
use crate::model::{JobState, Pod, Spec, Time, TimeExt};
use crate::progress::Candidates;

/// How long after a start the first step is watched for closely.
const START: Duration = Duration::from_secs(300);

/// The logs to read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Watch {
    pub pods: Candidates,
    /// The trainers and nodes that the pods work with.
    pub layout: (u32, u32),
    /// Something is waiting for what they will say.
    pub is_eager: bool,
}

pub fn watch(job: &ActiveJob) -> Option<Watch> {
    let observed = job.observed;
    if job.spec.progress.disabled {
        return None;
    }
    // The last words of a group that is being replaced tell how many steps that costs.
    if let Some(report) = observed.report.filter(|report| report.reading.position.is_some())
        && let Some(pod) = job.pods.outdated.iter().find(|pod| is_same_run(pod, &report.pod))
        && !observed.has_stopped(pod)
    {
        let pods = Candidates { first: vec![(*pod).clone()], ..Candidates::default() };
        return Some(Watch { pods, layout: report.layout, is_eager: true });
    }
    let running = reporting(job);
    let pod = running.first()?;
    let is_resuming = running.iter().any(|pod| is_young(pod, observed.now))
        && job.history.progress.as_ref().is_some_and(|progress| progress.attempt != membership(pod).attempt);
    Some(Watch {
        pods: candidates(job.spec, &running),
        layout: layout(job.spec, &job.pods.trainers().collect::<Vec<_>>()),
        is_eager: is_resuming || job.timing.checkpoint_due.is_some(),
    })
}

/// The logs that have the last step of a job whose training ends in this pass, as `state` says. A job whose log was never
/// read is left out, so that a burst of short ones does not wait for their logs.
pub fn last_watch(observed: &Observed, state: &JobState) -> Option<Watch> {
    let (spec, stored) = (&*observed.job.spec, &observed.job.status);
    let is_read = !spec.progress.disabled && !observed.settings.ignores_logs;
    let was_read = observed.report.is_some() || stored.progress.is_some();
    if !is_read || !was_read || state.active().is_some() || stored.training_end().is_some() {
        return None;
    }
    let has_log = |pod: &&Arc<Pod>| {
        let member = membership(pod);
        spec.trains(&member.slot) && member.attempt == stored.attempt && has_started(pod) && !observed.is_lost(pod)
    };
    let mut pods: Vec<_> = observed.pods.iter().filter(has_log).collect();
    pods.sort_by_key(|pod| &membership(pod).slot);
    let reported = observed.report.filter(|report| pods.iter().any(|pod| is_same_run(pod, &report.pod)));
    let trainers: Vec<_> = pods.iter().copied().filter(|pod| membership(pod).slot.is_trainer()).collect();
    let layout = reported.map_or_else(|| layout(spec, &trainers), |report| report.layout);
    (!pods.is_empty()).then(|| Watch { pods: candidates(spec, &pods), layout, is_eager: true })
}

/// The pod whose log has stood still for the job's stall timeout, and for how long. A log that cannot be read is no stall.
pub fn stalled<'a>(job: &ActiveJob<'a>) -> Option<(&'a Arc<Pod>, Duration)> {
    let (timeout, report) = (job.spec.progress.stall_timeout?, job.observed.report?);
    let pod = reporting(job).into_iter().find(|pod| is_same_run(pod, &report.pod) && !job.is_finishing())?;
    (report.reading.time.since(report.reading.advanced) >= timeout).then_some((pod, timeout))
}

pub fn is_young(pod: &Pod, now: Time) -> bool {
    running_since(pod).is_some_and(|since| now.since(since) < START)
}

/// A pod may run several attempts in turn.
fn is_same_run(pod: &Pod, other: &Pod) -> bool {
    pod.uid == other.uid && membership(pod).attempt == membership(other).attempt
}

/// The running trainers and leaders, by slot. A group has nothing to report until it is whole.
fn reporting<'a>(job: &ActiveJob<'a>) -> Vec<&'a Arc<Pod>> {
    let running = job.pods.current.iter().filter(|(slot, pod)| job.spec.trains(slot) && is_running(pod));
    let running: Vec<_> = running.map(|(_, pod)| *pod).collect();
    let has_all = running.first().is_some_and(|pod| job.pods.running_trainers() >= membership(pod).size);
    if !job.is_group() || (has_all && job.state.restart.is_none()) { running } else { Vec::new() }
}

fn layout(spec: &Spec, trainers: &[&Arc<Pod>]) -> (u32, u32) {
    let told = trainers.first().map(|pod| membership(pod).size).filter(|_| spec.runtime.is_group);
    let nodes: BTreeSet<_> = trainers.iter().map(|pod| &pod.node).collect();
    (told.unwrap_or(trainers.len() as u32), nodes.len() as u32)
}

/// Ranks follow the slots, unless a launcher hands them out by address, so both ends of both orders are likely.
fn candidates(spec: &Spec, pods: &[&Arc<Pod>]) -> Candidates {
    let runtime = runtime::of(spec.runtime);
    let (leader, all) = (runtime.leader(spec), || pods.iter().copied());
    let first = [all().find(|pod| membership(pod).slot == leader), runtime.reporter(spec, pods)];
    let last = [all().rfind(|pod| membership(pod).slot.is_trainer()), all().max_by_key(|pod| &membership(pod).address)];
    let mut listed = BTreeSet::new();
    let mut unlisted = |pod: &Arc<Pod>| listed.insert(pod.uid.clone()).then(|| pod.clone());
    Candidates {
        first: first.into_iter().flatten().filter_map(&mut unlisted).collect(),
        last: last.into_iter().flatten().filter_map(&mut unlisted).collect(),
        others: all().filter_map(&mut unlisted).collect(),
    }
}
