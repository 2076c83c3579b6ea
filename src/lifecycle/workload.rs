//! Presents a job to the autoscaler: what it needs, and the capacity that it has been given so far.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde_json::Value;

use super::{
    ActiveJob, Observed, Timing,
    deadline::start_time,
    exit,
    failure::bad_nodes::suspect_nodes,
    invalid,
    manifests::{blocks_disruption, pod_labels},
    membership, running_since, storage, supervisor, unfinished,
};
use crate::autoscaler::{Member, PodSet, RestartBudget, Workload, size_before_lending};
use crate::model::{
    AcceptedGpus, Active, History, Job, JobState, Labels, Placement, Pod, PodRequirements, Progress, ResizeCause,
    ResizeReason, Role, Sizes, Slot, TRAINER, Target, Time, TimeExt, TopologyRequest, fingerprint,
};
use crate::progress::{Outlook, UnsavedWork};

/// After this many resizes in a row that sent it back to its first step, a job gets no more optional ones.
const MOST_REWINDS: u32 = 2;
/// How long a job that says how to read its log is held to its preferred size for want of a reading.
const FIRST_READING: Duration = Duration::from_secs(600);
const OVERDUE: Duration = Duration::from_secs(600);
/// The most training that a pause may throw away. Those who wait for the capacity do not let it wait for a checkpoint.
const UNSAVED_AT_PAUSE: Duration = Duration::from_secs(300);

/// A job's pods as admission would make them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RoleRequirements {
    /// The spec that they were made from.
    pub revision: String,
    pub by_role: BTreeMap<Arc<str>, Arc<PodRequirements>>,
    labels: BTreeMap<Arc<str>, Labels>,
    program: Arc<str>,
}

impl RoleRequirements {
    pub fn new(job: &Job, by_role: BTreeMap<Arc<str>, Arc<PodRequirements>>) -> Self {
        let labels = job.spec.all_roles().map(|role| (role.name.clone(), pod_labels(job, role))).collect();
        Self { revision: job.spec.revision.clone(), by_role, labels, program: program(&job.spec.trainers.template) }
    }
}

/// The image and the script, or the command if that names no script. Arguments differ from run to run.
fn program(template: &Value) -> Arc<str> {
    let container = &template["spec"]["containers"][0];
    let arguments = ["command", "args"].into_iter().flat_map(|field| container[field].as_array()).flatten();
    let words: Vec<_> = arguments.filter_map(Value::as_str).flat_map(str::split_whitespace).collect();
    let module = words.windows(2).find(|pair| pair[0] == "-m").map(|pair| &pair[1]);
    let script = words.iter().find(|word| word.ends_with(".py") || word.ends_with(".sh")).or(module).or(words.first());
    fingerprint(&format!("{} {}", container["image"], script.unwrap_or(&""))).into()
}

pub enum Participation {
    /// It wants no capacity, and its pods are leaving.
    Out,
    /// It cannot be planned, and its pods stay.
    Untouchable,
    Planned(Box<Workload>),
}

/// The observed target counts as carried out, so that its capacity is not given away a second time.
pub fn participation(observed: Observed, requirements: Option<&RoleRequirements>) -> Participation {
    let (job, spec) = (observed.job, &observed.job.spec);
    let (state, history) = (JobState::read(&job.status), History::read(&job.status));
    let pods_hold_outputs = state.outcome().is_some() && history.is_on_scratch() && history.stored() != Some(true);
    if job.deleting || pods_hold_outputs {
        return Participation::Untouchable;
    }
    let is_held_back = spec.suspend || job.open_dependencies().next().is_some();
    let may_run = |active: &&Active| {
        let checks = [supervisor::check_required, storage::check_code];
        !is_held_back && checks.iter().all(|check| check(&observed, active).is_ok())
    };
    let Some(active) = state.active().filter(may_run) else { return Participation::Out };
    let timing = Timing::new(&observed, &state, &history);
    let active = ActiveJob::new(&observed, &timing, active, &history);
    let workload = match requirements.filter(|requirements| requirements.revision == spec.revision) {
        _ if observed.handover_wait().is_some() || active.is_finishing() => None,
        _ if observed.is_invalid() => invalid::workload(&active, without_pods(&active)),
        requirements => requirements.and_then(|requirements| workload(&active, requirements)),
    };
    workload.map_or(Participation::Untouchable, |workload| Participation::Planned(Box::new(workload)))
}

/// Where its target has its pods, or its status if it has no target.
fn placement(ActiveJob { timing, spec, state, history, .. }: &ActiveJob) -> Placement {
    unfinished(spec, &history.completed, timing.target.map_or(&state.placement, |target| &target.placement))
}

fn workload(job: &ActiveJob, requirements: &RoleRequirements) -> Option<Workload> {
    let ActiveJob { observed, spec, history, ref pods, .. } = *job;
    let common = without_pods(job);
    let victims = &common.victims;
    let stays = |pod: &&Arc<Pod>| {
        let is_there = exit(pod).is_none() || supervisor::can_stay(job, pod);
        let is_alive = pod.deletion.is_none() && is_there && !observed.is_lost(pod);
        is_alive && history.revision == spec.revision && !victims.contains(&pod.uid)
    };
    let (kept, keeps_pods) = (supervisor::kept_pods(job), supervisor::is_wanted(job));
    let member = |(slot, node): (&Slot, &Arc<str>)| {
        let kept = kept.get(slot).copied().filter(|pod| !victims.contains(&pod.uid));
        let pod = pods.current.get(slot).or(pods.standby.get(slot)).copied().filter(stays).or(kept);
        // The scheduler has the last word on where an unpinned pod is.
        let node = pod.and_then(|pod| pod.node.as_ref().or(membership(pod).pin.as_ref())).unwrap_or(node).clone();
        Member {
            slot: slot.clone(),
            node,
            pod: pod.cloned(),
            on_standby: pods.standby.contains_key(slot) || kept.is_some(),
            survives_restarts: keeps_pods && pod.is_some_and(|pod| supervisor::can_stay(job, pod)),
        }
    };

    let gpus = AcceptedGpus { too_small: history.too_small_gpus.clone(), ..spec.gpus.clone() };
    let of_role = |role: &str| {
        let mut pod = requirements.by_role.get(role)?.clone();
        let trains = role == TRAINER
            || (spec.is_leader(&Slot { role: role.into(), index: 0 }) && pod.requests.accelerators() > 0);
        if !gpus.is_any() && trains {
            Arc::make_mut(&mut pod).constraints.gpus = gpus.clone();
        }
        Some(pod)
    };
    let pod_set = |role: &Role| {
        let is_open = |index: &u32| !history.completed.contains(&Slot { role: role.name.clone(), index: *index });
        Some(PodSet {
            role: role.name.clone(),
            indexes: (0..role.replicas).filter(is_open).collect(),
            requirements: of_role(&role.name)?,
            labels: requirements.labels.get(&role.name)?.clone(),
        })
    };
    Some(Workload {
        trainer: of_role(TRAINER)?,
        program: requirements.program.clone(),
        labels: requirements.labels.get(TRAINER)?.clone(),
        support: spec.roles.iter().map(pod_set).collect::<Option<_>>()?,
        members: placement(job).iter().map(member).collect(),
        ..common
    })
}

/// All but what its pods need and where they are.
fn without_pods(job: &ActiveJob) -> Workload {
    let ActiveJob { observed, timing, spec, state, history, ref pods, .. } = *job;
    let (now, target) = (observed.now, timing.target);
    let is_named =
        |pod: &&Arc<Pod>| pod.deletion.is_none() && target.is_some_and(|target| job.is_victim_of(target, pod));
    let victims: BTreeSet<_> = observed.pods.iter().filter(is_named).map(|pod| pod.uid.clone()).collect();

    let moves = |target: &Target| target.placement != state.placement && placement(job) != state.placement;
    let pending = target.filter(|target| moves(target) || !victims.is_empty());
    let change = pending.and_then(|target| target.change.clone());
    let started = !state.placement.is_empty();
    let is_imminent = change.is_some()
        && timing.checkpoint_due.is_none()
        && pending.is_some_and(|target| (target.clear && timing.growth_due.is_none()) || !victims.is_empty());
    let last_resize = if is_imminent { Some(now) } else { history.resizes.last().map(|resize| resize.time) };
    let is_lending = change.as_ref().is_some_and(|change| change.cause.lends_capacity());
    let lending_from = if is_lending { state.placement.trainers() } else { 0 };
    let outlook = outlook(job);

    Workload {
        key: observed.job.key.clone(),
        generation: observed.job.generation,
        waiting_since: start_time(observed, state, history),
        sizes: sizes_left(job),
        is_group: job.is_group(),
        topology: TopologyRequest::of(&spec.trainers.template),
        leader: spec.leader().map(|slot| slot.role),
        has_run: history.first_run_time.is_some(),
        has_one_process: spec.processes == 1,
        started,
        placed_on: history.placed_on.clone(),
        admitted: state.admission_time,
        is_training: pods.running_trainers() > 0,
        // A resize that is about to begin loses that work anyway.
        budget: budget(job, &outlook, change.as_ref().filter(|_| is_imminent && started)),
        last_change: last_resize.max(state.admission_time).unwrap_or(now),
        is_overdue: history.progress.as_ref().and_then(Progress::end).is_some_and(|end| now.since(end) > OVERDUE),
        can_be_paused: can_be_paused(job),
        paused: paused(job, change.as_ref()),
        outlook: outlook.with_unsaved_work(unsaved_work(job).filter(|_| !is_imminent)),
        is_rewinding: history.progress.as_ref().is_some_and(|progress| progress.rewinds >= MOST_REWINDS),
        has_rewound: history.progress.as_ref().is_some_and(|progress| progress.rewinds > 0),
        completed: history.completed.clone(),
        cooldown_until: last_resize.filter(|_| started).map(|time| time.plus(observed.scale_cooldown())),
        size_before_lending: size_before_lending(&history.resizes).max(lending_from),
        regrow_after: state.regrow_after,
        backoff: state.backoff.as_ref().and_then(|backoff| backoff.in_force(now, spec.sizes.min())),
        refusals: state.backoff.as_ref().map_or(0, |backoff| backoff.count),
        minimum_was_refused: state
            .backoff
            .iter()
            .flat_map(|held| held.max_trainers)
            .any(|most| most < spec.sizes.min()),
        saves_work: history.saves_work == Some(true),
        blocks_disruption: blocks_disruption(&spec.trainers),
        unreachable_nodes: observed.unreachable_nodes.to_vec(),
        suspect_nodes: suspect_nodes(observed.suspects, &observed.job.key, &history.node_history, now),
        victims,
        change,
        ..Workload::default()
    }
}

/// A resize restarts no independent trainer, and a cooldown of zero asks for every resize at once.
fn budget(job: &ActiveJob, outlook: &Outlook, imminent: Option<&ResizeReason>) -> RestartBudget {
    if !job.is_group() || job.observed.scale_cooldown().is_zero() {
        return RestartBudget::default();
    }
    let resizes = job.history.resizes.iter().filter(|resize| resize.to > 0).map(|resize| (resize.time, resize.cause));
    RestartBudget::new(resizes.chain(imminent.map(|change| (job.observed.now, change.cause))), outlook.pause_seconds)
}

/// Scratch goes with its pods, and so would the checkpoint.
fn can_be_paused(job: &ActiveJob) -> bool {
    let ActiveJob { spec, history, .. } = *job;
    let has_saved = |progress: &Progress| {
        let is_recent =
            |time: Time| Some(time) > job.state.admission_time && job.observed.now.since(time) <= UNSAVED_AT_PAUSE;
        progress.rewinds == 0
            && (progress.saves_when_stopped || progress.checkpoint.as_ref().is_some_and(|saved| is_recent(saved.time)))
    };
    let resumes = history.progress.as_ref().is_some_and(has_saved);
    resumes
        && !job.observed.settings.ignores_logs
        && !history.is_on_scratch()
        && spec.deadline.or(spec.walltime).is_none()
}

fn paused(job: &ActiveJob, pending: Option<&ResizeReason>) -> Option<Time> {
    let last =
        job.history.resizes.iter().rfind(|resize| resize.to == 0).filter(|last| last.cause == ResizeCause::Paused);
    let is_pausing = pending.is_some_and(|change| change.cause == ResizeCause::Paused);
    is_pausing.then_some(job.observed.target_since).or(last.map(|resize| resize.time))
}

fn outlook(ActiveJob { observed, spec, state, history, .. }: &ActiveJob) -> Outlook {
    let is_early = state.admission_time.is_none_or(|admitted| observed.now.since(admitted) < FIRST_READING);
    Outlook::new(history.progress.as_ref(), spec.preferred, spec.progress.work_per_step)
        .expecting_readings(spec.progress.is_promised && is_early)
}

/// What a restart would throw away, if the logs give no reason to think that the job would resume.
fn unsaved_work(job: &ActiveJob) -> Option<UnsavedWork> {
    let (observed, progress) = (job.observed, job.history.progress.as_ref());
    let starts_over = job.history.saves_work == Some(false) || progress.is_some_and(|progress| progress.rewinds > 0);
    let is_read = !observed.settings.ignores_logs && !job.spec.progress.disabled;
    let since = job.pods.trainers().filter_map(|pod| running_since(pod)).max()?;
    (starts_over && is_read && job.is_group()).then(|| UnsavedWork::new(progress, observed.now.since(since)))
}

/// Once a trainer has run out of work the job is winding down, and new ones would find none. Nor would more lone copies help.
fn sizes_left(job: &ActiveJob) -> Sizes {
    let sizes = &job.spec.sizes;
    match job.history.completed.trainers() {
        0 if job.history.supervisor.group_formed == Some(false) => {
            // It takes two to find out that they have come to connect after all.
            let two = sizes.above(1).unwrap_or(sizes.min());
            let most = job.state.placement.trainers().max(two);
            sizes.only(|size| size <= most).unwrap_or_else(|| sizes.clone())
        }
        0 => sizes.clone(),
        done => Sizes::range(sizes.min().saturating_sub(done), job.state.placement.trainers().min(sizes.max())),
    }
}
