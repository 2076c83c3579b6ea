//! Sedna's edge learning: the rules of its jobs, the hub that nodes connect to, and the agent on each node.
//!
//! The daemon owns a job's status and pods. A node owns its samples and files, and moves the job on by reports.

mod agent;
mod api;
mod commands;
mod credential;
mod decode;
mod extension;
mod history;
mod hub;
mod listen;
mod location;
mod object;
mod output_dir;
mod requests;
mod rules;
mod socket;
mod trigger;
mod trust;
mod updater;
mod views;
mod wire;

use std::sync::Arc;

use clap::{ArgMatches, Args, Command, FromArgMatches, Subcommand};
use commands::EdgeCommand;
use credential::Credential;
use extension::{EdgeExtension, EdgeFlags};
use object::{API_VERSION, EdgeKey, EdgeKind, EdgeObject, Worker, WorkerState};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    cli::{Error, Plugin, jobs::OtherJob},
    cluster::{
        Context,
        decode::{Decode, PodReader},
    },
    controller::Extension,
    metrics::Metrics,
    model::Kind,
};

pub struct Edge;

impl Plugin for Edge {
    fn add_commands(&self, bellows: Command) -> Command {
        EdgeCommand::augment_subcommands(bellows.mut_subcommand("run", EdgeFlags::augment_args))
    }

    fn run_command(&self, matches: &ArgMatches) -> Option<Result<(), Error>> {
        EdgeCommand::from_arg_matches(matches).ok().map(commands::run)
    }

    fn crds(&self) -> Vec<Value> {
        api::crds()
    }

    fn extension(&self, flags: &ArgMatches, metrics: &Metrics) -> Option<Arc<dyn Extension>> {
        let (flags, own) = (EdgeFlags::from_arg_matches(flags).ok()?, hub::HubMetrics::default());
        let registered = own.clone();
        metrics.add(move |registry| registered.register(registry));
        flags.edge.then(|| Arc::new(EdgeExtension::new(flags, own)) as _)
    }

    fn job_kinds(&self) -> Vec<Kind> {
        EdgeKind::JOBS.map(EdgeKind::kind).into()
    }

    fn read_job(&self, object: &Value) -> Option<Box<dyn OtherJob>> {
        Some(Box::new(EdgeObject::decode(Deserialize::deserialize(object).ok()?, &Context::default())?))
    }

    fn pod_reader(&self) -> PodReader {
        decode::worker
    }

    fn why_not_submitted(&self, object: &Value) -> Option<&'static str> {
        (object["apiVersion"] == API_VERSION).then_some("is for edge learning")
    }
}
