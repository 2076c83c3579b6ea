//! The working copy of the cluster on which a plan is tried out.
//!
//! The board holds counts of pods per job and node, not indexes: removing a trainer and putting one back on the same
//! node cancels out. Every change is logged, so an attempt that fails can be taken back whole.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use super::{
    Member, Settings, Workload,
    demand::Demand,
    donors::Shrinkable,
    teams::{TeamId, Teams},
    vacancies::Vacancies,
};
use crate::model::{Fulfilment, Node, Quota, ResizeCause, ResourceName, Sizes, Time};

pub type NodeId = usize;
pub type JobId = usize;
pub type ResourceId = usize;
pub type MeterId = usize;

/// The trainers' place in [`Entry::groups`].
pub const TRAINERS: usize = 0;

pub struct Board<'a> {
    pub now: Time,
    pub settings: &'a Settings,
    /// In order of name.
    pub nodes: Vec<&'a Node>,
    /// For each node, the first that has the same capacities.
    pub models: Vec<NodeId>,
    /// Those that anything to be placed asks for.
    pub resources: Vec<ResourceName>,
    /// Of each resource, on all nodes.
    pub totals: Vec<i128>,
    /// One per node and resource, then one per cap of each quota, then the teams'.
    pub meters: Vec<Meter>,
    /// Each quota with its first meter, by namespace.
    pub quotas: BTreeMap<&'a str, Vec<(&'a Quota, MeterId)>>,
    pub teams: Teams<'a>,
    /// By team.
    pub shrinkable: Vec<Shrinkable>,
    /// The nodes with trainers of such jobs.
    pub yielding_nodes: BTreeMap<NodeId, u32>,
    pub vacancies: Vacancies,
    pub pools: Vec<Pool>,
    pub pools_of_node: Vec<Vec<usize>>,
    /// The jobs with trainers on each node.
    pub tenants: Vec<BTreeSet<JobId>>,
    /// Highest priority first, then longest waiting.
    pub jobs: Vec<Entry<'a>>,
    /// Jobs that came before this time may grow into reserved room: they are few, and shrink when the time comes.
    pub reserved_since: Option<Time>,
    pub log: Vec<Move>,
    /// Choices look only at the counts, and not at which pods exist or what is still terminating.
    pub is_blind: bool,
}

/// One limited amount, and what is counted against it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Meter {
    pub capacity: i128,
    /// In use once the plan is carried out and terminating pods are gone.
    pub booked: i128,
    /// In use at this moment.
    pub present: i128,
    /// The most that shrinking could free of that.
    pub shrinkable: i128,
    /// Kept for the oldest waiting job.
    pub reserved: i128,
    /// Taken by the placeholders of waiting jobs.
    pub asked: i128,
    /// In use by pods that never end by themselves.
    pub permanent: i128,
    /// In use by other people's pods, and the part of that which is terminating.
    pub foreign: i128,
    pub foreign_leaving: i128,
}

/// The nodes that some jobs' trainers can use, with the ceiling over them. Amounts are per resource.
pub struct Pool {
    pub nodes: Rc<[NodeId]>,
    pub total: Vec<i128>,
    pub ceiling: Vec<i128>,
    pub load: Vec<i128>,
    /// Kept free by the regrow delay.
    pub held: Vec<i128>,
    /// How many of the pool's jobs use the resource and could shrink.
    pub shrinkable: Vec<i32>,
}

pub struct Entry<'a> {
    pub job: &'a Workload,
    /// The trainers, then each supporting role.
    pub groups: Vec<Group<'a>>,
    pub pool: usize,
    pub team: TeamId,
    pub currency: ResourceId,
    /// What a trainer above the minimum needs.
    pub growth: Rc<Demand>,
    /// What a group's first trainer would like, if some of its nodes are spot.
    pub steady: Option<Rc<Demand>>,
    /// The largest size that its readings justify.
    pub useful: u32,
    /// The size that it is being taken to, if that is known.
    pub goal: Option<u32>,
    pub avoided: BTreeSet<NodeId>,
    /// Nodes where its group works but could not start again, such as cordoned ones. Any resize gives them up.
    pub closed: Vec<NodeId>,
    /// Some of its members could not keep their place.
    pub lost_room: bool,
    /// The cap of a quota to which it lost them, if it was that.
    pub lost_to_quota: Option<MeterId>,
    /// Its moves in the log.
    pub moves: usize,
    /// The most trainers it may have while the regrow delay runs, and when that ends if known.
    pub regrow_cap: Option<(u32, Option<Time>)>,
}

/// A job's pods of one role.
pub struct Group<'a> {
    pub role: Arc<str>,
    pub demand: Rc<Demand>,
    /// The fewest that the job can run with.
    pub needed: u32,
    pub size: u32,
    pub seats: BTreeMap<NodeId, u32>,
    /// The members that it came with, those most worth keeping first.
    pub members: BTreeMap<NodeId, Vec<&'a Member>>,
}

impl Group<'_> {
    pub fn on(&self, node: NodeId) -> u32 {
        self.seats.get(&node).copied().unwrap_or(0)
    }

    /// How many there can be, whatever room the nodes have. Those on nodes that take no new pods stay.
    pub fn most(&self) -> u32 {
        if self.demand.requirements.constraints.one_per_node {
            (self.demand.nodes.len() as u32).max(self.members.len() as u32)
        } else {
            u32::MAX
        }
    }

    pub fn came_with(&self, node: NodeId) -> &[&Member] {
        self.members.get(&node).map_or(&[], Vec::as_slice)
    }
}

impl Entry<'_> {
    pub fn trainers(&self) -> &Group<'_> {
        &self.groups[TRAINERS]
    }

    pub fn size(&self) -> u32 {
        self.trainers().size
    }

    /// Its trainers on closed nodes.
    pub fn stranded(&self) -> u32 {
        self.closed.iter().map(|node| self.trainers().on(*node)).sum()
    }

    pub fn is_charged_to(&self, meter: MeterId) -> bool {
        self.trainers().demand.quotas.iter().any(|(other, _)| *other == meter)
    }

    /// The most trainers that it may grow to in this plan.
    pub fn growth_cap(&self) -> u32 {
        self.regrow_cap.map_or(u32::MAX, |(cap, _)| cap).min(self.cap()).min(self.useful)
    }

    pub fn priority(&self) -> i32 {
        self.job.trainer.priority
    }

    pub fn fulfilment(&self) -> Fulfilment {
        self.fulfilment_at(self.size())
    }

    /// For a job whose speed is watched, `max` is only how far it may be tried. Its claim goes to twice its preferred size.
    pub fn fulfilment_at(&self, size: u32) -> Fulfilment {
        let (sizes, outlook) = (&self.job.sizes, &self.job.outlook);
        match outlook.preferred.filter(|_| outlook.is_watched) {
            Some(preferred) => Sizes::range(
                sizes.min(),
                sizes.max().min(preferred.max(self.trainers().demand.per_node).saturating_mul(2)),
            )
            .fulfilment(size),
            None => sizes.fulfilment(size),
        }
    }

    /// A group that is known to be at work is not restarted over the last trainer of difference.
    pub fn fulfilment_as_donor(&self, left: u32) -> Fulfilment {
        self.fulfilment_at(left - u32::from(self.job.is_group && self.job.outlook.has_readings()))
    }

    pub fn has_minimum(&self) -> bool {
        self.groups.iter().all(|group| group.size >= group.needed)
    }

    pub fn can_shrink(&self) -> bool {
        self.size() > self.job.sizes.min()
    }

    /// The most trainers it may have for now.
    pub fn cap(&self) -> u32 {
        if self.groups.iter().any(|group| group.needed > group.most()) {
            return 0;
        }
        let refused = self.job.backoff.as_ref().and_then(|setback| setback.max_trainers).unwrap_or(u32::MAX);
        refused.min(self.job.sizes.max()).min(self.trainers().most())
    }

    /// A job that this plan disturbs anyway may as well take its final size.
    pub fn is_cooling(&self, now: Time) -> bool {
        let is_held =
            (self.job.is_rewinding && self.job.started) || self.job.cooldown_until.is_some_and(|until| now < until);
        self.moves == 0 && !self.lost_room && is_held
    }
}

/// Why a pod is added or removed.
#[derive(Clone, Copy, Debug)]
pub struct Motive {
    pub cause: ResizeCause,
    /// The job that gets the room.
    pub for_job: Option<JobId>,
    /// The resource that ran short.
    pub short_of: Option<ResourceId>,
}

impl From<ResizeCause> for Motive {
    fn from(cause: ResizeCause) -> Self {
        Self { cause, for_job: None, short_of: None }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Move {
    pub job: JobId,
    pub group: usize,
    pub node: NodeId,
    /// 1 or -1.
    pub change: i32,
    pub motive: Motive,
}

impl Board<'_> {
    pub fn node_id(&self, name: &str) -> Option<NodeId> {
        self.nodes.binary_search_by(|node| (*node.name).cmp(name)).ok()
    }

    pub fn meter_id(&self, node: NodeId, resource: ResourceId) -> MeterId {
        node * self.resources.len() + resource
    }

    pub fn meter(&self, node: NodeId, resource: ResourceId) -> &Meter {
        &self.meters[self.meter_id(node, resource)]
    }

    /// The meters that one pod on `node` counts against, with its amounts.
    pub fn charges<'d>(&self, demand: &'d Demand, node: NodeId) -> impl Iterator<Item = (MeterId, i128)> + use<'d> {
        let first = self.meter_id(node, 0);
        demand
            .amounts
            .iter()
            .map(move |(resource, amount)| (first + resource, *amount))
            .chain(demand.quotas.iter().copied())
    }

    /// How many such pods `node` has room for, where `free` says what a meter has left.
    pub fn room(&self, amounts: &[(ResourceId, i128)], node: NodeId, free: impl Fn(&Meter) -> i128) -> u32 {
        let mut pods = u32::MAX;
        for (resource, amount) in amounts {
            let free = free(self.meter(node, *resource));
            if free < *amount {
                return 0;
            }
            // Both fit in 64 bits, where division is several times as fast.
            pods = pods.min((free as u64 / *amount as u64).try_into().unwrap_or(u32::MAX));
        }
        pods
    }

    /// Counts amounts as in use on a node, or with `times` negative no longer so.
    pub fn book(&mut self, node: NodeId, amounts: &[(ResourceId, i128)], times: i128) {
        for (resource, amount) in amounts {
            let meter = self.meter_id(node, *resource);
            self.meters[meter].booked += amount * times;
        }
        self.note_change(node);
        for pool in &self.pools_of_node[node] {
            let load = &mut self.pools[*pool].load;
            amounts.iter().for_each(|(resource, amount)| load[*resource] += amount * times);
        }
    }

    pub fn moves(&self) -> &[Move] {
        &self.log
    }

    pub fn add(&mut self, job: JobId, group: usize, node: NodeId, motive: Motive) {
        self.record(Move { job, group, node, change: 1, motive });
    }

    pub fn remove(&mut self, job: JobId, group: usize, node: NodeId, motive: Motive) {
        self.record(Move { job, group, node, change: -1, motive });
    }

    /// Removes all of a job's pods of one role.
    pub fn vacate(&mut self, job: JobId, group: usize, motive: Motive) {
        while let Some(&node) = self.jobs[job].groups[group].seats.keys().next() {
            self.remove(job, group, node, motive);
        }
    }

    pub fn pool_lies_within(&self, inner: usize, outer: usize) -> bool {
        inner == outer
            || self.pools[inner].nodes.iter().all(|node| self.pools_of_node[*node].binary_search(&outer).is_ok())
    }

    fn record(&mut self, step: Move) {
        self.shift(step.job, step.group, step.node, step.change);
        self.jobs[step.job].moves += 1;
        self.log.push(step);
    }

    /// Runs `attempt`, and takes its moves back if it fails.
    pub fn attempt<T, E>(&mut self, attempt: impl FnOnce(&mut Self) -> Result<T, E>) -> Result<T, E> {
        let mark = self.log.len();
        attempt(self).inspect_err(|_| self.take_back(mark))
    }

    /// Like [`Board::attempt`], but whether it succeeds depends on the counts alone.
    ///
    /// The search is greedy, so a preference such as sparing working trainers can decide its success. Those
    /// preferences change as a plan is carried out, and the next plan would then find a move that this one missed.
    pub fn attempt_repeatably<E>(&mut self, attempt: impl Fn(&mut Self) -> Result<(), E>) -> Result<(), E> {
        self.probe(|board| board.blindly(&attempt))?;
        self.attempt(&attempt).or_else(|_| self.attempt(|board| board.blindly(&attempt)))
    }

    pub fn blindly<T>(&mut self, run: impl FnOnce(&mut Self) -> T) -> T {
        let was_blind = std::mem::replace(&mut self.is_blind, true);
        let result = run(self);
        self.is_blind = was_blind;
        result
    }

    /// Runs `attempt` only to see what comes of it.
    pub fn probe<T>(&mut self, attempt: impl FnOnce(&mut Self) -> T) -> T {
        let mark = self.log.len();
        let result = attempt(self);
        self.take_back(mark);
        result
    }

    fn take_back(&mut self, mark: usize) {
        for step in self.log.split_off(mark).into_iter().rev() {
            self.shift(step.job, step.group, step.node, -step.change);
            self.jobs[step.job].moves -= 1;
        }
    }

    /// Changes the count of a job's pods on a node, without a trace in the log.
    pub fn shift(&mut self, job: JobId, group: usize, node: NodeId, change: i32) {
        let reluctance = self.reluctance(job);
        let entry = &mut self.jobs[job];
        let could_shrink = entry.can_shrink();
        let pods = &mut entry.groups[group];
        let demand = pods.demand.clone();
        let on_node = pods.on(node).saturating_add_signed(change);
        pods.size = pods.size.saturating_add_signed(change);
        match on_node {
            0 => pods.seats.remove(&node),
            _ => pods.seats.insert(node, on_node),
        };
        if group == TRAINERS {
            let mut count = |node: NodeId, trainers: i32| {
                let first = node * self.resources.len();
                demand
                    .amounts
                    .iter()
                    .for_each(|(r, amount)| self.meters[first + r].shrinkable += amount * i128::from(trainers));
                match self.yielding_nodes.get(&node).copied().unwrap_or(0).saturating_add_signed(trainers) {
                    0 => self.yielding_nodes.remove(&node),
                    all => self.yielding_nodes.insert(node, all),
                };
            };
            if could_shrink {
                count(node, change);
            }
            if could_shrink != entry.can_shrink() {
                let sign = if could_shrink { -1 } else { 1 };
                entry.trainers().seats.iter().for_each(|(node, seated)| count(*node, sign * *seated as i32));
            }
            match on_node {
                0 => self.tenants[node].remove(&job),
                _ => self.tenants[node].insert(job),
            };
            for (resource, _) in &demand.amounts {
                self.pools[entry.pool].shrinkable[*resource] += i32::from(entry.can_shrink()) - i32::from(could_shrink);
            }
            let left = entry.can_shrink().then(|| entry.fulfilment_as_donor(entry.size() - 1));
            let (team, now_reluctant) = (entry.team, self.reluctance(job));
            if could_shrink {
                self.shrinkable[team].remove(&reluctance);
            }
            self.shrinkable[team].extend(left.map(|left| (now_reluctant, left)));
        }
        self.book(node, &demand.amounts, change.into());
        for (meter, amount) in &demand.quotas {
            self.meters[*meter].booked += amount * i128::from(change);
        }
    }
}
