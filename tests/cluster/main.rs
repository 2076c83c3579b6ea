//! The built daemon against a real API server and scheduler, under the role in `deploy/`.
//!
//! Most tests share one control plane with hollow nodes, each in a namespace with nodes and a daemon of its own. Those
//! that use a real kubelet need root, and run only with `--ignored`, as do those that need
//! Chromium or the published manifests in `$BELLOWS_SAMPLES`.

// The harness is test code too, though Clippy sees only `#[test]` functions as such.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod bad_nodes;
mod budgets;
mod cannot_start;
mod chart;
mod cleanup;
mod cloud;
mod commands;
mod daemon;
mod dashboard;
mod differential;
mod dra;
mod dry_run;
mod edge;
mod failures;
mod faults;
mod ffdl;
mod gpu_types;
mod handover;
mod harness;
mod install;
mod kinds;
mod life;
mod limits;
mod login;
mod migration;
mod monitoring;
mod mpi;
mod placement;
mod real_code;
mod real_kubelet;
mod real_logs;
mod real_storage;
mod rollback;
mod scaling;
mod schema;
mod simulate;
mod storage;
mod submit;
mod supervisor;
mod surface;
mod teams;
mod tenants;
mod training_jobs;
mod transfer;
mod tutorial;
mod upgrade;
mod usage;
