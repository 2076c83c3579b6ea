//! Says why a job is pending, has the size it has, or changes size.
//!
//! Messages prefer numbers that hold still, since each new message is a status write. They never name a job in
//! another namespace.

pub mod pending;
pub mod resize;
pub mod size;

use super::state::{ClusterState, Counter, JobId, JobInfo, Limit, LimitId, NodeId};
use crate::model::{Reason, SchedulingBackoff, Time, TimeExt, describe_amount};

type Explanation = (Reason, String);

fn backing_off(backoff: &SchedulingBackoff, now: Time) -> Explanation {
    let when = match backoff.until_started && now >= backoff.until {
        true => "it keeps only its minimum until a trainer starts".into(),
        false => format!("trying again at {}", backoff.until.stamp()),
    };
    (backoff.reason, format!("{}; {when}", backoff.message))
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
        0 => format!("it keeps off the suspect node {first}, and other nodes have too little free"),
        more => format!("it keeps off the suspect nodes {first} and {more} more, and other nodes have too little free"),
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
