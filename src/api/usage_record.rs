//! The UsageRecord resource. Field comments here appear in `kubectl explain`.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{JobKey, Usage, UsageRecord};

/// What was used. Written by Bellows.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct UsageRecordStatus {
    /// The job, whose UID is the record's name. Absent from a sum of old records.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<RecordedJob>,
    /// A copy of the job's status.usage, or the sum.
    pub usage: Arc<Usage>,
    /// In a sum, the record that was added last. That one no longer counts, though it may still exist.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub last_added: String,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RecordedJob {
    /// The job's API version.
    pub api_version: String,
    /// The job's kind.
    pub kind: String,
    /// The job's name.
    pub name: String,
}

impl From<&UsageRecord> for UsageRecordStatus {
    fn from(record: &UsageRecord) -> Self {
        let job = |JobKey { kind, name, .. }: &JobKey| RecordedJob {
            api_version: kind.api_version.into(),
            kind: kind.kind.into(),
            name: name.to_string(),
        };
        Self { job: record.job.as_ref().map(job), usage: record.usage.clone(), last_added: record.last_added.clone() }
    }
}
