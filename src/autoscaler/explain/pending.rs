//! Why a job has no pods.

use std::collections::{BTreeMap, HashMap};

use super::{Explanation, amount_of, at_most, backing_off, idle_suspects, limited_by, other_job, rules_of};
use crate::{
    autoscaler::{
        admission::{
            minimum,
            within::{self, AdmissionFailure},
        },
        placement::{Obstacle, PlacementRequest, eviction::least_shortfall},
        state::{ClusterState, Counter, JobId, JobInfo, Limit, PodClassId, PodSetId, PodSetState},
    },
    model::{AcceptedGpus, Mismatch, PodRequirements, Reason, TRAINER, TimeExt, count, describe_amount, is_device},
};

/// What keeps a job pending. Decisions read this, and never the words that are shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PendingOn {
    Nodes,
    Reservation,
    Limit,
    Backoff,
    /// It lets other jobs go first for a while.
    OtherJobs,
}

type Diagnosis = (PendingOn, Explanation);

/// What was found for one job holds for the others with the same trainers and minimum.
pub type Memo = HashMap<(PodClassId, u32, usize), Diagnosis>;

pub fn why(state: &mut ClusterState, id: JobId, memo: &mut Memo) -> Diagnosis {
    let (job, has_reserved) = (state.job(id), state.reservation().is_some_and(|reservation| reservation.job == id));
    if let Some(explanation) = for_other_jobs(job) {
        return (PendingOn::OtherJobs, explanation);
    }
    let key = (job.trainers().class.id, job.sizes().min(), job.avoided_id);
    let is_ordinary = job.pod_sets.len() == 1 && job.workload.backoff.is_none() && !has_reserved;
    if let Some(known) = memo.get(&key).filter(|_| is_ordinary) {
        return known.clone();
    }
    let found = diagnose(state, id, has_reserved);
    // The message about a reservation names a job, which not every reader may know of.
    memo.extend((is_ordinary && found.0 != PendingOn::Reservation).then(|| (key, found.clone())));
    found
}

fn for_other_jobs(job: &JobInfo) -> Option<Explanation> {
    let paused = job.paused_until.map(|until| {
        let why = "is paused while much shorter jobs have use for all the capacity";
        (Reason::Paused, format!("{why}; it rejoins the queue by {}", until.stamp()))
    });
    paused.or(job.deferred_until.map(|until| {
        let why = "the job that would shrink for it cannot afford a restart now";
        (Reason::RestartBudget, format!("{why}, so it waits for free capacity until {}", until.stamp()))
    }))
}

fn diagnose(state: &mut ClusterState, id: JobId, has_reserved: bool) -> Diagnosis {
    let job = state.job(id);
    if let Some(found) = job.pod_sets.iter().filter(|pods| pods.min > 0).find_map(|pods| impossible(state, pods)) {
        return found;
    }
    if let Some(found) = impossible_topology(job) {
        return (PendingOn::Nodes, found);
    }
    let (backoff, min) = (job.workload.backoff.as_ref(), job.sizes().min());
    if let Some(backoff) = backoff.filter(|_| job.cap() < min) {
        return (PendingOn::Backoff, backing_off(backoff, state.now));
    }
    let Err(AdmissionFailure { obstacle, pod_set, fitted, is_ruled_out, .. }) =
        state.dry_run(|state| minimum::admit(state, id, false))
    else {
        let holder = other_job(state, state.job(id), state.reservation().map(|reservation| reservation.job));
        let message =
            format!("needs {}; the capacity is reserved for {holder}, which has waited longer", count(min, "trainer"));
        return (PendingOn::Reservation, (Reason::Reserved, message));
    };
    if let Some(backoff) = backoff {
        return (PendingOn::Backoff, backing_off(backoff, state.now));
    }
    let needs = describe(&state.job(id).pod_sets[pod_set]);
    let reserved = if has_reserved { "; capacity is being reserved for it as other jobs end" } else { "" };
    if let Obstacle::Limit(limit) = obstacle {
        let (reason, allows) = limited_by(state, limit);
        let message = format!("needs {needs}; {allows}, which leaves capacity for {fitted}{reserved}");
        return (PendingOn::Limit, (reason, message));
    }
    if let (Obstacle::Topology, Some(level)) = (obstacle, &state.job(id).workload.topology.required) {
        let message =
            format!("needs {needs} within one {level}; the capacity that it could have is spread over several");
        return (PendingOn::Nodes, (Reason::InsufficientCapacity, message + reserved));
    }
    if let Some(rules) = rules_of(&state.job(id).pod_sets[pod_set].class).filter(|_| is_ruled_out) {
        let message = format!(
            "needs {needs}, on nodes that {rules} would allow; shrinking other jobs frees capacity there for {fitted}"
        );
        return (PendingOn::Nodes, (Reason::InsufficientCapacity, message + reserved));
    }
    if let Some(why) = idle_suspects(state, state.job(id)) {
        return (PendingOn::Nodes, (Reason::InsufficientCapacity, format!("needs {needs}; {why}{reserved}")));
    }
    // One pod's need would understate that of many.
    let is_one_pod = state.job(id).pod_sets[pod_set].min == 1;
    let nearest = (fitted == 0).then(|| nearest_node(state, id, pod_set)).flatten();
    let message = nearest.map(|each| if is_one_pod { each } else { format!("needs {needs}; {}; each {each}", holders(state, id, pod_set)) }).unwrap_or_else(|| {
        format!("needs {needs}; shrinking other jobs frees capacity for {fitted}, and their minimums or other pods hold the rest")
    });
    (PendingOn::Nodes, (Reason::InsufficientCapacity, message + reserved))
}

/// Why the pods could not run even on an empty cluster, if that is so.
fn impossible(state: &ClusterState, pods: &PodSetState) -> Option<Diagnosis> {
    let (ledger, class, min) = (state.ledger(), &pods.class, i128::from(pods.min));
    let exceeded = class.limits.iter().find(|(limit, amount)| amount * min > ledger.of_limit(*limit).capacity());
    if let Some(&(limit, amount)) = exceeded {
        let (Limit::Quota(_, resource) | Limit::Team(_, resource)) = ledger.limit(limit);
        let (reason, allows) = limited_by(state, limit);
        return Some((PendingOn::Limit, (reason, format!("needs {}; {allows}", amount_of(resource, amount * min)))));
    }
    if class.nodes.is_empty() {
        return Some((PendingOn::Nodes, no_node(state, pods)));
    }
    let mut of_types = class.type_limits_on(class.nodes[0]);
    let is_everywhere = |limit| class.nodes.iter().all(|node| class.type_limits_on(*node).any(|each| each == limit));
    let is_too_low = |limit| class.accelerators * min > ledger.of_limit(limit).capacity();
    if let Some(limit) = of_types.find(|limit| is_too_low(*limit) && is_everywhere(*limit)) {
        let (reason, allows) = limited_by(state, limit);
        return Some((PendingOn::Limit, (reason, format!("needs {}; {allows}", describe(pods)))));
    }
    let (needs, nodes) = (describe(pods), count(class.nodes.len(), "node"));
    let fitting = class.nodes.iter().map(|node| ledger.pods_that_fit(&class.amounts, *node, Counter::capacity));
    let message = match fitting.map(i128::from).sum::<i128>() {
        _ if pods.min > pods.max() => format!("needs {needs}; {}", at_most(pods)),
        most if most < min => format!("needs {needs}; the {nodes} it can use would hold {most} even if empty"),
        _ => return None,
    };
    Some((PendingOn::Nodes, (Reason::TooLarge, message)))
}

fn impossible_topology(job: &JobInfo) -> Option<Explanation> {
    let (level, confinement) = job.workload.topology.required.as_ref().zip(job.confinement.as_ref())?;
    let needs = format!("needs {} within one {level}", describe(job.trainers()));
    match confinement.domains.iter().map(|domain| domain.holds).max() {
        None => {
            let why = "no node it can use has that label, or the daemon's --topology-labels does not list it";
            Some((Reason::NoMatchingNode, format!("{needs}; {why}")))
        }
        Some(most) => (most < job.sizes().min().into())
            .then(|| (Reason::TooLarge, format!("{needs}; the largest would hold {most} even if empty"))),
    }
}

fn no_node(state: &ClusterState, pods: &PodSetState) -> Explanation {
    let (role, PodRequirements { requests, constraints, .. }) = (&pods.role, &*pods.class.requirements);
    if let Some(problem) = &constraints.devices.problem {
        return (Reason::NoMatchingNode, format!("a {role} can use 0 nodes: {problem}"));
    }
    let (mut mismatches, mut matching) = (BTreeMap::<Mismatch, usize>::new(), Vec::new());
    for node in state.nodes().iter() {
        match constraints.mismatch(node) {
            Some(mismatch) => *mismatches.entry(mismatch).or_default() += 1,
            None => matching.push(node),
        }
    }
    let describe = |(mismatch, nodes): (&Mismatch, &usize)| match mismatch {
        Mismatch::Selector if constraints.affinities.is_empty() => {
            let labels = constraints.selector.iter().take(3).map(|(key, value)| format!("{key}={value}"));
            format!("{nodes} outside its node selector ({})", labels.collect::<Vec<_>>().join(","))
        }
        Mismatch::Selector => format!("{nodes} outside its node selector or affinity"),
        Mismatch::GpuType => {
            let (wanted, doubt) = (constraints.gpus.describe(), unknown_memory(state, &constraints.gpus));
            format!("{nodes} without the GPUs that it accepts ({wanted}{})", doubt.unwrap_or_default())
        }
        Mismatch::Devices => format!("{nodes} without devices for its resource claims"),
        Mismatch::NotReady => format!("{nodes} not ready"),
        Mismatch::Leaving => format!("{nodes} about to be terminated"),
        Mismatch::Taint(crate::model::CORDON) => format!("{nodes} cordoned"),
        Mismatch::Taint(key) => format!("{nodes} with the taint {key}, which it does not tolerate"),
    };
    let unusable = mismatches.iter().take(5).map(describe).collect::<Vec<_>>().join(", ");
    if state.nodes().is_empty() {
        return (Reason::NoMatchingNode, "the cluster has 0 nodes".into());
    }
    if matching.is_empty() {
        let nodes = count(state.nodes().len(), "node");
        return (Reason::NoMatchingNode, format!("a {role} can use none of the {nodes}: {unusable}"));
    }
    let largest = |name: &str| matching.iter().map(|node| node.allocatable.get(name)).max().unwrap_or(0);
    let problem = match requests.iter().find(|(name, amount)| largest(name) < *amount) {
        Some((name, amount)) if largest(name) == 0 => {
            format!("a {role} needs {}; no node it can use has any {name}", describe_amount(name, amount))
        }
        Some((name, amount)) => {
            let (needs, has) = (describe_amount(name, amount), describe_amount(name, largest(name)));
            format!("a {role} needs {needs} on one node; the largest node it can use has {has}")
        }
        None => format!("a {role} needs {requests} on one node; no node it can use has all of that"),
    };
    (Reason::TooLarge, if unusable.is_empty() { problem } else { format!("{problem} (other nodes: {unusable})") })
}

/// Names a type that the job might accept, if only its nodes said how much memory it has.
fn unknown_memory(state: &ClusterState, accepted: &AcceptedGpus) -> Option<String> {
    let gpu = state.topology().gpu_types().iter().find(|gpu| accepted.cannot_tell(gpu))?;
    Some(format!("; no label gives the memory of {}", gpu.name))
}

/// Who has the nodes that the pods can use.
fn holders(state: &ClusterState, id: JobId, pod_set: PodSetId) -> String {
    let class = &state.job(id).pod_sets[pod_set].class;
    let is_there = |job: &&JobInfo| job.id != id && job.trainers().assigned.keys().any(|node| class.can_use(*node));
    match state.jobs().iter().filter(is_there).count() {
        0 => "other pods hold its nodes".into(),
        1 => "the minimum of 1 job, and any other pods, hold its nodes".into(),
        jobs => format!("the minimums of {jobs} jobs, and any other pods, hold its nodes"),
    }
}

/// How near the best node comes to taking one pod.
fn nearest_node(state: &ClusterState, job: JobId, pod_set: PodSetId) -> Option<String> {
    let (class, names) = (&state.job(job).pod_sets[pod_set].class, state.ledger().resources());
    let request = PlacementRequest { owner: Some((job, pod_set)), ..within::request(state.job(job)) };
    let worst_gap = |node| {
        let gaps = least_shortfall(state, class, node, &request).into_iter();
        gaps.map(|(r, lacking)| (lacking * 1000 / class.amount(r), is_device(&names[r]), node, r, lacking)).max()
    };
    let nodes = class.nodes.iter().copied().filter(|node| !request.avoids(state, *node));
    let (.., node, resource, lacking) = nodes.filter_map(worst_gap).min()?;
    let (name, needs, free) = (&names[resource], class.amount(resource), (class.amount(resource) - lacking).max(0));
    let most = if is_device(name) { free.to_string() } else { amount_of(name, free) };
    let place = if free > 0 { format!(", on {}", state.nodes()[node].name) } else { String::new() };
    Some(format!("needs {} on one node; the most that shrinking can free is {most}{place}", amount_of(name, needs)))
}

/// "8 trainers of 1 GPU each".
fn describe(pods: &PodSetState) -> String {
    let noun = if &*pods.role == TRAINER { pods.role.to_string() } else { format!("{} pod", pods.role) };
    let each = if pods.min == 1 { "" } else { " each" };
    format!("{} of {}{each}", count(pods.min, &noun), pods.class.requirements.requests)
}
