//! A job of any kind, as the commands need to know it.

use clap::Args;
use serde_json::Value;

use super::screen::Line;
use crate::{
    api::labels,
    model::{Job, JobKey, Phase, Pod, Slot, TRAINER, Time},
};

pub struct Found {
    pub key: JobKey,
    pub object: Value,
    pub job: AnyJob,
}

pub enum AnyJob {
    Elastic(Box<Job>),
    Other(Box<dyn OtherJob>),
}

/// A job that a plug-in runs by rules of its own. It gets a table of its own in `bellows jobs`.
pub trait OtherJob: Logged {
    /// With its article, for messages.
    fn noun(&self) -> &'static str;
    fn headings(&self, shows_namespace: bool) -> Line;
    /// Its state is in the third cell, not counting the namespace.
    fn row(&self, shows_namespace: bool, now: Time) -> Line;
    fn explain(&self) -> Vec<Line>;
}

/// What `bellows logs` needs to know of a job.
pub trait Logged {
    fn name(&self) -> String;
    fn has_ended(&self) -> bool;
    /// The error says why it can have no such pods.
    fn check(&self, choice: &Choice) -> Result<(), String>;
    /// Its state, and which pods it has none of.
    fn lack(&self, choice: &Choice) -> String;
    /// The label in which its pods have its UID.
    fn uid_label(&self) -> String;
    /// The chosen ones of its pods that have a log, in order.
    fn choose(&self, pods: Vec<Pod>, choice: &Choice) -> Vec<LoggedPod>;
}

pub struct LoggedPod {
    /// What tells it from the others of its job.
    pub short_name: String,
    pub container: String,
    pub pod: Pod,
}

#[derive(Args)]
pub struct Choice {
    /// Only the pod with this index [default: all, each line marked with its pod]
    #[arg(short, long, value_name = "INDEX")]
    pub trainer: Option<u32>,
    /// A supporting role in place of the trainers. For a job without trainers, one of its roles, such as train
    #[arg(long, value_name = "NAME")]
    pub role: Option<String>,
    /// Only the last lines of what each pod has printed so far
    #[arg(long, value_name = "LINES")]
    pub tail: Option<u32>,
    /// The job's result is wanted even after the reader of its logs has gone.
    #[arg(skip)]
    pub outlasts_reader: bool,
}

impl Choice {
    pub fn takes(&self, slot: &Slot) -> bool {
        *slot.role == *self.role.as_deref().unwrap_or(TRAINER) && self.trainer.is_none_or(|index| index == slot.index)
    }

    pub fn check_role(&self, roles: &[&str]) -> Result<(), String> {
        let unknown = self.role.as_deref().filter(|role| !roles.contains(role));
        unknown.map_or(Ok(()), |role| Err(format!("has no role {role}; it has {}", roles.join(", "))))
    }
}

impl AnyJob {
    pub fn logged(&self) -> &dyn Logged {
        match self {
            Self::Elastic(job) => &**job,
            Self::Other(job) => &**job,
        }
    }
}

impl Logged for Job {
    fn name(&self) -> String {
        self.key.name.to_string()
    }

    fn has_ended(&self) -> bool {
        matches!(self.status.phase, Phase::Succeeded | Phase::Failed | Phase::Halted)
    }

    fn check(&self, choice: &Choice) -> Result<(), String> {
        choice.check_role(&Vec::from_iter(self.spec.all_roles().map(|role| &*role.name)))
    }

    fn lack(&self, Choice { role, trainer, .. }: &Choice) -> String {
        let index = trainer.map(|index| format!(" {index}")).unwrap_or_default();
        format!("is {:?}, and has no {}{index}", self.status.phase, role.as_deref().unwrap_or(TRAINER))
    }

    fn uid_label(&self) -> String {
        labels::JOB_UID.into()
    }

    fn choose(&self, mut pods: Vec<Pod>, choice: &Choice) -> Vec<LoggedPod> {
        pods.sort_by_key(|pod| pod.membership.as_ref().map(|member| member.slot.index));
        let chosen = |pod: Pod| {
            let member = pod.membership.as_ref().filter(|member| member.has_log())?;
            let (slot, container) = (&member.slot, member.container.clone());
            let is_chosen = choice.takes(slot);
            is_chosen.then_some(LoggedPod { short_name: format!("{}-{}", slot.role, slot.index), container, pod })
        };
        pods.into_iter().filter_map(chosen).collect()
    }
}
