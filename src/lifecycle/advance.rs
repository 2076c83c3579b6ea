//! Takes a job that may still train to its next state.
//!
//! Other modules decide, each from an [`ActiveJob`] that it can only read. This file asks them in order, and applies
//! what they return.

use std::sync::Arc;

use super::{
    ActiveJob, Admission, Ending, Observed, Stop, Timing, deadline, dependencies, ending,
    failure::{
        self,
        bad_nodes::{self, Training},
    },
    progress,
    resize::{self, Regroup},
    status, storage, success, supervision,
    supervisor::{self, Fallback},
};
use crate::model::{Active, Finished, History, JobState, Outcome, Phase, Pod, Reason, Restart, RestartCause, Slot};

pub struct Advanced {
    pub state: JobState,
    pub history: History,
    /// Why the job is pending, if it waits for its volume, its inputs or other jobs.
    pub held_up_by: Option<(Reason, String)>,
    pub logs_wanted: Vec<Arc<Pod>>,
}

pub fn advance(observed: &Observed, timing: &Timing, state: JobState, mut history: History) -> Advanced {
    bad_nodes::note_reported(observed, &mut history.node_history);
    let Some(active) = state.active().cloned() else {
        return Advanced { state, history, held_up_by: None, logs_wanted: Vec::new() };
    };
    let mut next = Transition { observed, timing, active, history, logs_wanted: Vec::new() };
    let (state, held_up_by) = match next.run() {
        Ok(()) => (JobState::Active(next.active.into()), None),
        Err(Stop::End(ending)) => (next.end(ending), None),
        Err(Stop::Suspend) => {
            next.outdate_pods();
            next.history.start_time = None;
            (JobState::Suspended, None)
        }
        Err(Stop::Await(reason, message)) => {
            next.outdate_pods();
            (JobState::Active(Box::default()), Some((reason, message)))
        }
    };
    Advanced { state, history: next.history, held_up_by, logs_wanted: next.logs_wanted }
}

struct Transition<'a> {
    observed: &'a Observed<'a>,
    timing: &'a Timing<'a>,
    active: Active,
    history: History,
    logs_wanted: Vec<Arc<Pod>>,
}

impl Transition<'_> {
    fn run(&mut self) -> Result<(), Stop> {
        let observed = self.observed;

        // 1. Record what its pods have done. That may end it, even if it is about to be suspended.
        self.record_progress();
        self.history.succeeded_dependencies.extend(dependencies::succeeded(observed));
        ending::check_predecessor(observed, &self.history)?;
        self.record_finished_pods()?;
        ending::check_halt(observed)?;
        dependencies::check_failed(observed)?;
        storage::check_scratch_fetch(&self.job())?;
        self.do_without_supervisors();
        self.answer_failures()?;
        self.review_nodes(Training::GoesOn);

        // 2. See that it may run.
        if observed.job.spec.suspend {
            return Err(Stop::Suspend);
        }
        self.history.start_time = Some(deadline::start_time(observed, &self.active, &self.history));
        deadline::check(observed, &self.history)?;
        dependencies::check_succeeded(observed)?;
        supervisor::check_required(observed, &self.active)?;
        storage::check_code(observed, &self.active)?;
        let (volume, is_ready) = storage::prepare_volume(observed, &self.active, &self.history);
        self.history.volume = volume;
        is_ready?;

        // 3. Adopt an edit of its spec, and then its target.
        self.adopt_edit();
        self.active.backoff = failure::backoff_after_refusals(&self.job());
        let is_resized = self.adopt_target();
        if let Some(Regroup { attempt, message }) = resize::regroup(&self.job()) {
            self.begin_attempt(attempt);
            self.restart_at_once(RestartCause::Resize, message);
        }

        // 4. See how far that has come.
        if failure::is_restart_over(&self.job()) {
            self.active.restart = None;
        }
        self.active.phase = status::phase(&self.job(), is_resized);
        if self.active.phase == Phase::Running {
            self.history.first_run_time.get_or_insert(observed.now);
        }
        self.history.volume = storage::record_ops(observed, Some(&self.active), self.history.volume.take());
        Ok(())
    }

    fn job(&self) -> ActiveJob<'_> {
        ActiveJob::new(self.observed, self.timing, &self.active, &self.history)
    }

    fn record_progress(&mut self) {
        let history = &mut self.history;
        if self.observed.job.spec.progress.disabled {
            (history.progress, history.saves_work) = (None, None);
        } else if let Some(report) = self.observed.report {
            history.saves_work = progress::saves_work(report, history);
            let metrics = progress::metrics(&self.observed.job.spec, report, &history.metrics);
            if metrics != history.metrics {
                let is_wanted = |name: &str| self.observed.job.spec.progress.wants_metric(name);
                history.metric_history = history.metric_history.with(&metrics, self.observed.now).only(is_wanted);
                history.metrics = metrics;
            }
            if let Some((progress, lost_steps)) =
                progress::read(report, history, &self.observed.job.spec, self.observed.now)
            {
                history.progress = Some(progress);
                history
                    .resizes
                    .last_mut()
                    .into_iter()
                    .for_each(|last| last.lost_steps = last.lost_steps.or(lost_steps));
            }
        }
    }

    fn record_finished_pods(&mut self) -> Result<(), Ending> {
        let job = self.job();
        let (slots, success) = success::finished(&job);
        self.history.supervisor.group_formed = supervisor::group_formed(&job, success.as_ref());
        for slot in slots {
            // A group keeps its slots, because a failure of the rest would bring all of it back.
            if !self.observed.job.spec.is_ranked(&slot) {
                self.active.placement.remove(&slot);
            }
            self.history.completed.insert(slot);
        }
        let Some(success) = success else { return Ok(()) };
        self.review_nodes(Training::HasSucceeded);
        Err(success)
    }

    fn review_nodes(&mut self, training: Training) {
        if !self.history.node_history.is_empty() {
            let (node_history, given_back) = bad_nodes::review(&self.job(), training);
            self.history.node_history = node_history;
            self.history.restarts -= given_back;
        }
    }

    fn do_without_supervisors(&mut self) {
        let job = self.job();
        let Fallback { unavailable, restart } = supervisor::fall_back(&job);
        let cannot_rerun = job.pods.current.values().any(|pod| supervisor::failed_to_rerun(pod));
        let is_unsupervised = job.pods.trainers().any(|pod| supervision(pod).is_none());
        self.history.supervisor.replaces_pods |= cannot_rerun;
        if unavailable.is_some() && is_unsupervised {
            // What supervisors saw says nothing of a group that has none.
            self.history.supervisor.group_formed = None;
        }
        self.history.supervisor.unavailable = unavailable;
        if let Some(message) = restart {
            self.outdate_pods();
            self.restart_at_once(RestartCause::Interruption, message);
        }
    }

    fn answer_failures(&mut self) -> Result<(), Ending> {
        let job = self.job();
        let (response, in_place) = (failure::respond(&job), failure::check_restarts_in_place(&job));
        self.active.backoff = failure::backoff_from_faulty_nodes(&job);
        self.logs_wanted = response.logs_wanted;
        if response.is_stable {
            self.history.interruptions = 0;
        }
        if response.is_new_attempt {
            self.begin_attempt(self.job().next_attempt());
        }
        self.record_restart(response.restart);
        if let Some((restart, gpus)) =
            failure::move_to_larger_gpus(&self.job()).map(|(restart, gpus)| (restart, gpus.cloned()))
        {
            gpus.iter().for_each(|gpus| self.history.too_small_gpus.add(gpus));
            self.record_restart(Some(restart));
        }
        self.record_restart(failure::settle_crash(&self.job())?);
        in_place
    }

    /// Replaces the restart that is under way, and counts the new one.
    fn record_restart(&mut self, restart: Option<Restart>) {
        let (Some(mut restart), history) = (restart, &mut self.history) else { return };
        match restart.cause {
            RestartCause::Failure => {
                history.restarts += 1;
                if let Some(crash) = restart.failure.as_mut().and_then(|failure| failure.origin.take()) {
                    bad_nodes::record_crash(&mut history.node_history, crash);
                }
                let earlier = std::mem::replace(&mut history.last_failure, restart.failure.take());
                // The fault may lie in the pod, as when its container has lost its GPUs.
                let culprit = history.last_failure.as_ref().map(|failure| &failure.pod_uid);
                let twice = earlier.map(|failure| failure.pod_uid).filter(|pod| Some(pod) == culprit);
                history.supervisor.suspect_pod = twice.unwrap_or_default();
            }
            RestartCause::Interruption | RestartCause::NodeLost => {
                history.interruptions = history.interruptions.saturating_add(1);
            }
            RestartCause::Crash | RestartCause::Resize | RestartCause::Edit | RestartCause::Unknown(_) => {}
        }
        self.active.restart = Some(restart);
    }

    fn adopt_edit(&mut self) {
        let (observed, history) = (self.observed, &mut self.history);
        let is_valid = observed.problem().is_none() && *observed.admission == Admission::Admitted;
        if history.revision == observed.job.spec.revision || !is_valid {
            return;
        }
        history.revision = observed.job.spec.revision.clone();
        history.completed.retain(Slot::is_trainer);
        // Another program goes at another speed.
        (history.progress, history.saves_work) = (None, None);
        (history.supervisor, history.too_small_gpus) = Default::default();
        bad_nodes::forget_unconfirmed(&mut history.node_history);
        self.active.backoff = None;
        if !self.active.placement.is_empty() {
            self.outdate_pods();
            self.restart_at_once(RestartCause::Edit, "its spec was edited".into());
        }
    }

    /// Returns whether a job that had trainers was resized.
    fn adopt_target(&mut self) -> bool {
        let job = self.job();
        let Some(target) = job.target else { return false };
        let change = resize::adopt(&job, target);
        let placed_on = change.as_ref().filter(|change| !change.placement.is_empty()).map(|_| target.placed_on.clone());
        self.active.regrow_after = target.regrow_after;
        let Some(change) = change else { return false };
        let admitted = self.active.admission_time.unwrap_or(self.observed.now);
        self.active.admission_time = (!change.placement.is_empty()).then_some(admitted);
        self.active.placement = change.placement;
        self.history.resizes = change.resizes;
        placed_on.into_iter().for_each(|placed_on| self.history.placed_on = placed_on);
        self.history.inherited = false;
        change.is_resize
    }

    fn outdate_pods(&mut self) {
        if !self.active.placement.is_empty() {
            self.begin_attempt(self.job().next_attempt());
        }
    }

    fn begin_attempt(&mut self, attempt: u32) {
        let spec = &self.observed.job.spec;
        let stays_done =
            |slot: &Slot| !spec.restarts_with_trainers(slot) || (slot.is_trainer() && !spec.runtime.is_group);
        self.history.completed.retain(stays_done);
        self.history.attempt = attempt;
    }

    /// A restart that is already under way covers this one too.
    fn restart_at_once(&mut self, cause: RestartCause, message: String) {
        self.active.restart.get_or_insert(Restart { cause, message, not_before: self.observed.now, failure: None });
    }

    fn end(&mut self, Ending { phase, reason, message, failure, fetch_error }: Ending) -> JobState {
        let (observed, history) = (self.observed, &mut self.history);
        history.last_failure = failure.map(|failure| *failure).or(history.last_failure.take());
        if let Some(progress) = &mut history.progress {
            progress.seconds_left = None;
            progress.percent = progress.percent.map(|percent| if phase == Phase::Succeeded { 100 } else { percent });
        }
        let error_code = fetch_error.or(observed.job.status.error_code);
        let result = Outcome { phase, reason, message, error_code, time: observed.now };
        match storage::has_outputs(observed, history) {
            true => JobState::Storing(result),
            false => JobState::Finished(Finished { result, training: None, failed_to_fetch: fetch_error.is_some() }),
        }
    }
}
