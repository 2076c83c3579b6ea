//! Why a running job is no larger than it is.

use std::collections::HashMap;

use super::{Explanation, amount_of, at_most, backing_off, idle_suspects, is_suspect, limited_by, rules_of};
use crate::{
    autoscaler::{
        placement::{GrowthStep, Obstacle, grow},
        policy::Policy,
        settings::Settings,
        state::{CLUSTER, ClusterState, DomainId, GPU_TYPES, JobId, JobInfo, PoolId, PoolLoad, Position, Usage},
    },
    model::{Fulfilment, Reason, Time, TimeExt, count},
};

/// What was found out for one job and holds for its like.
#[derive(Default)]
pub struct Memo {
    free_capacity: HashMap<GrowthStep, Result<(), Obstacle>>,
    /// The least fulfilment at which a step was found not to be owed.
    unowed: HashMap<GrowthStep, Fulfilment>,
    /// Up to two jobs that could shrink, on each pool's nodes in a domain.
    shrinkable: HashMap<(PoolId, DomainId), Vec<JobId>>,
}

pub fn why(state: &mut ClusterState, settings: &Settings, id: JobId, memo: &mut Memo) -> Explanation {
    let (sizes, size) = (&state.job(id).workload.sizes, state.job(id).size());
    if let Some(explanation) = on_unready_nodes(state, state.job(id)) {
        return explanation;
    }
    let Some(next) = sizes.above(size) else {
        let all = if sizes.is_elastic() { "its maximum of" } else { "its" };
        return (Reason::AtMaximum, format!("has {all} {}", count(size, "trainer")));
    };
    let own = own_limit(state.job(id), next, settings.policy, state.now);
    let (reason, why) = own.unwrap_or_else(|| try_growing(state, settings, id, next, memo));
    (reason, format!("has {size} of {sizes} trainers; {why}"))
}

/// Such a job must not look as if all were well.
fn on_unready_nodes(state: &ClusterState, job: &JobInfo) -> Option<Explanation> {
    let nodes = job.pod_sets.iter().flat_map(|pods| &pods.assigned).map(|(node, pods)| (state.nodes()[*node], pods));
    let unready: Vec<_> = nodes.filter(|(node, _)| node.down_since.is_some()).collect();
    let (first, pods) = (&unready.first()?.0.name, count(unready.iter().map(|(_, pods)| *pods).sum::<u32>(), "pod"));
    let nodes = match unready.iter().all(|(node, _)| node.name == *first) {
        true => format!("node {first}, which is not ready"),
        false => format!("nodes that are not ready, such as {first}"),
    };
    let why = match job.workload.unreachable_nodes.is_empty() {
        true => "it is waiting to see whether they come back",
        false => "there is no capacity to replace them, so it is waiting to see whether they come back",
    };
    Some((Reason::NodeNotReady, format!("has {pods} on {nodes}; {why}")))
}

/// What would keep the job from its next size however much capacity were free.
fn own_limit(job: &JobInfo, next: u32, policy: Policy, now: Time) -> Option<Explanation> {
    let outlook = job.outlook();
    Some(if let Some(backoff) = &job.workload.backoff {
        backing_off(backoff, now)
    } else if next > job.trainers().max() {
        (Reason::InsufficientCapacity, at_most(job.trainers()))
    } else if job.workload.is_rewinding {
        let why =
            "resizes keep sending it back to its first step, so it is left alone; have it resume from a checkpoint";
        (Reason::Rewinding, why.into())
    } else if next > job.useful_size() {
        match outlook.plateau().map(|(size, gain)| (size, (gain - 1.0) * 100.0)) {
            Some((size, gain)) => {
                (Reason::NoGain, format!("beyond {size}, twice the trainers changed its speed by {gain:+.0}%"))
            }
            None => (Reason::Measuring, "it grows further once its speed at this size is known".into()),
        }
    } else if let Some((_, until)) = job.regrow_cap.filter(|(cap, _)| next > *cap) {
        let until = until.map_or_else(|| "for the regrow delay".into(), |until| format!("until {}", until.stamp()));
        (Reason::RegrowDelay, format!("the capacity it gave to other pods stays free {until}, in case they return"))
    } else if job.is_held_by_budget() && job.expects_arrivals {
        (Reason::Headroom, "it has just shrunk for a new job and more keep arriving, so it does not grow yet".into())
    } else if job.is_held_by_budget() {
        let until = job.workload.budget.spent_until.stamp();
        (
            Reason::RestartBudget,
            format!("resizes have taken over a tenth of its time, so it does not grow before {until}"),
        )
    } else if !policy.rules.wants_more(job) || job.next_worthwhile_size().is_none() {
        if job.has_work_at_stake() || job.is_held_by_unsaved_work() {
            return Some(no_checkpoint(job));
        }
        let pause = outlook.pause_seconds;
        (Reason::BestUse, format!("more would not end it enough sooner to repay a pause of {pause:.0} s"))
    } else {
        return None;
    })
}

/// The words have no figures, which would change with every step.
fn no_checkpoint(job: &JobInfo) -> Explanation {
    let (seen, fix) = match job.workload.has_rewound {
        true => ("its last resize sent it back to its first step", "have it resume from its latest checkpoint"),
        false => (
            "it has not been seen to save a checkpoint",
            "have it save checkpoints and print \"saved checkpoint\", or set spec.progress.checkpointPattern",
        ),
    };
    (Reason::NoCheckpoint, format!("{seen}, and growing is not worth doing all its work again; {fix}"))
}

/// Tries the next step, with cooldowns set aside, to see what stops it.
fn try_growing(state: &mut ClusterState, settings: &Settings, id: JobId, next: u32, memo: &mut Memo) -> Explanation {
    let job = state.job(id);
    let (step, fulfilment, cap) = (GrowthStep::of(state, job), job.fulfilment(), job.growth_cap());
    let free = match step {
        Some(step) => *memo.free_capacity.entry(step).or_insert_with(|| grow::fits_free_capacity(state, id)),
        None => grow::fits_free_capacity(state, id),
    };
    let (mut victim_starts_over, mut victim_is_spared) = (false, false);
    if let Err(obstacle) = free {
        let is_unowed = step.and_then(|step| memo.unowed.get(&step)).is_some_and(|least| fulfilment >= *least);
        let victims = settings.policy.victims_for(state, id, false);
        let take_step = |state: &mut ClusterState| {
            let mark = state.moves().len();
            let step = grow::step_up(state, id, cap, victims);
            for loss in state.moves()[mark..].iter().filter(|each| each.is_removal && each.job != id) {
                let (victim, workload) = (state.job(loss.job), state.job(loss.job).workload);
                victim_starts_over |=
                    workload.is_rewinding || workload.outlook.unsaved.is_some_and(|unsaved| unsaved.is_substantial());
                victim_is_spared |= state.now < workload.budget.overdrawn_until || victim.ends_too_soon_to_shrink();
            }
            step
        };
        if is_unowed || state.dry_run(take_step).is_err() {
            memo.unowed.extend(step.filter(|_| !is_unowed).map(|step| (step, fulfilment)));
            let (job, trainers) = (state.job(id), next - state.job(id).size());
            return on_unschedulable_node(state, job).unwrap_or_else(|| match obstacle {
                Obstacle::Limit(limit) => limited_by(state, limit),
                Obstacle::Ceiling(pool, r) => {
                    let more = job.trainers().class.amount(r) * i128::from(trainers);
                    at_ceiling(settings, &state.ledger().resources()[r], &state.pools()[pool].loads[r], more)
                }
                Obstacle::Nodes | Obstacle::Topology => full_nodes(state, settings.policy, job, trainers, memo),
            });
        }
    }
    let job = state.job(id);
    match job.workload.cooldown_until.filter(|_| job.is_in_cooldown(state.now)) {
        Some(until) => (Reason::Cooldown, format!("it was just resized, and grows again at {}", until.stamp())),
        None if job.is_held_by_unsaved_work() => no_checkpoint(job),
        None if victim_starts_over => {
            let why =
                "the job that owes it capacity would lose its work by shrinking, and keeps it until it can resume";
            (Reason::InsufficientCapacity, why.into())
        }
        None if victim_is_spared => {
            let why =
                "the job that owes it capacity has been resized too often, or is too near its end, to restart now";
            (Reason::RestartBudget, why.into())
        }
        None if job.workload.outlook.has_readings() && (free.is_ok() || job.next_worthwhile_size() > Some(next)) => {
            (Reason::BestUse, "the capacity that it could have would not repay a resize".into())
        }
        None => {
            (Reason::Cooldown, "the job that owes it capacity was just resized, and gives it after its cooldown".into())
        }
    }
}

fn on_unschedulable_node(state: &ClusterState, job: &JobInfo) -> Option<Explanation> {
    let node = job.nodes_to_leave().filter(|node| job.trainers().on(*node) > 0).min()?;
    let fault = if is_suspect(state, job, node) { "is suspect" } else { "takes no new pods" };
    let (node, moving) = (state.nodes()[node], job.trainers_to_move());
    let why = format!("node {} {fault}, and growing would need other capacity for {moving} of them too", node.name);
    Some((Reason::InsufficientCapacity, why))
}

/// `more` is how much of the resource the next step takes.
fn at_ceiling(settings: &Settings, resource: &str, load: &PoolLoad, more: i128) -> Explanation {
    let [held, allowed, total] = [load.held, load.ceiling, load.total].map(|amount| amount_of(resource, amount));
    if load.planned + more <= load.ceiling && load.headroom > 0 {
        return (Reason::Headroom, "new jobs keep arriving, so some capacity stays free for them".into());
    }
    if load.planned + more <= load.ceiling {
        return (Reason::RegrowDelay, format!("capacity for {held} stays free, in case the pods that used it return"));
    }
    let share = settings.max_load.share(resource);
    (Reason::AtCeiling, format!("--max-load {share} allows {allowed} in use, out of {total} on its nodes"))
}

fn full_nodes(state: &ClusterState, policy: Policy, job: &JobInfo, trainers: u32, memo: &mut Memo) -> Explanation {
    let (class, team) = (&job.trainers().class, state.team_of(job));
    let more = format!("{} of {}", count(trainers, "more trainer"), class.requirements.requests);
    let position = state.position(job);
    let domain = if let Position::In(domain) = position { domain } else { CLUSTER };
    let fits_in = |class, domain| state.free_nodes(class).total_in(domain) >= trainers.into();
    let (fits, nodes) =
        (|class| fits_in(class, domain) && position != Position::Across, || state.topology().nodes(domain));
    let shrinkable = memo.shrinkable.entry((job.pool, domain)).or_insert_with(|| {
        let jobs = class.nodes_among(nodes()).iter().flat_map(|node| &state.victims().jobs_on[*node]);
        let mut jobs = jobs.copied().filter(|other| state.job(*other).can_shrink());
        let first = jobs.next();
        first.into_iter().chain(jobs.find(|other| Some(*other) != first)).collect()
    });
    let allowed = || {
        state
            .free_nodes(class)
            .best_fits(1, nodes())
            .map(|node| u64::from(state.pods_allowed(class, node)))
            .sum::<u64>()
    };
    if let Some(rules) = rules_of(class).filter(|_| fits(class) && allowed() < trainers.into()) {
        (Reason::InsufficientCapacity, format!("the nodes with capacity for {more} are ruled out by {rules}"))
    } else if let Some(why) = idle_suspects(state, job) {
        (Reason::InsufficientCapacity, why)
    } else if fits(&job.growth_class) {
        (Reason::Reserved, format!("the capacity for {more} is reserved for a job that has waited longer"))
    } else if fits(class) {
        (Reason::InsufficientCapacity, format!("the nodes of --grow-node-selector have no capacity for {more}"))
    } else if let Some(confinement) = job.confinement.as_ref().filter(|_| fits_in(class, CLUSTER)) {
        let one = match &job.workload.topology.required {
            Some(level) => format!("it must stay within one {level}"),
            None if confinement.depth == GPU_TYPES => "a group keeps to its GPU type and its zone".into(),
            None => "a group keeps to its zone".into(),
        };
        (Reason::InsufficientCapacity, format!("only other nodes have capacity for {more}, and {one}"))
    } else if shrinkable.iter().all(|other| *other == job.id) {
        (Reason::InsufficientCapacity, format!("its nodes have no capacity for {more}"))
    } else if let Some(spec) = &team.spec {
        let (ledger, resource) = (state.ledger(), job.team_resource);
        let amounts = [ledger.of_limit(team.limits[resource]).used(Usage::Planned), team.guarantees[resource]];
        let [used, guaranteed] = amounts.map(|amount| amount_of(&ledger.resources()[resource], amount));
        let share =
            format!("team {} uses {used}, with {guaranteed} guaranteed and a weight of {}", spec.name, spec.weight);
        (Reason::TeamShare, format!("its nodes have no capacity for {more}; {share}"))
    } else {
        let (reason, why) = policy.rules.why_peers_keep_theirs();
        (reason, format!("its nodes have no capacity for {more}, and {why}"))
    }
}
