//! How a whole system that has jobs of its own joins the program.

use std::sync::Arc;

use clap::{ArgMatches, Command};
use serde_json::Value;

use super::{Error, jobs::OtherJob};
use crate::{cluster::decode::PodReader, controller::Extension, metrics::Metrics, model::Kind};

pub type Plugins = &'static [&'static dyn Plugin];

/// Unlike those in `kinds`, its jobs are not elastic jobs, and neither the planner nor the lifecycle sees them.
pub trait Plugin: Sync {
    /// Adds its commands, and its flags to `run`.
    fn add_commands(&self, bellows: Command) -> Command;
    /// `None` unless the command is one of its own.
    fn run_command(&self, matches: &ArgMatches) -> Option<Result<(), Error>>;
    fn crds(&self) -> Vec<Value>;
    /// `None` if the daemon's flags leave it off.
    fn extension(&self, flags: &ArgMatches, metrics: &Metrics) -> Option<Arc<dyn Extension>>;
    /// The kinds that `jobs`, `explain`, `logs` and `delete` take.
    fn job_kinds(&self) -> Vec<Kind>;
    fn read_job(&self, object: &Value) -> Option<Box<dyn OtherJob>>;
    fn pod_reader(&self) -> PodReader;
    /// If the manifest is one of its own, which `submit` does not take: what to say of its file.
    fn why_not_submitted(&self, object: &Value) -> Option<&'static str>;
}
