//! The supervisor: by itself in `process` and `remote_shell`, and in real pods in the rest.

mod faults;
mod hollow;
mod launchers;
mod pods;
mod process;
mod remote_shell;
