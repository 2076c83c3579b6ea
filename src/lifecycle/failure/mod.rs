//! What a job does when its pods fail or cannot start.
//!
//! `cause` says what is wrong with each pod, and `restart` answers that. A crash is counted only once `crash` has ruled
//! the cluster out. `backoff` keeps the job away from whatever refused it. `origin` says on which node a crash
//! began, and `bad_nodes` finds out whether that node was at fault. `gpu_memory` moves a job off GPUs that are too small.

mod backoff;
pub mod bad_nodes;
mod cause;
mod crash;
mod gpu_memory;
mod log_tail;
mod origin;
mod restart;

pub use backoff::{after_refusals as backoff_after_refusals, from_faulty_nodes as backoff_from_faulty_nodes};
pub use cause::{failed_pods, late_peer, why_stuck};
pub use crash::{is_last_crash, settle_crash};
pub use gpu_memory::move_to_larger_gpus;
pub use restart::{check_restarts_in_place, is_restart_over, respond};
