//! Keeps a supervised pod from one attempt to the next.
//!
//! The pod of an attempt that is over is told to stop. Once its supervisor has answered that no process is left, and the
//! restart is over, it is told to run the next attempt, and so becomes current again. Any doubt ends in a new pod.

use std::{cell::LazyCell, collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    availability::is_supervised,
    reports::{ANSWER_PATIENCE, is_silent, state},
};
use crate::lifecycle::{Action, ActiveJob, Observed, exit, membership, supervision};
use crate::model::{Pod, RestartCause, Slot, Supervision, TimeExt, count};
use crate::supervisor::protocol::{Instruction, Order, State};

/// The usual time that an instruction takes to reach every pod.
const STOP_NOTICE: Duration = Duration::from_secs(1);

/// The supervisor, if instructions can be expected to reach it and its answers to come back.
fn reachable<'a>(job: &ActiveJob, pod: &'a Pod) -> Option<&'a Supervision> {
    let supervision = supervision(pod).filter(|supervision| supervision.in_place && supervision.is_alive)?;
    let is_there = pod.deletion.is_none() && !pod.ended && membership(pod).has_finalizer && !job.observed.is_lost(pod);
    let is_heard = supervision.log.as_ref().is_none_or(|log| log.read.is_some()) && !is_silent(job, pod);
    (is_there && is_heard && supervision.order != Order::Exit).then_some(supervision)
}

/// Whether the pod could be kept through a restart, if it keeps its slot.
pub fn can_stay(job: &ActiveJob, pod: &Pod) -> bool {
    let record = &job.history.supervisor;
    reachable(job, pod).is_some()
        && membership(pod).revision == job.spec.revision
        && job.observed.problem().is_none()
        // A trainer that kept its scratch would resume from a checkpoint which a new peer does not have.
        && !job.history.is_on_scratch()
        && !record.replaces_pods
        && record.suspect_pod != pod.uid.as_str()
}

/// The outdated pods that will fill their slots again.
pub type Kept<'a> = BTreeMap<&'a Slot, &'a Arc<Pod>>;

pub fn kept_pods<'a>(job: &ActiveJob<'a>) -> Kept<'a> {
    if job.pods.outdated.is_empty() || !is_supervised(job, job.history.attempt) {
        return BTreeMap::new();
    }
    let is_open = |slot: &Slot| {
        job.state.placement.contains_key(slot)
            && !job.pods.current.contains_key(slot)
            && !job.pods.standby.contains_key(slot)
    };
    let kept = job.pods.outdated.iter().filter(|pod| can_stay(job, pod) && !job.is_victim(pod));
    kept.map(|pod| (&membership(pod).slot, *pod)).filter(|(slot, _)| is_open(slot)).collect()
}

/// Whether the supervisor is known to run nothing, and to wait.
pub fn is_ready_for_attempt(pod: &Pod) -> bool {
    let is_idle = |supervision: &Supervision| supervision.order == Order::Wait && supervision.log.is_some();
    supervision(pod).is_some_and(is_idle) || state(pod) == Some(State::Stopped)
}

pub enum Fate {
    /// It stays for now, and may need this instruction.
    Stays(Option<Action>),
    Goes,
}

/// What becomes of each outdated pod. One that leaves a group which stays is stopped in the same way as the rest, so that
/// all its workers get their SIGTERM at about the same moment.
pub fn fates<'a>(job: &ActiveJob<'a>, kept: &Kept) -> Vec<(&'a Arc<Pod>, Fate)> {
    let stop = LazyCell::new(|| stop(job));
    let fate = |pod: &Arc<Pod>| {
        let is_kept = kept.get(&membership(pod).slot).is_some_and(|kept| kept.uid == pod.uid);
        match reachable(job, pod).filter(|_| !kept.is_empty()) {
            Some(Supervision { order: Order::Run, log: Some(_), .. }) => {
                Fate::Stays(Some(tell(job.observed, pod, stop.clone())))
            }
            Some(_) if is_kept || !is_ready_for_attempt(pod) => Fate::Stays(None),
            // The crash may be the job's last, and a pod that is deleted takes its log with it.
            _ if job.has_unsettled_crash() && exit(pod).is_some() => let_exit(job.observed, pod),
            _ => Fate::Goes,
        }
    };
    job.pods.outdated.iter().map(|pod| (*pod, fate(pod))).collect()
}

fn stop(job: &ActiveJob) -> Instruction {
    let (restart, size) = (job.state.restart.as_ref(), count(job.state.placement.trainers(), "trainer"));
    let (cause, stop_at) = match restart.filter(|restart| restart.cause != RestartCause::Resize) {
        Some(restart) => (format!("Bellows is restarting the group, because {}", restart.message), None),
        None => {
            let stop_at = restart.map(|resize| resize.not_before.plus(STOP_NOTICE).timestamp_millis());
            (format!("Bellows is resizing the job to {size}"), stop_at)
        }
    };
    Instruction { order: Order::Stop, cause, stop_at, ..Instruction::default() }
}

/// A supervisor whose command has ended is told to exit, so that its pod can stay with its log.
pub fn let_exit(observed: &Observed, pod: &Arc<Pod>) -> Fate {
    // A pod with folders to store is stopped by the container that stores them.
    let can_exit = pod.deletion.is_none() && !observed.is_lost(pod) && membership(pod).storing.is_none();
    match supervision(pod).filter(|supervision| supervision.in_place && !pod.ended && can_exit) {
        Some(supervision) if supervision.order == Order::Exit => match observed.now.since(supervision.told) {
            waited if waited < ANSWER_PATIENCE => Fate::Stays(None),
            _ => Fate::Goes,
        },
        Some(supervision) if supervision.is_alive && (supervision.order == Order::Stop || exit(pod).is_some()) => {
            Fate::Stays(Some(tell(observed, pod, Instruction { order: Order::Exit, ..Instruction::default() })))
        }
        _ => Fate::Goes,
    }
}

fn tell(observed: &Observed, pod: &Arc<Pod>, instruction: Instruction) -> Action {
    let (attempt, time) = (membership(pod).attempt, observed.now.timestamp());
    let instruction = Instruction { attempt, time, in_place: true, ..instruction };
    Action::Instruct { pod: pod.clone(), size: membership(pod).size, instruction: instruction.into() }
}
