//! Decides when the target's placement becomes the job's.

use crate::lifecycle::{ActiveJob, unfinished};
use crate::model::{Placement, Resize, ResizeCause, ResizeReason, Target};

const RESIZES_KEPT: usize = 20;

pub struct NewPlacement {
    pub placement: Placement,
    /// The job's latest resizes, with this one if it counts as one.
    pub resizes: Vec<Resize>,
    /// The job had trainers, and they change.
    pub is_resize: bool,
}

pub fn adopt(job: &ActiveJob, target: &Target) -> Option<NewPlacement> {
    let (held, placement) = (&job.state.placement, unfinished(job.spec, &job.history.completed, &target.placement));
    let mut given_up = held.iter().filter(|(slot, node)| placement.get(slot) != Some(node)).peekable();
    // Giving capacity up cannot wait. Taking more can, and the job trains on meanwhile.
    let is_due = given_up.peek().is_some() || (target.clear && job.timing.growth_due.is_none());
    if placement == *held || !is_due {
        return None;
    }
    let (from, to, mut resizes) = (held.trainers(), placement.trainers(), job.history.resizes.clone());
    let is_first_start = from == 0 && resizes.last().is_none_or(|resize| resize.to > 0);
    let moves_trainers = from != to || given_up.any(|(slot, _)| slot.is_trainer());
    let change = target.change.clone().filter(|_| moves_trainers && !is_first_start);
    // The target may have been a smaller one at first, and still have that one's reason.
    let is_true = |change: &ResizeReason| {
        to <= from || matches!(change.cause, ResizeCause::SpecChanged | ResizeCause::BetterNodes)
    };
    let change = change.map(|change| if is_true(&change) { change } else { ResizeReason::idle_capacity() });
    let is_resize = change.is_some() && from > 0;
    if let Some(ResizeReason { cause, message }) = change {
        resizes.push(Resize { time: job.observed.now, from, to, cause, message, lost_steps: None });
        resizes.drain(..resizes.len().saturating_sub(RESIZES_KEPT));
    }
    Some(NewPlacement { placement, resizes, is_resize })
}
