//! Serves whoever needs capacity in order to run at all: jobs below their minimum, and other people's pods.

pub mod minimum;
mod nomination;
mod one_domain;
mod preemption;
mod queue;
mod reservation;
pub mod spanning;
pub mod unreachable;
pub mod within;

pub use queue::{PendingQueue, QueueMemory};
