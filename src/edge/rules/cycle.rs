//! An incremental or lifelong job's progress through train, eval and deploy, as far as its pods decide it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::json;

use super::{
    EdgeReconciliation, EdgeSnapshot, brief, cycle_job::CycleJob, cycle_pods::manifest, manifest::secret, reports,
};
use crate::{
    edge::{
        EdgeKind, EdgeObject, WorkerState,
        api::{Cycle, CycleStatus, Stage, State, read_cycle, read_status},
        location::{HOT_UPDATE_FILE, hot_update_folder, join},
        trigger::check_cycle,
    },
    kinds::elastic::check_template,
    model::{Pod, Time, TimeExt},
};

/// How long a report is awaited from a node that is not connected. Its agent keeps it meanwhile.
const OFFLINE_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
/// For an agent to copy a model into the hot-update folder, and a worker to load it.
const HOT_UPDATE_TIMEOUT: Duration = Duration::from_secs(600);
/// A failed inference pod is replaced no more often than this.
const INFERENCE_RETRY: Duration = Duration::from_secs(60);

pub(super) fn reconcile(seen: EdgeSnapshot) -> EdgeReconciliation {
    let mut status: CycleStatus = read_status(seen.object);
    status.start_time.get_or_insert(seen.now);
    // Sedna kept no count.
    if status.round == 0 {
        let has_deployed =
            status.conditions.iter().any(|each| (each.stage, each.state) == (Stage::Deploy, State::Ready));
        (status.round, status.deployed_round) = (status.folder_round(), has_deployed.into());
    }
    let cycle = match read_cycle(seen.object) {
        Ok(cycle) => cycle,
        Err(problem) => return seen.only_status(json!(CycleStatus { message: brief(&problem), ..status })),
    };
    let job = &mut CycleJob { seen, cycle, status, events: Vec::new() };
    let problem = check(seen.object, &job.cycle).err();
    job.status.scheduled |= seen.has_rejected_pod();
    record_nodes(job);
    let catch_up = |job: &mut CycleJob| while problem.is_none() && advance(job).is_some() {};
    // What a worker has said goes before what became of its pod.
    let outcomes = EdgeSnapshot::apply_in_order(seen.pending_reports, |pending| {
        if job.status.state().is_none_or(|(_, state)| !matches!(state, State::Starting | State::Running)) {
            catch_up(job);
        }
        reports::apply_report(job, pending)
    });
    catch_up(job);
    let mut next = EdgeReconciliation { outcomes, annotations: annotations(job), ..EdgeReconciliation::default() };
    job.status.message = match problem {
        Some(problem) => brief(&problem),
        None => {
            next.removals = removals(job);
            let blockers = make_pods(job, &mut next);
            job.output_conflict().or(blockers.into_iter().next()).unwrap_or_else(|| describe(job))
        }
    };
    EdgeReconciliation { status: json!(job.status), events: std::mem::take(&mut job.events), ..next }
}

fn check(job: &EdgeObject, cycle: &Cycle) -> Result<(), String> {
    if job.key.name.len() > 63 {
        return Err("metadata.name: longer than 63 characters, which a label cannot hold".into());
    }
    check_cycle(cycle)?;
    let mut templates = ["train", "eval", "deploy"].into_iter().zip(&cycle.templates);
    templates.try_for_each(|(stage, template)| check_template(&format!("spec.{stage}Spec.template"), template))
}

/// As soon as a pod is bound, so that its node has the job before the quickest worker reports.
fn record_nodes(job: &mut CycleJob) {
    for stage in job.status.working().into_iter().chain([Stage::Deploy]) {
        let Some((pod, _)) = job.seen.pod(&job.pod_name(stage)) else { continue };
        job.status.has_pod |= stage != Stage::Deploy;
        job.status.nodes.extend(pod.node.as_ref().map(|node| (stage, node.to_string())));
    }
}

/// Appends the next condition, if one is due.
fn advance(job: &mut CycleJob) -> Option<()> {
    let Some((stage, state)) = job.status.state() else { return job.enter(Stage::Train, State::Waiting) };
    match (stage, state) {
        // The evaluation's node decides, and no edit could name another.
        (Stage::Deploy, State::Waiting)
            if job.cycle.incremental.is_some()
                && is_overdue(job, Stage::Eval, job.status.since(), HOT_UPDATE_TIMEOUT * 6) =>
        {
            let why = job.output_conflict().unwrap_or("the evaluation's node never decided on the candidate".into());
            job.fail(stage, "NoReport", why)
        }
        (_, State::Waiting) => None,
        (Stage::Train, State::Completed) => job.enter(Stage::Eval, State::Waiting),
        (Stage::Eval, State::Completed) => job.enter(Stage::Deploy, State::Waiting),
        (_, State::Completed | State::Failed) => job.enter(Stage::Train, State::Waiting),
        (Stage::Deploy, _) => deploy(job, state),
        (_, State::Ready) => {
            (job.status.attempt, job.status.has_pod) = (0, false);
            manifest(job, stage).ok()?;
            job.status.nodes.remove(&stage);
            job.enter(stage, State::Starting)
        }
        _ => follow_pod(job, stage, state),
    }
}

fn follow_pod(job: &mut CycleJob, stage: Stage, state: State) -> Option<()> {
    let (seen, name) = (job.seen, job.pod_name(stage));
    let Some((pod, worker)) = seen.pod(&name).filter(|(_, worker)| worker.state != WorkerState::Rejected) else {
        if std::mem::take(&mut job.status.has_pod) {
            job.status.attempt = job.status.attempt.saturating_add(1);
        }
        let message = format!("its pod was deleted or turned away {} times", job.status.attempt);
        // Not even a limit of 0 should cost a round for a node that was full.
        return (job.status.attempt > seen.settings.restart_limit.max(1))
            .then(|| job.fail(stage, "PodLost", message))?;
    };
    match (seen.failure(pod, worker, 0), worker.state) {
        (Some(why), _) => job.fail(stage, "WorkerFailed", why),
        (_, WorkerState::Running) if state == State::Starting => job.enter(stage, State::Running),
        (_, WorkerState::Succeeded(time)) if is_overdue(job, stage, time, Duration::ZERO) => {
            job.fail(stage, "NoReport", format!("pod {name} succeeded, but its result was never reported"))
        }
        _ => None,
    }
}

fn deploy(job: &mut CycleJob, state: State) -> Option<()> {
    job.status.deployed_round = job.status.round;
    let Some(period) = job.cycle.hot_update() else { return job.enter(Stage::Deploy, State::Completed) };
    let inference = job.seen.pod(&job.pod_name(Stage::Deploy)).map(|(_, worker)| worker.state);
    let allowance = HOT_UPDATE_TIMEOUT.saturating_add(Duration::from_secs(period));
    match state {
        State::Ready => job.enter(Stage::Deploy, State::Starting),
        State::Starting if inference == Some(WorkerState::Running) => job.enter(Stage::Deploy, State::Running),
        _ if is_overdue(job, Stage::Deploy, job.status.since(), allowance) => {
            job.fail(Stage::Deploy, "NoReport", "the inference worker never reported that it loaded the model".into())
        }
        _ => None,
    }
}

/// The time that a node is away does not count against its report, up to a point.
fn is_overdue(job: &CycleJob, stage: Stage, due: Time, allowance: Duration) -> bool {
    let (start, timeout) = match job.status.nodes.get(&stage).and_then(|node| (job.seen.connected)(node)) {
        Some(connected) => (due.max(connected), job.seen.settings.report_timeout),
        None => (due, OFFLINE_TIMEOUT),
    };
    job.seen.now.since(start) >= timeout.saturating_add(allowance)
}

fn wanted_pods(job: &CycleJob) -> impl Iterator<Item = Stage> + use<> {
    let serves = job.cycle.incremental.is_some() || job.status.deployed_round > 0;
    job.status.working().into_iter().chain(serves.then_some(Stage::Deploy))
}

fn is_inference(job: &CycleJob, pod: &Pod) -> bool {
    pod.name.starts_with(&format!("{}-inference-", job.seen.object.key.name))
}

/// Ended pods of the latest two rounds stay for their logs.
fn removals(job: &CycleJob) -> Vec<Arc<Pod>> {
    let wanted: Vec<String> = wanted_pods(job).map(|stage| job.pod_name(stage)).collect();
    let has_failed = job.status.has_round_failed();
    let unwanted = job.seen.workers().filter(|(pod, worker)| match (wanted.contains(&pod.name), worker.state) {
        (_, WorkerState::Rejected) => true,
        (true, WorkerState::Failed) => is_inference(job, pod) && job.seen.now.since(pod.created) >= INFERENCE_RETRY,
        (true, _) => false,
        _ if is_inference(job, pod) => true,
        _ if pod.ended => worker.round.saturating_add(1) < job.status.round,
        _ => worker.round < job.status.round || has_failed,
    });
    unwanted.map(|(pod, _)| pod.clone()).collect()
}

/// Returns what stands in the way.
fn make_pods(job: &CycleJob, next: &mut EdgeReconciliation) -> Vec<String> {
    let is_ready = |(stage, state): (Stage, State)| (state == State::Ready).then_some(stage);
    let mut blockers =
        Vec::from_iter(job.status.state().and_then(is_ready).and_then(|stage| manifest(job, stage).err()));
    for stage in wanted_pods(job) {
        let name = job.pod_name(stage);
        // Two inference pods would want the same ports of their node.
        let is_in_the_way = |pod: &Arc<Pod>| {
            pod.name == name || (stage == Stage::Deploy && is_inference(job, pod) && !pod.is_overdue(job.seen.now))
        };
        if !job.seen.pods.values().copied().any(is_in_the_way) {
            match manifest(job, stage) {
                Ok(manifest) => next.new_pods.push(manifest),
                Err(why) => blockers.push(why),
            }
            blockers.extend(job.seen.refusal.and(job.seen.why_not_running(&name)));
        }
    }
    blockers
}

fn annotations(job: &CycleJob) -> BTreeMap<String, String> {
    let (object, is_hot) = (job.seen.object, job.cycle.hot_update().is_some());
    let nodes = job.status.nodes.iter().filter(|(stage, _)| is_hot || **stage != Stage::Deploy);
    let file = is_hot
        .then(|| ("sedna.io/model-hot-update-config".into(), join(&hot_update_folder(&object.key), HOT_UPDATE_FILE)));
    let all = nodes.map(|(stage, node)| (format!("sedna.io/{stage:?}"), node.clone())).chain(file);
    all.filter(|(name, value)| object.annotations.get(name) != Some(value)).collect()
}

fn describe(job: &CycleJob) -> String {
    let (seen, (stage, state)) = (job.seen, job.status.state().unwrap_or_default());
    let absence =
        |node: &str| (seen.connected)(node).is_none().then(|| format!("waiting for the agent on {node} to connect"));
    if state == State::Waiting {
        let missing =
            job.cycle.models().find_map(|name| seen.spec_of::<serde_json::Value>(EdgeKind::Model, name).err());
        let locked = secret(&job.cycle.credential_name).and_then(|name| seen.credential(name).err());
        let node = match job.next_node(stage) {
            Ok(node) => node,
            Err(why) => return why,
        };
        return missing.or(locked).or(absence(&node)).or(job.status.note.clone()).unwrap_or_else(|| match stage {
            Stage::Train => format!("waiting for {} on {node}", job.cycle.train_trigger.rule()),
            Stage::Eval => format!("waiting for {node} to write the evaluation's samples"),
            Stage::Deploy => format!("waiting for {node} to decide on the candidate"),
        });
    }
    let (name, node) = (job.pod_name(stage), job.status.nodes.get(&stage).map_or("", String::as_str));
    let doing =
        seen.why_not_running(&name).or(job.status.note.clone()).unwrap_or_else(|| match (stage, seen.pod(&name)) {
            (Stage::Deploy, _) => format!("waiting for pod {name} to load the new model"),
            (_, Some((pod, _))) if pod.ended => format!("waiting for the report of pod {name}"),
            _ => format!("pod {name} is at work on {node}"),
        });
    match absence(node).filter(|_| !node.is_empty()) {
        Some(absence) => format!("{doing}; {absence}"),
        None => doing,
    }
}
