//! A daemon with `--edge` under the chart's role for that, and agents that reach it through relays of the test's own.

use std::{
    fs,
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    path::PathBuf,
    sync::{Arc, Mutex, Once},
};

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{chart::render, harness::*};

pub const INCREMENTAL: &str = include_str!("../../../examples/edge/incremental.yaml");
pub const LIFELONG: &str = include_str!("../../../examples/edge/lifelong.yaml");
pub const FEDERATED: &str = include_str!("../../../examples/edge/federated.yaml");
const ACCOUNT: &str = "bellows-edge";

pub struct Site {
    /// First, so that a failed test prints their logs before the cluster's folder goes.
    pub agents: Vec<Agent>,
    pub stage: Stage,
    /// What every node has at `/`.
    pub root: PathBuf,
    hub: Arc<Mutex<String>>,
    flags: Vec<String>,
}

pub struct Agent {
    pub process: Daemon,
    arguments: Vec<String>,
    relay: Arc<Mutex<Relay>>,
}

#[derive(Default)]
struct Relay {
    connections: Vec<TcpStream>,
    downstream: Vec<u8>,
    is_down: bool,
}

/// The rules of the Lease's namespace hold everywhere, and for any name, since each test has a namespace of its own.
fn grant(cluster: &Cluster) {
    let objects = render("edge.enabled=true,crdOwner=daemon,userRoles=false").unwrap();
    let rules = objects.iter().flat_map(|object| object["rules"].as_array().cloned().unwrap_or_default());
    let rules: Value = rules.map(|rule| rule.with("resourceNames", Value::Null)).collect();
    cluster.post(
        "/apis/rbac.authorization.k8s.io/v1/clusterroles",
        &json!({"metadata": {"name": ACCOUNT}, "rules": rules}),
    );
    cluster.kubectl(&["create", "clusterrolebinding", ACCOUNT, "--clusterrole", ACCOUNT, "--user", ACCOUNT]).unwrap();
    cluster.write_kubeconfig("edge.kubeconfig", ACCOUNT);
    eventually("the role", || cluster.allows(ACCOUNT, "default", "get", "secrets").then_some(()));
}

impl Site {
    pub fn new(nodes: usize, flags: &[&str]) -> Self {
        static GRANTED: Once = Once::new();
        let stage = Stage::new(nodes, &[]);
        GRANTED.call_once(|| grant(&stage.cluster));
        Self::on(stage, flags)
    }

    pub fn with_object_store(nodes: usize, flags: &[&str]) -> Self {
        let stage = Stage::alone(&["--object-store", "--no-garbage-collector"], &[]);
        (1..=nodes).for_each(|number| stage.add_node(number));
        grant(&stage.cluster);
        Self::on(stage, flags)
    }

    /// A cluster of its own, which has these objects before its first daemon starts.
    pub fn restored(objects: &[Value], flags: &[&str]) -> Self {
        let stage = Stage::without_daemon(&["--no-garbage-collector"]);
        grant(&stage.cluster);
        stage.cluster.restore(objects);
        Self::on(stage, flags)
    }

    fn on(stage: Stage, flags: &[&str]) -> Self {
        let (root, namespace) = (stage.cluster.path(&format!("{}-root", stage.namespace)), &*stage.namespace);
        let kubeconfig = stage.cluster.path("edge.kubeconfig").display().to_string();
        let usual = [
            "run",
            "--edge",
            "--edge-address=127.0.0.1:0",
            "--kubeconfig",
            &kubeconfig,
            "--namespace",
            namespace,
            "--lease-namespace",
            namespace,
        ];
        let flags = [&usual, flags].concat().into_iter().map(Into::into).collect();
        let mut site = Self { stage, agents: Vec::new(), root, hub: Arc::default(), flags };
        ["initial", "served", "shared"]
            .iter()
            .for_each(|model| site.append(&format!("/srv/edge/models/{model}.json"), "[0, 0, 0]"));
        site.start_daemon();
        site.flags.push("--install-crds=false".into());
        site
    }

    pub fn start_daemon(&mut self) {
        self.stage.daemon = None;
        let daemon = self.stage.daemon.insert(spawn(&self.stage.cluster, &self.flags, "hub at "));
        let address = |log: String| Some(log.split_once("hub at ")?.1.split('/').nth(2)?.into());
        *self.hub.lock().unwrap() = eventually("the hub's address", || address(daemon.log()));
    }

    pub fn hub(&self) -> String {
        self.hub.lock().unwrap().clone()
    }

    /// For the next node.
    pub fn add_agent(&mut self, flags: &[&str]) {
        let (listener, relay) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Relay>>::default());
        let (node, root) = (self.stage.node(self.agents.len() + 1), self.root.display());
        let line = format!(
            "agent --hub={} --node={node} --root={root} --state={root}/{node} --bind-port=0 --interval=1s",
            listener.local_addr().unwrap()
        );
        let arguments: Vec<String> = line.split(' ').chain(flags.iter().copied()).map(Into::into).collect();
        let (hub, shared) = (self.hub.clone(), relay.clone());
        std::thread::spawn(move || listener.incoming().flatten().for_each(|agent| _ = pass_on(agent, &hub, &shared)));
        self.agents.push(Agent { process: spawn(&self.stage.cluster, &arguments, "ready"), arguments, relay });
    }

    pub fn restart_agent(&mut self, at: usize) {
        self.agents[at].process.kill();
        self.agents[at].process = spawn(&self.stage.cluster, &self.agents[at].arguments, "ready");
    }

    pub fn file(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches("/home/data").trim_start_matches('/'))
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.file(path)).unwrap_or_default()
    }

    pub fn append(&self, path: &str, text: &str) {
        fs::create_dir_all(self.file(path).parent().unwrap()).unwrap();
        fs::File::options()
            .append(true)
            .create(true)
            .open(self.file(path))
            .unwrap()
            .write_all(text.as_bytes())
            .unwrap();
    }

    /// Each `n1` in turn becomes the node of that number.
    pub fn apply(&self, manifest: &str, nodes: &[usize]) {
        let named = |text: String, node: &usize| {
            text.replacen("nodeName: n1", &format!("nodeName: {}", self.stage.node(*node)), 1)
        };
        self.stage.apply(nodes.iter().fold(manifest.into(), named));
    }

    pub fn sedna(&self) -> Sedna<'_> {
        Sedna(&self.stage)
    }

    /// Reports to the agent on the pod's node, as its worker would.
    #[track_caller]
    pub fn report(&self, pod: &Value, mut body: Value) {
        let agent = &self.agents[node_of(pod).rsplit('n').next().unwrap().parse::<usize>().unwrap() - 1];
        let (worker, owner) = (variable(pod, "WORKER_NAME"), &pod["metadata"]["ownerReferences"][0]);
        (body["name"], body["namespace"], body["ownerName"]) =
            (worker.into(), variable(pod, "NAMESPACE").into(), owner["name"].clone());
        body["ownerKind"] = text(&owner["kind"]).to_lowercase().replace("federatedlearningjob", "default").into();
        assert_eq!(agent.post(worker, &body.to_string()), (200, r#"{"Status":200,"Message":"OK"}"#.into()));
    }
}

fn spawn(cluster: &Cluster, arguments: &[String], line: &str) -> Daemon {
    let mut process = Daemon::spawn_with(cluster, &arguments.iter().map(String::as_str).collect::<Vec<_>>());
    process.wait_for_line(line);
    process
}

fn pass_on(agent: TcpStream, hub: &Mutex<String>, relay: &Arc<Mutex<Relay>>) -> std::io::Result<()> {
    let mut state = relay.lock().unwrap();
    if state.is_down {
        return Ok(());
    }
    let hub = TcpStream::connect(hub.lock().unwrap().clone())?;
    state.connections.push(agent.try_clone()?);
    for (mut from, mut to, record) in [(agent.try_clone()?, hub.try_clone()?, None), (hub, agent, Some(relay.clone()))]
    {
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = from.read(&mut bytes) {
                record.iter().for_each(|relay| relay.lock().unwrap().downstream.extend(&bytes[..length]));
                let _ = to.write_all(&bytes[..length]);
            }
            to.shutdown(Shutdown::Both)
        });
    }
    Ok(())
}

impl Agent {
    /// Breaks its connection, and perhaps every later one.
    pub fn cut(&self, stays_down: bool) {
        let mut relay = self.relay.lock().unwrap();
        relay.is_down = stays_down;
        relay.connections.drain(..).for_each(|connection| _ = connection.shutdown(Shutdown::Both));
    }

    /// Every object that an open hub has ever sent it.
    pub fn received(&self) -> Vec<Value> {
        let all = String::from_utf8_lossy(&self.relay.lock().unwrap().downstream).into_owned();
        let contents =
            all.split("\"content\":\"").skip(1).filter_map(|rest| BASE64_STANDARD.decode(rest.split('"').next()?).ok());
        contents.filter_map(|bytes| serde_json::from_slice(&bytes).ok()).collect()
    }

    pub fn post(&self, worker: &str, body: &str) -> (u16, String) {
        let (mut stream, mut answer) = (TcpStream::connect(self.process.address_of("API")).unwrap(), Vec::new());
        // A refusal may come before all is written.
        let _ = write!(
            stream,
            "POST /sedna/workers/{worker}/info HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        let _ = stream.read_to_end(&mut answer);
        let answer = String::from_utf8(answer).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
    }
}

/// Sedna's objects in a test's namespace, named as in `il/points`.
#[derive(Clone, Copy)]
pub struct Sedna<'a>(pub &'a Stage);

impl Sedna<'_> {
    fn kind(object: &str) -> (&str, &str) {
        match object.split_once('/').unwrap() {
            ("il", name) => ("incrementallearningjob", name),
            ("ll", name) => ("lifelonglearningjob", name),
            ("fl", name) => ("federatedlearningjob", name),
            other => other,
        }
    }

    pub fn path(self, object: &str) -> String {
        let (kind, name) = Self::kind(object);
        format!("/apis/sedna.io/v1alpha1/namespaces/{}/{kind}s/{name}", self.0.namespace)
    }

    pub fn status(self, object: &str) -> Value {
        self.0.cluster.get(&self.path(object)).unwrap()["status"].take()
    }

    #[track_caller]
    pub fn shows(self, object: &str, words: &str) -> Value {
        eventually(&format!("{object} to show {words}"), || {
            Some(self.status(object)).filter(|status| status.to_string().contains(words))
        })
    }

    #[track_caller]
    pub fn reaches(self, job: &str, round: u64, state: &str) -> Value {
        let is_there =
            |status: &Value| status["round"] == round && states(status).last().is_some_and(|last| last == state);
        eventually(&format!("{job} to reach {state} in round {round}"), || Some(self.status(job)).filter(is_there))
    }

    pub fn pods(self, job: &str, task: &str) -> Vec<Value> {
        let (kind, name) = Self::kind(job);
        self.0.cluster.list(
            &self.0.path(&format!(
                "pods?labelSelector={kind}.sedna.io/name%3D{name},{kind}.sedna.io/worker-type%3D{task}"
            )),
        )
    }

    #[track_caller]
    pub fn running(self, job: &str, task: &str) -> Value {
        eventually(task, || self.pods(job, task).into_iter().find(is_running))
    }
}

pub fn states(status: &Value) -> Vec<String> {
    let conditions = status["conditions"].as_array().into_iter().flatten();
    conditions.map(|each| format!("{}/{}", text(&each["stage"]), text(&each["type"]))).collect()
}

pub fn scores(candidate: f64) -> Value {
    json!({"kind": "eval", "status": "completed", "results": [{"metrics": {"accuracy": candidate}}, {"metrics": {"accuracy": [0.5]}}]})
}

pub fn numbered(samples: std::ops::Range<u64>) -> String {
    samples.map(|number| format!("{number}.jpg 1\n")).collect()
}

/// The label says whether x + y is above 0. Only `spread` lets y vary, and the first `wrong` have the other label.
pub fn points(seed: u64, spread: f64, wrong: usize) -> String {
    let mut dice = fastrand::Rng::with_seed(seed);
    let point = |number| {
        let (x, y) = (dice.f64() - 0.5, (dice.f64() - 0.5) * spread);
        format!("{x:.3} {y:.3} {}\n", u8::from((x + y > 0.0) != (number < wrong)))
    };
    (0..250).map(point).collect()
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "--- the edge jobs\n{:?}",
                self.stage.cluster.kubectl(&["get", "il,ll,fl,datasets", "-o", "wide", "-n", &self.stage.namespace])
            );
        }
    }
}
