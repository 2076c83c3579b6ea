//! Pods that show a node autoscaler what a pending job needs. They do nothing, and any real pod preempts them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::api::{labels, users::PLACEHOLDER_USER};
use crate::lifecycle::{
    Action, ActiveJob, Admission, Observed, RoleRequirements, manifests::metadata, membership, pod_name, remove_pod,
};
use crate::model::{CPU, Constraints, HOSTNAME, Job, PLACEHOLDER, PODS, Phase, Resources, Role, Slot, Spec, Term};

const MOST_PLACEHOLDERS: usize = 256;
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
/// Admission has every pod tolerate these for a while. A copy would lack the time, and so hold on to a dead node.
const TIMED_TAINTS: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];
/// Each volume multiplies the terms by its own.
const MOST_TERMS: usize = 256;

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

pub fn placeholder_actions(observed: &Observed, active: Option<&ActiveJob>) -> Vec<Action> {
    let (job, existing) = (observed.job, observed.placeholders);
    let pending = active.filter(|active| active.state.phase == Phase::Pending && observed.problem().is_none());
    // A daemon that has just started has no plan yet.
    if pending.is_some_and(|pending| pending.timing.target.is_none()) && *observed.admission == Admission::Unknown {
        return Vec::new();
    }
    let wants_nodes = pending.and_then(|pending| pending.target).is_some_and(|target| target.wants_nodes);
    let wanted = if wants_nodes { roles(&job.spec).count() as u32 } else { 0 };
    let surplus = existing.iter().filter(|pod| {
        let is_spent = pod.ended || pod.deletion.is_some();
        is_spent || membership(pod).slot.index >= wanted || membership(pod).revision != job.spec.revision
    });
    let taken: BTreeSet<u32> = existing.iter().map(|pod| membership(pod).slot.index).collect();
    let missing = (0..wanted).filter(|index| !taken.contains(index)).map(Action::CreatePlaceholder);
    surplus.flat_map(|pod| remove_pod(pod, observed.lost_nodes, observed.now)).chain(missing).collect()
}

pub fn placeholder_manifest(
    job: &Job,
    index: u32,
    requirements: &RoleRequirements,
    settings: &PlaceholderSettings,
) -> Option<Value> {
    let role = roles(&job.spec).nth(index as usize)?;
    let (requirements, template) = (requirements.by_role.get(&role.name)?, &role.template["spec"]);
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
        "image": settings.image,
        "resources": {"requests": quantities(&requirements.requests), "limits": quantities(&limits)},
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    });
    let mut others = template["affinity"]["podAntiAffinity"][REQUIRED].as_array().into_iter().flatten();
    let needs_own_node =
        !requirements.colocation.host_ports.is_empty() || others.any(|term| term["topologyKey"] == HOSTNAME);
    let fellows = json!({labels::JOB_UID: job.key.uid.as_str(), labels::ROLE: PLACEHOLDER});
    let apart = needs_own_node
        .then(|| json!({REQUIRED: [{"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": fellows}}]}));
    let tolerations = requirements.constraints.tolerations.iter();
    let tolerations: Vec<_> = tolerations.filter(|toleration| !TIMED_TAINTS.contains(&&*toleration.key)).collect();
    Some(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {
        "containers": [container],
        "priorityClassName": settings.priority_class,
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": false,
        "securityContext": {"runAsNonRoot": true, "runAsUser": PLACEHOLDER_USER, "seccompProfile": {"type": "RuntimeDefault"}},
        "nodeSelector": requirements.constraints.selector,
        "affinity": {"nodeAffinity": node_affinity(&requirements.constraints, template), "podAntiAffinity": apart},
        "tolerations": tolerations,
    }}))
}

/// One affinity that asks for all that the admitted pod and its volumes do.
fn node_affinity(constraints: &Constraints, template: &Value) -> Value {
    let both = |ours: Vec<Term>, theirs: Vec<Term>| {
        // An empty term matches nothing, but joined to another it would.
        let pairs = ours
            .iter()
            .flat_map(|a| theirs.iter().map(move |b| [a, b]))
            .filter(|pair| !pair.contains(&&Term::default()));
        let joined = pairs.map(|[a, b]| Term {
            match_expressions: [&a.match_expressions[..], &b.match_expressions].concat(),
            match_fields: [&a.match_fields[..], &b.match_fields].concat(),
        });
        joined.take(MOST_TERMS).collect()
    };
    let terms = constraints.affinities.iter().cloned().reduce(both);
    let required =
        terms.map(|terms| json!({"nodeSelectorTerms": if terms.is_empty() { vec![Term::default()] } else { terms }}));
    json!({REQUIRED: required, PREFERRED: template["affinity"]["nodeAffinity"][PREFERRED]})
}
