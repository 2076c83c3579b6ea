//! Pods' logs as people read them, and what is kept of them after the pods have gone.

mod excerpt;
mod lines;
mod saved;

pub use excerpt::{Excerpt, Excerpts, lacks_start};
pub use lines::{LONGEST_LINE, Lines};
pub use saved::{PodLog, SavedLog};
