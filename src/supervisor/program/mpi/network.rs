//! Finds and connects to the job's other pods.

use std::{
    fs,
    io::{self, Write},
    net::{IpAddr, TcpStream, ToSocketAddrs},
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use crate::protocol::{Host, PROGRAM};

/// The address of a pod that is gone may swallow packets.
const CONNECT_PATIENCE: Duration = Duration::from_secs(3);
/// How long the other end has for each message, until a command runs.
pub const ANSWER_PATIENCE: Duration = Duration::from_secs(15);

pub fn connect(folder: &Path, host: &Host) -> io::Result<TcpStream> {
    // In a process of its own, because a static C library may crash on the image's name service modules.
    let mut lookup = Command::new(folder.join(PROGRAM));
    let found = lookup.args(["addresses", &host.name]).stdin(Stdio::null()).output()?.stdout;
    let mut failure = io::Error::other(format!("{} is not in DNS", host.name));
    for address in String::from_utf8_lossy(&found).lines().filter_map(|line| line.parse::<IpAddr>().ok()) {
        match TcpStream::connect_timeout(&(address, host.port).into(), CONNECT_PATIENCE) {
            Ok(stream) => return stream.set_read_timeout(Some(ANSWER_PATIENCE)).map(|()| stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

/// The name is asked for in full. Otherwise one that is not there yet would be looked for outside the namespace too.
pub fn print_addresses(name: &str) -> io::Result<()> {
    let domain = namespace_domain(&search_list()).filter(|_| name.parse::<IpAddr>().is_err()).map(str::to_owned);
    let name = domain.map_or_else(|| name.to_owned(), |domain| format!("{name}.{domain}."));
    (name, 0).to_socket_addrs()?.try_for_each(|address| writeln!(io::stdout(), "{}", address.ip()))
}

/// A search list with which `pod` alone finds `pod.service`. Hydra's proxies know their launcher only by that.
pub fn search_list_beside(host: &Host) -> Option<String> {
    let (list, (_, service)) = (search_list(), host.name.split_once('.')?);
    Some(format!("{service}.{} {list}", namespace_domain(&list)?))
}

fn search_list() -> String {
    let settings = fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    settings.lines().rev().find_map(|line| line.strip_prefix("search ")).unwrap_or_default().into()
}

/// The kubelet puts `NAMESPACE.svc.CLUSTER` first.
fn namespace_domain(search_list: &str) -> Option<&str> {
    let first = search_list.split_whitespace().next()?.trim_end_matches('.');
    (first.split('.').nth(1) == Some("svc")).then_some(first)
}
