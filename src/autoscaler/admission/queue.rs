//! Serves whoever needs room in order to run at all: jobs below their minimum, and other people's pods.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
    rc::Rc,
    time::Duration,
};

use super::{
    Memory, Settings, Snapshot,
    board::{Board, JobId, Motive, NodeId, TRAINERS},
    demand::{Demand, Demands},
    donors::Donors,
    preemption::{is_entitled, preempt_for},
    reservation::{self, OldestWaiter},
    room::{Obstacle, Seeker},
};
use crate::model::{NodeName, Pod, PodRequirements, ResizeCause, Time, TimeExt, Uid, backoff};

/// How long a pod has to take room that is free for it. The scheduler retries within 10 s.
const CLAIM_PATIENCE: Duration = Duration::from_secs(30);
const FIRST_CLAIM_BACKOFF: Duration = Duration::from_secs(60);
const LONGEST_CLAIM_BACKOFF: Duration = Duration::from_secs(3600);

pub type Claims = BTreeMap<Uid, Claim>;

/// Room kept for someone else's unschedulable pod.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claim {
    node: Option<NodeName>,
    free_since: Option<Time>,
    /// How often it has not taken its room, and when it gets another chance.
    lapses: u32,
    retry_at: Option<Time>,
    /// The nodes where it did not. Something that we cannot see, such as a volume's zone, may keep it off them.
    spurned: Vec<NodeName>,
}

struct WaitingPod<'a> {
    pod: &'a Pod,
    demand: Rc<Demand>,
    claim: Claim,
    seat: Option<NodeId>,
}

/// Why a job's minimum did not fit.
#[derive(Clone, Copy, Debug)]
pub struct Refusal {
    pub obstacle: Obstacle,
    pub group: usize,
    /// How many of that group did fit.
    pub seated: u32,
}

pub struct Line<'a> {
    pods: Vec<WaitingPod<'a>>,
    reserve_after: Duration,
    /// From the previous plan.
    remembered: Option<&'a OldestWaiter>,
    oldest: Option<OldestWaiter>,
    /// The job for which room is reserved.
    pub reserver: Option<JobId>,
}

impl<'a> Line<'a> {
    /// Gathers the waiting pods, and gives each the room it was promised before if that is still to be had.
    pub fn new(board: &mut Board, snapshot: &'a Snapshot, settings: &Settings, memory: &'a Memory) -> Self {
        let mut demands = Demands::default();
        let mut pods: Vec<_> = (snapshot.pods.iter().filter(|pod| wants_room(pod)))
            .map(|pod| {
                let mut claim = memory.claims.get(&pod.uid).cloned().unwrap_or_default().aged(snapshot.now);
                let demand = claim.narrow(board, demands.of(board, &pod.requirements, None));
                WaitingPod { pod, demand, claim, seat: None }
            })
            .collect();
        pods.sort_by_key(|waiter| (Reverse(waiter.pod.requirements.priority), waiter.pod.created, &waiter.pod.uid));
        for waiter in &mut pods {
            let promised = waiter.claim.node.as_ref().and_then(|name| board.node_id(name)).filter(|node| {
                waiter.demand.nodes.binary_search(node).is_ok()
                    && board.room(&waiter.demand.amounts, *node, |meter| meter.capacity - meter.booked) > 0
            });
            promised.into_iter().for_each(|node| waiter.take(board, node));
        }
        let remembered = memory.oldest_waiter.as_ref();
        Self { pods, reserve_after: settings.reserve_after, remembered, oldest: None, reserver: None }
    }

    pub fn serve(&mut self, board: &mut Board) {
        reservation::lift(board);
        for job in 0..board.jobs.len() {
            let entry = &board.jobs[job];
            let has_members = entry.lost_room || entry.groups.iter().any(|group| group.size > 0);
            let is_barred = entry.cap() < entry.job.sizes.min();
            if has_members && (is_barred || !entry.has_minimum()) && (is_barred || admit(board, job, false).is_err()) {
                let entry = &board.jobs[job];
                let cause = if entry.lost_room || entry.job.backoff.is_some() {
                    ResizeCause::RoomLost
                } else {
                    ResizeCause::SpecChanged
                };
                release(board, job, cause.into());
            }
        }
        self.serve_pods(board);
        self.serve_jobs(board);
    }

    pub fn seated_pods(&self) -> usize {
        self.pods.iter().filter(|waiter| waiter.seat.is_some()).count()
    }

    fn serve_pods(&mut self, board: &mut Board) {
        let mut hopeless: HashSet<&PodRequirements> = HashSet::new();
        for waiter in self.pods.iter_mut().filter(|waiter| waiter.seat.is_none() && waiter.claim.retry_at.is_none()) {
            if hopeless.contains(&*waiter.pod.requirements) {
                continue;
            }
            let donors = Donors::UpTo(waiter.pod.requirements.priority);
            let seeker =
                Seeker { place: None, donors, motive: ResizeCause::OtherPods.into(), heeds_reservation: false };
            let mark = board.moves().len();
            match board.attempt(|board| board.make_room(&waiter.demand, 1, &seeker)) {
                Ok(node) => waiter.take(board, node),
                Err(_) => hopeless.extend(waiter.claim.spurned.is_empty().then_some(&*waiter.pod.requirements)),
            }
            board.round_down_donors(mark);
        }
    }

    fn serve_jobs(&mut self, board: &mut Board) {
        let is_waiting = |board: &Board, job: &JobId| {
            let entry = &board.jobs[*job];
            !entry.has_minimum() && entry.cap() >= entry.job.sizes.min()
        };
        let mut waiting: Vec<JobId> = (0..board.jobs.len()).filter(|job| is_waiting(board, job)).collect();
        if board.teams.exist() {
            let unyielding = reservation::unyielding_use(board);
            waiting.sort_by_key(|job| !is_entitled(board, &unyielding, *job));
        }
        let oldest = reservation::oldest_waiter(board, &waiting, self.oldest.as_ref().or(self.remembered));
        self.reserver = None;
        if let Some((job, oldest)) = &oldest
            && board.now >= oldest.since.plus(self.reserve_after)
            && admit(board, *job, false).is_err()
            && !preempt_for(board, *job, false)
        {
            reservation::reserve(board, *job, oldest.since.plus(self.reserve_after));
            self.reserver = Some(*job);
        }
        self.oldest = oldest.map(|(_, oldest)| oldest);

        // A long queue is mostly jobs that are alike, and what failed for one fails for the next.
        let mut hopeless: HashMap<*const Demand, u32> = HashMap::new();
        for job in waiting {
            let (contender, kind) = (board.jobs[job].job, Rc::as_ptr(&board.jobs[job].trainers().demand));
            let is_hopeless = hopeless.get(&kind).is_some_and(|size| contender.sizes.min() >= *size);
            if is_hopeless || self.reserver == Some(job) || !is_waiting(board, &job) {
                continue;
            }
            let is_refused = admit(board, job, true).is_err() && !preempt_for(board, job, true);
            if is_refused && contender.support.is_empty() && contender.backoff.is_none() {
                hopeless.insert(kind, contender.sizes.min());
            }
        }
    }

    /// The nodes on which other people's pods wait for room that is not free yet.
    pub fn awaited_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.pods.iter().filter(|waiter| waiter.claim.free_since.is_none()).filter_map(|waiter| waiter.seat)
    }

    /// Counts the promised room as taken, and returns what the next plan must remember.
    pub fn conclude(&mut self, board: &mut Board) -> (Claims, Option<OldestWaiter>) {
        for WaitingPod { demand, claim, seat, .. } in &mut self.pods {
            let node = seat.map(|node| board.nodes[node].name.clone());
            let is_free =
                seat.is_some_and(|node| board.room(&demand.amounts, node, |meter| meter.capacity - meter.present) > 0);
            claim.free_since = is_free.then(|| claim.free_since.unwrap_or(board.now));
            claim.node = node;
            for (meter, amount) in seat.iter().flat_map(|node| board.charges(demand, *node)).collect::<Vec<_>>() {
                board.meters[meter].present += amount;
            }
        }
        (self.pods.iter().map(|waiter| (waiter.pod.uid.clone(), waiter.claim.clone())).collect(), self.oldest.clone())
    }
}

impl WaitingPod<'_> {
    fn take(&mut self, board: &mut Board, node: NodeId) {
        board.book(node, &self.demand.amounts, 1);
        self.seat = Some(node);
    }
}

impl Claim {
    /// The demand without the nodes that were tried, until all have been.
    fn narrow(&mut self, board: &Board, demand: Rc<Demand>) -> Rc<Demand> {
        if self.spurned.is_empty() {
            return demand;
        }
        let untried = demand.only_on(board, |node| !self.spurned.contains(&node.name));
        if untried.nodes.is_empty() {
            self.spurned.clear();
            return demand;
        }
        untried
    }

    fn aged(self, now: Time) -> Self {
        if self.free_since.is_some_and(|since| now.since(since) >= CLAIM_PATIENCE) {
            let lapses = self.lapses.saturating_add(1);
            let retry_at = Some(now.plus(backoff(lapses, FIRST_CLAIM_BACKOFF, LONGEST_CLAIM_BACKOFF)));
            let spurned = self.spurned.into_iter().chain(self.node).collect();
            return Self { node: None, free_since: None, lapses, retry_at, spurned };
        }
        Self { retry_at: self.retry_at.filter(|at| now < *at), ..self }
    }
}

/// Whether this is someone else's pod, which the scheduler turned away for want of room.
fn wants_room(pod: &Pod) -> bool {
    let is_unplaced = pod.node.is_none() && pod.nominated.is_none() && pod.deletion.is_none() && !pod.ended;
    // Where the pod has rules that we cannot judge, only the scheduler's words tell whether room would help.
    let lacks_room = |message: &str| ["Insufficient ", "Too many pods"].iter().any(|words| message.contains(words));
    is_unplaced
        && pod.owner().is_none()
        && pod
            .unschedulable
            .as_ref()
            .is_some_and(|why| !pod.requirements.constraints.unmodelled || lacks_room(&why.message))
}

pub fn minimum_seeker(job: JobId, heeds_reservation: bool) -> Seeker {
    let motive = Motive { for_job: Some(job), ..ResizeCause::WaitingJob.into() };
    Seeker { place: None, donors: Donors::UpTo(i32::MAX), motive, heeds_reservation }
}

/// Gives a job all of its minimum, or changes nothing.
pub fn admit(board: &mut Board, job: JobId, heeds_reservation: bool) -> Result<(), Refusal> {
    let seeker = minimum_seeker(job, heeds_reservation);
    let mut groups: Vec<usize> = (0..board.jobs[job].groups.len()).collect();
    let mut in_order = |groups: &[usize]| {
        board.attempt_repeatably(|board| {
            let mark = board.moves().len();
            for &group in groups {
                let entry = &board.jobs[job];
                let (size, needed) = (entry.groups[group].size, entry.groups[group].needed);
                let wish = if group == TRAINERS { entry.growth_cap() } else { needed };
                if let Err(obstacle) =
                    board.seat(job, group, needed.saturating_sub(size), wish.saturating_sub(size), seeker)
                {
                    return Err(Refusal { obstacle, group, seated: board.jobs[job].groups[group].size });
                }
            }
            board.round_down_donors(mark);
            Ok(())
        })
    };
    in_order(&groups).or_else(|refusal| {
        // The trainers may have taken the only node that a supporting role can use.
        groups.reverse();
        if refusal.group == TRAINERS { Err(refusal) } else { in_order(&groups).map_err(|_| refusal) }
    })
}

/// Takes away all that a job has.
pub fn release(board: &mut Board, job: JobId, motive: Motive) {
    (0..board.jobs[job].groups.len()).for_each(|group| board.vacate(job, group, motive));
}
