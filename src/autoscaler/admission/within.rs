//! Places all that a job lacks of its minimum, on the nodes that a request allows.

use crate::{
    autoscaler::{
        placement::{Obstacle, PlacementRequest, Victims, assign, relocation, shrink},
        state::{ClusterState, Counter, JobId, JobInfo, MoveCause, NodeId, PodSetId, PodSetState, TRAINERS},
    },
    model::ResizeCause,
};

const NODES_TRIED: usize = 32;

/// Why a job's minimum did not fit.
#[derive(Clone, Copy)]
pub struct AdmissionFailure {
    pub obstacle: Obstacle,
    pub pod_set: PodSetId,
    /// How many pods of that set did fit.
    pub fitted: u32,
    /// Their rules about other pods ruled out a node that has, or could have, the capacity.
    pub is_ruled_out: bool,
    /// The capacity for the rest is there, but not on the right nodes.
    is_fragmented: bool,
}

impl AdmissionFailure {
    pub fn new(obstacle: Obstacle, pod_set: PodSetId) -> Self {
        Self { obstacle, pod_set, fitted: 0, is_ruled_out: false, is_fragmented: false }
    }
}

/// A minimum may shrink any job.
pub fn request(job: &JobInfo) -> PlacementRequest {
    let cause = MoveCause { for_job: Some(job.id), ..ResizeCause::WaitingJob.into() };
    let preempts_filler = job.pod_sets.iter().all(|pods| pods.class.requirements.preempts_filler());
    match job.may_fit_nowhere() {
        true => PlacementRequest::new(Victims::None, cause),
        false => PlacementRequest { preempts_filler, ..PlacementRequest::new(Victims::UpTo(i32::MAX), cause) },
    }
}

/// Changes nothing if it fails. Other jobs' minimums move only as a last resort, and only if the request allows it.
pub fn admit_within(state: &mut ClusterState, job: JobId, request: PlacementRequest) -> Result<(), AdmissionFailure> {
    let (may_move, request) = (request.moves_minimums, PlacementRequest { moves_minimums: false, ..request });
    let Err(failure) = in_either_order(state, job, request) else { return Ok(()) };
    let on_one_node = nodes_for_all(state, job, failure.pod_set, &request);
    let on_one_node = on_one_node.into_iter().map(|node| PlacementRequest { only_on: Some(node), ..request });
    let moving = (may_move && failure.is_fragmented).then_some(PlacementRequest { moves_minimums: true, ..request });
    let is_admitted = on_one_node.chain(moving).any(|request| in_either_order(state, job, request).is_ok());
    is_admitted.then_some(()).ok_or(failure)
}

/// For pods that share a `ReadWriteOnce` volume, whose first may have gone where the rest do not fit.
fn nodes_for_all(state: &ClusterState, job: JobId, pod_set: PodSetId, request: &PlacementRequest) -> Vec<NodeId> {
    let PodSetState { class, min, .. } = &state.job(job).pod_sets[pod_set];
    let at_most = |counter: &Counter| request.free_at_most(counter);
    let could_hold = |node: &NodeId| state.ledger().pods_that_fit(&class.amounts, *node, at_most) >= *min;
    let nodes = if class.neighbourhood.keeps_to_one_node() { request.nodes(state, class) } else { &[] };
    nodes.iter().copied().filter(could_hold).take(NODES_TRIED).collect()
}

fn in_either_order(state: &mut ClusterState, job: JobId, request: PlacementRequest) -> Result<(), AdmissionFailure> {
    let mut pod_sets: Vec<_> = state.job(job).pod_sets.ids().collect();
    let mut in_order = |pod_sets: &[PodSetId]| {
        state.repeatable_transaction(|state| {
            let mark = state.moves().len();
            pod_sets.iter().try_for_each(|pod_set| fill(state, (job, *pod_set), request))?;
            shrink::round_down_victims(state, mark);
            Ok(())
        })
    };
    in_order(&pod_sets).or_else(|failure: AdmissionFailure| {
        // The trainers may have taken the only node that a supporting role can use.
        pod_sets.reverse();
        if failure.pod_set == TRAINERS { Err(failure) } else { in_order(&pod_sets).map_err(|_| failure) }
    })
}

fn fill(
    state: &mut ClusterState,
    (job, pod_set): (JobId, PodSetId),
    request: PlacementRequest,
) -> Result<(), AdmissionFailure> {
    let pods = &state.job(job).pod_sets[pod_set];
    let goal = if pod_set == TRAINERS { state.job(job).growth_cap() } else { pods.min };
    let (missing, wanted) = (pods.min.saturating_sub(pods.size), goal.saturating_sub(pods.size));
    let only_on = request.only_on.filter(|_| pods.class.neighbourhood.keeps_to_one_node());
    assign(state, (job, pod_set), missing, wanted, PlacementRequest { only_on, ..request }).map_err(|obstacle| {
        let PodSetState { class, min, size, .. } = &state.job(job).pod_sets[pod_set];
        let is_fragmented =
            matches!(obstacle, Obstacle::Nodes) && relocation::is_fragmented(state, class, min - size, &request);
        let at_most = |counter: &Counter| request.free_at_most(counter);
        let is_ruled_out = |node: &NodeId| {
            state.pods_allowed(class, *node) == 0 && state.ledger().pods_that_fit(&class.amounts, *node, at_most) > 0
        };
        let is_ruled_out = !class.neighbourhood.rules.is_empty() && class.nodes.iter().any(is_ruled_out);
        AdmissionFailure { obstacle, pod_set, fitted: *size, is_ruled_out, is_fragmented }
    })
}
