//! For a shell script that sets `PYTHONPATH` afresh, and would so drop the files in `python/`. Links in front of its
//! `PATH` lead its launcher through the supervisor, which puts them back.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs, io,
    os::unix::{fs::symlink, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
};

use super::{
    environment::Launch,
    protocol::{PROGRAM, PYTHON_FOLDER},
    scripts,
};

const SHIMS: &str = "bin";

/// Only installed launchers get one, since a script may ask whether a launcher is there.
pub fn add(folder: &Path, launch: &mut Launch) {
    let shims = folder.join(SHIMS);
    for name in scripts::launchers().filter(|name| find(launch, OsStr::new(name), &shims).is_some()) {
        // It is there already from the second attempt on.
        let _ = fs::create_dir_all(&shims).and_then(|()| symlink(folder.join(PROGRAM), shims.join(name)));
    }
    if shims.exists() {
        launch.put_first("PATH", &shims);
    }
}

/// Becomes the real launcher, or returns why it cannot.
pub fn pass_on(folder: &Path, name: &OsStr, arguments: &[OsString]) -> io::Error {
    let mut launch = Launch { command: Vec::new(), variables: env::vars_os().collect() };
    let name = Path::new(name).file_name().unwrap_or(name);
    let Some(real) = find(&launch, name, &folder.join(SHIMS)) else {
        return io::Error::other(format!("{} is not on the PATH", name.display()));
    };
    let python = folder.join(PYTHON_FOLDER);
    if env::split_paths(&env::var_os("PYTHONPATH").unwrap_or_default()).next().as_ref() != Some(&python) {
        launch.put_first("PYTHONPATH", &python);
    }
    Command::new(real).args(arguments).envs(&launch.variables).exec()
}

fn find(launch: &Launch, name: &OsStr, shims: &Path) -> Option<PathBuf> {
    let folders = env::split_paths(launch.variables.get(OsStr::new("PATH"))?).filter(|folder| folder != shims);
    folders.map(|folder| folder.join(name)).find(|program| program.is_file())
}
