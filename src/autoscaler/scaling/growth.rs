//! Shares out the capacity above the minimums.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap, HashSet},
};

use crate::autoscaler::{
    placement::{GrowthStep, grow::step_up, victims::team_order},
    policy::Policy,
    state::{ClusterState, JobId, JobInfo},
};

/// Grows jobs a step at a time, into free capacity or that of jobs which are better off. The team that borrows least
/// goes first, and in it the job of highest priority and least fulfilment.
///
/// Every step raises a job or a team without lowering any equal to where that was, so this ends.
pub fn share_out(state: &mut ClusterState, policy: Policy) {
    let need = |job: &JobInfo| (job.priority(), Reverse((job.fulfilment(), job.id)));
    let mut queues: BTreeMap<_, BinaryHeap<_>> = BTreeMap::new();
    for job in state.jobs().iter().filter(|job| job.has_minimum()) {
        let team = state.namespaces().has_teams().then_some((job.team, job.team_resource));
        queues.entry(team).or_default().push(need(job));
    }
    // What failed for one job fails for its like that are better off. If capacity opens meanwhile, there is another round.
    let mut hopeless = HashSet::new();
    while let Some(queue) = queues.values_mut().filter(|queue| !queue.is_empty()).max_by_key(|queue| {
        queue.peek().map(|first @ (_, Reverse((_, job)))| (team_order(state, state.job(*job)), *first))
    }) {
        let Some(queued @ (_, Reverse((_, job)))) = queue.pop() else { break };
        let has_shrunk = queued != need(state.job(job));
        if has_shrunk || grow(state, job, policy, &mut hopeless) {
            queue.push(need(state.job(job)));
        }
    }
}

/// Takes a job to the next size that is worth a resize, or changes nothing.
fn grow(state: &mut ClusterState, id: JobId, policy: Policy, hopeless: &mut HashSet<GrowthStep>) -> bool {
    let job = state.job(id);
    let (size, cap, step) = (job.size(), job.growth_cap(), GrowthStep::of(state, job));
    let may_grow = !job.is_in_cooldown(state.now) && job.sizes().above(size).is_some_and(|next| next <= cap);
    if !may_grow || step.is_some_and(|step| hopeless.contains(&step)) || !policy.rules.may_grow(state, id) {
        return false;
    }
    let Some(goal) = state.job(id).next_worthwhile_size() else { return false };
    let grown = state.transaction(|state| {
        while state.job(id).size() < goal {
            if step_up(state, id, cap, policy.victims_for(state, id, true)).is_err() {
                // Only the first step is known to be like that of other jobs.
                hopeless.extend(step.filter(|_| state.job(id).size() == size));
                return Err(());
            }
        }
        Ok(())
    });
    grown.is_ok()
}
