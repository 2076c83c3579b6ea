//! Replays a trace of jobs on a simulated cluster, under the daemon's own autoscaler and lifecycle, or a baseline.
//!
//! Time goes in rounds. At each, the policy sees the new jobs and decides who has which nodes. Between rounds, it follows
//! up when a pod has started or stopped, or a node has failed.

mod application;
mod costs;
mod gpus;
mod outages;
mod policies;
mod report;
mod table;
mod timeline;
mod trace;
mod training;
mod work;
mod world;

#[cfg(test)]
mod tests;

use std::time::Duration;

pub use gpus::{NodeGroups, TypeBaseline, read_gpu_speeds};
pub use policies::PolicyName;
pub use report::{Report, table_of};
pub use table::InputError;
pub use timeline::timeline;
pub use trace::{Trace, read_trace};
use world::World;

use crate::autoscaler::MaxLoad;

/// Ten years of one-minute rounds, about.
const MOST_ROUNDS: u64 = 5_000_000;

#[derive(Clone, Debug)]
pub struct Setup {
    pub policy: PolicyName,
    pub nodes: NodeGroups,
    /// The daemon's policies are not told the nodes' GPU types.
    pub type_blind: bool,
    pub type_baseline: Option<TypeBaseline>,
    pub cpus_per_node: u32,
    pub round: Duration,
    /// Starts, stops and failures cost what they do on a real cluster, rather than what published simulations assume.
    pub realistic: bool,
    /// For every job whose trace does not say.
    pub restart_cost: Option<Duration>,
    pub checkpoint_interval: Option<Duration>,
    /// Stop this long after time 0, whatever is unfinished.
    pub until: Option<Duration>,
    pub max_load: MaxLoad,
    pub scale_cooldown: Duration,
    pub regrow_delay: Duration,
    pub pause_long_jobs: bool,
    /// The GPUs that are guaranteed to each team.
    pub guarantees: Vec<(String, u32)>,
    /// The relative error of a speed reading.
    pub noise: f64,
    pub seed: u64,
    /// Jobs do not tell how many iterations they have in all.
    pub hide_totals: bool,
}

/// `on_progress` is told how many of the trace's jobs have finished.
pub fn simulate(trace: &Trace, setup: &Setup, mut on_progress: impl FnMut(usize)) -> Result<Report, String> {
    let mut world = World::new(trace, setup)?;
    let mut policy = setup.policy.start(&world);
    let (round, end) = (setup.round.as_secs_f64(), setup.until.map_or(f64::INFINITY, |until| until.as_secs_f64()));
    if let Some(first) = trace.jobs.first().filter(|first| first.submitted > end) {
        return Err(format!("--until counts from time 0, and the first job is submitted at {} s", first.submitted));
    }
    let mut idle_since = 0.0;
    for _ in 0..MOST_ROUNDS {
        // Nothing happens on an empty cluster, so those rounds are skipped.
        let next = match world.next_arrival() {
            Some(arrival) if world.is_empty() => ((arrival / round).ceil() * round).max(world.now + round),
            None if world.is_empty() => return Ok(Report::new(&world)),
            _ => world.now + round,
        };
        while let Some(event) = [policy.next_event(&world), world.next_outage()].into_iter().flatten().reduce(f64::min)
            && event < next.min(end)
            && !world.is_empty()
        {
            world.advance_to(event.max(world.now));
            policy.follow_up(&mut world);
        }
        world.advance_to(next.min(end));
        world.take_arrivals();
        if next >= end {
            return Ok(Report::new(&world));
        }
        on_progress(world.finished());
        policy.decide(&mut world);
        if world.is_busy() || world.next_arrival().is_some() {
            idle_since = world.now;
        } else if let Some(job) = world.waiting().filter(|_| world.now - idle_since > 86_400.0) {
            return Err(format!("under {}, job {} never starts on this cluster", setup.policy, job.name));
        }
    }
    Err(format!("the trace takes more than {MOST_ROUNDS} rounds; use a longer --round, or --until"))
}
