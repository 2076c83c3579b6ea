//! Sees whether an attempt has ever had a TCP connection to another pod of its job.
//!
//! Every framework's trainers first meet over TCP, whatever they train over. The launchers' own rendezvous does not count,
//! since `torchrun` also starts scripts that never join a group. When in doubt, nothing is said.

use std::{
    cell::LazyCell,
    collections::{HashMap, HashSet},
    fs, io,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use super::{
    processes::{self, Process},
    protocol::{CommandExit, Group, PEER_PATIENCE, PROGRAM, Settings},
    scripts,
};

const SHORT_RUN: Duration = Duration::from_secs(15);
/// The time between looks at the connections, and between lookups of the job's addresses: at first, and once a trainer counts as alone.
const LOOK_EVERY: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(2));
const RESOLVE_EVERY: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(30));
/// How long the exit of a command that has succeeded may wait for one more lookup.
const LAST_LOOKUP: Duration = Duration::from_secs(2);
const ADDRESSES_FILE: &str = "peers";
const MOST_REMOTES: usize = 4096;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Connection {
    local: SocketAddr,
    remote: SocketAddr,
}

pub struct Peers {
    folder: PathBuf,
    settings: Settings,
    size: usize,
    rendezvous_port: Option<u16>,
    started: Instant,
    last_look: Option<Instant>,
    last_lookup: Option<Instant>,
    /// Closed connections stay listed for a minute, so these are an earlier attempt's.
    earlier: HashSet<Connection>,
    remotes: HashSet<IpAddr>,
    addresses: HashSet<IpAddr>,
    has_launcher: bool,
    has_met: bool,
}

impl Peers {
    pub fn new(folder: &Path, settings: &Settings, group: Option<&Group>) -> Self {
        let _ = fs::remove_file(folder.join(ADDRESSES_FILE));
        Self {
            folder: folder.into(),
            settings: settings.clone(),
            size: group.map_or(1, |group| group.size as usize),
            rendezvous_port: group.and_then(|group| Some(group.rendezvous.as_ref()?.1)),
            started: Instant::now(),
            last_look: None,
            last_lookup: None,
            earlier: connections().into_iter().map(|(connection, _)| connection).collect(),
            remotes: HashSet::new(),
            addresses: HashSet::new(),
            has_launcher: false,
            has_met: false,
        }
    }

    pub fn has_met(&self) -> bool {
        self.has_met
    }

    pub fn are_expected(&self) -> bool {
        self.size > 1
    }

    /// Whether the attempt has peers, once that can be said. One that has failed or was stopped may have been on its way.
    pub fn verdict(&mut self, exit: Option<&CommandExit>) -> Option<bool> {
        let has_ended = exit.is_some_and(|exit| exit.code == 0 && !exit.was_stopped);
        if has_ended && !self.has_met && self.size > 1 {
            self.take_a_last_look();
        }
        let is_sure = self.remotes.is_empty() || self.addresses.len() >= self.size;
        // The workers of a launcher may come and go between two looks.
        let patience = if has_ended { SHORT_RUN * u32::from(self.has_launcher) } else { PEER_PATIENCE };
        let is_alone = self.size > 1 && is_sure && self.started.elapsed() >= patience;
        (self.has_met || is_alone).then_some(self.has_met)
    }

    pub fn look(&mut self) {
        let is_early = self.started.elapsed() < PEER_PATIENCE;
        let is_due = |last: Option<Instant>, (early, late)| {
            last.is_none_or(|last| last.elapsed() >= if is_early { early } else { late })
        };
        if self.has_met || self.size < 2 || !is_due(self.last_look, LOOK_EVERY) {
            return;
        }
        self.last_look = Some(Instant::now());
        self.note_connections();
        if !self.has_met && !self.remotes.is_empty() && is_due(self.last_lookup, RESOLVE_EVERY) {
            self.last_lookup = Some(Instant::now());
            let _ = self.look_up();
        }
    }

    /// A connection that was made just before the exit has had no lookup yet, or one that was killed with the command.
    fn take_a_last_look(&mut self) {
        self.note_connections();
        if self.has_met || self.remotes.is_empty() || self.addresses.len() >= self.size {
            return;
        }
        let (Ok(mut lookup), since) = (self.look_up(), Instant::now()) else { return };
        while lookup.try_wait().is_ok_and(|exit| exit.is_none()) && since.elapsed() < LAST_LOOKUP {
            thread::sleep(Duration::from_millis(10));
        }
        let _ = lookup.kill();
        self.note_connections();
    }

    /// In a process of its own, because a static C library may crash on the image's name service modules.
    fn look_up(&self) -> io::Result<Child> {
        let mut lookup = Command::new(self.folder.join(PROGRAM));
        lookup.args(["resolve", &self.settings.service]).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
    }

    fn note_connections(&mut self) {
        let (connections, own) = (connections(), LazyCell::new(own_sockets));
        for (connection, socket) in connections {
            let Connection { local, remote } = connection;
            // On the host's network the list has other programs' connections too, and a peer may have our own address.
            let is_ours =
                if self.settings.has_host_network { own.contains_key(&socket) } else { remote.ip() != local.ip() };
            let is_probe = Some(local.port()) == self.settings.probe_port;
            if !is_ours || is_probe || remote.ip().is_loopback() || self.earlier.contains(&connection) {
                continue;
            }
            if [local, remote].iter().any(|end| Some(end.port()) == self.rendezvous_port) {
                self.has_launcher |= own.values().any(|owner| *owner == Owner::Launcher);
                self.has_met |= own.get(&socket).map_or(!self.has_launcher, |owner| *owner == Owner::Script);
                self.addresses.insert(remote.ip());
            } else if self.remotes.len() < MOST_REMOTES {
                self.remotes.insert(remote.ip());
            }
        }
        let resolved = fs::read_to_string(self.folder.join(ADDRESSES_FILE)).unwrap_or_default();
        self.addresses.extend(resolved.lines().filter_map(|line| line.parse::<IpAddr>().ok()));
        self.has_met |= !self.remotes.is_disjoint(&self.addresses);
    }
}

/// Writes the addresses of the job's pods where [`Peers`] looks for them.
pub fn resolve(folder: &Path, service: &str) -> io::Result<()> {
    let lines: String = (service, 0).to_socket_addrs()?.map(|address| format!("{}\n", address.ip())).collect();
    let partial = folder.join(ADDRESSES_FILE).with_extension("partial");
    fs::write(&partial, lines)?;
    fs::rename(partial, folder.join(ADDRESSES_FILE))
}

/// Each with the inode of its socket.
fn connections() -> Vec<(Connection, String)> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|table| fs::read_to_string(table).unwrap_or_default());
    tables.iter().flat_map(|table| table.lines().filter_map(connection)).collect()
}

fn connection(line: &str) -> Option<(Connection, String)> {
    /// The kernel's numbers for a socket that is connecting, being connected to, closed or listening.
    const UNCONNECTED: [&str; 4] = ["02", "03", "07", "0A"];
    let [_, local, remote, state, _, _, _, _, _, inode, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    let connection = Connection { local: address(local)?, remote: address(remote)? };
    (!UNCONNECTED.contains(&state)).then(|| (connection, format!("socket:[{inode}]")))
}

/// The kernel prints an address as 32-bit words, each in the machine's byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (ip, port) = text.split_once(':')?;
    let word = |at: usize| Some(u32::from_str_radix(ip.get(at * 8..at * 8 + 8)?, 16).ok()?.to_ne_bytes());
    let ip = match ip.len() {
        8 => IpAddr::from(word(0)?),
        _ => IpAddr::from(<[u8; 16]>::try_from([word(0)?, word(1)?, word(2)?, word(3)?].concat()).ok()?),
    };
    Some(SocketAddr::new(ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Launcher,
    Script,
}

/// The sockets of the command's processes. Parents come first, and a child may still hold its parent's.
fn own_sockets() -> HashMap<String, Owner> {
    let mut sockets = HashMap::new();
    for Process { pid, .. } in processes::descendants() {
        let owner =
            if scripts::is_launcher(&processes::words(pid, "cmdline")) { Owner::Launcher } else { Owner::Script };
        let files = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        for target in files.filter_map(|file| fs::read_link(file.path()).ok()) {
            sockets.entry(target.to_string_lossy().into()).or_insert(owner);
        }
    }
    sockets
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_real_connection_is_listed_and_a_listener_is_not() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = listener.local_addr().unwrap();
        let is_listed =
            || connections().iter().any(|(connection, _)| [connection.local, connection.remote].contains(&server));
        assert!(!is_listed());
        let _client = TcpStream::connect(server).unwrap();
        assert!(is_listed());
    }

    #[test]
    fn an_ipv4_peer_of_an_ipv6_socket_has_its_ipv4_address() {
        let words =
            [[0; 4], [0; 4], [0, 0, 255, 255], [10, 0, 0, 7]].map(|word| format!("{:08X}", u32::from_ne_bytes(word)));
        assert_eq!(address(&format!("{}:733C", words.concat())), "10.0.0.7:29500".parse().ok());
    }
}
