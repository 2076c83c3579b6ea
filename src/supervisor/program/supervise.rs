//! The supervisor's loop, which follows the daemon's instructions and the kubelet's signals.

use std::{
    env,
    ffi::OsString,
    fs, io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use signal_hook::{consts::signal::*, iterator::Signals};

use super::{
    attempt::{Attempt, Outcome},
    output::{Output, report_line},
    processes,
    protocol::{
        INSTRUCTION_FILE, Instruction, OWN_FOLDER, Order, POD_FOLDER, Report, SETTINGS_VARIABLE, Settings, State,
        UID_FILE, WROTE_CHECKPOINT,
    },
};

/// How often the instruction is looked at. Output and signals end the wait at once.
const TICK: Duration = Duration::from_millis(100);
/// How long a pod whose command has failed waits to be told that it is wanted for the next attempt.
const HOLD_AFTER_FAILURE: Duration = Duration::from_secs(15);
/// A script may also exit 0 because a peer was told to stop, a moment before this pod is told.
const HOLD_AFTER_SUCCESS: Duration = Duration::from_secs(2);
/// In case the daemon's clock is ahead of this node's.
const LONGEST_STOP_DELAY: Duration = Duration::from_secs(2);
/// What a shell reports for a process that a signal ended.
const KILLED: i32 = 128 + SIGKILL;
const TERMINATED: i32 = 128 + SIGTERM;

#[derive(Debug, PartialEq, Eq)]
enum Move {
    Start,
    Stop,
    /// Say that the pod is ready for another attempt.
    Park,
    Exit,
}

/// What to do next, if anything. `held` is the time since the command ended.
fn next_move(report: &Report, told: &Instruction, is_terminating: bool, held: Duration) -> Option<Move> {
    let must_exit = is_terminating || told.order == Order::Exit;
    let (is_next, has_run) = (told.attempt > report.attempt, report.state != State::Waiting);
    let has_succeeded = report.exit.as_ref().is_some_and(|exit| exit.code == 0);
    let hold = if has_succeeded { HOLD_AFTER_SUCCESS } else { HOLD_AFTER_FAILURE };
    match report.state {
        State::Running => (must_exit || is_next || told.order == Order::Stop).then_some(Move::Stop),
        State::Stopping => None,
        _ if must_exit => Some(Move::Exit),
        _ if told.order == Order::Run && (is_next || !has_run) => Some(Move::Start),
        State::Stopped if !is_next => None,
        _ if told.order == Order::Stop => Some(Move::Park),
        State::Exited => (!told.in_place || held >= hold).then_some(Move::Exit),
        State::Waiting | State::Stopped => None,
    }
}

struct Supervisor<'a> {
    folder: &'a Path,
    command: &'a [OsString],
    settings: Settings,
    output: Output,
    told: Instruction,
    report: Report,
    attempt: Option<Attempt>,
    /// Of the latest attempt that has ended, with when it did.
    outcome: Option<(Outcome, Instant)>,
    probe: Option<TcpListener>,
}

/// Returns the code to exit with, which is the command's.
pub fn supervise(folder: &Path, command: &[OsString]) -> io::Result<u8> {
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGQUIT, SIGHUP, SIGUSR1, SIGUSR2, SIGWINCH, SIGCHLD])?;
    processes::adopt_orphans()?;
    let pod_folder = folder.ancestors().find(|root| root.join(OWN_FOLDER) == folder).unwrap_or(folder).join(POD_FOLDER);
    let mut instructions = Instructions { file: pod_folder.join(INSTRUCTION_FILE), version: None };
    // Without an instruction the command just runs, as it would without a supervisor.
    let told = instructions.news().unwrap_or(Instruction { order: Order::Run, ..Instruction::default() });
    let pod = fs::read_to_string(pod_folder.join(UID_FILE)).unwrap_or_default();
    let settings: Settings = serde_json::from_str(&env::var(SETTINGS_VARIABLE).unwrap_or_default()).unwrap_or_default();
    let mut supervisor = Supervisor {
        folder,
        command,
        output: Output::new(settings.log_file.as_deref())?,
        settings,
        report: Report { pod, attempt: told.attempt, ..Report::default() },
        told,
        attempt: None,
        outcome: None,
        probe: None,
    };
    if supervisor.told.order == Order::Wait {
        supervisor.say(State::Waiting, "waiting to join the group when it restarts");
    }
    let mut is_terminating = false;
    loop {
        for signal in signals.pending().filter(|signal| *signal != SIGCHLD) {
            is_terminating |= signal == SIGTERM;
            supervisor.forward(signal);
        }
        if let Some(news) = instructions.news() {
            supervisor.hear(news);
        }
        if let Err(why) = supervisor.follow_attempt() {
            supervisor.output.say(&why.to_string());
            return Ok(supervisor.attempt.and_then(|attempt| attempt.exit_code()).unwrap_or(KILLED) as u8);
        }
        let held = supervisor.outcome.as_ref().map(|(_, ended)| ended.elapsed()).unwrap_or_default();
        match next_move(&supervisor.report, &supervisor.told, is_terminating, held) {
            Some(Move::Start) => supervisor.start()?,
            Some(Move::Stop) => supervisor.stop(is_terminating),
            Some(Move::Park) => supervisor.park(),
            Some(Move::Exit) => return Ok(supervisor.exit()),
            None => supervisor.output.relay(TICK),
        }
    }
}

impl Supervisor<'_> {
    /// A daemon that has lost its lease may still have a write on its way, which must not undo a later one.
    fn hear(&mut self, news: Instruction) {
        if (news.attempt, news.order) >= (self.told.attempt, self.told.order) {
            let stop_at = news
                .stop_at
                .and_then(|at| SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(at.try_into().ok()?)));
            let wait = stop_at.and_then(|at| at.duration_since(SystemTime::now()).ok()).unwrap_or_default();
            let until = Instant::now() + wait.min(LONGEST_STOP_DELAY);
            while Instant::now() < until {
                self.output.relay(until.saturating_duration_since(Instant::now()));
            }
            self.told = news;
        }
    }

    /// SIGTERM is not simply passed on, because shells and some launchers would keep it from the workers.
    fn forward(&mut self, signal: i32) {
        let is_stop_signal = [SIGINT, SIGQUIT].contains(&signal);
        match &self.attempt {
            Some(attempt) if signal != SIGTERM => attempt.signal(signal),
            // An image may name one of these as its stop signal.
            None if is_stop_signal => self.told.order = Order::Exit,
            _ => {}
        }
    }

    fn start(&mut self) -> io::Result<()> {
        self.report = Report { pod: self.report.pod.clone(), attempt: self.told.attempt, ..Report::default() };
        let place = self.told.group.as_ref().map(|group| format!(" as node {} of {}", group.rank, group.size));
        // The daemon stops waiting at this report, so it must not come before the command. Its output is relayed later.
        let attempt = Attempt::start(self.folder, self.command, &self.settings, &self.told, &self.output);
        self.say(State::Running, &format!("starting attempt {}{}", self.told.attempt, place.unwrap_or_default()));
        self.attempt = Some(attempt?);
        Ok(())
    }

    fn stop(&mut self, is_terminating: bool) {
        let cause = if is_terminating || self.told.cause.is_empty() { "the pod is stopping" } else { &self.told.cause };
        let words = format!("stopping attempt {}, so errors from here on are expected: {cause}", self.report.attempt);
        self.say(State::Stopping, &words);
        self.attempt.iter_mut().for_each(Attempt::stop);
    }

    fn park(&mut self) {
        let words = match &self.report.exit {
            Some(exit) if !exit.was_stopped && !self.told.cause.is_empty() => format!(": {}", self.told.cause),
            _ => String::new(),
        };
        if self.told.attempt > self.report.attempt {
            self.report = Report { pod: self.report.pod.clone(), attempt: self.told.attempt, ..Report::default() };
        }
        self.say(State::Stopped, &format!("no process is left, so this pod is free for another attempt{words}"));
    }

    fn follow_attempt(&mut self) -> io::Result<()> {
        let Some(attempt) = &mut self.attempt else { return Ok(()) };
        // Another pod on the host's network may have the port for now. The daemon then reads the reports a little later.
        self.probe = self.probe.take().or_else(|| listen(self.settings.probe_port?));
        while self.probe.as_ref().is_some_and(|probe| probe.accept().is_ok()) {}
        let ended = attempt.follow(self.outcome.as_ref().map(|(outcome, _)| outcome))?;
        let (saved, has_peers) =
            (attempt.checkpoints.saved(), attempt.has_peers(ended.as_ref().map(|outcome| &outcome.exit)));
        let is_mpi = attempt.is_mpi();
        if ended.is_some() {
            self.output.drain();
        }
        if let Some(folder) = saved {
            self.output.say(&format!("{WROTE_CHECKPOINT}{}", folder.display()));
        }
        if has_peers.is_some() && has_peers != self.report.has_peers {
            self.report.has_peers = has_peers;
            let words = match (has_peers == Some(true), is_mpi) {
                (true, false) => "connected to the other trainers",
                (false, false) => {
                    "this trainer has not connected to any other trainer of its job, so it may be training alone"
                }
                (true, true) => "every slot of the trainers has a rank",
                (false, true) => "some slots of the trainers have no rank, so they are idle",
            };
            self.say(self.report.state, words);
        }
        if let Some(outcome) = ended {
            let killed = if outcome.was_killed { ", and what outlasted the grace period was killed" } else { "" };
            let words = format!("attempt {} exited with code {}{killed}", self.report.attempt, outcome.exit.code);
            (self.report.exit, self.attempt, self.probe) = (Some(outcome.exit.clone()), None, None);
            self.outcome = Some((outcome, Instant::now()));
            self.say(State::Exited, &words);
        }
        Ok(())
    }

    fn say(&mut self, state: State, words: &str) {
        self.report.state = state;
        self.output.report(words, &self.report);
    }

    /// A pod's status has its termination message, so the daemon learns of a short run's peers without reading a log.
    fn exit(&self) -> u8 {
        let code = self.outcome.as_ref().map_or(TERMINATED, |(outcome, _)| outcome.exit.code);
        let log = &self.settings.termination_log;
        if code == 0 && self.report.has_peers.is_some() && fs::metadata(log).is_ok_and(|file| file.len() == 0) {
            let _ = fs::write(log, report_line("", &self.report));
        }
        code as u8
    }
}

fn listen(port: u16) -> Option<TcpListener> {
    let any = [SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)), (Ipv4Addr::UNSPECIFIED, port).into()];
    TcpListener::bind(&any[..]).ok().filter(|listener| listener.set_nonblocking(true).is_ok())
}

struct Instructions {
    file: PathBuf,
    version: Option<(u64, i64, i64)>,
}

impl Instructions {
    /// The kubelet replaces the file as a whole.
    fn news(&mut self) -> Option<Instruction> {
        use std::os::unix::fs::MetadataExt;
        let version = fs::metadata(&self.file).map(|file| (file.ino(), file.mtime(), file.mtime_nsec())).ok();
        let text = fs::read(Some(&self.file).filter(|_| version != self.version)?).ok()?;
        self.version = version;
        serde_json::from_slice(&text).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::CommandExit;

    #[test]
    fn a_command_starts_only_when_the_last_has_ended_and_never_twice_for_one_attempt() {
        use {Move as M, State as S};
        let second = Duration::from_secs(1);
        for (state, (attempt, order), held, expected) in [
            (S::Waiting, (1, Order::Wait), second, None),
            (S::Waiting, (1, Order::Run), second, Some(M::Start)),
            (S::Waiting, (1, Order::Stop), second, Some(M::Park)),
            (S::Running, (1, Order::Run), second, None),
            (S::Running, (1, Order::Stop), second, Some(M::Stop)),
            (S::Running, (2, Order::Run), second, Some(M::Stop)),
            (S::Stopping, (2, Order::Run), second, None),
            (S::Exited, (1, Order::Run), second, None),
            (S::Exited, (1, Order::Run), HOLD_AFTER_FAILURE, Some(M::Exit)),
            (S::Exited, (1, Order::Stop), HOLD_AFTER_FAILURE, Some(M::Park)),
            (S::Stopped, (1, Order::Stop), HOLD_AFTER_FAILURE, None),
            (S::Stopped, (2, Order::Wait), HOLD_AFTER_FAILURE, None),
            (S::Stopped, (2, Order::Run), second, Some(M::Start)),
            (S::Stopped, (2, Order::Stop), second, Some(M::Park)),
            (S::Stopped, (1, Order::Exit), second, Some(M::Exit)),
        ] {
            let exit = Some(CommandExit { code: 1, ..CommandExit::default() });
            let report = Report { attempt: 1, state, exit, ..Report::default() };
            let told = Instruction { attempt, order, in_place: true, ..Instruction::default() };
            assert_eq!(next_move(&report, &told, false, held), expected, "{state:?}, told {attempt} {order:?}");
        }
    }
}
