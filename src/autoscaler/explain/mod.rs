//! Says why a job is pending, has the size it has, or changes size.
//!
//! Messages prefer numbers that hold still, since each new message is a status write. They never name a job in
//! another namespace.

pub mod notes;
pub mod pending;
pub mod resize;
pub mod size;

use std::collections::BTreeSet;

use super::state::{ClusterState, Counter, JobId, JobInfo, Limit, LimitId, NodeId, PodClass, PodSetState, Rule};
use crate::model::{PodClaim, Reason, SchedulingBackoff, Time, TimeExt, count, describe_amount};

type Explanation = (Reason, String);

fn backing_off(backoff: &SchedulingBackoff, now: Time) -> Explanation {
    let when = match backoff.until_started && now >= backoff.until {
        true => "it keeps only its minimum until a trainer starts".into(),
        false => format!("trying again at {}", backoff.until.stamp()),
    };
    (backoff.reason, format!("{}; {when}", backoff.message))
}

pub fn waiting_for_turn(state: &ClusterState, job: &JobInfo, ahead: Option<JobId>) -> Explanation {
    let (trainers, ahead) = (count(job.size(), "trainer"), other_job(state, job, ahead));
    let why = "as only the scheduler can tell whether both fit";
    (Reason::WaitingForRoom, format!("starts {trainers} once the scheduler has tried the pods of {ahead}, {why}"))
}

/// "its host ports and pod anti-affinity", which may also be other pods', if other pods have a say in where these go.
fn rules_of(class: &PodClass) -> Option<String> {
    let names: BTreeSet<_> = class.neighbourhood.rules.iter().map(Rule::name).collect();
    (!names.is_empty()).then(|| format!("its {}", Vec::from_iter(names).join(" and ")))
}

/// Why there can be no more of these pods, whatever capacity is free.
fn at_most(pods: &PodSetState) -> String {
    match pods.tightest_rule() {
        Some((Rule::OneNode(_), most)) if shares_devices(&pods.class) => {
            format!("its shared ResourceClaim keeps it to one node, which holds {most}")
        }
        Some((Rule::OneNode(_), most)) => format!("its ReadWriteOnce volume keeps it to one node, which holds {most}"),
        Some((Rule::OnePod(_), _)) => "only 1 pod can mount its ReadWriteOncePod volume".into(),
        rule => {
            let (rule, nodes) = (rule.map_or("rules", |(rule, _)| rule.name()), count(pods.class.nodes.len(), "node"));
            format!("each needs a node of its own for its {rule}, and it can use {nodes}")
        }
    }
}

fn shares_devices(class: &PodClass) -> bool {
    class.requirements.device_claims.iter().any(|claim| matches!(claim, PodClaim::Shared(_)))
}

fn is_suspect(state: &ClusterState, job: &JobInfo, node: NodeId) -> bool {
    job.avoided.contains(&node) && job.workload.suspect_nodes.contains(&state.nodes()[node].name)
}

/// Names the suspect nodes that the job keeps off although they have free capacity for it.
fn idle_suspects(state: &ClusterState, job: &JobInfo) -> Option<String> {
    let class = &job.trainers().class;
    let is_idle = |node| class.can_use(node) && state.ledger().pods_that_fit(&class.amounts, node, Counter::free) > 0;
    let mut nodes = job.avoided.iter().filter(|node| is_idle(**node) && is_suspect(state, job, **node));
    let first = &state.nodes()[*nodes.next()?].name;
    Some(match nodes.count() {
        0 => format!("it keeps off the suspect node {first} for now, and no other has the capacity"),
        more => {
            format!("it keeps off the suspect nodes {first} and {more} more for now, and no other has the capacity")
        }
    })
}

fn other_job(state: &ClusterState, reader: &JobInfo, other: Option<JobId>) -> String {
    match other.map(|other| &state.job(other).workload.key) {
        Some(other) if other.namespace == reader.workload.key.namespace => format!("job {}", other.name),
        Some(_) => "a job in another namespace".into(),
        None => "another job".into(),
    }
}

fn amount_of(resource: &str, amount: i128) -> String {
    describe_amount(resource, amount.try_into().unwrap_or(i64::MAX))
}

/// What a limit allows, as in "quota gpus allows 6 GPUs".
fn limited_by(state: &ClusterState, limit: LimitId) -> Explanation {
    let allowed = |resource| amount_of(resource, state.ledger().of_limit(limit).capacity());
    match state.ledger().limit(limit) {
        Limit::Quota(quota, resource) => (Reason::QuotaExceeded, format!("quota {quota} allows {}", allowed(resource))),
        Limit::Team(team, resource) => (Reason::TeamLimit, format!("team {team} is limited to {}", allowed(resource))),
    }
}
