//! Trainers that know nothing of each other.

use std::sync::Arc;

use super::{Attempt, Runtime, Variable};
use crate::model::{History, Job, Pod, Spec};

pub struct Independent;

impl Runtime for Independent {
    fn name(&self) -> &'static str {
        "Independent"
    }

    fn description(&self) -> &'static str {
        "each trainer gets its index, and comes and goes without disturbing the others"
    }

    fn variables(&self, _: &Job, _: &Attempt) -> Vec<Variable> {
        Vec::new()
    }

    fn is_group(&self) -> bool {
        false
    }

    fn reporter<'a>(&self, _: &Spec, running: &[&'a Arc<Pod>]) -> Option<&'a Arc<Pod>> {
        running.first().copied()
    }

    /// After a restart, an unstarted trainer may be the second try at work that is still to do.
    fn quorum(&self, spec: &Spec, history: &History, _: Option<u32>) -> Option<u32> {
        let has_restarted = history.restarts > 0 || history.node_history.restarts_given_back > 0;
        (!has_restarted && history.interruptions == 0).then(|| spec.sizes.min())
    }
}
