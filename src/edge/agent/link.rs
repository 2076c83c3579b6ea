//! The agent's connection to the hub. A report leaves the outbox when the hub has stored its effect.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
    time::Duration,
};

use futures::{Sink, Stream, StreamExt, TryFutureExt};
use http::{HeaderValue, StatusCode, header::AUTHORIZATION};
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::{Instant, interval, sleep},
};
use tokio_tungstenite::{
    client_async_with_config,
    tungstenite::{self, Message as Frame, client::IntoClientRequest},
};

use super::Agent;
use crate::{
    edge::{
        EdgeKey, EdgeKind,
        location::hot_update_folder,
        socket::{self, HANDSHAKE, IDLE_TIMEOUT, Never, PING_EVERY, within},
        trust::{HUB_NAME, Ticket},
        wire::{self, Message, Operation},
    },
    model::{backoff, decode_text},
};

pub async fn stay_connected(agent: Arc<Agent>) {
    let (mut failures, mut said) = (0, String::new());
    loop {
        let started = Instant::now();
        let Err(why) = connect(&agent).await;
        failures = if started.elapsed() > IDLE_TIMEOUT { 1 } else { failures + 1 };
        if failures == 1 || why != said {
            tracing::warn!(hub = agent.config.hub, why, "not connected; working on, and trying again");
            said = why;
        }
        // So that a thousand nodes do not come back at once.
        let jitter = 0.5 + fastrand::f32() / 2.0;
        sleep(backoff(failures, Duration::from_millis(100), Duration::from_secs(5)).mul_f32(jitter)).await;
    }
}

/// It is read each time, so it may come or change while the agent runs.
fn read_ticket(node: &str, path: &Path) -> Result<Ticket, String> {
    let advice = format!("make one with `bellows enrol {node}`, or use --open for an open hub");
    let bytes = std::fs::read(path).map_err(|error| format!("no ticket at {} ({error}); {advice}", path.display()))?;
    match decode_text(&bytes).ok().and_then(|text| serde_json::from_str::<Ticket>(&text).ok()) {
        Some(ticket) if ticket.node == node => Ok(ticket),
        _ => Err(format!("{} is no ticket for this node; {advice}", path.display())),
    }
}

async fn connect(agent: &Agent) -> Result<Never, String> {
    let ticket = agent.config.ticket.as_deref().map(|path| read_ticket(&agent.config.node, path)).transpose()?;
    let stream = within(HANDSHAKE, TcpStream::connect(&agent.config.hub)).await?;
    let _ = stream.set_nodelay(true);
    let Some(ticket) = ticket else { return run_session(agent, stream, None).await };
    let name = ServerName::try_from(HUB_NAME).map_err(|error| error.to_string())?;
    let secured = within(HANDSHAKE, ticket.connector()?.connect(name, stream)).await;
    let stream = secured.map_err(|why| format!("{why}; the hub may be open, or not the ticket's"))?;
    run_session(agent, stream, Some(&ticket.token)).await
}

async fn run_session(
    agent: &Agent,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    token: Option<&str>,
) -> Result<Never, String> {
    let mut request = format!("ws://{}/", agent.config.hub).into_client_request().map_err(|error| error.to_string())?;
    let bearer = token.map(|token| (AUTHORIZATION.as_str(), format!("Bearer {token}")));
    for (name, value) in
        [(wire::NODE_HEADER, agent.config.node.clone()), (wire::BELLOWS_HEADER, "1".into())].into_iter().chain(bearer)
    {
        request.headers_mut().insert(name, HeaderValue::try_from(value).map_err(|_| "the ticket is damaged")?);
    }
    let handshake = client_async_with_config(request, stream, socket::limits(socket::MOST_DOWNSTREAM_BYTES));
    let explain = |error| match error {
        tungstenite::Error::Http(answer) if answer.status() == StatusCode::UNAUTHORIZED => {
            "the hub does not know this ticket; enrol the node again".into()
        }
        error if token.is_none() => format!("{error}; the hub may not be open"),
        error => error.to_string(),
    };
    let (socket, answer) = within(HANDSHAKE, handshake.map_err(explain)).await?;
    let (sink, frames) = socket.split();
    tracing::info!(hub = agent.config.hub, "connected");
    tokio::select! {
        result = receive_messages(agent, frames) => result,
        result = send_messages(agent, sink, answer.headers().contains_key(wire::BELLOWS_HEADER)) => result,
    }
}

async fn receive_messages(
    agent: &Agent,
    mut frames: impl Stream<Item = tungstenite::Result<Frame>> + Unpin,
) -> Result<Never, String> {
    let mut unconfirmed: BTreeSet<EdgeKey> = agent.objects.lock().keys().cloned().collect();
    loop {
        let Message { key, operation, id, content } = socket::receive(&mut frames).await?;
        match (operation, key) {
            (Operation::Insert, Some(key)) => {
                unconfirmed.remove(&key);
                match wire::read_object(key.clone(), &content) {
                    Some(object) => agent.keep(&key, Some(object))?,
                    None => tracing::warn!(object = %key, "skipped an object that cannot be read"),
                }
            }
            (Operation::Delete, Some(key)) => {
                // Only a deletion that has just happened rules out a successor that has it mounted.
                let is_done_with_folder =
                    !unconfirmed.contains(&key) && agent.held(&key).is_some_and(|job| agent.serves(&job));
                agent.keep(&key, None)?;
                if is_done_with_folder {
                    let _ = std::fs::remove_dir(agent.config.roots.own(&hot_update_folder(&key)));
                }
            }
            (Operation::Synced, _) => {
                std::mem::take(&mut unconfirmed).iter().try_for_each(|key| agent.keep(key, None))?
            }
            (Operation::Ack, _) => id.map_or(Ok(()), |id| agent.database.acknowledge(id))?,
            (Operation::Insert | Operation::Delete, None) | (Operation::Status | Operation::Unknown, _) => {
                tracing::debug!("skipped a message of an unknown kind")
            }
        }
    }
}

/// Sedna's own manager acknowledges nothing, and takes no notes but counts.
async fn send_messages(
    agent: &Agent,
    mut sink: impl Sink<Frame, Error = tungstenite::Error> + Unpin,
    is_bellows: bool,
) -> Result<Never, String> {
    let (mut last_sent, mut noted, mut pings) = (0, BTreeMap::new(), interval(PING_EVERY));
    socket::send(&mut sink, Frame::text(wire::HELLO)).await?;
    loop {
        while let Some((id, key, report)) = agent.database.report_after(last_sent)? {
            let message = Message { id: is_bellows.then_some(id), ..Message::new(Operation::Status, &key, &report) };
            socket::send(&mut sink, Frame::text(message.encode())).await?;
            if !is_bellows {
                agent.database.acknowledge(id)?;
            }
            last_sent = id;
        }
        let notes = agent.notes.lock().clone();
        for (key, note) in notes.iter().filter(|(key, note)| noted.get(*key) != Some(*note)) {
            if is_bellows || (key.kind == EdgeKind::Dataset && note.number_of_samples.is_some()) {
                socket::send(&mut sink, Frame::text(Message::new(Operation::Status, key, note).encode())).await?;
            }
        }
        noted = notes;
        tokio::select! {
            () = agent.has_outgoing.notified() => {}
            _ = pings.tick() => socket::send(&mut sink, Frame::Ping(Default::default())).await?,
        }
    }
}
