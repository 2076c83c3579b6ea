//! An agent with the job of `examples/edge` in a folder of its own. The tests play the hub.

use std::{io::Write, ops::Range, path::Path};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::{
    edge::{
        api::{CycleStatus, Stage, State, read_status},
        wire,
    },
    model::{Time, TimeExt},
};

struct Node {
    agent: Agent,
    root: TempDir,
    job: EdgeObject,
}

impl Node {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let state = root.path().join("state");
        let (roots, address) = (Roots::new(root.path(), &[], &state), ([127, 0, 0, 1], 0).into());
        let (hub, node, interval) = (String::new(), "n1".into(), Duration::from_secs(1));
        let agent = Agent::open(Config { hub, node, ticket: None, address, roots, state, interval }).unwrap();
        let read = |object: Value| {
            let kind = EdgeKind::named(object["kind"].as_str().unwrap()).unwrap();
            let key =
                EdgeKey { kind, namespace: "ns".into(), name: object["metadata"]["name"].as_str().unwrap().into() };
            wire::read_object(key, object.to_string().as_bytes()).unwrap()
        };
        let manifest = include_str!("../../../examples/edge/incremental.yaml");
        let mut objects: Vec<_> = serde_saphyr::from_multiple(manifest).unwrap().into_iter().map(read).collect();
        let job = objects.pop().unwrap();
        objects.into_iter().for_each(|object| agent.keep(&object.key.clone(), Some(object)).unwrap());
        let mut node = Self { agent, root, job };
        node.add_samples(0..250);
        node.enter(Stage::Train, State::Waiting, json!({}));
        node
    }

    fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    fn append(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        let mut file = fs::File::options().append(true).create(true).open(self.path(path)).unwrap();
        file.write_all(text.as_bytes()).unwrap();
    }

    fn add_samples(&self, numbers: Range<u32>) {
        self.append("srv/edge/data/points.txt", &samples(numbers));
    }

    fn trained_on(&self, round: u32) -> String {
        fs::read_to_string(self.path(&format!("srv/edge/output/data/train/{round}/data.txt"))).unwrap()
    }

    fn enter(&mut self, stage: Stage, state: State, data: Value) {
        let mut status: CycleStatus = read_status(&self.job);
        status.append(stage, state, Time::UNIX_EPOCH).data = data.to_string();
        self.job.status = json!(status);
    }

    /// Gives it the job. Returns what it reports, or what it waits for.
    async fn turn(&self) -> Result<Report, String> {
        let Self { agent, job, .. } = self;
        agent.keep(&job.key, Some(job.clone())).unwrap();
        agent.reconcile(&agent.held(&job.key.beside(EdgeKind::Dataset, "points")).unwrap()).await;
        let (note, _) = node_tasks::run_due(agent, job).await;
        note.map_or(Ok(()), |note| Err(note.message.unwrap()))?;
        let (id, _, report) = agent.database.report_after(0).unwrap().unwrap();
        agent.database.acknowledge(id).unwrap();
        Ok(report)
    }

    /// Up to Eval/Waiting, with the model that is returned.
    async fn train(&mut self) -> PathBuf {
        let ready = self.turn().await.unwrap();
        let url = format!("{}/m.json", ready.input.as_ref().unwrap().output_dir);
        self.append(&url[1..], "trained");
        self.enter(Stage::Train, State::Ready, json!(ready.data()));
        self.enter(Stage::Train, State::Completed, json!({"output": {"models": [{"format": "json", "url": url}]}}));
        self.enter(Stage::Eval, State::Waiting, json!({}));
        self.path(&url[1..])
    }
}

fn samples(numbers: Range<u32>) -> String {
    numbers.map(|number| format!("{number} 1\n")).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_keeps_its_place_while_it_is_away_and_a_new_one_of_its_name_begins_again() {
    let mut node = Node::new();
    node.train().await;
    node.agent.keep(&node.job.key, None).unwrap();
    node.enter(Stage::Train, State::Waiting, json!({}));
    assert!(node.turn().await.unwrap_err().starts_with("has 0 of 200 samples"));
    (node.job.uid, node.job.status) = ("another".into(), Value::Null);
    node.enter(Stage::Train, State::Waiting, json!({}));
    assert_eq!((node.turn().await.unwrap().round, node.trained_on(1)), (Some(1), samples(0..200)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_status_from_a_backup_neither_stalls_a_job_nor_reuses_a_round_or_a_sample() {
    let mut node = Node::new();
    let at_start = node.job.status.clone();
    node.train().await;
    let at_evaluation = node.job.status.clone();
    node.turn().await.unwrap();
    node.job.status = at_start;
    node.add_samples(250..500);
    assert_eq!(node.turn().await.unwrap().round, Some(2));
    assert_eq!([1, 2].map(|round| node.trained_on(round)), [samples(0..200), samples(250..450)]);
    node.job.status = at_evaluation;
    let report = node.turn().await.unwrap();
    assert_eq!((report.stage(), report.round), (Some(Stage::Eval), Some(1)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_report_whose_effect_does_not_show_is_posted_again_unchanged() {
    let node = Node::new();
    let first = node.turn().await.unwrap();
    node.add_samples(250..500);
    // As after a restart, or half a minute.
    node.agent.last_attempts.lock().clear();
    assert_eq!((node.turn().await.unwrap(), node.trained_on(1)), (first, samples(0..200)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_waits_with_its_samples_while_an_older_one_has_its_output_dir() {
    let mut node = Node::new();
    let older = EdgeObject { key: node.job.key.beside(EdgeKind::Lifelong, "older"), ..node.job.clone() };
    node.agent.keep(&older.key, Some(EdgeObject { uid: "older".into(), ..older.clone() })).unwrap();
    node.job.created = older.created.plus(Duration::from_secs(1));
    fs::create_dir(node.path("srv/edge/output")).unwrap();
    std::os::unix::fs::symlink("output", node.path("srv/edge/link")).unwrap();
    for same in ["/srv/edge/output/", "/srv/edge/link", "/srv/edge/link/data"] {
        node.job.spec["outputDir"] = same.into();
        assert!(node.turn().await.unwrap_err().starts_with("ns/lifelonglearningjob/older has the outputDir"));
    }
    node.agent.keep(&older.key, None).unwrap();
    let key = EdgeKey { namespace: "private".into(), ..older.key.clone() };
    node.agent.keep(&key.clone(), Some(EdgeObject { key, uid: "foreign".into(), ..older })).unwrap();
    assert!(node.turn().await.unwrap_err().starts_with("a job in another namespace has the outputDir"));
    node.job.spec["outputDir"] = "/srv/edge/output/own".into();
    node.turn().await.unwrap();
    assert_eq!(fs::read_to_string(node.path("srv/edge/output/own/data/train/1/data.txt")).unwrap(), samples(0..200));
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_job_that_needs_a_list_objects_to_a_dataset_of_another_format() {
    let node = Node::new();
    let key = node.job.key.beside(EdgeKind::Dataset, "points");
    let mut dataset = (*node.agent.held(&key).unwrap()).clone();
    dataset.spec["format"] = "dir".into();
    node.agent.keep(&key, Some(dataset)).unwrap();
    assert_eq!(node.turn().await.unwrap_err(), "Dataset points: spec.format: it is neither txt nor csv");
    assert_eq!(node.agent.notes.lock()[&key].message, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_list_that_cannot_be_written_stays_in_view_and_loses_no_sample() {
    let mut node = Node::new();
    node.job.spec["trainSpec"]["trigger"]["checkPeriodSeconds"] = 3600.into();
    node.append("srv/edge/output/data/train/1", "a file in the folder's place");
    let first = node.turn().await.unwrap_err();
    assert!(first.contains("data/train/1") && node.turn().await == Err(first.clone()), "{first}");
    fs::remove_file(node.path("srv/edge/output/data/train/1")).unwrap();
    assert_eq!((node.turn().await.unwrap().round, node.trained_on(1)), (Some(1), samples(0..200)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_promotion_replaces_the_served_model_and_the_baseline_but_not_through_a_workers_link() {
    for (is_link, state, content) in [(false, State::Ready, "trained"), (true, State::Failed, "old")] {
        let mut node = Node::new();
        node.job.spec["deploySpec"]["model"]["hotUpdateEnabled"] = false.into();
        node.job.spec["evalSpec"]["initialEvalModel"] = json!({"name": "initial"});
        let (model, files) =
            (node.train().await, ["served", "initial"].map(|name| format!("srv/edge/models/{name}.json")));
        files.iter().for_each(|file| node.append(file, "old"));
        if is_link {
            fs::remove_file(&model).unwrap();
            std::os::unix::fs::symlink(node.path("srv/edge/data/points.txt"), &model).unwrap();
        }
        let scores = [0.9, 0.5].map(|accuracy| json!({"metrics": {"accuracy": accuracy}}));
        node.enter(Stage::Eval, State::Completed, json!({"output": {"models": scores}}));
        node.enter(Stage::Deploy, State::Waiting, json!({}));
        assert_eq!(node.turn().await.unwrap().state(), Some(state));
        assert_eq!(files.map(|file| fs::read_to_string(node.path(&file)).unwrap()), [content; 2]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_that_goes_takes_its_own_hot_update_files_and_none_that_an_annotation_names() {
    let mut node = Node::new();
    let (own, named) =
        (format!("{}/model_config.json", &hot_update_folder(&node.job.key)[1..]), "srv/model_config.json");
    [&*own, named].iter().for_each(|file| node.append(file, "{}"));
    node.job.annotations.insert("sedna.io/model-hot-update-config".into(), format!("/{named}"));
    node.turn().await.unwrap();
    let scratch = node.agent.scratch(&node.job.key);
    let left = || [&node.path(&own), &node.path(named), &scratch].map(|path| Path::exists(path));
    assert_eq!(left(), [true; 3]);
    node.agent.keep(&node.job.key, None).unwrap();
    node.agent.clean_up(&node.job.key);
    assert_eq!(left(), [false, true, false]);
}
