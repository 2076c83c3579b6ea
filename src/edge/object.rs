//! Sedna's objects as they are stored, and the pods of its jobs. Their fields are read by `api`.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{JobKey, Kind, PodDetails, Resource, Time};

pub const API_VERSION: &str = "sedna.io/v1alpha1";

/// On an edge job's pod.
pub const ROUND_LABEL: &str = "bellows.dev/round";
/// On a lifelong job that has a knowledge base of its own.
pub const KNOWLEDGE_BASE_ANNOTATION: &str = "bellows.dev/knowledge-base-url";

/// In the order in which a node is sent them: a job comes after what it refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum EdgeKind {
    Dataset,
    Model,
    Incremental,
    Lifelong,
    Federated,
}

impl EdgeKind {
    pub const ALL: [Self; 5] = [Self::Dataset, Self::Model, Self::Incremental, Self::Lifelong, Self::Federated];
    pub const JOBS: [Self; 3] = [Self::Incremental, Self::Lifelong, Self::Federated];

    pub fn kind(self) -> Kind {
        const fn job(kind: &'static str, plural: &'static str, short_name: &'static str) -> Resource {
            Resource { short_name: Some(short_name), ..Resource::new(API_VERSION, kind, plural) }
        }
        Kind(match self {
            Self::Dataset => const { &Resource::new(API_VERSION, "Dataset", "datasets") },
            Self::Model => const { &Resource::new(API_VERSION, "Model", "models") },
            Self::Incremental => const { &job("IncrementalLearningJob", "incrementallearningjobs", "il") },
            Self::Lifelong => const { &job("LifelongLearningJob", "lifelonglearningjobs", "ll") },
            Self::Federated => const { &job("FederatedLearningJob", "federatedlearningjobs", "fl") },
        })
    }

    pub fn name(self) -> &'static str {
        self.kind().kind
    }

    pub fn singular(self) -> String {
        self.name().to_lowercase()
    }

    /// The types of its workers.
    pub fn tasks(self) -> &'static [&'static str] {
        match self {
            Self::Dataset | Self::Model => &[],
            Self::Incremental | Self::Lifelong => &["train", "eval", "inference"],
            Self::Federated => &["train", "aggregation"],
        }
    }

    /// In any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name))
    }

    /// One of the labels `name`, `uid` and `worker-type` on its pods.
    pub fn label(self, what: &str) -> String {
        format!("{}.sedna.io/{what}", self.singular())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EdgeKey {
    pub kind: EdgeKind,
    pub namespace: String,
    pub name: String,
}

impl EdgeKey {
    /// Such as `il/helmets`.
    pub fn short(&self) -> String {
        format!("{}/{}", self.kind.kind().short_name.map_or_else(|| self.kind.singular(), Into::into), self.name)
    }

    pub fn with_uid(&self, uid: &str) -> JobKey {
        JobKey {
            namespace: self.namespace.as_str().into(),
            name: self.name.as_str().into(),
            uid: uid.into(),
            kind: self.kind.kind(),
        }
    }

    /// Another object in its namespace.
    pub fn beside(&self, kind: EdgeKind, name: &str) -> Self {
        Self { kind, namespace: self.namespace.clone(), name: name.into() }
    }
}

impl fmt::Display for EdgeKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.namespace, self.kind.singular(), self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EdgeObject {
    pub key: EdgeKey,
    pub uid: String,
    pub generation: i64,
    pub created: Time,
    pub deleting: bool,
    pub annotations: BTreeMap<String, String>,
    pub spec: Value,
    pub status: Value,
}

impl EdgeObject {
    /// The one that its `outputDir` is in.
    pub fn output_bucket(&self) -> Option<&str> {
        self.spec["outputDir"].as_str()?.strip_prefix("s3://")?.split('/').next()
    }
}

/// A pod's part in an edge job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Worker {
    pub job: EdgeKey,
    pub job_uid: String,
    /// Its round, or for a federated job the generation that it was made from.
    pub round: u32,
    /// One of its kind's [`EdgeKind::tasks`].
    pub task: String,
    /// Its first.
    pub container: String,
    pub state: WorkerState,
    /// It runs, and a Service would lead to it.
    pub is_ready: bool,
    /// The most that one of its containers has been restarted.
    pub restarts: u32,
    /// How it failed, or what keeps it from starting.
    pub problem: Option<String>,
}

impl PodDetails for Worker {
    fn index_key(&self) -> &str {
        &self.job.name
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkerState {
    Pending,
    Running,
    Succeeded(Time),
    Failed,
    /// It named its node, and the kubelet there lacked the capacity.
    Rejected,
}
