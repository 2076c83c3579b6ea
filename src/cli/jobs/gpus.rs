//! What `top` and `explain` say about GPU types.

use std::collections::BTreeSet;

use super::screen::{Line, headings, plain, table};
use crate::model::{GpuType, GpuTypeLoad, Job};

pub fn gpu_type_table(types: &[GpuTypeLoad]) -> Vec<Line> {
    let rows = types.iter().map(|GpuTypeLoad { gpu_type, nodes, allocatable, requested, memory, speed }| {
        let memory = memory.map_or("-".into(), |bytes| format!("{:.0}Gi", bytes as f64 / f64::from(1 << 30)));
        let speed = speed.map_or("-".into(), |speed| format!("{speed:.1}x"));
        [gpu_type.clone(), nodes.to_string(), format!("{requested} of {allocatable}"), memory, speed].map(plain).into()
    });
    table([headings(&["GPU TYPE", "NODES", "IN USE", "MEMORY", "SPEED"])].into_iter().chain(rows).collect())
}

/// NCCL uses NVLink only between the GPUs that one container can see.
pub fn nvlink_advice(job: &Job) -> Option<String> {
    let (status, container) = (&job.status, &job.spec.trainers.template["spec"]["containers"][0]);
    let limit = &container["resources"]["limits"]["nvidia.com/gpu"];
    let nodes: BTreeSet<_> =
        status.placement.iter().filter(|(slot, _)| slot.is_trainer()).map(|(_, node)| node).collect();
    let shares_nodes = job.spec.runtime.is_group && nodes.len() < status.placement.trainers() as usize;
    let has_nvlink = status.placed_on.gpu_types.iter().any(|name| GpuType::named(name).has_nvlink());
    (shares_nodes && has_nvlink && (*limit == 1 || *limit == "1")).then(|| {
        "trainers of one GPU each cannot use NVLink between them, even on one node; give each trainer several GPUs, such as \
         a whole node's, and ask for fewer trainers"
            .into()
    })
}
