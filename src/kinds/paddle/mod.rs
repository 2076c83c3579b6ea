//! The Paddle operator.

mod convert;
mod job;
pub mod old_flags;
mod pods;
mod spec;
mod status;
mod stuck;

#[cfg(test)]
mod tests;

pub use convert::training_job;
pub use job::{TrainingJob, read};
pub use pods::ROLE_LABELS;
pub use spec::TrainingJobSpec;
pub use status::{read_status, stored_status};
pub use stuck::stuck_pod_removal;
