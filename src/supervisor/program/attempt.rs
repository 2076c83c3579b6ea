//! One run of the user's command, from its start until none of its processes is left.

use std::{
    collections::HashSet,
    env,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant, SystemTime},
};

use nix::{sys::signal::Signal, unistd::Pid};

use super::{
    checkpoints::Checkpoints,
    environment::Launch,
    mpi,
    output::Output,
    peers::Peers,
    processes::{self, Process},
    protocol::{CommandExit, Instruction, Settings},
    scripts, shims,
};

/// How long killed processes get to go. One that is stuck in a driver never does.
const KILL_PATIENCE: Duration = Duration::from_secs(10);
/// Where no peers tell how far a command has come, one that fails within this time may have failed at its setup.
const SETUP: Duration = Duration::from_secs(60);
/// How PyTorch, NCCL, CUDA, OpenMP, Python and Open MPI name the shared memory that a killed process leaves behind.
const SEGMENTS: [&str; 8] =
    ["torch_", "nccl-", "cuda.shm.", "__KMP_REGISTERED_LIB_", "psm_", "sem.mp-", "vader_segment.", "sm_segment."];

pub struct Attempt {
    command: Pid,
    started: (Instant, i64),
    grace: Duration,
    /// Since when it is being stopped, and the processes that have had their SIGTERM.
    stopping: Option<(Instant, HashSet<Pid>)>,
    killing_since: Option<Instant>,
    /// The command's exit code, and when it exited.
    exit: Option<(i32, i64)>,
    oom_kills: u64,
    /// What was in `/dev/shm` before it, if that belongs to this pod alone.
    shared_memory: Option<HashSet<PathBuf>>,
    peers: Peers,
    /// Present in an MPI job.
    mpi: Option<(PathBuf, mpi::Stopping)>,
    pub checkpoints: Checkpoints,
}

pub struct Outcome {
    pub exit: CommandExit,
    length: Duration,
    has_met: bool,
    /// It failed by itself before it had met any peer.
    failed_at_setup: bool,
    /// Some of its processes outlasted the grace period.
    pub was_killed: bool,
}

impl Attempt {
    pub fn start(
        folder: &Path,
        command: &[OsString],
        settings: &Settings,
        told: &Instruction,
        output: &Output,
    ) -> io::Result<Self> {
        let mut launch = Launch { command: command.to_vec(), variables: env::vars_os().collect() };
        let script = scripts::read(command);
        launch.prepare(folder, settings, told, &script);
        if told.group.as_ref().is_some_and(|group| group.rendezvous.is_some()) && script.contains("PYTHONPATH") {
            shims::add(folder, &mut launch);
        }
        let checkpoints = Checkpoints::new(&settings.volumes, &launch, &script);
        told.mpi.iter().try_for_each(|group| mpi::prepare(folder, group, &mut launch))?;
        let [program, arguments @ ..] = &launch.command[..] else { return Err(io::Error::other("no command")) };
        let (oom_kills, shared_memory) = (oom_kills(), settings.owns_shared_memory.then(shared_memory));
        // The pods of an MPI job are connected even if no rank runs, so its launcher counts the ranks instead.
        let peers = Peers::new(folder, settings, told.group.as_ref().filter(|_| told.mpi.is_none()));
        let (stdout, stderr) = output.pipes()?;
        let mut child = Command::new(program);
        let child = child.args(arguments).env_clear().envs(&launch.variables).stdout(stdout).stderr(stderr).spawn();
        let child = child.map_err(|error| io::Error::other(format!("cannot start {}: {error}", program.display())))?;
        Ok(Self {
            command: Pid::from_raw(child.id().cast_signed()),
            started: (Instant::now(), seconds_since_1970()),
            grace: Duration::from_secs(settings.grace_seconds),
            stopping: None,
            killing_since: None,
            exit: None,
            oom_kills,
            shared_memory,
            peers,
            mpi: told.mpi.is_some().then(|| (folder.into(), mpi::Stopping::default())),
            checkpoints,
        })
    }

    pub fn signal(&self, signal: i32) {
        if let Some(signal) = Signal::try_from(signal).ok().filter(|_| self.exit.is_none()) {
            processes::send(self.command, signal);
        }
    }

    /// Every process now has the whole grace period, even if the command itself exits sooner.
    pub fn stop(&mut self) {
        if self.exit.is_none() {
            self.stopping.get_or_insert_with(|| (Instant::now(), HashSet::new()));
        }
    }

    /// Once it has exited, even if other processes are left.
    pub fn exit_code(&self) -> Option<i32> {
        self.exit.map(|(code, _)| code)
    }

    pub fn is_mpi(&self) -> bool {
        self.mpi.is_some()
    }

    /// Whether it works with the job's other pods, once that can be said.
    pub fn has_peers(&mut self, exit: Option<&CommandExit>) -> Option<bool> {
        match &self.mpi {
            Some((folder, _)) => mpi::read_verdict(folder).uses_all_slots,
            None => self.peers.verdict(exit),
        }
    }

    /// Returns how it ended, once all its processes have. Fails if one of them will not.
    pub fn follow(&mut self, before: Option<&Outcome>) -> io::Result<Option<Outcome>> {
        self.peers.look();
        let (ended, has_children) = processes::reap();
        if let Some((_, code)) = ended.iter().find(|(pid, _)| *pid == self.command) {
            self.exit.get_or_insert((*code, seconds_since_1970()));
        }
        match (self.exit, &mut self.stopping) {
            (Some(exit), _) if !has_children => return Ok(Some(self.finish(exit, before))),
            (_, Some((since, signalled))) if since.elapsed() < self.grace || signalled.is_empty() => {
                let terminate = |pid: Pid| {
                    if signalled.insert(pid) {
                        processes::send(pid, Signal::SIGTERM);
                    }
                };
                match &mut self.mpi {
                    Some((_, stopping)) => {
                        stopping.advance(self.command, terminate);
                        // If the agent has just ended, all that is left may be spared, and must still be killed in time.
                        signalled.insert(self.command);
                    }
                    None => {
                        processes::to_terminate(&processes::descendants(), self.command).into_iter().for_each(terminate)
                    }
                }
            }
            // As a container runtime does with what is left when the command exits or the grace period ends.
            (Some(_), _) | (_, Some(_)) => self.kill_all(&processes::descendants())?,
            (None, None) => {}
        }
        Ok(None)
    }

    fn kill_all(&mut self, left: &[Process]) -> io::Result<()> {
        left.iter().for_each(|process| processes::send(process.pid, Signal::SIGKILL));
        if self.killing_since.get_or_insert_with(Instant::now).elapsed() < KILL_PATIENCE {
            return Ok(());
        }
        let names: Vec<_> = left.iter().map(|process| format!("{} ({})", process.pid, process.name)).collect();
        Err(io::Error::other(format!("giving this pod up, since these processes will not die: {}", names.join(", "))))
    }

    fn finish(&self, (code, finished): (i32, i64), before: Option<&Outcome>) -> Outcome {
        let is_segment = |path: &&PathBuf| {
            path.file_name().is_some_and(|name| SEGMENTS.iter().any(|start| name.to_string_lossy().starts_with(start)))
        };
        if let Some(earlier) = &self.shared_memory {
            shared_memory().difference(earlier).filter(is_segment).for_each(|path| _ = fs::remove_file(path));
        }
        let (length, was_stopped) = (self.started.0.elapsed(), self.stopping.is_some());
        let has_met =
            self.mpi.as_ref().map_or(self.peers.has_met(), |(folder, _)| mpi::read_verdict(folder).has_had_ranks);
        let failed_at_setup = code != 0 && !was_stopped && !has_met;
        // The run before got further: it met the peers that this one has not, or it lasted much longer.
        let did_better = |before: &Outcome| match self.peers.are_expected() {
            true if before.has_met => true,
            true if length >= SETUP / 2 => before.exit.was_stopped && before.length > length,
            _ => length < SETUP && before.length > 2 * length && (!before.failed_at_setup || before.length >= SETUP),
        };
        let exit = CommandExit {
            code,
            started: self.started.1,
            finished,
            was_stopped,
            ran_out_of_memory: code != 0 && oom_kills() > self.oom_kills,
            failed_to_rerun: failed_at_setup && before.is_some_and(did_better),
        };
        Outcome { exit, length, has_met, failed_at_setup, was_killed: was_stopped && self.killing_since.is_some() }
    }
}

fn seconds_since_1970() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs().cast_signed())
}

fn shared_memory() -> HashSet<PathBuf> {
    fs::read_dir("/dev/shm").into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// How many of the container's processes the kernel has killed for want of memory, under cgroup v2 or v1.
fn oom_kills() -> u64 {
    let count = |file| fs::read_to_string(file).ok()?.lines().find_map(|l| l.strip_prefix("oom_kill ")?.parse().ok());
    ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"]
        .into_iter()
        .find_map(count)
        .unwrap_or(0)
}
