//! What a size is worth to a job, given its outlook.
//!
//! Utility rises as the time left falls, and more steeply for a job with little work left. It is concave in speed, so a
//! long job's first trainers count for much and it does not starve. The constants were chosen in the simulator.

use crate::{
    autoscaler::state::{JobInfo, OnGpuType},
    progress::Layout,
};

/// Added to all times, so that a job that is about to end does not take the whole cluster.
const FLOOR_SECONDS: f64 = 300.0;
const SPEED_EXPONENT: f64 = 0.8;
const WORK_EXPONENT: f64 = 0.6;
/// The most that is left of a size's utility if it takes a resize, for the risk that the estimate is wrong.
const AFTER_A_RESIZE: f64 = 0.93;
/// How much it counts that the pause is a share of the time for which the new size will last.
const PAUSE_WEIGHT: f64 = 1.25;
/// A job is made to try a smaller size only if it has this many pauses' time left.
const PAUSES_TO_EXPLORE: f64 = 300.0;

pub fn utility(job: &JobInfo, on: &OnGpuType, layout: Layout, is_resize: bool) -> f64 {
    match trial_from(job, on, layout.size) {
        Some(known) => utility(job, on, on.packed(known), false) * 0.99,
        None => utility_of_time(job, on, on.outlook.seconds_left(layout), is_resize),
    }
}

pub fn utility_of_time(job: &JobInfo, on: &OnGpuType, seconds_left: f64, is_resize: bool) -> f64 {
    let pause = if is_resize && job.workload.is_group { on.outlook.restart_seconds() } else { 0.0 };
    // The same on every type, or a slow one would make the job seem more worthy.
    let work = job.outlooks.work_seconds() + FLOOR_SECONDS;
    let time = seconds_left + FLOOR_SECONDS + pause;
    work.powf(SPEED_EXPONENT - WORK_EXPONENT)
        * time.powf(-SPEED_EXPONENT)
        * if is_resize {
            AFTER_A_RESIZE.min(1.0 / (1.0 + PAUSE_WEIGHT * job.share_lost_to(on.outlook.pause_seconds)))
        } else {
            1.0
        }
}

/// The one size at which a long job was measured, if `size` is half of it. One size says nothing of whether the job
/// scales, so it is hoped to lose nothing: then it tries that size as soon as another job has use for the capacity.
fn trial_from(job: &JobInfo, on: &OnGpuType, size: u32) -> Option<u32> {
    let (outlook, sizes) = (&on.outlook, job.sizes());
    let known = outlook.sizes_measured().next().filter(|_| outlook.sizes_measured().len() == 1)?;
    let is_long = || outlook.seconds_left(on.packed(known)) > PAUSES_TO_EXPLORE * outlook.restart_seconds();
    (size < known && Some(size) == sizes.at_most((known / 2).max(sizes.min())) && is_long()).then_some(known)
}

/// Every allowed size while they are small, then ever wider steps and whole nodes.
pub fn sizes_to_consider(job: &JobInfo, on: &OnGpuType, present: u32) -> Vec<u32> {
    let (sizes, per_node) = (job.sizes(), on.packed(1).per_node);
    let cap = job.growth_cap_on(on).max(sizes.min());
    let steps = std::iter::successors(Some(sizes.min()), |size| Some(size + 1 + size / 8).filter(|next| *next <= cap));
    let rounded = steps.flat_map(|size| [size, size.next_multiple_of(per_node).min(cap)]);
    let known = on.outlook.sizes_measured().filter(|size| *size <= cap).flat_map(|size| [size, size / 2]);
    let mut all: Vec<u32> = rounded.chain(known).chain([cap, present]).filter_map(|size| sizes.at_most(size)).collect();
    all.sort_unstable();
    all.dedup();
    all
}

/// Whether some larger size would be worth a resize, were there capacity for it.
pub fn gains_by_growing(job: &JobInfo) -> bool {
    let on = job.on_its_type();
    let staying = utility(job, on, job.layout(), false);
    let mut larger = sizes_to_consider(job, on, job.size()).into_iter().filter(|size| *size > job.size());
    larger.any(|size| utility(job, on, job.packed(size), !job.has_moved()) > staying)
}
