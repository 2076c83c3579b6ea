//! One job while it is planned: where its pods are counted, and which sizes it may have.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use super::{IdVec, JobId, LimitId, NodeId, PodClass, PodSetId, PoolId, ResourceId, TRAINERS, ids::TeamId};
use crate::{
    autoscaler::snapshot::{Member, Workload},
    model::{Fulfilment, Sizes, Time},
    progress::{LEAST_GAIN, Layout},
};

/// Within a team, the lowest shrinks first: low priority, then high fulfilment, then the latest to arrive.
pub type VictimOrder = (i32, Reverse<Fulfilment>, Reverse<JobId>);

/// [`super::ClusterState`] lends this out only for reading.
pub struct JobInfo<'a> {
    pub id: JobId,
    pub workload: &'a Workload,
    /// The trainers, then each supporting role.
    pub pod_sets: IdVec<PodSetId, PodSetState<'a>>,
    pub pool: PoolId,
    pub team: TeamId,
    /// The resource in which its team is compared with others.
    pub main_resource: ResourceId,
    /// What a trainer above the minimum needs.
    pub growth_class: Rc<PodClass>,
    /// What a group's first trainer prefers, if some of its nodes are spot.
    pub non_spot_class: Option<Rc<PodClass>>,
    /// The largest size that its readings justify.
    pub useful_size: u32,
    pub avoided: BTreeSet<NodeId>,
    /// The same for all jobs that avoid the same nodes.
    pub avoided_id: usize,
    /// Nodes where its group works but could not start again, such as cordoned ones. Any resize gives them up.
    pub unschedulable_nodes: Vec<NodeId>,
    /// Some of its members could not keep their place, and the limit to which they lost it, if it was one.
    pub lost_capacity: bool,
    pub lost_to_limit: Option<LimitId>,
    /// The most trainers it may have while the regrow delay runs, and when that ends if known.
    pub regrow_cap: Option<(u32, Option<Time>)>,
    pub(super) moves: usize,
}

/// A job's pods of one role.
pub struct PodSetState<'a> {
    pub role: Arc<str>,
    pub class: Rc<PodClass>,
    /// A supporting role's indexes. Trainers have none until the plan is done.
    pub indexes: &'a [u32],
    pub min: u32,
    pub size: u32,
    /// How many pods the plan has on each node.
    pub assigned: BTreeMap<NodeId, u32>,
    /// The members that it came with, those most worth keeping first.
    pub members: BTreeMap<NodeId, Vec<&'a Member>>,
}

impl PodSetState<'_> {
    pub fn on(&self, node: NodeId) -> u32 {
        self.assigned.get(&node).copied().unwrap_or(0)
    }

    pub fn members_on(&self, node: NodeId) -> &[&Member] {
        self.members.get(&node).map_or(&[], Vec::as_slice)
    }

    /// How many pods it came with on each node.
    pub fn assigned_before(&self) -> impl Iterator<Item = (NodeId, u32)> {
        self.members.iter().map(|(node, members)| (*node, members.len() as u32))
    }

    /// How many there can be, whatever capacity the nodes have. Those on nodes that take no new pods stay.
    pub fn max(&self) -> u32 {
        let one_per_node = self.class.requirements.constraints.one_per_node;
        if one_per_node { self.class.nodes.len().max(self.members.len()) as u32 } else { u32::MAX }
    }
}

impl JobInfo<'_> {
    pub fn trainers(&self) -> &PodSetState<'_> {
        &self.pod_sets[TRAINERS]
    }

    pub fn size(&self) -> u32 {
        self.trainers().size
    }

    pub fn sizes(&self) -> &Sizes {
        &self.workload.sizes
    }

    pub fn priority(&self) -> i32 {
        self.workload.trainer.priority
    }

    pub fn has_minimum(&self) -> bool {
        self.pod_sets.iter().all(|pods| pods.size >= pods.min)
    }

    pub fn can_shrink(&self) -> bool {
        self.size() > self.sizes().min()
    }

    /// Whether this plan has added or removed any of its pods.
    pub fn has_moved(&self) -> bool {
        self.moves > 0
    }

    pub fn trainers_on_unschedulable_nodes(&self) -> u32 {
        self.unschedulable_nodes.iter().map(|node| self.trainers().on(*node)).sum()
    }

    /// The most trainers it may have for now. Below its minimum, this keeps it from running at all.
    pub fn cap(&self) -> u32 {
        if self.pod_sets.iter().any(|pods| pods.min > pods.max()) {
            return 0;
        }
        let backoff = self.workload.backoff.as_ref().and_then(|backoff| backoff.max_trainers);
        backoff.unwrap_or(u32::MAX).min(self.sizes().max()).min(self.trainers().max())
    }

    /// The most trainers that it may grow to in this plan.
    pub fn growth_cap(&self) -> u32 {
        self.regrow_cap.map_or(u32::MAX, |(cap, _)| cap).min(self.cap()).min(self.useful_size)
    }

    /// A job that this plan disturbs anyway may as well take its final size.
    pub fn is_in_cooldown(&self, now: Time) -> bool {
        let Workload { is_rewinding, started, cooldown_until, .. } = *self.workload;
        let is_held = (is_rewinding && started) || cooldown_until.is_some_and(|until| now < until);
        !self.has_moved() && !self.lost_capacity && is_held
    }

    pub fn fulfilment(&self) -> Fulfilment {
        self.fulfilment_at(self.size())
    }

    /// For a job whose speed is watched, `max` is only how far it may be tried, so twice its preferred size counts as full.
    pub fn fulfilment_at(&self, size: u32) -> Fulfilment {
        let (sizes, outlook) = (self.sizes(), &self.workload.outlook);
        let Some(preferred) = outlook.preferred.filter(|_| outlook.is_watched) else { return sizes.fulfilment(size) };
        let full = preferred.max(self.trainers().class.per_node).saturating_mul(2);
        Sizes::range(sizes.min(), sizes.max().min(full)).fulfilment(size)
    }

    /// A group that is known to be at work is not restarted over the last trainer of difference.
    pub fn fulfilment_as_victim(&self, left: u32) -> Fulfilment {
        self.fulfilment_at(left - u32::from(self.is_measured_group()))
    }

    pub fn is_measured_group(&self) -> bool {
        self.workload.is_group && self.workload.outlook.has_readings()
    }

    pub fn victim_order(&self) -> VictimOrder {
        (self.priority(), Reverse(self.fulfilment()), Reverse(self.id))
    }

    /// So many trainers on as few nodes as hold them.
    pub fn packed(&self, size: u32) -> Layout {
        Layout::packed(size, self.trainers().class.per_node)
    }

    pub fn layout(&self) -> Layout {
        Layout { nodes: self.trainers().assigned.len() as u32, ..self.packed(self.size()) }
    }

    fn restarts_anyway(&self) -> bool {
        !self.workload.started || self.has_moved() || self.lost_capacity
    }

    /// A restart would throw much of its work away, so it is not shrunk or moved by choice.
    pub fn has_work_at_stake(&self) -> bool {
        !self.restarts_anyway() && self.workload.outlook.unsaved.is_some_and(|unsaved| unsaved.is_substantial())
    }

    /// The smallest larger size that makes a group faster by enough to repay its restart, and any work that it would redo.
    pub fn next_worthwhile_size(&self) -> Option<u32> {
        let repays = |size| self.workload.outlook.repays_unsaved_work(self.layout(), self.packed(size));
        self.next_size_worth_a_pause(|size| self.restarts_anyway() || repays(size))
    }

    /// With a checkpoint, it would take a smaller step than it does now.
    pub fn is_held_by_unsaved_work(&self) -> bool {
        self.workload.outlook.unsaved.is_some() && self.next_worthwhile_size() != self.next_size_worth_a_pause(|_| true)
    }

    /// Any of the allowed sizes will do if its speed is unknown.
    fn next_size_worth_a_pause(&self, is_allowed: impl Fn(u32) -> bool) -> Option<u32> {
        let (outlook, sizes, cap) = (&self.workload.outlook, self.sizes(), self.growth_cap());
        let larger = std::iter::successors(sizes.above(self.size()), |size| sizes.above(*size));
        let mut larger = larger.take_while(|size| *size <= cap).filter(|size| is_allowed(*size));
        if !self.is_measured_group() {
            return larger.next();
        }
        let pause = if self.restarts_anyway() { 0.0 } else { outlook.pause_seconds };
        let staying = outlook.seconds_left(self.layout());
        larger.find(|size| (outlook.seconds_left(self.packed(*size)) + pause) * LEAST_GAIN < staying)
    }
}
