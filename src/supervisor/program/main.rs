//! The supervisor: it is a trainer's container's command, and runs the user's command once for each attempt.
//!
//! Start at `supervise`. It has no rights on the API server, and needs nothing from the image that it runs in.

mod attempt;
mod checkpoints;
mod environment;
mod log_file;
mod mpi;
mod output;
mod peers;
mod processes;
#[path = "../protocol.rs"]
mod protocol;
mod scripts;
mod shims;
mod supervise;

use std::{
    env,
    ffi::OsString,
    io::{self, Write},
    path::Path,
    process::ExitCode,
};

/// What a container runtime reports for a command that it could not start.
const CANNOT_START: u8 = 128;

fn main() -> ExitCode {
    run(&env::args_os().collect::<Vec<_>>()).map(ExitCode::from).unwrap_or_else(|error| {
        // With standard error closed there is nobody left to tell.
        let _ = writeln!(io::stderr(), "{}{error}", protocol::LOG_PREFIX);
        CANNOT_START.into()
    })
}

fn run(arguments: &[OsString]) -> io::Result<u8> {
    let program = env::current_exe()?;
    let folder = program.parent().unwrap_or(&program);
    match arguments {
        [name, rest @ ..] if mpi::is_stand_in(name) => mpi::stand_in(folder, rest),
        [name, rest @ ..] if !Path::new(name).ends_with(protocol::PROGRAM) => Err(shims::pass_on(folder, name, rest)),
        [_, verb, command @ ..] if verb == "run" => supervise::supervise(folder, command),
        [_, verb, name] if verb == "resolve" => peers::resolve(folder, &name.to_string_lossy()).map(|()| 0),
        [_, verb, command @ ..] if verb == "mpi" => mpi::run(folder, command),
        [_, verb, name] if verb == "addresses" => mpi::print_addresses(&name.to_string_lossy()).map(|()| 0),
        [_, verb] if verb == "check" => Ok(0),
        _ => Err(io::Error::other(format!("usage: {} run COMMAND...", protocol::PROGRAM))),
    }
}
