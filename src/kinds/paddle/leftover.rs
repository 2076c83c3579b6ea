//! What the Paddle operator made for a TrainingJob before Bellows took its place.

use std::sync::Arc;

use crate::model::{PodDetails, Uid};

/// That operator set no owner references, so its objects know their job only by name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobName(Arc<str>);

impl JobName {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self(format!("{namespace}/{name}").into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The namespace and the name.
    pub fn parts(&self) -> (&str, &str) {
        self.0.split_once('/').unwrap_or_default()
    }
}

/// A pod that is not ours, and has one of the labels by which a TrainingJob's pods find each other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leftover {
    pub job: JobName,
    pub is_trainer: bool,
    /// Its controller, if both are as the old operator made them. Without one it may be anybody's pod.
    pub workload: Option<Uid>,
    pub has_succeeded: bool,
}

impl PodDetails for Leftover {
    fn index_key(&self) -> &str {
        self.job.as_str()
    }
}

/// The trainers' batch Job, or the ReplicaSet of a master or of parameter servers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OldWorkload {
    pub job: JobName,
    pub name: String,
    pub uid: Uid,
    pub is_batch_job: bool,
    /// Without the old operator's marks it may be somebody else's, and is never deleted.
    pub has_its_marks: bool,
    pub state: WorkloadState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkloadState {
    /// It makes pods if it has too few.
    Active,
    /// Scaled to nothing, suspended or being deleted.
    Idle,
    Complete,
    Failed,
}
