//! Counts what jobs use.
//!
//! A job's usage is a sum up to some time, with the rates at which it has grown since. So it needs a write only when a
//! rate changes, and whoever reads it brings it up to date. It stands in the job's status, and a UsageRecord keeps a
//! copy that outlives the job.

mod accrual;
mod losses;
mod records;

#[cfg(test)]
mod tests;

pub use accrual::{Evidence, accrue, settle};
pub use records::{Account, RecordWrite, accounts, fold_old, needs_record};
