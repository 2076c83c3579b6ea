//! One `mpirun` for the whole group, which starts the ranks in the trainers through their supervisors.

use super::{Attempt, MAX_LISTED_PEERS, Runtime, Variable, port, variable};
use crate::lifecycle::naming::host;
use crate::model::{Job, Slot, Spec};
use crate::supervisor::protocol::{self, HOST_FILE, HYDRA_HOST_FILE, Host, REMOTE_SHELL};

/// Where Kubeflow's MPI operator puts the host file, and so where scripts look for it.
const FOLDER: &str = "/etc/mpi";
const PORT: u16 = 29300;

pub struct Mpi;

impl Runtime for Mpi {
    fn name(&self) -> &'static str {
        "MPI"
    }

    fn description(&self) -> &'static str {
        "the leader, or else trainer 0, runs its command once, and mpirun finds the trainers in /etc/mpi/hostfile"
    }

    fn variables(&self, job: &Job, attempt: &Attempt) -> Vec<Variable> {
        let ranks = u64::from(attempt.trainers) * u64::from(job.spec.processes);
        let mut variables = vec![variable("BELLOWS_MPI_RANKS", ranks)];
        if attempt.slot == job.spec.first_rank() {
            variables.extend(launcher_settings(job.spec.processes));
        }
        variables
    }

    fn launch(&self, job: &Job, attempt: &Attempt) -> Option<protocol::Mpi> {
        let (spec, launcher) = (&job.spec, job.spec.first_rank());
        let listener = |slot: &Slot| {
            let nth = if slot.is_trainer() { slot.index.saturating_add(1) } else { 0 };
            Host { name: host(job, slot), port: port(job, attempt.number, nth, PORT) }
        };
        let is_launcher = attempt.slot == launcher;
        let hosts = if is_launcher { attempt.trainers } else { 0 };
        attempt.rank.map(|_| protocol::Mpi {
            own: listener(&attempt.slot),
            launcher: listener(&launcher),
            runs_command: is_launcher || spec.leader().is_some(),
            hosts: (0..hosts).map(|index| listener(&Slot::trainer(index))).collect(),
            slots: spec.processes,
            folder: FOLDER.into(),
        })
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

/// Each MPI ignores the others' variables, and Open MPI 5 those of Open MPI 4.
fn launcher_settings(slots: u32) -> Vec<Variable> {
    let [hosts, hydra_hosts, shell] = [HOST_FILE, HYDRA_HOST_FILE, REMOTE_SHELL].map(|file| format!("{FOLDER}/{file}"));
    let (slots, most_hosts) = (slots.to_string(), MAX_LISTED_PEERS.to_string());
    let open_mpi = [
        ("orte_default_hostfile", "prte_default_hostfile", &*hosts),
        ("orte_set_default_slots", "prte_set_default_slots", &slots),
        ("plm_rsh_agent", "plm_ssh_agent", &shell),
        // Trainers take commands from the launcher alone.
        ("plm_rsh_no_tree_spawn", "plm_ssh_no_tree_spawn", "1"),
        ("plm_rsh_num_concurrent", "plm_ssh_num_concurrent", &most_hosts),
        // Otherwise mpirun waits for ever, without a word, for a daemon that has failed to start.
        ("orte_leave_session_attached", "prte_leave_session_attached", "1"),
        // Pods that share a node would all bind their first rank to its first core.
        ("hwloc_base_binding_policy", "hwloc_default_binding_policy", "none"),
    ];
    let open_mpi = open_mpi.into_iter().flat_map(|(in_4, in_5, value)| {
        [variable(&format!("OMPI_MCA_{in_4}"), value), variable(&format!("PRTE_MCA_{in_5}"), value)]
    });
    let others = [
        ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
        ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
        ("HYDRA_HOST_FILE", &hydra_hosts),
        ("HYDRA_LAUNCHER_EXEC", &shell),
        ("I_MPI_HYDRA_HOST_FILE", &hydra_hosts),
        ("I_MPI_HYDRA_BRANCH_COUNT", "0"),
        ("I_MPI_PERHOST", &slots),
    ];
    open_mpi.chain(others.map(|(name, value)| variable(name, value))).collect()
}
