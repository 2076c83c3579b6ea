//! `TF_CONFIG`, in which the trainers are the workers.

use serde_json::{Map, Value, json};

use super::{Attempt, MAX_LISTED_PEERS, Runtime, Variable, port, variable};
use crate::lifecycle::naming::host;
use crate::model::{Coupling, Job, Role, Slot, Spec, TRAINER};

const PORT: u16 = 2222;
/// A container port of this name replaces the default.
const PORT_NAME: &str = "tfjob-port";

pub struct TensorFlow;

impl Runtime for TensorFlow {
    fn name(&self) -> &'static str {
        "TensorFlow"
    }

    fn description(&self) -> &'static str {
        "the trainers get TF_CONFIG"
    }

    fn variables(&self, job: &Job, attempt: &Attempt) -> Vec<Variable> {
        let addresses = |role: &Role| {
            let replicas = if &*role.name == TRAINER { attempt.trainers } else { role.replicas };
            // Supporting roles come first, so that no port depends on the number of trainers.
            let before = job.spec.roles.iter().take_while(|other| other.name != role.name);
            let first: u32 = before.map(|other| other.replicas).sum();
            let port = |index| named_port(role).unwrap_or(port(job, attempt.number, first + index, PORT).into());
            let address = |index| format!("{}:{}", host(job, &Slot { role: role.name.clone(), index }), port(index));
            let task = task_type(&role.name).filter(|_| replicas > 0)?;
            Some((task.to_owned(), (0..replicas).map(address).collect::<Value>()))
        };
        let cluster: Map<String, Value> = job.spec.all_roles().filter_map(addresses).collect();
        // A program that always runs alone may take the variable as an order to look for peers.
        let is_alone = cluster.len() == 1 && job.spec.sizes.max() == 1;
        let config = task_type(&attempt.slot.role).filter(|_| !is_alone).map(
        |task| json!({"cluster": cluster, "task": {"type": task, "index": attempt.slot.index}, "environment": "cloud"}),
    );
        config.into_iter().map(|config| variable("TF_CONFIG", config)).collect()
    }

    fn lists_peers(&self) -> bool {
        true
    }

    /// These are the roles that `TF_CONFIG` knows besides the workers.
    fn coupling(&self, role: &str) -> Option<Coupling> {
        match role {
            "chief" | "master" => Some(Coupling::Leads),
            "ps" | "evaluator" => Some(Coupling::Follows),
            _ => None,
        }
    }

    fn check(&self, spec: &Spec) -> Result<(), String> {
        let is_task = |role: &&Role| self.coupling(&role.name).is_some();
        let is_misplaced =
            |role: &&Role| &*role.name == "worker" || (role.coupling == Coupling::Leads && !is_task(role));
        if let Some(Role { name, .. }) = spec.roles.iter().find(is_misplaced) {
            return Err(format!(
                "spec.roles: under TensorFlow the trainers are the workers and chief leads, so {name} cannot"
            ));
        }
        let tasks =
            spec.roles.iter().filter(is_task).map(|role| role.replicas).fold(spec.sizes.max(), u32::saturating_add);
        if tasks > MAX_LISTED_PEERS {
            return Err(format!(
                "spec.roles: TF_CONFIG would list {tasks} pods, above the limit of {MAX_LISTED_PEERS}"
            ));
        }
        Ok(())
    }
}

fn task_type(role: &str) -> Option<&str> {
    if role == TRAINER { Some("worker") } else { TensorFlow.coupling(role).map(|_| role) }
}

fn named_port(role: &Role) -> Option<u64> {
    let mut ports = role.template["spec"]["containers"][0]["ports"].as_array().into_iter().flatten();
    ports.find(|port| port["name"] == PORT_NAME).and_then(|port| port["containerPort"].as_u64())
}
