//! A baseline for choosing GPU types: each job is tied to the fastest type that has free GPUs when it starts.

use std::{collections::BTreeMap, sync::Arc};

use crate::simulator::world::{JobId, World};

/// If no type has, it takes the fastest on which shrinking others would make room. `jobs` are those that have not
/// ended, each with the types that it accepts.
pub fn choose_types<'w>(world: &World, jobs: impl Iterator<Item = (JobId, &'w mut Vec<String>)>) {
    // For each type: its free GPUs, and those above the minimums too.
    let mut left: BTreeMap<&Arc<str>, [i64; 2]> = BTreeMap::new();
    for ((node, free), capacity) in world.gpu_types.iter().zip(&world.free).zip(&world.capacities) {
        let Some(sums) = node.map(|gpu_type| left.entry(gpu_type).or_default()) else { continue };
        *sums = [sums[0] + free.gpus, sums[1] + capacity.gpus];
    }
    let mean_speed = |gpu_type: &str| world.trace.jobs.iter().map(|job| job.speed_on(Some(gpu_type)).ln()).sum::<f64>();
    let mut left: Vec<_> = left.into_iter().map(|(gpu_type, left)| (mean_speed(gpu_type), gpu_type, left)).collect();
    left.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut jobs: Vec<_> = jobs.filter(|(id, _)| world.jobs[*id].spec.trainer.gpus > 0).collect();
    jobs.sort_by_key(|(id, _)| world.jobs[*id].size() == 0);
    for (id, accepted) in jobs {
        let (job, has_started) = (world.jobs[id].spec, world.jobs[id].size() > 0);
        let minimum = job.trainer.gpus * i64::from(job.sizes.min());
        let chosen = match has_started {
            true => left.iter().position(|(_, gpu_type, _)| accepted.contains(&gpu_type.to_string())),
            false => [0, 1].into_iter().find_map(|kind| left.iter().position(|(.., left)| left[kind] >= minimum)),
        };
        if let Some((_, gpu_type, [free, above_minimums])) = chosen.map(|at| &mut left[at]) {
            *accepted = vec![gpu_type.to_string()];
            *free -= if has_started { 0 } else { minimum };
            *above_minimums -= minimum;
        }
    }
}
