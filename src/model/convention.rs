//! The names, labels and variables that another controller gave a job's pods, and that its scripts still rely on.

use serde_json::Value;

use super::{DynEq, Slot, Status};

pub trait PodConvention: DynEq {
    /// The name of the pod in this slot, if it is not the usual one.
    fn pod_name(&self, slot: &Slot) -> Option<String>;
    /// The name of the headless Service, if it is not the usual one.
    fn service_name(&self) -> Option<String>;
    /// Whether each pod also has a Service of its own name.
    fn has_pod_services(&self) -> bool {
        false
    }
    /// Whether the pods number themselves, so that the runtime's variables would mislead their launchers.
    fn has_own_ranks(&self) -> bool {
        false
    }
    /// Where in the job's log folder this slot's output is kept, if that is not the usual file.
    fn log_file(&self, _slot: &Slot) -> Option<String> {
        None
    }
    /// Further environment variables for a pod in a job of `size` trainers.
    fn variables(&self, slot: &Slot, size: u32) -> Vec<(String, String)>;
    /// The labels that follow from the slot alone.
    fn labels(&self, _slot: &Slot) -> Vec<(String, String)> {
        Vec::new()
    }
    fn annotations(&self, _slot: &Slot, _size: u32) -> Vec<(String, String)> {
        Vec::new()
    }
    /// Adds the labels that follow from the job's status and its cluster.
    fn add_labels(&self, _labels: &mut Value, _status: &Status, _server: &ServerVersion) {}
    /// Adds the job's status, in the other controller's words, to what is posted to `--notify-url`.
    fn add_to_notification(&self, _notification: &mut Value, _status: &Status) {}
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
