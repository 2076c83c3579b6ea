//! Chooses a size for each of some jobs, so that together they are worth the most that the room allows.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap, HashMap},
};

use super::{
    board::{Board, MeterId, ResourceId},
    speed::Bidder,
};

/// Something that bidders share: a resource in a pool, or a quota's or team's cap.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Purse {
    Pool(usize, ResourceId),
    Cap(MeterId),
}

/// From the minimums, keeps taking the jump of any length that gains most for the share of the cluster that it takes.
pub fn auction(board: &Board, bidders: &mut [Bidder]) {
    let (mut left, prices) = purses(board, bidders);
    let best_jump = |bidder: &Bidder, prices: &[(usize, i128)], left: &[i128]| {
        let affordable = prices.iter().map(|(purse, price)| left[*purse] / price).min().unwrap_or(i128::MAX);
        let amounts = &board.jobs[bidder.job].trainers().demand.amounts;
        let share = amounts
            .iter()
            .map(|(resource, amount)| *amount as f64 / board.totals[*resource].max(1) as f64)
            .fold(1e-12, f64::max);
        let (size, worth) = bidder.offers[bidder.chosen];
        let larger = bidder
            .offers
            .iter()
            .enumerate()
            .skip(bidder.chosen + 1)
            .take_while(|(_, (to, _))| i128::from(to - size) <= affordable);
        let gains = larger.map(|(at, (to, more))| ((more - worth) / (f64::from(to - size) * share), at));
        // Positive floats are in the order of their bits.
        gains.filter(|(gain, _)| *gain > 0.0).map(|(gain, at)| (gain.to_bits(), Reverse(at))).max()
    };
    let mut line: BinaryHeap<_> =
        (0..bidders.len()).filter_map(|at| Some((best_jump(&bidders[at], &prices[at], &left)?, Reverse(at)))).collect();
    while let Some((queued, Reverse(at))) = line.pop() {
        let bidder = &mut bidders[at];
        if best_jump(bidder, &prices[at], &left) == Some(queued) {
            let (from, (_, Reverse(chosen))) = (bidder.size(), queued);
            bidder.chosen = chosen;
            prices[at].iter().for_each(|(purse, price)| left[*purse] -= price * i128::from(bidder.size() - from));
        }
        line.extend(best_jump(bidder, &prices[at], &left).map(|jump| (jump, Reverse(at))));
    }
}

/// What each purse holds with all bidders at their minimums, and what one trainer of each bidder takes from which.
fn purses(board: &Board, bidders: &[Bidder]) -> (Vec<i128>, Vec<Vec<(usize, i128)>>) {
    let entries = || bidders.iter().map(|bidder| &board.jobs[bidder.job]);
    // Free amounts on nodes that can take none of these trainers are of no use.
    let mut usable: BTreeMap<(usize, ResourceId), i128> = BTreeMap::new();
    for entry in entries() {
        let fitting = i128::from(board.vacancies_for(&entry.growth).total);
        for (resource, amount) in &entry.growth.amounts {
            let most = usable.entry((entry.pool, *resource)).or_default();
            *most = (*most).max(fitting * amount);
        }
    }
    let holds = |purse: Purse| match purse {
        Purse::Cap(meter) => board.meters[meter].capacity - board.meters[meter].booked,
        Purse::Pool(id, r) => {
            (board.pools[id].ceiling[r] - board.pools[id].held[r] - board.pools[id].load[r]).min(usable[&(id, r)])
        }
    };
    let (mut ids, mut left, mut wider) = (HashMap::new(), Vec::new(), HashMap::new());
    let prices = entries().map(|entry| {
        let pools: &Vec<(usize, ResourceId)> = wider.entry(entry.pool).or_insert_with(|| {
            usable.keys().copied().filter(|(pool, _)| board.pool_lies_within(entry.pool, *pool)).collect()
        });
        let demand = &entry.trainers().demand;
        let of_pools = pools.iter().map(|(pool, resource)| (Purse::Pool(*pool, *resource), demand.amount(*resource)));
        let all = of_pools.chain(demand.quotas.iter().map(|(meter, amount)| (Purse::Cap(*meter), *amount)));
        let price = |(purse, price): (Purse, i128)| {
            let id = *ids.entry(purse).or_insert_with(|| {
                left.push(holds(purse).max(0));
                left.len() - 1
            });
            left[id] += price * i128::from(entry.size() - entry.job.sizes.min());
            (id, price)
        };
        all.filter(|(_, price)| *price > 0).map(price).collect()
    });
    let prices = prices.collect();
    (left, prices)
}
