//! What the autoscaler is given.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use super::budget::RestartBudget;
use crate::{
    model::{
        JobKey, Labels, Node, NodeName, PlacedOn, Pod, PodRequirements, Quota, Resize, ResizeReason, SchedulingBackoff,
        Sizes, Slot, SlotSet, Team, Time, TopologyRequest, Uid,
    },
    progress::Outlook,
};

/// The cluster at one moment.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub now: Time,
    pub nodes: Vec<Arc<Node>>,
    /// Every pod in the cluster. One of ours that is no job's member is taken to be on its way out.
    pub pods: Vec<Arc<Pod>>,
    pub quotas: Vec<Arc<Quota>>,
    pub teams: Vec<Arc<Team>>,
    pub jobs: Vec<Workload>,
    /// Jobs that cannot be planned just now, and whose pods stay as they are.
    pub untouchable: HashSet<Uid>,
}

/// A job that wants capacity.
#[derive(Clone, Debug, Default)]
pub struct Workload {
    pub key: JobKey,
    pub generation: i64,
    /// Its place in the queue.
    pub waiting_since: Time,
    pub sizes: Sizes,
    /// Its trainers are numbered without gaps, and all restart when one leaves.
    pub is_group: bool,
    pub trainer: Arc<PodRequirements>,
    /// Those of its trainers.
    pub labels: Labels,
    pub topology: TopologyRequest,
    /// Each of its trainers starts a single training process.
    pub has_one_process: bool,
    /// Jobs with the same program are expected to gain alike from a GPU type.
    pub program: Arc<str>,
    /// Its speed on each GPU type, which only a simulation can know.
    pub true_speeds: Option<Arc<BTreeMap<Arc<str>, f64>>>,
    pub support: Vec<PodSet>,
    /// The supporting role that trains with the group.
    pub leader: Option<Arc<str>>,
    /// The pods that it has been assigned, whether or not they exist yet.
    pub members: Vec<Member>,
    /// Its status records a placement, so it has been admitted.
    pub started: bool,
    /// Empty if it was last placed by a release that knew no GPU types, or on nodes without labels.
    pub placed_on: PlacedOn,
    /// When it was last admitted.
    pub admitted: Option<Time>,
    /// It has been running at some time.
    pub has_run: bool,
    /// Some of its trainers run.
    pub is_training: bool,
    pub outlook: Outlook,
    /// Resizes send it back to its first step, so it gets no optional ones.
    pub is_rewinding: bool,
    /// Its latest resize did.
    pub has_rewound: bool,
    /// Slots whose work is done, and which are never filled again.
    pub completed: SlotSet,
    /// No optional resize before this time.
    pub cooldown_until: Option<Time>,
    pub budget: RestartBudget,
    /// When it was last started or resized.
    pub last_change: Time,
    /// Its log has stood still for long past the time at which it should have ended.
    pub is_overdue: bool,
    /// It has just saved its work and is known to resume, and has no time limit that a pause would use up.
    pub can_be_paused: bool,
    /// When it was paused, if that is how it last lost all its trainers.
    pub paused: Option<Time>,
    /// The size it had before it gave capacity to other people's pods, or zero.
    pub size_before_lending: u32,
    /// What its status says of the regrow delay, for a daemon that has just started.
    pub regrow_after: Option<Time>,
    /// The limits that still apply since its pods were last refused.
    pub backoff: Option<SchedulingBackoff>,
    /// How many backoffs it has had in a row.
    pub refusals: u32,
    /// The latest refusal left it less than its minimum.
    pub minimum_was_refused: bool,
    /// It has been seen to save a checkpoint or to resume from one.
    pub saves_work: bool,
    /// Its template asks Karpenter to wait for its trainers.
    pub blocks_disruption: bool,
    /// Nodes that have long been not ready, on which it still has pods.
    pub unreachable_nodes: Vec<NodeName>,
    /// Its spec can make no pods, so it can only lose the ones that it has.
    pub is_invalid: bool,
    /// The nodes that it should keep off because they may be broken, the best founded first.
    pub suspect_nodes: Vec<NodeName>,
    /// Victims and cause of an earlier target that is not carried out yet.
    pub victims: BTreeSet<Uid>,
    pub change: Option<ResizeReason>,
}

/// A supporting role's unfinished pods.
#[derive(Clone, Debug)]
pub struct PodSet {
    pub role: Arc<str>,
    pub indexes: Vec<u32>,
    pub requirements: Arc<PodRequirements>,
    pub labels: Labels,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub slot: Slot,
    pub node: NodeName,
    pub pod: Option<Arc<Pod>>,
    /// Its pod only waits for the next group to form, so removing it disturbs nobody.
    pub on_standby: bool,
    /// Its pod stays when the group restarts.
    pub survives_restarts: bool,
}

impl Member {
    pub(super) fn is_bound(&self) -> bool {
        self.pod.as_ref().is_some_and(|pod| pod.node.is_some())
    }

    pub(super) fn is_working(&self) -> bool {
        self.is_bound() && !self.on_standby
    }
}

/// The size that the job would have, had it not given capacity to other people's pods. Zero if it has that size.
pub fn size_before_lending(resizes: &[Resize]) -> u32 {
    resizes.iter().fold(0, |before, resize| {
        let lost = resize.from.saturating_sub(resize.to);
        let before = if resize.cause.lends_capacity() { before.max(resize.from) } else { before.saturating_sub(lost) };
        if before > resize.to { before } else { 0 }
    })
}
