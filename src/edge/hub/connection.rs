//! One node's connection. Whatever goes wrong in it ends only that.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use chrono::Utc;
use futures::{Sink, Stream, StreamExt};
use http::{HeaderValue, StatusCode, header::AUTHORIZATION};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::mpsc,
    task::JoinSet,
    time::{Instant, interval, sleep},
};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::{
    accept_hdr_async_with_config,
    tungstenite::{
        self, Message as Frame,
        handshake::server::{Callback, ErrorResponse, Request, Response},
    },
};

use super::{Hub, Session};
use crate::{
    edge::{
        rules::PendingReport,
        socket::{self, HANDSHAKE, Never, PING_EVERY, within},
        trust,
        wire::{self, Message, Operation, Report},
    },
    model::is_name,
};

const MOST_CONNECTIONS: usize = 10_000;
/// A node that has this many reports under way is not read from.
const MOST_UNACKNOWLEDGED: usize = 64;

/// Who may connect.
pub enum Auth {
    /// Anyone, as any node, without TLS.
    Open,
    /// With the latest data of the hub's Secret.
    Tickets(TlsAcceptor, Mutex<BTreeMap<String, String>>),
}

#[derive(Default)]
struct Peer {
    node: String,
    token_digest: String,
    is_bellows: bool,
}

impl Auth {
    fn admits(&self, peer: &Peer) -> bool {
        match self {
            Self::Open => true,
            Self::Tickets(_, secret) => secret.lock().get(&trust::entry(&peer.node)) == Some(&peer.token_digest),
        }
    }
}

struct Handshake<'a>(&'a Auth, &'a mut Peer);

impl Callback for Handshake<'_> {
    fn on_request(self, request: &Request, mut response: Response) -> Result<Response, ErrorResponse> {
        let Self(auth, peer) = self;
        let header = |name: &str| request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        *peer = Peer {
            node: header(wire::NODE_HEADER).into(),
            token_digest: trust::digest(header(AUTHORIZATION.as_str()).trim_start_matches("Bearer ")),
            is_bellows: !header(wire::BELLOWS_HEADER).is_empty(),
        };
        if is_name(&peer.node) && auth.admits(peer) {
            response.headers_mut().insert(wire::BELLOWS_HEADER, HeaderValue::from(1));
            return Ok(response);
        }
        let mut refusal = ErrorResponse::new(None);
        *refusal.status_mut() = if is_name(&peer.node) { StatusCode::UNAUTHORIZED } else { StatusCode::BAD_REQUEST };
        Err(refusal)
    }
}

pub async fn serve(hub: Arc<Hub>, listener: TcpListener, auth: Arc<Auth>) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = listener.accept().await;
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok((stream, peer)) if connections.len() < MOST_CONNECTIONS => {
                let (hub, auth) = (hub.clone(), auth.clone());
                connections.spawn(async move {
                    let Err(why) = accept(&hub, stream, &auth).await;
                    tracing::debug!(%peer, why, "a connection to the hub ended");
                });
            }
            Ok(_) => tracing::warn!("the hub has its {MOST_CONNECTIONS} connections, and refuses another"),
            Err(error) => {
                tracing::warn!(%error, "the hub cannot accept a connection");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn accept(hub: &Hub, stream: TcpStream, auth: &Auth) -> Result<Never, String> {
    let _ = stream.set_nodelay(true);
    match auth {
        Auth::Open => run_session(hub, stream, auth).await,
        Auth::Tickets(tls, _) => run_session(hub, within(HANDSHAKE, tls.accept(stream)).await?, auth).await,
    }
}

pub async fn run_session(hub: &Hub, stream: impl AsyncRead + AsyncWrite + Unpin, auth: &Auth) -> Result<Never, String> {
    let (mut peer, limits) = (Peer::default(), socket::limits(socket::MOST_UPSTREAM_BYTES));
    let socket = within(HANDSHAKE, accept_hdr_async_with_config(stream, Handshake(auth, &mut peer), limits)).await?;
    let ((sink, frames), session) = (socket.split(), hub.join(&peer.node, peer.is_bellows));
    let frames = frames.inspect(|_| *session.heard.lock() = Instant::now());
    let (acks, acknowledged) = mpsc::channel(MOST_UNACKNOWLEDGED);
    tracing::info!(node = peer.node, "connected");
    let Err(why) = tokio::select! {
        result = receive_messages(hub, &session, frames, acks) => result,
        result = send_messages(hub, &session, sink, acknowledged, || auth.admits(&peer)) => result,
        () = session.replaced.notified() => Err("a newer connection has replaced it".into()),
    };
    hub.leave(&session);
    tracing::info!(node = peer.node, why, "disconnected");
    Err(why)
}

async fn receive_messages(
    hub: &Hub,
    session: &Session,
    mut frames: impl Stream<Item = tungstenite::Result<Frame>> + Unpin,
    acks: mpsc::Sender<Option<u64>>,
) -> Result<Never, String> {
    loop {
        let Message { key, operation, id, content } = socket::receive(&mut frames).await?;
        let permit = acks.clone().reserve_owned().await.map_err(|error| error.to_string())?;
        match key.filter(|_| operation == Operation::Status).zip(Report::read(&content)) {
            Some((key, report)) => {
                let pending = PendingReport { node: session.node.clone(), report, id, received: Utc::now() };
                hub.receive(&key, pending, (permit, id));
            }
            None => {
                if !content.is_empty() {
                    tracing::warn!(node = session.node, "skipped a message of an unknown kind or shape");
                }
                permit.send(id);
            }
        }
    }
}

async fn send_messages(
    hub: &Hub,
    session: &Arc<Session>,
    mut sink: impl Sink<Frame, Error = tungstenite::Error> + Unpin,
    mut acknowledged: mpsc::Receiver<Option<u64>>,
    is_admitted: impl Fn() -> bool,
) -> Result<Never, String> {
    let (mut messages, mut pings) = (hub.updates(session, true), interval(PING_EVERY));
    pings.reset();
    loop {
        if !is_admitted() {
            return Err("its enrolment has been revoked or replaced".into());
        }
        for message in messages {
            socket::send(&mut sink, Frame::text(message.encode())).await?;
        }
        messages = tokio::select! {
            () = session.changed.notified() => hub.updates(session, false),
            Some(id) = acknowledged.recv() => Vec::from_iter(id.map(|_| Message { operation: Operation::Ack, id, ..Message::default() })),
            _ = pings.tick() => {
                socket::send(&mut sink, Frame::Ping(Default::default())).await?;
                // Sedna's local controller handles messages in any order, and counts on being told again.
                if session.is_bellows { Vec::new() } else { hub.updates(session, true) }
            }
        };
    }
}
