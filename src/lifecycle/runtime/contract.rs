//! What a runtime has to say. The defaults suit a group whose ranks are fixed when it starts.

use std::sync::Arc;

use super::Variable;
use crate::api::Options;
use crate::lifecycle::{membership, naming::address, pod_name};
use crate::model::{Coupling, History, Job, Pod, Role, RuntimeId, Slot, Spec};
use crate::supervisor::protocol::Mpi;

/// The most pods that one variable can name, since Linux limits a variable to 128 KiB.
pub const MAX_LISTED_PEERS: u32 = 1000;

/// One start of a job's trainers, as one pod sees it. It holds all that changes between starts, and nothing of a pod
/// object, so a pod that already runs could be told a new one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attempt {
    pub number: u32,
    pub slot: Slot,
    /// Absent for a pod that restarts with the group without being part of it.
    pub rank: Option<u32>,
    /// The ranks in the group: its trainers, and a leader role's pod.
    pub size: u32,
    pub trainers: u32,
    /// The address at which the group meets.
    pub leader: String,
}

pub trait Runtime: Sync {
    /// The value of `spec.runtime`. It is part of the revision, so it must never change.
    fn name(&self) -> &'static str;

    /// For `kubectl explain`: what the trainers get.
    fn description(&self) -> &'static str;

    /// What a pod of a group is told. It is also asked for the roles that restart with the trainers.
    fn variables(&self, job: &Job, attempt: &Attempt) -> Vec<Variable>;

    /// Whether the trainers work as one group, which restarts when any of them comes or goes.
    fn is_group(&self) -> bool {
        true
    }

    /// Whether only the pod of rank 0 runs the command, which starts the training processes in the trainers through their
    /// supervisors. Such a job cannot run without supervisors, and that pod's exit is its result.
    fn has_launcher(&self) -> bool {
        false
    }

    /// What the supervisor of a ranked pod is told of the launcher and its hosts, if the runtime has a launcher.
    fn launch(&self, _: &Job, _: &Attempt) -> Option<Mpi> {
        None
    }

    /// Whether one variable names every trainer, which limits the job to [`MAX_LISTED_PEERS`] of them.
    fn lists_peers(&self) -> bool {
        false
    }

    /// Whether `spec.etcdEndpoint` means anything to it.
    fn uses_etcd(&self) -> bool {
        false
    }

    /// How a role of this name is tied to the trainers, whatever the spec says.
    fn coupling(&self, _role: &str) -> Option<Coupling> {
        None
    }

    /// Names the field of a spec that this runtime cannot run.
    fn check(&self, _: &Spec) -> Result<(), String> {
        Ok(())
    }

    /// A role that Bellows adds to the spec.
    fn added_role(&self, _: &Spec, _: &Options) -> Option<Role> {
        None
    }

    /// The pod that must run before any of the group is made.
    fn prerequisite(&self, _: &Spec) -> Option<Slot> {
        None
    }

    fn mounts_volume(&self, _role: &str) -> bool {
        true
    }

    /// The pod at which the group meets.
    fn leader(&self, spec: &Spec) -> Slot {
        spec.first_rank()
    }

    fn hostname(&self, job: &Job, slot: &Slot, _attempt: u32) -> String {
        pod_name(job, slot)
    }

    /// Whether the new trainers of a growing group can start early, and wait while the old group trains on.
    fn has_standby(&self) -> bool {
        false
    }

    /// The port at which a supervisor has PyTorch's launchers and JAX meet. Without one, it leaves launchers alone.
    fn rendezvous_port(&self) -> Option<u16> {
        None
    }

    /// Whether it sets `RANK` and `WORLD_SIZE`, counting pods.
    fn ranks_pods(&self) -> bool {
        false
    }

    /// Which of the running trainers and leaders is likely to print the progress, if the leader does not.
    fn reporter<'a>(&self, spec: &Spec, running: &[&'a Arc<Pod>]) -> Option<&'a Arc<Pod>> {
        let leader = self.leader(spec);
        running.iter().copied().find(|pod| membership(pod).slot == leader)
    }

    /// How many trainers must finish for those that never started to be surplus. Without a number, all must run.
    fn quorum(&self, _: &Spec, _: &History, _group_size: Option<u32>) -> Option<u32> {
        None
    }

    /// Whether its launcher exits 0, as if it had trained, when it tires of waiting for its peers.
    fn exits_0_without_peers(&self) -> bool {
        false
    }

    /// How a spec refers to it.
    fn id(&self) -> RuntimeId {
        RuntimeId { name: self.name(), is_group: self.is_group(), has_launcher: self.has_launcher() }
    }

    fn attempt(&self, job: &Job, slot: &Slot, number: u32, trainers: u32) -> Attempt {
        let spec = &job.spec;
        // A leader comes before the trainers.
        let rank = spec.is_ranked(slot).then(|| if slot.is_trainer() { spec.ranks(slot.index) } else { 0 });
        let leader = address(job, &self.hostname(job, &self.leader(spec), number));
        Attempt { number, slot: slot.clone(), rank, size: spec.ranks(trainers), trainers, leader }
    }
}
