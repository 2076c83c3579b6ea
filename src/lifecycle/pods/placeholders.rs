//! Pods that show a node autoscaler what a waiting job needs. They do nothing, and any real pod preempts them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    Action, Admission, Reconciler, RoleRequirements, clear_away, manifest::metadata, naming::pod_name,
    roster::membership,
};
use crate::{
    api::labels,
    model::{CPU, Job, PLACEHOLDER, PODS, Resources, Role, Slot, Spec},
};

const MOST_PLACEHOLDERS: usize = 256;
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const HOST: &str = "kubernetes.io/hostname";

/// What placeholders are made with.
#[derive(Clone, Debug)]
pub struct PlaceholderSettings {
    /// Its priority must be below every real pod's.
    pub priority_class: String,
    pub image: String,
}

/// The role that each placeholder stands for.
fn roles(spec: &Spec) -> impl Iterator<Item = &Role> {
    let trainers = std::iter::repeat_n(&spec.trainers, spec.sizes.min() as usize);
    trainers
        .chain(spec.roles.iter().flat_map(|role| std::iter::repeat_n(role, role.replicas as usize)))
        .take(MOST_PLACEHOLDERS)
}

impl Reconciler<'_> {
    pub(super) fn placeholder_actions(&self) -> Vec<Action> {
        let (job, existing) = (self.seen.job, self.seen.placeholders);
        let is_waiting =
            self.status.placement.is_empty() && !self.has_ended() && !job.spec.suspend && self.problem().is_none();
        let wanted = match self.target() {
            // A daemon that has just started has no plan yet.
            None if is_waiting && self.seen.target.is_none() && *self.seen.admission == Admission::Unknown => {
                return Vec::new();
            }
            Some(target) if is_waiting && target.wants_nodes => roles(&job.spec).count() as u32,
            _ => 0,
        };
        let surplus = existing.iter().filter(|pod| {
            let is_spent = pod.ended || pod.deletion.is_some();
            is_spent || membership(pod).slot.index >= wanted || membership(pod).revision != job.spec.revision
        });
        let taken: BTreeSet<u32> = existing.iter().map(|pod| membership(pod).slot.index).collect();
        let missing = (0..wanted).filter(|index| !taken.contains(index)).map(Action::CreatePlaceholder);
        surplus.flat_map(|pod| clear_away(pod, self.seen.lost_nodes, self.seen.now)).chain(missing).collect()
    }
}

pub fn placeholder_manifest(
    job: &Job,
    index: u32,
    shapes: &RoleRequirements,
    demand: &PlaceholderSettings,
) -> Option<Value> {
    let role = roles(&job.spec).nth(index as usize)?;
    let (requirements, template) = (shapes.by_role.get(&role.name)?, &role.template["spec"]);
    let quantities = |amounts: &Resources| -> Value {
        let real = amounts.iter().filter(|(name, _)| &***name != PODS);
        real.map(|(name, amount)| (name.to_string(), format!("{amount}{}", if &**name == CPU { "m" } else { "" })))
            .collect()
    };
    // A limit can be missing from some of the pod's containers, and then the sum of the rest is too low.
    let mut limits = requirements.limits.clone();
    requirements.limits.iter().for_each(|(name, amount)| limits.set(name, amount.max(requirements.requests.get(name))));
    let name = pod_name(job, &Slot { role: PLACEHOLDER.into(), index });
    let mut metadata = metadata(job, &name, &json!({"annotations": {labels::REVISION: job.spec.revision}}));
    metadata["labels"][labels::ROLE] = PLACEHOLDER.into();
    metadata["labels"][labels::INDEX] = index.to_string().into();
    let container = json!({
        "name": "pause",
        "image": demand.image,
        "resources": {"requests": quantities(&requirements.requests), "limits": quantities(&limits)},
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    });
    let mut others = template["affinity"]["podAntiAffinity"][REQUIRED].as_array().into_iter().flatten();
    let needs_own_node = requirements.constraints.one_per_node || others.any(|term| term["topologyKey"] == HOST);
    let fellows = json!({labels::JOB_UID: job.key.uid.as_str(), labels::ROLE: PLACEHOLDER});
    let apart =
        needs_own_node.then(|| json!({REQUIRED: [{"topologyKey": HOST, "labelSelector": {"matchLabels": fellows}}]}));
    Some(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {
        "containers": [container],
        "priorityClassName": demand.priority_class,
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": false,
        "securityContext": {"runAsNonRoot": true, "runAsUser": 65535, "seccompProfile": {"type": "RuntimeDefault"}},
        "nodeSelector": requirements.constraints.selector,
        "affinity": {"nodeAffinity": template["affinity"]["nodeAffinity"], "podAntiAffinity": apart},
        "tolerations": template["tolerations"],
    }}))
}
