//! What the autoscaler asks of one job.

use std::{collections::BTreeSet, sync::Arc};

use super::{GpuType, NodeName, PlacedOn, Placement, Reason, ResizeCause, Time, Uid};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    /// The generation of the spec that was planned for.
    pub generation: i64,
    /// Every pod that the job should have. Empty while it waits.
    pub placement: Placement,
    pub placed_on: PlacedOn,
    /// Those of its resource claims included.
    pub gpus_per_trainer: u32,
    pub unpinned: Vec<Unpinned>,
    /// The smallest GPUs that its trainers are on, if its minimum would also fit on larger ones.
    pub smaller_gpus: Option<SmallerGpus>,
    /// Pods that must go, even where their slot stays.
    pub victims: BTreeSet<Uid>,
    /// The capacity for the pods still to be made is free now, not merely promised.
    pub clear: bool,
    /// Why the placement differs from the one in the job's status.
    pub change: Option<ResizeReason>,
    /// Somebody who cannot work is waiting for the victims' capacity, so they must go now, whatever the cause.
    pub is_urgent: bool,
    /// More nodes would let the job start, and it may ask for them.
    pub wants_nodes: bool,
    /// The job is better off without its trainers on nodes that are not ready.
    pub gives_up_unreachable: bool,
    /// Its minimum would not fit even an empty cluster if it kept off one of its nodes.
    pub needs_every_node: bool,
    /// Why the job has this size, or waits.
    pub reason: Reason,
    pub message: String,
    /// Until when capacity that the job gave up stays free.
    pub regrow_after: Option<Time>,
}

/// A role whose pods cannot be pinned, and what a pod's node must have in common with its planned one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unpinned {
    pub role: Arc<str>,
    pub labels: Vec<String>,
    /// For each GPU type that no label names, the hostnames of its nodes.
    pub hosts_by_type: Vec<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SmallerGpus {
    pub gpu: GpuType,
    pub nodes: Vec<NodeName>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResizeReason {
    pub cause: ResizeCause,
    pub message: String,
}

impl ResizeReason {
    pub fn idle_capacity() -> Self {
        Self { cause: ResizeCause::IdleCapacity, message: "there was idle capacity".into() }
    }
}
