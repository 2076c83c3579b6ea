//! What a pod's spec asks of the scheduler, added up as the scheduler adds it up.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};

use super::{
    Quantities, Quantity,
    colocation::{AffinityTerm, Port, SpreadConstraint},
    resources,
};
use crate::model::{
    Access, Claim, Colocation, Constraints, PODS, PodClaim, PodRequirements, Resources, Term, Toleration,
    parse_quantity,
};

/// The most host ports, and rules of one kind, that are judged. Each costs time in every plan.
const MOST_RULES: usize = 32;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: Option<String>,
    pub containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Requirements,
    overhead: Quantities,
    priority: i32,
    priority_class_name: Option<String>,
    preemption_policy: String,
    pub(super) restart_policy: String,
    active_deadline_seconds: Option<i64>,
    node_selector: BTreeMap<String, String>,
    affinity: Affinity,
    tolerations: Vec<Toleration>,
    scheduler_name: Option<String>,
    topology_spread_constraints: Vec<SpreadConstraint>,
    resource_claims: Vec<ResourceClaim>,
    scheduling_gates: Vec<IgnoredAny>,
    volumes: Vec<Volume>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    resources: Requirements,
    restart_policy: Option<String>,
    ports: Vec<Port>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Requirements {
    requests: Quantities,
    limits: Quantities,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: Required<NodeSelector>,
    pod_affinity: Required<Vec<IgnoredAny>>,
    pod_anti_affinity: Required<Vec<AffinityTerm>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Required<T> {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    rules: Option<T>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelector {
    pub node_selector_terms: Vec<Term>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    persistent_volume_claim: Option<ClaimSource>,
    ephemeral: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSource {
    claim_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResourceClaim {
    resource_claim_name: Option<String>,
    resource_claim_template_name: Option<String>,
}

impl From<&ResourceClaim> for PodClaim {
    fn from(claim: &ResourceClaim) -> Self {
        let template = || Self::Template(claim.resource_claim_template_name.clone().unwrap_or_default());
        claim.resource_claim_name.clone().map_or_else(template, Self::Shared)
    }
}

impl PodSpec {
    /// Takes in what the kubelet has given a container, which differs from the spec during a resize in place.
    ///
    /// The larger of the two counts, except that a resize that can never be made counts for nothing.
    pub(super) fn hold(&mut self, container: &str, actual: &Requirements, allocated: &Quantities, is_infeasible: bool) {
        let sidecars = self.init_containers.iter_mut().filter(|init| init.restart_policy.as_deref() == Some("Always"));
        let Some(Container { resources, .. }) =
            self.containers.iter_mut().chain(sidecars).find(|own| own.name == container)
        else {
            return;
        };
        if is_infeasible {
            *resources = actual.clone();
        }
        raise(&mut resources.requests, &actual.requests);
        raise(&mut resources.requests, allocated);
        raise(&mut resources.limits, &actual.limits);
    }

    /// Everything but the constraints, which matter only for a pod that has no node yet.
    pub fn footprint(&self) -> PodRequirements {
        // A limit stands in for a missing request. The API server does this too, but a template has not been there.
        let mut requests =
            self.total(|of| resources(&of.limits.clone().into_iter().chain(of.requests.clone()).collect()));
        requests.set(PODS, 1);
        PodRequirements {
            requests,
            limits: self.total(|of| resources(&of.limits)),
            priority: self.priority,
            priority_class: self.priority_class_name.clone(),
            never_preempts: self.preemption_policy == "Never",
            has_deadline: self.active_deadline_seconds.is_some(),
            runs_to_completion: self.restart_policy != "Always",
            constraints: Constraints::default(),
            colocation: self.colocation(),
            device_claims: self.resource_claims.iter().map(Into::into).collect(),
        }
    }

    /// Only a claim's own object says who else can mount it.
    fn colocation(&self) -> Colocation {
        let sidecars = self.init_containers.iter().filter(|init| init.restart_policy.as_deref() == Some("Always"));
        let ports = || self.containers.iter().chain(sidecars.clone()).flat_map(|container| &container.ports);
        let host_ports = || ports().filter_map(Port::on_host);
        let terms = || self.affinity.pod_anti_affinity.rules.iter().flatten();
        let spread = || self.topology_spread_constraints.iter().filter(|spread| spread.is_hard());
        let known = Colocation {
            host_ports: host_ports().take(MOST_RULES).collect(),
            anti_affinity: terms().filter_map(AffinityTerm::read).take(MOST_RULES).collect(),
            spread: spread().filter_map(SpreadConstraint::read).take(MOST_RULES).collect(),
            claims: self.claims().map(|name| Claim { name: name.into(), access: Access::Many }).collect(),
            is_incomplete: false,
        };
        let is_incomplete = known.host_ports.len() < host_ports().count()
            || known.anti_affinity.len() < terms().count()
            || known.spread.len() < spread().count()
            || self.affinity.pod_affinity.rules.as_ref().is_some_and(|rules| !rules.is_empty());
        Colocation { is_incomplete, ..known }
    }

    /// Init containers run one at a time, each beside the sidecars started before it. Sidecars run to the end.
    fn total(&self, amounts: impl Fn(&Requirements) -> Resources) -> Resources {
        let (mut running, mut peak) = (Resources::default(), Resources::default());
        for container in &self.init_containers {
            let mut meanwhile = running.clone();
            meanwhile.add(&amounts(&container.resources));
            peak.raise_to(&meanwhile);
            if container.restart_policy.as_deref() == Some("Always") {
                running = meanwhile;
            }
        }
        self.containers.iter().for_each(|container| running.add(&amounts(&container.resources)));
        running.raise_to(&peak);
        for (name, amount) in amounts(&self.resources).iter() {
            running.set(name, amount);
        }
        running.add(&resources(&self.overhead));
        running
    }

    /// The rules that pick nodes, leaving out those of [`PodSpec::claims`].
    pub fn constraints(&self) -> Constraints {
        let unmodelled = self.scheduler_name.as_ref().is_some_and(|name| name != "default-scheduler")
            || self.colocation().is_incomplete
            || self.volumes.iter().any(|volume| volume.ephemeral.is_some())
            || !self.scheduling_gates.is_empty();
        Constraints {
            selector: self.node_selector.clone(),
            affinities: self
                .affinity
                .node_affinity
                .rules
                .iter()
                .map(|rules| rules.node_selector_terms.clone())
                .collect(),
            tolerations: self.tolerations.clone(),
            unmodelled,
            ..Constraints::default()
        }
    }

    /// The PersistentVolumeClaims that it mounts.
    pub fn claims(&self) -> impl Iterator<Item = &str> {
        self.volumes.iter().filter_map(|volume| Some(volume.persistent_volume_claim.as_ref()?.claim_name.as_str()))
    }
}

fn raise(amounts: &mut Quantities, floors: &Quantities) {
    for (name, floor) in floors {
        let is_enough = |own: &Quantity| own == floor || parse_quantity(name, &own.0) >= parse_quantity(name, &floor.0);
        if !amounts.get(name).is_some_and(is_enough) {
            amounts.insert(name.clone(), floor.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::model::CPU;

    fn cpus(cpus: u32) -> Value {
        json!({"resources": {"requests": {"cpu": cpus}}})
    }

    #[test]
    fn init_containers_sidecars_and_overhead_count_as_the_scheduler_counts_them() {
        let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": "1"}}});
        for (spec, millicores) in [
            (json!({"containers": [cpus(1), cpus(2)], "initContainers": [cpus(2)]}), 3000),
            (json!({"containers": [cpus(1)], "initContainers": [cpus(4), cpus(3)]}), 4000),
            (json!({"containers": [cpus(2)], "initContainers": [sidecar]}), 3000),
            (json!({"containers": [cpus(1)], "initContainers": [sidecar, cpus(4)]}), 5000),
            (json!({"containers": [cpus(1)], "initContainers": [cpus(4), sidecar]}), 4000),
            (json!({"containers": [cpus(1)], "overhead": {"cpu": "250m"}}), 1250),
            (json!({"containers": [cpus(1)], "resources": {"requests": {"cpu": "6"}}}), 6000),
            (json!({"containers": [{"resources": {"limits": {"cpu": "2"}}}]}), 2000),
        ] {
            assert_eq!(
                from_value::<PodSpec>(spec.clone()).unwrap().footprint().requests.get(CPU),
                millicores,
                "{spec}"
            );
        }
    }

    #[test]
    fn only_hard_rules_that_we_cannot_judge_make_a_pod_unmodelled() {
        let anti = |kind: &str| json!({"affinity": {"podAntiAffinity": {format!("{kind}DuringSchedulingIgnoredDuringExecution"): [{}]}}});
        for (spec, unmodelled) in [
            (anti("required"), true),
            (anti("preferred"), false),
            (json!({"schedulerName": "volcano"}), true),
            (json!({"schedulerName": "default-scheduler"}), false),
            (json!({"containers": [{"ports": [{"hostPort": 80}]}]}), false),
            (json!({"containers": [{"ports": vec![json!({"hostPort": 80}); MOST_RULES + 1]}]}), true),
            (json!({"topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}]}), false),
        ] {
            assert_eq!(from_value::<PodSpec>(spec.clone()).unwrap().constraints().unmodelled, unmodelled, "{spec}");
        }
    }
}
