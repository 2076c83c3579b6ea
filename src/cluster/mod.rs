//! The API server: slim caches, writes, dry runs, events and the lease.

mod admission;
mod caches;
mod client;
pub mod decode;
mod device_caches;
mod error;
mod events;
pub mod exec;
pub mod inquiries;
mod install;
mod lease;
mod login;
pub mod logs;
mod oidc;
mod openshift;
pub mod paths;
mod proxy;
pub mod saved_logs;
pub mod store;
pub mod suspect_nodes;
pub mod unwatched;
pub mod usage_records;
mod user;
mod volumes;
mod writes;

pub use admission::{DryRun, dry_run};
pub use caches::{CacheEvent, Caches, Watch};
pub use client::{Client, Request};
pub use decode::Context;
pub use error::{Conflict, Error, Refusal, Transient};
pub use events::{EventSender, event_channel};
pub use install::{install_crds, install_missing_crds};
pub use lease::Lease;
pub use login::{ConnectError, Login};
pub use user::{JobEvent, Listed, UserClient};
pub use writes::{Cluster, Creation};
