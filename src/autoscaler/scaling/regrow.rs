//! The regrow delay: capacity that a job gave up to other people's pods stays free for a while after they leave.
//!
//! A bursty service comes back as different pods on different nodes, so what is followed is how much other people
//! use on the job's nodes. The job stays as far below its old size as that use is below its recent peak.

use std::{collections::BTreeMap, time::Duration};

use super::peak::RecentPeak;
use crate::{
    autoscaler::{
        snapshot::Workload,
        state::{ClusterState, JobInfo, ResourceId, Usage},
    },
    model::{PODS, ResourceName, TimeExt, Uid, is_device, is_network_device},
};

/// For each job that gave up capacity, and each resource that ran short.
pub type RegrowMemory = BTreeMap<Uid, BTreeMap<ResourceName, RecentPeak>>;

/// Marks the capacity to be kept free, and returns what is still worth remembering.
pub fn hold_capacity(state: &mut ClusterState, delay: Duration, before: &RegrowMemory) -> RegrowMemory {
    let mut memory = RegrowMemory::new();
    for id in state.jobs().ids() {
        let (job, workload) = (state.job(id), state.job(id).workload);
        let given_up = workload.size_before_lending.saturating_sub(job.size());
        if given_up == 0 || !job.has_minimum() || delay.is_zero() {
            continue;
        }
        let mut followed = before.get(&workload.key.uid).cloned().unwrap_or_else(|| recover(workload));
        let (mut held, mut until) = (0, None);
        for &(resource, amount) in &job.trainers().class.amounts {
            let Some(usage) = followed.get_mut(&state.ledger().resources()[resource]) else { continue };
            let [level, leaving] = [Usage::Foreign, Usage::ForeignLeaving].map(|part| used(state, job, resource, part));
            usage.follow(level, state.now, state.now.plus(delay));
            let fall = usage.highest() - (level - leaving);
            held = held.max(((fall + amount - 1) / amount).min(given_up.into()));
            until = until.max(usage.until());
        }
        memory.insert(workload.key.uid.clone(), followed);
        if held > 0 {
            state.delay_regrowth(id, held as u32, until);
        }
    }
    memory
}

/// Starts following the resources for which this plan takes trainers.
pub fn note_losses(state: &ClusterState, memory: &mut RegrowMemory) {
    for loss in state.moves().iter().filter(|each| each.is_removal && each.cause.kind.lends_capacity()) {
        let (job, Some(resource)) = (state.job(loss.job), loss.cause.short_of) else { continue };
        let followed = memory.entry(job.workload.key.uid.clone()).or_default();
        let usage = || RecentPeak::at(used(state, job, resource, Usage::Foreign));
        followed.entry(state.ledger().resources()[resource].clone()).or_insert_with(usage);
    }
}

/// For a loss from before the daemon started: assume the scarcest resources, and finish the delay that the status names.
fn recover(workload: &Workload) -> BTreeMap<ResourceName, RecentPeak> {
    let names = || workload.trainer.requests.iter().map(|(name, _)| name);
    let is_device = |name: &str| is_device(name) && !is_network_device(name);
    let has_devices = names().any(|name| is_device(name));
    let mut usage = RecentPeak::default();
    workload.regrow_after.into_iter().for_each(|until| usage.expect(i64::MAX.into(), until));
    let followed = names().filter(|name| if has_devices { is_device(name) } else { &***name != PODS });
    followed.map(|name| (name.clone(), usage.clone())).collect()
}

/// The sum over the job's nodes.
fn used(state: &ClusterState, job: &JobInfo, resource: ResourceId, usage: Usage) -> i128 {
    job.trainers().class.nodes.iter().map(|node| state.ledger().on_node(*node, resource).used(usage)).sum()
}
