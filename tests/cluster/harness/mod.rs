//! Private clusters, and a stage on them for each test.

mod browser;
mod cluster;
mod daemon;
mod objects;
mod recording;
mod relay;
mod stage;
mod stores;
mod training;
mod user;
mod web;

use std::time::{Duration, Instant};

pub use browser::Browser;
pub use cluster::Cluster;
pub use daemon::{Daemon, bellows, convert};
pub use objects::*;
pub use recording::{Recording, path_of};
pub use relay::Relay;
pub use serde_json::{Value, json};
pub use stage::{Stage, container, node, terminated};

pub use stores::Etcd;
pub use training::{Training, UNMEASURED, fetch_tools};
pub use user::*;
pub use web::*;

const POLL: Duration = Duration::from_millis(150);

/// Polls until `look` finds something. The limit is only there to end a test that has failed.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(180), "gave up waiting for {what}");
        std::thread::sleep(POLL);
    }
}

/// Checks that something stays as it is for longer than the daemon's 3 s between passes.
#[track_caller]
pub fn stays<T: PartialEq + std::fmt::Debug>(expected: T, mut look: impl FnMut() -> T) {
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(4) {
        assert_eq!(look(), expected);
        std::thread::sleep(POLL);
    }
}
