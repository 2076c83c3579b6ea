//! The pod of a trainer or of a supporting role.

use serde_json::{Value, json};

use super::{
    code::add_code,
    mounts,
    object::{metadata, push},
    supervisor::{add_supervisor, attempt_variables, conventional_variables},
    transfer::add_transfers,
};
use crate::api::labels;
use crate::lifecycle::{
    JobSettings, NewPod,
    naming::{host, service_name},
    pod_name,
    runtime::{self, Variable, variable},
};
use crate::model::{Code, Job, Labels, Origin, Role, Slot};

const SHARED_MEMORY: &str = "bellows-shm";
/// Keeps Karpenter from consolidating the pod's node, and has a node that must go wait for the pod.
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

/// The pod is pinned if it names a node.
pub fn pod_manifest(job: &Job, pod: &NewPod, name: &str, settings: &JobSettings) -> Value {
    let role = job.spec.role(&pod.slot.role).unwrap_or(&job.spec.trainers);
    let (runtime, template) = (runtime::of(job.spec.runtime), &role.template);
    let mut spec = template["spec"].clone();
    // Otherwise Bellows counts the restarts, on the job.
    spec["restartPolicy"] = if role.in_place.is_some() { "OnFailure" } else { "Never" }.into();
    spec["hostname"] = match pod.supervisor {
        Some(_) => pod_name(job, &pod.slot).into(),
        None => runtime.hostname(job, &pod.slot, pod.attempt).into(),
    };
    spec["subdomain"] = service_name(job).into();
    if spec["hostNetwork"] == true && spec["dnsPolicy"].is_null() {
        spec["dnsPolicy"] = "ClusterFirstWithHostNet".into();
    }
    tell_other_containers(&mut spec, job, pod);
    let mut variables = identity(job, &pod.slot);
    variables.extend(attempt_variables(job, pod));
    if job.spec.trains(&pod.slot) {
        add_shared_memory(&mut spec, job.spec.shared_memory.as_deref());
    }
    // Process 1 ignores signals that it has no handler for, and a launcher has none until its workers run. It would
    // sit out the grace period of every early resize, and might even form the old group meanwhile.
    let is_resized = job.spec.runtime.is_group && job.spec.restarts_with_trainers(&pod.slot);
    if is_resized && spec["shareProcessNamespace"].is_null() && spec["hostPID"] != true {
        spec["shareProcessNamespace"] = true.into();
    }
    if mounts::has_volume(&job.spec, &pod.slot.role) {
        let volume = mounts::volume_of(job);
        mounts::attach(&mut spec, &volume);
        variables.extend(mounts::mount_folders(&mut spec["containers"][0], job, &pod.slot, &volume));
        if job.status.volume.is_some() && volume.origin == Origin::Scratch {
            add_transfers(&mut spec, job, &settings.storage);
        }
    }
    if let Some(code) = job.spec.code.as_deref().filter(|_| runtime.mounts_volume(&pod.slot.role)) {
        // An image that the supervisor could not be had from is of no more use here.
        let may_be_had = job.status.supervisor.unavailable.is_none() || pod.supervisor.is_some();
        let is_needed = matches!(code, Code::S3 { .. });
        add_code(&mut spec, code, settings.storage.transfer_image.as_deref().filter(|_| may_be_had || is_needed));
    }
    let container = &mut spec["containers"][0];
    set_variables(container, variables);
    if container["terminationMessagePolicy"].is_null() {
        container["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
    }

    let mut metadata = metadata(job, name, &template["metadata"]);
    metadata["labels"][labels::ROLE] = json!(pod.slot.role);
    metadata["labels"][labels::INDEX] = pod.slot.index.to_string().into();
    if let Some(label) = &role.index_label {
        metadata["labels"][label] = pod.slot.index.to_string().into();
    }
    if job.spec.isolated {
        metadata["labels"][labels::ISOLATED] = job.key.uid.as_str().into();
    }
    if let Some(convention) = &job.spec.convention {
        convention.add_labels(&mut metadata["labels"], &job.status, &settings.server);
        for (key, entries) in
            [("labels", convention.labels(&pod.slot)), ("annotations", convention.annotations(&pod.slot, pod.size))]
        {
            entries.into_iter().for_each(|(name, value)| metadata[key][name] = value.into());
        }
    }
    let annotations = &mut metadata["annotations"];
    annotations[labels::ATTEMPT] = pod.attempt.to_string().into();
    annotations[labels::SIZE] = pod.size.to_string().into();
    annotations[labels::REVISION] = json!(job.spec.revision);
    annotations[labels::CONTAINER] = container["name"].clone();
    if is_resized && annotations[DO_NOT_DISRUPT].is_null() {
        annotations[DO_NOT_DISRUPT] = "true".into();
    }
    if let Some(image) = settings.storage.transfer_image.as_ref().filter(|_| pod.supervisor.is_some()) {
        add_supervisor(&mut spec, annotations, job, pod, image);
    }
    if let Some(node) = &pod.node {
        annotations[labels::PIN] = json!(node);
        pin(&mut spec, node);
    }
    metadata["finalizers"] = template["metadata"]["finalizers"].clone();
    push(&mut metadata["finalizers"], labels::FINALIZER.into());
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

/// The labels that all pods of a role have.
pub fn pod_labels(job: &Job, role: &Role) -> Labels {
    let of = |index| {
        let slot = Slot { role: role.name.clone(), index };
        job.spec.convention.as_ref().map(|convention| convention.labels(&slot)).unwrap_or_default()
    };
    let last = if role.replicas > 0 { role.replicas } else { job.spec.sizes.max() }.saturating_sub(1);
    let (mut conventional, later) = (of(0), [of(last.min(1)), of(last)]);
    conventional.retain(|label| later.iter().all(|labels| labels.contains(label)));
    let mut ours =
        vec![(labels::JOB, &*job.key.name), (labels::JOB_UID, job.key.uid.as_str()), (labels::ROLE, &*role.name)];
    ours.extend(conventional.iter().map(|(key, value)| (key.as_str(), value.as_str())));
    let written = role.template["metadata"]["labels"].as_object().into_iter().flatten();
    let theirs = written.filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)));
    theirs.filter(|(key, _)| ours.iter().all(|(own, _)| own != key)).chain(ours.iter().copied()).collect()
}

/// Whether its owner has asked that a node that Karpenter takes away wait for the role's pods.
pub fn blocks_disruption(role: &Role) -> bool {
    role.template["metadata"]["annotations"][DO_NOT_DISRUPT] == "true"
}

/// Who the pod is, and where the supporting roles are.
fn identity(job: &Job, slot: &Slot) -> Vec<Variable> {
    let mut variables = vec![
        variable("BELLOWS_JOB", &job.key.name),
        variable("BELLOWS_ROLE", &slot.role),
        variable("BELLOWS_INDEX", slot.index),
    ];
    for role in &job.spec.roles {
        let host = |index| host(job, &Slot { role: role.name.clone(), index });
        let name = format!("BELLOWS_{}_HOSTS", role.name.to_uppercase().replace('-', "_"));
        variables.push(variable(&name, (0..role.replicas).map(host).collect::<Vec<_>>().join(",")));
    }
    variables
}

/// Other controllers tell every container, and an init container often picks its pod's share of the data by that.
fn tell_other_containers(spec: &mut Value, job: &Job, pod: &NewPod) {
    for (key, told_already) in [("containers", 1), ("initContainers", 0)] {
        for container in spec.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten().skip(told_already) {
            let variables = conventional_variables(job, pod);
            if !variables.is_empty() {
                set_variables(container, variables);
            }
        }
    }
}

/// Ours go first, so that the template's can refer to them. Where both name a variable the template's stands.
fn set_variables(container: &mut Value, ours: Vec<Variable>) {
    let mut theirs = container["env"].as_array().cloned().unwrap_or_default();
    let mut all = Vec::new();
    for ours in ours {
        match theirs.iter_mut().find(|theirs| theirs["name"] == ours.entry["name"]) {
            Some(theirs) => ours.merge_into(theirs),
            None => all.push(ours.entry),
        }
    }
    all.append(&mut theirs);
    container["env"] = all.into();
}

/// A container's default 64 MB is too little for data loaders, which die of a bus error.
fn add_shared_memory(spec: &mut Value, size: Option<&str>) {
    let mut mounts = spec["containers"][0]["volumeMounts"].as_array().into_iter().flatten();
    let is_mounted =
        mounts.any(|mount| mount["mountPath"].as_str().is_some_and(|path| path.trim_end_matches('/') == "/dev/shm"));
    if !is_mounted && spec["hostIPC"] != true {
        push(&mut spec["volumes"], json!({"name": SHARED_MEMORY, "emptyDir": {"medium": "Memory", "sizeLimit": size}}));
        push(&mut spec["containers"][0]["volumeMounts"], json!({"name": SHARED_MEMORY, "mountPath": "/dev/shm"}));
    }
}

pub fn pin(spec: &mut Value, node: &str) {
    require_node_name(spec, "In", node);
}

pub fn require_node_name(spec: &mut Value, operator: &str, node: &str) {
    require_of_node(spec, "matchFields", json!({"key": "metadata.name", "operator": operator, "values": [node]}));
}

/// Terms are alternatives, so the rule goes into every one of the user's. An empty term matches nothing, and stays so.
pub fn require_of_node(spec: &mut Value, list: &str, rule: Value) {
    let terms =
        &mut spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"];
    match terms.as_array_mut().filter(|terms| !terms.is_empty()) {
        Some(terms) => {
            let has_rules =
                |term: &&mut Value| !(term["matchExpressions"][0].is_null() && term["matchFields"][0].is_null());
            terms.iter_mut().filter(has_rules).for_each(|term| push(&mut term[list], rule.clone()));
        }
        None => *terms = json!([{list: [rule]}]),
    }
}
