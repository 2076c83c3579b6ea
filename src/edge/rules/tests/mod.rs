//! A job of `examples/edge` with a make-believe cluster and nodes. The sequel to each step is as the daemon's.

mod buckets;
mod cycles;
mod federated;
mod pods;

use super::*;
use crate::{
    api::without_nulls,
    edge::{api::*, wire},
};

const INCREMENTAL: &str = include_str!("../../../../examples/edge/incremental.yaml");
const LIFELONG: &str = include_str!("../../../../examples/edge/lifelong.yaml");
const FEDERATED: &str = include_str!("../../../../examples/edge/federated.yaml");

struct Sim {
    now: Time,
    settings: EdgeSettings,
    job: EdgeObject,
    related: Vec<Arc<EdgeObject>>,
    credentials: BTreeMap<String, Result<Credential, String>>,
    /// Other jobs in its bucket, with their credentials.
    neighbours: Vec<(Arc<EdgeObject>, Credential)>,
    pods: Vec<Arc<Pod>>,
    events: Vec<Event>,
    /// Every pod ever made.
    made: Vec<Value>,
    connected: Option<Time>,
    metrics: Option<Value>,
    service: Option<Value>,
}

impl Sim {
    /// `edits` replace text in the manifest.
    fn new(manifest: &str, edits: &[(&str, &str)]) -> Self {
        let edit = |text: String, (old, new): &(&str, &str)| {
            assert!(text.contains(old), "{old}");
            text.replacen(old, new, 1)
        };
        let written: Vec<Value> = serde_saphyr::from_multiple(&edits.iter().fold(manifest.into(), edit)).unwrap();
        let read = |object: &Value| {
            let kind = EdgeKind::named(object["kind"].as_str().unwrap()).unwrap();
            let key =
                EdgeKey { kind, namespace: "ns".into(), name: object["metadata"]["name"].as_str().unwrap().into() };
            EdgeObject {
                generation: 1,
                uid: "uid".into(),
                ..wire::read_object(key, object.to_string().as_bytes()).unwrap()
            }
        };
        let credential = |name: &str| {
            let facts = json!({"s3-endpoint": name, "s3-usehttps": "0", "ACCESS_KEY_ID": "id", "SECRET_ACCESS_KEY": "hunter2", "OTHER": "private"});
            let facts = serde_json::from_value(facts).unwrap();
            (name.into(), Credential::read(&facts, &facts))
        };
        let bare = ("bare".into(), Credential::read(&BTreeMap::new(), &BTreeMap::new()));
        let settings = EdgeSettings {
            agent_url: "http://agent".into(),
            knowledge_base_url: "http://kb".into(),
            initializer_image: "initializer".into(),
            literal_credentials: false,
            report_timeout: Duration::from_secs(30),
            restart_limit: 2,
        };
        let mut related: Vec<_> = written.iter().map(read).map(Arc::new).collect();
        let (neighbours, pods, events, made, metrics, service) = Default::default();
        let (now, job) = (Time::UNIX_EPOCH, (*related.pop().unwrap()).clone());
        let credentials = [credential("data"), credential("out"), bare].into();
        let mut sim = Self {
            now,
            settings,
            job,
            related,
            credentials,
            neighbours,
            pods,
            events,
            made,
            connected: Some(now),
            metrics,
            service,
        };
        sim.wait(0);
        sim
    }

    fn look<T>(&self, pending_reports: &[PendingReport], decide: impl FnOnce(EdgeSnapshot) -> T) -> T {
        let Self { settings, job, related, credentials, pods, connected, .. } = self;
        let older = older_with_output_dir(job, self.neighbours.iter().map(|(job, _)| job.clone()).collect());
        let older_jobs: Vec<_> = self.neighbours.iter().filter(|(job, _)| older.contains(job)).cloned().collect();
        decide(EdgeSnapshot {
            now: self.now,
            settings,
            object: job,
            related,
            credentials,
            older_jobs: &older_jobs,
            pods: &pods.iter().map(|pod| (&*pod.name, pod)).collect(),
            pending_reports,
            connected: &|_| *connected,
            refusal: None,
        })
    }

    fn pass(&mut self, pending_reports: &[PendingReport]) -> Vec<ReportOutcome> {
        let next = self.look(pending_reports, reconcile);
        self.job.status = without_nulls(next.status);
        self.job.annotations.extend(next.annotations);
        self.events.extend(next.events);
        self.pods.retain(|pod| !next.removals.contains(pod));
        (self.metrics, self.service) = (next.metrics.map(|(_, status)| status).or(self.metrics.take()), next.service);
        for manifest in next.new_pods {
            let (metadata, job) = (&manifest["metadata"], self.job.key.clone());
            let round = metadata["labels"]["bellows.dev/round"].as_str().unwrap().parse().unwrap();
            let worker = Worker {
                job,
                job_uid: "uid".into(),
                round,
                task: String::new(),
                container: String::new(),
                state: WorkerState::Pending,
                is_ready: false,
                restarts: 0,
                problem: None,
            };
            let (name, node) =
                (metadata["name"].as_str().unwrap().into(), manifest["spec"]["nodeName"].as_str().map(Into::into));
            let uid = self.made.len().to_string().as_str().into();
            self.pods.push(
                Pod { name, uid, node, created: self.now, details: Some(Arc::new(worker)), ..Pod::default() }.into(),
            );
            self.made.push(manifest);
        }
        next.outcomes
    }

    fn wait(&mut self, seconds: u64) {
        self.now = self.now.plus(Duration::from_secs(seconds));
        (0..3).for_each(|_| _ = self.pass(&[]));
    }

    fn say(&mut self, node: &str, report: Value) -> ReportOutcome {
        self.say_numbered(node, report, None)
    }

    fn say_numbered(&mut self, node: &str, report: Value, id: Option<u64>) -> ReportOutcome {
        let report = serde_json::from_value(report).unwrap();
        let pending = PendingReport { node: node.into(), report, id, received: self.now };
        let outcome = self.pass(&[pending]).remove(0);
        self.wait(0);
        outcome
    }

    /// Changes the newest pod of this type.
    fn change(&mut self, task: &str, change: impl FnOnce(&mut Pod, &mut Worker)) {
        let pod = Arc::make_mut(self.pods.iter_mut().rfind(|pod| pod.name.contains(&format!("-{task}-"))).unwrap());
        let mut worker = pod.details::<Worker>().unwrap().clone();
        change(pod, &mut worker);
        pod.ended = !matches!(worker.state, WorkerState::Pending | WorkerState::Running);
        pod.details = Some(Arc::new(worker));
        self.wait(0);
    }

    fn set(&mut self, task: &str, state: WorkerState) {
        self.change(task, |_, worker| (worker.state, worker.is_ready) = (state, state == WorkerState::Running));
    }

    fn made(&self, task: &str) -> Vec<&Value> {
        self.made
            .iter()
            .filter(|pod| pod["metadata"]["labels"][self.job.key.kind.label("worker-type")] == task)
            .collect()
    }

    fn status(&self) -> CycleStatus {
        read_status(&self.job)
    }

    fn state(&self) -> String {
        summary(&self.job).state
    }

    fn out(&self) -> String {
        self.job.spec["outputDir"].as_str().unwrap().into()
    }

    fn model(&self, round: u32) -> Value {
        json!({"format": "json", "url": format!("{}/train/{round}/m.json", self.out())})
    }

    fn ready(&self, stage: &str, round: u32) -> Value {
        let folder = format!("{}/{}/{round}", self.out(), stage.to_lowercase());
        let known = self
            .related
            .iter()
            .filter(|each| each.key.kind == EdgeKind::Model)
            .map(|each| json!({"url": each.spec["url"]}));
        let models: Vec<_> = if stage == "Train" {
            known.take(1).collect()
        } else {
            [self.model(round)].into_iter().chain(known.skip(1)).collect()
        };
        let list = format!("{}/data/{}/{round}/data.txt", self.out(), stage.to_lowercase());
        let input = if stage == "Deploy" {
            json!({"models": models})
        } else {
            json!({"models": models, "dataURL": list, "outputDir": folder})
        };
        json!({"phase": stage, "status": "Ready", "input": input, "output": null})
    }

    fn completed(&self, stage: &str, round: u32) -> Value {
        json!({"phase": stage, "status": "completed", "output": {"models": [self.model(round)], "ownerInfo": null}})
    }

    #[track_caller]
    fn takes(&mut self, node: &str, report: Value) {
        assert_eq!(self.say(node, report), ReportOutcome::Taken, "{}", self.job.status);
    }

    /// Up to Deploy/Waiting, all on one node.
    #[track_caller]
    fn train_and_evaluate(&mut self, round: u32) {
        for (stage, task) in [("Train", "train"), ("Eval", "eval")] {
            self.takes("n1", self.ready(stage, round));
            self.set(task, WorkerState::Running);
            self.takes("n1", self.completed(task, round));
            self.set(task, WorkerState::Succeeded(self.now));
        }
    }
}

fn variables(container: &Value) -> BTreeMap<&str, &str> {
    let all = container["env"].as_array().unwrap().iter();
    all.map(|each| (each["name"].as_str().unwrap(), each["value"].as_str().unwrap_or("from a Secret"))).collect()
}

#[track_caller]
fn assert_has(pod: &Value, expected: &str) {
    let found = variables(&pod["spec"]["containers"][0]);
    for (name, value) in expected.split_whitespace().map(|pair| pair.split_once('=').unwrap()) {
        assert_eq!(found.get(name).copied().unwrap_or("unset"), value, "{name}");
    }
}
