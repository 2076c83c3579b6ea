//! Moves a job to the autoscaler's target: first its placement, and then its group of trainers.

mod placement;
mod regroup;

pub use placement::adopt;
pub use regroup::{Regroup, is_staging, regroup};
