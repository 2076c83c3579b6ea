//! One pass over one job: observe, decide, store the status, act.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use parking_lot::Mutex;

use super::{Controller, burst::with_unstored_status, logs::Bookmark, now, review::AdmissionCheck};
use crate::{
    cluster::Error,
    lifecycle::{self, Action, Admission, CreateError, Observed, Predecessor, Reconciliation, Report, ResourceOp},
    model::{Exit, Job, NodeName, Phase, Pod, PoolClaim, Reason, RunState, Status, Target, Time, TimeExt, Uid},
    workqueue::Outcome,
};

/// Creating, running and scaling jobs get a pass this often. It costs no request unless there is something to do.
pub(super) const REQUEUE: Duration = Duration::from_secs(3);
/// A message whose numbers follow a busy cluster is rewritten no more often than this.
const REWORD_EVERY: Duration = Duration::from_secs(2);
const ASK_EVENTS_EVERY: Duration = Duration::from_secs(15);

/// What the daemon keeps about one job between passes.
#[derive(Default)]
pub(super) struct Updater {
    pub notes: Mutex<JobCache>,
    pub bookmark: Mutex<Bookmark>,
}

#[derive(Clone, Default)]
pub(super) struct JobCache {
    pub target: Option<Arc<Target>>,
    pub target_since: Time,
    pub review: Option<Arc<AdmissionCheck>>,
    pub refusal: Option<CreateError>,
    pub report: Option<Arc<Report>>,
    /// The status of its first start, until the cache has one.
    pub unstored: Option<Arc<Status>>,
    /// The job exists, but is not in the cache because it cannot be read.
    pub is_unreadable: bool,
    /// A creation failed in a way that leaves open whether it took effect.
    pub may_have_unseen_pods: bool,
    pub ops_done: BTreeSet<ResourceOp>,
    pub is_halt_requested: bool,
    warning: Option<Warning>,
    last_write: Time,
    first_pass: Option<Time>,
}

#[derive(Clone)]
struct Warning {
    pod: Uid,
    asked: Time,
    text: Option<String>,
}

/// The owned parts of an [`Observed`].
pub(super) struct View {
    pub now: Time,
    pub notes: JobCache,
    pods: Vec<Arc<Pod>>,
    placeholders: Vec<Arc<Pod>>,
    transfers: Vec<Arc<Pod>>,
    pool: Vec<PoolClaim>,
    lost_nodes: BTreeSet<NodeName>,
    logs: BTreeMap<Uid, Option<String>>,
    predecessor: Option<Predecessor>,
}

impl Controller {
    pub(super) fn view(&self, job: &Job, updater: &Updater, mut pods: Vec<Arc<Pod>>, now: Time) -> View {
        let lost_nodes = self.lost_nodes(&pods, now);
        let placeholders = pods.extract_if(.., |pod| pod.is_placeholder).collect();
        let transfers = pods.extract_if(.., |pod| pod.is_transfer()).collect();
        View {
            now,
            notes: updater.notes.lock().clone(),
            pods,
            placeholders,
            transfers,
            pool: Vec::new(),
            lost_nodes,
            logs: BTreeMap::new(),
            predecessor: self.predecessor(&job.key, now),
        }
    }

    pub(super) fn lost_nodes(&self, pods: &[Arc<Pod>], now: Time) -> BTreeSet<NodeName> {
        lifecycle::lost_nodes(pods, |name| self.cluster.caches.node(name), self.config.policy.lost_node_timeout, now)
    }

    pub(super) fn observe<'a>(&'a self, job: &'a Job, view: &'a View) -> Observed<'a> {
        let notes = &view.notes;
        let review = notes.review.as_ref().filter(|review| review.revision == job.spec.revision);
        Observed {
            now: view.now,
            policy: &self.config.policy,
            job,
            pods: &view.pods,
            placeholders: &view.placeholders,
            transfers: &view.transfers,
            pool: &view.pool,
            ops_done: &notes.ops_done,
            is_halt_requested: notes.is_halt_requested,
            report: notes.report.as_deref(),
            lost_nodes: &view.lost_nodes,
            has_service: self.cluster.caches.has_service(&job.key),
            predecessor: view.predecessor.as_ref(),
            target: notes.target.as_deref(),
            target_since: notes.target_since,
            admission: review.map_or(&Admission::Unknown, |review| &review.admission),
            refusal: notes.refusal.as_ref(),
            warning: notes.warning.as_ref().and_then(|warning| Some((&warning.pod, warning.text.as_deref()?))),
            logs: &view.logs,
        }
    }

    pub(super) async fn update(&self, stored: &Arc<Job>, version: u64) -> Result<Outcome, Error> {
        let updater = self.updater(&stored.key);
        if !lifecycle::is_unrecorded(stored) {
            updater.notes.lock().unstored = None;
        }
        if !lifecycle::is_provided(stored, &stored.status) {
            // Its pods may get another volume than they were tried with.
            updater.notes.lock().review = None;
        }
        let pool = self.pool_for(stored).await?;
        if AdmissionCheck::next_due(stored, &stored.status, &updater).is_some_and(|due| due <= now()) {
            self.review(stored, &updater).await?;
        }
        // A second try is not always refused: the first may have had to use a spare name.
        if updater.notes.lock().may_have_unseen_pods {
            self.cluster.reread_owned(&stored.key).await?;
            updater.notes.lock().may_have_unseen_pods = false;
        }
        let pods = self.cluster.caches.pods_of(&stored.key);
        let job = &*with_unstored_status(stored, &updater, &pods);
        let mut view = View { pool, ..self.view(job, &updater, pods, now()) };
        let mut step = lifecycle::step(self.observe(job, &view));
        if !step.logs_wanted.is_empty() {
            view.logs = join_all(step.logs_wanted.iter().map(|pod| self.log_of(pod))).await.into_iter().collect();
            step = lifecycle::step(self.observe(job, &view));
        }
        // The planner answers a new job in a moment, and a status before that would say nothing.
        let is_unplanned =
            step.status.reason == Reason::Queued && job.status == Status::default() && step.status.volume.is_none();
        let first_pass = *updater.notes.lock().first_pass.get_or_insert(view.now);
        if is_unplanned && view.notes.target.is_none() && view.now.since(first_pass) < REQUEUE {
            self.burst.note_arrival(view.now);
            return Ok(Outcome::Again(REQUEUE));
        }

        let mut reword_at = None;
        if !self.burst.defers(stored, &step, &updater, view.now) {
            reword_at = self.store_status(stored, version, &step.status, &updater, view.now).await?;
        } else if view.pods.iter().all(|pod| pod.node.is_none()) {
            step.actions.retain(|action| *action != Action::CreateService);
        }
        let read_in = step.watch.as_ref().and_then(|watch| self.ask_for_log(job, watch, &updater));
        let creates = step.actions.iter().any(|action| matches!(action, Action::CreatePod(_) | Action::CreateService));
        let prepares = step.actions.iter().any(|action| matches!(action, Action::CreateTransfer(_) | Action::Do(_)));
        if !creates && !prepares && updater.notes.lock().refusal.take().is_some() {
            self.signals.queue.add(&job.key);
        }
        if creates && self.review_before_creating(job, &updater).await? {
            return Ok(Outcome::Again(REQUEUE));
        }
        // A new plan may have given the room away while the status was being written. It has queued the job again.
        if creates && !updater.notes.lock().still_clears(view.notes.target.as_deref()) {
            return Ok(Outcome::Again(REQUEUE));
        }
        self.execute(job, version, &step.actions, &updater).await?;
        self.ask_why_slow(job, &step, &updater, view.now).await;

        let is_busy = step.status.phase.is_active()
            || step.status.stage.is_some()
            || prepares
            || view.pods.iter().any(|pod| !pod.ended)
            || view.pods.iter().chain(&view.transfers).chain(&view.placeholders).any(|pod| pod.awaits_removal());
        let timers = [
            is_busy.then(|| view.now.plus(REQUEUE)),
            step.wake_at,
            read_in.map(|wait| view.now.plus(wait)),
            reword_at,
            AdmissionCheck::next_due(job, &step.status, &updater),
        ];
        Ok(timers.into_iter().flatten().min().map_or(Outcome::Done, |due| Outcome::Again(due.since(now()))))
    }

    /// Writes the status if it changed. Returns when to come back for a mere rewording that was put off.
    async fn store_status(
        &self,
        job: &Job,
        version: u64,
        status: &Status,
        updater: &Updater,
        now: Time,
    ) -> Result<Option<Time>, Error> {
        if *status == job.status {
            return Ok(None);
        }
        let Status { message, conditions, regrow_after, .. } = job.status.clone();
        // Trainers start within moments of each other, and the last of them changes the phase.
        let trainers = if status.phase == Phase::Creating { job.status.trainers } else { status.trainers };
        let due = updater.notes.lock().last_write.plus(REWORD_EVERY);
        if now < due && (Status { message, conditions, regrow_after, trainers, ..status.clone() }) == job.status {
            return Ok(Some(due));
        }
        self.cluster.write_status(&job.key, version, status).await?;
        updater.notes.lock().last_write = now;
        self.cluster.client.metrics.note_status(&job.status, status);
        if status.inherited && status.completion_time.is_some() {
            self.hasten_sweep(&job.key);
        }
        tracing::debug!(job = %job.key, phase = ?status.phase, reason = ?status.reason, "{}", status.message);
        if let Some(notifier) = &self.notifier {
            lifecycle::news(job, status, now).inspect(|news| notifier.send(&job.key.uid, news));
        }
        for notice in lifecycle::events(job, status) {
            tracing::info!(job = %job.key, "{}: {}", notice.reason, crate::model::printable(&notice.message));
            self.events.send(&job.key, notice, now);
        }
        Ok(None)
    }

    async fn log_of(&self, pod: &Pod) -> (Uid, Option<String>) {
        let log = match pod.membership.as_ref().map(|member| (&member.state, &member.container)) {
            Some((RunState::Exited(Exit { container, .. }), _) | (_, container)) => {
                self.cluster.read_log(pod, container).await
            }
            None => None,
        };
        (pod.uid.clone(), log)
    }

    async fn ask_why_slow(&self, job: &Job, step: &Reconciliation, updater: &Updater, now: Time) {
        let Some(pod) = &step.slow_pod else { return };
        let is_due = updater.notes.lock().warning.as_ref().is_none_or(|last| now.since(last.asked) >= ASK_EVENTS_EVERY);
        if is_due {
            let text = self.cluster.latest_warning(pod).await;
            updater.notes.lock().warning = Some(Warning { pod: pod.uid.clone(), asked: now, text });
            self.signals.queue.add(&job.key);
        }
    }
}

impl JobCache {
    /// Whether pods may still be made as they could under an earlier target.
    fn still_clears(&self, earlier: Option<&Target>) -> bool {
        earlier.is_none_or(|earlier| {
            self.target.as_ref().is_some_and(|now| now.placement == earlier.placement && now.clear == earlier.clear)
        })
    }

    /// Keeps the job's room, but lets no pod be made until a new plan says so.
    pub fn withhold_clearance(&mut self) {
        if let Some(target) = self.target.as_mut().filter(|target| target.clear) {
            Arc::make_mut(target).clear = false;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Slot;

    #[test]
    fn a_new_plan_stops_the_pods_of_the_old_one_unless_only_its_words_differ() {
        let mut earlier = Target { clear: true, ..Target::default() };
        earlier.placement.insert(Slot::trainer(0), "n1".into());
        let clears =
            |now: Target| JobCache { target: Some(Arc::new(now)), ..JobCache::default() }.still_clears(Some(&earlier));
        assert!(clears(Target { message: "other words".into(), ..earlier.clone() }));
        assert!(!clears(Target { clear: false, ..earlier.clone() }));
        assert!(!clears(Target { clear: true, ..Target::default() }));
    }
}
