//! Puts a job's state into words and counts, for people and their tools. Nothing is decided from what is written here.

mod codes;
mod describe;
mod events;
mod replicas;

pub use describe::{phase, slow_pod};
pub use events::{Event, events, notification};

use super::{
    ActiveJob, Observed,
    storage::describe_storing,
    supervisor::{Evidence, GroupWarning, group_warning},
};
use crate::model::{
    Condition, GROUP_FORMED, History, JobState, Phase, Reason, Status, TrainerCounts, keep_start, printable,
};

const MESSAGE_BYTES: usize = 1000;

pub fn write(
    observed: &Observed,
    state: &JobState,
    history: &History,
    active: Option<&ActiveJob>,
    held_up_by: Option<(Reason, String)>,
) -> Status {
    let before = &observed.job.status;
    let mut status = state.write(history.clone(), before);
    status.replica_statuses = replicas::count(observed, state, history, active).or(status.replica_statuses);
    // A job that another controller finished has never been observed.
    if before.training_end().is_none() || before.observed_generation > 0 {
        status.observed_generation = observed.job.generation;
    }
    let words = match state {
        JobState::Active(_) => held_up_by.or_else(|| active.map(describe::active)),
        JobState::Suspended => Some(describe::suspended(observed)),
        JobState::Storing(training) => Some(describe_storing(observed, training, history)),
        // A job that had finished keeps its words.
        JobState::Finished(_) if before.completion_time.is_some() => return status,
        JobState::Finished(_) => None,
    };
    let (mut reason, mut message) = words.unwrap_or((status.reason, status.message));
    let warning = group_warning(observed, history);
    if let Some(GroupWarning { message: alone, .. }) =
        warning.as_ref().filter(|warning| warning.evidence == Evidence::NoConnection)
    {
        match status.phase {
            Phase::Running => (reason, message) = (Reason::GroupNotFormed, alone.clone()),
            Phase::Succeeded => message = format!("{message}, but {alone}"),
            _ => {}
        }
    }
    (status.reason, status.message) = (reason, printable(keep_start(&message, MESSAGE_BYTES)));
    let running = active.map_or(0, |job| job.pods.running_trainers());
    status.trainers = TrainerCounts { desired: status.placement.trainers(), running };
    status.conditions = conditions(observed, &status);
    set_group_formed(observed, &mut status, warning);
    (status.stage, status.error_code) = (codes::stage(observed, &status), codes::error_code(observed, &status));
    status
}

/// A warning stays for as long as the spec does, also while the job has no pods to judge by.
fn set_group_formed(observed: &Observed, status: &mut Status, warning: Option<GroupWarning>) {
    if status.revision != observed.job.status.revision {
        status.conditions.retain(|condition| condition.kind != GROUP_FORMED);
    }
    let (holds, reason, message) = match warning {
        Some(GroupWarning { evidence, message }) => match evidence {
            Evidence::NoConnection => ("False", "GroupNotFormed", message),
            Evidence::Command => ("False", "LoneCommand", message),
            Evidence::DoubtfulCommand => ("Unknown", "LoneCommand", message),
        },
        None if status.supervisor.group_formed == Some(true) => {
            ("True", "Connected", "its trainers have connected to each other".into())
        }
        None => {
            return status.conditions.retain(|condition| condition.kind != GROUP_FORMED || condition.status != "True");
        }
    };
    let (message, last_transition_time) = (printable(keep_start(&message, MESSAGE_BYTES)), observed.now);
    let new = Condition {
        kind: GROUP_FORMED.into(),
        status: holds.into(),
        reason: reason.into(),
        message,
        last_transition_time,
    };
    match status.conditions.iter_mut().find(|known| known.kind == GROUP_FORMED) {
        Some(known) if (&known.status, &known.reason) != (&new.status, &new.reason) => *known = new,
        Some(_) => {}
        None => status.conditions.push(new),
    }
}

fn conditions(observed: &Observed, status: &Status) -> Vec<Condition> {
    let (phase, mut conditions) = (status.phase, status.conditions.clone());
    for (kind, holds) in [
        ("Admitted", phase.is_active()),
        ("Running", phase == Phase::Running),
        ("Suspended", phase == Phase::Suspended && observed.have_all_stopped()),
        ("Succeeded", phase == Phase::Succeeded),
        ("Failed", phase == Phase::Failed),
        ("Halted", phase == Phase::Halted),
    ] {
        let new = Condition {
            kind: kind.into(),
            status: if holds { "True" } else { "False" }.into(),
            reason: format!("{:?}", status.reason),
            message: status.message.clone(),
            last_transition_time: observed.now,
        };
        match conditions.iter_mut().find(|known| known.kind == kind) {
            Some(known) if known.status != new.status => *known = new,
            Some(known) if kind == "Admitted" && !holds => (known.reason, known.message) = (new.reason, new.message),
            None if holds || kind == "Admitted" => conditions.push(new),
            Some(_) | None => {}
        }
    }
    conditions
}
