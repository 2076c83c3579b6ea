//! What the daemon and a supervisor say to each other. Both programs are built with this file.
//!
//! The daemon writes [`Settings`] into a pod's environment once, and an [`Instruction`] into one of its annotations
//! whenever there is news. The supervisor prints a [`Report`] into the pod's log. A pod outlives upgrades of the daemon,
//! so fields may be added here, but never removed or given another meaning.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

/// The supervisor finds its files by their place beside its own program, in `supervisor/` and `pod/` under one root.
pub const OWN_FOLDER: &str = "supervisor";
pub const PYTHON_FOLDER: &str = "python";
pub const PROGRAM: &str = "bellows-supervisor";
/// The kubelet keeps these files up to date from the pod's metadata.
pub const POD_FOLDER: &str = "pod";
pub const INSTRUCTION_FILE: &str = "instruction";
pub const UID_FILE: &str = "uid";
pub const SETTINGS_VARIABLE: &str = "BELLOWS_SUPERVISOR";

/// The files that an MPI job's launcher gets in [`Mpi::folder`]. Horovod knows the last by its name.
pub const HOST_FILE: &str = "hostfile";
pub const HYDRA_HOST_FILE: &str = "machinefile";
pub const REMOTE_SHELL: &str = "kubexec.sh";

/// Begins every line that Bellows adds to a log. A report follows the line's words, as JSON.
pub const LOG_PREFIX: &str = "[bellows] ";
/// Begins the line which says that the copy of the log on the volume ends here.
pub const NOT_COPIED: &str = "this log is not copied to";
pub const REPORT_SEPARATOR: &str = " | ";
/// How the line begins that tells of files which look like a checkpoint. The folder follows.
pub const WROTE_CHECKPOINT: &str = "wrote checkpoint files in ";
/// The latest report is printed again after this much other output, so that the end of the log always has one.
pub const REPEAT_AFTER_LINES: usize = 300;
pub const REPEAT_AFTER_BYTES: usize = 96 << 10;

/// How long a trainer has to import its libraries and find the others, before it is reported to be alone.
pub const PEER_PATIENCE: Duration = Duration::from_secs(60);

/// What stays the same for a pod's whole life.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    pub grace_seconds: u64,
    /// It is open while the command runs, and the pod's readiness probe tries it. That is how the daemon learns at
    /// once that a report is worth reading.
    pub probe_port: Option<u16>,
    /// The job's headless Service, whose addresses are those of the pod's peers.
    pub service: String,
    pub has_host_network: bool,
    /// No other pod uses its `/dev/shm`.
    pub owns_shared_memory: bool,
    /// The mounted folders that outlast the pod.
    pub volumes: Vec<String>,
    pub termination_log: String,
    /// A file on the job's volume, which gets a copy of the log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_file: Option<String>,
    /// The variables, in order, and the words of the command, by position, whose `$(NAME)` differs between attempts.
    pub variable_templates: Vec<(String, String)>,
    pub command_templates: Vec<(usize, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Instruction {
    pub attempt: u32,
    pub order: Order,
    /// When it was given, in seconds since 1970.
    pub time: i64,
    /// The pod can be kept from one attempt to the next. Otherwise its supervisor exits as soon as the command has.
    pub in_place: bool,
    /// The moment at which the whole group is to stop, in milliseconds since 1970. Each pod hears of it at another time,
    /// and a script that saves on SIGTERM may need all its ranks to get that in the same step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_at: Option<i64>,
    /// Why the command is to stop, for the log.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cause: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<Group>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mpi: Option<Box<Mpi>>,
    /// They replace those of the container, which are of the attempt that the pod was made for.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: BTreeMap<String, String>,
}

/// An attempt goes through these in order, and may skip any. A supervisor never goes back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Order {
    /// An earlier attempt still trains in other pods.
    #[default]
    Wait,
    Run,
    /// Stop the command, and keep the pod for the next attempt.
    Stop,
    /// Stop the command, and exit with its code.
    Exit,
}

/// The pod's place in its group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Group {
    /// Both count pods.
    pub rank: u32,
    pub size: u32,
    /// Training processes in each pod.
    pub processes: u32,
    /// `RANK` and `WORLD_SIZE` are already set, and count pods.
    pub has_pod_ranks: bool,
    /// Where rank 0 listens. Absent if the runtime is not one whose launchers the supervisor configures.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rendezvous: Option<(String, u16)>,
}

/// The pod's place in a group that one of its pods, the launcher, starts with `mpirun`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Mpi {
    pub own: Host,
    pub launcher: Host,
    /// In any pod but the launcher, the command is a setup that must succeed before the pod takes ranks.
    pub runs_command: bool,
    /// The pods that take ranks. Only the launcher is told of them.
    pub hosts: Vec<Host>,
    /// The ranks that each can take.
    pub slots: u32,
    /// Where the pod gets the remote shell, and the launcher its host files.
    pub folder: String,
}

/// Where a pod's supervisor listens.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Host {
    pub name: String,
    pub port: u16,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    /// The pod's UID, so that a line copied from another pod's log counts for nothing.
    pub pod: String,
    pub attempt: u32,
    pub state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit: Option<CommandExit>,
    /// Whether the attempt has had a connection to a peer. Absent while it is too early to say. In an MPI job only the
    /// launcher says this, and it means that every slot has a rank.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub has_peers: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum State {
    #[default]
    Waiting,
    Running,
    Stopping,
    /// The command has ended, and the supervisor will soon exit with its code unless it is told to stop.
    Exited,
    /// No process is left, and the supervisor waits for the next attempt.
    Stopped,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CommandExit {
    pub code: i32,
    /// In seconds since 1970.
    pub started: i64,
    pub finished: i64,
    /// It had been asked to stop.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub was_stopped: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ran_out_of_memory: bool,
    /// It failed far sooner than in the attempt before, as a command does that cannot run twice in one container.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub failed_to_rerun: bool,
}
