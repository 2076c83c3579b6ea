//! What a size is worth to a job, given its outlook.
//!
//! Worth rises as the time left falls, and more steeply for a job with little work left. It is concave in speed, so a long
//! job's first trainers count for much and it does not starve. The constants were chosen in the simulator.

use super::board::Entry;
use crate::progress::{LEAST_GAIN, Layout};

/// Added to all times, so that a job that is about to end does not take the whole cluster.
const FLOOR_SECONDS: f64 = 300.0;
const SPEED_EXPONENT: f64 = 0.8;
const WORK_EXPONENT: f64 = 0.6;
/// What is left of a size's worth if it takes a resize, for the risk that the estimate is wrong.
const AFTER_A_RESIZE: f64 = 0.92;
/// A job is made to try a smaller size only if it has this many pauses' time left.
const PAUSES_TO_EXPLORE: f64 = 60.0;

impl Entry<'_> {
    pub fn packed(&self, size: u32) -> Layout {
        Layout::packed(size, self.trainers().demand.per_node)
    }

    pub fn layout(&self) -> Layout {
        Layout { nodes: self.trainers().seats.len() as u32, ..self.packed(self.size()) }
    }

    pub fn worth(&self, layout: Layout, is_resize: bool) -> f64 {
        if let Some(known) = self.trial_from(layout.size) {
            return self.worth(self.packed(known), false) * 0.99;
        }
        let outlook = &self.job.outlook;
        let pause = if is_resize && self.job.is_group { outlook.pause_seconds } else { 0.0 };
        let work = outlook.seconds_left(self.packed(1)) + FLOOR_SECONDS;
        let time = outlook.seconds_left(layout) + FLOOR_SECONDS + pause;
        work.powf(SPEED_EXPONENT - WORK_EXPONENT)
            * time.powf(-SPEED_EXPONENT)
            * if is_resize { AFTER_A_RESIZE } else { 1.0 }
    }

    /// The one size at which a long job was measured, if `size` is half of it. One size says nothing of whether the job
    /// scales, so it is hoped to lose nothing: then it tries that size as soon as another job has use for the room.
    fn trial_from(&self, size: u32) -> Option<u32> {
        let outlook = &self.job.outlook;
        let known = outlook.sizes_measured().next().filter(|_| outlook.sizes_measured().len() == 1)?;
        let is_long = || outlook.seconds_left(self.packed(known)) > PAUSES_TO_EXPLORE * outlook.pause_seconds;
        (size < known && Some(size) == self.trial_size(known) && is_long()).then_some(known)
    }

    fn trial_size(&self, known: u32) -> Option<u32> {
        self.job.sizes.at_most((known / 2).max(self.job.sizes.min()))
    }

    /// Every allowed size while they are small, then ever wider steps and whole nodes.
    pub fn sizes_to_consider(&self, present: u32) -> Vec<u32> {
        let (sizes, per_node) = (&self.job.sizes, self.packed(1).per_node);
        let cap = self.growth_cap().max(sizes.min());
        let steps =
            std::iter::successors(Some(sizes.min()), |size| Some(size + 1 + size / 8).filter(|next| *next <= cap));
        let rounded = steps.flat_map(|size| [size, size.next_multiple_of(per_node).min(cap)]);
        let known = self.job.outlook.sizes_measured().filter(|size| *size <= cap).flat_map(|size| [size, size / 2]);
        let mut all: Vec<u32> =
            rounded.chain(known).chain([cap, present]).filter_map(|size| sizes.at_most(size)).collect();
        all.sort_unstable();
        all.dedup();
        all
    }

    /// Whether some larger size would be worth a resize, were there room for it.
    pub fn wants_more(&self) -> bool {
        let staying = self.worth(self.layout(), false);
        let mut larger = self.sizes_to_consider(self.size()).into_iter().filter(|size| *size > self.size());
        larger.any(|size| self.worth(self.packed(size), self.moves == 0) > staying)
    }

    /// The smallest growth that makes a group faster by enough to repay its restart. Any will do if its speed is unknown.
    pub fn least_worthwhile(&self) -> Option<u32> {
        let (outlook, sizes, cap) = (&self.job.outlook, &self.job.sizes, self.growth_cap());
        let mut larger =
            std::iter::successors(sizes.above(self.size()), |size| sizes.above(*size)).take_while(|size| *size <= cap);
        if !outlook.has_readings() || !self.job.is_group {
            return larger.next();
        }
        let restarts_anyway = !self.job.started || self.moves > 0 || self.lost_room;
        let pause = if restarts_anyway { 0.0 } else { outlook.pause_seconds };
        let staying = outlook.seconds_left(self.layout());
        larger.find(|size| (outlook.seconds_left(self.packed(*size)) + pause) * LEAST_GAIN < staying)
    }
}
