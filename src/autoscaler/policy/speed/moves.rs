//! Finds the jobs that are most likely to gain by moving to another domain, such as one with faster GPUs.
//!
//! Weighing every move in full would take too long. So each domain gets a price: what its jobs lose by giving up a GPU,
//! or gain by getting one. Only the moves that look best at those prices are then weighed.

use std::collections::BTreeMap;

use super::utility::{utility, utility_of_time};
use crate::autoscaler::state::{ClusterState, DomainId, JobId, JobInfo, Position};

/// How many jobs in each of the two domains may change size for one move.
const NEIGHBOURS: usize = 12;

pub struct Move {
    pub job: JobId,
    pub to: DomainId,
    /// The jobs that could best give capacity there, and those that could best use what it leaves.
    pub neighbours: Vec<JobId>,
}

/// A job's time left at a few sizes around its own.
struct SizeEstimates<'s, 'a> {
    job: &'s JobInfo<'a>,
    home: DomainId,
    staying: f64,
    seconds: Vec<(u32, f64)>,
}

/// For each job of a domain, by how much utility changes for each unit of its main resource. The best come first.
#[derive(Default)]
struct Prices {
    losses: Vec<(f64, JobId)>,
    gains: Vec<(f64, JobId)>,
}

/// The most promising first, and one for each job at most.
pub fn promising(state: &ClusterState, peers: &[JobId], most: usize) -> Vec<Move> {
    let all: Vec<_> = peers.iter().filter_map(|job| estimate(state, state.job(*job))).collect();
    let mut prices: BTreeMap<DomainId, Prices> = BTreeMap::new();
    for SizeEstimates { job, home, staying, seconds } in &all {
        let slope = |(size, seconds): &(u32, f64)| {
            let units = (f64::from(*size) - f64::from(job.size())) * job.main_amount() as f64;
            (utility_of_time(job, job.on_its_type(), *seconds, job.could_stay()) - staying) / units
        };
        let loss = seconds.iter().filter(|(size, _)| *size < job.size()).map(slope).reduce(f64::min);
        let gain = seconds.iter().filter(|(size, _)| *size > job.size()).map(slope).reduce(f64::max);
        let Prices { losses, gains } = prices.entry(*home).or_default();
        losses.extend(loss.map(|loss| (loss.max(0.0), job.id)));
        gains.extend(gain.filter(|gain| *gain > 0.0).map(|gain| (gain, job.id)));
    }
    for Prices { losses, gains } in prices.values_mut() {
        losses.sort_by(|a, b| a.0.total_cmp(&b.0));
        gains.sort_by(|a, b| b.0.total_cmp(&a.0));
    }
    let movable = all.iter().filter(|sizes| sizes.job.may_change_domain(state.now));
    let mut moves: Vec<_> = movable.filter_map(|sizes| Some((best_move(state, sizes, &prices)?, sizes))).collect();
    moves.sort_by(|((a, _), _), ((b, _), _)| b.is_sure.cmp(&a.is_sure).then(b.gain.total_cmp(&a.gain)));
    let with_neighbours = |((_, to), sizes): ((EstimatedGain, DomainId), &SizeEstimates)| {
        let givers = prices.get(&to).into_iter().flat_map(|prices| prices.losses.iter().take(NEIGHBOURS));
        let takers = prices[&sizes.home].gains.iter().take(NEIGHBOURS);
        let neighbours = givers.chain(takers).map(|(_, job)| *job).filter(|job| *job != sizes.job.id).collect();
        Move { job: sizes.job.id, to, neighbours }
    };
    moves.into_iter().take(most).map(with_neighbours).collect()
}

fn estimate<'s, 'a>(state: &ClusterState, job: &'s JobInfo<'a>) -> Option<SizeEstimates<'s, 'a>> {
    let Position::In(home) = state.position(job) else { return None };
    let (on, size, cap) = (job.on_its_type(), job.size(), job.growth_cap().max(job.size()));
    let near = [job.sizes().min(), size / 2, size - 1, size, size + 1, size * 2];
    let mut sizes: Vec<_> = near.into_iter().filter_map(|size| job.sizes().at_most(size.min(cap))).collect();
    sizes.sort_unstable();
    sizes.dedup();
    let seconds = sizes.into_iter().map(|size| (size, on.outlook.seconds_left(on.packed(size)))).collect();
    Some(SizeEstimates {
        job,
        home,
        staying: utility(job, on, job.layout(), job.could_stay() && job.is_placed_anew()),
        seconds,
    })
}

/// Prices are hopeful, so a move that pays the job by itself, with nobody shrinking, comes before any other.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct EstimatedGain {
    is_sure: bool,
    /// For the job and its neighbours together.
    gain: f64,
}

fn best_move(
    state: &ClusterState,
    sizes: &SizeEstimates,
    prices: &BTreeMap<DomainId, Prices>,
) -> Option<(EstimatedGain, DomainId)> {
    let (&SizeEstimates { job, home, staying, .. }, topology) = (sizes, state.topology());
    let (free_nodes, amount) = (state.free_nodes(&job.growth_class), job.main_amount() as f64);
    let taker = prices[&home].gains.iter().find(|(_, other)| *other != job.id);
    let freed = taker.map_or(0.0, |(gain, _)| gain * f64::from(job.size()) * amount);
    let mut best = (EstimatedGain::default(), home);
    for to in job.confinement.as_ref()?.domains.iter().filter(|domain| domain.id != home) {
        let ratio = job.outlooks.speed(topology.gpu_type_in(to.id)) / job.outlooks.speed(topology.gpu_type_in(home));
        let price = prices.get(&to.id).and_then(|prices| prices.losses.first()).map(|(loss, _)| *loss);
        for &(size, seconds) in sizes.seconds.iter().filter(|(size, _)| u64::from(*size) <= to.holds) {
            let lacking = u64::from(size).saturating_sub(free_nodes.total_in(to.id)) as f64 * amount;
            let Some(cost) = (if lacking > 0.0 { price.map(|price| price * lacking) } else { Some(0.0) }) else {
                break;
            };
            let own = utility_of_time(job, job.on_its_type(), seconds / ratio, job.could_stay()) - staying;
            let estimate = EstimatedGain { is_sure: lacking == 0.0 && own > 0.0, gain: own + freed - cost };
            best = if estimate > best.0 { (estimate, to.id) } else { best };
        }
    }
    (best.1 != home).then_some(best)
}
