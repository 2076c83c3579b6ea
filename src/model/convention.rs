//! The names, labels and variables that another controller gave a job's pods, and that its scripts still rely on.

use serde_json::Value;

use super::{DynEq, Slot, Status};

pub trait PodConvention: DynEq {
    /// The name of the pod in this slot, if it is not the usual one.
    fn pod_name(&self, slot: &Slot) -> Option<String>;
    fn service_name(&self) -> String;
    /// Where in the job's log folder this slot's output is kept, if that is not the usual file.
    fn log_file(&self, slot: &Slot) -> Option<String>;
    /// Further environment variables for a pod in a job of `size` trainers.
    fn variables(&self, slot: &Slot, size: u32) -> Vec<(&'static str, String)>;
    fn add_labels(&self, labels: &mut Value, status: &Status, server: &ServerVersion);
    /// Adds the job's status, in the other controller's words, to what is posted to `--notify-url`.
    fn add_to_notification(&self, notification: &mut Value, status: &Status);
}

impl PartialEq for dyn PodConvention {
    fn eq(&self, other: &Self) -> bool {
        self.dyn_eq(other)
    }
}

/// The API server's own words for its release.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServerVersion {
    pub major: String,
    pub minor: String,
    pub git_version: String,
}
