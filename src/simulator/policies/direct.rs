//! How the baselines carry out their decisions: at once, with each cost added to the job's pause.

use std::collections::BTreeMap;

use crate::simulator::{
    outages::Health,
    world::{JobId, PodsPerNode, World},
};

/// Decisions that are made at one moment.
#[derive(Default)]
pub struct Changes {
    /// Where each job that has been changed had its trainers before.
    before: BTreeMap<JobId, PodsPerNode>,
}

impl Changes {
    /// Gives a job these nodes in place of those it has.
    pub fn assign(&mut self, world: &mut World, id: JobId, trainers: PodsPerNode, support: PodsPerNode) {
        let job = &mut world.jobs[id];
        if job.trainers != trainers {
            job.training.stop();
        }
        if (&job.trainers, &job.support) != (&trainers, &support) {
            self.before.entry(id).or_insert_with(|| job.trainers.clone());
            world.hold(id, trainers, support);
        }
    }

    /// Starts the jobs that were changed. A pod that stays on its node is kept, and a new one waits for those that leave.
    pub fn carry_out(self, world: &mut World) {
        let left = self.before.iter().flat_map(|(id, before)| {
            let job = &world.jobs[*id];
            before.iter().filter(|(node, pods)| job.trainers.get(node) < Some(pods)).map(|(node, _)| *node)
        });
        let left: Vec<usize> = left.collect();
        for (id, before) in self.before {
            let job = &mut world.jobs[id];
            let has_run = job.started.is_some_and(|since| since < world.now);
            job.resizes += u32::from(has_run && job.training.run.is_none());
            if job.training.run.is_some() || !job.is_whole() {
                continue;
            }
            let (costs, trainers) = (job.costs, job.trainers.clone());
            let new = trainers.iter().filter(|(node, pods)| before.get(node) < Some(pods));
            let until_started =
                new.map(|(node, _)| costs.pod_start + if left.contains(node) { costs.stop } else { 0.0 });
            let until_stopped = if before.is_empty() { 0.0 } else { costs.stop };
            world.start(id, &trainers, until_started.fold(until_stopped, f64::max));
        }
    }
}

/// Takes everything from the jobs that have a pod on a lost node.
pub fn give_up_lost_nodes(world: &mut World) {
    let mut changes = Changes::default();
    for id in world.active.clone() {
        let job = &world.jobs[id];
        if job.trainers.keys().chain(job.support.keys()).any(|node| world.health[*node] == Health::Lost) {
            changes.assign(world, id, PodsPerNode::new(), PodsPerNode::new());
        }
    }
    changes.carry_out(world);
}
