//! `bellows agent`, `bellows enrol`, and the daemon's flags for edge jobs.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use clap::{ArgAction, Args, builder::BoolishValueParser};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::{
    Error,
    flags::{LogFlags, duration, interval, namespace},
    jobs::{ClusterFlags, Session, advise, remark},
    print,
};
use crate::{
    controller::{EdgeConfig, HubConfig},
    edge::{
        agent::{self, Roots},
        rules,
        trust::{self, Ticket},
    },
    model::is_name,
};

#[derive(Args)]
#[command(next_help_heading = "Edge learning")]
pub struct EdgeFlags {
    /// Serve Sedna's jobs, and open the hub that nodes' agents connect to
    #[arg(long, env = "BELLOWS_EDGE", default_value_t = false)]
    #[arg(value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    pub edge: bool,
    /// Where the hub listens
    #[arg(
        long,
        env = "BELLOWS_EDGE_ADDRESS",
        value_name = "IP:PORT",
        default_value = "0.0.0.0:9000",
        requires = "edge"
    )]
    edge_address: SocketAddr,
    /// Use no TLS, and let anyone connect as any node, as Sedna's local controller needs
    #[arg(long, env = "BELLOWS_EDGE_OPEN", default_value_t = false, requires = "edge")]
    #[arg(value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    edge_open: bool,
    /// Where workers find their node's agent: their LC_SERVER
    #[arg(long, env = "BELLOWS_EDGE_AGENT_URL", value_name = "URL", default_value = "http://localhost:9100")]
    edge_agent_url: String,
    /// Lifelong workers' KB_SERVER
    #[arg(long, env = "BELLOWS_EDGE_KNOWLEDGE_BASE_URL", value_name = "URL", default_value = "http://localhost:9020")]
    edge_knowledge_base_url: String,
    /// The image that downloads workers' inputs from S3 and HTTP
    #[arg(long, env = "BELLOWS_EDGE_INITIALIZER_IMAGE", value_name = "IMAGE")]
    #[arg(default_value = "kubeedge/sedna-storage-initializer:v0.3.0")]
    edge_initializer_image: String,
    /// Write keys into workers' pods, for runtimes that cannot read Secrets
    #[arg(long, env = "BELLOWS_EDGE_LITERAL_CREDENTIALS", default_value_t = false)]
    #[arg(value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    edge_literal_credentials: bool,
    /// How long a connected node has to report after its worker has succeeded, and an aggregator to end after its trainers
    #[arg(long, env = "BELLOWS_EDGE_REPORT_TIMEOUT", value_name = "TIME", default_value = "30s", value_parser = duration)]
    edge_report_timeout: Duration,
}

impl EdgeFlags {
    /// `home` is the daemon's namespace, and `scope` the one that it is confined to.
    pub fn config(&self, restart_limit: u32, home: &str, scope: Option<&str>) -> Option<EdgeConfig> {
        self.edge.then(|| EdgeConfig {
            rules: rules::Settings {
                agent_url: self.edge_agent_url.clone(),
                knowledge_base_url: self.edge_knowledge_base_url.clone(),
                initializer_image: self.edge_initializer_image.clone(),
                literal_credentials: self.edge_literal_credentials,
                report_timeout: self.edge_report_timeout,
                restart_limit,
            },
            hub: HubConfig {
                address: self.edge_address,
                secret: (!self.edge_open).then(|| (home.into(), trust::secret_name(scope))),
            },
        })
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

pub fn agent(flags: AgentFlags) -> Result<(), Error> {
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

pub fn enrol(flags: &EnrolFlags) -> Result<(), Error> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(change_enrolment(flags))
}

async fn change_enrolment(EnrolFlags { node, revoke, watch_namespace, cluster }: &EnrolFlags) -> Result<(), Error> {
    let Session { client, namespace, .. } = Session::open(cluster).await?;
    let (name, entry) = (trust::secret_name(watch_namespace.as_deref()), trust::entry(node));
    let secret = client.secret(&namespace, &name).await.map_err(advise)?.ok_or(Error::Input(format!(
        "no Secret {name} in namespace {namespace}; the daemon makes it in its own (-n) when it first runs with --edge"
    )))?;
    if *revoke && !secret.data.contains_key(&entry) {
        return Err(Error::Input(format!("{node} is not enrolled, so nothing was revoked")));
    } else if *revoke {
        client.set_in_secret(&namespace, &name, &entry, None).await.map_err(advise)?;
        remark(format!("{node} is no longer enrolled"));
        return Ok(());
    } else if client.lacks_node(node).await {
        remark(format!("warning: the cluster has no node {node} yet"));
    }
    let ticket = Ticket::new(node, &secret.data).map_err(|why| Error::Input(why.into()))?;
    client.set_in_secret(&namespace, &name, &entry, Some(&trust::digest(&ticket.token))).await.map_err(advise)?;
    print(&format!("{}\n", json!(ticket)))
}
