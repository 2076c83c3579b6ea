//! `bellows agent` and `bellows enrol`.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use clap::{ArgAction, Args, Subcommand, builder::BoolishValueParser};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::{
    agent::{self, Roots},
    requests,
    trust::{self, Ticket},
};
use crate::{
    cli::{
        Error,
        flags::{LogFlags, interval, namespace},
        jobs::{ClusterFlags, advise, remark},
        print,
    },
    model::is_name,
};

#[derive(Subcommand)]
pub enum EdgeCommand {
    /// Run a node's side of edge learning: watch its datasets, fire triggers, promote models and relay its workers' reports
    Agent(AgentFlags),
    /// Let a node's agent connect to the hub, and print its ticket
    #[command(alias = "enroll")]
    Enrol(EnrolFlags),
}

pub fn run(command: EdgeCommand) -> Result<(), Error> {
    match command {
        EdgeCommand::Agent(flags) => agent(flags),
        EdgeCommand::Enrol(flags) => {
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(enrol(&flags))
        }
    }
}

/// Its variables are those of Sedna's local controller, where that has one.
#[derive(Args)]
pub struct AgentFlags {
    /// The hub's address
    #[arg(long, env = "GM_ADDRESS", value_name = "HOST:PORT", value_parser = host_and_port)]
    hub: String,
    /// This node's name in the cluster [default: its host name]
    #[arg(long, env = "NODENAME", value_name = "NAME")]
    node: Option<String>,
    /// Connect without TLS or a ticket, to a hub with --edge-open
    #[arg(long, env = "BELLOWS_OPEN", default_value_t = false)]
    #[arg(value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    open: bool,
    /// What `bellows enrol` printed for this node [default: ticket, in the state folder]
    #[arg(long, env = "BELLOWS_TICKET", value_name = "FILE")]
    ticket: Option<PathBuf>,
    /// Where the node's / is mounted. Empty or / outside a container
    #[arg(long, env = "ROOTFS_MOUNT_DIR", value_name = "FOLDER", default_value = "/rootfs")]
    root: String,
    /// The only folders of the node that jobs may have it read or write [default: all but the system's]
    #[arg(long, env = "BELLOWS_ALLOWED_ROOTS", value_name = "FOLDERS", value_delimiter = ',', value_parser = absolute)]
    allowed_roots: Vec<String>,
    /// For its database and downloads [default: /var/lib/bellows, under --root]
    #[arg(long, env = "BELLOWS_STATE", value_name = "FOLDER")]
    state: Option<PathBuf>,
    /// The address that workers report to. They are on the node's network
    #[arg(long, env = "BELLOWS_BIND_ADDRESS", value_name = "IP", default_value = "127.0.0.1")]
    bind_address: IpAddr,
    /// Its port
    #[arg(long, env = "BIND_PORT", value_name = "PORT", default_value = "9100")]
    bind_port: u16,
    /// Time between looks at each dataset's list
    #[arg(long, env = "BELLOWS_INTERVAL", value_name = "TIME", default_value = "10s", value_parser = interval)]
    interval: Duration,
    #[command(flatten)]
    log: LogFlags,
}

fn host_and_port(text: &str) -> Result<String, &'static str> {
    let is_whole = text.parse::<http::uri::Authority>().is_ok_and(|address| address.port().is_some());
    is_whole.then(|| text.into()).ok_or("write HOST:PORT, with no scheme")
}

/// An empty one would be the whole node.
fn absolute(text: &str) -> Result<String, &'static str> {
    text.starts_with('/').then(|| text.into()).ok_or("write absolute paths, with commas only between them")
}

fn node_name(text: &str) -> Result<String, &'static str> {
    is_name(text).then(|| text.into()).ok_or("a node's name has lower-case letters, digits, hyphens and dots")
}

fn agent(flags: AgentFlags) -> Result<(), Error> {
    if flags.open && flags.ticket.is_some() {
        return Err(Error::Misuse("--open uses no ticket; leave out one of the two".into()));
    }
    let node = flags
        .node
        .or(std::env::var("HOSTNAME").ok())
        .or(std::fs::read_to_string("/proc/sys/kernel/hostname").ok().map(|name| name.trim().to_lowercase()))
        .ok_or(Error::Misuse("give the node's name with --node".into()))?;
    let node = node_name(&node).map_err(|why| Error::Misuse(format!("--node: {why}")))?;
    let root = std::path::absolute(if flags.root.is_empty() { "/" } else { &flags.root })?;
    if !root.is_dir() {
        return Err(Error::Input(format!("{} is no folder; outside a container, give --root /", root.display())));
    }
    let state = flags.state.unwrap_or(root.join("var/lib/bellows"));
    let config = agent::Config {
        hub: flags.hub,
        node,
        ticket: (!flags.open).then(|| flags.ticket.unwrap_or(state.join("ticket"))),
        address: (flags.bind_address, flags.bind_port).into(),
        roots: Roots::new(&root, &flags.allowed_roots, &state),
        state,
        interval: flags.interval,
    };
    flags.log.start();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        tokio::select! {
            result = agent::run(config) => result.map_err(Error::Input),
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    });
    // Whatever is cut off is done again by the next agent.
    runtime.shutdown_background();
    result
}

#[derive(Args)]
pub struct EnrolFlags {
    /// The node's name. A ticket that it had stops working
    #[arg(value_parser = node_name)]
    node: String,
    /// Only end its enrolment
    #[arg(long)]
    revoke: bool,
    /// The daemon's own --namespace, if it has one. With -n, give the namespace that it runs in
    #[arg(long, value_name = "NAME", value_parser = namespace)]
    watch_namespace: Option<String>,
    #[command(flatten)]
    cluster: ClusterFlags,
}

async fn enrol(EnrolFlags { node, revoke, watch_namespace, cluster }: &EnrolFlags) -> Result<(), Error> {
    let (client, namespace) = cluster.connect().await?;
    let (name, entry) = (trust::secret_name(watch_namespace.as_deref()), trust::entry(node));
    let secret = requests::secret(&client, &namespace, &name).await.map_err(advise)?.ok_or(Error::Input(format!(
        "no Secret {name} in namespace {namespace}; the daemon makes it in its own (-n) when it first runs with --edge"
    )))?;
    if *revoke && !secret.data.contains_key(&entry) {
        return Err(Error::Input(format!("{node} is not enrolled, so nothing was revoked")));
    } else if *revoke {
        requests::set_in_secret(&client, &namespace, &name, &entry, None).await.map_err(advise)?;
        remark(format!("{node} is no longer enrolled"));
        return Ok(());
    } else if matches!(client.find::<IgnoredAny>(&format!("/api/v1/nodes/{node}")).await, Ok(None)) {
        remark(format!("warning: the cluster has no node {node} yet"));
    }
    let ticket = Ticket::new(node, &secret.data).map_err(|why| Error::Input(why.into()))?;
    requests::set_in_secret(&client, &namespace, &name, &entry, Some(&trust::digest(&ticket.token)))
        .await
        .map_err(advise)?;
    print(&format!("{}\n", json!(ticket)))
}
