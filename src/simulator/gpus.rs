//! The simulated cluster's GPU types, and how fast each application computes on them.

use std::{collections::BTreeMap, path::Path, str::FromStr, sync::Arc};

use clap::ValueEnum;

use super::table::{InputError, Table};

const MOST_NODES: u32 = 100_000;
const MOST_GROUPS: usize = 64;
pub const SPEED_RANGE: (f64, f64) = (0.001, 1000.0);

/// By GPU type, beside the job's curves. A type that is not listed has 1.
pub type GpuSpeeds = BTreeMap<Arc<str>, f64>;

#[derive(Clone, Debug)]
pub struct NodeGroup {
    pub nodes: u32,
    pub gpus: u32,
    pub gpu_type: Option<Arc<str>>,
}

#[derive(Clone, Debug)]
pub struct NodeGroups(pub Vec<NodeGroup>);

impl FromStr for NodeGroups {
    type Err = String;

    /// Reads `16x4`, or `6x4:t4,2x8:a100`.
    fn from_str(text: &str) -> Result<Self, String> {
        let group = |text: &str| {
            let (size, name) = text.split_once(':').map_or((text, None), |(size, name)| (size, Some(name)));
            let (nodes, gpus) = size.trim().split_once(['x', 'X'])?;
            let gpu_type = name.map(type_name).map_or(Some(None), |name| name.map(Some))?;
            let group = NodeGroup { nodes: nodes.parse().ok()?, gpus: gpus.parse().ok()?, gpu_type };
            matches!(group, NodeGroup { nodes: 1..=MOST_NODES, gpus: ..=1024, .. }).then_some(group)
        };
        let groups: Option<Vec<_>> = text.split(',').map(group).collect();
        let is_small = |all: &Vec<NodeGroup>| {
            all.len() <= MOST_GROUPS && all.iter().map(|each| each.nodes).sum::<u32>() <= MOST_NODES
        };
        let how = "write nodes and GPUs each, as in 16x4, or with types as in 6x4:t4,2x8:a100, up to 100000x1024 in 64 groups";
        groups.filter(is_small).map(Self).ok_or(how.into())
    }
}

/// Spelt as a column's name is, so that it is the same wherever it was written.
pub fn type_name(text: &str) -> Option<Arc<str>> {
    let name = text.trim().to_lowercase().replace([' ', '-'], "_");
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c));
    (is_plain && name.len() <= 63 && name.contains(char::is_alphanumeric)).then(|| name.into())
}

/// Ways to choose a job's GPU type, to compare the daemon's own with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum TypeBaseline {
    /// Each job keeps the type that was the fastest with free GPUs when it came
    FastestFree,
    /// The policy is told each job's true speed on each type
    Oracle,
}

/// Each application's speeds.
pub fn read_gpu_speeds(file: &Path) -> Result<BTreeMap<String, GpuSpeeds>, InputError> {
    from_table(&Table::read(file, &["application", "type", "speed"])?)
}

pub(super) fn from_table(table: &Table) -> Result<BTreeMap<String, GpuSpeeds>, InputError> {
    let mut all: BTreeMap<String, GpuSpeeds> = BTreeMap::new();
    for row in table.rows() {
        let (application, written) = (row.text("application")?, row.text("type")?);
        let name =
            type_name(written).ok_or_else(|| row.error("type", format!("{written:?} is no name for a GPU type")))?;
        let speed = row.number("speed", SPEED_RANGE.0, SPEED_RANGE.1)?;
        if all
            .entry(application.to_lowercase())
            .or_default()
            .insert(name, speed)
            .is_some_and(|earlier| earlier != speed)
        {
            return Err(row.error("speed", format!("{application:?} has another speed on {written:?} already")));
        }
    }
    Ok(all)
}
