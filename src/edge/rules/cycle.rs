//! An incremental or lifelong job's trip through train, eval and deploy, as far as its pods decide it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::json;

use super::{EdgeReconciliation, Observed, brief, cycle_pods::secret};
use crate::{
    edge::{
        EdgeKind, EdgeObject, WorkerState,
        api::{Cycle, CycleStatus, DatasetSpec, Decision, Stage, State, read_cycle, read_status},
        location::{HOT_UPDATE_FILE, hot_update_folder, join},
    },
    kinds::elastic::check_template,
    lifecycle::Event,
    model::{Pod, Time, TimeExt},
};

/// How long a report is awaited from a node that is not connected. Its agent keeps it meanwhile.
const ABSENCE: Duration = Duration::from_secs(24 * 3600);
/// For an agent to copy a model into the hot-update folder, and a worker to load it.
const SWAP: Duration = Duration::from_secs(600);
/// A failed inference pod is replaced no more often than this.
const INFERENCE_RETRY: Duration = Duration::from_secs(60);

/// A step in the making.
pub(super) struct Round<'a> {
    pub seen: Observed<'a>,
    pub cycle: Cycle,
    pub status: CycleStatus,
    pub events: Vec<Event>,
}

pub(super) fn step(seen: Observed) -> EdgeReconciliation {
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
        Err(problem) => {
            return EdgeReconciliation {
                status: json!(CycleStatus { message: brief(&problem), ..status }),
                ..seen.standstill()
            };
        }
    };
    let mut round = Round { seen, cycle, status, events: Vec::new() };
    let problem = check(seen.object, &round.cycle).err();
    round.status.scheduled |= seen.has_rejected_pod();
    round.record_nodes();
    let advance = |round: &mut Round| while problem.is_none() && round.advance().is_some() {};
    // What a worker has said goes before what became of its pod.
    let outcomes = Observed::judge_in_order(seen.pending_reports, |letter| {
        if round.status.state().is_none_or(|(_, state)| !matches!(state, State::Starting | State::Running)) {
            advance(&mut round);
        }
        round.hear(letter)
    });
    advance(&mut round);
    let mut step = EdgeReconciliation { outcomes, annotations: round.annotations(), ..EdgeReconciliation::default() };
    round.status.message = match problem {
        Some(problem) => brief(&problem),
        None => {
            step.removals = round.removals();
            let obstacles = round.make_pods(&mut step);
            obstacles.into_iter().next().unwrap_or_else(|| round.describe())
        }
    };
    EdgeReconciliation { status: json!(round.status), events: round.events, ..step }
}

fn check(job: &EdgeObject, cycle: &Cycle) -> Result<(), String> {
    if job.key.name.len() > 63 {
        return Err("metadata.name: longer than 63 characters, which a label cannot hold".into());
    }
    cycle.check()?;
    let mut templates = ["train", "eval", "deploy"].into_iter().zip(&cycle.templates);
    templates.try_for_each(|(stage, template)| check_template(&format!("spec.{stage}Spec.template"), template))
}

impl Round<'_> {
    pub(super) fn enter(&mut self, stage: Stage, state: State) -> Option<()> {
        self.status.note = None;
        self.status.append(stage, state, self.seen.now);
        Some(())
    }

    fn fail(&mut self, stage: Stage, reason: &str, message: String) -> Option<()> {
        self.enter(stage, State::Failed);
        let last = self.status.conditions.last_mut()?;
        (last.reason, last.message) = (reason.into(), brief(&message));
        self.decide(false, format!("{stage:?} failed: {message}"));
        Some(())
    }

    pub(super) fn decide(&mut self, promoted: bool, message: String) {
        let (round, message) = (self.status.round, brief(&message));
        let reason = if promoted { "Promoted" } else { "NotPromoted" }.into();
        let is_warning = self.status.state().is_some_and(|(_, state)| state == State::Failed);
        self.events.push(Event { is_warning, reason, message: format!("round {round}: {message}") });
        self.status.decision = Some(Decision { round, promoted, message });
    }

    pub(super) fn set_note(&mut self, node: &str, note: &str) {
        self.status.note = Some(format!("on {node}, {}", brief(note)));
    }

    /// As soon as a pod is bound, so that its node has the job before the quickest worker reports.
    fn record_nodes(&mut self) {
        for stage in self.status.working().into_iter().chain([Stage::Deploy]) {
            let Some((pod, _)) = self.seen.pod(&self.pod_name(stage)) else { continue };
            self.status.has_pod |= stage != Stage::Deploy;
            self.status.nodes.extend(pod.node.as_ref().map(|node| (stage, node.to_string())));
        }
    }

    /// Appends the next condition, if one is due.
    fn advance(&mut self) -> Option<()> {
        let Some((stage, state)) = self.status.state() else { return self.enter(Stage::Train, State::Waiting) };
        match (stage, state) {
            // The evaluation's node decides, and no edit could name another.
            (Stage::Deploy, State::Waiting)
                if self.cycle.incremental.is_some() && self.is_overdue(Stage::Eval, self.status.since(), SWAP * 6) =>
            {
                self.fail(stage, "NoReport", "the evaluation's node never decided on the candidate".into())
            }
            (_, State::Waiting) => None,
            (Stage::Train, State::Completed) => self.enter(Stage::Eval, State::Waiting),
            (Stage::Eval, State::Completed) => self.enter(Stage::Deploy, State::Waiting),
            (_, State::Completed | State::Failed) => self.enter(Stage::Train, State::Waiting),
            (Stage::Deploy, _) => self.deploy(state),
            (_, State::Ready) => {
                (self.status.attempt, self.status.has_pod) = (0, false);
                self.manifest(stage).ok()?;
                self.status.nodes.remove(&stage);
                self.enter(stage, State::Starting)
            }
            _ => self.follow_pod(stage, state),
        }
    }

    fn follow_pod(&mut self, stage: Stage, state: State) -> Option<()> {
        let (seen, name) = (self.seen, self.pod_name(stage));
        let Some((pod, worker)) = seen.pod(&name).filter(|(_, worker)| worker.state != WorkerState::Rejected) else {
            if std::mem::take(&mut self.status.has_pod) {
                self.status.attempt = self.status.attempt.saturating_add(1);
            }
            let message = format!("its pod was deleted or turned away {} times", self.status.attempt);
            // Not even a limit of 0 should cost a round for a node that was full.
            return (self.status.attempt > seen.settings.restart_limit.max(1))
                .then(|| self.fail(stage, "PodLost", message))?;
        };
        match (seen.failure(pod, worker), worker.state) {
            (Some(why), _) => self.fail(stage, "WorkerFailed", why),
            (_, WorkerState::Running) if state == State::Starting => self.enter(stage, State::Running),
            (_, WorkerState::Succeeded(time)) if self.is_overdue(stage, time, Duration::ZERO) => {
                self.fail(stage, "NoReport", format!("pod {name} succeeded, but its result was never reported"))
            }
            _ => None,
        }
    }

    fn deploy(&mut self, state: State) -> Option<()> {
        self.status.deployed_round = self.status.round;
        let Some(period) = self.cycle.hot_update() else { return self.enter(Stage::Deploy, State::Completed) };
        let inference = self.seen.pod(&self.pod_name(Stage::Deploy)).map(|(_, worker)| worker.state);
        match state {
            State::Ready => self.enter(Stage::Deploy, State::Starting),
            State::Starting if inference == Some(WorkerState::Running) => self.enter(Stage::Deploy, State::Running),
            _ if self.is_overdue(
                Stage::Deploy,
                self.status.since(),
                SWAP.saturating_add(Duration::from_secs(period)),
            ) =>
            {
                self.fail(
                    Stage::Deploy,
                    "NoReport",
                    "the inference worker never reported that it loaded the model".into(),
                )
            }
            _ => None,
        }
    }

    /// The time that a node is away does not count against its report, up to a point.
    fn is_overdue(&self, stage: Stage, due: Time, allowance: Duration) -> bool {
        let (start, patience) = match self.status.nodes.get(&stage).and_then(|node| (self.seen.connected)(node)) {
            Some(connected) => (due.max(connected), self.seen.settings.report_timeout),
            None => (due, ABSENCE),
        };
        self.seen.now.since(start) >= patience.saturating_add(allowance)
    }

    fn wanted_pods(&self) -> impl Iterator<Item = Stage> {
        let serves = self.cycle.incremental.is_some() || self.status.deployed_round > 0;
        self.status.working().into_iter().chain(serves.then_some(Stage::Deploy))
    }

    fn is_inference(&self, pod: &Pod) -> bool {
        pod.name.starts_with(&format!("{}-inference-", self.seen.object.key.name))
    }

    /// Ended pods of the latest two rounds stay for their logs.
    fn removals(&self) -> Vec<Arc<Pod>> {
        let wanted: Vec<String> = self.wanted_pods().map(|stage| self.pod_name(stage)).collect();
        let has_failed = self.status.has_round_failed();
        let unwanted = self.seen.workers().filter(|(pod, worker)| match (wanted.contains(&pod.name), worker.state) {
            (_, WorkerState::Rejected) => true,
            (true, WorkerState::Failed) => {
                self.is_inference(pod) && self.seen.now.since(pod.created) >= INFERENCE_RETRY
            }
            (true, _) => false,
            _ if self.is_inference(pod) => true,
            _ if pod.ended => worker.round.saturating_add(1) < self.status.round,
            _ => worker.round < self.status.round || has_failed,
        });
        unwanted.map(|(pod, _)| pod.clone()).collect()
    }

    /// Returns what stands in the way.
    fn make_pods(&self, step: &mut EdgeReconciliation) -> Vec<String> {
        let is_ready = |(stage, state): (Stage, State)| (state == State::Ready).then_some(stage);
        let mut obstacles =
            Vec::from_iter(self.status.state().and_then(is_ready).and_then(|stage| self.manifest(stage).err()));
        for stage in self.wanted_pods() {
            let name = self.pod_name(stage);
            // Two inference pods would want the same ports of their node.
            let is_in_the_way = |pod: &Arc<Pod>| {
                pod.name == name || (stage == Stage::Deploy && self.is_inference(pod) && !pod.is_overdue(self.seen.now))
            };
            if !self.seen.pods.values().copied().any(is_in_the_way) {
                match self.manifest(stage) {
                    Ok(manifest) => step.new_pods.push(manifest),
                    Err(why) => obstacles.push(why),
                }
                obstacles.extend(self.seen.refusal.and(self.seen.hold_up(&name)));
            }
        }
        obstacles
    }

    fn annotations(&self) -> BTreeMap<String, String> {
        let (job, is_hot) = (self.seen.object, self.cycle.hot_update().is_some());
        let nodes = self.status.nodes.iter().filter(|(stage, _)| is_hot || **stage != Stage::Deploy);
        let file = is_hot
            .then(|| ("sedna.io/model-hot-update-config".into(), join(&hot_update_folder(&job.key), HOT_UPDATE_FILE)));
        let all = nodes.map(|(stage, node)| (format!("sedna.io/{stage:?}"), node.clone())).chain(file);
        all.filter(|(name, value)| job.annotations.get(name) != Some(value)).collect()
    }

    pub(super) fn dataset_node(&self) -> Result<String, String> {
        self.seen.spec_of(EdgeKind::Dataset, &self.cycle.dataset).map(|dataset: DatasetSpec| dataset.node_name)
    }

    /// The node that makes the next move from `stage`'s Waiting.
    pub(super) fn mover(&self, stage: Stage) -> Result<String, String> {
        let evaluator =
            self.status.nodes.get(&Stage::Eval).filter(|_| stage == Stage::Deploy && self.cycle.incremental.is_some());
        evaluator.map_or_else(|| self.dataset_node(), |node| Ok(node.clone()))
    }

    fn describe(&self) -> String {
        let (seen, (stage, state)) = (self.seen, self.status.state().unwrap_or_default());
        let absence = |node: &str| {
            (seen.connected)(node).is_none().then(|| format!("waiting for the agent on {node} to connect"))
        };
        if state == State::Waiting {
            let missing =
                self.cycle.models().find_map(|name| seen.spec_of::<serde_json::Value>(EdgeKind::Model, name).err());
            let locked = secret(&self.cycle.credential_name).and_then(|name| seen.credential(name).err());
            return self.mover(stage).map_or_else(
                |why| why,
                |node| {
                    missing.or(locked).or(absence(&node)).or(self.status.note.clone()).unwrap_or_else(|| match stage {
                        Stage::Train => format!("waiting for {} on {node}", self.cycle.train_trigger.rule()),
                        Stage::Eval => format!("waiting for {node} to write the evaluation's samples"),
                        Stage::Deploy => format!("waiting for {node} to decide on the candidate"),
                    })
                },
            );
        }
        let (name, node) = (self.pod_name(stage), self.status.nodes.get(&stage).map_or("", String::as_str));
        let doing =
            seen.hold_up(&name).or(self.status.note.clone()).unwrap_or_else(|| match (stage, seen.pod(&name)) {
                (Stage::Deploy, _) => format!("waiting for pod {name} to load the new model"),
                (_, Some((pod, _))) if pod.ended => format!("waiting for the report of pod {name}"),
                _ => format!("pod {name} is at work on {node}"),
            });
        match absence(node).filter(|_| !node.is_empty()) {
            Some(absence) => format!("{doing}; {absence}"),
            None => doing,
        }
    }
}
