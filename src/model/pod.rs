//! A pod: what it takes from a node and, for our own, how it is doing.

use std::{any::Any, sync::Arc, time::Duration};

use super::{
    Colocation, Constraints, DOWNLOAD, DynEq, JobKey, Labels, NodeName, PodClaim, Resources, Slot, Supervision, Time,
    TimeExt, UPLOAD, Uid,
};

/// How long past its grace period a pod may linger before nobody waits for it any more.
const LINGER: Duration = Duration::from_secs(60);

/// What a pod asks of the scheduler and of its namespace's quotas.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodRequirements {
    /// Init containers, sidecars, overhead and one pod slot included.
    pub requests: Resources,
    pub limits: Resources,
    pub priority: i32,
    pub priority_class: Option<String>,
    /// Its PriorityClass has `preemptionPolicy: Never`.
    pub never_preempts: bool,
    pub has_deadline: bool,
    /// It ends by itself, unlike a service's pod.
    pub runs_to_completion: bool,
    pub constraints: Constraints,
    pub colocation: Colocation,
    pub device_claims: Vec<PodClaim>,
}

impl PodRequirements {
    /// It only fills capacity that nobody else wants.
    pub fn is_filler(&self) -> bool {
        self.priority < 0
    }

    pub fn preempts_filler(&self) -> bool {
        !self.is_filler() && !self.never_preempts
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub namespace: Arc<str>,
    pub name: String,
    pub uid: Uid,
    pub created: Time,
    pub labels: Labels,
    pub requirements: Arc<PodRequirements>,
    /// The node it is bound to.
    pub node: Option<NodeName>,
    /// The node where the scheduler is preempting on its behalf.
    pub nominated: Option<NodeName>,
    pub unschedulable: Option<Unschedulable>,
    /// Its phase is final, so it holds no capacity.
    pub ended: bool,
    pub deletion: Option<Deletion>,
    /// Present on the pods that Bellows made.
    pub membership: Option<Box<Membership>>,
    /// It only shows a node autoscaler what its job waits for, and any other pod may preempt it.
    pub is_placeholder: bool,
    pub details: Option<Arc<dyn PodDetails>>,
    /// The container runtime could create none of its containers.
    pub has_create_error: bool,
}

/// What one of the controller's extensions keeps about a pod that it has recognised.
pub trait PodDetails: DynEq {
    /// What the extension looks the pod up by.
    fn index_key(&self) -> &str;
}

impl PartialEq for dyn PodDetails {
    fn eq(&self, other: &Self) -> bool {
        self.dyn_eq(other)
    }
}

impl Eq for dyn PodDetails {}

impl Pod {
    pub fn details<T: PodDetails>(&self) -> Option<&T> {
        (self.details.as_deref()? as &dyn Any).downcast_ref()
    }

    pub fn owner(&self) -> Option<&JobKey> {
        self.membership.as_ref()?.owner.as_ref()
    }

    /// It fills or empties its job's shared volume, and has no place in the job.
    pub fn is_transfer(&self) -> bool {
        self.membership.as_ref().is_some_and(|member| [DOWNLOAD, UPLOAD].contains(&&*member.slot.role))
    }

    /// It was deleted, and waits for more than a finalizer. No event tells if that stalls.
    pub fn awaits_removal(&self) -> bool {
        self.deletion.is_some_and(|deletion| !deletion.complete || deletion.is_torn)
    }

    /// It was deleted, and should have been gone a while ago.
    pub fn is_overdue(&self, now: Time) -> bool {
        self.deletion.is_some_and(|deletion| now > deletion.deadline.plus(LINGER))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unschedulable {
    pub since: Time,
    /// The scheduler's own words.
    pub message: String,
    /// It found a node, and could not bind the pod. Only our own pods are marked for that, as no capacity would help.
    pub is_error: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deletion {
    /// When its grace period runs out.
    pub deadline: Time,
    /// No grace is left, so only finalizers keep the object.
    pub complete: bool,
    /// It has no finalizer either. An API server that dies in the middle of a deletion leaves it so for good.
    pub is_torn: bool,
}

/// A pod's part in one of our jobs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    /// Absent once the job was deleted with `--cascade=orphan`.
    pub owner: Option<JobKey>,
    pub slot: Slot,
    pub attempt: u32,
    /// The number of trainers it was told about.
    pub size: u32,
    /// The fingerprint of the spec it was made from.
    pub revision: String,
    pub pin: Option<NodeName>,
    /// When it was bound to its node.
    pub scheduled: Option<Time>,
    /// Its IP address, once it has one.
    pub address: String,
    /// The container whose exit is the pod's result.
    pub container: String,
    /// Our finalizer still keeps its result from vanishing.
    pub has_finalizer: bool,
    pub state: RunState,
    /// An init container is at work, which may take any time.
    pub is_initialising: bool,
    /// How often the kubelet has restarted the working container, and how that last ended.
    pub restarts_in_place: Option<(u32, Exit)>,
    pub disruption: Option<Disruption>,
    /// Present if it has containers that store its scratch folders.
    pub storing: Option<Box<Storing>>,
    /// Present if its command runs under a supervisor. Its attempt and size can then change.
    pub supervision: Option<Box<Supervision>>,
}

impl Membership {
    /// A supervisor that waits for its next attempt has the log of the earlier ones.
    pub fn has_log(&self) -> bool {
        !matches!(self.state, RunState::Waiting(_)) || self.supervision.as_ref().is_some_and(|each| each.is_alive)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Storing {
    /// Which of them has been told to begin.
    pub turn: Option<usize>,
    /// The termination message of each that has ended.
    pub messages: [Option<String>; 2],
}

/// The state of the container that does the work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RunState {
    Waiting(Option<Blocker>),
    Running {
        since: Time,
    },
    /// It failed, and the kubelet will start it again in the same pod.
    Restarting(Exit),
    Exited(Exit),
}

impl Default for RunState {
    fn default() -> Self {
        Self::Waiting(None)
    }
}

/// What keeps the kubelet from starting a container, in its words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Blocker {
    Image(String),
    Setup(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Exit {
    /// The container that ended the pod: the working one, or an init container that failed.
    pub container: String,
    /// Absent if the pod failed without any container reporting.
    pub code: Option<i32>,
    pub reason: String,
    /// The termination message, which the kubelet fills from the end of the log.
    pub message: String,
    pub started: Option<Time>,
    pub finished: Option<Time>,
}

/// Something other than its own program stopped the pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Disruption {
    /// Deleted before it had finished, by whom is not known.
    Deleted,
    /// Its supervisor stopped the command, as the daemon had told it to.
    Stopped,
    /// Evicted, preempted or shut down with its node, as the text says.
    Evicted(String),
    /// Evicted from a node that ran short, which the pod itself may have caused.
    NodePressure(String),
    /// The kubelet would not take it.
    Rejected(String),
}
