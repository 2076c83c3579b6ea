//! One job while it is planned: where its pods are counted, and which sizes it may have.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use super::{
    Confinement, DomainCapacity, GpuTypeId, IdVec, JobId, LimitId, NodeId, OnGpuType, Outlooks, PodClass, PodSetId,
    PoolId, ResourceId, Rule, TRAINERS, ids::TeamId,
};
use crate::{
    autoscaler::snapshot::{Member, Workload},
    model::{Fulfilment, Sizes, Time},
    progress::{LEAST_GAIN, Layout, Outlook},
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
    pub main_resource: ResourceId,
    /// The resource in which its team is compared with others: the main one, or the GPU type that it is on.
    pub team_resource: ResourceId,
    pub confinement: Option<Confinement>,
    /// What each zone's nodes of each GPU type hold of its trainers. Empty unless there are several types.
    pub by_gpu_type: Rc<[DomainCapacity]>,
    /// The one that all its trainers are on.
    pub gpu_type: Option<GpuTypeId>,
    pub outlooks: Outlooks<'a>,
    /// What a trainer above the minimum needs.
    pub growth_class: Rc<PodClass>,
    /// What a group's first trainer prefers, if some of its nodes are spot.
    pub non_spot_class: Option<Rc<PodClass>>,
    pub avoided: BTreeSet<NodeId>,
    /// The same for all jobs that avoid the same nodes, and are confined alike.
    pub avoided_id: usize,
    /// Nodes where its group works but could not start again, such as cordoned ones. Any resize gives them up.
    pub unschedulable_nodes: Vec<NodeId>,
    /// Suspect nodes where its group works. They do not keep it from being shrunk, as a tenant can make a node suspect.
    pub suspect_nodes: Vec<NodeId>,
    /// Some of its members could not keep their place, and the limit to which they lost it, if it was one.
    pub lost_capacity: bool,
    pub lost_to_limit: Option<LimitId>,
    /// The most trainers it may have while the regrow delay runs, and when that ends if known.
    pub regrow_cap: Option<(u32, Option<Time>)>,
    /// It is paused for shorter jobs, until this time at the latest.
    pub paused_until: Option<Time>,
    /// It could start, and waits until this time at the latest so that another job need not restart.
    pub deferred_until: Option<Time>,
    /// It owes too many resizes to grow or move by choice.
    pub(super) has_spent_budget: bool,
    /// It has just shrunk for a new job, and more have come since, so it does not grow either.
    pub expects_arrivals: bool,
    /// How long a new size is expected to last. It is infinite on a quiet cluster.
    pub(super) steady_seconds: f64,
    pub(super) moves: usize,
}

/// A job's pods of one role.
pub struct PodSetState<'a> {
    pub role: Arc<str>,
    pub class: Rc<PodClass>,
    /// A supporting role's indexes. Trainers have none until the plan is done.
    pub indexes: &'a [u32],
    /// Its pods keep to the job's domain.
    pub is_confined: bool,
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
        let existing = || self.assigned_before().map(|(_, pods)| pods).sum();
        self.tightest_rule().map_or(u32::MAX, |(_, most)| most.max(existing()))
    }

    /// The rule that allows the fewest of them even on an empty cluster, and how many.
    pub fn tightest_rule(&self) -> Option<(&Rule, u32)> {
        let PodClass { neighbourhood, nodes, per_node, .. } = &*self.class;
        let by_volume = neighbourhood.rules.iter().filter_map(|rule| match rule {
            Rule::OneNode(_) => Some((rule, *per_node)),
            Rule::OnePod(_) => Some((rule, 1)),
            Rule::HostPort(_) | Rule::AntiAffinity(_) | Rule::Spread { .. } => None,
        });
        let by_nodes = neighbourhood.one_per_node().map(|rule| (rule, nodes.len() as u32));
        by_volume.chain(by_nodes).min_by_key(|(_, most)| *most)
    }
}

impl<'a> JobInfo<'a> {
    pub fn trainers(&self) -> &PodSetState<'_> {
        &self.pod_sets[TRAINERS]
    }

    pub fn size(&self) -> u32 {
        self.trainers().size
    }

    /// The trainers, or a leader, if they have GPUs.
    pub fn trains_on_gpus(&self, pods: &PodSetState) -> bool {
        let is_in_group = pods.role == self.trainers().role || self.workload.leader.as_ref() == Some(&pods.role);
        is_in_group && pods.class.accelerators > 0
    }

    pub fn sizes(&self) -> &Sizes {
        &self.workload.sizes
    }

    pub fn on_its_type(&self) -> &OnGpuType<'a> {
        self.outlooks.on(self.gpu_type)
    }

    pub fn outlook(&self) -> &Outlook {
        &self.on_its_type().outlook
    }

    pub fn useful_size(&self) -> u32 {
        self.on_its_type().useful_size
    }

    /// What a trainer takes of the main resource.
    pub fn main_amount(&self) -> i128 {
        self.trainers().class.amount(self.main_resource)
    }

    /// What all the pods of its minimum take of a resource.
    pub fn minimum_of(&self, resource: ResourceId) -> i128 {
        self.pod_sets.iter().map(|pods| pods.class.amount(resource) * i128::from(pods.min)).sum()
    }

    pub fn is_peer_of(&self, other: &Self) -> bool {
        (self.team, self.priority()) == (other.team, other.priority())
    }

    pub fn priority(&self) -> i32 {
        self.workload.trainer.priority
    }

    /// Whether its priority lets it take from the other job.
    pub fn outranks(&self, other: &Self) -> bool {
        self.priority() > other.priority() && !self.workload.trainer.never_preempts
    }

    /// Until it has run, such a job gets only its minimum, and only from free capacity.
    pub fn may_fit_nowhere(&self) -> bool {
        !self.workload.has_run
            && self.pod_sets.iter().any(|pods| pods.class.requirements.constraints.devices.may_not_match)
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

    /// Those that its group would not be on after a restart.
    pub fn nodes_to_leave(&self) -> impl Iterator<Item = NodeId> {
        self.unschedulable_nodes.iter().chain(&self.suspect_nodes).copied()
    }

    pub fn trainers_to_move(&self) -> u32 {
        self.nodes_to_leave().map(|node| self.trainers().on(node)).sum()
    }

    /// The most trainers it may have for now. Below its minimum, this keeps it from running at all.
    pub fn cap(&self) -> u32 {
        if self.paused_until.is_some() || self.pod_sets.iter().any(|pods| pods.min > pods.max()) {
            return 0;
        }
        let backoff = self.workload.backoff.as_ref().and_then(|backoff| backoff.max_trainers);
        let existing = self.workload.is_invalid.then(|| self.trainers().assigned_before().map(|(_, pods)| pods).sum());
        backoff
            .or(existing)
            .or(self.may_fit_nowhere().then_some(self.sizes().min()))
            .unwrap_or(u32::MAX)
            .min(self.sizes().max())
            .min(self.trainers().max())
    }

    /// The most trainers that it may grow to in this plan.
    pub fn growth_cap(&self) -> u32 {
        self.growth_cap_on(self.on_its_type())
    }

    pub fn growth_cap_on(&self, on: &OnGpuType) -> u32 {
        let spent = if self.is_held_by_budget() { self.size() } else { u32::MAX };
        self.regrow_cap.map_or(spent, |(cap, _)| cap.min(spent)).min(self.cap()).min(on.useful_size)
    }

    /// A job that this plan disturbs anyway may as well take its final size.
    pub fn is_in_cooldown(&self, now: Time) -> bool {
        let Workload { is_rewinding, started, cooldown_until, .. } = *self.workload;
        let is_held = (is_rewinding && started)
            || cooldown_until.is_some_and(|until| now < until)
            || now < self.workload.budget.overdrawn_until;
        !self.has_moved() && !self.lost_capacity && is_held
    }

    pub fn is_held_by_budget(&self) -> bool {
        (self.has_spent_budget || self.expects_arrivals) && !self.restarts_anyway()
    }

    /// It is spared from shrinking for a new job, if there is another way.
    pub fn cannot_afford_restart(&self, now: Time) -> bool {
        self.workload.budget.is_strained(now) || self.ends_too_soon_to_shrink()
    }

    /// The end of a job whose log is not read is a mere guess, which would never be corrected.
    pub fn ends_too_soon_to_shrink(&self) -> bool {
        let (outlook, size) = (self.outlook(), || self.trainers().assigned_before().map(|(_, pods)| pods).sum());
        outlook.is_watched
            && outlook.has_expected_end()
            && !self.workload.is_overdue
            && self.could_stay()
            && self.workload.budget.is_too_short(outlook.seconds_left(self.packed(size())), outlook.pause_seconds)
    }

    /// A new size has to repay its pause before the cluster changes again, which may be long before the job ends.
    pub fn share_lost_to(&self, pause_seconds: f64) -> f64 {
        pause_seconds / self.steady_seconds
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
        self.on_its_type().packed(size)
    }

    pub fn layout(&self) -> Layout {
        self.layout_on(self.on_its_type(), self.size(), self.trainers().assigned.len())
    }

    /// Independent trainers do not wait for each other, so they lose nothing by being scattered.
    pub fn layout_on(&self, on: &OnGpuType, size: u32, nodes: usize) -> Layout {
        let packed = on.packed(size);
        if self.workload.is_group { Layout { nodes: nodes as u32, ..packed } } else { packed }
    }

    pub fn restarts_anyway(&self) -> bool {
        !self.workload.started || self.has_moved() || self.lost_capacity
    }

    /// It came with all its pods, so a plan can leave it alone.
    pub fn could_stay(&self) -> bool {
        self.workload.started && !self.lost_capacity
    }

    /// This plan starts it, or leaves it on other nodes than it came on.
    pub fn is_placed_anew(&self) -> bool {
        let assigned = self.trainers().assigned.iter().map(|(node, pods)| (*node, *pods));
        !self.could_stay() || assigned.ne(self.trainers().assigned_before())
    }

    /// A job of one fixed size may never have been written to be restarted.
    pub fn resumes(&self) -> bool {
        (self.sizes().is_elastic() || self.workload.saves_work) && !self.workload.is_rewinding
    }

    /// Whether it may be given other nodes by choice. An upgrade moves no job that an earlier release placed.
    pub fn may_move(&self, now: Time) -> bool {
        let Workload { is_invalid, backoff, placed_on, .. } = self.workload;
        let is_unpinned = self.pod_sets.iter().any(|pods| pods.class.requirements.constraints.unmodelled);
        let is_free = || {
            !placed_on.is_empty()
                && self.resumes()
                && !self.is_in_cooldown(now)
                && !self.has_spent_budget
                && !self.has_work_at_stake()
        };
        self.has_minimum() && !is_invalid && backoff.is_none() && !is_unpinned && (is_free() || self.is_placed_anew())
    }

    /// Whether a policy may move its trainers to another domain. They would leave a leader with a GPU behind.
    pub fn may_change_domain(&self, now: Time) -> bool {
        let has_choice = |of: &Confinement| of.domains.len() > 1 && of.preferred.is_empty();
        self.confinement.as_ref().is_some_and(has_choice)
            && self.workload.is_group
            && self.pod_sets.iter().filter(|pods| pods.is_confined).count() == 1
            && !self.trainers().class.neighbourhood.keeps_to_one_node()
            && self.trainers_to_move() == 0
            && self.may_move(now)
    }

    /// A restart would throw much of its work away, so it is not shrunk or moved by choice.
    pub fn has_work_at_stake(&self) -> bool {
        !self.restarts_anyway() && self.workload.outlook.unsaved.is_some_and(|unsaved| unsaved.is_substantial())
    }

    /// The smallest larger size that makes a group faster by enough to repay its restart, and any work that it would redo.
    pub fn next_worthwhile_size(&self) -> Option<u32> {
        let repays = |size| self.outlook().repays_unsaved_work(self.layout(), self.packed(size));
        self.next_size_worth_a_pause(|size| self.restarts_anyway() || repays(size))
    }

    /// With a checkpoint, it would take a smaller step than it does now.
    pub fn is_held_by_unsaved_work(&self) -> bool {
        self.workload.outlook.unsaved.is_some() && self.next_worthwhile_size() != self.next_size_worth_a_pause(|_| true)
    }

    /// Any of the allowed sizes will do if its speed is unknown, unless it is running and about to be measured.
    fn next_size_worth_a_pause(&self, is_allowed: impl Fn(u32) -> bool) -> Option<u32> {
        let (outlook, sizes, cap) = (self.outlook(), self.sizes(), self.growth_cap());
        let larger = std::iter::successors(sizes.above(self.size()), |size| sizes.above(*size));
        let is_warming_up = self.workload.is_group && outlook.is_watched && !self.restarts_anyway();
        let mut larger = larger.take_while(|size| *size <= cap).filter(|size| is_allowed(*size));
        if !self.is_measured_group() && !is_warming_up {
            return larger.next();
        }
        let pause = if self.restarts_anyway() { 0.0 } else { outlook.pause_seconds };
        // The arrival that takes the trainers back waits for no checkpoint. About half of its resizes were such.
        let at_risk = if self.restarts_anyway() { 0.0 } else { 2.0 * outlook.redone_seconds };
        let (staying, least_gain) =
            (outlook.seconds_left(self.layout()), LEAST_GAIN + self.share_lost_to(pause + at_risk));
        larger.find(|size| (outlook.seconds_left(self.packed(*size)) + pause) * least_gain < staying)
    }
}
