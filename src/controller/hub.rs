//! Opens the hub, and keeps its list of enrolled nodes current.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use tokio::{net::TcpListener, time::sleep};

use super::{Controller, edge::Edge};
use crate::edge::{EdgeKind, hub::Door, trust};

const REREAD: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub struct HubConfig {
    pub address: SocketAddr,
    /// The namespace and name of its Secret. With none, it is open.
    pub secret: Option<(String, String)>,
}

impl Controller {
    /// Returns only if it cannot be opened.
    pub(super) async fn serve_hub(&self, edge: &Edge) -> Result<(), String> {
        let HubConfig { address, secret } = &edge.config.hub;
        let door = Arc::new(match secret {
            Some((namespace, name)) => {
                self.guarded_door(namespace, name).await.map_err(|why| format!("Secret {namespace}/{name}: {why}"))?
            }
            None => Door::Open,
        });
        // A node drops what it is not sent when it connects, so nothing may be missing.
        let caches = &self.cluster.caches;
        caches.synced().await;
        for object in caches.edge_objects(&EdgeKind::ALL) {
            while !edge.routed.lock().contains(&object.key) && caches.edge_object(&object.key).is_some() {
                sleep(Duration::from_millis(20)).await;
            }
        }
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
            while let (Door::Guarded(_, enrolled), Some((namespace, name))) = (&*door, secret) {
                sleep(REREAD).await;
                match self.cluster.client.secret(namespace, name).await {
                    Ok(secret) => *enrolled.lock() = secret.unwrap_or_default().data,
                    Err(error) => tracing::debug!(%error, "the hub's Secret was not read"),
                }
            }
        };
        tokio::join!(edge.hub.clone().serve(listener, door.clone()), follow_secret);
        Ok(())
    }

    async fn guarded_door(&self, namespace: &str, name: &str) -> Result<Door, String> {
        let client = &self.cluster.client;
        loop {
            let tried = match client.secret(namespace, name).await {
                Ok(Some(secret)) => return Ok(Door::Guarded(trust::acceptor(&secret.data)?, secret.data.into())),
                Ok(None) => client.create_secret(namespace, name, trust::new_identity()?).await,
                Err(error) => Err(error),
            };
            match tried {
                Err(error) if matches!(error.code(), Some(401..=404)) => return Err(error.to_string()),
                Err(_) => sleep(REREAD).await,
                Ok(()) => {}
            }
        }
    }
}
