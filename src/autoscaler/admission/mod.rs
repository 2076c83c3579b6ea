//! Serves whoever needs capacity in order to run at all: jobs below their minimum, and other people's pods.

pub mod minimum;
mod nomination;
mod preemption;
mod queue;
mod reservation;
pub mod unreachable;

pub use queue::{PendingQueue, QueueMemory};
