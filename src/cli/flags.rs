//! The daemon's flags. Each has a `BELLOWS_*` variable.

use std::{
    io::{self, IsTerminal},
    num::NonZeroU32,
    path::PathBuf,
    time::Duration,
};

use clap::{ArgAction, Args, ValueEnum, builder::BoolishValueParser, value_parser};
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

pub use super::values::{duration, interval, namespace};
use super::{
    storage_flags::StorageFlags,
    values::{label_key, label_selector},
};
use crate::{
    api,
    autoscaler::{self, MaxLoad, Policy},
    cluster::{self, Login},
    controller, lifecycle,
    model::Term,
    web::Address,
};

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct RunFlags {
    /// Share of allocatable capacity to fill, overall and per resource: 0.8,nvidia.com/gpu=1
    #[arg(long, env = "BELLOWS_MAX_LOAD", value_name = "SHARES", default_value = "0.97", help_heading = "Scaling")]
    max_load: MaxLoad,
    /// How spare capacity is shared out
    #[arg(long, env = "BELLOWS_POLICY", default_value = "fair", help_heading = "Scaling")]
    policy: Policy,
    /// Least time from one resize of a job to its next optional one. A shrink that other pods need does not wait for it
    #[arg(long, env = "BELLOWS_SCALE_COOLDOWN", value_name = "TIME", default_value = "60s", value_parser = duration, help_heading = "Scaling")]
    scale_cooldown: Duration,
    /// How long capacity given up to someone else's pods stays free after they leave
    #[arg(long, env = "BELLOWS_REGROW_DELAY", value_name = "TIME", default_value = "5m", value_parser = duration, help_heading = "Scaling")]
    regrow_delay: Duration,
    /// How long the oldest pending job lets others pass before capacity is reserved for it
    #[arg(long, env = "BELLOWS_RESERVE_AFTER", value_name = "TIME", default_value = "5m", value_parser = duration, help_heading = "Scaling")]
    reserve_after: Duration,
    /// Under overload, let a long job that is known to resume wait with no trainers while short ones pass
    #[arg(long, env = "BELLOWS_PAUSE_LONG_JOBS", default_value = "false", help_heading = "Scaling")]
    #[arg(value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    pause_long_jobs: bool,

    /// How long after its start a job is safe from being preempted for a team's sake
    #[arg(long, env = "BELLOWS_MIN_RUNTIME", value_name = "TIME", default_value = "10m", value_parser = duration, help_heading = "Scaling")]
    min_runtime: Duration,
    /// Time between reads of one job's log for its progress. 0s reads none
    #[arg(long, env = "BELLOWS_PROGRESS_INTERVAL", value_name = "TIME", default_value = "30s", value_parser = duration, help_heading = "Scaling")]
    progress_interval: Duration,

    /// The node labels of the levels below a zone, widest first, such as block and rack [default: those of GKE, EKS and NVIDIA]
    #[arg(long, env = "BELLOWS_TOPOLOGY_LABELS", value_name = "LABELS", value_delimiter = ',', value_parser = label_key, help_heading = "Scaling")]
    topology_labels: Vec<String>,

    /// Put trainers above a job's minimum only on these nodes, as in pool=reserved,!temporary [default: all]
    #[arg(long, env = "BELLOWS_GROW_NODE_SELECTOR", value_name = "LABELS", value_parser = label_selector, help_heading = "Cloud nodes")]
    grow_node_selector: Option<Term>,
    /// Show a node autoscaler what pending jobs need, with placeholder pods of this low PriorityClass [default: off]
    #[arg(long, env = "BELLOWS_DEMAND_PRIORITY_CLASS", value_name = "NAME", help_heading = "Cloud nodes")]
    demand_priority_class: Option<String>,
    /// The image of those pods, which should do nothing
    #[arg(
        long,
        env = "BELLOWS_DEMAND_IMAGE",
        value_name = "IMAGE",
        default_value = "registry.k8s.io/pause:3.10",
        help_heading = "Cloud nodes"
    )]
    demand_image: String,

    /// Restarts a job gets for its own failures; the next failure ends it
    #[arg(long, env = "BELLOWS_RESTART_LIMIT", value_name = "N", default_value = "5", help_heading = "Jobs")]
    restart_limit: u32,
    /// Wait before a job's first restart. It doubles with each further one
    #[arg(long, env = "BELLOWS_RESTART_BACKOFF", value_name = "TIME", default_value = "3s", value_parser = duration, help_heading = "Jobs")]
    restart_backoff: Duration,
    /// How long a node may be not ready before its trainers are replaced
    #[arg(long, env = "BELLOWS_LOST_NODE_TIMEOUT", value_name = "TIME", default_value = "30s", value_parser = duration, help_heading = "Jobs")]
    lost_node_timeout: Duration,
    /// Delete a job's finished pods when it ends, except the one that failed it
    #[arg(long, env = "BELLOWS_AUTOCLEAN", default_value = "false", help_heading = "Jobs")]
    #[arg(value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    autoclean: bool,
    /// Time between sweeps for orphaned pods and Services
    #[arg(long, env = "BELLOWS_GC_INTERVAL", value_name = "TIME", default_value = "10m", value_parser = interval, help_heading = "Jobs")]
    gc_interval: Duration,

    /// The image of the etcd that Bellows adds to jobs that need one, such as those of the Paddle runtime
    #[arg(long, env = "BELLOWS_ETCD_IMAGE", value_name = "IMAGE", default_value = api::DEFAULT_ETCD_IMAGE, help_heading = "Jobs")]
    etcd_image: String,

    /// Kubeconfig file [default: as kubectl, then the pod's service account]
    #[arg(long, env = "BELLOWS_KUBECONFIG", value_name = "FILE", help_heading = "Cluster")]
    kubeconfig: Option<PathBuf>,
    /// Context in the kubeconfig [default: its current one]
    #[arg(long, env = "BELLOWS_CONTEXT", value_name = "NAME", help_heading = "Cluster")]
    context: Option<String>,
    /// Manage only this namespace's jobs. Pods everywhere still count as load [default: all]
    #[arg(long, env = "BELLOWS_NAMESPACE", value_name = "NAME", value_parser = namespace, help_heading = "Cluster")]
    pub namespace: Option<String>,
    /// Install or update the CRDs at start
    #[arg(long, env = "BELLOWS_INSTALL_CRDS", default_value = "true", help_heading = "Cluster")]
    #[arg(value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    pub install_crds: bool,
    /// Act only while holding the Lease
    #[arg(long, env = "BELLOWS_LEADER_ELECT", default_value = "true", help_heading = "Cluster")]
    #[arg(value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    pub leader_elect: bool,
    /// Namespace of the Lease [default: the pod's, or the context's]
    #[arg(long, env = "BELLOWS_LEASE_NAMESPACE", value_name = "NAME", value_parser = namespace, help_heading = "Cluster")]
    pub lease_namespace: Option<String>,
    /// Most requests per second to the API server
    #[arg(long, env = "BELLOWS_API_QPS", value_name = "N", default_value = "300", help_heading = "Cluster")]
    pub api_qps: NonZeroU32,
    /// Jobs updated at the same time
    #[arg(long, env = "BELLOWS_WORKERS", value_name = "N", default_value = "10", value_parser = value_parser!(u16).range(1..=1000), help_heading = "Cluster")]
    workers: u16,

    /// Where to serve /metrics, /healthz and /readyz, or off [default: 127.0.0.1:9810, or any free port]
    #[arg(long, env = "BELLOWS_METRICS_ADDRESS", value_name = "IP:PORT", help_heading = "Monitoring")]
    pub metrics_address: Option<Address>,
    /// Where to serve the dashboard, or off. It has no login, and shows every namespace's jobs [default: 127.0.0.1:9811, or any free port]
    #[arg(long, env = "BELLOWS_DASHBOARD_ADDRESS", value_name = "IP:PORT", help_heading = "Monitoring")]
    pub dashboard_address: Option<Address>,
    /// Host names or addresses by which the dashboard may be reached, besides loopback's
    #[arg(
        long,
        env = "BELLOWS_DASHBOARD_HOSTS",
        value_name = "NAMES",
        value_delimiter = ',',
        help_heading = "Monitoring"
    )]
    pub dashboard_hosts: Vec<String>,
    /// Post every change of a job's phase, stage, size or error code there, as JSON
    #[arg(long, env = "BELLOWS_NOTIFY_URL", value_name = "URL", hide_env_values = true, help_heading = "Monitoring")]
    pub notify_url: Option<String>,
    #[command(flatten)]
    pub log: LogFlags,

    #[command(flatten)]
    storage: StorageFlags,

    /// Only the old command line can set these.
    #[arg(skip)]
    pub server: Option<http::Uri>,
    #[arg(skip)]
    pub in_cluster: bool,
}

#[derive(Args)]
pub struct LogFlags {
    /// How to write the log, which goes to standard error
    #[arg(
        long,
        env = "BELLOWS_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        help_heading = "Monitoring"
    )]
    log_format: LogFormat,
    /// error, warn, info or debug
    #[arg(long, env = "BELLOWS_LOG_LEVEL", value_name = "LEVEL", default_value = "info", help_heading = "Monitoring")]
    log_level: Level,
}

impl LogFlags {
    pub fn start(&self) {
        let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        // The libraries' errors reach us as values, and are logged once where they are handled.
        let only_ours = Targets::new().with_target("bellows", self.log_level.min(Level::DEBUG));
        let lines = fmt::layer().with_writer(io::stderr).with_target(false);
        let lines = match self.log_format {
            LogFormat::Text => lines.with_ansi(colour).boxed(),
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(lines).with(only_ours).init();
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    /// One object on each line
    Json,
}

impl RunFlags {
    pub fn login(&self) -> Login {
        Login {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
            server: self.server.clone(),
            in_cluster: self.in_cluster,
        }
    }

    pub fn config(
        &self,
        matches: &clap::ArgMatches,
        api_server_ip: Option<String>,
        server: crate::model::ServerVersion,
        home: &str,
    ) -> controller::Config {
        let Self {
            regrow_delay,
            reserve_after,
            restart_limit,
            restart_backoff,
            autoclean,
            scale_cooldown,
            lost_node_timeout,
            ..
        } = *self;
        let demand = self.demand_priority_class.clone().filter(|class| !class.is_empty());
        let scaling = autoscaler::Settings {
            policy: self.policy,
            max_load: self.max_load.clone(),
            regrow_delay,
            reserve_after,
            min_runtime: self.min_runtime,
            growth_nodes: self.grow_node_selector.clone().filter(|term| !term.match_expressions.is_empty()),
            topology_labels: self.topology_labels.iter().filter(|label| !label.is_empty()).cloned().collect(),
            pauses_long_jobs: self.pause_long_jobs,
            makes_placeholders: demand.is_some(),
        };
        controller::Config {
            scaling,
            jobs: lifecycle::JobSettings {
                restart_limit,
                restart_backoff,
                autoclean,
                scale_cooldown,
                lost_node_timeout,
                ignores_logs: self.progress_interval.is_zero(),
                storage: self.storage.policy(),
                server,
            },
            home: home.into(),
            volume_pool: self.storage.volume_pool.clone(),
            context: cluster::Context {
                scope: self.namespace.clone(),
                apis: crate::kinds::apis(
                    Some(matches),
                    &api::Options { etcd_image: self.etcd_image.clone(), api_server_ip },
                ),
                pod_readers: Vec::new(),
            },
            workers: self.workers.into(),
            gc_interval: self.gc_interval,
            progress_interval: self.progress_interval,
            placeholders: demand.map(|priority_class| lifecycle::PlaceholderSettings {
                priority_class,
                image: self.demand_image.clone(),
            }),
        }
    }
}

#[cfg(test)]
mod tests {

    #[test]
    fn every_flag_has_its_variable_and_is_in_the_manual() {
        let manual = include_str!("../../docs/flags.md");
        let command = crate::cli::command(crate::PLUGINS);
        for flag in command.find_subcommand("run").unwrap().get_arguments() {
            let name = flag.get_long().unwrap();
            assert_eq!(flag.get_env().unwrap(), &*format!("BELLOWS_{}", name.to_uppercase().replace('-', "_")));
            let row = manual
                .lines()
                .find(|line| line.starts_with(&format!("| `--{name}`")))
                .unwrap_or_else(|| panic!("no row for --{name}"));
            for default in flag.get_default_values() {
                assert!(row.contains(&format!("| `{}` |", default.display())), "{row}");
            }
        }
    }
}
