//! Presents a job to the autoscaler: what it needs, and the room that it has been given so far.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    Observed,
    resize::{growth_due, unfinished},
    roster::{ClassifiedPods, is_lost, membership},
    start_time,
    success::is_finishing,
    watching::{MOST_REWINDS, checkpoint_due},
};
use crate::{
    autoscaler::{Member, PodSet, Workload, size_before_lending},
    model::{Job, Origin, Pod, PodRequirements, RunState, Sizes, Slot, TimeExt},
    progress::Outlook,
};

/// How long a job that says how to read its log is held to its preferred size for want of a reading.
const FIRST_READING: Duration = Duration::from_secs(600);

/// A job's pods as admission would make them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RoleRequirements {
    /// The spec that they were made from.
    pub revision: String,
    pub by_role: BTreeMap<Arc<str>, Arc<PodRequirements>>,
}

pub enum Standing {
    /// It wants no room, and its pods are leaving.
    Out,
    /// It cannot be planned, and its pods stay.
    Untouchable,
    Contending(Box<Workload>),
}

/// The target in `seen` counts as carried out, so that its room is not given away a second time.
pub fn standing(seen: Observed, shapes: Option<&RoleRequirements>) -> Standing {
    let seen = seen.without_futile_target();
    let (job, status) = (seen.job, &seen.job.status);
    let is_unstored =
        status.volume.as_ref().is_some_and(|volume| volume.origin == Origin::Scratch && volume.stored != Some(true));
    if status.outcome.is_some() && is_unstored {
        return Standing::Untouchable;
    } else if !job.deleting && (status.training_end().is_some() || job.spec.suspend) {
        return Standing::Out;
    }
    if seen.held_for_handover().is_some() {
        return Standing::Untouchable;
    }
    let is_finishing = is_finishing(&job.spec, status);
    let can_plan =
        |shapes: &&RoleRequirements| shapes.revision == job.spec.revision && job.problem.is_none() && !job.deleting;
    let contender = shapes.filter(can_plan).filter(|_| !is_finishing).and_then(|shapes| contender(seen, shapes));
    contender.map_or(Standing::Untouchable, |contender| Standing::Contending(Box::new(contender)))
}

fn contender(seen: Observed, shapes: &RoleRequirements) -> Option<Workload> {
    let Observed { job, now, target, .. } = seen;
    let (spec, status) = (&job.spec, &job.status);
    let placement = unfinished(job, &status.completed, target.map_or(&status.placement, |target| &target.placement));
    let is_named =
        |pod: &&Arc<Pod>| pod.deletion.is_none() && target.is_some_and(|target| target.victims.contains(&pod.uid));
    let victims: BTreeSet<_> = seen.pods.iter().filter(is_named).map(|pod| pod.uid.clone()).collect();

    let roster = ClassifiedPods::new(seen.pods, spec, status);
    let stays = |pod: &&Arc<Pod>| {
        let is_alive = pod.deletion.is_none() && !matches!(membership(pod).state, RunState::Exited(_));
        is_alive && status.revision == spec.revision && !victims.contains(&pod.uid) && !is_lost(pod, seen.lost_nodes)
    };
    let member = |(slot, node): (&Slot, &Arc<str>)| {
        let pod = roster.current.get(slot).or(roster.standby.get(slot)).copied().filter(stays);
        // The scheduler has the last word on where an unpinned pod is.
        let node = pod.and_then(|pod| pod.node.as_ref().or(membership(pod).pin.as_ref())).unwrap_or(node).clone();
        Member { slot: slot.clone(), node, pod: pod.cloned(), on_standby: roster.standby.contains_key(slot) }
    };

    let pending = target.filter(|_| placement != status.placement || !victims.is_empty());
    let change = pending.and_then(|target| target.change.clone());
    let started = !status.placement.is_empty();
    let is_imminent = change.is_some()
        && checkpoint_due(seen).is_none()
        && pending.is_some_and(|target| (target.clear && growth_due(seen).is_none()) || !victims.is_empty());
    let last_resize = if is_imminent { Some(now) } else { status.resizes.last().map(|resize| resize.time) };

    let is_lending = change.as_ref().is_some_and(|change| change.cause.lends_capacity());

    let part = |role: &crate::model::Role| {
        let is_open = |index: &u32| !status.completed.contains(&Slot { role: role.name.clone(), index: *index });
        let requirements = shapes.by_role.get(&role.name)?.clone();
        Some(PodSet { role: role.name.clone(), indexes: (0..role.replicas).filter(is_open).collect(), requirements })
    };
    Some(Workload {
        key: job.key.clone(),
        generation: job.generation,
        waiting_since: start_time(job, now),
        sizes: sizes_left(job),
        is_group: spec.runtime.is_group(),
        trainer: shapes.by_role.get(crate::model::TRAINER)?.clone(),
        support: spec.roles.iter().map(part).collect::<Option<_>>()?,
        members: placement.iter().map(member).collect(),
        started,
        admitted: status.admission_time,
        is_training: roster.running_trainers() > 0,
        outlook: outlook(seen),
        is_rewinding: status.progress.as_ref().is_some_and(|progress| progress.rewinds >= MOST_REWINDS),
        completed: status.completed.clone(),
        cooldown_until: last_resize.filter(|_| started).map(|time| time.plus(seen.scale_cooldown())),
        size_before_lending: size_before_lending(&status.resizes).max(if is_lending {
            status.placement.trainers()
        } else {
            0
        }),
        regrow_after: status.regrow_after,
        backoff: status.backoff.clone().filter(|setback| setback.applies(now)),
        victims,
        change,
    })
}

fn outlook(Observed { job, now, .. }: Observed) -> Outlook {
    let (spec, status) = (&job.spec, &job.status);
    let is_early = status.admission_time.is_none_or(|admitted| now.since(admitted) < FIRST_READING);
    Outlook::new(status.progress.as_ref(), spec.preferred, spec.progress.work_per_step)
        .expecting_readings(spec.progress.is_promised && is_early)
}

/// Once a trainer has run out of work the job is winding down, and new ones would find none.
fn sizes_left(job: &Job) -> Sizes {
    match job.status.completed.trainers() {
        0 => job.spec.sizes.clone(),
        done => Sizes::range(
            job.spec.sizes.min().saturating_sub(done),
            job.status.placement.trainers().min(job.spec.sizes.max()),
        ),
    }
}
