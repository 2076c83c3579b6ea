//! The resource that a job was written as, and what other controllers' kinds may add to the one model of a job.

use std::{any::Any, fmt::Debug, hash::Hash, ops::Deref};

/// A resource's names, in the version that the daemon uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resource {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub short_name: Option<&'static str>,
}

impl Resource {
    pub const fn new(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { api_version, kind, plural, short_name: None }
    }

    /// Empty for the core group.
    pub fn group(&self) -> &'static str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// Whether an object is of this resource, in whichever version.
    pub fn is(&self, api_version: &str, kind: &str) -> bool {
        kind == self.kind && api_version.split_once('/').is_some_and(|(group, _)| group == self.group())
    }
}

/// The resource that a job was written as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind(pub &'static Resource);

impl Kind {
    pub const ELASTIC_JOB: Self =
        Self(&Resource { short_name: Some("ej"), ..Resource::new("bellows.dev/v1", "ElasticJob", "elasticjobs") });
}

impl Default for Kind {
    fn default() -> Self {
        Self::ELASTIC_JOB
    }
}

impl Deref for Kind {
    type Target = Resource;
    fn deref(&self) -> &Resource {
        self.0
    }
}

impl Hash for Kind {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.kind.hash(state);
    }
}

/// Equality for trait objects, so that the caches can tell when a job or pod that holds one has changed.
pub trait DynEq: Any + Debug + Send + Sync {
    fn dyn_eq(&self, other: &dyn Any) -> bool;
}

impl<T: Any + Debug + Send + Sync + PartialEq> DynEq for T {
    fn dyn_eq(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}
