//! Who decides in a simulation: the daemon's own code, or a baseline reimplemented from its description.

mod bellows;
mod direct;
mod fastest_free;
mod paddle;
mod published;

use std::{fmt, sync::LazyLock};

use clap::{ValueEnum, builder::PossibleValue};

use super::{
    trace::{Needs, TraceJob},
    world::{PodsPerNode, World, emptiest},
};
use crate::autoscaler::Policy;

#[derive(Clone, Copy, Debug)]
pub enum PolicyName {
    /// The daemon's autoscaler, with any of its policies.
    Bellows(Policy),
    Fixed,
    Tiresias,
    Optimus,
    Paddle,
}

pub trait Scheduler {
    /// At each round.
    fn decide(&mut self, world: &mut World);

    /// When it next has something to follow up.
    fn next_event(&self, _world: &World) -> Option<f64> {
        None
    }

    /// At such a time, and when a node's health changes.
    fn follow_up(&mut self, world: &mut World) {
        direct::give_up_lost_nodes(world);
    }
}

impl PolicyName {
    pub fn is_baseline(self) -> bool {
        !matches!(self, Self::Bellows(_))
    }

    pub fn has_ceiling(self) -> bool {
        matches!(self, Self::Bellows(_) | Self::Paddle)
    }

    pub(super) fn least_size(self, job: &TraceJob) -> u32 {
        if matches!(self, Self::Fixed | Self::Tiresias) { job.requested } else { job.sizes.min() }
    }

    pub(super) fn start(self, world: &World) -> Box<dyn Scheduler> {
        match self {
            Self::Bellows(policy) => Box::new(bellows::Bellows::new(policy, world)),
            Self::Fixed => Box::new(published::Fixed),
            Self::Tiresias => Box::new(published::Tiresias::default()),
            Self::Optimus => Box::new(published::Optimus),
            Self::Paddle => Box::new(paddle::Paddle::default()),
        }
    }

    fn name_and_help(self) -> (&'static str, &'static str) {
        match self {
            Self::Bellows(policy) => (policy.name, policy.help),
            Self::Fixed => ("fixed", "Reimplemented baseline: requested sizes, first come, first served"),
            Self::Tiresias => ("tiresias", "Reimplemented baseline: requested sizes, and jobs past 16 GPU-hours yield"),
            Self::Optimus => ("optimus", "Reimplemented baseline: elastic, and told the true curves and work left"),
            Self::Paddle => ("paddle", "Reimplemented baseline: the Paddle operator's autoscaler"),
        }
    }
}

impl ValueEnum for PolicyName {
    fn value_variants<'a>() -> &'a [Self] {
        use PolicyName::*;
        static ALL: LazyLock<Vec<PolicyName>> = LazyLock::new(|| {
            Policy::ALL.iter().copied().map(Bellows).chain([Fixed, Tiresias, Optimus, Paddle]).collect()
        });
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let (name, help) = self.name_and_help();
        Some(PossibleValue::new(name).help(help))
    }
}

impl fmt::Display for PolicyName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name_and_help().0)
    }
}

/// Adds up to `pods` to `pods_per_node`, filling the emptiest node first. Returns whether all fitted.
fn fill_emptiest(free: &mut [Needs], pods_per_node: &mut PodsPerNode, needs: Needs, mut pods: u32) -> bool {
    while pods > 0
        && let Some((node, fitting)) = emptiest(free, needs)
    {
        let taken = fitting.min(pods);
        free[node].add(needs, -i64::from(taken));
        *pods_per_node.entry(node).or_default() += taken;
        pods -= taken;
    }
    pods == 0
}
