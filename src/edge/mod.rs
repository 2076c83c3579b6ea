//! Sedna's edge learning: the rules of its jobs, the hub that nodes connect to, and the agent on each node.
//!
//! The daemon owns a job's status and pods. A node owns its samples and files, and moves the job on by reports.

pub mod agent;
pub mod api;
pub mod commands;
mod credential;
mod history;
pub mod hub;
mod location;
mod object;
pub mod rules;
mod socket;
mod trigger;
pub mod trust;
mod wire;

pub use credential::Credential;
pub use object::{API_VERSION, EdgeKey, EdgeKind, EdgeObject, Worker, WorkerState};
