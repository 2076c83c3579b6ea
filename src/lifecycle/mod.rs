//! A job's lifecycle: from its spec, its pods and its target, the next status and the writes that follow from it.
//!
//! Start at `reconcile`, which decides from state alone. Its caller must store the status before it acts, and every
//! action follows from that status and the pods. So wherever the daemon dies, the next pass finishes the work and
//! counts nothing twice.

mod action;
mod active_job;
mod advance;
mod classify;
mod deadline;
mod dependencies;
mod ending;
mod failure;
mod first_start;
mod invalid;
mod lost_nodes;
mod manifests;
mod naming;
mod observed;
mod pods;
mod progress;
mod reconcile;
mod resize;
mod rest;
pub mod runtime;
mod status;
mod storage;
mod success;
mod supervisor;
mod target;
mod unpinned;
mod watch;
mod workload;

#[cfg(test)]
mod tests;

pub use action::{Action, ActionStage, NewPod, ResourceOp, remove_pod};
pub use dependencies::dependencies;
pub use first_start::{is_unrecorded, recover};
pub use lost_nodes::{lost_nodes, take_unreachable};
pub use manifests::{
    isolation_manifest, log_file_name, log_folder, log_reader_manifest, pin, pod_manifest, push, serves_job,
    service_manifest, slot_of_log_file, transfer_manifest,
};
pub use naming::{own_name, pod_name, service_name, spare_pod_name};
pub use observed::{
    Admission, CreateError, Dependency, JobSettings, Observed, Predecessor, ProgressReport, StorageSettings,
};
pub use pods::{PlaceholderSettings, placeholder_manifest};
pub use reconcile::{Reconciliation, reconcile};
pub use rest::LONGEST_REST;
pub use status::{Event, events, notification};
pub use storage::{adoption, claim_manifest, has_inputs, lacks_volume};
pub use supervisor::{ReportWanted, can_supervise, why_pods_are_replaced, with_reports};
pub use unpinned::{keep_near, keep_off_suspects};
pub use watch::Watch;
pub use workload::{Participation, RoleRequirements, participation};

// What the parts share.
use action::{delete, release};
use active_job::ActiveJob;
use classify::{
    ClassifiedPods, exit, has_started, is_dismissed, is_lost, is_running, membership, running_since, supervision,
};
use ending::{Ending, Stop, queued};
use target::{Timing, unfinished};
