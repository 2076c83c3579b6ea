//! Runs the autoscaler whenever something changes, and hands each job its target.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use super::{
    admission::AdmissionChecks, burst::Burst, collector::Collector, handles::Handles, loops::now, observe::Observation,
    supervisors::Supervisors, targets::Targets,
};
use crate::{
    autoscaler::{self, Memory, Snapshot, Workload},
    devices::{self, Matcher},
    lifecycle::{self, Admission, Observed, Participation},
    model::{JobKey, Node, Pod},
};

/// Cooldowns and delays run out without any object changing. The longer a plan takes, the less often that is looked for.
const TICK: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(5));
/// Changes come in bursts, and one plan serves a whole burst.
const PAUSE: Duration = Duration::from_millis(10);
/// Planning takes a twentieth of a core, as long as nobody waits longer than this for it.
const LONGEST_REST: Duration = Duration::from_millis(400);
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
        loop {
            let started = Instant::now();
            tokio::task::block_in_place(|| self.plan());
            let took = started.elapsed();
            self.handles.cluster.client.metrics.note_plan(took);
            sleep(rest_after(took)).await;
            let _ = timeout((took * 100).clamp(TICK.0, TICK.1), self.handles.signals.replan.notified()).await;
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

    fn plan(&self) {
        let (Handles { config, cluster, signals, .. }, snapshot) = (&*self.handles, self.snapshot(Vec::new()));
        let mut plan = autoscaler::plan(&snapshot, &config.scaling, &self.memory());
        for job in snapshot.jobs.iter().map(|job| &job.key) {
            let Some(target) = plan.targets.remove(&job.uid) else { continue };
            if self.targets.issue(job, target, snapshot.now, || cluster.caches.job(job).is_some()) {
                signals.queue.add(job);
            }
        }
        *self.latest.lock() = (plan.memory, Some(Instant::now()));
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
        let caches = &self.handles.cluster.caches;
        // Pods before jobs: a status is written before its pods, so no pod is newer than the status that explains it.
        let (now, pods) = (now(), caches.pods());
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
