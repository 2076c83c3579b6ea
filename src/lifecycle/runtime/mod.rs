//! How a job's trainers find each other. A runtime is one file in this folder, and one entry in [`ALL`].

mod contract;
mod env;
pub mod gang;
pub mod independent;
pub mod mpi;
pub mod paddle;
mod ports;
pub mod tensorflow;
pub mod torch;

pub use contract::{Attempt, MAX_LISTED_PEERS, Runtime};
pub use env::{Variable, pod_ip, variable};
pub use ports::port;

use crate::model::{Job, RuntimeId};

pub const ALL: &[&dyn Runtime] =
    &[&torch::Torch, &paddle::Paddle, &gang::Gang, &tensorflow::TensorFlow, &mpi::Mpi, &independent::Independent];

/// What `spec.runtime` can be.
pub fn names() -> Vec<&'static str> {
    ALL.iter().map(|runtime| runtime.name()).collect()
}

pub fn named(name: &str) -> Option<&'static dyn Runtime> {
    ALL.iter().copied().find(|runtime| runtime.name() == name)
}

/// A spec gets its id from one of these, so the search does not fail.
pub fn of(id: RuntimeId) -> &'static dyn Runtime {
    named(id.name).unwrap_or(ALL[0])
}

/// All that a pod is told about an attempt. Pods that outlive attempts are told nothing.
pub fn variables(job: &Job, attempt: &Attempt) -> Vec<Variable> {
    let spec = &job.spec;
    if !spec.runtime.is_group || !spec.restarts_with_trainers(&attempt.slot) {
        return Vec::new();
    }
    let has_own_ranks = spec.convention.as_ref().is_some_and(|convention| convention.has_own_ranks());
    let mut variables = if has_own_ranks { Vec::new() } else { of(spec.runtime).variables(job, attempt) };
    variables.push(variable("BELLOWS_TRAINERS", attempt.trainers));
    if let Some(batch) = spec.global_batch {
        let pods = spec.training_pods(attempt.trainers);
        let steps = batch.accumulation_steps(u64::from(pods) * u64::from(spec.processes)).unwrap_or(1);
        variables.extend([
            variable("BELLOWS_ACCUMULATION_STEPS", steps),
            variable("BELLOWS_BATCH_PER_PROCESS", batch.per_process),
        ]);
    }
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runtime_is_found_by_its_name_and_the_default_is_one_of_them() {
        for runtime in ALL {
            assert_eq!(of(runtime.id()).description(), runtime.description());
        }
        assert_eq!(named(RuntimeId::default().name).map(Runtime::id), Some(RuntimeId::default()));
    }
}
