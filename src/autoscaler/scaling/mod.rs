//! The rules above the minimums that hold under every policy.

pub mod growth;
pub mod guarantee;
pub mod headroom;
pub mod limits;
mod peak;
pub mod regrow;
