//! The process that runs a trainer's command inside its container, and the daemon's side of talking to it.
//!
//! `program/` is a program of its own, which `build.rs` links statically so that it runs in any image. `python/` is
//! what it adds to the command's Python processes.

mod install;
pub mod log;
pub mod protocol;

pub use install::install;
