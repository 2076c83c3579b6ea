//! Takes up the autoscaler's target, and brings a group to its new size.
//!
//! A group always starts afresh at a new size. Regrouping in place takes as long, and only works if the launcher may
//! retry by itself, which would hide crashes. A growing Torch group goes on training until its newcomers have started.

use std::{sync::Arc, time::Duration};

use super::{
    Observed, Reconciler,
    roster::{is_dismissed, is_running, membership},
    watching::checkpoint_due,
};
use crate::model::{
    Coupling, Job, Placement, Pod, Resize, RestartCause, Runtime, Slot, SlotSet, Target, Time, TimeExt,
};

const HISTORY: usize = 20;
/// Room comes free a pod at a time. Growing into the first of it would leave the rest idle for a whole cooldown.
const GATHER: Duration = Duration::from_secs(3);

impl<'a> Reconciler<'a> {
    /// The target, unless it was planned for a spec or a state that has passed.
    pub(super) fn target(&self) -> Option<&'a Target> {
        let job = self.seen.job;
        let applies = self.status.revision == job.spec.revision
            && self.problem().is_none()
            && !self.is_finishing()
            && self.seen.held_for_handover().is_none()
            && !self.awaits_checkpoint();
        self.seen.target.filter(|target| applies && target.generation == job.generation)
    }

    /// A restart that has just begun is as good a moment as any.
    pub(super) fn awaits_checkpoint(&self) -> bool {
        self.status.attempt == self.seen.job.status.attempt && checkpoint_due(self.seen).is_some()
    }

    pub(super) fn take_up_target(&mut self) {
        let Some(target) = self.target() else { return };
        self.status.regrow_after = target.regrow_after;
        let placement = unfinished(self.seen.job, &self.status.completed, &target.placement);
        let held = &self.status.placement;
        // Giving room up cannot wait. Taking more can, and the job trains on meanwhile.
        let gives_room_up = held.iter().any(|(slot, node)| placement.get(slot) != Some(node));
        if placement == *held || !(gives_room_up || (target.clear && growth_due(self.seen).is_none())) {
            return;
        }
        let (from, to) = (held.trainers(), placement.trainers());
        let is_first_start = from == 0 && self.status.resizes.last().is_none_or(|resize| resize.to > 0);
        let moves_trainers =
            from != to || held.iter().any(|(slot, node)| slot.is_trainer() && placement.get(slot) != Some(node));
        if let Some(change) = target.change.clone().filter(|_| moves_trainers && !is_first_start) {
            let resizes = &mut self.status.resizes;
            resizes.push(Resize {
                time: self.seen.now,
                from,
                to,
                cause: change.cause,
                message: change.message,
                lost_steps: None,
            });
            resizes.drain(..resizes.len().saturating_sub(HISTORY));
            self.resized = from > 0;
        }
        self.status.admission_time =
            self.status.admission_time.or(Some(self.seen.now)).filter(|_| !placement.is_empty());
        self.status.placement = placement;
        self.status.inherited = false;
    }

    /// The pods of the current attempt, whether or not they still have a slot.
    fn group(&self) -> Vec<&'a Arc<Pod>> {
        let belongs = |pod: &&Arc<Pod>| {
            let member = membership(pod);
            self.seen.job.spec.starts_afresh(&member.slot)
                && member.attempt == self.status.attempt
                && !is_dismissed(pod)
        };
        self.seen.pods.iter().filter(belongs).collect()
    }

    pub(super) fn is_victim(&self, pod: &Pod) -> bool {
        self.target().is_some_and(|target| target.victims.contains(&pod.uid))
    }

    /// Whether a smaller group is at work, so that new trainers are made for the next attempt.
    pub(super) fn is_staging(&self) -> bool {
        let (group, size) = (self.group(), self.status.placement.trainers());
        let is_whole =
            |pod: &&Arc<Pod>| membership(pod).size as usize == group.len() && is_running(pod) && !self.is_victim(pod);
        let spec = &self.seen.job.spec;
        spec.runtime == Runtime::Torch
            && spec.roles.iter().all(|role| role.coupling == Coupling::Apart)
            && (1..size as usize).contains(&group.len())
            && group.iter().all(is_whole)
    }

    pub(super) fn regroup(&mut self) {
        // Trainers cannot be expected to outlive the move of a pod that they talk to.
        let roster = self.roster();
        let is_moved = |(slot, pod): (&&Slot, &&Arc<Pod>)| {
            !slot.is_trainer() && self.takes_all_down(slot) && is_running(pod) && self.is_victim(pod)
        };
        if self.status.restart.is_none() && roster.current.iter().any(is_moved) {
            self.start_afresh();
            return self.begin_restart(RestartCause::Resize, "a supporting pod moves".into(), Duration::ZERO);
        }
        if !self.is_group() || self.is_finishing() {
            return;
        }
        let (group, size) = (self.group(), self.status.placement.trainers());
        if self.is_staging() {
            let ready = self.roster().standby.values().filter(|pod| is_running(pod) && !self.is_victim(pod)).count();
            if group.len() + ready < size as usize {
                return;
            }
            self.status.attempt = self.status.attempt.saturating_add(1);
        } else if group.iter().any(|pod| membership(pod).size != size || (pod.node.is_some() && self.is_victim(pod))) {
            self.start_afresh();
        } else {
            return;
        }
        self.begin_restart(
            RestartCause::Resize,
            format!("the group starts afresh at a size of {size}"),
            Duration::ZERO,
        );
    }
}

/// Until when a running job holds off optional growth, in case more room is about to come free.
pub(super) fn growth_due(seen: Observed) -> Option<Time> {
    let (sizes, held, planned) =
        (&seen.job.spec.sizes, seen.job.status.placement.trainers(), seen.target?.placement.trainers());
    let is_partial_growth = (sizes.min()..planned).contains(&held) && planned < sizes.max();
    Some(seen.target_since.plus(GATHER.min(seen.scale_cooldown()))).filter(|due| is_partial_growth && seen.now < *due)
}

/// A placement without the slots that finished after it was planned.
pub(super) fn unfinished(job: &Job, completed: &SlotSet, placement: &Placement) -> Placement {
    let mut placement = placement.clone();
    placement.retain(|slot, _| !completed.contains(slot) || job.spec.is_ranked(slot));
    placement
}
