//! Whether a job can do without passes until something about it changes.
//!
//! No list of every rule's timers is kept, because a rule that was left out would fail in silence. The job is reconciled
//! as it will be later instead, and it can rest if that gives the same.

use std::time::Duration;

use super::{Observed, Reconciliation, reconcile};

/// How far ahead a job is tried, and so the longest that one at work goes without a pass.
pub const LONGEST_REST: Duration = Duration::from_secs(60);

impl Reconciliation {
    /// `later` is what was observed for this pass, as it will be after [`LONGEST_REST`].
    pub fn lasts_until(&self, later: Observed) -> bool {
        let same = |then: Self| {
            (&then.status, &then.actions, &then.watch) == (&self.status, &self.actions, &self.watch) && !then.polls()
        };
        self.status == later.job.status && !self.polls() && same(reconcile(later))
    }

    /// It waits for something that no watch tells of.
    fn polls(&self) -> bool {
        self.slow_pod.is_some() || !self.logs_wanted.is_empty() || !self.reports_wanted.is_empty()
    }
}
