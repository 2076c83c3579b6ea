//! How long a plan lasts while nothing changes but the time.
//!
//! No list of every rule's timers is kept, because a rule that was left out would fail in silence. The cluster is planned
//! as it will be later instead, and the plan lasts if that gives the same.

use std::time::Duration;

use super::{Plan, Settings, Snapshot, plan};
use crate::model::{Time, TimeExt};

/// How far ahead a plan is tried.
pub const HORIZON: Duration = Duration::from_secs(60);

/// The last moment that is worth trying. A cooldown or a backoff that ends can open a chance that has closed again by the
/// horizon, so no look goes past one.
pub fn horizon(snapshot: &Snapshot) -> Time {
    let of_jobs = snapshot
        .jobs
        .iter()
        .flat_map(|job| [job.cooldown_until, job.regrow_after, job.backoff.as_ref().map(|backoff| backoff.until)]);
    let ahead = of_jobs.flatten().filter(|time| *time > snapshot.now);
    ahead.map(|time| time.minus(Duration::from_millis(1))).fold(snapshot.now.plus(HORIZON), Time::min)
}

/// Whether `kept` may stand for every plan until the time of `later`, which is the same cluster at the [`horizon`].
pub fn lasts(kept: &Plan, later: &Snapshot, settings: &Settings) -> bool {
    plan(later, settings, &kept.memory) == *kept
}
