//! The Kubernetes events and the notification that a change of status deserves.

use serde_json::{Value, json};

use crate::model::{AvoidedNode, Job, NodeHistory, Phase, Reason, RestartCause, Status, Time, count};

const MOST_WARNINGS: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
}

/// `job` has the status that was stored before.
pub fn events(job: &Job, after: &Status) -> Vec<Event> {
    let before = &job.status;
    let event =
        |is_warning, reason: &str, message: &str| Event { is_warning, reason: reason.into(), message: message.into() };
    let mut events = Vec::new();
    if before.observed_generation != after.observed_generation {
        let is_too_late = before.completion_time.is_some() && after.phase == Phase::Failed;
        events.extend(is_too_late.then(|| {
            event(true, "Ended", "an edit does not restart a job that has failed; delete it and submit it again")
        }));
        events.extend(job.warnings.iter().take(MOST_WARNINGS).map(|warning| event(true, "IgnoredKey", warning)));
    }
    if let Some(resize) = after.new_resize(before) {
        let what = match resize.from == resize.to {
            true => format!("moved some of its {} trainers", resize.to),
            false => format!("from {} to {} trainers", resize.from, resize.to),
        };
        events.push(event(false, "Resized", &format!("{what}: {}", resize.message)));
    }
    if let Some(restart) = after.new_restart(before) {
        events.extend(match restart.cause {
            RestartCause::Failure => {
                Some(event(true, "Restarting", &format!("restart {}: {}", after.restarts, restart.message)))
            }
            RestartCause::NodeLost => Some(event(true, "NodeLost", &restart.message)),
            RestartCause::Interruption | RestartCause::Edit => Some(event(false, "Interrupted", &restart.message)),
            RestartCause::Crash | RestartCause::Resize | RestartCause::Unknown(_) => None,
        });
    }
    events.extend(about_nodes(&before.node_history, &after.node_history));
    let (was, is) = (&before.supervisor, &after.supervisor);
    if let Some(unavailable) = is.unavailable.as_ref().filter(|_| is.unavailable != was.unavailable) {
        events.push(event(true, "SupervisorUnavailable", &format!("{}; the job runs without it", unavailable.message)));
    }
    if is.replaces_pods && !was.replaces_pods {
        let message = "its command failed early when it ran again in the same pod, so restarts now replace its pods; \
                       if its setup cannot run twice, move that into an init container";
        events.push(event(true, "ReplacingPods", message));
    }
    let warning = after.group_warning().filter(|warning| before.group_warning() != Some(warning));
    events.extend(warning.map(|warning| event(true, "GroupNotFormed", warning)));
    let is_obstacle = matches!(
        after.reason,
        Reason::Unschedulable
            | Reason::CreateRefused
            | Reason::ImagePullFailed
            | Reason::SetupFailed
            | Reason::InvalidSpec
    );
    let is_pending = after.phase == Phase::Pending
        && !matches!(after.reason, Reason::Queued | Reason::WaitingForRoom | Reason::Downloading);
    let is_new = (before.phase, before.reason) != (after.phase, after.reason);
    events.extend(match after.phase {
        _ if !is_new => None,
        Phase::Succeeded => Some(event(false, "Succeeded", &after.message)),
        Phase::Failed => Some(event(true, "Failed", &after.message)),
        Phase::Halted => Some(event(false, "Halted", &after.message)),
        _ if matches!(after.reason, Reason::Downloading | Reason::Storing) => {
            Some(event(false, &format!("{:?}", after.reason), &after.message))
        }
        Phase::Suspended => Some(event(false, "Suspended", &after.message)),
        _ if is_obstacle || is_pending => Some(event(true, &format!("{:?}", after.reason), &after.message)),
        Phase::Creating | Phase::Running if !before.phase.is_active() => Some(event(false, "Started", &after.message)),
        Phase::Pending | Phase::Creating | Phase::Running | Phase::Scaling | Phase::Storing => None,
    });
    events
}

fn about_nodes(before: &NodeHistory, after: &NodeHistory) -> Vec<Event> {
    let is_new =
        |new: &&AvoidedNode| !before.avoided.iter().any(|old| (&old.node, old.confirmed) == (&new.node, new.confirmed));
    let describe = |new: &AvoidedNode| {
        let crashed = format!("it crashed on node {} {}", new.node, new.describe_crashes());
        let (reason, message) = match new.confirmed {
            false => ("AvoidingNode", format!("{crashed}, and moves off that node if it can run elsewhere")),
            true => ("NodeSuspect", format!("{crashed}, and then ran well elsewhere")),
        };
        Event { is_warning: true, reason: reason.into(), message }
    };
    let given_back = after.restarts_given_back.saturating_sub(before.restarts_given_back);
    let refund = (given_back > 0).then(|| Event {
        is_warning: false,
        reason: "RestartsGivenBack".into(),
        message: format!("it gets back {} that a bad node had cost it", count(given_back, "restart")),
    });
    after.avoided.iter().filter(is_new).map(describe).chain(refund).collect()
}

/// What is posted to the administrator's URL. `job` has the status that was stored before.
pub fn notification(job: &Job, after: &Status, now: Time) -> Option<Value> {
    let gist =
        |status: &Status| (status.phase, status.stage, status.error_code, status.trainers.desired, status.restarts);
    let (key, is_first) = (&job.key, job.status.observed_generation == 0);
    (is_first || gist(&job.status) != gist(after)).then(|| {
        let mut notification = json!({
            "time": now,
            "kind": key.kind.kind,
            "namespace": key.namespace,
            "name": key.name,
            "uid": key.uid.as_str(),
            "phase": after.phase,
            "stage": after.stage,
            "reason": after.reason,
            "message": after.message,
            "errorCode": after.error_code,
            "trainers": after.trainers.desired,
            "restarts": after.restarts,
            "ffdl": null,
        });
        job.spec.convention.iter().for_each(|convention| convention.add_to_notification(&mut notification, after));
        notification
    })
}
