//! Builds the supervisor, which the `bellows` binary carries inside itself.
//!
//! It has to run in images with another C library or with none, so it is linked statically. Cargo cannot do that for one
//! target of a package, so a second Cargo builds it, from the same lock file.

use std::{
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

const MANIFEST: &str = r#"
[package]
name = "bellows-supervisor"
edition = "2024"

[workspace]

[dependencies]
nix = { version = "0.31", default-features = false, features = ["fs", "inotify", "poll", "process", "signal"] }
serde = { version = "1", features = ["derive"] }
serde_json = "1"
signal-hook = "0.3"

[profile.release]
opt-level = "s"
panic = "abort"
strip = true
"#;

fn main() -> Result<(), Box<dyn Error>> {
    for input in ["src/supervisor/program", "src/supervisor/protocol.rs", "src/supervisor/python", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let (root, out) = (PathBuf::from(env::var("CARGO_MANIFEST_DIR")?), PathBuf::from(env::var("OUT_DIR")?));
    let python = root.join("src/supervisor/python");
    let mut files = Vec::new();
    for file in python_files(&python)? {
        files.push(format!("({:?}, include_str!({file:?}))", file.strip_prefix(&python)?));
    }
    fs::write(out.join("python.rs"), format!("&[{}]", files.join(", ")))?;
    // On other systems the binary is only a client, and is never put into an image.
    let program = if env::var("CARGO_CFG_TARGET_OS")? == "linux" { build_supervisor(&root, &out)? } else { Vec::new() };
    Ok(fs::write(out.join("supervisor"), program)?)
}

fn python_files(folder: &Path) -> Result<Vec<PathBuf>, Box<dyn Error>> {
    let mut files = Vec::new();
    for entry in folder.read_dir()? {
        match entry?.path() {
            path if path.is_dir() => files.extend(python_files(&path)?),
            path if path.extension().is_some_and(|extension| extension == "py") => files.push(path),
            _ => {}
        }
    }
    files.sort();
    Ok(files)
}

fn build_supervisor(root: &Path, out: &Path) -> Result<Vec<u8>, Box<dyn Error>> {
    let (package, target) = (out.join("package"), env::var("TARGET")?);
    let main = root.join("src/supervisor/program/main.rs");
    fs::create_dir_all(&package)?;
    fs::write(package.join("Cargo.toml"), format!("{MANIFEST}\n[[bin]]\nname = \"supervisor\"\npath = {main:?}\n"))?;
    fs::write(package.join("Cargo.lock"), fs::read(root.join("Cargo.lock"))?)?;
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo
        .args(["build", "--release", "--target", &target, "--manifest-path"])
        .arg(package.join("Cargo.toml"))
        .arg("--target-dir")
        .arg(package.join("target"))
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
        // It is Clippy, if Clippy is what runs this script.
        .env_remove("RUSTC_WORKSPACE_WRAPPER");
    // The first Cargo has fetched the locked versions, unless it was `cargo install` without `--locked`.
    let is_built = cargo.env("CARGO_NET_OFFLINE", "true").status()?.success()
        || cargo.env_remove("CARGO_NET_OFFLINE").status()?.success();
    if !is_built {
        return Err("cannot build the supervisor, which needs the static C library (libc6-dev or glibc-static)".into());
    }
    Ok(fs::read(package.join("target").join(target).join("release/supervisor"))?)
}
