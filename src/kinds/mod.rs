//! Every kind of job that is served or converted.

mod convert;
mod documents;
pub mod elastic;
pub mod ffdl;
mod kubeflow;
pub mod paddle;

#[cfg(test)]
mod tests;

pub use convert::*;
pub use documents::{MAX_FILE_BYTES, read_as};
pub use ffdl::FfdlSettings;
