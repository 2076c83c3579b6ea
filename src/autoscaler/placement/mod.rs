//! Finds room for one pod: on a node that has it, or by taking trainers from jobs that can spare them.

use std::{cmp::Reverse, collections::HashSet};

use super::{
    board::{Board, Entry, Group, JobId, Meter, MeterId, Motive, NodeId, ResourceId, TRAINERS},
    demand::Demand,
    donors::Donors,
};

/// How many suitable nodes are compared for one pod. In a large cluster the best of these is as good as the best of all.
const SHORTLIST: usize = 32;
/// Up to this many nodes that could be freed are all looked at, which is quicker than coming upon them by their jobs.
const FEW: usize = 64;

/// Someone who wants room.
#[derive(Clone, Copy)]
pub struct Seeker {
    /// The job and group, unless it is someone else's pod.
    pub place: Option<(JobId, usize)>,
    pub donors: Donors,
    pub motive: Motive,
    pub heeds_reservation: bool,
}

impl Seeker {
    pub fn free(&self, meter: &Meter) -> i128 {
        meter.capacity - meter.booked - if self.heeds_reservation { meter.reserved } else { 0 }
    }

    pub fn job(&self) -> Option<JobId> {
        self.place.map(|(job, _)| job)
    }
}

/// What stood in the way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Nodes,
    Quota(MeterId),
    Ceiling { pool: usize, resource: ResourceId },
}

impl Board<'_> {
    /// Adds `count` pods to a job's group, packed as for `wish` of them. A failure leaves moves to be taken back.
    pub fn seat(&mut self, job: JobId, group: usize, count: u32, wish: u32, seeker: Seeker) -> Result<(), Obstacle> {
        let demand = self.jobs[job].groups[group].demand.clone();
        let seeker = Seeker { place: Some((job, group)), ..seeker };
        for seated in 0..count {
            let (entry, wish) = (&self.jobs[job], wish.saturating_sub(seated));
            let growth = (group == TRAINERS).then(|| entry.growth.clone());
            let is_growth = entry.groups[group].size >= entry.groups[group].needed;
            // A minimum may go anywhere, but would rather be on nodes that will stay.
            let steady = entry.steady.as_ref().filter(|_| group == TRAINERS && entry.size() == 0);
            let liked =
                steady.into_iter().chain(growth.iter().filter(|growth| !is_growth && growth.class != demand.class));
            let has_quota = demand.quotas.iter().all(|(meter, amount)| seeker.free(&self.meters[*meter]) >= *amount);
            let node = match liked.filter(|_| has_quota).find_map(|liked| self.best_free_node(liked, wish, &seeker)) {
                Some(node) => node,
                None => self.make_room(growth.as_ref().filter(|_| is_growth).unwrap_or(&demand), wish, &seeker)?,
            };
            self.add(job, group, node, seeker.motive);
        }
        Ok(())
    }

    /// Returns a node where one more pod fits, having shrunk jobs if need be.
    pub fn make_room(&mut self, demand: &Demand, wish: u32, seeker: &Seeker) -> Result<NodeId, Obstacle> {
        // Quota first: the trainers that it takes may leave just the node that is needed.
        for (meter, amount) in &demand.quotas {
            while seeker.free(&self.meters[*meter]) < *amount {
                self.take_one(seeker, |entry| entry.is_charged_to(*meter), |_| true).ok_or(Obstacle::Quota(*meter))?;
            }
        }
        if let Some(node) = self.best_free_node(demand, wish, seeker) {
            return Ok(node);
        }
        let (node, victims) = self.cheapest_eviction(demand, seeker).ok_or(Obstacle::Nodes)?;
        let short_of = self.shortfall(demand, node, seeker).iter().map(|(resource, _)| *resource).next();
        for (donor, trainers) in victims {
            for _ in 0..trainers {
                self.remove(donor, TRAINERS, node, Motive { short_of, ..self.donor_motive(donor, seeker) });
            }
        }
        Ok(node)
    }

    /// Takes one trainer from the best-off donor among `jobs`, on one of `nodes`.
    pub fn take_one(
        &mut self,
        seeker: &Seeker,
        jobs: impl Fn(&Entry) -> bool,
        nodes: impl Fn(NodeId) -> bool,
    ) -> Option<()> {
        let offer = |job: JobId| Some((job, self.spare_node(job, &nodes)?));
        let (donor, node) = self
            .donors(seeker)
            .filter(|job| self.can_give(*job, 1, seeker) && jobs(&self.jobs[*job]))
            .find_map(offer)?;
        self.remove(donor, TRAINERS, node, self.donor_motive(donor, seeker));
        Some(())
    }

    /// Shrinks a job to the largest size it may have that is no more than `size`, if there is one.
    pub fn shrink_to(&mut self, job: JobId, size: u32, motive: Motive) {
        let Some(size) = self.jobs[job].job.sizes.at_most(size) else { return };
        while let Some(node) = self.spare_node(job, |_| true).filter(|_| self.jobs[job].size() > size) {
            self.remove(job, TRAINERS, node, motive);
        }
    }

    /// Brings the jobs that lost trainers since `mark` down to a size that they can run at.
    pub fn round_down_donors(&mut self, mark: usize) {
        let losses: Vec<_> = self.log[mark..].iter().filter(|step| step.change < 0).copied().collect();
        for step in losses {
            self.leave_closed_nodes(step.job, step.motive);
            self.shrink_to(step.job, self.jobs[step.job].size(), step.motive);
        }
    }

    pub fn leave_closed_nodes(&mut self, job: JobId, motive: Motive) {
        for node in self.jobs[job].closed.clone() {
            for _ in 0..self.jobs[job].trainers().on(node) {
                self.remove(job, TRAINERS, node, motive);
            }
        }
    }

    /// What `node` would lack for one more pod, even after every donor there had given all it can.
    pub fn shortfall_after_shrinking(&self, demand: &Demand, node: NodeId, seeker: &Seeker) -> Vec<(ResourceId, i128)> {
        let mut lacking = self.shortfall(demand, node, seeker);
        self.victims_on(node, &mut lacking, seeker);
        lacking.retain(|(_, amount)| *amount > 0);
        lacking
    }

    /// The nodes on which the seeker may be put.
    pub fn open_nodes<'s>(&'s self, demand: &'s Demand, seeker: &Seeker) -> impl Iterator<Item = NodeId> + 's {
        let avoided = seeker.job().map(|job| &self.jobs[job].avoided);
        demand.nodes.iter().copied().filter(move |node| !avoided.is_some_and(|avoided| avoided.contains(node)))
    }

    fn best_free_node(&self, demand: &Demand, wish: u32, seeker: &Seeker) -> Option<NodeId> {
        let group = seeker.place.map(|(job, group)| &self.jobs[job].groups[group]);
        let rank = |node: NodeId| {
            let room = self.room(&demand.amounts, node, |meter| seeker.free(meter));
            if room == 0 {
                return None;
            }
            let (seated, had) =
                group.map_or((0, 0), |group| (group.on(node), self.came_with(group, node).len() as u32));
            let free_now = self.is_blind
                || self.room(&demand.amounts, node, |meter| meter.capacity - meter.present)
                    > seated.saturating_sub(had);
            let flaws =
                (self.would_overfill(demand, node, seeker), seated >= had, seated >= had && !free_now, seated == 0);
            // The tightest node that takes all that is wished for, or else the roomiest.
            Some((flaws, if room >= wish { (0, room) } else { (1, u32::MAX - room) }, node))
        };
        let mut best = None;
        // Most trainers join others of their job.
        if let Some(((job, _), group)) = seeker.place.zip(group) {
            let usable =
                |node: &NodeId| demand.nodes.binary_search(node).is_ok() && !self.jobs[job].avoided.contains(node);
            let left = group.members.keys().filter(|_| !self.is_blind);
            best = group.seats.keys().chain(left).copied().filter(usable).filter_map(rank).min();
            if let Some(((false, _, false, _), _, node)) = best {
                return Some(node);
            }
        }
        let avoided = seeker.job().map(|job| &self.jobs[job].avoided);
        let is_open = |node: &NodeId| !avoided.is_some_and(|avoided| avoided.contains(node));
        for ranked in self.vacancies_for(demand).best_fits(wish).filter(is_open).filter_map(rank).take(SHORTLIST) {
            best = best.into_iter().chain([ranked]).min();
            // Later nodes fit worse, and can have no fewer flaws.
            if let ((false, _, false, _), ..) = ranked {
                break;
            }
        }
        best.map(|(.., node)| node)
    }

    /// Whether one more pod here would push some other pool over its ceiling, so that a job there must shrink.
    fn would_overfill(&self, demand: &Demand, node: NodeId, seeker: &Seeker) -> bool {
        let own = seeker.job().map(|job| self.jobs[job].pool);
        self.pools_of_node[node].iter().filter(|pool| Some(**pool) != own).any(|pool| {
            let pool = &self.pools[*pool];
            demand
                .amounts
                .iter()
                .any(|(r, amount)| pool.shrinkable[*r] > 0 && pool.load[*r] + amount > pool.ceiling[*r])
        })
    }

    fn cheapest_eviction(&self, demand: &Demand, seeker: &Seeker) -> Option<(NodeId, Vec<(JobId, u32)>)> {
        let (mut seen, avoided) = (HashSet::new(), seeker.job().map(|job| &self.jobs[job].avoided));
        let is_open = |node: &NodeId| demand.can_use(*node) && !avoided.is_some_and(|avoided| avoided.contains(node));
        let could_help = |node: &NodeId| {
            let could_free = |(resource, amount): &(ResourceId, i128)| {
                let meter = self.meter(*node, *resource);
                seeker.free(meter) + meter.shrinkable >= *amount
            };
            demand.amounts.iter().all(could_free) && is_open(node)
        };
        self.donors(seeker).next()?;
        let few: Vec<NodeId> = match demand.nodes.len() < self.yielding_nodes.len() {
            true => demand.nodes.iter().copied().filter(could_help).take(FEW + 1).collect(),
            false => self.yielding_nodes.keys().copied().filter(could_help).take(FEW + 1).collect(),
        };
        let option = |node: NodeId| {
            let mut lacking = self.shortfall(demand, node, seeker);
            let victims = self.victims_on(node, &mut lacking, seeker);
            (!victims.is_empty() && lacking.iter().all(|(_, amount)| *amount <= 0)).then_some((node, victims))
        };
        let options: Vec<_> = if few.len() <= FEW {
            few.into_iter().filter_map(option).collect()
        } else {
            let seats = self
                .donors(seeker)
                .flat_map(|job| self.jobs[job].trainers().seats.keys().rev().map(move |node| (job, *node)));
            let nodes =
                seats.filter(|(job, node)| could_help(node) && self.can_give(*job, 1, seeker) && seen.insert(*node));
            nodes.filter_map(|(_, node)| option(node)).take(SHORTLIST).collect()
        };
        options.into_iter().min_by_key(|(node, victims)| {
            let donors = || victims.iter().map(|(job, taken)| (&self.jobs[*job], *taken));
            (
                donors().map(|(entry, _)| (self.team_reluctance(entry), entry.priority())).max(),
                donors().map(|(entry, taken)| self.harm(entry, *node, taken)).max(),
                Reverse(donors().map(|(entry, taken)| entry.fulfilment_at(entry.size() - taken)).min()),
                seeker.place.is_none_or(|(job, group)| self.jobs[job].groups[group].on(*node) == 0),
                donors().map(|(entry, _)| entry.trainers().on(*node)).sum::<u32>(),
                Reverse(*node),
            )
        })
    }

    fn shortfall(&self, demand: &Demand, node: NodeId, seeker: &Seeker) -> Vec<(ResourceId, i128)> {
        let lacking = demand.amounts.iter().map(|(r, amount)| (*r, amount - seeker.free(self.meter(node, *r))));
        lacking.filter(|(_, amount)| *amount > 0).collect()
    }

    /// Picks trainers on `node` to make up for `lacking`, and takes what they free off it.
    fn victims_on(&self, node: NodeId, lacking: &mut [(ResourceId, i128)], seeker: &Seeker) -> Vec<(JobId, u32)> {
        let mut donors: Vec<JobId> = self.tenants[node].iter().copied().collect();
        donors.sort_by_key(|job| (self.team_reluctance(&self.jobs[*job]), self.reluctance(*job)));
        let frees = |job: JobId, resource: ResourceId| self.jobs[job].trainers().demand.amount(resource);
        let mut victims = Vec::new();
        for job in donors {
            let mut taken = 0;
            while taken < self.jobs[job].trainers().on(node)
                && self.can_give(job, taken + 1, seeker)
                && lacking.iter().any(|(resource, amount)| *amount > 0 && frees(job, *resource) > 0)
            {
                taken += 1;
                lacking.iter_mut().for_each(|(resource, amount)| *amount -= frees(job, *resource));
            }
            victims.push((job, taken));
        }
        // A large trainer taken late can make earlier ones needless.
        for (job, taken) in &mut victims {
            while *taken > 0 && lacking.iter().all(|(resource, amount)| amount + frees(*job, *resource) <= 0) {
                *taken -= 1;
                lacking.iter_mut().for_each(|(resource, amount)| *amount += frees(*job, *resource));
            }
        }
        victims.retain(|(_, taken)| *taken > 0);
        victims
    }

    /// The node among `nodes` where the job misses a trainer least, which keeps the rest packed.
    fn spare_node(&self, job: JobId, nodes: impl Fn(NodeId) -> bool) -> Option<NodeId> {
        let entry = &self.jobs[job];
        let last_index =
            |node: NodeId, seated: u32| self.leaver(entry.trainers(), node, seated).map(|member| member.slot.index);
        let seats = entry.trainers().seats.iter().filter(|(node, _)| nodes(**node));
        let usable = |node: &NodeId| entry.trainers().demand.nodes.binary_search(node).is_ok();
        seats
            .min_by_key(|(node, seated)| {
                (self.harm(entry, **node, 1), usable(node), **seated, Reverse(last_index(**node, **seated)))
            })
            .map(|(node, _)| *node)
    }
}

/// What it does to a job to lose trainers from a node, from least to most.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Harm {
    /// They are not at work yet.
    None,
    Work,
    /// One of them is where the group meets.
    Host,
}

impl Board<'_> {
    fn harm(&self, entry: &Entry, node: NodeId, trainers: u32) -> Harm {
        match self.leaver(entry.trainers(), node, entry.trainers().on(node) + 1 - trainers) {
            Some(member) if entry.job.is_group && member.slot.index == 0 => Harm::Host,
            Some(member) if member.is_working() => Harm::Work,
            _ => Harm::None,
        }
    }

    /// The member that goes when a node with `seated` of the group's pods loses one.
    fn leaver<'g>(&self, group: &'g Group, node: NodeId, seated: u32) -> Option<&'g super::Member> {
        self.came_with(group, node).get(seated.checked_sub(1)? as usize).copied()
    }

    fn came_with<'g>(&self, group: &'g Group, node: NodeId) -> &'g [&'g super::Member] {
        if self.is_blind { &[] } else { group.came_with(node) }
    }
}
