//! First come, first served; Tiresias (Gu et al., NSDI 2019); and Optimus (Peng et al., EuroSys 2018) with an oracle.
//!
//! The last two follow the versions that Pollux was compared with, so that their results can be checked against those.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::{Scheduler, direct::Changes, fill_emptiest};
use crate::simulator::{
    trace::Needs,
    world::{Job, JobId, PodsPerNode, World},
};

const DEMOTION_GPU_SECONDS: f64 = 16.0 * 3600.0;

pub struct Fixed;

impl Scheduler for Fixed {
    fn decide(&mut self, world: &mut World) {
        let mut changes = Changes::default();
        for id in world.active.clone() {
            if world.jobs[id].size() == 0 && !start(world, &mut changes, id, world.jobs[id].spec.requested) {
                break;
            }
        }
        changes.carry_out(world);
    }
}

#[derive(Default)]
pub struct Tiresias {
    /// In order of demotion.
    demoted: Vec<JobId>,
}

impl Scheduler for Tiresias {
    fn decide(&mut self, world: &mut World) {
        self.demoted.retain(|id| world.jobs[*id].finished.is_none());
        let (fresh, old): (Vec<JobId>, Vec<JobId>) =
            world.active.iter().partition(|id| world.jobs[**id].gpu_seconds < DEMOTION_GPU_SECONDS);
        let newly_demoted: Vec<JobId> = old.into_iter().filter(|id| !self.demoted.contains(id)).collect();
        self.demoted.extend(newly_demoted);
        let mut left = capacity_for_jobs(world);
        let size = |id: &JobId| {
            let job = &world.jobs[*id];
            (*id, if take(&mut left, job, job.spec.requested) { job.spec.requested } else { 0 })
        };
        let sizes: Vec<_> = fresh.iter().chain(&self.demoted).map(size).collect();
        resize(world, &sizes);
    }
}

pub struct Optimus;

impl Scheduler for Optimus {
    fn decide(&mut self, world: &mut World) {
        let mut left = capacity_for_jobs(world);
        let least = |id: &JobId| {
            let job = &world.jobs[*id];
            (*id, if take(&mut left, job, job.spec.sizes.min()) { job.spec.sizes.min() } else { 0 })
        };
        let mut sizes: Vec<(JobId, u32)> = world.active.iter().map(least).collect();
        let largest = world.capacities.iter().copied().max_by_key(|node| node.gpus).unwrap_or_default();
        let offer = |at: usize, (id, size): (JobId, u32)| {
            let job = &world.jobs[id];
            let next = job.spec.sizes.above(size).filter(|_| size > 0)?;
            let per_node = job.spec.trainer.times_in(largest);
            let packed = |size: u32| {
                (0..size.div_ceil(per_node)).map(|node| per_node.min(size - node * per_node)).collect::<Vec<_>>()
            };
            let seconds = |size| 1.0 / job.spec.work.pace(&packed(size), 1.0).iterations_per_second;
            let saved = (seconds(size) - seconds(next))
                * (job.spec.work.total_iterations() - job.training.position.iterations)
                / f64::from(next - size);
            // Positive floats are in the order of their bits.
            (saved > 0.0).then(|| (saved.to_bits(), Reverse(at), next))
        };
        let mut offers: BinaryHeap<_> = sizes.iter().enumerate().filter_map(|(at, job)| offer(at, *job)).collect();
        while let Some((_, Reverse(at), next)) = offers.pop() {
            let (id, size) = sizes[at];
            if world.jobs[id].spec.trainer.times_in(left) >= next - size {
                left.add(world.jobs[id].spec.trainer, -i64::from(next - size));
                sizes[at].1 = next;
                offers.extend(offer(at, sizes[at]));
            }
        }
        sizes.sort_by_key(|(_, size)| *size);
        resize(world, &sizes);
    }
}

/// The whole cluster less what services want, as if it were one node.
fn capacity_for_jobs(world: &World) -> Needs {
    let mut capacity = world.usable_capacity();
    world.services.iter().for_each(|pod| capacity.add(pod.needs, -1));
    capacity
}

fn take(left: &mut Needs, job: &Job, size: u32) -> bool {
    let mut needs = Needs::default();
    needs.add(job.spec.trainer, size.into());
    needs.add(job.spec.support.1, job.spec.support.0.into());
    let fits = needs.times_in(*left) > 0;
    left.add(needs, -i64::from(fits));
    fits
}

/// A job stays where it is while its size is unchanged. The others are placed anew, in this order.
fn resize(world: &mut World, sizes: &[(JobId, u32)]) {
    let changed: Vec<_> = sizes.iter().filter(|(id, size)| world.jobs[*id].size() != *size).collect();
    let mut changes = Changes::default();
    changed.iter().for_each(|(id, _)| changes.assign(world, *id, PodsPerNode::new(), PodsPerNode::new()));
    world.place_services();
    for (id, size) in changed.into_iter().filter(|(_, size)| *size > 0) {
        start(world, &mut changes, *id, *size);
    }
    changes.carry_out(world);
}

fn start(world: &mut World, changes: &mut Changes, id: JobId, size: u32) -> bool {
    let (spec, mut free) = (world.jobs[id].spec, world.free.clone());
    let (mut trainers, mut support) = (PodsPerNode::new(), PodsPerNode::new());
    let fits = fill_emptiest(&mut free, &mut trainers, spec.trainer, size)
        && fill_emptiest(&mut free, &mut support, spec.support.1, spec.support.0);
    if fits {
        changes.assign(world, id, trainers, support);
    }
    fits
}
