//! A TrainingJob's status: the old operator's fields in its words, and under `bellows` the status of any job.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::{Phase, Reason, Status, Time, TimeExt, keep_start, printable};

const OURS: &str = "bellows";

pub fn read_status(stored: &Value) -> Result<Status, serde_json::Error> {
    if !stored[OURS].is_null() {
        return Status::deserialize(&stored[OURS]);
    }
    let word = stored["phase"].as_str().unwrap_or_default();
    let status = Status { inherited: !word.is_empty(), ..Status::default() };
    let (phase, reason) = match word {
        "Succeed" => (Phase::Succeeded, Reason::Completed),
        "Failed" | "failed" => (Phase::Failed, Reason::FatalExit),
        "Timeout" => (Phase::Failed, Reason::DeadlineExceeded),
        _ => return Ok(status),
    };
    let message = printable(keep_start(stored["reason"].as_str().unwrap_or_default(), 1000));
    // It kept no such time.
    Ok(Status { phase, reason, message, completion_time: Some(Time::UNIX_EPOCH), ..status })
}

pub fn stored_status(status: &Status) -> Value {
    let phase = match (status.phase, status.reason) {
        (Phase::Pending, Reason::Handover) if status.inherited => "Running",
        (Phase::Pending | Phase::Creating | Phase::Suspended, _) => "Creating",
        (Phase::Running | Phase::Storing, _) => "Running",
        (Phase::Scaling, _) => "Scaling",
        (Phase::Succeeded, _) => "Succeed",
        (Phase::Failed, Reason::DeadlineExceeded) => "Timeout",
        (Phase::Failed | Phase::Halted, _) => "Failed",
    };
    let records =
        status.resizes.iter().enumerate().filter(|(_, resize)| resize.from != resize.to).map(|(at, resize)| {
            let is_under_way = at + 1 == status.resizes.len() && status.phase == Phase::Scaling;
            json!({
                "scaleTimestamp": resize.time.stamp(),
                "additional": i64::from(resize.to) - i64::from(resize.from),
                "status": if is_under_way { "Unknown" } else { "True" },
                "reason": resize.message,
            })
        });
    let replica_statuses = status.replica_statuses.clone().unwrap_or_default();
    let replicas = replica_statuses.roles.iter().map(|(role, states)| {
        let state = states.keys().next().map_or(json!(""), |state| json!(state));
        json!({"training_resource_type": role, "state": state, "resource_states": states})
    });
    json!({
        "phase": phase,
        "reason": status.message,
        "startTime": status.first_run_time.map(TimeExt::stamp),
        "released": replica_statuses.released,
        "scale_records": {"ScaleRecords": records.collect::<Value>()},
        "replica_statuses": replicas.collect::<Value>(),
        OURS: status,
    })
}
