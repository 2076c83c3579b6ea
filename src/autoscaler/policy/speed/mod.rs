//! The `speed` policy: sizes jobs so that they finish soonest on average, and places them on few nodes.
//!
//! Only jobs of one team and priority are weighed against each other. A change is kept only if it is worth more, as placed,
//! than what there was, so plans settle.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    auction::auction,
    board::{Board, Entry, JobId, MeterId, Motive, NodeId, TRAINERS},
    donors::Donors,
    growth::step_up,
    room::Seeker,
};
use crate::{model::ResizeCause, progress::Layout};

/// A job whose size is open.
pub struct Bidder {
    pub job: JobId,
    /// Where it can stay without a restart, if anywhere.
    home: Option<BTreeMap<NodeId, u32>>,
    /// It is so scattered there that it would gain by moving at the same size.
    would_move: bool,
    /// The sizes considered, smallest first, with their worth.
    pub offers: Vec<(u32, f64)>,
    /// Its place in `offers`.
    pub chosen: usize,
}

/// In a plan's first round, jobs are weighed as they came. After that, as the next plan will find them.
pub fn rebalance(board: &mut Board, is_first_round: bool) {
    let mut classes: BTreeMap<_, Vec<Bidder>> = BTreeMap::new();
    for (job, entry) in board.jobs.iter().enumerate() {
        if entry.has_minimum() && entry.job.sizes.is_elastic() && !entry.is_cooling(board.now) && entry.stranded() == 0
        {
            classes.entry((Reverse(entry.priority()), entry.team)).or_default().push(Bidder::new(
                job,
                entry,
                is_first_round,
            ));
        }
    }
    for mut bidders in classes.into_values() {
        let total =
            |board: &Board, bidders: &[Bidder]| bidders.iter().map(|bidder| bidder.worth_on(board)).sum::<f64>();
        let before = total(board, &bidders);
        auction(board, &mut bidders);
        if bidders.iter().all(|bidder| bidder.stays() == Some(&board.jobs[bidder.job].trainers().seats)) {
            continue;
        }
        board.probe(|board| {
            let _ = carry_out(board, &bidders, true);
            bidders.iter_mut().for_each(|bidder| bidder.stay_if_futile(board));
        });
        for may_move in [true, false] {
            let gains = |board: &mut Board| {
                carry_out(board, &bidders, may_move)?;
                if total(board, &bidders) > before * (1.0 + 1e-9) { Ok(()) } else { Err(()) }
            };
            if board.attempt(gains).is_ok() {
                break;
            }
        }
    }
}

impl Bidder {
    fn new(job: JobId, entry: &Entry, is_first_round: bool) -> Self {
        let trainers = entry.trainers();
        let came_with = || trainers.members.iter().map(|(node, members)| (*node, members.len() as u32)).collect();
        let home: Option<BTreeMap<NodeId, u32>> = match is_first_round {
            true => (entry.job.started && !entry.lost_room).then(came_with),
            false => Some(trainers.seats.clone()),
        };
        let layout = home.as_ref().map(|home| Layout { nodes: home.len() as u32, ..entry.packed(home.values().sum()) });
        let staying = layout.map(|layout| (layout.size, entry.worth(layout, false)));
        let moving = |size| entry.worth(entry.packed(size), home.is_some());
        let would_move = entry.job.is_group
            && entry.job.outlook.has_readings()
            && staying.is_some_and(|(size, staying)| moving(size) > staying);
        let offer = |size| {
            staying.filter(|(present, _)| *present == size && !would_move).unwrap_or_else(|| (size, moving(size)))
        };
        let offers = entry
            .sizes_to_consider(layout.map_or(0, |layout| layout.size).min(entry.cap()))
            .into_iter()
            .map(offer)
            .collect();
        Self { job, home, would_move, offers, chosen: 0 }
    }

    pub fn size(&self) -> u32 {
        self.offers[self.chosen].0
    }

    fn stays(&self) -> Option<&BTreeMap<NodeId, u32>> {
        self.home.as_ref().filter(|home| !self.would_move && home.values().sum::<u32>() == self.size())
    }

    fn worth_on(&self, board: &Board) -> f64 {
        let entry = &board.jobs[self.job];
        entry.worth(entry.layout(), self.home.as_ref().is_some_and(|home| *home != entry.trainers().seats))
    }

    /// A job that would be restarted only to end up no larger and no better packed stays, and the others make do.
    fn stay_if_futile(&mut self, board: &Board) {
        let trainers = board.jobs[self.job].trainers();
        let is_futile =
            |home: &BTreeMap<_, u32>| home.values().sum::<u32>() == trainers.size && home.len() <= trainers.seats.len();
        if self.home.as_ref().is_some_and(is_futile)
            && let Some(at) = self.offers.iter().position(|(size, _)| *size == trainers.size)
        {
            (self.chosen, self.would_move) = (at, false);
        }
    }
}

/// Takes the bidders to their chosen sizes, or as near as fits. A group that restarts anyway is placed anew.
fn carry_out(board: &mut Board, bidders: &[Bidder], may_move: bool) -> Result<(), ()> {
    // Whoever gives room in the place of a job that was made to, does so for the same cause.
    let forced = board.moves().iter().find(|step| {
        step.change < 0 && (step.motive.cause.lends_capacity() || step.motive.cause == ResizeCause::WaitingJob)
    });
    let motive = forced.map_or(ResizeCause::Speed.into(), |step| step.motive);
    let mut changing: Vec<&Bidder> =
        bidders.iter().filter(|bidder| bidder.stays() != Some(&board.jobs[bidder.job].trainers().seats)).collect();
    for bidder in &changing {
        let entry = &board.jobs[bidder.job];
        if may_move && (entry.job.is_group || !entry.job.started) {
            board.vacate(bidder.job, TRAINERS, motive);
        } else {
            board.shrink_to(bidder.job, bidder.size(), motive);
        }
    }
    changing.retain(|bidder| bidder.stays().is_none_or(|home| return_home(board, bidder.job, home, motive).is_err()));
    changing.sort_by_key(|bidder| (board.pools[board.jobs[bidder.job].pool].nodes.len(), Reverse(bidder.size())));
    // Where its pods are now must not count, or a group would stay as scattered as it is.
    board.blindly(|board| changing.iter().try_for_each(|bidder| fill(board, bidder.job, bidder.size(), motive)))
}

fn return_home(board: &mut Board, job: JobId, home: &BTreeMap<NodeId, u32>, motive: Motive) -> Result<(), ()> {
    board.attempt(|board| {
        let demand = board.jobs[job].trainers().demand.clone();
        for (node, trainers) in home {
            for _ in board.jobs[job].trainers().on(*node)..*trainers {
                board.add(job, TRAINERS, *node, motive);
            }
        }
        let is_overfull = |(meter, _): (MeterId, i128)| board.meters[meter].booked > board.meters[meter].capacity;
        let is_sound = !home.keys().any(|node| board.charges(&demand, *node).any(is_overfull));
        if is_sound && board.jobs[job].trainers().seats == *home { Ok(()) } else { Err(()) }
    })
}

fn fill(board: &mut Board, job: JobId, size: u32, motive: Motive) -> Result<(), ()> {
    let entry = &board.jobs[job];
    let seeker = Seeker { place: None, donors: Donors::Nobody, motive, heeds_reservation: !entry.job.started };
    board
        .seat(
            job,
            TRAINERS,
            entry.job.sizes.min().saturating_sub(entry.size()),
            size.saturating_sub(entry.size()),
            seeker,
        )
        .map_err(drop)?;
    board.jobs[job].goal = Some(size);
    while board.jobs[job].size() < size && step_up(board, job, Donors::Nobody).is_ok() {}
    board.jobs[job].goal = None;
    Ok(())
}
