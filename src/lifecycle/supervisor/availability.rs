//! Which pods get a supervisor. Either all of an attempt's ranks have one or none has, since they meet in different ways.

use std::{sync::Arc, time::Duration};

use super::command::may_need_supervisor;
use crate::lifecycle::{
    ActiveJob, JobSettings, Observed, Stop, exit, manifests::runs_in_place, membership, runtime, supervision,
};
use crate::model::{Active, History, Installation, Job, Phase, Pod, Reason, Role, Slot, Spec, TimeExt, Unavailable};

/// How long a job does without supervisors after one could not be installed.
const RETRY_AFTER: Duration = Duration::from_secs(3600);
/// How long a pull that has failed gets, for a command that may not join the group without a supervisor. The first allows
/// for one more try by the kubelet. The second, for when other pods have the image, lets the job move off a stuck node.
const PULL_PATIENCE: (Duration, Duration) = (Duration::from_secs(20), Duration::from_secs(300));

fn ranked_roles(spec: &Spec) -> impl Iterator<Item = &Role> {
    spec.all_roles().filter(|role| spec.is_ranked(&Slot { role: role.name.clone(), index: 0 }))
}

/// Without a `command` nobody but the node knows what the container runs. A launcher's trainers need not run anything.
pub fn can_supervise(spec: &Spec, settings: &JobSettings) -> bool {
    let suits = |role: &Role| {
        let pod = &role.template["spec"];
        let has_command = pod["containers"][0]["command"][0].is_string();
        (has_command || spec.runtime.has_launcher) && role.in_place.is_none() && pod["os"]["name"] != "windows"
    };
    spec.supervisor
        && spec.runtime.is_group
        && settings.storage.transfer_image.is_some()
        && ranked_roles(spec).all(suits)
}

/// Holds back a job whose launcher could not reach its trainers. One that runs has its supervisors already.
pub fn check_required(observed: &Observed, active: &Active) -> Result<(), Stop> {
    let runtime = observed.job.spec.runtime;
    let lack = match observed.supervisor_refusal {
        _ if !runtime.has_launcher || active.phase == Phase::Running || observed.problem().is_some() => return Ok(()),
        Some(why) => format!("the API server refuses pods that have one: {why}"),
        None if observed.settings.storage.transfer_image.is_none() => {
            "the daemon has no --transfer-image to take it from; ask an administrator".into()
        }
        None => return Ok(()),
    };
    Err(Stop::Await(Reason::SetupFailed, format!("the {} runtime needs a supervisor, and {lack}", runtime.name)))
}

pub fn is_wanted(job: &ActiveJob) -> bool {
    let (observed, unavailable) = (job.observed, &job.history.supervisor.unavailable);
    can_supervise(job.spec, observed.settings)
        && observed.supervisor_refusal.is_none()
        && unavailable.as_ref().is_none_or(|unavailable| observed.now >= unavailable.until)
}

/// Whether the pods still to be made for this attempt get one. An earlier version may have made the first of them.
pub fn is_supervised(job: &ActiveJob, attempt: u32) -> bool {
    is_wanted(job) && ranks(job).all(|pod| membership(pod).attempt != attempt || supervision(pod).is_some())
}

fn ranks<'a>(job: &'a ActiveJob) -> impl Iterator<Item = &'a Arc<Pod>> {
    job.pods.placed().filter(|(slot, _)| job.spec.is_ranked(slot)).map(|(_, pod)| pod)
}

pub fn has_mixed_pods(job: &ActiveJob) -> bool {
    let current = || ranks(job).filter(|pod| membership(pod).attempt == job.history.attempt);
    current().any(|pod| supervision(pod).is_some()) && current().any(|pod| supervision(pod).is_none())
}

/// Whether the next attempt's new pods can start early. A supervisor holds its command back until the attempt begins,
/// which a container's own probes would take for a fault.
pub fn stages(job: &ActiveJob) -> bool {
    match is_supervised(job, job.history.attempt.saturating_add(1)) {
        true => runs_in_place(job.spec),
        false => runtime::of(job.spec.runtime).has_standby(),
    }
}

/// What in the job itself keeps a group that may still train from restarting in place.
pub fn why_pods_are_replaced(Job { spec, status, .. }: &Job) -> Option<&str> {
    let container = &spec.trainers.template["spec"]["containers"][0];
    Some(match &status.supervisor.unavailable {
        _ if !spec.runtime.is_group || status.training_end().is_some() => return None,
        Some(unavailable) => &unavailable.message,
        None if !spec.supervisor => "spec.supervisor is false",
        None if !container["command"][0].is_string() && !spec.runtime.has_launcher => {
            "its container has no command for a supervisor to run"
        }
        None if !runs_in_place(spec) => "its container has a probe or a preStop hook",
        None if History::read(status).is_on_scratch() => "its volume is scratch",
        None if status.supervisor.replaces_pods => {
            "its command failed early when it ran again in the same pod; setup that cannot run twice belongs in an init container"
        }
        None => return None,
    })
}

pub struct Fallback {
    pub unavailable: Option<Unavailable>,
    /// The current attempt cannot start as it is, for this reason.
    pub restart: Option<String>,
}

/// A job whose supervisor cannot be had runs without. One with a launcher cannot, so for it that is like any other image
/// that cannot be pulled or run.
pub fn fall_back(job: &ActiveJob) -> Fallback {
    if job.spec.runtime.has_launcher {
        return Fallback { unavailable: None, restart: None };
    }
    let (now, known) = (job.observed.now, &job.history.supervisor.unavailable);
    let installation = |pod: &'_ Pod| supervision(pod).map(|supervision| supervision.installation.clone());
    let works_elsewhere = job.observed.pods.iter().any(|pod| installation(pod) == Some(Installation::Done));
    let failure = job.pods.placed().find_map(|(slot, pod)| {
        let Some(Installation::Failed(why)) = installation(pod) else { return None };
        let is_current = job.pods.current.contains_key(slot) && membership(pod).disruption.is_none();
        let patience = if works_elsewhere { PULL_PATIENCE.1 } else { PULL_PATIENCE.0 };
        let has_waited = exit(pod).is_some() || now.since(pod.created) >= patience || !may_need_supervisor(job.spec);
        let message = format!("the supervisor could not be installed in the pod of {slot}: {why}");
        // Growth onto a node that is alone in failing is called off, as for any pod that is stuck.
        (has_waited && (is_current || !works_elsewhere)).then_some((message, is_current))
    });
    let refusal =
        job.observed.supervisor_refusal.map(|why| format!("the API server refuses pods with a supervisor: {why}"));
    let is_in_force = |known: &&Unavailable| now < known.until || refusal.is_some();
    let new = failure.as_ref().map(|(message, _)| message.clone()).or(refusal.clone());
    let unavailable = match (known.as_ref().filter(is_in_force), new) {
        (Some(known), _) => Some(known.clone()),
        (None, Some(message)) => Some(Unavailable { message, until: now.plus(RETRY_AFTER) }),
        (None, None) => known.clone().filter(|_| !works_elsewhere),
    };
    Fallback { unavailable, restart: failure.filter(|(_, is_current)| *is_current).map(|(message, _)| message) }
}
