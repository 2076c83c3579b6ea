//! Listens to refusals. What the job should avoid goes into its status, where the autoscaler reads it.

use std::time::Duration;

use super::cause::why_stuck;
use crate::lifecycle::{ActiveJob, exit, has_started, membership};
use crate::model::{Disruption, NodeName, Pod, Reason, SchedulingBackoff, TimeExt, backoff};

/// How long a pod may stay unschedulable. An unpinned one gets longer: its volumes or its gang may be on their way.
const PINNED_PATIENCE: Duration = Duration::from_secs(10);
const UNPINNED_PATIENCE: Duration = Duration::from_secs(30);
const BLOCKED_PATIENCE: Duration = Duration::from_secs(60);
/// A quota's count lags the deletion of pods, so a restart at the quota's limit is refused for a moment.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(10);
/// The first and longest wait of a job that cannot run meanwhile, and of one that a new try may disturb.
const WHILE_STOPPED: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(300));
const WHILE_RUNNING: (Duration, Duration) = (Duration::from_secs(60), Duration::from_secs(1800));
/// Finding out again that a node cannot start a pod would idle the whole group for minutes.
const AFTER_A_LONG_WAIT: (Duration, Duration) = (Duration::from_secs(900), Duration::from_secs(7200));
const REMEMBERED: Duration = Duration::from_secs(1800);
/// How often a job that has no other node tries one that rejects its pods, before it backs off.
const TRIES_ON_THE_SAME_NODE: u32 = 4;
const MOST_AVOIDED_NODES: usize = 256;

/// What one refusal adds to the backoff.
enum Limit<'a> {
    /// The node refused a pod.
    AvoidNode(&'a NodeName),
    /// The node took a pod, and has failed to start it for minutes.
    AvoidStuckNode(&'a NodeName),
    MaxTrainers(u32),
    /// The job keeps only its minimum, with which it finds out when its trainers can start.
    MinimumUntilStarted,
}

type Refusal<'a> = (Limit<'a>, Reason, String);

/// The backoff after what the scheduler and the API server have refused, and after trainers that all cannot start.
pub fn after_refusals(job: &ActiveJob) -> Option<SchedulingBackoff> {
    let is_over = |backoff: &SchedulingBackoff| match backoff.until_started {
        true => job.pods.running_trainers() > 0,
        false => job.observed.now.since(backoff.until) > REMEMBERED,
    };
    let refusals = all_blocked(job).into_iter().chain(unschedulable(job)).chain(not_created(job));
    refusals.fold(job.state.backoff.clone().filter(|backoff| !is_over(backoff)), |held, new| add(job, held, new))
}

/// The backoff that keeps the job off nodes that will not run its pods, and calls off growth whose new pods have died.
pub fn from_faulty_nodes(job: &ActiveJob) -> Option<SchedulingBackoff> {
    let refusals = job.pods.placed().filter_map(|(slot, pod)| {
        let node = pod.node.as_ref()?;
        if let Some(Disruption::Rejected(why)) = &membership(pod).disruption {
            let has_no_other = job.timing.target.is_some_and(|target| target.needs_every_node);
            let tries_again = has_no_other && job.history.interruptions < TRIES_ON_THE_SAME_NODE;
            let message = format!("node {node} rejected {slot}: {why}");
            (!tries_again).then_some((Limit::AvoidNode(node), Reason::Unschedulable, message))
        } else if let Some(message) = why_stuck(job, pod) {
            Some((Limit::AvoidStuckNode(node), Reason::SetupFailed, message))
        } else if job.pods.standby.contains_key(slot) && exit(pod).is_some() {
            let working = Limit::MaxTrainers(job.pods.trainers().count() as u32);
            Some((working, Reason::Interrupted, format!("{slot} ended on {node} before it could join")))
        } else {
            None
        }
    });
    refusals.fold(job.state.backoff.clone(), |held, new| add(job, held, new))
}

fn all_blocked(job: &ActiveJob) -> Option<Refusal<'static>> {
    if job.state.placement.trainers() <= job.spec.sizes.min() || job.pods.trainers().any(|pod| has_started(pod)) {
        return None;
    }
    let mut overdue = job.pods.trainers().filter(|pod| job.observed.now.since(pod.created) >= BLOCKED_PATIENCE);
    let why = overdue.find_map(|pod| job.observed.blocker(pod))?;
    Some((Limit::MinimumUntilStarted, Reason::SetupFailed, format!("none of its trainers can start: {why}")))
}

fn unschedulable<'a>(job: &'a ActiveJob) -> impl Iterator<Item = Refusal<'a>> {
    job.pods.placed().filter(|(_, pod)| pod.node.is_none() && pod.nominated.is_none()).filter_map(|(slot, pod)| {
        // An error, such as a policy that refuses the binding, would follow the pod to any node.
        let pin = membership(pod).pin.as_ref().filter(|_| pod.unschedulable.as_ref().is_some_and(|why| !why.is_error));
        let patience = if pin.is_some() { PINNED_PATIENCE } else { UNPINNED_PATIENCE };
        let why = pod.unschedulable.as_ref().filter(|why| job.observed.now.since(why.since) >= patience)?;
        let limit = match pin {
            Some(node) => Limit::AvoidNode(node),
            None if slot.is_trainer() => Limit::MaxTrainers(count_trainers(job, |pod| pod.node.is_some())),
            None => Limit::MaxTrainers(0),
        };
        let message = format!("the scheduler could not place {slot}: {}", why.message.trim_end_matches(['.', ',']));
        Some((limit, Reason::Unschedulable, message))
    })
}

fn not_created(job: &ActiveJob) -> Option<Refusal<'static>> {
    let (placement, now) = (&job.state.placement, job.observed.now);
    let error = job
        .observed
        .create_error
        .filter(|error| now.since(error.since) >= REFUSAL_PATIENCE && !placement.is_empty())?;
    let lacks_support = placement.keys().any(|slot| !slot.is_trainer() && !job.pods.current.contains_key(slot));
    let most = if lacks_support { 0 } else { count_trainers(job, |_| true) };
    Some((Limit::MaxTrainers(most), error.reason(), error.message.clone()))
}

fn count_trainers(job: &ActiveJob, counts: fn(&Pod) -> bool) -> u32 {
    job.pods.placed().filter(|(slot, pod)| slot.is_trainer() && counts(pod)).count() as u32
}

/// Adds to the backoff in force, or begins a new one. The same refusal again changes nothing.
fn add(
    job: &ActiveJob,
    held: Option<SchedulingBackoff>,
    (limit, reason, message): Refusal,
) -> Option<SchedulingBackoff> {
    let (now, least) = (job.observed.now, job.spec.sizes.min());
    let count = held.as_ref().map_or(0, |earlier| earlier.count).saturating_add(1);
    let mut new =
        held.and_then(|held| held.in_force(now, least)).unwrap_or(SchedulingBackoff { count, ..Default::default() });
    let (node, most, was_slow) = match limit {
        Limit::AvoidNode(node) => (Some(node), None, false),
        Limit::AvoidStuckNode(node) => (Some(node), None, true),
        Limit::MaxTrainers(most) => (None, Some(most), false),
        Limit::MinimumUntilStarted => (None, Some(least), true),
    };
    new.until_started |= matches!(limit, Limit::MinimumUntilStarted);
    let node = node.map(|node| node.to_string()).filter(|node| !new.avoid_nodes.contains(node));
    let max_trainers = new.max_trainers.into_iter().chain(most).min();
    if node.is_none() && max_trainers == new.max_trainers {
        return Some(new);
    }
    new.avoid_nodes.extend(node);
    new.avoid_nodes.drain(..new.avoid_nodes.len().saturating_sub(MOST_AVOIDED_NODES));
    let (first, longest) = match max_trainers {
        _ if was_slow => AFTER_A_LONG_WAIT,
        Some(most) if most < least => WHILE_STOPPED,
        _ => WHILE_RUNNING,
    };
    Some(SchedulingBackoff {
        reason,
        message,
        max_trainers,
        until: now.plus(backoff(new.count, first, longest)),
        ..new
    })
}
