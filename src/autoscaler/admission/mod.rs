//! Serves whoever needs capacity in order to run at all: jobs below their minimum, and other people's pods.

mod deferral;
pub mod minimum;
mod nomination;
mod one_domain;
pub mod pause;
mod preemption;
mod queue;
mod reservation;
pub mod spanning;
pub mod unreachable;
pub mod within;

pub use queue::{PendingQueue, QueueMemory};
