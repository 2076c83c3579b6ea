//! A federated job: an aggregator, its Service and the trainers. The rounds are the aggregator's, and are only recorded here.

use std::sync::Arc;

use chrono::SubsecRound;
use serde_json::{Value, json};

use super::{
    EdgeReconciliation, EdgeSnapshot, PendingReport, ReportOutcome, brief,
    federated_restarts::{free_restarts, is_free_failure},
    federated_rounds::{job_round, round_report},
    manifest::{PodBuilder, Source, labels, metadata, secret, suffix},
    no_role,
};
use crate::{
    edge::{
        EdgeKey, EdgeKind, Worker, WorkerState,
        api::{
            DatasetSpec, FederatedCondition, FederatedSpec, FederatedStatus, ModelSpec, State, read_spec, read_status,
        },
        history::most_conditions,
    },
    kinds::elastic::check_template,
    lifecycle::Event,
    model::{Pod, TimeExt, count, keep_start},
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

impl<'a> FederatedJob<'a> {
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
            let status = &mut self.status;
            (status.round, status.round_report, status.finished, status.nodes) = Default::default();
            (status.observed_aggregator, status.free_restarts, status.aggregator_overdue) = Default::default();
        }
        self.status.scheduled |= seen.has_rejected_pod();
        let named = self.spec.training_workers.iter().filter_map(|each| each.template["spec"]["nodeName"].as_str());
        self.status.nodes.extend(named.filter(|node| !node.is_empty()).map(Into::into));
        self.follow_aggregator();
        let (mut active, mut failures) = (0, Vec::new());
        for member in self.members() {
            let Some((pod, worker)) = self.current_pod(member) else { continue };
            self.status.nodes.extend(pod.node.as_deref().filter(|_| member.is_some()).map(Into::into));
            let free = self.status.free_restarts.get(&pod.name).copied().unwrap_or(0);
            match (seen.failure(pod, worker, free), worker.state) {
                _ if is_free_failure(&self.status, pod, worker) => {}
                (Some(why), _) => failures.push(why),
                (_, WorkerState::Succeeded(_)) => {
                    self.status.finished.entry(pod.name.clone()).or_insert(seen.now);
                }
                _ => active += u32::from(!pod.ended),
            }
        }
        let ends: Option<Vec<_>> =
            self.members().skip(1).map(|each| self.status.finished.get(&self.pod_name(each)).copied()).collect();
        let trainers_ended = ends.and_then(|ends| ends.into_iter().max());
        let status = &mut self.status;
        (status.phase, status.active) = ("Running".into(), active);
        (status.succeeded, status.failed) = (status.finished.len() as u32, failures.len() as u32);
        if let Some(why) = failures.first() {
            self.end("Failed", "Failed", "workerFailed", brief(why));
        } else if trainers_ended.is_some() && self.has_finished(None) {
            self.status.completion_time = Some(seen.now);
            self.end("Succeeded", "Complete", "Completed", "its trainers and its aggregator have succeeded".into());
        } else if trainers_ended.is_some_and(|time| seen.now.since(time) >= seen.settings.report_timeout)
            && !std::mem::replace(&mut self.status.aggregator_overdue, true)
        {
            // It is not stopped: it may be saving the model, or training it for hours more as in MistNet.
            let message = self.overdue_message();
            self.next.events.push(Event { is_warning: true, reason: "AggregatorOverdue".into(), message });
        }
    }

    fn follow_aggregator(&mut self) {
        let ready = self.current_pod(None).filter(|(_, worker)| worker.is_ready);
        let process = ready.map(|(pod, worker)| format!("{}/{}", pod.uid.as_str(), worker.restarts));
        let is_replaced =
            process.as_ref().zip(self.status.observed_aggregator.as_ref()).is_some_and(|(new, old)| new != old);
        let trainers = self.members().skip(1).filter_map(|each| self.current_pod(each));
        self.status.free_restarts = free_restarts(&self.status, trainers, is_replaced || self.lacks_aggregator());
        self.status.observed_aggregator = process.or(self.status.observed_aggregator.take());
    }

    /// One that has succeeded is not waited for, or a trainer that has missed its end would be restarted for ever.
    fn lacks_aggregator(&self) -> bool {
        let is_there = |(_, worker): (_, &Worker)| worker.is_ready || matches!(worker.state, WorkerState::Succeeded(_));
        !self.has_finished(None) && !self.current_pod(None).is_some_and(is_there)
    }

    fn has_finished(&self, member: Member) -> bool {
        self.status.finished.contains_key(&self.pod_name(member))
    }

    fn current_pod(&self, member: Member) -> Option<(&'a Arc<Pod>, &'a Worker)> {
        self.seen.pod(&self.pod_name(member)).filter(|(_, worker)| self.is_current(worker.round))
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
        let reported = round_report(pending);
        match job_round(&self.status, &reported) {
            Some(round) if round > self.status.round => {
                self.status.round = round;
                self.append("Training", "DoTraining", format!("Round {round} reaches at {}", reported.update_time));
                self.status.round_report = Some(reported);
            }
            // A trainer's last report is about the last round, however it has counted.
            None if report.state() != Some(State::Completed) => return ReportOutcome::Stale,
            _ => {}
        }
        let metrics = report.output.as_ref().and_then(|output| output.files.models().first()?.metrics.as_ref());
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
        let is_unwanted = |(pod, worker): &(&Arc<Pod>, &Worker)| match has_ended {
            true => !pod.ended,
            false => {
                !self.is_current(worker.round)
                    || worker.state == WorkerState::Rejected
                    || is_free_failure(&self.status, pod, worker)
            }
        };
        let unwanted = seen.workers().filter(is_unwanted);
        self.next.removals = unwanted.map(|(pod, _)| pod.clone()).collect();
        if has_ended {
            return;
        }
        let (job, task) = (seen.object, "aggregation");
        let port = json!({"name": "tcp-0", "protocol": "TCP", "port": PORT, "targetPort": PORT});
        let metadata = metadata(job, &service_name(&job.key), task);
        self.next.service =
            Some(json!({"metadata": metadata, "spec": {"selector": labels(job, task), "ports": [port]}}));
        let unfinished: Vec<_> = self.members().filter(|each| !self.has_finished(*each)).collect();
        let missing = unfinished.iter().filter(|each| !seen.pods.contains_key(&*self.pod_name(**each)));
        // None starts unless all can.
        let manifests: Result<Vec<_>, _> = missing.map(|each| Ok((*each, self.manifest(*each)?))).collect();
        self.status.message = manifests.as_ref().err().cloned().unwrap_or_else(|| self.describe(&unfinished));
        let unreadable = seen.related.iter().find_map(|each| Some((&each.key.name, each.status["message"].as_str()?)));
        self.status.message.extend(unreadable.map(|(name, why)| format!("; Dataset {name}: {why}")));
        // Sedna's SDK tries the aggregator for only 45 s, and a trainer would hold its node's capacity for nothing.
        let may_start_trainers = !self.lacks_aggregator();
        let due = manifests.into_iter().flatten().filter(|(member, _)| member.is_none() || may_start_trainers);
        self.next.new_pods = due.map(|(_, manifest)| manifest).collect();
    }

    fn describe(&self, unfinished: &[Member]) -> String {
        let (aggregator, trainers) = (self.pod_name(None), unfinished.iter().flatten().count());
        let why_not_running = unfinished.iter().find_map(|each| self.seen.why_not_running(&self.pod_name(*each)));
        match trainers {
            0 if self.status.aggregator_overdue => {
                self.overdue_message() + &why_not_running.map(|why| format!("; {why}")).unwrap_or_default()
            }
            0 => why_not_running.unwrap_or("its trainers have succeeded; waiting for the aggregator to end".into()),
            _ if self.lacks_aggregator() => {
                let problem =
                    self.current_pod(None).and_then(|(_, worker)| Some(format!(": {}", worker.problem.as_ref()?)));
                let unready = format!("pod {aggregator} is not ready{}", problem.unwrap_or_default());
                format!("{}; the trainers wait for it", self.seen.why_not_running(&aggregator).unwrap_or(unready))
            }
            _ => why_not_running.unwrap_or(format!("{} at work", count(trainers, "trainer"))),
        }
    }

    fn overdue_message(&self) -> String {
        let (name, timeout) = (self.pod_name(None), self.seen.settings.report_timeout.as_secs_f64());
        format!(
            "its trainers have succeeded, but pod {name} has not ended within {timeout}s; the job succeeds only when that does"
        )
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
