//! Chooses a size for each of some jobs, so that together they have the most utility that the capacity allows.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap, HashMap},
};

use super::candidate::Candidate;
use crate::autoscaler::state::{CLUSTER, ClusterState, DomainId, LimitId, PoolId, Position, ResourceId};

/// Something that the jobs share.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Budget {
    Pool(PoolId, ResourceId),
    Domain(DomainId, ResourceId),
    Limit(LimitId),
}

/// What one of a job's trainers takes from each budget, by the budget's place in the list of what is left.
type Costs = Vec<(usize, i128)>;

/// From the minimums, keeps taking the jump of any length that gains most for the share of the cluster that it takes.
pub fn choose_sizes(state: &ClusterState, jobs: &mut [Candidate]) {
    let (mut left, costs) = budgets(state, jobs);
    let best_jump = |job: &Candidate, costs: &Costs, left: &[i128]| {
        let affordable = costs.iter().map(|(budget, cost)| left[*budget] / cost).min().unwrap_or(i128::MAX);
        let amounts = state.job(job.job).trainers().class.amounts.iter();
        let share =
            amounts.map(|(r, amount)| *amount as f64 / state.ledger().total(*r).max(1) as f64).fold(1e-12, f64::max);
        let (size, utility) = job.options[job.chosen];
        let larger = job.options.iter().enumerate().skip(job.chosen + 1);
        let larger = larger.take_while(|(_, (to, _))| i128::from(to - size) <= affordable);
        let gains = larger.map(|(at, (to, more))| ((more - utility) / (f64::from(to - size) * share), at));
        // Positive floats are in the order of their bits.
        gains.filter(|(gain, _)| *gain > 0.0).map(|(gain, at)| (gain.to_bits(), Reverse(at))).max()
    };
    let mut queue: BinaryHeap<_> =
        (0..jobs.len()).filter_map(|at| Some((best_jump(&jobs[at], &costs[at], &left)?, Reverse(at)))).collect();
    while let Some((queued, Reverse(at))) = queue.pop() {
        let job = &mut jobs[at];
        if best_jump(job, &costs[at], &left) == Some(queued) {
            let (from, (_, Reverse(chosen))) = (job.size(), queued);
            job.chosen = chosen;
            costs[at].iter().for_each(|(budget, cost)| left[*budget] -= cost * i128::from(job.size() - from));
        }
        queue.extend(best_jump(job, &costs[at], &left).map(|jump| (jump, Reverse(at))));
    }
}

/// What each budget has left with all the jobs at their minimums, and each job's costs.
fn budgets(state: &ClusterState, candidates: &[Candidate]) -> (Vec<i128>, Vec<Costs>) {
    let jobs = || candidates.iter().map(|candidate| (state.job(candidate.job), candidate.domain));
    // Free amounts on nodes that can take none of these trainers are of no use.
    let mut usable: BTreeMap<(PoolId, ResourceId), i128> = BTreeMap::new();
    let mut usable_in: HashMap<(DomainId, ResourceId), i128> = HashMap::new();
    for (job, domain) in jobs() {
        let free = state.free_nodes(&job.growth_class);
        if let Some(domain) = domain {
            let most = usable_in.entry((domain, job.main_resource)).or_default();
            *most = (*most).max(i128::from(free.total_in(domain)) * job.main_amount());
        }
        let fitting = i128::from(free.total_in(CLUSTER));
        for (resource, amount) in &job.growth_class.amounts {
            let most = usable.entry((job.pool, *resource)).or_default();
            *most = (*most).max(fitting * amount);
        }
    }
    let free = |budget: Budget| match budget {
        Budget::Limit(limit) => state.ledger().of_limit(limit).free(),
        Budget::Domain(domain, resource) => usable_in.get(&(domain, resource)).copied().unwrap_or(0),
        Budget::Pool(pool, resource) => {
            let load = &state.pools()[pool].loads[resource];
            (load.ceiling - load.held - load.planned).min(usable[&(pool, resource)])
        }
    };
    let (mut places, mut left, mut enclosing) = (HashMap::new(), Vec::new(), HashMap::new());
    let costs = jobs().map(|(job, domain)| {
        let class = &job.trainers().class;
        let encloses = |pool| {
            pool == job.pool || class.nodes.iter().all(|node| state.pools_of(*node).binary_search(&pool).is_ok())
        };
        let pools: &Vec<_> =
            enclosing.entry(job.pool).or_insert_with(|| usable.keys().filter(|(pool, _)| encloses(*pool)).collect());
        let of_pools = pools.iter().map(|(pool, resource)| (Budget::Pool(*pool, *resource), class.amount(*resource)));
        let anywhere = of_pools.chain(class.limits.iter().map(|(limit, amount)| (Budget::Limit(*limit), *amount)));
        let in_domain = |domain: Option<DomainId>| {
            domain.into_iter().flat_map(|domain| {
                let of_types = class.type_limits_on(state.topology().nodes(domain).start);
                let of_types = of_types.map(|limit| (Budget::Limit(limit), class.accelerators));
                of_types.chain([(Budget::Domain(domain, job.main_resource), job.main_amount())])
            })
        };
        let mut give_back = |(budget, cost): (Budget, i128), trainers: i128| {
            let place = *places.entry(budget).or_insert_with(|| {
                left.push(free(budget).max(0));
                left.len() - 1
            });
            left[place] += cost * trainers;
            (place, cost)
        };
        let (size, min) = (i128::from(job.size()), i128::from(job.sizes().min()));
        let home = if let Position::In(home) = state.position(job) { Some(home) } else { None };
        in_domain(home).for_each(|charge| _ = give_back(charge, size));
        let all = anywhere.map(|charge| (charge, size - min)).chain(in_domain(domain).map(|charge| (charge, -min)));
        all.filter(|((_, cost), _)| *cost > 0).map(|(charge, trainers)| give_back(charge, trainers)).collect()
    });
    let costs = costs.collect();
    (left, costs)
}
