//! A fixed group whose members are told their rank and every peer.

use super::{
    Attempt, Runtime, Variable, port,
    torch::{MASTER_PORT, launcher_settings},
    variable,
};
use crate::lifecycle::naming::host;
use crate::model::{Job, Slot};

pub struct Gang;

impl Runtime for Gang {
    fn name(&self) -> &'static str {
        "Gang"
    }

    fn description(&self) -> &'static str {
        "the trainers get RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT"
    }

    fn variables(&self, job: &Job, attempt: &Attempt) -> Vec<Variable> {
        let Some(rank) = attempt.rank else { return Vec::new() };
        let trainers: Vec<String> = (0..attempt.trainers).map(|index| host(job, &Slot::trainer(index))).collect();
        let port = port(job, attempt.number, 0, MASTER_PORT);
        let mut variables = vec![
            variable("RANK", rank),
            variable("WORLD_SIZE", attempt.size),
            variable("MASTER_ADDR", &attempt.leader),
            variable("MASTER_PORT", port),
            variable("BELLOWS_TRAINER_HOSTS", trainers.join(",")),
            variable("PET_NNODES", attempt.size),
            variable("PET_NODE_RANK", rank),
            variable("PET_MASTER_ADDR", &attempt.leader),
            variable("PET_MASTER_PORT", port),
        ];
        variables.extend(launcher_settings(&job.spec, &attempt.slot));
        variables
    }

    fn rendezvous_port(&self) -> Option<u16> {
        Some(MASTER_PORT)
    }

    fn ranks_pods(&self) -> bool {
        true
    }

    fn lists_peers(&self) -> bool {
        true
    }
}
