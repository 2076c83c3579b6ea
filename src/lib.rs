//! Elastic training on Kubernetes. The product is the `bellows` binary; `docs/architecture.md` has the map.

mod api;
mod autoscaler;
mod cli;
mod cluster;
mod controller;
mod devices;
mod edge;
mod http_client;
mod kinds;
mod lifecycle;
mod logs;
mod metrics;
mod model;
mod progress;
mod simulator;
mod supervisor;
mod suspects;
mod transfer;
mod usage;
mod web;
mod workqueue;

/// The systems that bring jobs of their own.
const PLUGINS: cli::Plugins = &[&edge::Edge];

/// Runs the command in the process's arguments.
pub fn main() -> std::process::ExitCode {
    cli::main(PLUGINS)
}
