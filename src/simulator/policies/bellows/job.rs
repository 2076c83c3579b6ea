//! One job in the daemon's hands: its status, its target and its pods, taken from pass to pass by the lifecycle.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    log::Log,
    objects::{self, node_number, seconds, time},
    pods::Pods,
};
use crate::{
    autoscaler::Workload,
    lifecycle::{self, Admission, JobSettings, Observed, Participation, RoleRequirements, Watch},
    model::{Job, Node, Pod, Reason, Target, Time, Uid},
    simulator::world::{self, JobId, World},
    suspects::Suspects,
};

/// This only keeps a fault in the lifecycle from stopping the simulation.
const MOST_PASSES_AT_ONCE: usize = 32;

pub struct RunningJob {
    id: JobId,
    job: Job,
    requirements: RoleRequirements,
    pods: Pods,
    log: Log,
    target: Option<Target>,
    target_since: Time,
    watch: Option<Watch>,
    wake_at: Option<Time>,
    needs_pass: bool,
    /// The attempt whose processes the world was last told of.
    attempt: Option<u32>,
}

impl RunningJob {
    pub fn new(id: JobId, simulated: &world::Job) -> Self {
        let job = objects::job(id, simulated.spec);
        let roles =
            job.spec.all_roles().map(|role| (role.name.clone(), objects::requirements(simulated.spec, &role.name)));
        Self {
            id,
            requirements: RoleRequirements::new(&job, roles.collect()),
            job,
            pods: Pods::default(),
            log: Log::default(),
            target: None,
            target_since: Time::UNIX_EPOCH,
            watch: None,
            wake_at: None,
            needs_pass: true,
            attempt: None,
        }
    }

    pub fn pods(&self) -> &[Arc<Pod>] {
        &self.pods.observed
    }

    pub fn accepted_gpu_types(&mut self) -> &mut Vec<String> {
        &mut Arc::make_mut(&mut self.job.spec).gpus.types
    }

    /// Reads its log, if that `is_due` or a resize is waiting for it.
    pub fn observe(&mut self, world: &World, noise: &mut fastrand::Rng, is_due: bool) {
        let watch = self.watch.as_ref().filter(|watch| is_due || watch.is_eager);
        let has_read =
            watch.is_some_and(|watch| self.log.read(watch, &world.jobs[self.id], world.setup, world.now, noise));
        self.needs_pass |= is_due || has_read || self.wake_at.is_some_and(|due| due <= time(world.now));
    }

    pub fn next_event(&self, world: &World) -> Option<f64> {
        let job = &world.jobs[self.id];
        let checkpoint = job.training.run.and_then(|run| run.next_checkpoint);
        let checkpoint = checkpoint.filter(|_| self.job.status.reason == Reason::AwaitingCheckpoint);
        let events = [self.pods.next_event(&job.costs, &world.health), self.wake_at.map(seconds), checkpoint];
        events.into_iter().flatten().reduce(f64::min)
    }

    pub fn workload(&self, now: Time, settings: &JobSettings, nodes: &[Arc<Node>]) -> Option<Workload> {
        match self.with_observed(now, settings, nodes, |seen| lifecycle::participation(seen, Some(&self.requirements)))
        {
            Participation::Planned(workload) => Some(*workload),
            Participation::Out | Participation::Untouchable => None,
        }
    }

    pub fn take_target(&mut self, targets: &mut BTreeMap<Uid, Target>, now: Time) {
        let target = targets.remove(&self.job.key.uid);
        if target.as_ref().map(|new| &new.placement) != self.target.as_ref().map(|old| &old.placement) {
            self.target_since = now;
        }
        self.needs_pass |= target != self.target;
        self.target = target;
    }

    /// Gives it passes until one changes nothing. Returns whether its pods or its placement changed.
    pub fn update(&mut self, world: &mut World, settings: &JobSettings, nodes: &[Arc<Node>]) -> bool {
        let (now, mut has_changed) = (time(world.now), false);
        for _ in 0..MOST_PASSES_AT_ONCE {
            let have_pods_changed = self.pods.advance(world.now, &world.jobs[self.id].costs, &world.health);
            if have_pods_changed {
                self.tell(world);
            }
            has_changed |= have_pods_changed;
            if !std::mem::take(&mut self.needs_pass) && !have_pods_changed {
                break;
            }
            let pass = self.with_observed(now, settings, nodes, lifecycle::reconcile);
            let (before, status) = (&self.job.status, pass.status);
            world.jobs[self.id].resizes += u32::from(status.new_resize(before).is_some());
            self.needs_pass = (status.phase, &status.placement) != (before.phase, &before.placement)
                || (status.attempt, &status.restart) != (before.attempt, &before.restart);
            has_changed |= self.needs_pass;
            self.needs_pass |= status.reason == Reason::AwaitingCheckpoint && status.progress != before.progress;
            (self.job.status, self.watch, self.wake_at) = (status, pass.watch, pass.wake_at);
            pass.actions.into_iter().for_each(|action| self.pods.apply(action, &self.job, &self.requirements, now));
        }
        has_changed
    }

    /// Brings the world in line with the pods.
    fn tell(&mut self, world: &mut World) {
        let ((trainers, support), group) = (self.pods.holding(), self.pods.group());
        world.hold(self.id, trainers, support);
        let attempt = group.as_ref().map(|(attempt, _)| *attempt);
        if std::mem::replace(&mut self.attempt, attempt) != attempt {
            world.jobs[self.id].training.stop();
            group.iter().for_each(|(_, nodes)| world.start(self.id, nodes, 0.0));
        }
    }

    fn with_observed<T>(
        &self,
        now: Time,
        settings: &JobSettings,
        nodes: &[Arc<Node>],
        decide: impl FnOnce(Observed) -> T,
    ) -> T {
        let (job, pods, target) = (&self.job, self.pods(), self.target.as_ref());
        let find_node = |name: &str| nodes.get(node_number(name)).cloned();
        let mut lost_nodes = lifecycle::lost_nodes(pods, find_node, || nodes.to_vec(), settings.lost_node_timeout, now);
        let unreachable_nodes = lifecycle::take_unreachable(&mut lost_nodes, job, pods, target, find_node, now);
        decide(Observed {
            now,
            settings,
            job,
            pods,
            placeholders: &[],
            transfers: &[],
            pool: &[],
            ops_done: &BTreeSet::new(),
            is_halt_requested: false,
            lost_nodes: &lost_nodes,
            unreachable_nodes: &unreachable_nodes,
            suspects: &Suspects::default(),
            services: &self.pods.services,
            predecessor: None,
            dependencies: &[],
            target,
            target_since: self.target_since,
            admission: &Admission::Admitted,
            supervisor_refusal: None,
            create_error: None,
            warning: None,
            logs: &BTreeMap::new(),
            report: self.log.report.as_ref(),
        })
    }
}
