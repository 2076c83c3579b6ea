//! Traces in three formats, told apart by their columns.

mod itp;
mod own;
mod pollux;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use super::{
    gpus::{GpuSpeeds, NodeGroups},
    table::{InputError, Table},
    work::Work,
};
use crate::model::Sizes;

/// About 300 years, which leaves room for Unix times.
const LATEST: f64 = 1e10;

#[derive(Default)]
pub struct Trace {
    /// In order of submission.
    pub jobs: Vec<TraceJob>,
    pub services: Vec<Service>,
    pub ignored_columns: Vec<String>,
}

pub struct TraceJob {
    pub name: String,
    pub submitted: f64,
    pub sizes: Sizes,
    /// The size that its owner asked for.
    pub requested: u32,
    pub trainer: Needs,
    /// How many supporting pods it has, and what each needs.
    pub support: (u32, Needs),
    pub work: Work,
    /// The program that it runs. A daemon would tell by its image and its command.
    pub application: Option<String>,
    pub gpu_speeds: GpuSpeeds,
    pub particulars: Particulars,
}

/// What only our own format tells of a job.
#[derive(Default)]
pub struct Particulars {
    pub team: Option<String>,
    pub priority: i32,
    /// Seconds from a start to the first step, and between checkpoints.
    pub restart: Option<f64>,
    pub checkpoint: Option<f64>,
}

impl TraceJob {
    pub fn speed_on(&self, gpu_type: Option<&str>) -> f64 {
        gpu_type.filter(|_| self.trainer.gpus > 0).and_then(|name| self.gpu_speeds.get(name)).copied().unwrap_or(1.0)
    }
}

impl Trace {
    /// A job's own speeds come first. Returns each application and type of `nodes` that is left without a speed.
    pub fn add_gpu_speeds(
        &mut self,
        by_application: &BTreeMap<String, GpuSpeeds>,
        nodes: &NodeGroups,
    ) -> BTreeSet<String> {
        let mut missing = BTreeSet::new();
        for job in self.jobs.iter_mut().filter(|job| job.trainer.gpus > 0) {
            let listed = job.application.as_ref().and_then(|name| by_application.get(&name.to_lowercase()));
            listed
                .into_iter()
                .flatten()
                .for_each(|(name, speed)| _ = job.gpu_speeds.entry(name.clone()).or_insert(*speed));
            let types = nodes.0.iter().filter_map(|group| group.gpu_type.as_ref());
            let who = job.application.as_deref().unwrap_or("a job without an application");
            missing.extend(
                types.filter(|name| !job.gpu_speeds.contains_key(*name)).map(|name| format!("{who} on {name}")),
            );
        }
        missing
    }

    /// The types that some job has a speed for, and no node has.
    pub fn unused_gpu_types(&self, nodes: &NodeGroups) -> BTreeSet<&str> {
        let is_unused = |name: &&str| nodes.0.iter().all(|group| group.gpu_type.as_deref() != Some(name));
        self.jobs.iter().flat_map(|job| job.gpu_speeds.keys()).map(|name| &**name).filter(is_unused).collect()
    }
}

/// Somebody else's pods, which want to be there for a while.
pub struct Service {
    pub from: f64,
    pub until: f64,
    pub pods: u32,
    pub needs: Needs,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    pub gpus: i64,
    pub millicores: i64,
}

impl Needs {
    const ONE_GPU: Self = Self { gpus: 1, millicores: 0 };

    /// How many pods with these needs fit into `free`.
    pub fn times_in(self, free: Self) -> u32 {
        let each = [(free.gpus, self.gpus), (free.millicores, self.millicores)]
            .into_iter()
            .filter_map(|(free, needed)| free.max(0).checked_div(needed));
        each.min().map_or(u32::MAX, |pods| pods.try_into().unwrap_or(u32::MAX))
    }

    pub fn add(&mut self, other: Self, times: i64) {
        self.gpus += other.gpus * times;
        self.millicores += other.millicores * times;
    }
}

pub fn read_trace(file: &Path, curves: Option<&Path>) -> Result<Trace, InputError> {
    from_table(&Table::read(file, &KNOWN_COLUMNS)?, curves)
}

pub(super) const KNOWN_COLUMNS: [&str; 5] = ["submit", "duration", "trainers", "application", "model_name"];

pub(super) fn from_table(table: &Table, curves: Option<&Path>) -> Result<Trace, InputError> {
    // The folder above the one with the curves will do as well.
    let folder = |format: &str, inner: &str| -> Result<PathBuf, InputError> {
        let given = curves.ok_or_else(|| table.error(format!("a trace in {format} format needs --curves")))?;
        Ok(Some(given.join(inner)).filter(|inner| inner.is_dir()).unwrap_or(given.into()))
    };
    let mut trace = match (table.has("submit"), table.has("application"), table.has("model_name")) {
        (false, true, _) => Trace { jobs: pollux::read(table, &folder("Pollux's", "traces")?)?, ..Trace::default() },
        (false, _, true) => {
            Trace { jobs: itp::read(table, &folder("ITP's", "throughputs_A100")?)?, ..Trace::default() }
        }
        _ => own::read(table)?,
    };
    trace.jobs.sort_by(|a, b| a.submitted.total_cmp(&b.submitted));
    Ok(trace)
}

/// A name from a trace becomes part of a path, and must stay inside the folder of curves.
fn is_plain_name(name: &str) -> bool {
    !name.starts_with('.') && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
}
