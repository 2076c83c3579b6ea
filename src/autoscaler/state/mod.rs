//! The working copy of the cluster on which a plan is tried out.
//!
//! It counts pods per job and node, without indexes, so removing a trainer and putting one back on the same node
//! cancels out. Only [`ClusterState`] changes the counts. It keeps the ledger and every index in step, and logs each
//! move so that a transaction that fails is rolled back whole.

mod build;
mod build_jobs;
mod confinement;
mod free_capacity;
mod ids;
mod job;
mod ledger;
mod members;
mod namespaces;
mod occupancy;
mod outlooks;
mod pod_class;
mod pool;
mod suspects;
mod tags;
mod topology;
mod victim_index;

use std::{
    cell::RefMut,
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

pub use build::from_snapshot;
pub use confinement::{Confinement, Position};
use free_capacity::FreeCapacityIndex;
pub use free_capacity::FreeNodes;
pub use ids::{
    CLUSTER, DomainId, GpuTypeId, JobId, LimitId, NO_TEAM, NodeId, PodClassId, PodSetId, PoolId, ResourceId, TRAINERS,
};
use ids::{IdVec, add_to_count};
pub use job::{JobInfo, PodSetState};
pub use ledger::{Counter, CounterId, Ledger, Limit, PerCounter, Usage};
use namespaces::{Namespaces, TeamInfo};
pub use occupancy::{Neighbourhood, Occupancy, Rule};
pub use outlooks::{OnGpuType, Outlooks};
use pod_class::PodClasses;
pub use pod_class::{DomainCapacity, PodClass};
pub use pool::{Pool, PoolLoad};
use tags::{Subject, Tags};
pub use topology::{Area, Depth, GPU_TYPES, Topology, ZONES};
use victim_index::VictimIndex;

use super::snapshot::Member;
use crate::model::{Node, Pod, ResizeCause, Time};

pub struct ClusterState<'a> {
    pub now: Time,
    /// In the order of the topology, and then of name.
    nodes: IdVec<NodeId, &'a Node>,
    node_ids: HashMap<&'a str, NodeId>,
    topology: Topology<'a>,
    /// Highest priority first, then longest pending.
    jobs: IdVec<JobId, JobInfo<'a>>,
    ledger: Ledger,
    occupancy: Occupancy,
    tags: Tags<'a>,
    /// The nodes that have filler on them, in order.
    filled_nodes: Vec<NodeId>,
    namespaces: Namespaces,
    classes: PodClasses<'a>,
    pools: IdVec<PoolId, Pool>,
    pools_of_node: IdVec<NodeId, Vec<PoolId>>,
    free_capacity: FreeCapacityIndex,
    victims: VictimIndex,
    reservation: Option<Reservation>,
    moves: Vec<Move>,
    counts_only: bool,
}

/// Capacity that is kept for the oldest pending job.
pub struct Reservation {
    pub job: JobId,
    /// Jobs that came before this time may still grow into it: they are few, and shrink when the time comes.
    pub since: Time,
    pub amounts: BTreeMap<CounterId, i128>,
}

/// One pod added or removed.
#[derive(Clone, Copy)]
pub struct Move {
    pub job: JobId,
    pod_set: PodSetId,
    pub node: NodeId,
    pub is_removal: bool,
    pub cause: MoveCause,
}

#[derive(Clone, Copy)]
pub struct MoveCause {
    pub kind: ResizeCause,
    /// The job that gets the capacity.
    pub for_job: Option<JobId>,
    /// The resource that ran short.
    pub short_of: Option<ResourceId>,
}

impl MoveCause {
    /// Whether the capacity goes to a minimum, to other people's pods or to the ceiling, and not to a better use.
    pub fn is_forced(&self) -> bool {
        self.kind.lends_capacity() || self.kind == ResizeCause::WaitingJob
    }
}

impl From<ResizeCause> for MoveCause {
    fn from(kind: ResizeCause) -> Self {
        Self { kind, for_job: None, short_of: None }
    }
}

impl<'a> ClusterState<'a> {
    pub fn nodes(&self) -> &IdVec<NodeId, &'a Node> {
        &self.nodes
    }

    pub fn node_id(&self, name: &str) -> Option<NodeId> {
        self.node_ids.get(name).copied()
    }

    pub fn topology(&self) -> &Topology<'a> {
        &self.topology
    }

    /// A job without a confinement is nowhere.
    pub fn position(&self, job: &JobInfo) -> Position {
        let Some(confinement) = &job.confinement else { return Position::Nowhere };
        let assigned = job.pod_sets.iter().filter(|pods| pods.is_confined).map(|pods| &pods.assigned);
        let ends = assigned.flat_map(|nodes| [nodes.keys().next(), nodes.keys().next_back()]).flatten();
        let mut domains = ends.map(|node| self.topology.path(*node)[confinement.depth]);
        match domains.next() {
            None => Position::Nowhere,
            Some(first) if domains.all(|domain| domain == first) => Position::In(first),
            Some(_) => Position::Across,
        }
    }

    pub fn jobs(&self) -> &IdVec<JobId, JobInfo<'a>> {
        &self.jobs
    }

    pub fn job(&self, job: JobId) -> &JobInfo<'a> {
        &self.jobs[job]
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn occupancy(&self) -> &Occupancy {
        &self.occupancy
    }

    /// How many more such pods their rules about other pods allow on `node`.
    pub fn pods_allowed(&self, class: &PodClass, node: NodeId) -> u32 {
        self.occupancy.pods_allowed(&class.neighbourhood, node, Usage::Planned)
    }

    pub fn filled_nodes(&self) -> &[NodeId] {
        &self.filled_nodes
    }

    pub fn namespaces(&self) -> &Namespaces {
        &self.namespaces
    }

    pub fn team_of(&self, job: &JobInfo) -> &TeamInfo {
        &self.namespaces.teams()[job.team]
    }

    pub fn pools(&self) -> &IdVec<PoolId, Pool> {
        &self.pools
    }

    /// In order.
    pub fn pools_of(&self, node: NodeId) -> &[PoolId] {
        &self.pools_of_node[node]
    }

    /// Only one may be held at a time.
    pub fn free_nodes(&self, class: &PodClass) -> RefMut<'_, FreeNodes> {
        self.free_capacity.of(class, &self.topology)
    }

    pub fn victims(&self) -> &VictimIndex {
        &self.victims
    }

    pub fn reservation(&self) -> Option<&Reservation> {
        self.reservation.as_ref()
    }

    /// All that this plan has done so far, in order.
    pub fn moves(&self) -> &[Move] {
        &self.moves
    }

    /// The class of an unschedulable pod. It exists, and so has passed its quotas.
    pub fn class_of(&mut self, pod: &'a Pod) -> Rc<PodClass> {
        let class = self.classes.of(&self.ledger, &pod.requirements);
        self.classes.with_limits(&class, Default::default(), self.tags.neighbourhood(pod.into(), &self.nodes, 1))
    }

    pub fn class_only_on(&mut self, class: &Rc<PodClass>, keep: impl Fn(&Node) -> bool) -> Rc<PodClass> {
        self.classes.only_on(class, keep)
    }

    pub fn add(&mut self, job: JobId, pod_set: PodSetId, node: NodeId, cause: MoveCause) {
        self.record(Move { job, pod_set, node, is_removal: false, cause });
    }

    pub fn remove(&mut self, job: JobId, pod_set: PodSetId, node: NodeId, cause: MoveCause) {
        self.record(Move { job, pod_set, node, is_removal: true, cause });
    }

    /// Runs `change`, and rolls its moves back if it fails.
    pub fn transaction<T, E>(&mut self, change: impl FnOnce(&mut Self) -> Result<T, E>) -> Result<T, E> {
        let mark = self.moves.len();
        change(self).inspect_err(|_| self.roll_back(mark))
    }

    /// Runs `change` only to see what comes of it.
    pub fn dry_run<T>(&mut self, change: impl FnOnce(&mut Self) -> T) -> T {
        let mark = self.moves.len();
        let result = change(self);
        self.roll_back(mark);
        result
    }

    /// A transaction whose success depends on the counts alone.
    ///
    /// The search is greedy, so a preference such as sparing working trainers can decide its success. Those
    /// preferences change as a plan is carried out, and the next plan would then find a move that this one missed.
    pub fn repeatable_transaction<E>(&mut self, change: impl Fn(&mut Self) -> Result<(), E>) -> Result<(), E> {
        self.dry_run(|state| state.with_counts_only(&change))?;
        self.transaction(&change).or_else(|_| self.transaction(|state| state.with_counts_only(&change)))
    }

    /// Runs `change` without regard to which pods exist or are still terminating.
    pub fn with_counts_only<T>(&mut self, change: impl FnOnce(&mut Self) -> T) -> T {
        let before = std::mem::replace(&mut self.counts_only, true);
        let result = change(self);
        self.counts_only = before;
        result
    }

    pub fn counts_only(&self) -> bool {
        self.counts_only
    }

    /// The members on `node` that a choice may take into account.
    pub fn visible_members<'p>(&self, pods: &'p PodSetState, node: NodeId) -> &'p [&'p Member] {
        if self.counts_only { &[] } else { pods.members_on(node) }
    }

    /// Plans for `pods` more of a class on a node, or for fewer if it is negative. This is not rolled back.
    pub fn charge_pods(&mut self, node: NodeId, class: &PodClass, pods: i32) {
        self.charge_node(node, &class.amounts, pods.into());
        self.occupancy.count(&class.neighbourhood.tags, node, Usage::Planned, pods);
    }

    fn charge_node(&mut self, node: NodeId, amounts: &[(ResourceId, i128)], pods: i128) {
        for (resource, amount) in amounts {
            self.ledger.charge(CounterId::Node(node, *resource), Usage::Planned, amount * pods);
        }
        for pool in &self.pools_of_node[node] {
            let loads = &mut self.pools[*pool].loads;
            amounts.iter().for_each(|(resource, amount)| loads[*resource].planned += amount * pods);
        }
        self.free_capacity.update(&self.ledger, node, amounts);
    }

    /// Counts a pod that is about to be made or bound as if it were there. This is not rolled back.
    pub fn assume(&mut self, node: NodeId, class: &PodClass) {
        class.charges(node).for_each(|(counter, amount)| self.ledger.charge(counter, Usage::Present, amount));
        self.occupancy.count(&class.neighbourhood.tags, node, Usage::Present, 1);
    }

    pub fn set_reservation(&mut self, reservation: Option<Reservation>) {
        let before = std::mem::replace(&mut self.reservation, reservation);
        for (reservation, sign) in [(&before, -1), (&self.reservation, 1)] {
            for (counter, amount) in reservation.iter().flat_map(|reservation| &reservation.amounts) {
                self.ledger.charge(*counter, Usage::Reserved, amount * sign);
            }
        }
    }

    /// Keeps capacity for `held` of the trainers that a job gave up free, in every pool that shares a node with it.
    pub fn delay_regrowth(&mut self, job: JobId, held: u32, until: Option<Time>) {
        self.jobs[job].regrow_cap = Some((self.jobs[job].workload.size_before_lending - held, until));
        self.hold_near(job, held, |load, amount| load.held += amount);
    }

    /// The same for new jobs. The headroom that one job leaves serves the arrivals that another has seen.
    pub fn keep_headroom(&mut self, job: JobId, trainers: u32) {
        self.hold_near(job, trainers, |load, amount| {
            load.held += (amount - load.headroom).max(0);
            load.headroom = load.headroom.max(amount);
        });
    }

    fn hold_near(&mut self, job: JobId, trainers: u32, hold: impl Fn(&mut PoolLoad, i128)) {
        let class = &self.jobs[job].trainers().class;
        for pool in self.pools.ids() {
            let Pool { nodes, loads } = &mut self.pools[pool];
            if nodes.iter().any(|node| class.can_use(*node)) {
                class.amounts.iter().for_each(|(r, amount)| hold(&mut loads[*r], amount * i128::from(trainers)));
            }
        }
    }

    pub fn expect_work(&mut self, job: JobId, seconds: f64, pause: Option<f64>) {
        self.jobs[job].outlooks.expect_work(seconds, pause);
    }

    pub fn expect_arrivals(&mut self, job: JobId) {
        self.jobs[job].expects_arrivals = true;
    }

    pub fn set_paused(&mut self, job: JobId, until: Time) {
        self.jobs[job].paused_until = Some(until);
    }

    pub fn set_deferred(&mut self, job: JobId, until: Option<Time>) {
        self.jobs[job].deferred_until = until;
    }

    fn record(&mut self, next: Move) {
        self.shift(next.job, next.pod_set, next.node, if next.is_removal { -1 } else { 1 });
        self.jobs[next.job].moves += 1;
        self.moves.push(next);
    }

    fn roll_back(&mut self, mark: usize) {
        while self.moves.len() > mark
            && let Some(last) = self.moves.pop()
        {
            self.shift(last.job, last.pod_set, last.node, if last.is_removal { 1 } else { -1 });
            self.jobs[last.job].moves -= 1;
        }
    }

    /// Changes the count of a job's pods on a node, and all that follows from it, without logging a move.
    fn shift(&mut self, job: JobId, pod_set: PodSetId, node: NodeId, change: i32) {
        let job = &mut self.jobs[job];
        let before = job.can_shrink().then(|| job.victim_order());
        let pods = &mut job.pod_sets[pod_set];
        let class = pods.class.clone();
        pods.size = pods.size.saturating_add_signed(change);
        add_to_count(&mut pods.assigned, node, change);
        if pod_set == TRAINERS {
            self.victims.update(&mut self.ledger, &self.topology, job, before, node, change);
            let assigned = &job.trainers().assigned;
            let ends = [assigned.keys().next(), assigned.keys().next_back()].map(|node| node.copied());
            let [first, last] = ends.map(|node| self.topology.gpu_type_of(node?));
            job.gpu_type = first.filter(|_| first == last && class.accelerators > 0);
            let shared = job.gpu_type.and(ends[0]).and_then(|node| self.namespaces.guaranteed_gpu_type(node));
            job.team_resource = shared.unwrap_or(job.main_resource);
            let more = i32::from(job.can_shrink()) - i32::from(before.is_some());
            class
                .amounts
                .iter()
                .for_each(|(resource, _)| self.pools[job.pool].loads[*resource].shrinkable_jobs += more);
        }
        self.charge_pods(node, &class, change);
        for (limit, amount) in class.limits_on(node) {
            self.ledger.charge(CounterId::Limit(limit), Usage::Planned, amount * i128::from(change));
        }
    }
}
