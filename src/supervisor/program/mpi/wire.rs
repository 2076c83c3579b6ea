//! What the launcher and a host say to each other.
//!
//! A host takes no request from whoever connects to it. The caller only names a ticket, and the host fetches the request
//! for that ticket over a connection of its own to the launcher. So only the launcher can have it run a command.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};

/// Far above the longest command line that a shell takes.
const MOST_BYTES: u32 = 1 << 20;
const CHUNK: usize = 16 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    Status,
    /// A line for the shell. The caller's standard input follows on its connection, as it is.
    Run(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub is_stopping: bool,
    /// What a rank that runs on the host now was told of the number of ranks.
    pub world_size: Option<u32>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Message {
    Call { ticket: String },
    Fetch { ticket: String, host: String },
    Request(Request),
    Status(Status),
    Started,
    Exited(u8),
    Refused(String),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Frame {
    Message(Message),
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
}

impl Frame {
    pub fn write(&self, mut to: impl Write) -> io::Result<()> {
        let (kind, body) = match self {
            Self::Message(message) => (0, &serde_json::to_vec(message)?),
            Self::Stdout(bytes) => (1, bytes),
            Self::Stderr(bytes) => (2, bytes),
        };
        let length = u32::try_from(body.len()).map_err(io::Error::other)?;
        to.write_all(&[&[kind][..], &length.to_be_bytes(), body].concat())
    }

    /// Reads nothing beyond the frame.
    pub fn read(mut from: impl Read) -> io::Result<Self> {
        let mut head = [0; 5];
        from.read_exact(&mut head)?;
        let [kind, length @ ..] = head;
        let length = u32::from_be_bytes(length);
        if kind > 2 || length > MOST_BYTES {
            return Err(io::Error::other("the other end is no supervisor"));
        }
        let mut body = vec![0; length as usize];
        from.read_exact(&mut body)?;
        Ok(match kind {
            0 => Self::Message(serde_json::from_slice(&body)?),
            1 => Self::Stdout(body),
            _ => Self::Stderr(body),
        })
    }
}

impl Message {
    pub fn write(self, to: impl Write) -> io::Result<()> {
        Frame::Message(self).write(to)
    }

    /// A refusal is an error.
    pub fn read(from: impl Read) -> io::Result<Self> {
        match Frame::read(from)? {
            Frame::Message(Self::Refused(why)) => Err(io::Error::other(why)),
            Frame::Message(message) => Ok(message),
            Frame::Stdout(_) | Frame::Stderr(_) => Err(out_of_turn()),
        }
    }
}

pub fn out_of_turn() -> io::Error {
    io::Error::other("the other end spoke out of turn")
}

/// Hands on what is read as it comes. `io::copy` may splice, which locks a pipe for as long as a socket is silent.
pub fn relay(mut from: impl Read, mut to: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(length) => to(&buffer[..length])?,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
