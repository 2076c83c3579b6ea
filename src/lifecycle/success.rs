//! Which pods have finished their work, and when that makes the job a success.

use super::{ActiveJob, Ending, exit, failure::late_peer, has_started, membership, runtime};
use crate::model::{Phase, Pod, Reason, Slot, SlotSet, Success, count};

/// The slots whose pods have finished, and the job's success if they were the last that matter.
pub fn finished(job: &ActiveJob) -> (Vec<Slot>, Option<Ending>) {
    let (spec, before) = (job.spec, &job.history.completed);
    let succeeded = job.pods.current.iter().filter(|(_, pod)| has_succeeded(pod) && late_peer(job, pod).is_none());
    let slots: Vec<Slot> = succeeded.map(|(slot, _)| (*slot).clone()).collect();
    let mut completed = before.clone();
    slots.iter().for_each(|slot| completed.insert(slot.clone()));

    let is_news = |slot: &Slot| !before.contains(slot) && spec.trains(slot);
    let (leader, trainers) = (spec.first_rank(), || count(completed.trainers(), "trainer"));
    let who = match spec.success {
        Success::AllTrainers => (slots.iter().any(is_news) && is_work_done(job, &completed)).then(trainers),
        Success::AllPods => {
            let are_roles_done = job.state.placement.keys().all(|slot| slot.is_trainer() || completed.contains(slot));
            (slots.iter().any(|slot| !before.contains(slot)) && are_roles_done && is_work_done(job, &completed))
                .then(trainers)
        }
        Success::AnyTrainer => (completed.trainers() > 0).then(trainers),
        Success::Leader => completed.contains(&leader).then(|| leader.to_string()),
    };
    (slots, who.map(|who| Ending::new(Phase::Succeeded, Reason::Completed, format!("{who} finished"))))
}

/// Trainers that never started are surplus once enough of the others have finished.
fn is_work_done(job: &ActiveJob, completed: &SlotSet) -> bool {
    let group_size = job.pods.trainers().next().map(|pod| membership(pod).size);
    let quorum = runtime::of(job.spec.runtime).quorum(job.spec, job.history, group_size);
    let has_quorum = quorum.is_some_and(|quorum| completed.trainers() >= quorum);
    // It was to join the next attempt, which will not come now.
    let is_surplus =
        |slot: &Slot| job.is_group() && slot.is_trainer() && group_size.is_some_and(|size| slot.index >= size);
    let mut left = job
        .state
        .placement
        .keys()
        .filter(|slot| job.spec.trains(slot) && !completed.contains(slot) && !is_surplus(slot));
    left.all(|slot| has_quorum && !job.pods.current.get(slot).is_some_and(|pod| has_started(pod)))
}

/// A trainer that exits 0 because it was told to stop has not finished.
fn has_succeeded(pod: &Pod) -> bool {
    membership(pod).disruption.is_none() && exit(pod).is_some_and(|exit| exit.code == Some(0))
}
