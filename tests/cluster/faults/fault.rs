//! The faults, and the record of those that fired.

use std::{collections::BTreeMap, fmt, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    Timeout,
    LostAnswer,
    SlowAnswer,
    LateWrite,
    Conflict,
    Throttling,
    ServerError,
    DelayedWatch,
    DroppedWatch,
    ExpiredWatch,
    ApiServerRestart,
    FrozenAtRest,
    FrozenMidWrite,
    LostNode,
    CordonedNode,
    BadNode,
    Partition,
    RecreatedJob,
}

impl Fault {
    pub const ALL: [Self; 19] = [
        Self::Kill,
        Self::Timeout,
        Self::LostAnswer,
        Self::SlowAnswer,
        Self::LateWrite,
        Self::Conflict,
        Self::Throttling,
        Self::ServerError,
        Self::DelayedWatch,
        Self::DroppedWatch,
        Self::ExpiredWatch,
        Self::ApiServerRestart,
        Self::FrozenAtRest,
        Self::FrozenMidWrite,
        Self::LostNode,
        Self::CordonedNode,
        Self::BadNode,
        Self::Partition,
        Self::RecreatedJob,
    ];
}

/// The traffic that a trap waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// Reads, dry runs and the opening of watches too.
    Request,
    Write,
    /// A write with this method. Of ours, `PUT` is a status and `PATCH` the removal of a finalizer.
    Method(&'static str),
    /// An event on the watch of this resource.
    Event(&'static str),
}

/// A fault that lies in wait in the proxy.
#[derive(Clone, Copy, Debug)]
pub struct Trap {
    pub fault: Fault,
    pub on: Traffic,
    /// How much such traffic passes first.
    pub after: u32,
    pub times: u32,
    /// How long it holds something back, if it does.
    pub delay: Duration,
}

/// What happened in one seed, in order.
pub struct Journal {
    start: Instant,
    lines: Mutex<Vec<(Option<Fault>, String)>>,
}

impl Journal {
    pub fn new() -> Self {
        Self { start: Instant::now(), lines: Mutex::default() }
    }

    pub fn stamp(&self) -> String {
        format!("{:7.2}", self.start.elapsed().as_secs_f64())
    }

    pub fn note(&self, what: impl fmt::Display) {
        self.lines.lock().push((None, format!("{} {what}", self.stamp())));
    }

    pub fn fired(&self, fault: Fault, at: impl fmt::Display) {
        self.lines.lock().push((Some(fault), format!("{}   ! {fault:?}: {at}", self.stamp())));
    }

    pub fn add_to(&self, tally: &mut BTreeMap<Fault, u32>) {
        self.lines
            .lock()
            .iter()
            .filter_map(|(fault, _)| *fault)
            .for_each(|fault| *tally.entry(fault).or_default() += 1);
    }

    pub fn lines(&self) -> Vec<String> {
        self.lines.lock().iter().map(|(_, line)| line.clone()).collect()
    }
}
