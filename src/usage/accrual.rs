//! Brings a job's usage up to date, from the times of its pods.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::losses;
use crate::model::{Job, Node, Phase, Pod, Rates, Reason, RunState, SizeChange, Status, Time, TimeExt, Usage};

/// The type of the GPUs on a node that names none.
const UNKNOWN_TYPE: &str = "unknown";
/// A pod may have been bound this long before the watch told of it.
const WATCH_LAG: Duration = Duration::from_secs(5);
/// Kubernetes' default grace period. A pod goes unseen only after the daemon has let it go, which it does right after
/// it has counted.
const USUAL_GRACE: Duration = Duration::from_secs(30);
const MOST_SIZES: usize = 40;

#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    pub now: Time,
    /// Without the job's placeholders.
    pub pods: &'a [Arc<Pod>],
    pub node: &'a dyn Fn(&str) -> Option<Arc<Node>>,
    /// This daemon has watched the pods since the usage was last counted.
    pub has_watched: bool,
    /// By the plan, which counts resource claims too. Zero without one.
    pub gpus_per_trainer: u32,
    pub team: &'a dyn Fn() -> Option<String>,
}

/// The GPUs of one pod.
struct Holding {
    gpu_type: String,
    gpus: u32,
    from: Time,
    until: Option<Time>,
}

/// The usage that goes with the job's next `status`. `None` if `before` still holds, or the job is not counted.
pub fn accrue(before: Option<&Usage>, job: &Job, status: &Status, evidence: Evidence) -> Option<Usage> {
    let stored = &job.status;
    // It ended under a release that did not count.
    if before.is_none() && (stored.completion_time.is_some() || *status == Status::default()) {
        return None;
    }
    let holdings = holdings(before, evidence);
    let earlier = before.map(|usage| usage.current.clone()).unwrap_or_default();
    let (interrupted_by, idle_percent) = losses::interruption(&earlier, job, status);
    let waiting = status.phase == Phase::Pending && status.reason != Reason::Dependency;
    let current = Rates { gpus: held(&holdings), waiting, interrupted_by, idle_percent };
    if before.is_some() && current == earlier && status == stored && !(job.deleting && is_letting_go(before, evidence))
    {
        return None;
    }
    let mut usage = count(before, &holdings, evidence);
    if before.is_none() {
        usage.sizes = status.resizes.iter().map(|each| SizeChange { time: each.time, trainers: each.to }).collect();
        let end = status.admission_time.or(waiting.then_some(evidence.now));
        let rate = Rates { waiting: true, ..Rates::default() }.of_waiting();
        status.waiting_since().zip(end).into_iter().for_each(|(start, end)| usage.add_span(start, end, &rate));
    }
    usage.current = current;
    losses::add_redone_work(&mut usage, job, status, evidence.pods, evidence.now);
    losses::blame_bad_nodes(&mut usage, stored, status);
    note_size(&mut usage.sizes, status, evidence.now);
    Some(usage)
}

/// The usage of a job that is gone, whose pods may not be yet. `None` if `before` still holds.
pub fn settle(before: Option<&Usage>, evidence: Evidence) -> Option<Usage> {
    let holdings = holdings(before, evidence);
    let current = Rates { gpus: held(&holdings), ..Rates::default() };
    let has_news =
        before.map_or(!holdings.is_empty(), |before| before.current != current) || is_letting_go(before, evidence);
    has_news.then(|| {
        let mut usage = Usage { current, ..count(before, &holdings, evidence) };
        note_size(&mut usage.sizes, &Status::default(), evidence.now);
        usage
    })
}

/// The pods of a deleted job are about to lose the finalizer that keeps their times.
fn is_letting_go(before: Option<&Usage>, evidence: Evidence) -> bool {
    let mut members = evidence.pods.iter().filter_map(|pod| pod.membership.as_ref());
    before.is_some_and(|usage| usage.time < evidence.now) && members.any(|member| member.has_finalizer)
}

fn gpus_per_trainer(before: Option<&Usage>, evidence: Evidence) -> u32 {
    Some(evidence.gpus_per_trainer).filter(|gpus| *gpus > 0).or(before.map(|usage| usage.gpus_per_trainer)).unwrap_or(0)
}

/// Oldest first.
fn holdings(before: Option<&Usage>, evidence: Evidence) -> Vec<Holding> {
    let holding = |pod: &Arc<Pod>| {
        let (member, node) = (pod.membership.as_ref()?, (evidence.node)(pod.node.as_ref()?));
        let gpus = match member.slot.is_trainer() && !pod.requirements.device_claims.is_empty() {
            true => gpus_per_trainer(before, evidence),
            false => pod.requirements.requests.accelerators().try_into().unwrap_or(u32::MAX),
        };
        let gpu_type = match node {
            Some(node) => node.gpu.as_ref().map(|gpu| gpu.name.to_string()),
            None => before.and_then(|usage| usage.current.gpus.keys().next().cloned()),
        };
        let finished = if let RunState::Exited(exit) = &member.state { exit.finished } else { None };
        // A pod that ended without a time did so since it was last counted, and was then taken to have vanished.
        let until = if pod.ended { Some(finished?) } else { None };
        let (gpu_type, from) = (gpu_type.unwrap_or(UNKNOWN_TYPE.into()), member.scheduled.unwrap_or(pod.created));
        (gpus > 0).then_some(Holding { gpu_type, gpus, from, until })
    };
    let mut holdings: Vec<_> = evidence.pods.iter().filter_map(holding).collect();
    holdings.sort_by_key(|holding| holding.from);
    holdings
}

fn held(holdings: &[Holding]) -> BTreeMap<String, u32> {
    let mut held: BTreeMap<String, u32> = BTreeMap::new();
    for holding in holdings.iter().filter(|holding| holding.until.is_none()) {
        let sum = held.entry(holding.gpu_type.clone()).or_default();
        *sum = sum.saturating_add(holding.gpus);
    }
    held
}

/// The oldest pods are taken to be those that were held at the last count. Comparing their times with that of the
/// count would make every pod's whole life depend on two clocks.
fn count(before: Option<&Usage>, holdings: &[Holding], evidence: Evidence) -> Usage {
    let mut usage = before.cloned().unwrap_or_else(|| Usage { team: (evidence.team)(), ..Usage::default() });
    let (since, rates) = (usage.time, usage.current.clone());
    let (now, mut unmatched) = (evidence.now.max(since), rates.gpus.clone());
    for holding in holdings.iter().filter(|holding| holding.until.is_none_or(|until| until > since)) {
        let was_held = unmatched.get_mut(&holding.gpu_type).filter(|left| **left >= holding.gpus);
        let from = match was_held.map(|left| *left -= holding.gpus) {
            Some(()) => since,
            None => holding.from.max(since.minus(WATCH_LAG)),
        };
        usage.add_span(from, holding.until.unwrap_or(now).min(now), &rates.of_gpus(&holding.gpu_type, holding.gpus));
    }
    let vanished = if evidence.has_watched { now } else { now.min(since.plus(USUAL_GRACE)) };
    for (gpu_type, gpus) in unmatched.iter().filter(|(_, gpus)| **gpus > 0) {
        usage.add_span(since, vanished, &rates.of_gpus(gpu_type, *gpus));
    }
    usage.add_span(since, now, &rates.of_waiting());
    Usage { time: now, gpus_per_trainer: gpus_per_trainer(before, evidence), ..usage }
}

fn note_size(sizes: &mut Vec<SizeChange>, status: &Status, now: Time) {
    let trainers = if status.phase.is_active() { status.trainers.desired } else { 0 };
    if sizes.last().map_or(0, |last| last.trainers) != trainers {
        let time = status.admission_time.filter(|_| sizes.is_empty()).unwrap_or(now);
        sizes.push(SizeChange { time, trainers });
        sizes.drain(..sizes.len().saturating_sub(MOST_SIZES));
    }
}
