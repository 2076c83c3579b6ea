//! Runs the autoscaler whenever something changes, and hands each job its target.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    task::block_in_place,
    time::{Instant, sleep, timeout},
};

use super::{
    admission::AdmissionChecks, burst::Burst, collector::Collector, handles::Handles, loops::now, observe::Observation,
    supervisors::Supervisors, targets::Targets,
};
use crate::{
    autoscaler::{self, Memory, Plan, Snapshot, Workload, timers},
    devices::{self, Matcher},
    lifecycle::{self, Admission, Observed, Participation},
    model::{JobKey, Node, Pod, Time, TimeExt},
};

/// Cooldowns and delays run out without any object changing. The longer a plan takes, the less often that is looked for,
/// and not at all while a plan is known to last.
const TICK: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(5));
/// Changes come in bursts, and one plan serves a whole burst.
const PAUSE: Duration = Duration::from_millis(10);
/// Planning takes a twentieth of a core, as long as nobody waits longer than this for it.
const LONGEST_REST: Duration = Duration::from_millis(400);
/// While this many jobs are due a pass, a new target would only wait behind them, so the planner rests for longer.
const BACKLOG: usize = 64;
const LONGEST_REST_IN_BACKLOG: Duration = Duration::from_secs(10);
/// How long the first plan waits for jobs' dry runs while none is coming in.
const START_PATIENCE: Duration = Duration::from_secs(10);

pub struct Planner {
    handles: Arc<Handles>,
    targets: Arc<Targets>,
    checks: Arc<AdmissionChecks>,
    burst: Arc<Burst>,
    collector: Arc<Collector>,
    supervisors: Arc<Supervisors>,
    /// What the latest plan left for the next, and when it was made.
    latest: Mutex<(Memory, Option<Instant>)>,
    started: Notify,
    matcher: Mutex<Matcher>,
}

impl Planner {
    pub fn new(
        handles: Arc<Handles>,
        targets: Arc<Targets>,
        checks: Arc<AdmissionChecks>,
        burst: Arc<Burst>,
        collector: Arc<Collector>,
        supervisors: Arc<Supervisors>,
    ) -> Self {
        Self {
            handles,
            targets,
            checks,
            burst,
            collector,
            supervisors,
            latest: Mutex::default(),
            started: Notify::new(),
            matcher: Mutex::default(),
        }
    }

    pub async fn plan_for_ever(self: Arc<Self>) {
        self.await_admission_checks().await;
        self.started.notify_one();
        let (signals, mut is_quiet, mut next_look) = (&self.handles.signals, false, Time::UNIX_EPOCH);
        loop {
            is_quiet &= signals.replan_soon.notified().now_or_never().is_none();
            let started = Instant::now();
            let unchanged = block_in_place(|| self.plan(is_quiet));
            let took = started.elapsed();
            self.handles.cluster.client.metrics.note_plan(took);
            let tick = (took * 100).clamp(TICK.0, TICK.1);

            // A look ahead costs a plan, so one that has found a change is not repeated before that has come.
            let mut kept_for = Duration::ZERO;
            let is_worth_a_look = |(_, until): &(Plan, Time)| now() >= next_look && until.since(now()) > tick * 2;
            if let Some((plan, until)) = unchanged.filter(is_worth_a_look) {
                let settings = &self.handles.config.scaling;
                match block_in_place(|| timers::lasts(&plan, &self.snapshot_at(until, Vec::new()), settings)) {
                    true => kept_for = until.since(now()),
                    false => next_look = until,
                }
            }

            self.rest(took).await;
            let next_tick = async {
                let news = timeout(kept_for.saturating_sub(tick), signals.replan_soon.notified()).await;
                sleep(tick).await;
                news.is_err()
            };
            is_quiet = tokio::select! {
                () = signals.replan.notified() => false,
                is_quiet = next_tick => is_quiet,
            };
        }
    }

    async fn rest(&self, plan: Duration) {
        let longest = Instant::now() + (plan * 100).min(LONGEST_REST_IN_BACKLOG);
        sleep(rest_after(plan)).await;
        while self.handles.signals.queue.depth() > BACKLOG && Instant::now() < longest {
            sleep(PAUSE * 2).await;
        }
    }

    /// Until then, a snapshot would lack jobs.
    pub async fn started(&self) {
        self.started.notified().await;
    }

    pub fn memory(&self) -> Memory {
        self.latest.lock().0.clone()
    }

    pub fn last_plan(&self) -> Option<Instant> {
        self.latest.lock().1
    }

    /// Otherwise the first job to be checked could take capacity that the others hold or have waited for.
    async fn await_admission_checks(&self) {
        let (mut outstanding, mut last_change) = (usize::MAX, Instant::now());
        while outstanding > 0 && last_change.elapsed() < START_PATIENCE {
            sleep(PAUSE).await;
            let before = std::mem::replace(&mut outstanding, self.checks.outstanding());
            last_change = if outstanding < before { Instant::now() } else { last_change };
        }
    }

    /// If the cluster `is_quiet` and the plan is the same as the last, returns it with the time until which it may last.
    fn plan(&self, is_quiet: bool) -> Option<(Plan, Time)> {
        let (Handles { config, cluster, signals, .. }, snapshot) = (&*self.handles, self.snapshot(Vec::new()));
        let memory = self.memory();
        let plan = autoscaler::plan(&snapshot, &config.scaling, &memory);
        let mut is_unchanged = is_quiet && plan.memory == memory;
        for job in snapshot.jobs.iter().map(|job| &job.key) {
            let Some(target) = plan.targets.get(&job.uid) else { continue };
            if self.targets.issue(job, target, snapshot.now, || cluster.caches.job(job).is_some()) {
                signals.queue.add(job);
                is_unchanged = false;
            }
        }
        *self.targets.planned.lock() = snapshot.now;
        *self.latest.lock() = (plan.memory.clone(), Some(Instant::now()));
        is_unchanged.then(|| (plan, timers::horizon(&snapshot)))
    }

    /// As a plan sees them.
    pub fn nodes_and_pods(&self) -> (Vec<Arc<Node>>, Vec<Arc<Pod>>) {
        let caches = &self.handles.cluster.caches;
        let mut snapshot = Snapshot { nodes: caches.nodes(), pods: caches.pods(), ..Snapshot::default() };
        self.count_devices(&mut snapshot);
        (snapshot.nodes, snapshot.pods)
    }

    fn count_devices(&self, snapshot: &mut Snapshot) {
        let objects = self.handles.cluster.caches.devices();
        for job in devices::count_devices(snapshot, objects.as_ref(), &mut self.matcher.lock()) {
            self.targets.withhold_clearance(&job);
            self.handles.signals.replan.notify_one();
        }
    }

    /// With the `drafts` of jobs that might be submitted.
    pub fn snapshot(&self, drafts: Vec<Workload>) -> Snapshot {
        self.snapshot_at(now(), drafts)
    }

    fn snapshot_at(&self, now: Time, drafts: Vec<Workload>) -> Snapshot {
        let caches = &self.handles.cluster.caches;
        // Pods before jobs: a status is written before its pods, so no pod is newer than the status that explains it.
        let pods = caches.pods();
        let mut owned: HashMap<&JobKey, Vec<Arc<Pod>>> = HashMap::new();
        for (owner, pod) in pods.iter().filter_map(|pod| Some((pod.owner()?, pod))) {
            owned.entry(owner).or_default().push(pod.clone());
        }
        let mut snapshot = Snapshot {
            now,
            nodes: caches.nodes(),
            quotas: caches.quotas(),
            teams: caches.teams(),
            jobs: drafts,
            ..Snapshot::default()
        };
        for job in caches.jobs() {
            let pods = owned.remove(&job.key).unwrap_or_default();
            let (job, check) = (self.burst.with_unstored_status(&job, &pods), self.checks.get(&job));
            let observation = Observation::new(
                &self.handles,
                &job,
                self.supervisors.with_reports(&job.key, pods),
                self.targets.get(&job.key),
                now,
            );
            let admission = check.as_ref().map_or(&Admission::Unknown, |check| &check.admission);
            match lifecycle::participation(
                Observed { admission, ..observation.observed() },
                check.as_ref().and_then(|check| check.requirements.as_ref()),
            ) {
                Participation::Planned(workload) => snapshot.jobs.push(*workload),
                Participation::Out => self.targets.remove(&job.key),
                Participation::Untouchable => {
                    self.targets.withhold_clearance(&job.key);
                    snapshot.untouchable.insert(job.key.uid.clone());
                }
            }
        }
        let unreadable = owned.into_keys().filter(|job| self.collector.is_unreadable(job));
        snapshot.untouchable.extend(unreadable.map(|job| job.uid.clone()));
        snapshot.pods = pods;
        self.count_devices(&mut snapshot);
        snapshot
    }
}

/// However long a plan takes, the updaters get twice that to carry it out.
fn rest_after(plan: Duration) -> Duration {
    (plan * 19).clamp(PAUSE, LONGEST_REST).max(plan * 2)
}
