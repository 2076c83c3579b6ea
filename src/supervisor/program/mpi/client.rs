//! The launcher's side of a request to a host.

use std::{
    fs::{self, File},
    io::{self, Read},
    net::TcpStream,
    path::Path,
};

use super::{
    files, network,
    wire::{Message, Request, Status, out_of_turn},
};
use crate::protocol::Host;

pub struct Failure {
    pub error: io::Error,
    /// The host has fetched the request, and so may have carried it out.
    pub was_fetched: bool,
}

/// The host's first answer, and the connection for the rest.
pub fn call(folder: &Path, host: &Host, request: &Request) -> Result<(Message, TcpStream), Failure> {
    let ticket = leave(folder, host, request).map_err(|error| Failure { error, was_fetched: false })?;
    let answer = network::connect(folder, host).and_then(|stream| {
        Message::Call { ticket: ticket.clone() }.write(&stream)?;
        Ok((Message::read(&stream)?, stream))
    });
    let was_fetched = fs::remove_file(files::requests(folder).join(ticket)).is_err();
    match answer {
        Ok(_) if !was_fetched => Err(Failure { error: io::Error::other("another pod has its address"), was_fetched }),
        answer => answer.map_err(|error| Failure { error, was_fetched }),
    }
}

pub fn status(folder: &Path, host: &Host) -> io::Result<Status> {
    match call(folder, host, &Request::Status).map_err(|failure| failure.error)? {
        (Message::Status(status), _) => Ok(status),
        _ => Err(out_of_turn()),
    }
}

/// Keeps the request for its host, and returns the ticket.
fn leave(folder: &Path, host: &Host, request: &Request) -> io::Result<String> {
    let mut random = [0; 16];
    File::open("/dev/urandom")?.read_exact(&mut random)?;
    let ticket = format!("{:032x}", u128::from_ne_bytes(random));
    fs::write(files::requests(folder).join(&ticket), serde_json::to_vec(&(&host.name, request))?)?;
    Ok(ticket)
}

/// The request that was left for this host. A ticket works once.
pub fn hand_over(folder: &Path, ticket: &str, host: &str) -> Option<Request> {
    let is_ticket = ticket.bytes().all(|byte| byte.is_ascii_hexdigit());
    let file = is_ticket.then(|| files::requests(folder).join(ticket))?;
    let (meant_for, request): (String, Request) = serde_json::from_slice(&fs::read(&file).ok()?).ok()?;
    (meant_for == host && fs::remove_file(file).is_ok()).then_some(request)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_handed_over_once_and_only_to_its_host() {
        let folder = tempfile::tempdir().unwrap();
        let (folder, host, request) =
            (folder.path(), Host { name: "a.job".into(), port: 1 }, Request::Run("id".into()));
        fs::create_dir_all(files::requests(folder)).unwrap();
        let ticket = leave(folder, &host, &request).unwrap();
        assert_ne!(ticket, leave(folder, &host, &request).unwrap());
        for (ticket, host) in [(&*ticket, "b.job"), ("0", "a.job"), ("", "a.job"), (&format!("./{ticket}"), "a.job")] {
            assert_eq!(hand_over(folder, ticket, host), None, "{ticket} for {host}");
        }
        assert_eq!([(); 2].map(|()| hand_over(folder, &ticket, "a.job")), [Some(request), None]);
    }
}
