//! The processes that the command has started, and which of them a request to stop must reach.
//!
//! They are found by descent, because `torchrun` gives each worker a session of its own, and because the pod's other
//! containers may share its process namespace.

use std::{
    fs, io,
    os::unix::{
        fs::{FileTypeExt, MetadataExt},
        process::ExitStatusExt,
    },
    process::ExitStatus,
};

use nix::{
    sys::{
        prctl,
        signal::{Signal, kill},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};

const SHELLS: [&str; 7] = ["sh", "ash", "bash", "dash", "ksh", "zsh", "busybox"];
const FILTERS: [&str; 11] = ["tee", "cat", "grep", "sed", "awk", "gawk", "cut", "tr", "perl", "gzip", "logger"];

#[derive(Clone)]
pub struct Process {
    pub pid: Pid,
    pub parent: Pid,
    pub name: String,
    pub kind: Kind,
    local_rank: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Program,
    /// It does not pass SIGTERM on. It must get one too, or it would go on to its next command.
    Shell,
    /// It reads another's output, as `tee` does, and ends when that does. Stopping it first would break the pipe.
    Filter,
    /// DeepSpeed's launcher answers SIGTERM by ending its workers' data loaders, so that nothing can be saved.
    HarshLauncher,
}

/// Processes whose parents die become our children, so none can get away.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(prctl::set_child_subreaper(true)?)
}

/// One that has just ended needs no signal.
pub fn send(pid: Pid, signal: Signal) {
    let _ = kill(pid, signal);
}

/// The children that have ended, with their exit codes as a shell reports them, and whether any are left.
pub fn reap() -> (Vec<(Pid, i32)>, bool) {
    let mut ended = Vec::new();
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::Exited(pid, code)) => ended.push((pid, code)),
            Ok(WaitStatus::Signaled(pid, signal, _)) => ended.push((pid, 128 + signal as i32)),
            Ok(_) => return (ended, true),
            Err(error) => return (ended, error != nix::Error::ECHILD),
        }
    }
}

/// As a shell reports it.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().unwrap_or(128 + status.signal().unwrap_or_default()) as u8
}

/// Parents come before their children.
pub fn descendants() -> Vec<Process> {
    descendants_of(Pid::this())
}

pub fn descendants_of(ancestor: Pid) -> Vec<Process> {
    let describe = |(pid, parent, name)| {
        let local_rank = words(pid, "environ").iter().find_map(|word| word.strip_prefix("LOCAL_RANK=").map(Into::into));
        Process { pid, parent, name, kind: kind(pid), local_rank }
    };
    outlines(ancestor).into_iter().map(describe).collect()
}

/// By all descendants, to files or anything else. A process's count includes those of the children that it has reaped.
pub fn bytes_written() -> u64 {
    let of = |(pid, ..): (Pid, Pid, String)| {
        let counts = fs::read_to_string(format!("/proc/{pid}/io")).ok()?;
        counts.lines().find_map(|line| line.strip_prefix("wchar: ")?.parse::<u64>().ok())
    };
    outlines(Pid::this()).into_iter().filter_map(of).sum()
}

fn outlines(ancestor: Pid) -> Vec<(Pid, Pid, String)> {
    let numbers = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut others: Vec<_> = numbers.filter_map(|entry| outline(entry.file_name().to_str()?.parse().ok()?)).collect();
    let (mut found, mut parents) = (Vec::new(), vec![ancestor]);
    while let Some(parent) = parents.pop() {
        for child in others.extract_if(.., |(_, its_parent, _)| *its_parent == parent) {
            parents.push(child.0);
            found.push(child);
        }
    }
    found
}

/// The process, its parent and its name.
fn outline(pid: i32) -> Option<(Pid, Pid, String)> {
    let stat = String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/stat")).ok()?).into_owned();
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
    Some((Pid::from_raw(pid), Pid::from_raw(rest.split(' ').nth(1)?.parse().ok()?), name.into()))
}

pub fn words(pid: Pid, file: &str) -> Vec<String> {
    let text = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    String::from_utf8_lossy(&text).split('\0').map(Into::into).collect()
}

fn kind(pid: Pid) -> Kind {
    let pipe = |pid: Pid| {
        let input = fs::metadata(format!("/proc/{pid}/fd/0")).ok();
        input.filter(|input| input.file_type().is_fifo()).map(|input| input.ino())
    };
    let command = words(pid, "cmdline");
    let name = command.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default();
    if FILTERS.contains(&name) && pipe(pid).is_some_and(|input| Some(input) != pipe(Pid::this())) {
        Kind::Filter
    } else if SHELLS.contains(&name) {
        Kind::Shell
    } else if command.iter().any(|word| word == "deepspeed.launcher.launch") {
        Kind::HarshLauncher
    } else {
        Kind::Program
    }
}

/// The processes that are due a SIGTERM. A program's helpers, such as its data loaders, are left alone while it lives.
pub fn to_terminate(descendants: &[Process], command: Pid) -> Vec<Pid> {
    let mut reached: Vec<&Process> = Vec::new();
    for process in descendants {
        let is_reached = match reached.iter().find(|parent| parent.pid == process.parent) {
            None => descendants.iter().all(|other| other.pid != process.parent),
            Some(parent) if parent.kind != Kind::Program => true,
            // Rank 0 has started the pod's other ranks itself, as it does under Lightning.
            Some(parent) => parent.local_rank.is_some() && process.local_rank != parent.local_rank,
        };
        if is_reached && (process.kind != Kind::Filter || process.pid == command) {
            reached.push(process);
        }
    }
    let has_workers = |launcher: &Process| reached.iter().any(|process| process.parent == launcher.pid);
    let is_spared = |process: &Process| process.kind == Kind::HarshLauncher && has_workers(process);
    reached.iter().filter(|process| !is_spared(process)).map(|process| process.pid).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Process {
        pub fn for_test(pid: i32, parent: i32, kind: Kind, local_rank: &str) -> Self {
            let local_rank = Some(local_rank.to_owned()).filter(|rank| !rank.is_empty());
            Self { pid: Pid::from_raw(pid), parent: Pid::from_raw(parent), name: String::new(), kind, local_rank }
        }
    }

    /// Each is a number, its parent's, its kind and its local rank. The supervisor is 1, and the command 2.
    fn terminated(tree: &[(i32, i32, Kind, &str)]) -> Vec<i32> {
        let process = |&(pid, parent, kind, rank): &(i32, i32, Kind, &str)| Process::for_test(pid, parent, kind, rank);
        let tree: Vec<_> = tree.iter().map(process).collect();
        to_terminate(&tree, Pid::from_raw(2)).into_iter().map(Pid::as_raw).collect()
    }

    #[test]
    fn a_launcher_in_a_shell_is_told_to_stop_and_tee_and_data_loaders_are_not() {
        use Kind::*;
        let tree =
            [(2, 1, Shell, ""), (3, 2, Program, ""), (4, 2, Filter, ""), (5, 3, Program, "0"), (6, 5, Program, "0")];
        assert_eq!(terminated(&tree), [2, 3]);
    }

    #[test]
    fn workers_whose_parent_would_not_tell_them_are_told_directly() {
        use Kind::*;
        assert_eq!(terminated(&[(2, 1, Program, "0"), (3, 2, Program, "1"), (4, 2, Program, "0")]), [2, 3]);
        assert_eq!(terminated(&[(3, 1, HarshLauncher, ""), (4, 3, Program, "0"), (5, 4, Program, "0")]), [4]);
        assert_eq!(terminated(&[(3, 1, HarshLauncher, "")]), [3]);
    }
}
