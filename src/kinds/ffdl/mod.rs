//! FfDL.

pub mod code;
mod convert;
mod etcd;
mod keys;
pub mod learners;
mod manifest;
mod metrics;
mod store;

#[cfg(test)]
mod tests;

pub use convert::*;
pub use etcd::{Etcd, EtcdLogin};
pub use keys::Keys;
