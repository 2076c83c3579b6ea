//! Finds capacity for pods: on a node that has it free, or by taking trainers from jobs that can spare them.
//!
//! Everything here answers "where?" and "at whose cost?". Who may ask, and for how much, is for the callers to decide.

pub mod domains;
pub mod eviction;
mod free_node;
pub mod grow;
mod pack;
pub mod relocation;
pub mod shrink;
pub mod victims;

use std::rc::Rc;

pub use grow::GrowthStep;
pub use pack::repack;

use super::state::{
    Area, CLUSTER, ClusterState, Counter, DomainId, GPU_TYPES, JobId, JobInfo, LimitId, MoveCause, NodeId, PodClass,
    PodSetId, PoolId, Position, ResourceId, TRAINERS, Usage, ZONES,
};
use crate::model::Fulfilment;

/// How many suitable nodes are compared for one pod. In a large cluster the best of these is as good as the best of all.
const SHORTLIST: usize = 32;

/// What a search for capacity is asked.
#[derive(Clone, Copy)]
pub struct PlacementRequest {
    /// The job and pod set that the capacity is for, unless it is for someone else.
    pub owner: Option<(JobId, PodSetId)>,
    pub victims: Victims,
    pub cause: MoveCause,
    pub heeds_reservation: bool,
    /// It shrinks no job that cannot afford a restart, even for a minimum.
    pub heeds_budgets: bool,
    /// It counts on the scheduler to preempt other people's pods below priority 0.
    pub preempts_filler: bool,
    /// It may move other jobs' minimums, if nothing else will do.
    pub moves_minimums: bool,
    pub only_on: Option<NodeId>,
    pub keeps_off: Option<NodeId>,
    /// Where confined pods go. Without it they join the others of their job.
    pub within: Option<Area>,
    /// The job spans domains, and enters no further one.
    pub enters_no_domain: bool,
}

/// The jobs that a request may shrink.
#[derive(Clone, Copy)]
pub enum Victims {
    /// It takes only free capacity.
    None,
    /// Any job above its minimum, up to this priority. Cooldowns do not apply.
    UpTo(i32),
    /// Jobs that would still be better off than `job` was: those of teams that would borrow more than `share`, and in
    /// its own team those of lower priority, or of the same priority and a fulfilment above `peers_above`.
    BetterOff { job: JobId, share: f64, peers_above: Option<Fulfilment>, heeds_cooldown: bool },
}

/// What stood in the way.
#[derive(Clone, Copy)]
pub enum Obstacle {
    Nodes,
    /// The capacity is there, but not in one of the domains that the job requires.
    Topology,
    Limit(LimitId),
    Ceiling(PoolId, ResourceId),
}

type Placed<T = ()> = Result<T, Obstacle>;

impl PlacementRequest {
    pub fn new(victims: Victims, cause: impl Into<MoveCause>) -> Self {
        Self {
            owner: None,
            victims,
            cause: cause.into(),
            heeds_reservation: false,
            heeds_budgets: false,
            preempts_filler: false,
            moves_minimums: false,
            only_on: None,
            keeps_off: None,
            within: None,
            enters_no_domain: false,
        }
    }

    pub fn job(&self) -> Option<JobId> {
        self.owner.map(|(job, _)| job)
    }

    /// What a counter has left for this request.
    pub fn free(&self, counter: &Counter) -> i128 {
        let filler = if self.preempts_filler { counter.used(Usage::Filler) } else { 0 };
        counter.free() + filler - if self.heeds_reservation { counter.used(Usage::Reserved) } else { 0 }
    }

    /// What it would have left if no job were above its minimum there.
    pub fn free_at_most(&self, counter: &Counter) -> i128 {
        self.free(counter) + counter.used(Usage::Shrinkable)
    }

    pub fn avoids(&self, state: &ClusterState, node: NodeId) -> bool {
        self.keeps_off == Some(node)
            || self.only_on.is_some_and(|only| only != node)
            || self.within.is_some_and(|area| !state.topology().contains(area, node))
            || self.owner.is_some_and(|(job, pod_set)| {
                let (job, class) = (state.job(job), &state.job(job).pod_sets[pod_set].class);
                job.avoided.contains(&node)
                    || (self.enters_no_domain && !has_trainers_near(state, job, node))
                    || class.type_limits_on(node).any(|limit| self.lacks(state, limit, class.accelerators))
            })
    }

    fn lacks(&self, state: &ClusterState, limit: LimitId, amount: i128) -> bool {
        self.free(state.ledger().of_limit(limit)) < amount
    }

    pub fn domain(&self) -> DomainId {
        self.within.map_or(CLUSTER, |area| area.domain)
    }

    /// The class's nodes in its domain.
    pub fn nodes<'c>(&self, state: &ClusterState, class: &'c PodClass) -> &'c [NodeId] {
        class.nodes_among(state.topology().nodes(self.domain()))
    }
}

fn has_trainers_near(state: &ClusterState, job: &JobInfo, node: NodeId) -> bool {
    let domain = state.topology().path(node)[job.confinement.as_ref().map_or(0, |confinement| confinement.depth)];
    job.trainers().assigned.range(state.topology().nodes(domain)).next().is_some()
}

/// Adds `count` pods to a job's pod set, packed as for `wanted` of them. A failure leaves moves to be rolled back.
pub fn assign(
    state: &mut ClusterState,
    (id, pod_set): (JobId, PodSetId),
    count: u32,
    wanted: u32,
    request: PlacementRequest,
) -> Placed {
    let (job, request) = (state.job(id), PlacementRequest { owner: Some((id, pod_set)), ..request });
    let within = |area: Option<Area>| PlacementRequest { within: area, ..request };
    let request = match (&job.confinement, state.position(job)) {
        _ if !job.pod_sets[pod_set].is_confined => within(None),
        _ if request.within.is_some() || count == 0 => request,
        (_, Position::In(domain)) => within(Some(domain.into())),
        (Some(confinement), Position::Nowhere) => {
            let mut domains = domains::by_preference(state, job, &confinement.domains).into_iter();
            let mut add =
                |area| state.transaction(|state| add_pods(state, (id, pod_set), count, wanted, within(Some(area))));
            return domains.any(|(domain, _)| add(domain.into()).is_ok()).then_some(()).ok_or(Obstacle::Nodes);
        }
        _ => PlacementRequest { enters_no_domain: true, ..request },
    };
    add_pods(state, (id, pod_set), count, wanted, request)
}

fn add_pods(
    state: &mut ClusterState,
    (id, pod_set): (JobId, PodSetId),
    count: u32,
    wanted: u32,
    request: PlacementRequest,
) -> Placed {
    let class = state.job(id).pod_sets[pod_set].class.clone();
    for done in 0..count {
        let (job, wanted) = (state.job(id), wanted.saturating_sub(done));
        let growth = (pod_set == TRAINERS).then(|| job.growth_class.clone());
        let is_growth = job.pod_sets[pod_set].size >= job.pod_sets[pod_set].min;
        // A minimum may go anywhere, but would rather be on nodes that will stay.
        let non_spot = job.non_spot_class.iter().filter(|_| pod_set == TRAINERS && job.size() == 0);
        let preferred = non_spot.chain(growth.iter().filter(|growth| !is_growth && growth.id != class.id));
        let preferred = preferred.map(|class| (class, request)).chain(
            near_trainers(state, job, pod_set)
                .map(|domain| (&class, PlacementRequest { within: Some(domain.into()), ..request })),
        );
        let has_quota = class.limits.iter().all(|(limit, amount)| !request.lacks(state, *limit, *amount));
        let best = |(class, request): (&Rc<PodClass>, _)| free_node::best(state, class, wanted, &request);
        let found = preferred.take_while(|_| has_quota).find_map(best);
        let node = match found {
            Some(node) => node,
            None => find_node(state, growth.as_ref().filter(|_| is_growth).unwrap_or(&class), wanted, &request)?,
        };
        state.add(id, pod_set, node, request.cause);
    }
    Ok(())
}

/// Where a supporting pod that is not confined would rather be: in the trainers' zone, and a leader on their GPU type.
fn near_trainers(state: &ClusterState, job: &JobInfo, pod_set: PodSetId) -> impl Iterator<Item = DomainId> {
    let pods = &job.pod_sets[pod_set];
    let node = job.trainers().assigned.keys().next().filter(|_| job.confinement.is_some() && !pods.is_confined);
    let deepest = if job.trains_on_gpus(pods) { GPU_TYPES } else { ZONES };
    node.into_iter().flat_map(move |node| state.topology().path(*node)[ZONES..=deepest].iter().rev().copied())
}

/// Returns a node where one more pod fits, having shrunk jobs if need be.
pub fn find_node(
    state: &mut ClusterState,
    class: &PodClass,
    wanted: u32,
    request: &PlacementRequest,
) -> Placed<NodeId> {
    // Limits come first: the trainers that they take may leave just the node that is needed.
    for &(limit, amount) in &class.limits {
        while request.lacks(state, limit, amount) {
            shrink::relieve_limit(state, limit, request)?;
        }
    }
    let search = |state: &mut ClusterState| {
        let free = free_node::best(state, class, wanted, request);
        free.or_else(|| free_node::among_filler(state, class, request))
            .or_else(|| eviction::free_a_node(state, class, request))
            .or_else(|| request.moves_minimums.then(|| relocation::free_a_node(state, class, request)).flatten())
            .ok_or(Obstacle::Nodes)
    };
    // A limit on one GPU type matters only if no node of another will do.
    let mut found = search(state);
    for (limit, nodes) in &class.type_limits {
        let is_in_the_way = |state: &ClusterState| request.lacks(state, *limit, class.accelerators);
        if found.is_err() && is_in_the_way(state) && request.nodes(state, class).iter().any(|node| nodes.contains(node))
        {
            found = state.transaction(|state| {
                while is_in_the_way(state) {
                    shrink::relieve_limit(state, *limit, request)?;
                }
                search(state)
            });
        }
    }
    found
}
