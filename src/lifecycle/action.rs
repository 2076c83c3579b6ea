//! The writes that a pass asks for.

use std::{collections::BTreeSet, sync::Arc};

use super::{is_lost, membership};
use crate::model::{NodeName, Pod, Slot, Time};
use crate::supervisor::protocol::{Instruction, Order};

/// One write. They come in one list, in the order in which to carry them out: writes to pods, other deletions, placeholders, and
/// last what the job needs in order to run. Writes to different pods may be sent together, and so may new pods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Put our finalizer back.
    AddFinalizer(Arc<Pod>),
    /// Remove our finalizer.
    RemoveFinalizer(Arc<Pod>),
    /// Delete with the pod's whole grace period.
    Delete(Arc<Pod>),
    /// Delete without waiting for a kubelet that is not there.
    ForceDelete(Arc<Pod>),
    CreatePod(NewPod),
    /// Tell this one of the pod's storing containers to begin.
    GiveTurn(Arc<Pod>, usize),
    /// Tell the pod's supervisor what to do, in an attempt of `size` trainers.
    Instruct {
        pod: Arc<Pod>,
        size: u32,
        instruction: Box<Instruction>,
    },
    CreatePlaceholder(u32),
    CreateTransfer(Slot),
    CreateNetworkPolicy,
    /// The job's own, or that of the pod in a slot.
    CreateService(Option<Slot>),
    DeleteService,
    Do(ResourceOp),
    DeleteJob,
}

/// The parts of a list of actions, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ActionStage {
    WritePods,
    Delete,
    CreatePlaceholders,
    /// From here on, a refusal by the API server keeps the job from running, and shows in its status.
    Prepare,
    CreateNetwork,
    CreatePods,
}

impl Action {
    /// The pod that may be gone at any moment after this.
    pub fn pod_let_go(&self) -> Option<&Arc<Pod>> {
        match self {
            Self::RemoveFinalizer(pod) | Self::Delete(pod) | Self::ForceDelete(pod) => Some(pod),
            _ => None,
        }
    }

    pub fn stage(&self) -> ActionStage {
        match self {
            Self::AddFinalizer(_)
            | Self::RemoveFinalizer(_)
            | Self::Delete(_)
            | Self::ForceDelete(_)
            | Self::GiveTurn(..)
            | Self::Instruct { .. } => ActionStage::WritePods,
            Self::DeleteService | Self::DeleteJob => ActionStage::Delete,
            Self::CreatePlaceholder(_) => ActionStage::CreatePlaceholders,
            Self::CreateTransfer(_) | Self::Do(_) => ActionStage::Prepare,
            Self::CreateNetworkPolicy | Self::CreateService(_) => ActionStage::CreateNetwork,
            Self::CreatePod(_) => ActionStage::CreatePods,
        }
    }
}

/// A write to something that is not watched. Each may be repeated, and a later pass is told that it was done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ResourceOp {
    CreateClaim,
    /// Have the claim go with the job.
    AdoptClaim,
    DeleteClaim,
    DeleteIsolation,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewPod {
    pub slot: Slot,
    /// Where the plan has it.
    pub node: Option<NodeName>,
    pub attempt: u32,
    /// The number of trainers in its attempt.
    pub size: u32,
    /// What its supervisor is to do first, if it has one.
    pub supervisor: Option<Order>,
}

/// Gets rid of a pod whose result is recorded or of no interest.
///
/// The finalizer goes first. That is how a later pass knows that this deletion was no interruption.
pub fn remove_pod(pod: &Arc<Pod>, lost_nodes: &BTreeSet<NodeName>, now: Time) -> Vec<Action> {
    remove_finalizer(pod).into_iter().chain(delete(pod, lost_nodes, now)).collect()
}

/// Leaves a pod to stay or go as others choose, and sees their deletion through.
pub fn release(pod: &Arc<Pod>, lost_nodes: &BTreeSet<NodeName>, now: Time) -> Vec<Action> {
    remove_finalizer(pod).into_iter().chain(finish_deletion(pod, lost_nodes, now)).collect()
}

fn remove_finalizer(pod: &Arc<Pod>) -> Option<Action> {
    membership(pod).has_finalizer.then(|| Action::RemoveFinalizer(pod.clone()))
}

pub fn delete(pod: &Arc<Pod>, lost_nodes: &BTreeSet<NodeName>, now: Time) -> Option<Action> {
    match pod.deletion {
        Some(_) => finish_deletion(pod, lost_nodes, now),
        None if is_lost(pod, lost_nodes) => Some(Action::ForceDelete(pod.clone())),
        None => Some(Action::Delete(pod.clone())),
    }
}

/// A deletion's last step is the kubelet's or the API server's. Either may die before it, even after the pod has ended.
fn finish_deletion(pod: &Arc<Pod>, lost_nodes: &BTreeSet<NodeName>, now: Time) -> Option<Action> {
    let deletion = pod.deletion?;
    let lacks_kubelet = !deletion.complete && pod.node.as_ref().is_some_and(|node| lost_nodes.contains(node));
    (lacks_kubelet || (deletion.is_torn && pod.is_overdue(now))).then(|| Action::ForceDelete(pod.clone()))
}
