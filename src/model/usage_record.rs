//! A copy of a job's usage that outlives the job, or the sum of many old ones.

use std::sync::Arc;

use super::{JobKey, Usage};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct UsageRecord {
    pub namespace: Arc<str>,
    /// A job's record has the job's UID as its name.
    pub name: String,
    /// Absent from a sum.
    pub job: Option<JobKey>,
    pub usage: Arc<Usage>,
    /// In a sum, the name of the record that was added last. That one no longer counts, though it may still exist.
    pub last_added: String,
}
