//! A read-only view into the controller, for the metrics and the dashboard.

use std::{
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use super::{Controller, burst::with_unstored_status, now};
use crate::{
    autoscaler,
    edge::{EdgeKind, EdgeObject},
    model::{Job, Load, Node, Pod, Team, Time},
};

/// It shows nothing until this daemon leads and its caches have synced.
#[derive(Clone, Default)]
pub struct StateReader(Arc<OnceLock<Handle>>);

pub struct Handle(pub(super) Weak<Controller>);

pub struct Overview {
    pub now: Time,
    pub loads: Vec<Load>,
    pub jobs: Vec<Arc<Job>>,
    pub edge_jobs: Vec<Arc<EdgeObject>>,
    pub nodes: Vec<Arc<Node>>,
    pub pods: Vec<Arc<Pod>>,
    pub teams: Vec<Arc<Team>>,
    pub queue_depth: usize,
}

impl StateReader {
    pub fn open_on(&self, controller: Handle) {
        self.0.get_or_init(|| controller);
    }

    fn controller(&self) -> Option<Arc<Controller>> {
        self.0.get()?.0.upgrade()
    }

    pub fn is_open(&self) -> bool {
        self.controller().is_some()
    }

    /// The time since the latest plan, once there has been one.
    pub fn planner_silence(&self) -> Option<Duration> {
        self.controller()?.last_plan.lock().map(|at| at.elapsed())
    }

    pub fn overview(&self) -> Option<Overview> {
        let controller = self.controller()?;
        let caches = &controller.cluster.caches;
        let (nodes, pods) = (caches.nodes(), caches.pods());
        let in_effect = |job: Arc<Job>| match controller.updaters.get(&job.key) {
            Some(updater) => with_unstored_status(&job, &updater, &[]),
            None => job,
        };
        Some(Overview {
            now: now(),
            loads: autoscaler::loads(&nodes, &pods, &controller.config.scaling.max_load),
            jobs: caches.jobs().into_iter().map(in_effect).collect(),
            edge_jobs: caches.edge_objects(&EdgeKind::JOBS),
            nodes,
            pods,
            teams: caches.teams(),
            queue_depth: controller.signals.queue.depth(),
        })
    }
}
