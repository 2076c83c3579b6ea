//! The Paddle operator's autoscaler, with its faults, except the one that kept jobs from growing at all.
//!
//! It makes every job's minimum at once, whether or not that fits, and leaves the placing to the scheduler.

use std::collections::BTreeMap;

use super::{Scheduler, direct::Changes, fill_emptiest};
use crate::{
    model::{CPU, Sizes},
    simulator::{
        trace::Needs,
        world::{JobId, World},
    },
};

const TICK_SECONDS: f64 = 30.0;
/// Its rounds can flip between growing and shrinking for ever.
const MOST_ROUNDS: usize = 1000;

/// Millicores, megabytes and GPUs.
type Amounts = [i64; 3];

struct Cluster {
    total: Amounts,
    used: Amounts,
    /// GPUs are not tracked per node.
    nodes: Vec<Amounts>,
    max_load: f64,
}

struct Scaled {
    sizes: Sizes,
    parallelism: u32,
    trainer: Amounts,
    delta: i64,
}

impl Scaled {
    fn size(&self) -> i64 {
        i64::from(self.parallelism) + self.delta
    }

    fn rank(&self) -> impl Ord + use<> {
        let [cpu, memory, gpus] = self.trainer;
        (self.sizes.fulfilment(self.parallelism), gpus, cpu, memory)
    }
}

impl Cluster {
    fn ceiling(&self, resource: usize) -> i64 {
        (self.total[resource] as f64 * self.max_load) as i64
    }

    fn up(&mut self, job: &mut Scaled) -> i64 {
        let ([cpu, memory, gpus], max) = (job.trainer, i64::from(job.sizes.max()));
        if job.size() >= max {
            return self.apply(job, max - job.size());
        }
        let is_short = self.total[1] - self.used[1] <= memory
            || self.ceiling(0) - self.used[0] < cpu
            || (gpus > 0 && self.total[2] - self.used[2] < gpus);
        let Some(node) = self.nodes.iter_mut().find(|free| free[0] >= cpu && free[1] >= memory).filter(|_| !is_short)
        else {
            return 0;
        };
        (node[0], node[1]) = (node[0] - cpu, node[1] - memory);
        self.apply(job, 1)
    }

    fn down(&mut self, job: &mut Scaled) -> i64 {
        let is_over = (0..3).any(|resource| self.used[resource] > self.ceiling(resource));
        let shrinks = job.size() > job.sizes.max().into() || (job.size() > job.sizes.min().into() && is_over);
        self.apply(job, -i64::from(shrinks))
    }

    fn apply(&mut self, job: &mut Scaled, step: i64) -> i64 {
        (0..3).for_each(|resource| self.used[resource] += step * job.trainer[resource]);
        job.delta += step;
        step
    }

    /// `jobs` must be in order of rank.
    fn tick(&mut self, jobs: &mut [Scaled]) {
        for _ in 0..MOST_ROUNDS {
            let ups = jobs.iter_mut().map(|job| self.up(job)).filter(|step| *step != 0).count();
            if ups + jobs.iter_mut().rev().map(|job| self.down(job)).filter(|step| *step != 0).count() == 0 {
                break;
            }
        }
    }
}

#[derive(Default)]
pub struct Paddle {
    parallelism: BTreeMap<JobId, u32>,
    last_tick: f64,
}

impl Scheduler for Paddle {
    fn decide(&mut self, world: &mut World) {
        self.parallelism.retain(|id, _| world.jobs[*id].finished.is_none());
        for id in &world.active {
            self.parallelism.entry(*id).or_insert(world.jobs[*id].spec.sizes.min());
        }
        let mut changes = Changes::default();
        self.schedule(world, &mut changes);
        if world.now - self.last_tick >= TICK_SECONDS {
            self.last_tick = world.now;
            self.scale(world);
            self.schedule(world, &mut changes);
        }
        changes.carry_out(world);
    }
}

impl Paddle {
    fn scale(&mut self, world: &World) {
        let amounts = |needs: Needs| [needs.millicores, 0, needs.gpus];
        let (mut total, mut used) = (Needs::default(), Needs::default());
        total.add(world.usable_capacity(), 1);
        world.services.iter().for_each(|pod| used.add(pod.needs, 1));
        for (job, parallelism) in self.parallelism.iter().map(|(id, size)| (world.jobs[*id].spec, size)) {
            used.add(job.trainer, (*parallelism).into());
            used.add(job.support.1, job.support.0.into());
        }
        let max_load = world.setup.max_load.share(if world.unit() == "GPUs" { "nvidia.com/gpu" } else { CPU });
        // Memory is not simulated, so there is plenty.
        let total = [total.millicores, i64::MAX / 2, total.gpus];
        let mut cluster =
            Cluster { total, used: amounts(used), nodes: world.free.iter().copied().map(amounts).collect(), max_load };
        let is_pending = |id: &JobId| world.jobs[*id].spec.support.0 > 0 && world.jobs[*id].support.is_empty();
        let is_any_pending = world.active.iter().any(is_pending);
        let is_candidate = |id: &&JobId| {
            world.jobs[**id].spec.sizes.is_elastic() && (is_any_pending || world.jobs[**id].started.is_some())
        };
        let scaled = |id: &JobId| {
            let spec = world.jobs[*id].spec;
            (
                *id,
                Scaled {
                    sizes: spec.sizes.clone(),
                    parallelism: self.parallelism[id],
                    trainer: amounts(spec.trainer),
                    delta: 0,
                },
            )
        };
        let mut candidates: Vec<_> = world.active.iter().filter(is_candidate).map(scaled).collect();
        candidates.sort_by_key(|(_, job)| job.rank());
        let (ids, mut jobs): (Vec<JobId>, Vec<Scaled>) = candidates.into_iter().unzip();
        cluster.tick(&mut jobs);
        self.parallelism.extend(ids.into_iter().zip(jobs.iter().map(|job| job.size() as u32)));
    }

    /// Surplus pods go, from the nodes where a job has fewest. Then waiting pods are placed, the oldest job's first.
    fn schedule(&self, world: &mut World, changes: &mut Changes) {
        for (id, parallelism) in &self.parallelism {
            let mut trainers = world.jobs[*id].trainers.clone();
            for _ in *parallelism..world.jobs[*id].size() {
                trainers.values_mut().filter(|pods| **pods > 0).min().into_iter().for_each(|pods| *pods -= 1);
            }
            trainers.retain(|_, pods| *pods > 0);
            changes.assign(world, *id, trainers, world.jobs[*id].support.clone());
        }
        world.place_services();
        let mut free = world.free.clone();
        for (id, parallelism) in &self.parallelism {
            let job = &world.jobs[*id];
            let (mut trainers, mut support) = (job.trainers.clone(), job.support.clone());
            fill_emptiest(
                &mut free,
                &mut support,
                job.spec.support.1,
                job.spec.support.0 - job.support.values().sum::<u32>(),
            );
            fill_emptiest(&mut free, &mut trainers, job.spec.trainer, parallelism - job.size());
            changes.assign(world, *id, trainers, support);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(min: u32, max: u32, parallelism: u32, trainer: Amounts) -> Scaled {
        Scaled { sizes: Sizes::range(min, max), parallelism, trainer, delta: 0 }
    }

    /// The cases of the old operator's own unit tests. `t` is a whole tick, and `r` forgets the delta.
    #[test]
    fn it_steps_as_the_old_operator_did() {
        for (used, total, max_load, max, parallelism, trainer, operations, expected) in [
            ([0, 0, 0], [2000, 1000, 0], 1.0, 2, 2, [1000, 0, 0], "u", vec![0]),
            ([100, 100, 0], [3000, 1000, 0], 1.0, 3, 1, [1000, 105, 0], "u", vec![1]),
            ([1000, 100, 0], [1000, 1000, 0], 1.0, 3, 1, [1000, 105, 0], "u", vec![0]),
            ([0, 100, 0], [2000, 1000, 10], 1.0, 3, 1, [1000, 11, 1], "ud", vec![1, 0]),
            ([0, 100, 10], [2000, 1000, 10], 1.0, 3, 1, [1000, 11, 1], "u", vec![0]),
            ([1000, 1000, 10], [1000, 1000, 10], 1.0, 3, 6, [1000, 11, 0], "dddd", vec![-1, -1, -1, 0]),
            ([5000, 1000, 10], [3000, 1000, 10], 1.0, 3, 3, [1000, 11, 0], "ddd", vec![-1, -1, 0]),
            ([2000, 1000, 10], [1000, 1000, 10], 1.0, 3, 3, [1000, 11, 0], "dru", vec![-1, 0]),
            ([1000, 1000, 10], [1000, 1000, 10], 1.0, 3, 1, [1000, 105, 0], "u", vec![0]),
            ([0, 1000, 0], [1000, 1000, 10], 1.0, 3, 1, [1000, 1, 1], "t", vec![0]),
            ([1000, 100, 8], [4000, 1000, 10], 1.0, 3, 1, [1000, 105, 0], "t", vec![2]),
            ([1000, 100, 0], [3000, 1000, 10], 0.8, 3, 1, [1000, 105, 0], "t", vec![1]),
            ([3000, 100, 0], [3000, 1000, 10], 0.8, 3, 3, [1000, 105, 0], "t", vec![-1]),
            ([2000, 100, 8], [3000, 1000, 10], 1.0, 3, 1, [1000, 1, 1], "t", vec![1]),
            ([990, 100, 9], [2000, 1000, 10], 1.0, 3, 1, [1000, 1, 1], "t", vec![1]),
        ] {
            let mut cluster = Cluster { total, used, nodes: vec![[99_999; 3]], max_load };
            let (mut jobs, mut results) = ([job(1, max, parallelism, trainer)], Vec::new());
            for operation in operations.chars() {
                match operation {
                    'u' => results.push(cluster.up(&mut jobs[0])),
                    'd' => results.push(cluster.down(&mut jobs[0])),
                    'r' => jobs[0].delta = 0,
                    _ => {
                        cluster.tick(&mut jobs);
                        results.push(jobs[0].delta);
                    }
                }
            }
            assert_eq!(results, expected, "{used:?} of {total:?}, {operations}");
        }
    }

    #[test]
    fn the_least_fulfilled_go_first_and_then_the_smallest() {
        let order = |mut jobs: Vec<(char, Scaled)>| {
            jobs.sort_by_key(|(_, job)| job.rank());
            jobs.into_iter().map(|(name, _)| name).collect::<String>()
        };
        assert_eq!(
            order([('a', 2), ('b', 20), ('c', 10)].map(|(name, max)| (name, job(1, max, 2, [1; 3]))).into()),
            "bca"
        );
        let ties = [('a', [1, 1, 1]), ('b', [1, 1, 0]), ('c', [10, 1, 0]), ('d', [1, 2, 0])];
        assert_eq!(order(ties.map(|(name, trainer)| (name, job(1, 2, 1, trainer))).into()), "bdca");
    }
}
