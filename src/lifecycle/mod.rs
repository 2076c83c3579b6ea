//! A job's life: from its spec, its pods and its target, the next status and the writes that follow from it.
//!
//! [`step`] decides from state alone. Its caller must store the status before it acts, and every action follows from
//! that status and the pods. So wherever the daemon dies, the next step finishes the work and counts nothing twice.

#[path = "pods/keep_up.rs"]
mod actions;
#[path = "status/codes.rs"]
mod blame;
#[path = "workload.rs"]
mod contender;
#[path = "status/describe.rs"]
mod describe;
#[path = "status/events.rs"]
mod events;
mod first_start;
mod handover;
#[path = "failure/log_tail.rs"]
mod log_tail;
#[path = "manifests/pod.rs"]
mod manifest;
#[path = "manifests/mounts.rs"]
mod mounts;
mod naming;
#[path = "pods/placeholders.rs"]
mod placeholders;
#[path = "status/replicas.rs"]
mod replica_statuses;
#[path = "resize/regroup.rs"]
mod resize;
#[path = "failure/restart.rs"]
mod restart;
#[path = "classify.rs"]
mod roster;
mod runtime;
#[path = "storage/scratch.rs"]
mod scratch;
#[path = "failure/backoff.rs"]
mod setback;
#[path = "storage/transfer.rs"]
mod stages;
mod success;
#[path = "manifests/transfer.rs"]
mod transfers;
#[path = "failure/cause.rs"]
mod trouble;
#[path = "storage/volume.rs"]
mod volume;
#[path = "progress.rs"]
mod watching;

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

pub use actions::{Action, ActionStage, NewPod, ResourceOp, clear_away};
pub use contender::{RoleRequirements, Standing, standing};

pub use events::{Event, events, news};
pub use first_start::{is_unrecorded, recover};
pub use handover::Predecessor;
pub use manifest::{isolation_manifest, pin, pod_manifest, push, service_manifest};
pub use naming::{own_name, pod_name, spare_pod_name};
pub use placeholders::{PlaceholderSettings, placeholder_manifest};
pub use roster::lost_nodes;
pub use transfers::transfer_manifest;
pub use volume::{StorageSettings, adoption, claim_manifest, is_provided, lacks_volume};
pub use watching::{Report, Watch};

use crate::model::{
    Job, NodeName, Outcome, Phase, Pod, PoolClaim, Reason, Restart, RestartCause, ServerVersion, Slot, Status, Target,
    Time, TimeExt, Uid, count,
};
use roster::ClassifiedPods;

/// The daemon's flags that bear on one job.
#[derive(Clone, Debug, Default)]
pub struct JobSettings {
    pub restart_limit: u32,
    pub restart_backoff: Duration,
    pub autoclean: bool,
    pub scale_cooldown: Duration,
    pub lost_node_timeout: Duration,
    pub storage: StorageSettings,
    pub server: ServerVersion,
}

/// Everything known about one job at one moment.
#[derive(Clone, Copy)]
pub struct Observed<'a> {
    pub now: Time,
    pub policy: &'a JobSettings,
    pub job: &'a Job,
    /// The pods that it owns.
    pub pods: &'a [Arc<Pod>],
    /// Those that only show its demand, which are not among `pods`.
    pub placeholders: &'a [Arc<Pod>],
    /// Those that fill or empty its shared volume, which are not either.
    pub transfers: &'a [Arc<Pod>],
    /// The static pool's claims in its namespace, if it [`lacks_volume`].
    pub pool: &'a [PoolClaim],
    pub ops_done: &'a BTreeSet<ResourceOp>,
    /// Something other than its spec has asked it to halt.
    pub is_halt_requested: bool,
    pub lost_nodes: &'a BTreeSet<NodeName>,
    pub has_service: bool,
    /// What became of the pods that another controller made for it.
    pub predecessor: Option<&'a Predecessor>,
    pub target: Option<&'a Target>,
    /// When the target's placement last changed.
    pub target_since: Time,
    pub admission: &'a Admission,
    /// The API server's answer to the latest try at making a pod or Service, if that was a refusal.
    pub refusal: Option<&'a CreateError>,
    /// The kubelet's latest warning about a pod that is slow to start.
    pub warning: Option<(&'a Uid, &'a str)>,
    /// The ends of the logs that a step asked for, where they could be read.
    pub logs: &'a BTreeMap<Uid, Option<String>>,
    /// What its log said when it was last read for progress.
    pub report: Option<&'a Report>,
}

impl Observed<'_> {
    fn autoclean(&self) -> bool {
        self.job.spec.autoclean.unwrap_or(self.policy.autoclean)
    }
    fn scale_cooldown(&self) -> Duration {
        self.job.spec.scale_cooldown.unwrap_or(self.policy.scale_cooldown)
    }
}

/// What a dry run of the job's pods said.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Admission {
    #[default]
    Unknown,
    Admitted,
    /// Not now, for the reason given.
    Refused(Reason, String),
    /// Never, unless the spec changes.
    Invalid(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CreateError {
    /// The first of an unbroken run of refusals.
    pub since: Time,
    pub by_quota: bool,
    pub message: String,
}

#[derive(Debug, Default)]
pub struct Reconciliation {
    pub status: Status,
    pub actions: Vec<Action>,
    /// When a timer runs out, and the job needs another step even if nothing else happens.
    pub wake_at: Option<Time>,
    /// A pod that is slow to start without saying why. Its events might.
    pub slow_pod: Option<Arc<Pod>>,
    /// Failed pods whose logs would improve this step. Read them and take it again.
    pub logs_wanted: Vec<Arc<Pod>>,
    pub watch: Option<Watch>,
}

pub fn step(seen: Observed) -> Reconciliation {
    let seen = seen.without_futile_target();
    let mut life = Reconciler { seen, status: seen.job.status.clone(), resized: false, logs_wanted: Vec::new() };
    if seen.job.deleting {
        // Whether the pods go with it is the choice of whoever deleted it.
        let pods = seen.pods.iter().chain(seen.transfers).chain(seen.placeholders);
        let actions = pods.flat_map(|pod| actions::let_go(pod, seen.lost_nodes, seen.now)).collect();
        return Reconciliation { status: life.status, actions, ..Reconciliation::default() };
    }
    life.record_chores();
    if !life.has_ended() {
        life.advance();
    }
    life.record_scratch();
    life.store();
    // A job that had ended keeps its words, and so does one that another controller finished.
    if seen.job.status.completion_time.is_none() || life.status.completion_time.is_none() {
        life.summarise();
    }
    if life.status.observed_generation > 0 {
        life.status.observed_generation = seen.job.generation;
    }
    life.take_census();
    let (actions, wake_at, slow_pod) = (life.actions(), life.wake_at(), life.slow_pod());
    Reconciliation {
        watch: life.watch(),
        status: life.status,
        actions,
        wake_at,
        slow_pod,
        logs_wanted: life.logs_wanted,
    }
}

/// A step in the making. Each file in this module adds one concern.
struct Reconciler<'a> {
    seen: Observed<'a>,
    status: Status,
    /// This step took up a new size.
    resized: bool,
    logs_wanted: Vec<Arc<Pod>>,
}

impl<'a> Reconciler<'a> {
    fn advance(&mut self) {
        let Observed { job, now, .. } = self.seen;
        self.status.observed_generation = job.generation;
        self.take_over();
        self.record_progress();
        if !self.has_ended() {
            self.record_results();
        }
        if !self.has_ended() && (job.spec.halt || self.seen.is_halt_requested) {
            self.end(Phase::Halted, Reason::Halted, "it was halted".into());
        }
        if !self.has_ended() {
            self.notice_failed_fetch();
        }
        if !self.has_ended() {
            self.judge_troubles();
        }
        if !self.has_ended() && job.spec.suspend {
            self.suspend();
        } else if !self.has_ended() {
            self.status.start_time.get_or_insert(start_time(job, now));
            match self.time_limits().find(|(_, _, due)| now >= *due) {
                Some((name, limit, _)) => {
                    let message = format!("it did not finish within its {name} of {} s", limit.as_secs());
                    self.end(Phase::Failed, Reason::DeadlineExceeded, message);
                }
                None if !self.provide() => {}
                None => {
                    self.take_up_edit();
                    self.note_setbacks();
                    self.take_up_target();
                    self.regroup();
                    self.conclude_restart();
                    self.describe();
                    self.record_chores();
                }
            }
        }
    }

    /// The name, length and end of each limit that has begun to run.
    fn time_limits(&self) -> impl Iterator<Item = (&'static str, Duration, Time)> + use<> {
        let (spec, status) = (&self.seen.job.spec, &self.status);
        let limits =
            [("deadline", spec.deadline, status.start_time), ("walltime", spec.walltime, status.first_run_time)];
        limits.into_iter().filter_map(|(name, limit, start)| Some((name, limit?, start?.plus(limit?))))
    }

    fn roster(&self) -> ClassifiedPods<'a> {
        ClassifiedPods::new(self.seen.pods, &self.seen.job.spec, &self.status)
    }

    /// Whether it has stopped training for good. It may still be storing.
    fn has_ended(&self) -> bool {
        self.status.training_end().is_some()
    }

    fn is_group(&self) -> bool {
        self.seen.job.spec.runtime.is_group()
    }

    fn is_finishing(&self) -> bool {
        success::is_finishing(&self.seen.job.spec, &self.status)
    }

    fn problem(&self) -> Option<&'a str> {
        match self.seen.admission {
            Admission::Invalid(problem) => Some(self.seen.job.problem.as_ref().unwrap_or(problem)),
            _ => self.seen.job.problem.as_deref(),
        }
    }

    /// Outdates every trainer that exists, those on standby included, and the roles that restart with them.
    fn start_afresh(&mut self) {
        let latest = self.seen.pods.iter().map(|pod| roster::membership(pod).attempt).max().unwrap_or(0);
        self.status.attempt = self.status.attempt.max(latest).saturating_add(1);
        let spec = &self.seen.job.spec;
        let stays_done = |slot: &Slot| !spec.starts_afresh(slot) || (slot.is_trainer() && !spec.runtime.is_group());
        self.status.completed.retain(stays_done);
    }

    /// Holds new pods back for `wait`. A restart that is already under way covers this one too.
    fn begin_restart(&mut self, cause: RestartCause, message: String, wait: Duration) {
        self.status.restart.get_or_insert(Restart {
            cause,
            message,
            not_before: self.seen.now.plus(wait),
            failure: None,
        });
    }

    fn take_up_edit(&mut self) {
        let revision = &self.seen.job.spec.revision;
        if self.status.revision == *revision || self.problem().is_some() || *self.seen.admission != Admission::Admitted
        {
            return;
        }
        self.status.revision = revision.clone();
        self.status.backoff = None;
        self.status.completed.retain(Slot::is_trainer);
        // Another program goes at another speed.
        self.status.progress = None;
        if !self.status.placement.is_empty() {
            self.start_afresh();
            self.begin_restart(RestartCause::Edit, "its spec was edited".into(), Duration::ZERO);
        }
    }

    fn suspend(&mut self) {
        if !self.status.placement.is_empty() {
            self.start_afresh();
        }
        self.status.start_time = None;
        let message = match self.seen.pods.iter().filter(|pod| !self.has_stopped(pod)).count() {
            0 => "it holds 0 trainers until spec.suspend is false".into(),
            stopping => format!("waiting for {} to stop", count(stopping, "pod")),
        };
        self.give_up_room(Phase::Suspended, Reason::Suspended, message);
    }

    fn end(&mut self, phase: Phase, reason: Reason, message: String) {
        let (time, error_code) = (self.seen.now, self.status.error_code);
        if self.has_outputs() {
            self.status.outcome = Some(Outcome { phase, reason, message: message.clone(), error_code, time }.into());
        } else {
            self.status.completion_time = Some(time);
        }
        if let Some(progress) = &mut self.status.progress {
            progress.seconds_left = None;
            progress.percent = progress.percent.map(|percent| if phase == Phase::Succeeded { 100 } else { percent });
        }
        self.give_up_room(phase, reason, message);
    }

    fn give_up_room(&mut self, phase: Phase, reason: Reason, message: String) {
        let status = &mut self.status;
        status.placement.clear();
        (status.restart, status.backoff, status.regrow_after, status.admission_time) = (None, None, None, None);
        (status.phase, status.reason, status.message) = (phase, reason, message);
    }

    fn wake_at(&self) -> Option<Time> {
        let (spec, status) = (&self.seen.job.spec, &self.status);
        let timers = match status.completion_time {
            None if self.has_ended() => Vec::new(),
            Some(ended) => vec![spec.time_to_live.map(|ttl| ended.plus(ttl))],
            None => vec![
                self.time_limits().map(|(_, _, due)| due).min(),
                status.restart.as_ref().map(|restart| restart.not_before),
                resize::growth_due(self.seen),
                watching::checkpoint_due(self.seen),
            ],
        };
        timers.into_iter().flatten().filter(|time| *time > self.seen.now).min()
    }
}

/// When the job joined the line. Creation times have whole seconds, so a job seen at once gets the finer time.
fn start_time(job: &Job, now: Time) -> Time {
    let was_missed = job.status.phase != Phase::Suspended && now.since(job.created) > Duration::from_secs(2);
    job.status.start_time.unwrap_or(if was_missed { job.created } else { now })
}
