//! A kind of pod in a job: the trainers, or a supporting role.

use std::{ops::RangeInclusive, sync::Arc};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

/// The role of pods that only show demand. No role of a user's can have an upper-case letter.
pub const PLACEHOLDER: &str = "Placeholder";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Role {
    pub name: Arc<str>,
    /// Where the job's owner wrote it, for messages.
    pub field: String,
    /// Zero for the trainers, whose number Bellows chooses.
    pub replicas: u32,
    /// Kept as written, so that fields newer than this program pass through.
    pub template: Value,
    pub coupling: Coupling,
    pub on_exit: Vec<ExitRule>,
    /// The kubelet restarts its containers, so that the pod keeps its address.
    pub in_place: Option<InPlace>,
    /// A further label that carries the pod's index.
    pub index_label: Option<String>,
}

/// How a role's pods are tied to the trainers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Coupling {
    /// They run on while the trainers restart.
    #[default]
    Apart,
    /// They restart with the trainers.
    Follows,
    /// This one pod restarts with the trainers, and they restart when it is replaced. In a group it has rank 0.
    Leads,
}

/// Whether restarts in place are held against the restart limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InPlace {
    Limited,
    Unlimited,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExitRule {
    /// Absent if the rule is for every failure, with a code or without.
    pub codes: Option<Vec<RangeInclusive<i32>>>,
    pub action: ExitAction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum ExitAction {
    Fail,
    Retry,
    RetryFree,
}

impl Role {
    /// The first rule that matches a failure.
    pub fn rule_for(&self, code: Option<i32>) -> Option<&ExitRule> {
        let has_code =
            |codes: &Vec<RangeInclusive<i32>>| code.is_some_and(|code| codes.iter().any(|range| range.contains(&code)));
        self.on_exit.iter().find(|rule| rule.codes.as_ref().is_none_or(has_code))
    }

    pub fn action_on(&self, code: Option<i32>) -> ExitAction {
        self.rule_for(code).map_or(ExitAction::Retry, |rule| rule.action)
    }
}
