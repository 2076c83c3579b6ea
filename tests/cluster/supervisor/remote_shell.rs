//! The `ssh` of an MPI job's launcher, and the trainer that serves it, as two supervisors that meet over loopback.

use std::{
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
};

use super::process::Container;
use crate::harness::*;

struct Job {
    launcher: Container,
    trainer: Container,
    trainers_port: u16,
}

impl Job {
    fn start(command: &str, setup: &str) -> Self {
        let free = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let ports = free.map(|listener| listener.local_addr().unwrap().port());
        let [launcher, trainer] = ports.map(|port| json!({"name": "127.0.0.1", "port": port}));
        let start = |script: &str, own: &Value| {
            Container::start_with(script, 30, |root| {
                let mpi = json!({
                    "own": own, "launcher": launcher, "runsCommand": true, "hosts": [trainer], "slots": 4, "folder": root,
                });
                let told = json!({"order": "Run", "inPlace": true, "mpi": mpi});
                fs::write(root.join("pod/instruction"), told.to_string()).unwrap();
            })
        };
        Self { launcher: start(command, &launcher), trainer: start(setup, &trainer), trainers_port: ports[1] }
    }
}

#[test]
fn the_command_starts_after_the_trainers_setup_and_its_ssh_carries_input_output_and_the_exit_code() {
    let command = "./discover_hosts.sh > found; cat hostfile >> found
        seq 100000 | ssh -o BatchMode=yes root@127.0.0.1 -p 2222 'cat prepared -; echo oops >&2; exit 7' > out 2> err
        echo $? > code; ./kubexec.sh 127.0.0.1 'sleep 999 > /dev/null 2>&1 & echo $! > stray'";
    let mut job = Job::start(command, "sleep 1; echo 0 > prepared");
    assert_eq!(job.launcher.exit_code(), Some(0));
    let read = ["found", "err", "code"].map(|file| job.launcher.read(file));
    assert_eq!(read, ["127.0.0.1:4\n127.0.0.1 slots=4\n", "oops\n", "7\n"]);
    assert!(job.launcher.read("out").lines().eq((0..=100_000).map(|number| number.to_string())));

    assert!(job.trainer.is_alive("stray"));
    job.trainer.tell(0, "Stop");
    job.trainer.logs("no process is left");
    assert!(!job.trainer.is_alive("stray"));
}

#[test]
fn a_setup_that_fails_is_the_trainers_failure_and_the_command_never_starts() {
    let job = Job::start("echo yes > started", "exit 9");
    job.trainer.logs("exited with code 9");
    job.launcher.tell(0, "Stop");
    job.launcher.logs("no process is left");
    assert_eq!(job.launcher.read("started"), "");
}

#[test]
fn a_trainer_runs_nothing_for_a_caller_that_is_not_its_launcher() {
    let job = Job::start("until [ -e go ]; do sleep 0.1; done; ssh 127.0.0.1 'echo launcher >> ran'", "true");
    job.trainer.logs("ready for the ranks");
    for (message, refusal) in [
        (json!({"Call": {"ticket": "0".repeat(32)}}), "the launcher has made no such request"),
        (json!({"Request": {"Run": "echo stranger >> ran"}}), "out of turn"),
    ] {
        let body = message.to_string();
        let frame = [&[0][..], &u32::try_from(body.len()).unwrap().to_be_bytes(), body.as_bytes()].concat();
        // The launcher may not listen yet.
        eventually(refusal, || {
            let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", job.trainers_port)).unwrap(), Vec::new());
            stream.write_all(&frame).and_then(|()| stream.read_to_end(&mut answer)).unwrap();
            String::from_utf8_lossy(&answer).contains(refusal).then_some(())
        });
    }
    fs::write(job.launcher.root.path().join("go"), "").unwrap();
    job.launcher.logs("exited with code 0");
    assert_eq!(job.trainer.read("ran"), "launcher\n");
}
