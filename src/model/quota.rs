//! A namespace's ResourceQuota, and what a pod costs under it.

use std::sync::Arc;

use super::{CPU, MEMORY, PodRequirements, Requirement, ResourceName};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    pub namespace: Arc<str>,
    pub name: String,
    pub requests: Vec<(ResourceName, i64)>,
    pub limits: Vec<(ResourceName, i64)>,
    /// It covers the pods that are in all of these.
    pub scopes: Vec<Scope>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    Deadline(bool),
    BestEffort(bool),
    PriorityClass(Requirement),
    /// One that we cannot judge. The API server still enforces it, and its refusal reaches the job's status.
    Other,
}

impl Quota {
    pub fn covers(&self, requirements: &PodRequirements) -> bool {
        let best_effort =
            [CPU, MEMORY].iter().all(|name| requirements.requests.get(name) + requirements.limits.get(name) == 0);
        self.scopes.iter().all(|scope| match scope {
            Scope::Deadline(wanted) => requirements.has_deadline == *wanted,
            Scope::BestEffort(wanted) => best_effort == *wanted,
            Scope::PriorityClass(rule) => rule.accepts(requirements.priority_class.as_deref()),
            Scope::Other => false,
        })
    }

    /// Each cap as (resource, amount), in the order of [`Quota::charges`].
    pub fn caps(&self) -> impl Iterator<Item = &(ResourceName, i64)> {
        self.requests.iter().chain(&self.limits)
    }

    /// What a covered pod counts against each cap.
    pub fn charges(&self, requirements: &PodRequirements) -> impl Iterator<Item = i64> {
        let requests = self.requests.iter().map(|(name, _)| requirements.requests.get(name));
        requests.chain(self.limits.iter().map(|(name, _)| requirements.limits.get(name)))
    }
}
