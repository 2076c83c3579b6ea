//! What a pod listens for: in a host the launcher's calls, and in the launcher the hosts' questions about those.

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
        mpsc,
    },
    thread,
    time::Duration,
};

use nix::unistd::getppid;

use super::{
    client, network, ranks,
    wire::{Frame, Message, Request, Status, out_of_turn, relay},
};
use crate::{processes, protocol::Mpi};

/// Connections that have yet to show who made them. Callers try again after being turned away.
const MOST_STRANGERS: usize = 128;
const AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

pub struct Server {
    pub folder: PathBuf,
    pub group: Mpi,
    pub is_stopping: Arc<AtomicBool>,
    strangers: AtomicUsize,
    commands: AtomicUsize,
}

impl Server {
    /// It serves for as long as the process lives.
    pub fn start(folder: &Path, group: Mpi, is_stopping: Arc<AtomicBool>) -> io::Result<Arc<Self>> {
        let port = group.own.port;
        let any = [SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)), (Ipv4Addr::UNSPECIFIED, port).into()];
        let listener = TcpListener::bind(&any[..])
            .map_err(|error| io::Error::other(format!("cannot listen for mpirun on port {port}: {error}")))?;
        let server = Self { folder: folder.into(), group, is_stopping, strangers: 0.into(), commands: 0.into() };
        let server = Arc::new(server);
        let serving = server.clone();
        thread::Builder::new().spawn(move || serving.accept(&listener))?;
        Ok(server)
    }

    pub fn has_commands(&self) -> bool {
        self.commands.load(SeqCst) > 0
    }

    fn accept(self: Arc<Self>, listener: &TcpListener) {
        for stream in listener.incoming() {
            let Ok(stream) = stream.inspect_err(|_| thread::sleep(AFTER_FAILED_ACCEPT)) else { continue };
            let server = self.clone();
            if self.strangers.fetch_add(1, SeqCst) >= MOST_STRANGERS
                || thread::Builder::new().spawn(move || server.serve(&stream)).is_err()
            {
                self.strangers.fetch_sub(1, SeqCst);
            }
        }
    }

    fn serve(&self, stream: &TcpStream) {
        let line = self.answer(stream);
        self.strangers.fetch_sub(1, SeqCst);
        if let Err(error) = line.and_then(|line| line.map_or(Ok(()), |line| self.run(&line, stream))) {
            // The caller may be gone.
            let _ = Message::Refused(error.to_string()).write(stream);
        }
    }

    /// Returns the command to run, if that is what the launcher asks for.
    fn answer(&self, stream: &TcpStream) -> io::Result<Option<String>> {
        stream.set_read_timeout(Some(network::ANSWER_PATIENCE))?;
        let answer = match Message::read(stream)? {
            Message::Fetch { ticket, host } => Message::Request(
                client::hand_over(&self.folder, &ticket, &host)
                    .ok_or_else(|| io::Error::other("the launcher has made no such request"))?,
            ),
            Message::Call { ticket } => match self.fetch(ticket)? {
                Request::Run(line) => return Ok(Some(line)),
                Request::Status => Message::Status(self.status()),
            },
            _ => return Err(out_of_turn()),
        };
        answer.write(stream).map(|()| None)
    }

    fn fetch(&self, ticket: String) -> io::Result<Request> {
        let launcher = network::connect(&self.folder, &self.group.launcher)
            .map_err(|error| io::Error::other(format!("it cannot reach the launcher: {error}")))?;
        Message::Fetch { ticket, host: self.group.own.name.clone() }.write(&launcher)?;
        match Message::read(&launcher)? {
            Message::Request(request) => Ok(request),
            _ => Err(out_of_turn()),
        }
    }

    /// MPI's daemons leave their parents, and so become the supervisor's children.
    fn status(&self) -> Status {
        let world_size = processes::descendants_of(getppid()).iter().filter_map(|p| ranks::world_size(p.pid)).max();
        Status { is_stopping: self.is_stopping.load(SeqCst), world_size }
    }

    fn run(&self, line: &str, stream: &TcpStream) -> io::Result<()> {
        self.commands.fetch_add(1, SeqCst);
        let result = self.spawn(line).and_then(|child| attend(child, stream));
        self.commands.fetch_sub(1, SeqCst);
        result
    }

    fn spawn(&self, line: &str) -> io::Result<Child> {
        if self.is_stopping.load(SeqCst) {
            return Err(io::Error::other("it is stopping"));
        }
        let shell = ["/bin/bash"].into_iter().find(|bash| Path::new(bash).exists()).unwrap_or("/bin/sh");
        let search_list = network::search_list_beside(&self.group.launcher).map(|list| ("LOCALDOMAIN", list));
        let mut command = Command::new(shell);
        command
            .args(["-c", line])
            .envs(search_list)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command.spawn().map_err(|error| io::Error::other(format!("it cannot start {shell}: {error}")))
    }
}

/// Connects the command to its caller. If that goes away, the command runs on, since it may be saving its work.
fn attend(mut child: Child, stream: &TcpStream) -> io::Result<()> {
    stream.set_read_timeout(None)?;
    Message::Started.write(stream)?;
    if let Some(mut stdin) = child.stdin.take() {
        let input = stream.try_clone()?;
        thread::Builder::new().spawn(move || relay(input, |bytes| stdin.write_all(bytes)))?;
    }
    let (sender, frames) = mpsc::sync_channel(1);
    let forward = |output: Option<Box<dyn Read + Send>>, frame: fn(Vec<u8>) -> Frame| {
        let sender = sender.clone();
        let send = move |bytes: &[u8]| sender.send(frame(bytes.into())).map_err(io::Error::other);
        thread::Builder::new().spawn(move || output.map(|output| relay(output, send)))
    };
    forward(child.stdout.take().map(|output| Box::new(output) as _), Frame::Stdout)?;
    forward(child.stderr.take().map(|output| Box::new(output) as _), Frame::Stderr)?;
    drop(sender);
    frames.iter().for_each(|frame| _ = frame.write(stream));
    Message::Exited(processes::exit_code(child.wait()?)).write(stream)
}
