//! A federated job: an aggregator, its Service and the trainers. The rounds are the aggregator's, and are only recorded here.

use chrono::SubsecRound;
use serde_json::{Value, json};

use super::{
    EdgeReconciliation, EdgeSnapshot, PendingReport, ReportOutcome, brief,
    manifest::{PodBuilder, Source, labels, metadata, secret, suffix},
    no_role,
};
use crate::{
    edge::{
        EdgeKey, EdgeKind, WorkerState,
        api::{DatasetSpec, FederatedCondition, FederatedSpec, FederatedStatus, ModelSpec, read_spec, read_status},
        history::most_conditions,
    },
    kinds::elastic::check_template,
    lifecycle::Event,
    model::{TimeExt, count, keep_start},
};

pub(super) const MOST_TRAINERS: usize = 1000;
const MOST_METRICS: usize = 100;
const PORT: u16 = 7363;

pub fn service_name(job: &EdgeKey) -> String {
    format!("{}-aggregation", job.name)
}

struct FederatedJob<'a> {
    seen: EdgeSnapshot<'a>,
    spec: FederatedSpec,
    status: FederatedStatus,
    next: EdgeReconciliation,
}

/// A trainer's index, or none for the aggregator.
type Member = Option<usize>;

pub(super) fn reconcile(seen: EdgeSnapshot) -> EdgeReconciliation {
    let mut status: FederatedStatus = read_status(seen.object);
    status.start_time.get_or_insert(seen.now);
    let spec = match read_spec(seen.object).and_then(|spec| check(&seen.object.key, &spec).map(|()| spec)) {
        Ok(spec) => spec,
        Err(_) if status.has_ended() => return seen.unchanged(),
        Err(problem) => return seen.only_status(json!(FederatedStatus { message: brief(&problem), ..status })),
    };
    let mut job = FederatedJob { seen, spec, status, next: EdgeReconciliation::default() };
    if !job.status.has_ended() {
        job.follow_pods();
    }
    job.next.outcomes = EdgeSnapshot::apply_in_order(seen.pending_reports, |pending| job.apply_report(pending));
    job.keep_pods();
    EdgeReconciliation { status: json!(job.status), ..job.next }
}

fn check(job: &EdgeKey, spec: &FederatedSpec) -> Result<(), String> {
    if service_name(job).len() > 63 || job.name.contains('.') || !job.name.starts_with(char::is_alphabetic) {
        return Err(
            "metadata.name: it names a Service, so it begins with a letter and has no dot and at most 51 characters"
                .into(),
        );
    } else if !(1..=MOST_TRAINERS).contains(&spec.training_workers.len()) {
        return Err(format!("spec.trainingWorkers: there must be from 1 to {MOST_TRAINERS}"));
    }
    check_template("spec.aggregationWorker.template", &spec.aggregation_worker.template)?;
    let mut trainers = spec.training_workers.iter().enumerate();
    trainers.try_for_each(|(at, each)| check_template(&format!("spec.trainingWorkers[{at}].template"), &each.template))
}

impl FederatedJob<'_> {
    fn members(&self) -> impl Iterator<Item = Member> + use<> {
        [None].into_iter().chain((0..self.spec.training_workers.len()).map(Some))
    }

    fn pod_name(&self, member: Member) -> String {
        let (job, generation) = (self.seen.object, self.status.observed_generation);
        // The index keeps a thousand names apart, which five characters by chance would not.
        let (task, index) = member.map_or(("aggregation", 0), |index| ("train", index));
        format!("{}-{task}-{}{index:03x}", job.key.name, &suffix(job, generation)[3..])
    }

    fn append(&mut self, kind: &str, reason: &str, message: String) {
        let (time, conditions) = (Some(self.seen.now.trunc_subsecs(0)), &mut self.status.conditions);
        let (status, kind, reason) = ("True".into(), kind.to_owned(), reason.into());
        // A last report may come after the end, which stays the last entry.
        let at = conditions.iter().position(|each| each.kind != "Training").unwrap_or(conditions.len());
        let condition =
            FederatedCondition { kind, status, last_probe_time: time, last_heartbeat_time: time, reason, message };
        conditions.insert(at, condition);
        conditions.drain(..conditions.len().saturating_sub(most_conditions(self.status.round)));
    }

    fn follow_pods(&mut self) {
        let (seen, generation) = (self.seen, self.seen.object.generation);
        if std::mem::replace(&mut self.status.observed_generation, generation) != generation {
            (self.status.round, self.status.finished, self.status.nodes) = Default::default();
        }
        self.status.scheduled |= seen.has_rejected_pod();
        let named = self.spec.training_workers.iter().filter_map(|each| each.template["spec"]["nodeName"].as_str());
        self.status.nodes.extend(named.filter(|node| !node.is_empty()).map(Into::into));
        let (mut active, mut failures) = (0, Vec::new());
        for member in self.members() {
            let current = seen.pod(&self.pod_name(member)).filter(|(_, worker)| self.is_current(worker.round));
            let Some((pod, worker)) = current else { continue };
            self.status.nodes.extend(pod.node.as_deref().filter(|_| member.is_some()).map(Into::into));
            match (seen.failure(pod, worker), worker.state) {
                (Some(why), _) => failures.push(why),
                (_, WorkerState::Succeeded(_)) => {
                    self.status.finished.entry(pod.name.clone()).or_insert(seen.now);
                }
                _ => active += u32::from(!pod.ended),
            }
        }
        let ends: Option<Vec<_>> =
            self.members().skip(1).map(|each| self.status.finished.get(&self.pod_name(each))).collect();
        let is_done = ends.and_then(|ends| ends.into_iter().max()).is_some_and(|last| {
            self.status.finished.contains_key(&self.pod_name(None))
                || seen.now.since(*last) >= seen.settings.report_timeout
        });
        let status = &mut self.status;
        (status.phase, status.active) = ("Running".into(), active);
        (status.succeeded, status.failed) = (status.finished.len() as u32, failures.len() as u32);
        if let Some(why) = failures.first() {
            self.end("Failed", "Failed", "workerFailed", brief(why));
        } else if is_done {
            self.status.completion_time = Some(seen.now);
            self.end("Succeeded", "Complete", "Completed", "all its trainers have succeeded".into());
        }
    }

    fn is_current(&self, made_from: u32) -> bool {
        i64::from(made_from) == self.status.observed_generation
    }

    fn end(&mut self, phase: &str, condition: &str, reason: &str, message: String) {
        self.append(condition, reason, message.clone());
        (self.status.phase, self.status.active, self.status.message) = (phase.into(), 0, message.clone());
        self.next.events.push(Event { is_warning: phase == "Failed", reason: reason.into(), message });
    }

    fn apply_report(&mut self, pending: &PendingReport) -> ReportOutcome {
        let PendingReport { node, report, .. } = pending;
        let mark = |generation| format!("trainworker-{}", &suffix(self.seen.object, generation)[3..]);
        let generation = self.status.observed_generation;
        let is_replaced =
            |name: &String| name.starts_with(&mark(generation - 1)) && !name.starts_with(&mark(generation));
        if report.uid.as_ref().is_some_and(|uid| *uid != self.seen.object.uid)
            || (generation > 1 && report.worker.as_ref().is_some_and(is_replaced))
        {
            return ReportOutcome::Stale;
        } else if !self.status.nodes.contains(node) {
            let is_placed = |each| self.seen.pod(&self.pod_name(each)).is_some_and(|(pod, _)| pod.node.is_some());
            let may_get_one = !self.status.has_ended() && !self.members().skip(1).all(is_placed);
            return if may_get_one { self.seen.too_early(pending) } else { no_role() };
        }
        let output = report.output.clone().unwrap_or_default();
        let round = output.owner_info["currentRound"].as_u64().and_then(|round| u32::try_from(round).ok()).unwrap_or(0);
        if (1..self.status.round).contains(&round) {
            return ReportOutcome::Stale;
        } else if round > self.status.round {
            let time = brief(keep_start(output.owner_info["updateTime"].as_str().unwrap_or_default(), 40));
            self.status.round = round;
            self.append("Training", "DoTraining", format!("Round {round} reaches at {time}"));
        }
        let metrics = output.files.models().first().and_then(|model| model.metrics.as_ref());
        if let Some(metrics) = metrics.filter(|metrics| !metrics.is_empty()) {
            let pair = |(key, value): (&String, &Value)| {
                let value = value.as_str().map_or_else(|| value.to_string(), Into::into);
                json!({"key": keep_start(key, 256), "value": keep_start(&value, 4096)})
            };
            let pairs: Value = metrics.iter().take(MOST_METRICS).map(pair).collect();
            let model = self.seen.object.key.beside(EdgeKind::Model, &self.spec.aggregation_worker.model.name);
            self.next.metrics = Some((model, json!({"metrics": pairs, "updateTime": self.seen.now.trunc_subsecs(0)})));
        }
        ReportOutcome::Taken
    }

    fn keep_pods(&mut self) {
        let (seen, has_ended) = (self.seen, self.status.has_ended());
        let is_unwanted = |ended: bool, made_from: u32, state| match has_ended {
            true => !ended,
            false => !self.is_current(made_from) || state == WorkerState::Rejected,
        };
        let unwanted = seen.workers().filter(|(pod, worker)| is_unwanted(pod.ended, worker.round, worker.state));
        self.next.removals = unwanted.map(|(pod, _)| pod.clone()).collect();
        if has_ended {
            return;
        }
        let (job, task) = (seen.object, "aggregation");
        let port = json!({"name": "tcp-0", "protocol": "TCP", "port": PORT, "targetPort": PORT});
        let metadata = metadata(job, &service_name(&job.key), task);
        self.next.service =
            Some(json!({"metadata": metadata, "spec": {"selector": labels(job, task), "ports": [port]}}));
        let unfinished: Vec<_> =
            self.members().filter(|each| !self.status.finished.contains_key(&self.pod_name(*each))).collect();
        let missing = unfinished.iter().filter(|each| !seen.pods.contains_key(&*self.pod_name(**each)));
        // None starts unless all can.
        let manifests: Result<Vec<_>, _> = missing.map(|each| self.manifest(*each)).collect();
        let why_not_running = || unfinished.iter().find_map(|each| seen.why_not_running(&self.pod_name(*each)));
        self.status.message = manifests.as_ref().err().cloned().or_else(why_not_running).unwrap_or_else(|| {
            match unfinished.iter().flatten().count() {
                0 => "its trainers have succeeded; waiting for the aggregator to end".into(),
                trainers => format!("{} at work", count(trainers, "trainer")),
            }
        });
        let unreadable = seen.related.iter().find_map(|each| Some((&each.key.name, each.status["message"].as_str()?)));
        self.status.message.extend(unreadable.map(|(name, why)| format!("; Dataset {name}: {why}")));
        self.next.new_pods = manifests.unwrap_or_default();
    }

    fn manifest(&self, member: Member) -> Result<Value, String> {
        let (seen, spec, job) = (self.seen, &self.spec, self.seen.object);
        let trainer = member.and_then(|index| spec.training_workers.get(index));
        let (template, task, prefix) = match trainer {
            Some(trainer) => (&trainer.template, "train", "trainworker-"),
            None => (&spec.aggregation_worker.template, "aggregation", "aggworker-"),
        };
        let name = self.pod_name(member);
        let mut builder = PodBuilder::new(seen, template, &name, task, job.generation.try_into().unwrap_or(0));
        builder.set("WORKER_NAME", format!("{prefix}{}", &name[name.len() - 5..]));
        builder.set("PARTICIPANTS_COUNT", spec.training_workers.len());
        let model = &spec.aggregation_worker.model.name;
        let pretrained = spec.pretrained_model.as_ref().map(|each| &each.name).filter(|name| !name.is_empty());
        for (variable, name) in [("MODEL_URL", Some(model)), ("PRETRAINED_MODEL_URL", pretrained)] {
            let Some(name) = name else { continue };
            let model: ModelSpec = seen.spec_of(EdgeKind::Model, name)?;
            builder.fetch(variable, [Source(&model.url, secret(&model.credential_name))])?;
        }
        builder.set("TRANSMITTER", if spec.transmitter.s3.is_some() { "s3" } else { "ws" });
        if let Some(exchange) = &spec.transmitter.s3 {
            builder.pass("AGG_DATA_PATH", Source(&exchange.agg_data_path, secret(&exchange.credential_name)))?;
        }
        if let Some(trainer) = trainer {
            let dataset: DatasetSpec = seen.spec_of(EdgeKind::Dataset, &trainer.dataset.name)?;
            builder.use_host_network(false);
            builder.fetch("TRAIN_DATASET_URL", [Source(&dataset.url, secret(&dataset.credential_name))])?;
            builder.set("AGG_IP", format!("{}.{}", service_name(&job.key), job.key.namespace));
            builder.set("AGG_PORT", PORT);
            builder.set("MODEL_NAME", model);
            builder.set("DATASET_NAME", &trainer.dataset.name);
        } else {
            builder.set("AGG_BIND_PORT", PORT);
        }
        builder.finish(self.status.scheduled)
    }
}
