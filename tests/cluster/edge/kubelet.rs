//! Runs the workers of `examples/edge/federated.py` for the hollow pods of `fl/sites`, and restarts those that fail.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    net::{Shutdown, TcpListener, TcpStream},
    path::PathBuf,
    process::{Child, Command},
    sync::{Arc, Mutex},
    thread,
};

use super::site::*;
use crate::harness::*;

pub const JOB: &str = "fl/sites";
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/edge/federated.py");

pub struct Kubelet<'a> {
    site: &'a Site,
    /// By the pod's UID.
    processes: BTreeMap<String, Process>,
    service_port: u16,
    /// The aggregator's port, once it listens.
    endpoint: Arc<Mutex<Option<u16>>>,
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

impl<'a> Kubelet<'a> {
    /// The job's Service drops the connection with this number. A trainer makes one to join, and one in each round.
    pub fn new(site: &'a Site, dropped: Option<usize>) -> Self {
        let (service, endpoint) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Option<u16>>>::default());
        let (service_port, shared) = (service.local_addr().unwrap().port(), endpoint.clone());
        thread::spawn(move || {
            for (trainer, _) in service.incoming().flatten().zip(1..).filter(|(_, number)| Some(*number) != dropped) {
                shared.lock().unwrap().iter().for_each(|port| _ = forward(&trainer, *port));
            }
        });
        Self { site, processes: BTreeMap::new(), service_port, endpoint }
    }

    /// Runs the pods of these types until the job's status has these words.
    #[track_caller]
    pub fn run_until(&mut self, tasks: &[&str], words: &str) -> Value {
        eventually(&format!("{JOB} to show {words}"), || {
            tasks.iter().for_each(|task| self.sync(task));
            let status = self.site.sedna().status(JOB);
            assert_ne!(status["phase"], "Failed", "{status}");
            status.to_string().contains(words).then_some(status)
        })
    }

    pub fn sync(&mut self, task: &str) {
        for pod in self.site.sedna().pods(JOB, task).iter().filter(|pod| is_running(pod)) {
            match self.processes.get_mut(&uid(pod)).map(|process| process.0.try_wait().unwrap()) {
                None => self.start(pod),
                Some(None) => {}
                Some(Some(exit)) if exit.success() => self.site.stage.exit(pod, 0, ""),
                Some(Some(_)) => {
                    let mut status = pod["status"]["containerStatuses"][0].clone();
                    status["restartCount"] = (restarts(pod) + 1).into();
                    self.site.stage.set_pod_status(pod, json!({"containerStatuses": [status]}));
                    self.start(pod);
                }
            }
        }
    }

    /// Of its latest process.
    pub fn log(&self, pod: &Value) -> String {
        fs::read_to_string(self.log_file(pod)).unwrap()
    }

    fn log_file(&self, pod: &Value) -> PathBuf {
        self.site.file(&format!("{}.log", uid(pod)))
    }

    fn start(&mut self, pod: &Value) {
        let (container, root) = (&pod["spec"]["containers"][0], self.site.root.to_str().unwrap());
        let variables = container["env"].as_array().unwrap().iter();
        let (role, log) = (text(&container["command"][2]), File::create(self.log_file(pod)).unwrap());
        let child = Command::new("python3")
            .args(["-B", SCRIPT, role])
            .envs(variables.map(|each| (text(&each["name"]), text(&each["value"]).replace("/home/data", root))))
            .envs([("TIME_SCALE", "0.01"), ("AGG_BIND_IP", "127.0.0.1"), ("AGG_BIND_PORT", "0")])
            .envs([("AGG_IP", "127.0.0.1"), ("AGG_PORT", &self.service_port.to_string())])
            .env("LC_SERVER", format!("http://{}", self.site.agents[0].process.address_of("API")))
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn();
        self.processes.insert(uid(pod), Process(child.unwrap()));
        if role == "aggregate" {
            let port = || self.log(pod).split_once("listening on port ")?.1.split_once('\n')?.0.parse().ok();
            *self.endpoint.lock().unwrap() = Some(eventually("the aggregator to listen", port));
        }
    }
}

pub fn restarts(pod: &Value) -> u64 {
    pod["status"]["containerStatuses"][0]["restartCount"].as_u64().unwrap_or(0)
}

fn forward(trainer: &TcpStream, port: u16) -> io::Result<()> {
    let aggregator = TcpStream::connect(("127.0.0.1", port))?;
    for (mut from, mut to) in [(trainer.try_clone()?, aggregator.try_clone()?), (aggregator, trainer.try_clone()?)] {
        thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write)));
    }
    Ok(())
}
