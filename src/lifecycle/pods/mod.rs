//! The writes that bring a job's pods in line with its state.

mod clean_up;
mod keep_up;
mod placeholders;
mod start;

pub use clean_up::{clean_up, is_kept};
pub use keep_up::keep_up;
pub use placeholders::{PlaceholderSettings, placeholder_actions, placeholder_manifest};
