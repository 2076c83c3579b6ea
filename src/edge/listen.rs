//! Opens the hub, and keeps its list of enrolled nodes current.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use tokio::{net::TcpListener, time::sleep};

use super::{
    hub::{self, Auth, Hub},
    requests, trust,
};
use crate::cluster::{Client, Error, Refusal};

const REREAD: Duration = Duration::from_secs(3);

/// `secret` is the namespace and name of the hub's Secret. With none, the hub is open. Returns only if it cannot be opened.
pub async fn serve(
    hub: Arc<Hub>,
    client: &Client,
    address: SocketAddr,
    secret: Option<(&str, &str)>,
    routed: impl Future,
) -> Result<(), String> {
    let auth = Arc::new(match secret {
        Some((namespace, name)) => {
            ticket_auth(client, namespace, name).await.map_err(|why| format!("Secret {namespace}/{name}: {why}"))?
        }
        None => Auth::Open,
    });
    // A node drops what it is not sent when it connects, so nothing may be missing.
    routed.await;
    let listener = TcpListener::bind(address).await.and_then(|listener| Ok((listener.local_addr()?, listener)));
    let (address, listener) =
        listener.map_err(|error| format!("cannot listen at {address} (see --edge-address): {error}"))?;
    match secret {
        Some(_) => tracing::info!("hub at wss://{address}/"),
        None => tracing::warn!(
            "hub at ws://{address}/ is open: whoever reaches it can be any node, and get its credentials"
        ),
    }
    let follow_secret = async {
        while let (Auth::Tickets(_, enrolled), Some((namespace, name))) = (&*auth, secret) {
            sleep(REREAD).await;
            match requests::secret(client, namespace, name).await {
                Ok(secret) => *enrolled.lock() = secret.unwrap_or_default().data,
                Err(error) => tracing::debug!(%error, "the hub's Secret was not read"),
            }
        }
    };
    tokio::join!(hub::serve(hub, listener, auth.clone()), follow_secret);
    Ok(())
}

async fn ticket_auth(client: &Client, namespace: &str, name: &str) -> Result<Auth, String> {
    loop {
        let tried = match requests::secret(client, namespace, name).await {
            Ok(Some(secret)) => return Ok(Auth::Tickets(trust::acceptor(&secret.data)?, secret.data.into())),
            Ok(None) => requests::create_secret(client, namespace, name, trust::new_identity()?).await,
            Err(error) => Err(error),
        };
        match tried {
            Err(
                error @ Error::Refused(
                    Refusal::Unauthorized | Refusal::Forbidden | Refusal::NotFound | Refusal::Quota,
                    _,
                ),
            ) => return Err(error.to_string()),
            Err(_) => sleep(REREAD).await,
            Ok(()) => {}
        }
    }
}
