//! Bellows's own ElasticJob.

pub mod spec;
mod storage;
mod validate;

pub use spec::MAX_METRICS;
pub use validate::{check_quantities, check_template, decode, read_spec, text};
