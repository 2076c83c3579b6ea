//! From a job's log to how far it is, how fast it goes, and how fast it would go at other sizes.

mod checkpoints;
mod group;
mod marks;
mod meter;
mod outlook;
mod reader;
mod speeds;
mod unsaved;

#[cfg(test)]
mod group_tests;
#[cfg(test)]
mod tests;

pub use group::{Candidates, GroupReader};
pub use marks::Patterns;
pub use outlook::{LEAST_GAIN, Layout, Outlook};
pub use reader::{Position, Reader, Reading};
pub use speeds::{forget_doubtful_caps, record_speed};
pub use unsaved::UnsavedWork;
