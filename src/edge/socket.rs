//! The limits and deadlines that both ends of a connection keep.

use std::{io::ErrorKind::UnexpectedEof, time::Duration};

use futures::{Sink, SinkExt, Stream, StreamExt};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::{self, Message as Frame, protocol::WebSocketConfig};

use super::wire::Message;

pub const HANDSHAKE: Duration = Duration::from_secs(10);
pub const PING_EVERY: Duration = Duration::from_secs(15);
/// A peer that has sent nothing for this long, not even a pong, is gone.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(45);
pub const MOST_UPSTREAM_BYTES: usize = 1 << 20;
pub const MOST_DOWNSTREAM_BYTES: usize = 4 << 20;

/// A connection ends only with a reason.
pub type Never = std::convert::Infallible;

pub fn limits(most_bytes: usize) -> Option<WebSocketConfig> {
    let small = WebSocketConfig::default().read_buffer_size(4096).write_buffer_size(0);
    Some(small.max_message_size(Some(most_bytes)).max_frame_size(Some(most_bytes)))
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, impl ToString>>) -> Result<T, String> {
    timeout(limit, work).await.map_err(|_| format!("no answer in {limit:?}"))?.map_err(|error| error.to_string())
}

pub async fn send(
    sink: &mut (impl Sink<Frame, Error = tungstenite::Error> + Unpin),
    frame: Frame,
) -> Result<(), String> {
    within(IDLE_TIMEOUT, sink.send(frame)).await
}

pub async fn receive(frames: &mut (impl Stream<Item = tungstenite::Result<Frame>> + Unpin)) -> Result<Message, String> {
    loop {
        // That is how TLS tells of a peer that has stopped.
        let is_cut = |frame: &_| matches!(frame, Err(tungstenite::Error::Io(error)) if error.kind() == UnexpectedEof);
        match within(IDLE_TIMEOUT, async { frames.next().await.filter(|frame| !is_cut(frame)).transpose() }).await? {
            Some(frame @ (Frame::Text(_) | Frame::Binary(_))) => return Ok(Message::decode(&frame.into_data())?),
            None | Some(Frame::Close(_)) => return Err("the other end closed it".into()),
            Some(_) => {}
        }
    }
}
