//! `bellows simulate`: one simulation for each policy and ceiling that is asked for.

use std::{path::PathBuf, time::Duration};

use clap::{Args, ValueEnum, value_parser};
use indicatif::{ProgressBar, ProgressStyle};

use super::{Error, flags::duration, print};
use crate::{
    autoscaler::MaxLoad,
    model::printable,
    simulator::{self, InputError, NodeGroups, PolicyName, Report, Setup, Trace, TypeBaseline},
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
    /// Nodes, and GPUs on each. Several GPU types are written as in 6x4:t4,2x8:a100
    #[arg(long, value_name = "NxG", default_value = "16x4")]
    nodes: NodeGroups,
    /// CSV of application,type,speed: how fast each computes, beside its curves. The policies never see it
    #[arg(long, value_name = "FILE")]
    gpu_speeds: Option<PathBuf>,
    /// Plan as if all GPUs were alike. A group that spans types goes at its slowest
    #[arg(long)]
    type_blind: bool,
    /// Choose GPU types in another way than the daemon does, for comparison
    #[arg(long, value_name = "NAME", conflicts_with = "type_blind")]
    type_baseline: Option<TypeBaseline>,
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
    /// Charge what a real cluster does: restarts of 25 to 250 s, the steps since the last checkpoint, slow pods and failing nodes
    #[arg(long)]
    realistic: bool,
    /// How long a job holds its capacity without progress after each start and resize. With --realistic, the default goes by its application
    #[arg(long, value_name = "TIME", value_parser = duration)]
    #[arg(default_value = "30s", default_value_if("realistic", "true", None))]
    restart_cost: Option<Duration>,
    /// The training between checkpoints. With 0s a job saves whenever it is stopped [default: 0s, or 10m with --realistic]
    #[arg(long, value_name = "TIME", value_parser = checkpoint_interval)]
    checkpoint_interval: Option<Duration>,
    /// As for `bellows run`
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration)]
    scale_cooldown: Duration,
    /// As for `bellows run`
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration)]
    regrow_delay: Duration,
    /// As for `bellows run`
    #[arg(long)]
    pause_long_jobs: bool,
    /// The GPUs that are guaranteed to teams of the trace, as in vision=16,speech=8
    #[arg(long, value_name = "TEAM=GPUS", value_parser = guarantee, value_delimiter = ',')]
    guarantee: Vec<(String, u32)>,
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
    let trace = read(flags).map_err(|error| Error::Input(error.0))?;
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

fn read(flags: &SimulateFlags) -> Result<Trace, InputError> {
    let mut trace = simulator::read_trace(&flags.trace, flags.curves.as_deref())?;
    if !trace.ignored_columns.is_empty() {
        eprintln!(
            "warning: these columns are not known, and are ignored: {}",
            printable(&trace.ignored_columns.join(", "))
        );
    }
    if let Some(file) = &flags.gpu_speeds {
        let missing = trace.add_gpu_speeds(&simulator::read_gpu_speeds(file)?, &flags.nodes);
        if let Some(first) = missing.first() {
            let more = if missing.len() > 1 { format!(" and {} more", missing.len() - 1) } else { String::new() };
            eprintln!("warning: {} has no speed for {}{more}, so 1 is used", file.display(), printable(first));
        }
    }
    let unused = Vec::from_iter(trace.unused_gpu_types(&flags.nodes)).join(", ");
    if !unused.is_empty() {
        eprintln!("warning: the speeds on {unused} are not used, since --nodes has no type of exactly that name");
    }
    let is_known = |team: &String| trace.jobs.iter().any(|job| job.particulars.team.as_ref() == Some(team));
    match flags.guarantee.iter().find(|(team, _)| !is_known(team)) {
        Some((team, _)) => {
            Err(InputError(format!("--guarantee names {team:?}, and no job of the trace has that team")))
        }
        None => Ok(trace),
    }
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
            type_blind,
            type_baseline,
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
            nodes: self.nodes.clone(),
            checkpoint_interval: self.checkpoint_interval,
            realistic: self.realistic,
            pause_long_jobs: self.pause_long_jobs,
            guarantees: self.guarantee.clone(),
            type_blind,
            type_baseline,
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

fn round(text: &str) -> Result<Duration, String> {
    duration(text).and_then(|round| {
        if round < Duration::from_secs(1) { Err("the shortest round is 1s".into()) } else { Ok(round) }
    })
}

fn checkpoint_interval(text: &str) -> Result<Duration, String> {
    let is_allowed = |time: &Duration| time.is_zero() || *time >= Duration::from_secs(1);
    Some(duration(text)?).filter(is_allowed).ok_or("write at least 1s, or 0s".into())
}

fn guarantee(text: &str) -> Result<(String, u32), String> {
    let parsed = text.rsplit_once('=').and_then(|(team, gpus)| Some((team.into(), gpus.parse().ok()?)));
    parsed.ok_or("write a team and its GPUs, as in vision=16".into())
}

fn noise(text: &str) -> Result<f64, String> {
    text.parse().ok().filter(|noise| (0.0..=1.0).contains(noise)).ok_or("write a share from 0 to 1".into())
}
