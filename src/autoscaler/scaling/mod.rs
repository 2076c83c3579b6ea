//! The rules above the minimums that hold under every policy.

pub mod growth;
pub mod limits;
pub mod regrow;
