//! What is read in order to decide about a job that may still train.

use super::{ClassifiedPods, Observed, Timing, membership};
use crate::model::{Active, History, Placement, Pod, RestartCause, Slot, Spec, Target};

/// It borrows the state, so it has to be made again after each change, and `pods` and `target` are never stale.
pub struct ActiveJob<'a> {
    pub observed: &'a Observed<'a>,
    pub timing: &'a Timing<'a>,
    pub spec: &'a Spec,
    pub state: &'a Active,
    pub history: &'a History,
    pub pods: ClassifiedPods<'a>,
    /// The autoscaler's target, unless it has to wait or was planned for a spec or a state that has passed.
    pub target: Option<&'a Target>,
}

impl<'a> ActiveJob<'a> {
    pub fn new(observed: &'a Observed, timing: &'a Timing, state: &'a Active, history: &'a History) -> Self {
        let spec = &*observed.job.spec;
        let pods = ClassifiedPods::new(observed.pods, spec, &state.placement, history);
        let job = Self { observed, timing, spec, state, history, pods, target: None };
        let applies = match observed.is_invalid() {
            true => timing.target.is_some_and(|target| !target.victims.is_empty()),
            false => history.revision == spec.revision,
        } && observed.handover_wait().is_none()
            && !job.is_finishing()
            && !job.awaits_checkpoint();
        Self { target: timing.target.filter(|target| applies && target.generation == observed.job.generation), ..job }
    }

    pub fn is_group(&self) -> bool {
        self.spec.runtime.is_group
    }

    /// Some of the group have finished, so the rest are left in peace to do the same.
    pub fn is_finishing(&self) -> bool {
        self.history.completed.iter().any(|slot| self.spec.is_ranked(slot))
    }

    /// A restart that has just begun is as good a moment for a resize as a checkpoint.
    pub fn awaits_checkpoint(&self) -> bool {
        self.history.attempt == self.timing.attempt && self.timing.checkpoint_due.is_some()
    }

    /// A pod has failed, and it is not yet known whether the cluster was to blame.
    pub fn has_unsettled_crash(&self) -> bool {
        self.state.restart.as_ref().is_some_and(|restart| restart.cause == RestartCause::Crash)
    }

    pub fn is_victim(&self, pod: &Pod) -> bool {
        self.target.is_some_and(|target| self.is_victim_of(target, pod))
    }

    /// A later plan may have given an independent trainer's slot and node back, before the job had given them up.
    pub fn is_victim_of(&self, target: &Target, pod: &Pod) -> bool {
        let (slot, node) = (&membership(pod).slot, pod.node.as_ref().or(membership(pod).pin.as_ref()));
        let has_place = |placement: &Placement| node.is_some() && placement.get(slot) == node;
        let is_wanted_again = || !self.is_group() && has_place(&target.placement) && has_place(&self.state.placement);
        target.victims.contains(&pod.uid) && !is_wanted_again()
    }

    /// Whether all trainers must restart when this slot's pod is replaced.
    pub fn takes_all_down(&self, slot: &Slot) -> bool {
        self.is_group() || self.spec.is_leader(slot)
    }

    /// The attempt that outdates every trainer that exists, those on standby included.
    pub fn next_attempt(&self) -> u32 {
        let attempts = self.observed.pods.iter().map(|pod| membership(pod).attempt);
        attempts.fold(self.history.attempt, u32::max).saturating_add(1)
    }
}
