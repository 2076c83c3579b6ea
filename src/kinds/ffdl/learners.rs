//! What FfDL's learners are told and labelled with, as far as only the daemon knows it.

use serde_json::{Value, json};

use crate::{
    kinds::elastic::spec::Learners,
    model::{Phase, PodConvention, Reason, ServerVersion, Slot, Stage, Status, Time},
};

impl PodConvention for Learners {
    fn pod_name(&self, slot: &Slot) -> Option<String> {
        slot.is_trainer().then(|| format!("learner-{}-{}", self.name, slot.index))
    }

    fn service_name(&self) -> Option<String> {
        Some(format!("learner-{}", self.name))
    }

    fn log_file(&self, slot: &Slot) -> Option<String> {
        slot.is_trainer().then(|| format!("learner-{}/training-log.txt", slot.index + 1))
    }

    fn variables(&self, slot: &Slot, size: u32) -> Vec<(String, String)> {
        if !slot.is_trainer() {
            return Vec::new();
        }
        let all = [
            ("TRAINING_ID", self.training_id.clone()),
            ("NUM_LEARNERS", size.to_string()),
            ("LEARNER_ID", (slot.index + 1).to_string()),
            ("LEARNER_NAME_PREFIX", self.service_name().unwrap_or_default()),
        ];
        all.map(|(name, value)| (name.into(), value)).into()
    }

    fn add_labels(&self, labels: &mut Value, status: &Status, server: &ServerVersion) {
        let release = server.git_version.to_lowercase();
        let digits = |text: &str| text.chars().filter(char::is_ascii_digit).take(9).collect::<String>();
        labels["training_id"] = json!(self.training_id);
        labels["service"] = "dlaas-learner".into();
        labels["cluster_env"] =
            ["icp", "iks"].into_iter().find(|name| release.contains(name)).unwrap_or("kubernetes").into();
        (labels["kube_major"], labels["kube_minor"]) = (digits(&server.major).into(), digits(&server.minor).into());
        if let Some(volume) = &status.volume {
            labels["deploy_zone"] = volume.zone.clone().unwrap_or_default().into();
            if (1..=63).contains(&volume.claim_name.len()) {
                labels["PVC"] = json!(volume.claim_name);
            }
        }
    }

    fn add_to_notification(&self, notification: &mut Value, status: &Status) {
        notification["ffdl"] = json!({"trainingId": self.training_id, "status": ffdl_status(status)});
    }
}

/// FfDL's statuses, in the order in which a job may pass through them. The last three are final.
pub const FFDL_STATUSES: [&str; 8] =
    ["NOT_STARTED", "PENDING", "DOWNLOADING", "PROCESSING", "STORING", "COMPLETED", "FAILED", "HALTED"];

pub fn ffdl_status(status: &Status) -> &'static str {
    match (status.phase, status.stage) {
        (Phase::Succeeded, _) => "COMPLETED",
        (Phase::Failed, _) if status.completion_time.is_some() => "FAILED",
        (Phase::Halted, _) => "HALTED",
        (_, Some(Stage::Storing)) => "STORING",
        (_, Some(Stage::Downloading)) => "DOWNLOADING",
        (_, Some(Stage::Processing)) | (Phase::Running | Phase::Scaling, _) => "PROCESSING",
        _ => "PENDING",
    }
}

/// A status as FfDL's learners report it: all values are text.
pub fn ffdl_report(status: &Status, now: Time) -> Value {
    let exit_code = status.last_failure.as_ref().and_then(|failure| failure.exit_code);
    let message = match (status.reason, status.error_code) {
        (_, None) => "NORMAL_OPERATION".into(),
        (Reason::RestartLimitExceeded | Reason::FatalExit, _) => {
            exit_code.map_or("INTERNAL_ERROR".into(), |code| code.to_string())
        }
        (Reason::Unschedulable | Reason::NoMatchingNode | Reason::TooLarge, _) => "INSUFFICIENT_RESOURCES".into(),
        _ => "INTERNAL_ERROR".to_owned(),
    };
    json!({
        "timestamp": now.timestamp_millis().to_string(),
        "status": ffdl_status(status),
        "error_code": status.error_code.map_or(json!("000"), |code| json!(code)),
        "status_message": message,
    })
}
