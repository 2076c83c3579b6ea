//! Records finished work, and says when that makes the job a success.

use super::{
    Reconciler,
    roster::{ClassifiedPods, exit, has_started, membership},
};
use crate::model::{Phase, Pod, Reason, Runtime, Slot, Spec, Status, Success, count};

impl Reconciler<'_> {
    /// Records the pods that have finished their work, and with the last that matters the job's success.
    pub(super) fn record_results(&mut self) {
        let (roster, spec, before) = (self.roster(), &self.seen.job.spec, self.status.completed.clone());
        for (slot, pod) in &roster.current {
            if has_succeeded(pod) && self.deserted_by(pod, &roster).is_none() {
                self.status.completed.insert((*slot).clone());
                // A group keeps its slots, because a failure of the rest would bring all of it back.
                if !spec.is_ranked(slot) {
                    self.status.placement.remove(slot);
                }
            }
        }
        let (completed, leader) = (&self.status.completed, spec.leader().unwrap_or(Slot::trainer(0)));
        let is_news = |slot: &Slot| !before.contains(slot) && (slot.is_trainer() || spec.is_ranked(slot));
        let trainers = || count(completed.trainers(), "trainer");
        let finished = match spec.success {
            Success::AllTrainers => (completed.iter().any(is_news) && self.work_is_done(&roster)).then(trainers),
            Success::AnyTrainer => (completed.trainers() > 0).then(trainers),
            Success::Leader => completed.contains(&leader).then(|| leader.to_string()),
        };
        if let Some(who) = finished {
            self.end(Phase::Succeeded, Reason::Completed, format!("{who} finished"));
        }
    }

    /// Trainers that never started are surplus once enough of the others have finished.
    fn work_is_done(&self, roster: &ClassifiedPods) -> bool {
        let (spec, status) = (&self.seen.job.spec, &self.status);
        let is_left = |slot: &&Slot| (slot.is_trainer() || spec.is_ranked(slot)) && !status.completed.contains(slot);
        let group_size = roster.current.iter().find(|(slot, _)| slot.is_trainer()).map(|(_, pod)| membership(pod).size);
        let enough = match spec.runtime {
            Runtime::Torch => spec.sizes.min().min(group_size.unwrap_or(u32::MAX)),
            // An unstarted trainer may be the second try at work that is still to do.
            Runtime::Independent if status.restarts == 0 && status.interruptions == 0 => spec.sizes.min(),
            Runtime::Independent | Runtime::Paddle | Runtime::Gang | Runtime::TensorFlow => u32::MAX,
        };
        status.placement.keys().filter(is_left).all(|slot| {
            status.completed.trainers() >= enough && !roster.current.get(slot).is_some_and(|pod| has_started(pod))
        })
    }
}

/// Some of the group have finished, so the rest are left in peace to do the same.
pub fn is_finishing(spec: &Spec, status: &Status) -> bool {
    status.completed.iter().any(|slot| spec.is_ranked(slot))
}

/// A trainer that exits 0 because it was told to stop has not finished.
fn has_succeeded(pod: &Pod) -> bool {
    membership(pod).disruption.is_none() && exit(pod).is_some_and(|exit| exit.code == Some(0))
}
