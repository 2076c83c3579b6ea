//! One pass over one job.

use std::sync::Arc;

use super::{
    Action, ActiveJob, Admission, Observed, ReportWanted, Timing, Watch,
    advance::{Advanced, advance},
    deadline::time_limits,
    pods, release, status, storage, supervisor, watch,
};
use crate::model::{History, JobState, Phase, Pod, Status, Time, TimeExt};

#[derive(Debug, Default)]
pub struct Reconciliation {
    pub status: Status,
    pub actions: Vec<Action>,
    /// When a timer runs out, and the job needs another pass even if nothing else happens.
    pub wake_at: Option<Time>,
    /// A pod that is slow to start without saying why. Its events might.
    pub slow_pod: Option<Arc<Pod>>,
    /// Failed pods whose logs would improve this pass. Read them and reconcile again.
    pub logs_wanted: Vec<Arc<Pod>>,
    pub watch: Option<Watch>,
    /// A resize waits for the checkpoint that those logs will tell of.
    pub awaits_checkpoint: bool,
    /// The training ends in this pass, and these logs have its last step. Read them and reconcile again.
    pub last_watch: Option<Watch>,
    pub reports_wanted: Vec<ReportWanted>,
    /// The job is new, and its status could only say that it has no target yet.
    pub awaits_first_plan: bool,
}

pub fn reconcile(observed: Observed) -> Reconciliation {
    if observed.job.deleting {
        return release_all(&observed);
    }

    // 1. Read the stored status, and see whether the autoscaler's target has to wait.
    let (state, mut history) = (JobState::read(&observed.job.status), History::read(&observed.job.status));
    let timing = &Timing::new(&observed, &state, &history);
    history.volume = storage::record_ops(&observed, state.active(), history.volume);

    // 2. Advance a job that may still train: record its work, answer failures, and resize it.
    let Advanced { mut state, mut history, held_up_by, logs_wanted } = advance(&observed, timing, state, history);

    // 3. Store its outputs. A job that has any finishes only after that.
    history.volume = storage::record_scratch(&observed, &state, &history);
    if let Some(stored) = storage::store_outputs(&observed, &state, &history) {
        (state, history.volume) = stored;
    }

    // 4. List the writes that bring its pods and other objects in line with the new state.
    let (observed, state, history) = (&observed, &state, &history);
    let active = state.active().map(|active| ActiveJob::new(observed, timing, active, history));
    let active = active.as_ref();
    let own = active.map_or_else(|| pods::clean_up(observed, state, history), pods::keep_up);
    let mut actions = pods::placeholder_actions(observed, active);
    actions.extend(storage::transfer_actions(observed, state, history));
    actions.extend(storage::claim_op(observed, state, history).map(Action::Do));
    actions.extend(storage::spare_unstored(observed, state, history, own));
    actions.sort_by_key(Action::stage);

    // 5. Write the status, and say what the next pass needs.
    Reconciliation {
        status: status::write(observed, state, history, active, held_up_by),
        actions,
        wake_at: wake_at(observed, timing, state, history),
        slow_pod: status::slow_pod(observed, active),
        logs_wanted,
        watch: active.and_then(watch::watch),
        awaits_checkpoint: timing.checkpoint_due.is_some(),
        last_watch: watch::last_watch(observed, state),
        reports_wanted: active.map(supervisor::reports_wanted).unwrap_or_default(),
        awaits_first_plan: awaits_first_plan(observed, state),
    }
}

/// Whether a deleted job's pods go with it is the choice of whoever deleted it.
fn release_all(observed: &Observed) -> Reconciliation {
    let pods = observed.pods.iter().chain(observed.transfers).chain(observed.placeholders);
    let actions = pods.flat_map(|pod| release(pod, observed.lost_nodes, observed.now)).collect();
    Reconciliation { status: observed.job.status.clone(), actions, ..Reconciliation::default() }
}

fn awaits_first_plan(observed: &Observed, state: &JobState) -> bool {
    let is_held_up = observed.storage().is_some()
        || !observed.dependencies.is_empty()
        || observed.handover_wait().is_some()
        || matches!(observed.admission, Admission::Refused(..));
    observed.target.is_none()
        && state.phase() == Phase::Pending
        && !is_held_up
        && observed.job.status == Status::default()
}

fn wake_at(observed: &Observed, timing: &Timing, state: &JobState, history: &History) -> Option<Time> {
    let spec = &observed.job.spec;
    let limit = time_limits(spec, history).map(|limit| limit.due).min();
    let timers = match state {
        JobState::Active(active) => {
            let restart = active.restart.as_ref().map(|restart| restart.not_before);
            vec![limit, restart, timing.growth_due, timing.checkpoint_due]
        }
        JobState::Suspended => vec![limit, timing.growth_due, timing.checkpoint_due],
        JobState::Storing(_) => Vec::new(),
        JobState::Finished(finished) => vec![spec.time_to_live.map(|ttl| finished.result.time.plus(ttl))],
    };
    timers.into_iter().flatten().filter(|time| *time > observed.now).min()
}
