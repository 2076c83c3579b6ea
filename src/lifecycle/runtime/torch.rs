//! `torchrun` with a c10d rendezvous in trainer 0.

use std::sync::Arc;

use super::{Attempt, Runtime, Variable, pod_ip, port, variable};
use crate::lifecycle::{membership, pod_name};
use crate::model::{History, Job, Pod, Slot, Spec, keep_start};

const PORT: u16 = 29400;
/// PyTorch's usual `MASTER_PORT`.
pub const MASTER_PORT: u16 = 29500;
/// Long enough for a peer's node to pull a large image. Bellows notices a missing peer without it.
const TIMEOUT_SECONDS: u32 = 900;

pub struct Torch;

impl Runtime for Torch {
    fn name(&self) -> &'static str {
        "Torch"
    }

    fn description(&self) -> &'static str {
        "the trainers get torchrun's PET_* variables"
    }

    fn variables(&self, job: &Job, attempt: &Attempt) -> Vec<Variable> {
        if attempt.rank.is_none() {
            return Vec::new();
        }
        let is_host = u8::from(attempt.slot == Slot::trainer(0));
        let settings = format!("is_host={is_host},join_timeout={TIMEOUT_SECONDS},read_timeout={TIMEOUT_SECONDS}");
        let mut variables = vec![
            // An exact size: the group forms the moment it is complete, and never without a member that joins later.
            variable("PET_NNODES", format!("{0}:{0}", attempt.size)),
            variable("PET_RDZV_BACKEND", "c10d"),
            variable("PET_RDZV_ENDPOINT", format!("{}:{}", attempt.leader, port(job, attempt.number, 1, PORT))),
            variable("PET_RDZV_ID", format!("{}-{}", job.key.uid.as_str(), attempt.number)),
            Variable { is_settings: true, ..variable("PET_RDZV_CONF", settings) },
            pod_ip("PET_LOCAL_ADDR"),
            variable("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", 1),
        ];
        variables.extend(launcher_settings(&job.spec, &attempt.slot));
        variables
    }

    fn leader(&self, _: &Spec) -> Slot {
        Slot::trainer(0)
    }

    /// Each attempt meets under a new name, so that nobody reaches the old group's store or a cached address of it.
    fn hostname(&self, job: &Job, slot: &Slot, attempt: u32) -> String {
        let name = pod_name(job, slot);
        if attempt > 0 && *slot == Slot::trainer(0) { format!("{}-a{attempt}", keep_start(&name, 51)) } else { name }
    }

    fn rendezvous_port(&self) -> Option<u16> {
        Some(MASTER_PORT)
    }

    fn has_standby(&self) -> bool {
        true
    }

    /// Most programs print from rank 0, which torchrun gives to the first address in the order of text.
    fn reporter<'a>(&self, _: &Spec, running: &[&'a Arc<Pod>]) -> Option<&'a Arc<Pod>> {
        running.iter().copied().min_by_key(|pod| &membership(pod).address)
    }

    fn quorum(&self, spec: &Spec, _: &History, group_size: Option<u32>) -> Option<u32> {
        Some(spec.sizes.min().min(group_size.unwrap_or(u32::MAX)))
    }
}

/// What torchrun needs however it finds its peers.
pub fn launcher_settings(spec: &Spec, slot: &Slot) -> [Variable; 3] {
    let grace = spec.role(&slot.role).and_then(|role| role.template["spec"]["terminationGracePeriodSeconds"].as_u64());
    [
        // Left to itself torchrun counts the host's cores, not the pod's.
        variable("PET_NPROC_PER_NODE", spec.processes),
        // Its own retries would hide a crash from the restart limit.
        variable("PET_MAX_RESTARTS", 0),
        variable("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", grace.unwrap_or(30)),
    ]
}
