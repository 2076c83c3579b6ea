//! One `mpirun` for the whole group, which starts the ranks in the trainers through their supervisors.

use super::{Attempt, Runtime, Variable};
use crate::model::{Job, Spec};

pub struct Mpi;

impl Runtime for Mpi {
    fn name(&self) -> &'static str {
        "MPI"
    }

    fn description(&self) -> &'static str {
        "the leader, or else trainer 0, runs its command once, and mpirun finds the trainers in /etc/mpi/hostfile"
    }

    fn variables(&self, _: &Job, _: &Attempt) -> Vec<Variable> {
        Vec::new()
    }

    fn has_launcher(&self) -> bool {
        true
    }

    fn lists_peers(&self) -> bool {
        true
    }

    fn check(&self, spec: &Spec) -> Result<(), String> {
        if !spec.supervisor {
            return Err("spec.supervisor: an MPI job needs one, because mpirun starts its ranks through it".into());
        }
        let launcher = spec.role(&spec.first_rank().role).unwrap_or(&spec.trainers);
        if !launcher.template["spec"]["containers"][0]["command"][0].is_string() {
            return Err(format!(
                "{}.spec.containers[0].command: missing; an MPI job cannot use its image's entrypoint, so write it \
                 out, as in [mpirun, python, train.py]",
                launcher.field
            ));
        }
        match [launcher, &spec.trainers].into_iter().find(|role| role.template["spec"]["os"]["name"] == "windows") {
            Some(role) => Err(format!("{}.spec.os: an MPI job runs only on Linux", role.field)),
            None => Ok(()),
        }
    }
}
