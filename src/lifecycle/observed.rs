//! Everything that a pass is told.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{ResourceOp, exit, is_lost, membership, supervision};
use crate::model::{
    Blocker, Job, NodeName, Phase, Pod, PoolClaim, Reason, RunState, ServerVersion, Storage, Target, Time, Uid,
};
use crate::progress::Reading;
use crate::supervisor::protocol::Order;
use crate::suspects::Suspects;

/// Everything known about one job at one moment.
#[derive(Clone, Copy)]
pub struct Observed<'a> {
    pub now: Time,
    pub settings: &'a JobSettings,
    pub job: &'a Job,
    /// The pods that it owns.
    pub pods: &'a [Arc<Pod>],
    /// Those that only show its demand, which are not among `pods`.
    pub placeholders: &'a [Arc<Pod>],
    /// Those that fill or empty its shared volume, which are not either.
    pub transfers: &'a [Arc<Pod>],
    /// The static pool's claims in its namespace, if it lacks a volume.
    pub pool: &'a [PoolClaim],
    pub ops_done: &'a BTreeSet<ResourceOp>,
    /// Something other than its spec has asked it to halt.
    pub is_halt_requested: bool,
    pub lost_nodes: &'a BTreeSet<NodeName>,
    /// Nodes that have not been ready for as long, on which it keeps its trainers unless giving them up would help.
    pub unreachable_nodes: &'a [NodeName],
    pub suspects: &'a Suspects,
    /// The names of the Services that it has, or can use.
    pub services: &'a BTreeSet<String>,
    /// What became of the pods that another controller made for it.
    pub predecessor: Option<&'a Predecessor>,
    /// The jobs that it has yet to see succeed.
    pub dependencies: &'a [(String, Dependency)],
    pub target: Option<&'a Target>,
    /// When the target's placement last changed.
    pub target_since: Time,
    pub admission: &'a Admission,
    /// Why the API server refuses its pods with a supervisor, if it takes them without.
    pub supervisor_refusal: Option<&'a str>,
    /// The API server's answer to the latest try at making a pod or Service, if that was a refusal.
    pub create_error: Option<&'a CreateError>,
    /// The kubelet's latest warning about a pod that is slow to start.
    pub warning: Option<(&'a Uid, &'a str)>,
    /// The ends of the logs that a pass asked for, where they could be read.
    pub logs: &'a BTreeMap<Uid, Option<String>>,
    /// What its log said when it was last read for progress.
    pub report: Option<&'a ProgressReport>,
}

impl<'a> Observed<'a> {
    pub(super) fn autoclean(&self) -> bool {
        self.job.spec.autoclean.unwrap_or(self.settings.autoclean)
    }

    pub(super) fn scale_cooldown(&self) -> Duration {
        self.job.spec.scale_cooldown.unwrap_or(self.settings.scale_cooldown)
    }

    pub(super) fn restart_limit(&self) -> u32 {
        self.job.spec.restart_limit.unwrap_or(self.settings.restart_limit)
    }

    pub(super) fn storage(&self) -> Option<&'a Storage> {
        self.job.spec.storage.as_deref()
    }

    /// What makes the spec invalid.
    pub(super) fn problem(&self) -> Option<&'a str> {
        self.job.problem.as_deref().or(match self.admission {
            Admission::Invalid(problem) => Some(problem),
            Admission::Unknown | Admission::Admitted | Admission::Refused(..) => None,
        })
    }

    /// Whether its spec, or admission's answer to it, keeps it from making pods.
    pub(super) fn is_invalid(&self) -> bool {
        self.problem().is_some() || matches!(self.admission, Admission::Refused(..))
    }

    /// Why the job may have no new pods, if the old operator's are in the way.
    pub(super) fn handover_wait(&self) -> Option<&'a str> {
        match self.predecessor? {
            Predecessor::Training(why) | Predecessor::Support(why) => Some(why),
            Predecessor::Ended { support, .. } => support.as_deref(),
        }
    }

    pub(super) fn is_lost(&self, pod: &Pod) -> bool {
        is_lost(pod, self.lost_nodes)
    }

    /// Whether nothing more is to be expected of the pod's work.
    pub(super) fn has_stopped(&self, pod: &Pod) -> bool {
        let is_deleted = pod.deletion.is_some_and(|deletion| deletion.complete) || pod.is_overdue(self.now);
        let was_never_started = supervision(pod).is_some_and(|supervision| supervision.order == Order::Wait);
        exit(pod).is_some() || was_never_started || is_deleted || self.is_lost(pod)
    }

    pub(super) fn have_all_stopped(&self) -> bool {
        self.pods.iter().all(|pod| self.has_stopped(pod))
    }

    /// What keeps the kubelet from starting the pod. A warning that the pod has got past does not count.
    pub(super) fn blocker(&self, pod: &'a Pod) -> Option<&'a str> {
        let warning = self.warning.filter(|(uid, _)| **uid == pod.uid && !membership(pod).is_initialising);
        match &membership(pod).state {
            RunState::Waiting(Some(Blocker::Image(why) | Blocker::Setup(why))) => Some(why),
            RunState::Waiting(None) => warning.map(|(_, warning)| warning),
            _ => None,
        }
    }
}

/// The daemon's flags that bear on one job.
#[derive(Clone, Debug, Default)]
pub struct JobSettings {
    pub restart_limit: u32,
    pub restart_backoff: Duration,
    pub autoclean: bool,
    pub scale_cooldown: Duration,
    pub lost_node_timeout: Duration,
    /// No log is read for progress, so what a status says of it may be long out of date.
    pub ignores_logs: bool,
    pub storage: StorageSettings,
    pub server: ServerVersion,
}

/// The daemon's flags about volumes and transfers.
#[derive(Clone, Debug, Default)]
pub struct StorageSettings {
    /// In bytes. Zero leaves scratch to the jobs that name no size.
    pub default_size: i64,
    /// The sizes that claims are made in.
    pub steps: Vec<i64>,
    pub class_name: Option<String>,
    pub transfer_image: Option<String>,
    pub transfer_patience: Duration,
}

impl StorageSettings {
    /// Why no job with this storage can start.
    pub fn obstacle(&self, storage: &Storage) -> Option<&'static str> {
        let is_hindered = storage.has_transfers() && self.transfer_image.is_none();
        is_hindered.then_some("inputs and outputs need the daemon's --transfer-image; ask an administrator")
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

impl CreateError {
    pub(super) fn reason(&self) -> Reason {
        if self.by_quota { Reason::QuotaExceeded } else { Reason::CreateRefused }
    }
}

/// What the old operator's objects say of a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Predecessor {
    /// Its trainers run or will, as the text says.
    Training(String),
    /// Its trainers have ended. The text, if any, names the supporting pods that still run.
    Ended { succeeded: bool, support: Option<String> },
    /// Only supporting pods are left, which new trainers would mistake for their own.
    Support(String),
}

/// What the log of a watched pod said.
#[derive(Clone, Debug)]
pub struct ProgressReport {
    pub pod: Arc<Pod>,
    pub layout: (u32, u32),
    pub reading: Reading,
}

/// What has become of a job that another waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dependency {
    Missing,
    Unfinished,
    Ended(Phase),
    /// It waits for the other in turn, directly or not.
    InCycle,
}
