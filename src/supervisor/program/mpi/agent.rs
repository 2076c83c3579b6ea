//! The process that the supervisor runs for each attempt of an MPI job, in the launcher and in every trainer.

use std::{
    ffi::OsString,
    io::{self, Write},
    path::Path,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use nix::{sys::signal::Signal, unistd::Pid};
use signal_hook::{consts::signal::*, flag, iterator::Signals};

use super::{client, files, ranks::RankWatch, server::Server};
use crate::{
    processes,
    protocol::{Host, LOG_PREFIX, PEER_PATIENCE},
};

const TERMINATED: u8 = 128 + SIGTERM as u8;
const TICK: Duration = Duration::from_millis(100);
const HOSTS_AT_ONCE: usize = 16;
const RETRY: Duration = Duration::from_millis(300);
/// How long the launcher waits for a host before it says so, and between repeats of that.
const COMPLAIN_AFTER: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(60));
/// The time between looks at the ranks, at first and later on.
const LOOK_EVERY: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(10));
/// How long a host has to show that it is still there, once the command has succeeded.
const LAST_CALL: Duration = Duration::from_secs(15);

/// Returns the code to exit with. In a trainer that is not the launcher, `command` is the setup, or empty.
pub fn run(folder: &Path, command: &[OsString]) -> io::Result<u8> {
    let (group, is_stopping) = (files::read_group(folder)?, Arc::new(AtomicBool::new(false)));
    // An image may name any of these as its stop signal.
    for signal in [SIGTERM, SIGINT, SIGQUIT] {
        flag::register(signal, is_stopping.clone())?;
    }
    let mut signals = Signals::new([SIGINT, SIGQUIT, SIGHUP, SIGUSR1, SIGUSR2, SIGWINCH, SIGCHLD])?;
    if group.is_launcher() {
        let server = Server::start(folder, group, is_stopping)?;
        return launch(&server, command, &mut signals);
    }
    if let code @ 1.. = run_command(command, &mut signals)? {
        return Ok(code);
    }
    let server = Server::start(folder, group, is_stopping)?;
    say(&format!("ready for the ranks that {} starts; their output is in its log", server.group.launcher.name));
    while !server.is_stopping.load(SeqCst) || server.has_commands() {
        thread::sleep(TICK);
    }
    Ok(TERMINATED)
}

fn launch(server: &Server, command: &[OsString], signals: &mut Signals) -> io::Result<u8> {
    let started = Instant::now();
    let mut complaint_due = COMPLAIN_AFTER.0;
    let is_ready = reach_hosts(server, |host, error| {
        if started.elapsed() >= complaint_due {
            complaint_due += COMPLAIN_AFTER.1;
            say(&format!("waiting for {}, which has yet to start or to finish its own command: {error}", host.name));
        }
        let mut watch = RankWatch::default();
        watch.note([None; 2], started.elapsed());
        files::write_verdict(&server.folder, watch.verdict(false)).is_ok()
    });
    if !is_ready {
        return Ok(TERMINATED);
    }
    let (ended, end) = mpsc::channel();
    let code = thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, move || watch_ranks(server, &end))?;
        // It is dropped, and so ends the watch, also if the command cannot start.
        let ended = ended;
        run_command(command, signals).inspect(|code| _ = ended.send(*code == 0 && !server.is_stopping.load(SeqCst)))
    })?;
    // Ranks that save and exit 0 when one trainer is evicted have not finished, and only that trainer can tell.
    let since = Instant::now();
    let is_worth_retrying = |host: &Host, error: &io::Error| {
        let is_early = since.elapsed() < LAST_CALL;
        if !is_early {
            say(&format!("the command exited 0, but may not have finished, since {} is gone: {error}", host.name));
        }
        is_early
    };
    let is_cut_short = code == 0 && !server.is_stopping.load(SeqCst) && !reach_hosts(server, is_worth_retrying);
    Ok(if is_cut_short { TERMINATED } else { code })
}

/// Whether every host has answered. It gives up when the pod is to stop, or when `retries` says so of a host that has not.
fn reach_hosts(server: &Server, mut retries: impl FnMut(&Host, &io::Error) -> bool) -> bool {
    let ask = |host: &Host| match client::status(&server.folder, host)? {
        status if status.is_stopping => Err(io::Error::other("it is stopping")),
        _ => Ok(()),
    };
    for some in server.group.hosts.chunks(HOSTS_AT_ONCE) {
        let mut open: Vec<&Host> = some.iter().collect();
        loop {
            let answers: Vec<io::Result<()>> = thread::scope(|scope| {
                let start = |host| thread::Builder::new().spawn_scoped(scope, move || ask(host));
                let asked: Vec<_> = open.iter().copied().map(start).collect();
                asked.into_iter().map(|asked| asked?.join().unwrap_or(Err(io::ErrorKind::Other.into()))).collect()
            });
            let failed: Vec<_> =
                open.iter().zip(answers).filter_map(|(host, answer)| Some((*host, answer.err()?))).collect();
            match failed.first() {
                _ if server.is_stopping.load(SeqCst) => return false,
                None => break,
                Some((host, error)) if !retries(host, error) => return false,
                Some(_) => thread::sleep(RETRY),
            }
            open = failed.into_iter().map(|(host, _)| host).collect();
        }
    }
    true
}

/// Keeps the verdict up to date until `end` says whether the command has succeeded.
fn watch_ranks(server: &Server, end: &Receiver<bool>) -> io::Result<()> {
    let (folder, hosts, started) = (&server.folder, &server.group.hosts, Instant::now());
    let mut watch = RankWatch::new(hosts.len() as u64 * u64::from(server.group.slots));
    loop {
        files::write_verdict(folder, watch.verdict(false))?;
        match end.recv_timeout(if started.elapsed() < PEER_PATIENCE { LOOK_EVERY.0 } else { LOOK_EVERY.1 }) {
            Err(RecvTimeoutError::Timeout) if server.is_stopping.load(SeqCst) => return Ok(()),
            Err(RecvTimeoutError::Timeout) => {}
            ended => return files::write_verdict(folder, watch.verdict(ended == Ok(true))),
        }
        let ask = |host: Option<&Host>| client::status(folder, host?).ok();
        if let [Some(first), Some(last)] = [hosts.first(), hosts.last()].map(ask) {
            watch.note([first.world_size, last.world_size], started.elapsed());
        }
    }
}

/// The supervisor itself sends SIGTERM to whichever processes are due one. Other signals are passed on.
fn run_command(command: &[OsString], signals: &mut Signals) -> io::Result<u8> {
    let [program, arguments @ ..] = command else { return Ok(0) };
    let child = Command::new(program).args(arguments).spawn();
    let mut child = child.map_err(|error| io::Error::other(format!("cannot start {}: {error}", program.display())))?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(processes::exit_code(status));
        }
        let others =
            signals.wait().filter(|signal| *signal != SIGCHLD).filter_map(|signal| Signal::try_from(signal).ok());
        others.for_each(|signal| processes::send(Pid::from_raw(child.id().cast_signed()), signal));
    }
}

fn say(words: &str) {
    // Training goes on without its log.
    let _ = io::stderr().write_all(format!("{LOG_PREFIX}{words}\n").as_bytes());
}
