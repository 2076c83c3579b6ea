//! Runs the daemon's autoscaler and lifecycle on the simulation, and tells them only what a daemon could know.

mod job;
mod log;
mod objects;
mod pods;

use std::{collections::BTreeMap, time::Duration};

use job::RunningJob;
use objects::time;

use super::{Scheduler, fastest_free};
use crate::{
    autoscaler::{self, Memory, Settings, Snapshot, Workload},
    lifecycle::{JobSettings, StorageSettings},
    simulator::{
        gpus::TypeBaseline,
        outages::LOST_NODE_TIMEOUT,
        world::{JobId, World},
    },
};

/// A resize takes a few plans, even if its pods take no time. This only keeps a fault from stopping the simulation.
const MOST_PLANS_AT_ONCE: usize = 32;

pub struct Bellows {
    scaling: Settings,
    settings: JobSettings,
    memory: Memory,
    snapshot: Snapshot,
    jobs: BTreeMap<JobId, RunningJob>,
    noise: fastrand::Rng,
}

impl Bellows {
    /// What the simulator has no flag for is as in a daemon with its default flags.
    pub fn new(policy: autoscaler::Policy, world: &World) -> Self {
        let (setup, seconds) = (world.setup, Duration::from_secs);
        Self {
            scaling: Settings {
                policy,
                max_load: setup.max_load.clone(),
                regrow_delay: setup.regrow_delay,
                reserve_after: seconds(300),
                min_runtime: seconds(600),
                pauses_long_jobs: setup.pause_long_jobs,
                ..Settings::default()
            },
            settings: JobSettings {
                restart_limit: 5,
                restart_backoff: seconds(3),
                scale_cooldown: setup.scale_cooldown,
                lost_node_timeout: seconds(LOST_NODE_TIMEOUT),
                storage: StorageSettings { transfer_image: Some("bellows".into()), ..StorageSettings::default() },
                ..JobSettings::default()
            },
            memory: Memory::default(),
            snapshot: Snapshot { nodes: objects::nodes(world), teams: objects::teams(world), ..Snapshot::default() },
            jobs: BTreeMap::new(),
            noise: fastrand::Rng::with_seed(setup.seed),
        }
    }

    /// Plans and carries out until nothing more happens at this moment.
    fn settle(&mut self, world: &mut World, is_round: bool) {
        self.snapshot.now = time(world.now);
        self.jobs.retain(|id, _| world.jobs[*id].finished.is_none());
        let has_node_changed = objects::update_nodes(&mut self.snapshot.nodes, world);
        for job in self.jobs.values_mut() {
            job.observe(world, &mut self.noise, is_round || has_node_changed);
        }
        let needs_plan = self.update(world) || is_round || has_node_changed;
        for _ in (0..MOST_PLANS_AT_ONCE).take_while(|_| needs_plan) {
            self.plan(world);
            if !self.update(world) {
                break;
            }
        }
        world.place_services();
    }

    /// Returns whether any job's pods or placement changed.
    fn update(&mut self, world: &mut World) -> bool {
        let updates = self.jobs.values_mut().map(|job| job.update(world, &self.settings, &self.snapshot.nodes));
        updates.filter(|has_changed| *has_changed).count() > 0
    }

    fn plan(&mut self, world: &World) {
        let (snapshot, is_told) = (&mut self.snapshot, world.setup.type_baseline == Some(TypeBaseline::Oracle));
        let workload = |(id, job): (&JobId, &RunningJob)| {
            let true_speeds = is_told.then(|| world.jobs[*id].spec.gpu_speeds.clone().into());
            Some(Workload { true_speeds, ..job.workload(snapshot.now, &self.settings, &snapshot.nodes)? })
        };
        snapshot.jobs = self.jobs.iter().filter_map(workload).collect();
        let pods = self.jobs.values().flat_map(|job| job.pods().iter().cloned());
        snapshot.pods = pods.chain(objects::services(world, &snapshot.nodes)).collect();
        let mut plan = autoscaler::plan(snapshot, &self.scaling, &self.memory);
        self.jobs.values_mut().for_each(|job| job.take_target(&mut plan.targets, snapshot.now));
        self.memory = plan.memory;
    }
}

impl Scheduler for Bellows {
    fn decide(&mut self, world: &mut World) {
        for id in &world.active {
            self.jobs.entry(*id).or_insert_with(|| RunningJob::new(*id, &world.jobs[*id]));
        }
        if world.setup.type_baseline == Some(TypeBaseline::FastestFree) {
            let jobs = self.jobs.iter_mut().filter(|(id, _)| world.jobs[**id].finished.is_none());
            fastest_free::choose_types(world, jobs.map(|(id, job)| (*id, job.accepted_gpu_types())));
        }
        self.settle(world, true);
    }

    fn next_event(&self, world: &World) -> Option<f64> {
        self.jobs.values().filter_map(|job| job.next_event(world)).reduce(f64::min)
    }

    fn follow_up(&mut self, world: &mut World) {
        self.settle(world, false);
    }
}
