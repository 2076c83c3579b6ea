//! Stands in for `ssh` in the launcher. MPI's launchers and Horovod all start their remote processes with it.

use std::{
    env,
    ffi::{OsStr, OsString},
    io::{self, Write},
    net::{Shutdown, TcpStream},
    os::unix::process::CommandExt,
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use super::{
    client::{self, Failure},
    files,
    wire::{Frame, Message, Request, out_of_turn, relay},
};
use crate::protocol::{Host, LOG_PREFIX, REMOTE_SHELL};

/// What `ssh` exits with when the fault is not the command's.
const FAILED: u8 = 255;
/// Every host has answered before, but one DNS server may know of a new pod later than another.
const PATIENCE: Duration = Duration::from_secs(40);
const RETRY: Duration = Duration::from_millis(500);
const OPTIONS_WITH_VALUE: &str = "BbcDEeFIiJLlmOoPpQRSWw";

pub fn is_stand_in(name: &OsStr) -> bool {
    ["ssh", REMOTE_SHELL].iter().any(|own| Path::new(name).ends_with(own))
}

/// Returns the code to exit with.
pub fn stand_in(folder: &Path, arguments: &[OsString]) -> io::Result<u8> {
    let words: Vec<String> = arguments.iter().map(|word| word.to_string_lossy().into()).collect();
    let (hosts, Invocation { destination, line, reads_input }) = (files::read_group(folder)?.hosts, parse(&words));
    let result = match hosts.iter().find(|host| is_called(host, destination)) {
        Some(host) => start(folder, host, line).and_then(|stream| attend(&stream, reads_input)),
        None => Err(pass_on(folder, arguments)),
    };
    result.or_else(|error| {
        writeln!(io::stderr(), "{LOG_PREFIX}cannot run a command on {destination}: {error}").map(|()| FAILED)
    })
}

#[derive(Debug, PartialEq, Eq)]
struct Invocation<'a> {
    destination: &'a str,
    line: String,
    reads_input: bool,
}

/// As for `ssh`, options may stand on either side of the destination. Those about ports, keys and users mean nothing here.
fn parse(words: &[String]) -> Invocation<'_> {
    let (mut words, mut destination, mut reads_input) = (words.iter().map(String::as_str).peekable(), None, true);
    while let Some(word) = words.next_if(|word| word.starts_with('-') || destination.is_none()) {
        let Some(letters) = word.strip_prefix('-') else {
            destination = word.rsplit('@').next();
            continue;
        };
        let (switches, value) = letters.split_once(|c| OPTIONS_WITH_VALUE.contains(c)).unzip();
        reads_input &= !switches.unwrap_or(letters).contains('n');
        words.next_if(|_| value == Some(""));
    }
    Invocation { destination: destination.unwrap_or_default(), line: words.collect::<Vec<_>>().join(" "), reads_input }
}

/// Open MPI cuts a name at its first dot, and a script may add the namespace.
fn is_called(host: &Host, name: &str) -> bool {
    let begins = |long: &str, short: &str| long.strip_prefix(short).is_some_and(|rest| rest.starts_with('.'));
    host.name == name || begins(&host.name, name) || begins(name, &host.name)
}

/// Any other destination is for the image's own `ssh`, as when `git` calls it.
fn pass_on(folder: &Path, arguments: &[OsString]) -> io::Error {
    let path = env::var_os("PATH").unwrap_or_default();
    let others = env::split_paths(&path).filter(|other| *other != files::programs(folder));
    match others.map(|other| other.join("ssh")).find(|program| program.is_file()) {
        Some(program) => Command::new(program).args(arguments).exec(),
        None => io::Error::other("it is none of this job's trainers, and the image has no ssh"),
    }
}

fn start(folder: &Path, host: &Host, line: String) -> io::Result<TcpStream> {
    // Without a command, `ssh` gives its input to a shell.
    let (request, since) = (Request::Run(if line.is_empty() { "exec \"$0\"".into() } else { line }), Instant::now());
    loop {
        match client::call(folder, host, &request) {
            Ok((Message::Started, stream)) => return Ok(stream),
            Ok(_) => return Err(out_of_turn()),
            Err(Failure { was_fetched: false, .. }) if since.elapsed() < PATIENCE => thread::sleep(RETRY),
            Err(failure) => return Err(failure.error),
        }
    }
}

fn attend(stream: &TcpStream, reads_input: bool) -> io::Result<u8> {
    stream.set_read_timeout(None)?;
    let mut input = stream.try_clone()?;
    thread::Builder::new().spawn(move || {
        let _ = reads_input.then(|| relay(io::stdin(), |bytes| input.write_all(bytes)));
        input.shutdown(Shutdown::Write)
    })?;
    loop {
        match Frame::read(stream).map_err(|error| io::Error::other(format!("the connection was lost: {error}")))? {
            Frame::Stdout(bytes) => io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush())?,
            Frame::Stderr(bytes) => io::stderr().write_all(&bytes)?,
            Frame::Message(Message::Exited(code)) => return Ok(code),
            Frame::Message(_) => return Err(out_of_turn()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_destination_and_the_command_are_found_among_the_options_of_ssh() {
        for (words, line, reads_input) in [
            ("a orted -mca ess env", "orted -mca ess env", true),
            ("-x -o ConnectionAttempts=10 -p2222 root@a -p 22 -i key true -n", "true -n", true),
            ("-qn -oConnectTimeout=1 -l name a -- ls -l", "ls -l", false),
            ("-qp 22 a", "", true),
        ] {
            let words: Vec<String> = words.split(' ').map(Into::into).collect();
            assert_eq!(parse(&words), Invocation { destination: "a", line: line.into(), reads_input }, "{words:?}");
        }
    }

    #[test]
    fn a_host_answers_to_its_short_and_its_full_name() {
        let host = Host { name: "a-1.job".into(), port: 0 };
        let names = ["a-1", "a-1.job", "a-1.job.team.svc", "a-10", "a", "a-1.jobs", "a-1.example.com", ""];
        assert_eq!(names.into_iter().filter(|name| is_called(&host, name)).collect::<Vec<_>>(), names[..3]);
    }
}
