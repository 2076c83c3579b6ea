//! Which reports move an incremental or lifelong job on: those that fit its state and round, come from the node whose turn it
//! is, and name only places that the job has.

use serde_json::json;

use super::{
    PendingReport, ReportOutcome,
    cycle_job::{CycleJob, worker_name},
    no_role,
};
use crate::{
    edge::{
        EdgeKind,
        api::{KnowledgeBase, KnownModel, Stage, State},
        location::{below, file_name, round_of},
        wire::{Data, Files, ModelInfo, Report},
    },
    model::keep_start,
};

/// So that a whole history fits in an object.
const MOST_DATA_BYTES: usize = 24 << 10;
/// How many rounds back a worker is known by its name.
const REMEMBERED_ROUNDS: u32 = 16;

pub fn apply_report(job: &mut CycleJob, pending: &PendingReport) -> ReportOutcome {
    let PendingReport { node, report, .. } = pending;
    let (Some(stage), Some(state)) = (report.stage(), report.state()) else { return ReportOutcome::Stale };
    let Some((_, present)) = job.status.state().filter(|(present, _)| *present == stage) else {
        return ReportOutcome::Stale;
    };
    let reporter = match (present, stage, state) {
        _ if is_of_another_round(job, pending, stage, present) => return ReportOutcome::Stale,
        // The agent repeats it once the job may go on.
        (State::Waiting, Stage::Train | Stage::Eval, _) if job.output_conflict().is_some() => {
            return ReportOutcome::Stale;
        }
        (State::Waiting, _, State::Ready | State::Running)
        | (State::Waiting, Stage::Eval | Stage::Deploy, State::Failed)
        | (State::Waiting, Stage::Deploy, State::Completed) => job.next_node(stage).ok(),
        (State::Starting, Stage::Deploy, _)
        | (_, _, State::Ready)
        | (_, Stage::Train | Stage::Eval, State::Running) => return ReportOutcome::Stale,
        (State::Starting | State::Running, ..) => match job.status.nodes.get(&stage) {
            None => return job.seen.too_early(pending),
            // Its pod has been replaced, perhaps on this node.
            Some(known) if known != node && stage != Stage::Deploy && !job.status.has_pod => {
                return job.seen.too_early(pending);
            }
            known => known.cloned(),
        },
        _ => return ReportOutcome::Stale,
    };
    if reporter.as_ref() != Some(node) {
        return no_role();
    } else if state == State::Running {
        report.message.iter().for_each(|note| job.set_note(node, note));
        return ReportOutcome::Taken;
    }
    let mut data = report.data();
    data.output.take_if(|_| present == State::Waiting);
    if stage == Stage::Train && json!(data).to_string().len() > MOST_DATA_BYTES {
        // They may be a whole history of epochs, and nothing is decided by them.
        data.output.iter_mut().for_each(Files::forget_metrics);
    }
    // Only the metrics of an incremental job's evaluation are used, and its URLs are those inside the pod.
    let made = data.output.iter().filter(|_| stage == Stage::Train || job.cycle.incremental.is_none());
    let places = data.input.iter().chain(made).flat_map(|files| {
        let lists = [&files.data_url, &files.index_url, &files.output_dir].into_iter().filter(|url| !url.is_empty());
        files.models().iter().map(|model| &model.url).chain(lists)
    });
    let places: Vec<&String> = places.collect();
    if let Some(url) = places.iter().find(|url| !covers(job, url)) {
        let why = format!("{} is not in the job's outputDir, nor one of its Models", keep_start(url, 200));
        job.set_note(node, &format!("a report was refused: {why}"));
        return ReportOutcome::Refused(why);
    }
    if has_output_of_another_round(job, stage, &data) {
        return ReportOutcome::Stale;
    } else if state == State::Ready && stage != Stage::Deploy && !is_enough(job, stage, &data) {
        return ReportOutcome::Refused("its input is incomplete".into());
    }
    take(job, report, stage, state, &data);
    ReportOutcome::Taken
}

fn is_of_another_round(job: &CycleJob, pending: &PendingReport, stage: Stage, present: State) -> bool {
    let PendingReport { node, report, .. } = pending;
    let (object, round) = (job.seen.object, job.status.folder_round());
    let is_earlier_worker = |name: &String| {
        let rounds = job.status.round.saturating_sub(REMEMBERED_ROUNDS)..job.status.round;
        let is_named = |round| worker_name(object, stage, round) == *name;
        stage != Stage::Deploy && !is_named(job.status.round) && rounds.into_iter().any(is_named)
    };
    let is_past = match (stage, present, &report.input) {
        (Stage::Train, State::Waiting, input) => {
            let is_repeat = input.as_ref().is_some_and(|input| file_name(&input.output_dir).parse() == Ok(round));
            (is_repeat && !may_have_started_over(job, node)) || report.round.is_some_and(|its| its <= job.status.round)
        }
        _ => report.round.is_some_and(|its| its != round),
    };
    is_past
        || report.uid.as_ref().is_some_and(|uid| *uid != object.uid)
        || report.worker.as_ref().is_some_and(is_earlier_worker)
}

/// A failed first training crashes Sedna's local controller, which comes back and announces round 1 again.
fn may_have_started_over(job: &CycleJob, node: &str) -> bool {
    let began = job.status.this_round().first().and_then(|ready| ready.last_transition_time);
    job.status.has_round_failed() && (job.seen.connected)(node) > began
}

/// Only models are judged, and by their stage's folder, since Sedna's local controller may lose count within a round.
fn has_output_of_another_round(job: &CycleJob, stage: Stage, data: &Data) -> bool {
    let round_of = |url: &str| round_of(url, &job.cycle.output_dir).filter(|_| !is_model(job, url));
    let folders = [Stage::Train, Stage::Eval].map(|stage| round_of(&job.status.input(stage)?.output_dir));
    let models = data.input.iter().filter(|_| stage != Stage::Train).chain(&data.output).flat_map(Files::models);
    models.filter_map(|model| round_of(&model.url)).any(|round| !folders.contains(&Some(round)))
}

fn is_model(job: &CycleJob, url: &str) -> bool {
    let mut models = job.seen.related.iter().filter(|each| each.key.kind == EdgeKind::Model);
    models.any(|model| model.spec["url"] == url)
}

/// A URL's parent gets mounted, so `outputDir` itself will not do. What was trained stays good after an edit of that.
fn covers(job: &CycleJob, url: &str) -> bool {
    is_model(job, url)
        || below(url, &job.cycle.output_dir).is_some_and(|rest| !rest.is_empty())
        || job.status.trained().iter().any(|model| model.url == url)
}

fn is_enough(job: &CycleJob, stage: Stage, data: &Data) -> bool {
    let is_lifelong = job.cycle.incremental.is_none();
    data.input.as_ref().is_some_and(|input| {
        let has_folder = !input.output_dir.is_empty() || (stage == Stage::Eval && !is_lifelong);
        let has_model = !input.models().is_empty() || (stage == Stage::Train && is_lifelong);
        !input.data_url.is_empty() && has_folder && has_model
    })
}

fn take(job: &mut CycleJob, report: &Report, stage: Stage, state: State, data: &Data) {
    let (was_waiting, text) = (job.status.state() == Some((stage, State::Waiting)), json!(data).to_string());
    let made = data.output.as_ref().map_or(&[][..], |output| output.models());
    let defect = match (stage, state) {
        _ if text.len() > MOST_DATA_BYTES => {
            Some(format!("its report is above the limit of {} KiB", MOST_DATA_BYTES >> 10))
        }
        (Stage::Train, State::Completed) if made.is_empty() => Some("it reported no model".into()),
        _ => None,
    };
    if (stage, state) == (Stage::Train, State::Ready) {
        job.status.round = job.status.round.saturating_add(1);
    }
    let state = if defect.is_some() { State::Failed } else { state };
    job.enter(stage, state);
    if let Some(last) = job.status.conditions.last_mut() {
        (last.message, last.data) =
            defect.clone().map_or(("reported by lc".into(), text), |defect| (defect, String::new()));
    }
    job.status.round = job.status.round.max(job.status.folder_round());
    if job.cycle.incremental.is_none() && !made.is_empty() && defect.is_none() {
        job.status.knowledge_base = Some(knowledge_base(made));
    }
    let said = defect.or(report.message.clone());
    if state == State::Failed {
        job.decide(false, format!("{stage:?} failed: {}", said.unwrap_or("its worker said so".into())));
    } else if stage == Stage::Deploy && was_waiting {
        let why = said.unwrap_or_else(|| guess_why(job, state == State::Ready));
        job.decide(state == State::Ready, why);
    }
}

/// Sedna's local controller gives no reason.
fn guess_why(job: &CycleJob, is_promoted: bool) -> String {
    let expected =
        job.cycle.incremental.as_ref().map(|each| each.deploy_trigger.should_promote(&job.status.output(Stage::Eval)));
    expected.filter(|(outcome, _)| *outcome == is_promoted).map_or("its node decided so".into(), |(_, why)| why)
}

fn knowledge_base(models: &[ModelInfo]) -> KnowledgeBase {
    let mut base = KnowledgeBase::default();
    base.classes.list = models.first().and_then(|first| first.classes.clone()).unwrap_or_default();
    for model in models {
        let samples = model.number_of_labeled_unseen_sample.unwrap_or(0);
        base.samples.number_of_labeled_unseen_sample =
            base.samples.number_of_labeled_unseen_sample.saturating_add(samples);
        base.models.list.extend(model.current_metric.iter().flatten().map(|(id, metrics)| KnownModel {
            id: id.clone(),
            average_precision: metrics.values().next().copied().unwrap_or(0.0),
            number_of_train_samples: samples,
        }));
    }
    (base.models.count, base.classes.count) = (base.models.list.len() as i64, base.classes.list.len() as i64);
    base
}
