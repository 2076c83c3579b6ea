//! What the init container does: it copies the supervisor out of this binary, into a folder that the trainer mounts.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
};

use super::protocol::{PROGRAM, PYTHON_FOLDER};

const SUPERVISOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/supervisor"));
const PYTHON_FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/python.rs"));

/// Fails unless the copy can be run where it is, since a node may forbid that.
pub fn install(folder: &Path) -> io::Result<()> {
    let python = PYTHON_FILES.iter().map(|(name, text)| (Path::new(PYTHON_FOLDER).join(name), text.as_bytes()));
    for (name, content) in python.chain([(PROGRAM.into(), SUPERVISOR)]) {
        fs::create_dir_all(folder.join(name.parent().unwrap_or(&name)))?;
        fs::write(folder.join(&name), content)?;
        // The trainer may be another user.
        for part in name.ancestors().filter(|part| !part.as_os_str().is_empty()) {
            fs::set_permissions(folder.join(part), Permissions::from_mode(0o755))?;
        }
    }
    match Command::new(folder.join(PROGRAM)).arg("check").status()? {
        status if status.success() => Ok(()),
        status => Err(io::Error::other(format!("it ended with {status}"))),
    }
}
