//! The installed program, with this test in the place of the daemon and the kubelet.

use std::{
    fs::{self, File},
    path::Path,
    process::{Child, Command},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::TempDir;

use crate::harness::*;

pub(super) struct Container {
    supervisor: Child,
    pub(super) root: TempDir,
}

impl Container {
    fn start(script: &str, grace_seconds: u32) -> Self {
        Self::start_with(script, grace_seconds, |root| tell(root, 0, "Run"))
    }

    /// `prepare` writes the first instruction.
    pub(super) fn start_with(script: &str, grace_seconds: u32, prepare: impl FnOnce(&Path)) -> Self {
        let root = tempfile::tempdir().unwrap();
        assert!(bellows().arg("install-supervisor").arg(root.path().join("supervisor")).status().unwrap().success());
        fs::create_dir(root.path().join("pod")).unwrap();
        prepare(root.path());
        let log = File::options().append(true).create(true).open(root.path().join("log")).unwrap();
        let supervisor = Command::new(root.path().join("supervisor/bellows-supervisor"))
            .args(["run", "sh", "-c", script])
            .current_dir(root.path())
            .env("BELLOWS_SUPERVISOR", json!({"graceSeconds": grace_seconds, "volumes": [root.path()]}).to_string())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        Self { supervisor, root }
    }

    pub(super) fn read(&self, file: &str) -> String {
        fs::read_to_string(self.root.path().join(file)).unwrap_or_default()
    }

    #[track_caller]
    pub(super) fn logs(&self, words: &str) {
        eventually(words, || self.read("log").contains(words).then_some(()));
    }

    pub(super) fn tell(&self, attempt: u32, order: &str) {
        tell(self.root.path(), attempt, order);
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.supervisor.id().cast_signed()), signal).unwrap();
    }

    pub(super) fn exit_code(&mut self) -> Option<i32> {
        eventually("the supervisor to exit", || self.supervisor.try_wait().unwrap()).code()
    }

    /// Of the process whose number the script has written to this file.
    pub(super) fn is_alive(&self, file: &str) -> bool {
        Path::new("/proc").join(self.read(file).trim().parse::<u32>().unwrap().to_string()).exists()
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        if self.supervisor.try_wait().unwrap().is_none() {
            self.signal(Signal::SIGTERM);
            let _ = self.supervisor.wait();
        }
        if std::thread::panicking() {
            eprintln!("--- the log\n{}", self.read("log"));
        }
    }
}

fn tell(root: &Path, attempt: u32, order: &str) {
    let told =
        json!({"attempt": attempt, "order": order, "inPlace": true, "variables": {"ATTEMPT": attempt.to_string()}});
    fs::write(root.join("next"), told.to_string()).unwrap();
    fs::rename(root.join("next"), root.join("pod/instruction")).unwrap();
}

#[test]
fn it_needs_no_loader_or_library_from_the_image() {
    const INTERPRETER: [u8; 4] = 3_u32.to_le_bytes();
    let container = Container::start("true", 1);
    let elf = fs::read(container.root.path().join("supervisor/bellows-supervisor")).unwrap();
    let number = |at: usize| usize::from(u16::from_le_bytes([elf[at], elf[at + 1]]));
    let segments: Vec<_> = elf[number(32)..].chunks(number(54)).take(number(56)).collect();
    assert!(!segments.is_empty() && segments.iter().all(|segment| segment[..4] != INTERPRETER));
}

#[test]
fn it_exits_as_its_command_did_and_leaves_no_process_behind() {
    for (ending, code) in [("exit 0", 0), ("exit 7", 7), ("kill -9 $$", 137)] {
        let mut container = Container::start(&format!("setsid sleep 999 & echo $! > stray; {ending}"), 30);
        container.logs(&format!("exited with code {code}"));
        assert!(!container.is_alive("stray"));
        container.tell(0, "Exit");
        assert_eq!(container.exit_code(), Some(code));
    }
}

#[test]
fn without_a_daemon_a_failure_ends_the_container() {
    assert_eq!(Container::start("exit 3", 30).exit_code(), Some(3));
}

#[test]
fn other_signals_reach_the_command() {
    let container = Container::start("trap 'echo got USR1' USR1; echo ready; while :; do sleep 0.1; done", 1);
    container.logs("ready");
    container.signal(Signal::SIGUSR1);
    container.logs("got USR1");
}

#[test]
fn a_worker_behind_a_shell_and_a_pipe_can_save_after_the_shell_has_gone() {
    let worker = r#"trap "sleep 1; echo saved; exit 0" TERM; echo ready; while :; do sleep 0.1; done"#;
    let mut container = Container::start(&format!("setsid sh -c '{worker}' | tee copy; echo next command"), 60);
    container.logs("ready");
    container.signal(Signal::SIGTERM);
    assert_eq!(container.exit_code(), Some(143));
    assert!(container.read("copy").contains("saved") && !container.read("log").contains("next command"));
}

#[test]
fn a_worker_that_reads_from_a_pipe_is_told_to_stop() {
    let worker = "import signal, time; signal.signal(15, lambda *_: exit(print(42))); print(41); time.sleep(999)";
    let container = Container::start(&format!("echo | python3 -c '{worker}'"), 999);
    container.logs("41\n");
    container.tell(0, "Stop");
    container.logs("42\n");
}

#[test]
fn the_next_attempt_starts_with_its_own_variables_once_a_deaf_process_has_been_killed() {
    let container = Container::start("trap '' TERM; echo $$ > pid$ATTEMPT; echo run $ATTEMPT; exec sleep 999", 1);
    container.logs("run 0");
    container.tell(0, "Stop");
    container.logs("no process is left");
    assert!(!container.is_alive("pid0"));
    container.tell(2, "Run");
    container.logs("run 2");
    container.tell(1, "Stop");
    stays(true, || container.is_alive("pid2"));
}

#[test]
fn checkpoints_that_follow_each_other_without_a_pause_show_in_the_log() {
    Container::start("while :; do echo weights > model.pt; sleep 0.3; done", 1).logs("wrote checkpoint files in ");
}

#[test]
fn a_checkpoint_that_is_renamed_into_place_counts_and_another_pods_does_not() {
    let script = "head -c 9000 /dev/zero > /dev/null; mkdir own other; sleep 1; echo ready
        until [ -e go ]; do sleep 0.1; done; echo weights > own/next; sleep 0.5; mv own/next own/model.pt; exec sleep 999";
    let container = Container::start(script, 1);
    container.logs("ready");
    fs::write(container.root.path().join("other/model.pt"), [0; 5000]).unwrap();
    stays(false, || container.read("log").contains("wrote"));
    fs::write(container.root.path().join("go"), "").unwrap();
    container.logs("/own\n");
}

#[test]
fn a_bar_and_a_silent_checkpoint_show_in_the_log() {
    let script = r"printf '\r3/9'; sleep 1; mkdir -p out/40; echo weights > out/40/model.pt; exec sleep 999";
    let container = Container::start(script, 1);
    container.logs("3/9\n");
    container.logs("wrote checkpoint files in ");
}
