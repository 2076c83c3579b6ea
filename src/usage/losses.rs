//! Estimates the GPU time that interruptions cost a job: that until its trainers run again, and then, if its log tells,
//! that until it is back at the step where it was.

use std::sync::Arc;

use crate::model::{Amounts, Job, Loss, Phase, Pod, Rates, RestartCause, RunState, Status, Time, TimeExt, Usage};

/// What last interrupted the job, and the percentage of its trainers that this still keeps idle.
pub fn interruption(earlier: &Rates, job: &Job, status: &Status) -> (Option<Loss>, Option<u32>) {
    let restart = status.restart.as_ref().map(|restart| match restart.cause {
        RestartCause::NodeLost => Loss::BadNodes,
        RestartCause::Resize => Loss::Resizes,
        _ => Loss::Restarts,
    });
    let cause = restart.or(status.new_resize(&job.status).map(|_| Loss::Resizes));
    let is_under_way = (cause.is_some() || earlier.idle_percent.is_some()) && status.phase != Phase::Running;
    let (desired, running) = (status.trainers.desired.max(1), status.trainers.running);
    let idle = if job.spec.runtime.is_group { 100 } else { 100 * desired.saturating_sub(running) / desired };
    match status.phase.is_active() || status.phase == Phase::Pending {
        true => (cause.or(earlier.interrupted_by), is_under_way.then_some(idle)),
        false => (None, None),
    }
}

/// At the first reading of a new attempt: the time that its trainers have run, less that of the steps it has gained.
pub fn add_redone_work(usage: &mut Usage, job: &Job, status: &Status, pods: &[Arc<Pod>], now: Time) {
    let lost = || {
        let (old, new) = job.status.progress.as_ref().zip(status.progress.as_ref())?;
        let is_comparable = old.attempt != new.attempt && old.counter_length == new.counter_length;
        let speed = new.steps_per_second.or(old.steps_per_second).filter(|speed| *speed > 0.0 && is_comparable)?;
        let starts = pods.iter().filter_map(|pod| match pod.membership.as_ref()?.state {
            RunState::Running { since } => Some(since),
            _ => None,
        });
        let seconds = new.time.since(starts.max()?).as_secs_f64() - (new.step as f64 - old.step as f64) / speed;
        let gpus: f64 = usage.current.gpus.values().copied().map(f64::from).sum();
        let lost = (seconds * gpus).min(usage.total.gpu_seconds - usage.total.lost());
        usage.current.interrupted_by.filter(|_| lost > 0.0).map(|cause| (cause, lost))
    };
    let amounts = Amounts { lost_gpu_seconds: lost().into_iter().collect(), ..Amounts::default() };
    usage.add_on(now.date_naive(), &amounts);
}

/// A restart that is given back takes its share of the loss along.
pub fn blame_bad_nodes(usage: &mut Usage, before: &Status, status: &Status) {
    let given_back = status.node_history.restarts_given_back.saturating_sub(before.node_history.restarts_given_back);
    if given_back == 0 {
        return;
    }
    let share = f64::from(given_back) / f64::from(before.restarts.max(given_back).max(1));
    for (day, amounts) in usage.days.clone() {
        let moved = amounts.lost_to(Loss::Restarts) * share;
        let lost_gpu_seconds = [(Loss::Restarts, -moved), (Loss::BadNodes, moved)].into();
        usage.add_on(day, &Amounts { lost_gpu_seconds, ..Amounts::default() });
    }
}
