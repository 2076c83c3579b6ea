//! The files of one attempt: those that `mpirun` and its user read, and those that our own processes share.

use std::{
    ffi::OsStr,
    fs::{self, Permissions},
    io,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use nix::unistd::{AccessFlags, access};

use super::ranks::Verdict;
use crate::{
    environment::Launch,
    protocol::{HOST_FILE, HYDRA_HOST_FILE, Mpi, PROGRAM, REMOTE_SHELL},
};

const FOLDER: &str = "mpi";
const GROUP_FILE: &str = "group";
const VERDICT_FILE: &str = "verdict";

impl Mpi {
    pub fn is_launcher(&self) -> bool {
        self.own == self.launcher
    }
}

/// Where the launcher keeps each request until its host has fetched it.
pub fn requests(folder: &Path) -> PathBuf {
    folder.join(FOLDER).join("requests")
}

/// The folder with our `ssh`, which is first on the launcher's `PATH`.
pub fn programs(folder: &Path) -> PathBuf {
    folder.join(FOLDER).join("bin")
}

/// Writes the files, and turns `launch` into that of the agent.
pub fn prepare(folder: &Path, group: &Mpi, launch: &mut Launch) -> io::Result<()> {
    let (own, program) = (folder.join(FOLDER), folder.join(PROGRAM));
    // There is none before the first attempt.
    let _ = fs::remove_dir_all(&own);
    fs::create_dir_all(requests(folder))?;
    fs::write(own.join(GROUP_FILE), serde_json::to_vec(group)?)?;
    // Open MPI does not start without a folder for its sockets.
    if !launch.variables.contains_key(OsStr::new("TMPDIR")) && access("/tmp", AccessFlags::W_OK).is_err() {
        let temporary = folder.join("tmp");
        fs::create_dir_all(&temporary)?;
        launch.variables.insert("TMPDIR".into(), temporary.into());
    }
    // Open MPI's daemon in a trainer never runs it, but does not start unless it is there.
    let shell = Path::new(&group.folder).join(REMOTE_SHELL);
    let _ = fs::remove_file(&shell);
    symlink(&program, shell)?;
    if group.is_launcher() {
        write_host_files(group)?;
        fs::create_dir(programs(folder))?;
        symlink(&program, programs(folder).join("ssh"))?;
        launch.put_first("PATH", &programs(folder));
    }
    if !group.runs_command {
        launch.command.clear();
    }
    launch.command.splice(..0, [program.into(), "mpi".into()]);
    Ok(())
}

fn write_host_files(group: &Mpi) -> io::Result<()> {
    let (folder, slots) = (Path::new(&group.folder), group.slots);
    let lines = |before: &str, between: &str| -> String {
        group.hosts.iter().map(|host| format!("{before}{}{between}{slots}\n", host.name)).collect()
    };
    fs::write(folder.join(HOST_FILE), lines("", " slots="))?;
    fs::write(folder.join(HYDRA_HOST_FILE), lines("", ":"))?;
    let discovery = folder.join("discover_hosts.sh");
    fs::write(&discovery, format!("#!/bin/sh\n{}", lines("echo ", ":")))?;
    fs::set_permissions(discovery, Permissions::from_mode(0o755))
}

pub fn read_group(folder: &Path) -> io::Result<Mpi> {
    Ok(serde_json::from_slice(&fs::read(folder.join(FOLDER).join(GROUP_FILE))?)?)
}

/// The supervisor reads it at any moment, so it is replaced as a whole.
pub fn write_verdict(folder: &Path, verdict: Verdict) -> io::Result<()> {
    let file = folder.join(FOLDER).join(VERDICT_FILE);
    fs::write(file.with_extension("partial"), serde_json::to_vec(&verdict)?)?;
    fs::rename(file.with_extension("partial"), file)
}

pub fn read_verdict(folder: &Path) -> Verdict {
    let text = fs::read(folder.join(FOLDER).join(VERDICT_FILE)).unwrap_or_default();
    serde_json::from_slice(&text).unwrap_or_default()
}
