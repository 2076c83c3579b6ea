//! A job's pods and its other objects, as they are sent to the API server.
//!
//! Templates have been checked against the pod type, so every field touched here has its proper shape or is null.

mod code;
mod log_files;
mod mounts;
mod network;
mod object;
mod pod;
mod supervisor;
mod transfer;

pub use log_files::{log_file_name, log_folder, log_reader_manifest, slot_of_log_file};
pub use mounts::has_volume;
pub use network::{isolation_manifest, serves_job, service_manifest};
pub use object::{metadata, push};
pub use pod::{blocks_disruption, pin, pod_labels, pod_manifest, require_node_name, require_of_node};
pub use supervisor::{grace_period, instruction, runs_in_place};
pub use transfer::transfer_manifest;
