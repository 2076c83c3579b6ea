//! One pass over one job: observe, decide, store the status, act.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use dashmap::DashMap;
use futures::future::join_all;

use super::{
    accountant::Accountant,
    admission::{AdmissionCheck, AdmissionChecks},
    burst::Burst,
    dependents::Dependents,
    execute::{Executor, WriteResults},
    handles::Handles,
    log_saver::LogSaver,
    logs::LogReader,
    loops::{REQUEUE, now},
    notifier::Notifier,
    observe::Observation,
    status::{self, REWORD_EVERY},
    supervisors::Supervisors,
    targets::Targets,
    unready::is_on_unready_node,
};
use crate::{
    api,
    cluster::{Client, Error, logs, unwatched},
    lifecycle::{self, Action, ActionStage, Admission, Event, LONGEST_REST, Observed, ProgressReport, Reconciliation},
    model::{Exit, Job, JobKey, Pod, PoolClaim, RunState, Status, Time, TimeExt, Uid, Usage},
    workqueue::Outcome,
};

const ASK_EVENTS_EVERY: Duration = Duration::from_secs(15);
/// How long a new job goes without a status at most, while the planner has yet to look at it.
const FIRST_PLAN_PATIENCE: Duration = Duration::from_secs(15);

pub struct Updater {
    handles: Arc<Handles>,
    targets: Arc<Targets>,
    checks: Arc<AdmissionChecks>,
    burst: Arc<Burst>,
    logs: LogReader,
    supervisors: Arc<Supervisors>,
    notifier: Option<Notifier>,
    pub accountant: Arc<Accountant>,
    log_saver: LogSaver,
    dependents: Dependents,
    jobs: DashMap<JobKey, JobCache>,
}

/// What one pass leaves for the job's next. Whatever a restart needs is in the job's status.
#[derive(Default)]
struct JobCache {
    writes: WriteResults,
    /// The pod that was slow to start, when its events were read, and the kubelet's warning.
    warning: Option<(Uid, Time, Option<String>)>,
    last_write: Time,
    /// An earlier release's CRD drops it from the status, and it is then not written over and over.
    usage_written: Option<Arc<Usage>>,
    first_pass: Option<Time>,
}

/// What the dry run and the logs had said when a pass began.
struct Answers {
    check: Option<Arc<AdmissionCheck>>,
    report: Option<Arc<ProgressReport>>,
    services: BTreeSet<String>,
}

impl Updater {
    pub fn new(
        handles: Arc<Handles>,
        targets: Arc<Targets>,
        checks: Arc<AdmissionChecks>,
        burst: Arc<Burst>,
        logs: LogReader,
        supervisors: Arc<Supervisors>,
        notifier: Option<Notifier>,
    ) -> Self {
        let accountant = Arc::new(Accountant::new(handles.clone()));
        let (log_saver, dependents) = (LogSaver::new(handles.clone()), Dependents::new(handles.clone()));
        let jobs = DashMap::new();
        Self { handles, targets, checks, burst, logs, supervisors, notifier, accountant, log_saver, dependents, jobs }
    }

    /// The queue hands a job to one worker at a time, so the pass has the job's cache to itself.
    pub async fn update(&self, stored: &Arc<Job>, version: u64) -> Result<Outcome, Error> {
        let mut cache = self.jobs.remove(&stored.key).map(|(_, cache)| cache).unwrap_or_default();
        let outcome = self.pass(stored, version, &mut cache).await;
        self.jobs.insert(stored.key.clone(), cache);
        outcome
    }

    /// Returns whether the job was known.
    pub fn forget(&self, job: &JobKey) -> bool {
        self.targets.remove(job);
        self.checks.forget(job);
        self.burst.forget(job);
        self.logs.forget(job);
        self.supervisors.forget(job);
        self.log_saver.forget(job);
        self.dependents.forget(job);
        self.jobs.remove(job).is_some()
    }

    async fn pass(&self, stored: &Arc<Job>, version: u64, cache: &mut JobCache) -> Result<Outcome, Error> {
        let (handles, key) = (&*self.handles, &stored.key);

        // 1. Observe.
        let pool = volume_pool(handles, stored).await?;
        self.catch_up(stored, cache).await?;
        self.dependents.note(stored);
        if cache.first_pass.is_none() {
            self.dependents.wake(key);
        }
        let pods = self.supervisors.with_reports(key, handles.cluster.caches.pods_of(key));
        let job = &*self.burst.with_unstored_status(stored, &pods);
        let observation = Observation::new(handles, job, pods, self.targets.get(key), now());
        let observed = Observed { pool: &pool, ..observation.observed() };
        let mut services = handles.cluster.caches.service_names(key);
        services.extend(cache.writes.skipped_services.iter().cloned());
        let answers = Answers { check: self.checks.get(job), report: self.logs.report(key), services };

        // 2. Decide.
        let mut decided = self.decide(self.with_answers(observed, &answers, cache)).await;
        // The planner answers a new job in a moment, and a status before that would say nothing.
        let first_pass = *cache.first_pass.get_or_insert(observed.now);
        let patience = if *self.targets.planned.lock() <= first_pass { FIRST_PLAN_PATIENCE } else { REQUEUE };
        if decided.awaits_first_plan && observed.now.since(first_pass) < patience {
            self.burst.note_arrival(observed.now);
            return Ok(Outcome::Again(REQUEUE));
        }
        let is_busy = is_busy(observed, &decided);
        let can_rest = is_busy && self.can_rest(&observation, &decided, &answers, cache);

        // 3. Store the status, unless a burst or a mere rewording lets that wait.
        let mut reword_at = None;
        let deferred_until = self.burst.defers(stored, &decided, observed.now);
        if deferred_until.is_some() {
            let is_unbound = observed.pods.iter().all(|pod| pod.node.is_none());
            decided.actions.retain(|action| !(is_unbound && matches!(action, Action::CreateService(_))));
        } else {
            reword_at = self.store(stored, version, observed, &mut decided.status, cache).await?;
        }
        // The jobs that are to start after it must first see how it ended.
        let is_awaited = decided.status.completion_time.is_some() && self.dependents.wake(key);
        let outlives_ttl = is_awaited && decided.actions.extract_if(.., |each| *each == Action::DeleteJob).count() > 0;

        // 4. Act.
        let read_in = decided.watch.as_ref().and_then(|watch| self.logs.ask(job, watch, decided.awaits_checkpoint));
        let next_report = self.supervisors.ask(key, observed.pods, &decided.reports_wanted, observed.now);
        if !self.act(observed, version, &decided.actions, &mut cache.writes).await? {
            return Ok(Outcome::Again(REQUEUE));
        }
        if let Some(pod) = &decided.slow_pod
            && cache.warning.as_ref().is_none_or(|(_, asked, _)| observed.now.since(*asked) >= ASK_EVENTS_EVERY)
        {
            cache.warning =
                Some((pod.uid.clone(), observed.now, logs::latest_warning(&handles.cluster.client, pod).await));
            handles.signals.queue.add(key);
        }

        // 5. Say when the job is next due.
        let pause = if can_rest && decided.actions.is_empty() { LONGEST_REST } else { REQUEUE };
        let timers = [
            is_busy.then(|| observed.now.plus(pause)),
            outlives_ttl.then(|| observed.now.plus(REQUEUE)),
            deferred_until,
            decided.wake_at,
            read_in.map(|wait| observed.now.plus(wait)),
            next_report,
            reword_at,
            self.checks.next_due(job, &decided.status),
        ];
        Ok(timers.into_iter().flatten().min().map_or(Outcome::Done, |due| Outcome::Again(due.since(now()))))
    }

    /// Adds the job's usage to `status`, and stores that if it is news. Returns until when a mere rewording waits.
    async fn store(
        &self,
        stored: &Job,
        version: u64,
        observed: Observed<'_>,
        status: &mut Status,
        cache: &mut JobCache,
    ) -> Result<Option<Time>, Error> {
        let (handles, is_changed) = (&*self.handles, *status != stored.status);
        status.usage = self.accountant.count(observed, status);
        let is_news = is_changed || ![&stored.status.usage, &cache.usage_written].contains(&&status.usage);
        let due = cache.last_write.plus(REWORD_EVERY);
        // Whoever waits for a job's end may read its usage at once.
        let may_wait = is_news && observed.now < due && status.completion_time.is_none();
        let reword_at = (may_wait && status::is_rewording(&stored.status, status)).then_some(due);
        if is_news && reword_at.is_none() {
            status::store(handles, self.notifier.as_ref(), stored, version, status, observed.now).await?;
            (cache.last_write, cache.usage_written) = (observed.now, status.usage.clone());
            if status.restarts > stored.status.restarts && !status.node_history.avoided.is_empty() {
                // The target may still lead to the node that the job has just begun to avoid.
                self.targets.withhold_clearance(&stored.key);
                handles.signals.replan.notify_one();
            }
        }
        self.accountant.keep(stored, status);
        Ok(reword_at)
    }

    /// Renews whatever is known of the job that may have gone stale.
    async fn catch_up(&self, stored: &Job, cache: &mut JobCache) -> Result<(), Error> {
        if !lifecycle::is_unrecorded(stored) {
            self.burst.forget(&stored.key);
        }
        if !lifecycle::has_inputs(stored, &stored.status) {
            // Its pods may get another volume than they were tried with.
            self.checks.forget(&stored.key);
        }
        if self.checks.next_due(stored, &stored.status).is_some_and(|due| due <= now()) {
            self.checks.refresh(stored).await?;
        }
        // A second try is not always refused: the first may have had to use a spare name.
        if cache.writes.may_have_unseen_pods {
            self.handles.cluster.reread_owned(&stored.key).await?;
            cache.writes.may_have_unseen_pods = false;
        }
        Ok(())
    }

    /// Adds what only the updater knows.
    fn with_answers<'a>(&self, observed: Observed<'a>, answers: &'a Answers, cache: &'a JobCache) -> Observed<'a> {
        let (extensions, key) = (&self.handles.extensions, &observed.job.key);
        let Answers { check, report, services } = answers;
        Observed {
            services,
            is_halt_requested: extensions.iter().any(|extension| extension.requests_halt(key)),
            ops_done: &cache.writes.ops_done,
            admission: check.as_ref().map_or(&Admission::Unknown, |check| &check.admission),
            supervisor_refusal: check.as_ref().and_then(|check| check.supervisor_refusal.as_deref()),
            create_error: cache.writes.create_error.as_ref(),
            warning: cache.warning.as_ref().and_then(|(pod, _, text)| Some((pod, text.as_deref()?))),
            report: report.as_deref(),
            ..observed
        }
    }

    /// Whether the same would be decided until a change queues the job. None does when a node or the volume pool recovers.
    fn can_rest(&self, seen: &Observation, decided: &Reconciliation, answers: &Answers, cache: &JobCache) -> bool {
        let Observed { job, pods, transfers, placeholders, now, .. } = seen.observed();
        let mut pods = pods.iter().chain(transfers).chain(placeholders);
        let lasts = |later: Observation| decided.lasts_until(self.with_answers(later.observed(), answers, cache));
        decided.actions.iter().all(|action| matches!(action, Action::CreateService(_)))
            && !lifecycle::lacks_volume(job)
            && !pods.any(|pod| is_on_unready_node(&self.handles.cluster.caches, pod))
            && lasts(seen.at(now.plus(LONGEST_REST)))
    }

    /// Decides a second time if the logs of failed pods, or the job's last step, would improve the decision.
    async fn decide(&self, observed: Observed<'_>) -> Reconciliation {
        let (cluster, decided) = (&self.handles.cluster, lifecycle::reconcile(observed));
        let last_report = match &decided.last_watch {
            Some(watch) => self.logs.read_last(observed.job, watch).await,
            None => None,
        };
        if decided.logs_wanted.is_empty() && last_report.is_none() {
            return decided;
        }
        let observed = Observed { report: last_report.as_deref().or(observed.report), ..observed };
        let logs = join_all(decided.logs_wanted.iter().map(|pod| log_of(&cluster.client, pod))).await;
        lifecycle::reconcile(Observed { logs: &BTreeMap::from_iter(logs), ..observed })
    }

    /// Returns false if the actions must wait for a new plan.
    async fn act(
        &self,
        Observed { job, pods, target, .. }: Observed<'_>,
        version: u64,
        actions: &[Action],
        results: &mut WriteResults,
    ) -> Result<bool, Error> {
        self.log_saver.save_before(job, pods, actions).await;
        let reaches = |stage| actions.last().is_some_and(|last| last.stage() >= stage);
        if !reaches(ActionStage::Prepare) && results.create_error.take().is_some() {
            self.handles.signals.queue.add(&job.key);
        }
        // A new plan may have given the capacity away while the status was being written. It has queued the job again.
        if reaches(ActionStage::CreateNetwork)
            && (self.checks.refresh_before_creating(job).await?
                || target.is_some_and(|target| !self.targets.still_clears(&job.key, target)))
        {
            return Ok(false);
        }
        let check = self.checks.get(job);
        let requirements = check.as_ref().and_then(|check| check.requirements.as_ref());
        Executor { handles: &self.handles, job, version, requirements, target }
            .execute(actions, results)
            .await
            .map(|()| true)
    }
}

fn is_busy(Observed { pods, transfers, placeholders, .. }: Observed, decided: &Reconciliation) -> bool {
    decided.status.phase.is_active()
        || decided.status.stage.is_some()
        || decided.actions.iter().any(|action| action.stage() == ActionStage::Prepare)
        || pods.iter().any(|pod| !pod.ended)
        || pods.iter().chain(transfers).chain(placeholders).any(|pod| pod.awaits_removal())
}

async fn log_of(client: &Client, pod: &Pod) -> (Uid, Option<String>) {
    let log = match pod.membership.as_ref().map(|member| (&member.state, &member.container)) {
        Some((RunState::Exited(Exit { container, .. }), _) | (_, container)) => {
            logs::read_log(client, pod, container).await
        }
        None => None,
    };
    (pod.uid.clone(), log)
}

/// The pool's claims that the job's namespace has, if it needs a volume. The file is read each time, so it may be edited.
async fn volume_pool(handles: &Handles, job: &Job) -> Result<Vec<PoolClaim>, Error> {
    let Some(file) = handles.config.volume_pool.as_ref().filter(|_| lifecycle::lacks_volume(job)) else {
        return Ok(Vec::new());
    };
    let listed = std::fs::read(file).map_err(|error| error.to_string()).and_then(|bytes| api::read_pool(&bytes));
    let listed = listed.unwrap_or_else(|why| {
        tracing::warn!(file = %file.display(), why, "the volume pool cannot be read");
        let message = "the daemon's volume pool cannot be read, so the job does without; its log says why".into();
        handles.events.send(&job.key, Event { is_warning: true, reason: "PoolUnreadable".into(), message }, now());
        Vec::new()
    });
    let mut present = Vec::new();
    for claim in listed {
        if unwatched::has_claim(&handles.cluster.client, &job.key.namespace, &claim.name).await? {
            present.push(claim);
        }
    }
    Ok(present)
}
