//! What a node does for an incremental or lifelong job when it is its turn. Each task is done once in a round, and is safe to
//! repeat until that is recorded.

use std::{fs, sync::Arc, time::Duration};

use chrono::{Local, Timelike};
use serde_json::json;
use tokio::time::Instant;

use super::{
    Agent, credential_of,
    files::{Location, at},
    lists::{self, List},
    pools::{Done, NodeTask, Progress, size},
};
use crate::{
    edge::{
        EdgeKind, EdgeObject,
        api::{Cycle, CycleStatus, Incremental, ModelSpec, Stage, State, read_cycle, read_spec, read_status},
        location::{HOT_UPDATE_FILE, HOT_UPDATE_MOUNT, below, file_name, hot_update_folder, is_host, join},
        output_dir::{self, seniority},
        trigger::check_cycle,
        wire::{Files, ModelInfo, Report},
    },
    model::fingerprint,
};

/// A report whose effect does not show is posted again after this long.
const REPEAT_AFTER: Duration = Duration::from_secs(30);

struct TaskRun<'a> {
    agent: &'a Agent,
    job: &'a EdgeObject,
    cycle: Cycle,
    status: CycleStatus,
    round: u32,
    progress: Progress,
}

fn minute_of_day() -> u32 {
    Local::now().num_seconds_from_midnight() / 60
}

/// Returns what the job is waiting for, if that is up to this node, and when to look again.
pub async fn run_due(agent: &Agent, job: &EdgeObject) -> (Option<Report>, Duration) {
    let (status, pause): (CycleStatus, _) = (read_status(job), agent.config.interval);
    // The hub shows what is wrong with a spec.
    let Some(cycle) = read_cycle(job).ok().filter(|cycle| check_cycle(cycle).is_ok()) else { return (None, pause) };
    let latest = status.folder_round();
    let progress = agent.database.progress(job);
    let (stage, task, round) = match status.state() {
        Some((stage @ Stage::Train, State::Waiting)) => {
            let ours = progress.as_ref().map_or(0, Progress::next_round);
            (stage, Some(NodeTask::Train), ours.max(latest.max(status.round).saturating_add(1)))
        }
        Some((stage @ Stage::Eval, State::Waiting)) => (stage, Some(NodeTask::Eval), latest),
        Some((stage, State::Waiting)) => (stage, Some(NodeTask::Decide), latest),
        Some((stage @ Stage::Deploy, State::Running)) if cycle.hot_update().is_some() => {
            (stage, Some(NodeTask::Swap), latest)
        }
        _ => (Stage::Train, None, latest),
    };
    let pause = pause.min(cycle.train_trigger.period());
    let result = async {
        let mut run = TaskRun { agent, job, cycle, status, round, progress: progress? };
        run.take_samples()?;
        let is_for_dataset_node = matches!(task, Some(NodeTask::Train | NodeTask::Eval));
        match task.filter(|_| !is_for_dataset_node || run.dataset().is_some()) {
            Some(task) => run.take(stage, task).await,
            None => Ok(()),
        }
    };
    let note = |why: String| Report { round: Some(round), ..Report::of(stage, State::Running).because(why) };
    (result.await.err().map(note), pause)
}

impl TaskRun<'_> {
    fn dataset(&self) -> Option<Arc<EdgeObject>> {
        self.agent.held(&self.job.key.beside(EdgeKind::Dataset, &self.cycle.dataset))
    }

    fn list(&self) -> Result<List, String> {
        let key = self.job.key.beside(EdgeKind::Dataset, &self.cycle.dataset);
        let list = self.agent.lists.lock().get(&key).cloned();
        list.ok_or_else(|| {
            let format = self.dataset().and_then(|dataset| lists::format(&dataset).err());
            let why = format.or_else(|| self.agent.notes.lock().get(&key)?.message.clone());
            format!("Dataset {}: {}", key.name, why.unwrap_or("it has not been read yet".into()))
        })
    }

    fn model(&self, name: &str) -> Result<(ModelSpec, Arc<EdgeObject>), String> {
        let object =
            self.agent.held(&self.job.key.beside(EdgeKind::Model, name)).ok_or(format!("Model {name} has not come"))?;
        Ok((read_spec(&object)?, object))
    }

    fn take_samples(&mut self) -> Result<(), String> {
        let before = self.progress.clone();
        self.list().iter().for_each(|list| self.progress.take_new(&list.count, self.cycle.train_share));
        if self.progress == before { Ok(()) } else { self.agent.database.advance(self.job, &self.progress, None) }
    }

    /// Says whether `pause` has passed since the job last did so, and starts it again if so.
    fn is_due(&self, pause: Duration) -> bool {
        let mut attempts = self.agent.last_attempts.lock();
        let is_due = attempts.get(&self.job.key).is_none_or(|last| last.elapsed() >= pause);
        attempts.extend(is_due.then(|| (self.job.key.clone(), Instant::now())));
        is_due
    }

    /// An error is what the task waits for.
    async fn take(mut self, stage: Stage, task: NodeTask) -> Result<(), String> {
        let used = self.cycle.models().enumerate().filter(|(at, _)| (*at == 0) == (task == NodeTask::Train));
        let urls: Vec<_> = used.filter_map(|(_, name)| Some(self.model(name).ok()?.0.url)).collect();
        let basis = fingerprint(&json!([self.job.spec, urls]).to_string());
        let is_again = match self.progress.done.clone().filter(|done| (done.round, done.task) == (self.round, task)) {
            None => false,
            // The hub would refuse what was made for the old spec.
            Some(done) if done.basis != basis => true,
            Some(done) => {
                let is_lost = self.agent.database.report_after(0)?.is_none() && self.is_due(REPEAT_AFTER);
                if is_lost && let Some(report) = &done.report {
                    self.agent.database.post(&self.job.key, report)?;
                }
                self.agent.has_outgoing.notify_one();
                return Ok(());
            }
        };
        let failed = |why: String| Report::of(stage, State::Failed).because(why);
        let report = match (task, self.cycle.incremental.clone()) {
            (NodeTask::Train, models) => Some(self.train(models, is_again).await?),
            (NodeTask::Eval, models) => Some(self.evaluate(models).await?.unwrap_or_else(failed)),
            (_, None) => Some(self.promote_index().await.unwrap_or_else(failed)),
            (NodeTask::Decide, Some(models)) => {
                Some(self.decide(&models, self.model(&models.served)?.0).await.unwrap_or_else(failed))
            }
            (NodeTask::Swap, Some(models)) => self.swap(&models, self.model(&models.served)?.0).await.err().map(failed),
        };
        let report = report.map(|report| Report { uid: Some(self.job.uid.clone()), round: Some(self.round), ..report });
        self.progress.done = Some(Done { round: self.round, task, basis, report: report.clone() });
        self.agent.database.advance(self.job, &self.progress, report.as_ref())?;
        self.agent.last_attempts.lock().insert(self.job.key.clone(), Instant::now());
        self.agent.has_outgoing.notify_one();
        tracing::info!(job = %self.job.key, round = self.round, duty = ?task, "has done its part");
        Ok(())
    }

    fn folder(&self, name: &str) -> String {
        join(&self.cycle.output_dir, &format!("{name}/{}", self.round))
    }

    /// The daemon sees to buckets too, but Sedna's global manager does not.
    fn claim_output_dir(&self) -> Result<(), String> {
        let (job, roots) = (self.job, &self.agent.config.roots);
        let place = |job| match output_dir::of(job) {
            path if is_host(path) => roots.resolve(path).ok().map(|path| path.to_string_lossy().into_owned()),
            url => Some(url.to_owned()),
        };
        let is_same_storage = |other: &EdgeObject| {
            is_host(&self.cycle.output_dir)
                || (&other.key.namespace, &other.spec["credentialName"])
                    == (&job.key.namespace, &job.spec["credentialName"])
        };
        let held: Vec<_> = self.agent.objects.lock().values().cloned().collect();
        let older = held.iter().filter(|other| other.key != job.key && seniority(other) < seniority(job));
        let mut conflicts = older.filter(|other| {
            is_same_storage(other)
                && place(job).zip(place(other)).is_some_and(|(ours, theirs)| output_dir::overlap(&ours, &theirs))
        });
        conflicts.next().map_or(Ok(()), |older| Err(output_dir::why_waiting(job, older)))
    }

    async fn train(&mut self, models: Option<Incremental>, is_again: bool) -> Result<Report, String> {
        self.claim_output_dir()?;
        let (list, trigger) = (self.list()?, &self.cycle.train_trigger);
        let base = models.map(|models| self.model(&models.initial)).transpose()?;
        // Pods mount these, and the kubelet does not make them.
        for name in ["data/train", "data/eval", "train", "eval"].iter().filter(|_| is_host(&self.cycle.output_dir)) {
            let folder = self.agent.config.roots.resolve(&join(&self.cycle.output_dir, name))?;
            fs::create_dir_all(&folder).map_err(at(&folder))?;
        }
        if !is_again {
            let (is_checked, samples) = (self.is_due(trigger.period()), size(&self.progress.train));
            let later =
                (!is_checked).then(|| format!("has its {samples} samples, and trains at the trigger's next check"));
            trigger.why_waiting(samples, minute_of_day()).or(later).map_or(Ok(()), Err)?;
            self.progress.trained = std::mem::take(&mut self.progress.train);
        }
        let written =
            lists::write(&list, &self.progress.trained, &self.folder("data/train"), self.job, self.agent).await;
        // A failure does not use up the trigger's check, so it stays in view and is tried again soon.
        let files = written.inspect_err(|_| _ = self.agent.last_attempts.lock().remove(&self.job.key))?;
        let models =
            base.map(|(initial, _)| vec![matching(&self.status.trained(), &initial).unwrap_or(named(&initial))]);
        Ok(ready(Stage::Train, Files { models, output_dir: self.folder("train"), ..files }))
    }

    /// The inner error ends the round.
    async fn evaluate(&self, models: Option<Incremental>) -> Result<Result<Report, String>, String> {
        let (models, output_dir) = match models {
            Some(models) => {
                let baseline = self.model(&models.baseline)?.0;
                (self.candidate(&baseline).map(|candidate| vec![candidate, named(&baseline)]), String::new())
            }
            None => {
                let made = Some(self.status.output(Stage::Train)).filter(|made| !made.is_empty());
                (made.ok_or("the training made no model".into()), self.folder("eval"))
            }
        };
        let files =
            lists::write(&self.list()?, &self.progress.eval, &self.folder("data/eval"), self.job, self.agent).await?;
        Ok(models.map(|models| ready(Stage::Eval, Files { models: Some(models), output_dir, ..files })))
    }

    fn candidate(&self, like: &ModelSpec) -> Result<ModelInfo, String> {
        matching(&self.status.output(Stage::Train), like)
            .ok_or(format!("the training made no model of format {} for these devices", like.format))
    }

    async fn decide(&self, models: &Incremental, served: ModelSpec) -> Result<Report, String> {
        let trigger = &models.deploy_trigger;
        let (is_better, why) = trigger.should_promote(&self.status.output(Stage::Eval));
        if let Some(why) = (!is_better).then(|| why.clone()).or(trigger.why_closed(minute_of_day())) {
            return Ok(Report::of(Stage::Deploy, State::Completed).because(why));
        }
        let pair = vec![self.candidate(&served)?, named(&served)];
        if models.hot_update.is_none() {
            self.overwrite_models(models).await?;
        }
        Ok(ready(Stage::Deploy, Files::of(pair)).because(why))
    }

    async fn overwrite_models(&self, models: &Incremental) -> Result<(), String> {
        for name in [&models.served].into_iter().chain(Some(&models.baseline).filter(|name| **name != models.served)) {
            // Sedna's manager does not always send the baseline.
            let Ok((model, object)) = self.model(name) else { continue };
            let to =
                Location::of(&model.url, credential_of(&object).or(credential_of(self.job)), &self.agent.config.roots)?;
            self.copy(&self.candidate(&model)?.url, &to).await?;
        }
        Ok(())
    }

    async fn swap(&self, models: &Incremental, served: ModelSpec) -> Result<(), String> {
        let (candidate, folder) =
            (self.candidate(&served)?, self.agent.config.roots.own(&hot_update_folder(&self.job.key)));
        let name = file_name(&candidate.url);
        self.copy(&candidate.url, &Location::Local(folder.join(name))).await?;
        self.overwrite_models(models).await?;
        // The same again after a crash, so that the worker loads it once.
        let time = format!("{}-round-{}", self.status.since().format("%Y%m%dT%H%M%SZ"), self.round);
        let config = json!({"model_config": {"model_path": join(HOT_UPDATE_MOUNT, name), "model_update_time": time}});
        let scratch = self.agent.scratch(&self.job.key);
        let file = scratch.join(HOT_UPDATE_FILE);
        fs::create_dir_all(&scratch).and_then(|()| fs::write(&file, config.to_string())).map_err(at(&file))?;
        Location::Local(file).copy_to(&Location::Local(folder.join(HOT_UPDATE_FILE)), &scratch).await
    }

    /// The index is only ever bytes here.
    async fn promote_index(&self) -> Result<Report, String> {
        let Some(ModelInfo { format, url, .. }) = self.status.output(Stage::Eval).into_iter().next() else {
            return Ok(Report::of(Stage::Deploy, State::Completed).because("the evaluation kept no model"));
        };
        let served = join(&self.cycle.output_dir, "deploy/index.pkl");
        self.copy(&url, &Location::of(&served, credential_of(self.job), &self.agent.config.roots)?).await?;
        let index = ModelInfo { format, url, ..ModelInfo::default() };
        Ok(ready(Stage::Deploy, Files::of(vec![index])).because(format!("its index is at {served}")))
    }

    /// A worker named `url`, and could have put a link there.
    async fn copy(&self, url: &str, to: &Location) -> Result<(), String> {
        let (roots, output_dir) = (&self.agent.config.roots, &self.cycle.output_dir);
        let from = Location::of(url, credential_of(self.job), roots)?;
        let is_within = match &from {
            Location::Local(path) => is_host(output_dir) && path.starts_with(roots.resolve(output_dir)?),
            Location::Bucket(..) => below(url, output_dir).is_some(),
        };
        is_within.then_some(()).ok_or(format!("{url} is not in the job's outputDir"))?;
        from.copy_to(to, &self.agent.scratch(&self.job.key)).await
    }
}

fn ready(stage: Stage, input: Files) -> Report {
    Report { input: Some(input), ..Report::of(stage, State::Ready) }
}

fn named(model: &ModelSpec) -> ModelInfo {
    ModelInfo { format: model.format.clone(), url: model.url.clone(), ..ModelInfo::default() }
}

/// Without its metrics, which are the training's.
fn matching(made: &[ModelInfo], like: &ModelSpec) -> Option<ModelInfo> {
    let suits = |each: &&ModelInfo| match each.device_soc_versions.as_deref() {
        Some([device]) if !like.device_soc_versions.is_empty() => like.device_soc_versions.contains(device),
        _ => true,
    };
    let found = made.iter().filter(suits).find(|each| each.format == like.format)?;
    Some(ModelInfo { metrics: None, ..found.clone() })
}
