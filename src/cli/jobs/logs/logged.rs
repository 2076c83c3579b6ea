//! What `logs` needs to know of an elastic job and of an edge job.

use std::future::ready;

use super::Choice;
use crate::{
    cluster::{Error, UserClient},
    edge::{
        EdgeKind, EdgeObject, WorkerState,
        api::{FederatedStatus, read_status},
        rules::summary,
    },
    model::{Job, Phase, Pod, RunState, TRAINER},
};

pub trait Logged: Sized + Send + 'static {
    fn name(&self) -> String;

    fn has_ended(&self) -> bool;

    /// The error says why it can have no such pods.
    fn check(&self, choice: &Choice) -> Result<(), String>;

    /// Its state, and which pods it has none of.
    fn lack(&self, choice: &Choice) -> String;

    /// The chosen ones that have a log, in order.
    async fn pods(&self, client: &UserClient, choice: &Choice) -> Result<Vec<Pod>, Error>;

    /// As it is now, unless it is gone.
    async fn refresh(&self, client: &UserClient) -> Result<Option<Self>, Error>;

    /// What it was like when it was deleted, if it can go by itself.
    fn last_state(&self, client: &UserClient) -> impl Future<Output = Option<Self>> + Send + 'static;
}

/// What tells a pod from the others of its job.
pub fn short_name(pod: &Pod) -> Option<String> {
    let slot = pod.membership.as_ref().map(|member| format!("{}-{}", member.slot.role, member.slot.index));
    slot.or_else(|| {
        Some(pod.name.strip_prefix(&pod.details::<crate::edge::Worker>()?.job.name)?.trim_start_matches('-').into())
    })
}

fn check_role(role: Option<&str>, roles: &[&str]) -> Result<(), String> {
    let unknown = role.filter(|role| !roles.contains(role));
    unknown.map_or(Ok(()), |role| Err(format!("has no role {role}; it has {}", roles.join(", "))))
}

impl Logged for Job {
    fn name(&self) -> String {
        self.key.name.to_string()
    }

    fn has_ended(&self) -> bool {
        matches!(self.status.phase, Phase::Succeeded | Phase::Failed | Phase::Halted)
    }

    fn check(&self, choice: &Choice) -> Result<(), String> {
        check_role(choice.role.as_deref(), &Vec::from_iter(self.spec.all_roles().map(|role| &*role.name)))
    }

    fn lack(&self, Choice { role, trainer, .. }: &Choice) -> String {
        let index = trainer.map(|index| format!(" {index}")).unwrap_or_default();
        format!("is {:?}, and has no {}{index}", self.status.phase, role.as_deref().unwrap_or(TRAINER))
    }

    async fn pods(&self, client: &UserClient, Choice { role, trainer, .. }: &Choice) -> Result<Vec<Pod>, Error> {
        let (mut pods, role) = (client.list_pods(&self.key).await?, role.as_deref().unwrap_or(TRAINER));
        pods.retain(|pod| {
            pod.membership.as_ref().is_some_and(|member| {
                let is_chosen = *member.slot.role == *role && trainer.is_none_or(|index| index == member.slot.index);
                is_chosen && !matches!(member.state, RunState::Waiting(_))
            })
        });
        pods.sort_by_key(|pod| pod.membership.as_ref().map(|member| member.slot.index));
        Ok(pods)
    }

    async fn refresh(&self, client: &UserClient) -> Result<Option<Self>, Error> {
        client.refresh_job(&self.key).await
    }

    fn last_state(&self, client: &UserClient) -> impl Future<Output = Option<Self>> + Send + 'static {
        client.last_state(&self.key)
    }
}

impl Logged for EdgeObject {
    fn name(&self) -> String {
        self.key.short()
    }

    fn has_ended(&self) -> bool {
        self.key.kind == EdgeKind::Federated && read_status::<FederatedStatus>(self).has_ended()
    }

    fn check(&self, choice: &Choice) -> Result<(), String> {
        match choice.trainer {
            Some(_) => Err("is an edge job, whose pods are chosen with --role and not --trainer".into()),
            None => check_role(choice.role.as_deref(), self.key.kind.tasks()),
        }
    }

    fn lack(&self, choice: &Choice) -> String {
        let role = choice.role.as_ref().map(|role| format!("{role} ")).unwrap_or_default();
        format!("is at {}, and has no {role}pod", summary(self).state)
    }

    async fn pods(&self, client: &UserClient, choice: &Choice) -> Result<Vec<Pod>, Error> {
        let mut pods = client.list_workers(self).await?;
        pods.retain(|pod| {
            pod.details::<crate::edge::Worker>().is_some_and(|worker| {
                let is_chosen = choice.role.as_ref().is_none_or(|role| *role == worker.task);
                is_chosen && !matches!(worker.state, WorkerState::Pending | WorkerState::Rejected)
            })
        });
        pods.sort_by_key(|pod| pod.created);
        Ok(pods)
    }

    async fn refresh(&self, client: &UserClient) -> Result<Option<Self>, Error> {
        Ok(client.find_edge(&self.key).await?.filter(|found| found.uid == self.uid))
    }

    fn last_state(&self, _: &UserClient) -> impl Future<Output = Option<Self>> + Send + 'static {
        ready(None)
    }
}
