//! `bellows simulate`: one simulation for each policy and ceiling that is asked for.

use std::{path::PathBuf, time::Duration};

use clap::{Args, ValueEnum, value_parser};
use indicatif::{ProgressBar, ProgressStyle};

use super::{Error, flags::duration, print};
use crate::{
    autoscaler::MaxLoad,
    simulator::{self, PolicyName, Report, Setup, Trace},
};

/// A run that ends sooner shows no progress bar.
const QUIET: Duration = Duration::from_millis(500);

#[derive(Args)]
pub struct SimulateFlags {
    /// The jobs, as CSV in our format, Pollux's or ITP's
    #[arg(long, value_name = "FILE")]
    trace: PathBuf,
    /// The folder of measured curves that a Pollux or ITP trace refers to
    #[arg(long, value_name = "DIR")]
    curves: Option<PathBuf>,
    /// Nodes, and GPUs on each
    #[arg(long, value_name = "NxG", default_value = "16x4", value_parser = nodes)]
    nodes: (u32, u32),
    /// CPUs on each node
    #[arg(long, value_name = "N", default_value = "64", value_parser = value_parser!(u32).range(1..=4096))]
    node_cpus: u32,
    /// Who decides. Several are compared, as in fair,speed,fixed
    #[arg(long, value_name = "NAME", default_value = "fair", value_delimiter = ',')]
    policy: Vec<PolicyName>,
    /// The ceiling of the daemon's policies and of paddle. Repeat it to compare several
    #[arg(long, value_name = "SHARES", default_value = "1")]
    max_load: Vec<MaxLoad>,
    /// Time between decisions
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = round)]
    round: Duration,
    /// How long a job holds its capacity without progress after each start and resize
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration)]
    restart_cost: Duration,
    /// As for `bellows run`
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration)]
    scale_cooldown: Duration,
    /// As for `bellows run`
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration)]
    regrow_delay: Duration,
    /// Stop at this time of the trace, whatever is unfinished
    #[arg(long, value_name = "TIME", value_parser = duration)]
    until: Option<Duration>,
    /// The relative error of a speed reading
    #[arg(long, value_name = "SHARE", default_value = "0.05", value_parser = noise)]
    noise: f64,
    /// Chooses the noise
    #[arg(long, value_name = "N", default_value = "1")]
    seed: u64,
    /// Jobs do not tell how many iterations they have in all
    #[arg(long)]
    hide_totals: bool,
    /// What to print. JSON is one object, or a list of them for several simulations
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
    /// A timeline of who used what
    Svg,
}

pub fn simulate(flags: &SimulateFlags) -> Result<(), Error> {
    let trace = simulator::read_trace(&flags.trace, flags.curves.as_deref())
        .map_err(|error: simulator::InputError| Error::Input(error.0))?;
    let mut reports = Vec::new();
    for policy in &flags.policy {
        let whole = [MaxLoad::default()];
        for max_load in if policy.has_ceiling() { &flags.max_load[..] } else { &whole } {
            reports.push(run(&trace, &flags.setup(*policy, max_load.clone()))?);
        }
    }
    print(&match (flags.output, &reports[..]) {
        (Format::Table, _) => simulator::table_of(&reports),
        (Format::Json, [report]) => format!("{:#}\n", serde_json::json!(report)),
        (Format::Json, _) => format!("{:#}\n", serde_json::json!(reports)),
        (Format::Svg, _) => simulator::timeline(&reports),
    })
}

/// The bar draws only on a terminal.
fn run(trace: &Trace, setup: &Setup) -> Result<Report, Error> {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {pos}/{len} jobs, {eta} left")
        .unwrap_or(ProgressStyle::default_bar());
    let bar = ProgressBar::new(trace.jobs.len() as u64).with_style(style).with_prefix(setup.policy.to_string());
    let report = simulator::simulate(trace, setup, |finished| {
        if bar.elapsed() > QUIET {
            bar.set_position(finished as u64);
        }
    });
    bar.finish_and_clear();
    report.map_err(Error::Input)
}

impl SimulateFlags {
    fn setup(&self, policy: PolicyName, max_load: MaxLoad) -> Setup {
        let Self {
            nodes: (nodes, gpus_per_node),
            node_cpus: cpus_per_node,
            round,
            restart_cost,
            until,
            scale_cooldown,
            regrow_delay,
            noise,
            seed,
            hide_totals,
            ..
        } = *self;
        Setup {
            policy,
            nodes,
            gpus_per_node,
            cpus_per_node,
            round,
            restart_cost,
            until,
            max_load,
            scale_cooldown,
            regrow_delay,
            noise,
            seed,
            hide_totals,
        }
    }
}

fn nodes(text: &str) -> Result<(u32, u32), String> {
    let size = text.split_once(['x', 'X']).and_then(|(nodes, gpus)| Some((nodes.parse().ok()?, gpus.parse().ok()?)));
    size.filter(|size| matches!(size, (1..=100_000, ..=1024)))
        .ok_or("write nodes and GPUs each, as in 16x4, up to 100000x1024".into())
}

fn round(text: &str) -> Result<Duration, String> {
    duration(text).and_then(|round| {
        if round < Duration::from_secs(1) { Err("the shortest round is 1s".into()) } else { Ok(round) }
    })
}

fn noise(text: &str) -> Result<f64, String> {
    text.parse().ok().filter(|noise| (0.0..=1.0).contains(noise)).ok_or("write a share from 0 to 1".into())
}
