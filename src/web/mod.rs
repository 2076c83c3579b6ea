//! What the daemon serves over HTTP.

pub mod dashboard;
mod monitoring;
mod usage_counters;

use std::{
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    str::FromStr,
};

use axum::Router;
pub use dashboard::Dashboard;
pub use monitoring::Monitor;
use tokio::net::TcpListener;

/// Where to serve, if at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(Option<SocketAddr>);

impl Address {
    pub fn ip(self) -> Option<IpAddr> {
        self.0.map(|address| address.ip())
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let full = match text.split_once(':') {
            _ if text == "off" => return Ok(Self(None)),
            Some(("", port)) => format!("0.0.0.0:{port}"),
            Some(("localhost", port)) => format!("127.0.0.1:{port}"),
            _ => text.into(),
        };
        full.parse().map(Some).map(Self).map_err(|_| "write IP:PORT, as in 127.0.0.1:9000 or [::]:9000, or off")
    }
}

/// Serves in the background for as long as the process lives, and returns where.
///
/// With no address it takes `usual_port` on loopback, or any free port if a second daemon on the machine has that.
pub async fn serve(routes: Router, address: Option<Address>, usual_port: u16) -> io::Result<Option<SocketAddr>> {
    let listener = match address {
        Some(Address(None)) => return Ok(None),
        Some(Address(Some(address))) => TcpListener::bind(address).await?,
        None => {
            TcpListener::bind(&[usual_port, 0].map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)))[..]).await?
        }
    };
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(Some(address))
}
