//! A real node with 4 made-up GPUs, and a folder that its pods share with the test.

use std::path::PathBuf;

use super::*;

/// Trainers that share two cores are no faster for being more, and would be shrunk if their speed were read.
pub const UNMEASURED: &str = "--progress-interval=0s";

/// Fetches a group of `scripts/tools`.
pub fn fetch_tools(group: &str) {
    let tools = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/tools");
    assert!(std::process::Command::new(tools).arg(group).status().unwrap().success());
}

pub struct Training {
    pub stage: Stage,
    pub folder: PathBuf,
}

impl Training {
    pub fn new(flags: &[&str]) -> Self {
        let stage = Stage::alone(&["--kubelet"], flags);
        Self { folder: text(&stage.cluster.info["shared"]).into(), stage }
    }

    /// The daemon knows its own image, so trainers get a supervisor.
    pub fn supervised(flags: &[&str]) -> Self {
        let options = ["--kubelet", "--daemon-image", env!("CARGO_BIN_EXE_bellows")];
        let mut stage = Stage::alone(&options, flags);
        stage.add_flags([format!("--transfer-image={}", text(&stage.cluster.info["daemon_image"]))]);
        Self { folder: text(&stage.cluster.info["shared"]).into(), stage }
    }

    /// As [`Self::supervised`], on a node that has the images of [`Self::mpi_image`].
    pub fn with_mpi(flags: &[&str]) -> Self {
        fetch_tools("mpi");
        Self::supervised(flags)
    }

    /// An image with `mpirun`, `python` and mpi4py, and no SSH. `mpi` is `openmpi-4`, `openmpi-5` or `mpich`.
    pub fn mpi_image(&self, mpi: &str) -> &str {
        self.stage.cluster.info["mpi_images"][mpi].as_str().unwrap()
    }

    pub fn log(&self, pod: &str) -> String {
        self.stage.cluster.kubectl(&["logs", pod, "-c", "main"]).unwrap()
    }

    /// A job that runs `command` with the shared folder at `/shared`.
    pub fn job(&self, name: &str, runtime: &str, min: u32, max: u32, command: &[&str]) -> Value {
        job(name, runtime, min, max)
            .with_pod("containers/0/image", self.stage.cluster.info["image"].clone())
            .with_pod("containers/0/command", command)
            .with_pod("containers/0/volumeMounts", json!([{"name": "shared", "mountPath": "/shared"}]))
            .with_pod("volumes", json!([{"name": "shared", "hostPath": {"path": self.folder}}]))
    }

    /// Gives the job the Python packages of a group of `scripts/tools`.
    pub fn with_packages(&self, job: Value, group: &str) -> Value {
        fetch_tools(group);
        let volume = |name: &str| json!({"name": name, "hostPath": {"path": self.stage.cluster.info[name]}});
        let mounts = json!([{"name": "shared", "mountPath": "/shared"}, {"name": group, "mountPath": "/packages"}]);
        let variables = [("PYTHONPATH", "/packages"), ("LD_LIBRARY_PATH", "/opt/conda/lib"), ("HF_HUB_OFFLINE", "1")];
        job.with_pod("volumes", json!([volume("shared"), volume(group)]))
            .with_pod("containers/0/volumeMounts", mounts)
            .with_pod("containers/0/env", variables.map(|(name, value)| json!({"name": name, "value": value})))
    }

    pub fn write(&self, file: &str, content: &str) {
        std::fs::write(self.folder.join(file), content).unwrap();
    }

    pub fn lines(&self, file: &str) -> Vec<String> {
        std::fs::read_to_string(self.folder.join(file)).unwrap_or_default().lines().map(Into::into).collect()
    }

    pub fn occupy(&self, name: &str, gpus: u32) {
        let idler = self.job(name, "Independent", 1, 1, &["sleep", "999"]).with_gpus(gpus);
        self.stage.start(idler.with_pod("terminationGracePeriodSeconds", 1), 1);
    }

    pub fn assert_it_learnt_and_lost_no_step(&self) {
        let (mut checkpoint, mut losses) = (0, Vec::new());
        for line in self.lines("train.log") {
            match line.split([' ', '/']).collect::<Vec<_>>()[..] {
                ["checkpoint", "step", step] => checkpoint = step.parse().unwrap(),
                ["start", "step", step, ..] => assert_eq!(step.parse::<usize>().unwrap(), checkpoint),
                ["step", step, _, "loss", loss, ..] => {
                    losses.push(loss.parse::<f64>().unwrap());
                    assert_eq!(step.parse::<usize>().unwrap(), losses.len(), "trainers had no time to save");
                }
                _ => {}
            }
        }
        let mean = |losses: &[f64]| losses.iter().sum::<f64>() / losses.len() as f64;
        let (first, last) = (mean(&losses[..20]), mean(&losses[losses.len() - 20..]));
        println!("{} steps; mean loss {first:.3} over the first 20, {last:.3} over the last 20", losses.len());
        assert!(last < 0.75 * first);
    }

    /// Waits until the example's `start`-th group has taken 30 steps with this many trainers.
    pub fn trains(&self, start: usize, trainers: usize) {
        eventually(&format!("group {start} to train with {trainers}"), || {
            let jobs = self.stage.cluster.list(self.stage.job_path("").trim_end_matches('/'));
            assert!(jobs.iter().all(|job| job["status"]["phase"] != "Failed"));
            let log = self.lines("train.log");
            let group = log.split(|line| line.starts_with("start ")).nth(start)?;
            (group.iter().filter(|line| line.ends_with(&format!("trainers {trainers}"))).count() >= 30).then_some(())
        });
    }
}
