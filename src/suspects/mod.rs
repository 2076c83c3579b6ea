//! Decides which nodes are suspect, and whose jobs keep off them. `docs/bad-nodes.md` gives the rules.
//!
//! A job gathers its own evidence in `lifecycle`. `records` moves that into one SuspectNode for each node, where it
//! outlives the job. [`Suspects`] weighs those records with the nodes' conditions. Nothing here does I/O or reads a clock.

mod records;
mod summary;
mod verdict;

#[cfg(test)]
mod tests;

pub use records::{FIRST_WAIT, RecordWrite, record_writes};
pub use summary::{Reader, changes, summaries};
pub use verdict::{AvoidedBy, Suspects};
