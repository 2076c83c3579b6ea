//! Whether the autoscaler's target is worth following, and how long it has to wait.

use std::time::Duration;

use super::Observed;
use crate::model::{Active, History, JobState, Phase, Placement, SlotSet, Spec, Target, Time, TimeExt};

/// Capacity comes free a pod at a time. Growing into the first of it would leave the rest idle for a whole cooldown.
const GATHER: Duration = Duration::from_secs(3);
/// How old a checkpoint may be when a resize follows it.
const FRESH: Duration = Duration::from_secs(10);
/// The shortest and longest wait for one.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(60), Duration::from_secs(1800));

/// It is worked out once in a pass, from the stored state.
#[derive(Default)]
pub struct Timing<'a> {
    pub target: Option<&'a Target>,
    /// Until when a running job holds off optional growth, in case more capacity is about to come free.
    pub growth_due: Option<Time>,
    /// Until when an optional resize waits for the next checkpoint of `attempt`.
    pub checkpoint_due: Option<Time>,
    pub attempt: u32,
}

impl<'a> Timing<'a> {
    pub fn new(observed: &Observed<'a>, state: &JobState, history: &History) -> Self {
        let (Some(target), Some(active)) = (observed.target, state.active()) else { return Self::default() };
        if is_futile(target, active) {
            return Self::default();
        }
        let is_ahead = |due: &Time| observed.now < *due;
        Self {
            target: Some(target),
            growth_due: growth_due(observed, target, active).filter(is_ahead),
            checkpoint_due: checkpoint_due(observed, target, active, history).filter(is_ahead),
            attempt: history.attempt,
        }
    }
}

/// The target waited for a checkpoint until it had led back to where the job is, but it still names its victims.
fn is_futile(target: &Target, active: &Active) -> bool {
    let nodes = |placement: &Placement| {
        let mut nodes: Vec<_> = placement.iter().map(|(slot, node)| (slot.role.clone(), node.clone())).collect();
        nodes.sort();
        nodes
    };
    active.was_awaiting_checkpoint
        && !target.victims.is_empty()
        && is_optional(target)
        && nodes(&target.placement) == nodes(&active.placement)
}

fn is_optional(target: &Target) -> bool {
    target.change.as_ref().is_some_and(|change| change.cause.is_optional())
}

fn growth_due(observed: &Observed, target: &Target, active: &Active) -> Option<Time> {
    let (sizes, held, planned) = (&observed.job.spec.sizes, active.placement.trainers(), target.placement.trainers());
    let is_partial_growth = (sizes.min()..planned).contains(&held) && planned < sizes.max();
    is_partial_growth.then(|| observed.target_since.plus(GATHER.min(observed.scale_cooldown())))
}

fn checkpoint_due(observed: &Observed, target: &Target, active: &Active, history: &History) -> Option<Time> {
    let progress = history.progress.as_ref().filter(|progress| !progress.saves_when_stopped)?;
    let checkpoint = progress.checkpoint.as_ref().filter(|checkpoint| observed.now.since(checkpoint.time) > FRESH)?;
    let is_training = active.phase == Phase::Running && active.restart.is_none() && observed.job.spec.runtime.is_group;
    let can_wait = is_optional(target) && !target.is_urgent && target.placement != active.placement;
    let patience =
        checkpoint.interval_seconds.map_or(PATIENCE.1 / 3, |seconds| Duration::from_secs(2 * u64::from(seconds)));
    (is_training && can_wait).then(|| observed.target_since.plus(patience.clamp(PATIENCE.0, PATIENCE.1)))
}

/// A placement without the slots that finished after it was planned.
pub fn unfinished(spec: &Spec, completed: &SlotSet, placement: &Placement) -> Placement {
    let mut placement = placement.clone();
    placement.retain(|slot, _| !completed.contains(slot) || spec.is_ranked(slot));
    placement
}
