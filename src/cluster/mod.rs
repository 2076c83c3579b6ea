//! The only code that talks to the API server: slim caches, writes, dry runs, events and the lease.

mod admission;
mod caches;
mod chores;
mod client;
mod decode;
mod edge;
mod events;
mod inquiries;
mod install;
mod lease;
mod leftovers;
mod store;
mod user;
mod user_edge;
mod writes;

pub use admission::DryRun;
pub use caches::{CacheEvent, Caches};
pub use client::{Client, ConnectError, Error, Login};
pub use decode::Context;
pub use events::{EventSender, event_channel};
pub use install::install_crds;
pub use lease::Lease;
pub use user::{JobEvent, Listed, LogPart, UserClient};
pub use user_edge::{EdgeEvent, ListedEdge};
pub use writes::{Cluster, Creation};
