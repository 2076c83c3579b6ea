//! A TrainJob's status, from those of its ElasticJobs.
//!
//! The SDK shows `Running` only for a job without any condition, so a healthy one has none.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    objects::{Child, TrainJob},
    patches::NODE,
};
use crate::model::{GROUP_FORMED, Phase, Time, TimeExt};

const INVALID: &str = "InvalidSpec";

/// What keeps the TrainJob's ElasticJobs from being made, or from following an edit.
#[derive(Debug, PartialEq)]
pub enum Obstacle {
    Invalid(String),
    /// By the API server.
    Refused(String),
    /// With a reason and a message. It may go away by itself.
    Waiting(&'static str, String),
}

/// An invalid job has not ended, since it starts once it is fixed.
pub fn has_ended(status: &Value) -> bool {
    conditions(status).iter().any(|each| {
        (each["type"] == "Complete" || each["type"] == "Failed")
            && each["status"] == "True"
            && each["reason"] != INVALID
    })
}

pub fn conditions(status: &Value) -> &[Value] {
    status["conditions"].as_array().map(Vec::as_slice).unwrap_or_default()
}

pub fn status(job: &TrainJob, children: &[Arc<Child>], obstacle: Option<&Obstacle>, now: Time) -> Value {
    let main = children.iter().find(|child| child.key.name == job.key.name);
    let mut all: Vec<(&str, &str, &str, &str)> = Vec::new();
    if let Some(warning) = main.and_then(|main| main.group_warning.as_ref()) {
        all.push((GROUP_FORMED, "False", "GroupNotFormed", warning));
        // kubectl shows the type of the last condition, whatever its status.
        all.push(("Degraded", "True", "GroupNotFormed", warning));
    }
    all.extend(obstacle.map(|obstacle| {
        let (kind, reason, why) = match obstacle {
            Obstacle::Invalid(why) => ("Failed", INVALID, why),
            Obstacle::Refused(why) => ("Pending", "CreateRefused", why),
            Obstacle::Waiting(reason, why) => ("Pending", *reason, why),
        };
        (if main.is_some() { "EditRefused" } else { kind }, "True", reason, &**why)
    }));
    // While the trainers wait for an initializer, what holds that up is the news.
    let step = children.iter().find(|child| {
        child.key.name != job.key.name && child.phase != Phase::Succeeded && child.phase != Phase::Running
    });
    let told = main.map(|main| {
        let is_to_blame = |step: &&Arc<Child>| {
            (main.phase == Phase::Pending && !step.message.is_empty())
                || (main.phase, step.phase) == (Phase::Failed, Phase::Failed)
        };
        match step.filter(is_to_blame) {
            Some(step) => (main, &*step.reason, format!("{}: {}", step.key.name, step.message)),
            None => (main, &*main.reason, main.message.clone()),
        }
    });
    if let Some((main, reason, message)) = &told {
        let kind = match main.phase {
            Phase::Pending | Phase::Creating => Some("Pending"),
            Phase::Suspended => Some("Suspended"),
            Phase::Succeeded => Some("Complete"),
            Phase::Failed | Phase::Halted => Some("Failed"),
            Phase::Running | Phase::Scaling | Phase::Storing => None,
        };
        all.extend(kind.map(|kind| (kind, "True", *reason, &**message)));
    }
    let condition = |(kind, status, reason, message): (&str, &str, &str, &str)| {
        let before = conditions(&job.status).iter().find(|old| old["type"] == kind && old["status"] == status);
        let since = before.map_or_else(|| json!(now.stamp()), |old| old["lastTransitionTime"].clone());
        json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": since})
    };
    let mut jobs: Vec<Value> = children.iter().map(|child| job_status(job, child)).collect();
    jobs.sort_by_key(|each| each["name"].to_string());
    let lists = [("conditions", Vec::from_iter(all.into_iter().map(condition))), ("jobsStatus", jobs)];
    lists.into_iter().filter(|(_, list)| !list.is_empty()).collect()
}

/// Kubeflow counts batch Jobs here, of which each step has one.
fn job_status(job: &TrainJob, child: &Child) -> Value {
    let step = child.key.name.strip_prefix(&*job.key.name).and_then(|rest| rest.strip_prefix('-'));
    let is = |phases: &[Phase]| u8::from(phases.contains(&child.phase));
    json!({
        "name": step.unwrap_or(NODE),
        "active": u8::from(child.phase.is_active()),
        "ready": is(&[Phase::Running]),
        "succeeded": is(&[Phase::Succeeded]),
        "failed": is(&[Phase::Failed, Phase::Halted]),
        "suspended": is(&[Phase::Suspended]),
    })
}
