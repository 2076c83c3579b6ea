//! Runs the commands of `docs/tutorial.md`, as they are written there.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
};

use crate::harness::*;

const TUTORIAL: &str = include_str!("../../docs/tutorial.md");

struct Demo(Child);

impl Drop for Demo {
    fn drop(&mut self) {
        let _ = (Command::new("sh").arg("-c").arg(format!("kill {}", self.0.id())).status(), self.0.wait());
    }
}

#[test]
#[ignore = "needs root"]
fn the_tutorial_leads_from_a_script_to_a_finished_resized_job() {
    let blocks: Vec<&str> = TUTORIAL.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    let mut start = Command::new("sh");
    start.args(["-c", &format!("exec {}", blocks[0])]).current_dir(env!("CARGO_MANIFEST_DIR"));
    let mut demo =
        Demo(start.env("BELLOWS_BIN", env!("CARGO_BIN_EXE_bellows")).stdout(Stdio::piped()).spawn().unwrap());
    let mut said = BufReader::new(demo.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let source = said.find(|line| line.trim_start().starts_with("source ")).expect("the demo ended");

    let folder = tempfile::tempdir().unwrap();
    let script = format!("{source}\n{}", blocks[1..].concat());
    let mut shell = Command::new("timeout");
    shell.args(["420", "bash", "-euxo", "pipefail", "-c", &script]).env_clear().env("PATH", "/usr/bin:/bin");
    let output = shell.current_dir(&folder).stdin(Stdio::null()).output().unwrap();
    let (shown, errors) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    println!("{shown}\n{errors}");
    assert!(output.status.success());
    assert_shows(
        &shown,
        &[
            "first [Succeeded]",
            "WaitingJob",
            "starting at step 0",
            "with 2 trainers",
            "lr loss",
            "rates-2 Succeeded 0.1",
        ],
    );
    assert_shows(&shown, &["JOB GPU-HOURS", "elasticjob.bellows.dev/first deleted"]);
}
