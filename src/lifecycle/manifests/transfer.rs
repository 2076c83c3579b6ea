//! The containers that run `bellows transfer`, in a pod of their own or beside a trainer.
//!
//! They get credentials only as references to Secrets, and the trainers get none.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::{Value, json};

use super::{
    mounts::{attach, mount, usual_path, volume_of},
    object::{metadata, push},
};
use crate::api::{self, labels};
use crate::lifecycle::StorageSettings;
use crate::model::{
    Artifact, DOWNLOAD, FETCH_CONTAINER, Folder, Job, Origin, PLAN_VARIABLE, Place, STORE_CONTAINERS, Slot, Storage,
    TURN_FILE, Task, TransferPlan, TransferStep, VolumeState, fingerprint,
};

const RECEIPTS: &str = "/receipts";
const TURN_VOLUME: &str = "bellows-turn";
/// Nothing is lost by giving up before the training, and a misspelt address is soon known.
pub const FETCH_PATIENCE: Duration = Duration::from_secs(60);
/// Of the trainers' template: where the pod may go, and who it is.
const AS_THE_TRAINERS: [&str; 8] = [
    "nodeSelector",
    "priorityClassName",
    "serviceAccountName",
    "imagePullSecrets",
    "securityContext",
    "hostAliases",
    "dnsPolicy",
    "dnsConfig",
];

/// The labels and annotations of the template that a transfer needs too, by how their names begin. It gets no others,
/// since Services and budgets select by them, and they can ask for devices or name containers that it lacks.
const INHERITED: [&str; 15] = [
    // Volumes.
    "gke-gcsfuse/",
    // Identity.
    "azure.workload.identity/",
    "eks.amazonaws.com/",
    "iam.amazonaws.com/",
    "openshift.io/required-scc",
    // Whether it joins a mesh, and what bypasses that.
    "ambient.istio.io/",
    "config.alpha.linkerd.io/",
    "config.linkerd.io/",
    "istio.io/",
    "linkerd.io/inject",
    "proxy.istio.io/",
    "sidecar.istio.io/",
    "traffic.sidecar.istio.io/",
    // Whether a node autoscaler may interrupt it.
    "cluster-autoscaler.kubernetes.io/safe-to-evict",
    "karpenter.sh/do-not-disrupt",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    In,
    Out,
}

/// It goes where the trainers may, since a new volume is made where its first pod is.
pub fn transfer_manifest(job: &Job, slot: &Slot, name: &str, settings: &StorageSettings) -> Value {
    let trainers = &job.spec.trainers.template["spec"];
    let mut spec = beside_trainers(trainers);
    attach(&mut spec, &volume_of(job));
    let direction = if &*slot.role == DOWNLOAD { Direction::In } else { Direction::Out };
    let mut container = container(job, "transfer", direction, trainers, &mut spec, settings);
    container["resources"]["requests"] = json!({"cpu": "100m", "memory": "128Mi"});
    spec["containers"] = json!([container]);
    let mut metadata = metadata(job, name, &inherited(&job.spec.trainers.template["metadata"]));
    metadata["annotations"][labels::REVISION] = json!(job.spec.revision);
    metadata["annotations"][labels::CONTAINER] = "transfer".into();
    metadata["labels"][labels::ROLE] = json!(slot.role);
    metadata["labels"][labels::INDEX] = slot.index.to_string().into();
    metadata["finalizers"] = json!([labels::FINALIZER]);
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

/// The start of a pod's spec, from that of the trainers.
pub fn beside_trainers(trainers: &Value) -> Value {
    let mut spec: Value = AS_THE_TRAINERS.iter().map(|key| (*key, trainers[key].clone())).collect();
    spec["affinity"]["nodeAffinity"] = trainers["affinity"]["nodeAffinity"].clone();
    spec["tolerations"] = api::tolerations_beside(trainers).into();
    (spec["restartPolicy"], spec["automountServiceAccountToken"], spec["enableServiceLinks"]) =
        ("Never".into(), false.into(), false.into());
    spec
}

fn inherited(template: &Value) -> Value {
    let kept = |kind: &str| -> Value {
        let all = template[kind].as_object().into_iter().flatten();
        let needed = all.filter(|(name, _)| INHERITED.iter().any(|start| name.starts_with(start)));
        needed.map(|(name, value)| (name.clone(), value.clone())).collect()
    };
    json!({"labels": kept("labels"), "annotations": kept("annotations")})
}

/// For a pod on scratch.
pub fn add_transfers(spec: &mut Value, job: &Job, settings: &StorageSettings) {
    let (own, storage) = (spec.clone(), job.spec.storage.clone().unwrap_or_default());
    if storage.has_transfers() {
        let fetch = container(job, FETCH_CONTAINER, Direction::In, &own, spec, settings);
        spec["initContainers"] =
            [fetch].into_iter().chain(own["initContainers"].as_array().into_iter().flatten().cloned()).collect();
    }
    let turn_file = Path::new(TURN_FILE);
    let grace = own["terminationGracePeriodSeconds"].as_u64().unwrap_or(30).min(u32::MAX.into());
    for (turn, name) in STORE_CONTAINERS.into_iter().enumerate().filter(|_| !storage.outputs.is_empty()) {
        let mut store = container(job, name, Direction::Out, &own, spec, settings);
        store["args"] = json!(["--turn", turn.to_string(), grace.to_string()]);
        push(&mut store["volumeMounts"], json!({"name": TURN_VOLUME, "mountPath": turn_file.parent()}));
        push(&mut spec["containers"], store);
        let field = json!({"fieldPath": format!("metadata.annotations['{}']", labels::TURN)});
        add_volume(spec, TURN_VOLUME, &json!({"downwardAPI": {"items": [{"path": "turn", "fieldRef": field}]}}));
        spec["shareProcessNamespace"] = true.into();
    }
}

fn add_volume(spec: &mut Value, name: &str, source: &Value) {
    if !spec["volumes"].as_array().into_iter().flatten().any(|volume| volume["name"] == name) {
        let mut volume = source.clone();
        volume["name"] = name.into();
        push(&mut spec["volumes"], volume);
    }
}

/// Adds the volumes that it needs to `spec`.
fn container(
    job: &Job,
    name: &str,
    direction: Direction,
    trainer: &Value,
    spec: &mut Value,
    settings: &StorageSettings,
) -> Value {
    let (storage, volume) = (job.spec.storage.clone().unwrap_or_default(), volume_of(job));
    let mut mounts = Folder::ALL.map(|folder| mount(&volume, folder.names().1, &usual_path(folder))).to_vec();
    let (mut steps, mut secrets) = (Vec::new(), Vec::new());
    // Outputs are tried before the training, so that hours of it are not spent on results that cannot be stored.
    let outputs = storage
        .outputs
        .iter()
        .map(|artifact| (artifact, if direction == Direction::In { Task::Check } else { Task::Store }));
    // What trainers have written since is newer than these.
    let is_overtaken = |artifact: &Artifact| {
        volume.origin != Origin::Scratch
            && volume.state == VolumeState::Used
            && Folder::WRITTEN.contains(&artifact.folder)
    };
    let inputs = storage
        .inputs
        .iter()
        .filter(|artifact| !is_overtaken(artifact))
        .map(|artifact| (artifact, if artifact.unpack { Task::Unpack } else { Task::Fetch }));
    for (at, (artifact, task)) in outputs.chain(inputs.filter(|_| direction == Direction::In)).enumerate() {
        let Artifact { folder, place, volume: source, secret_name, .. } = artifact;
        let (is_input, credentials) = (matches!(task, Task::Fetch | Task::Unpack), format!("BELLOWS_{at}_"));
        let far = match (source, place) {
            (Some(source), Place::Path(path)) => {
                let (name, root) = (format!("bellows-route-{at}"), format!("/volumes/{at}"));
                add_volume(spec, &name, source);
                mounts.push(json!({"name": name, "mountPath": root, "readOnly": is_input}));
                Place::Path(Path::new(&root).join(path).components().collect())
            }
            _ => place.clone(),
        };
        secrets.extend(secret_name.iter().map(|name| json!({"prefix": credentials, "secretRef": {"name": name}})));
        let near = Place::Path(usual_path(*folder).into());
        let (from, to) = if is_input { (far, near) } else { (near, far) };
        steps.push(TransferStep {
            task,
            folder: *folder,
            from,
            to,
            credentials,
            receipts: receipts(artifact, &storage),
        });
    }
    if steps.iter().any(|step| step.receipts.is_some()) {
        mounts.push(mount(&volume, ".receipts", RECEIPTS));
    }
    let patience = if direction == Direction::In {
        settings.transfer_patience.min(FETCH_PATIENCE)
    } else {
        settings.transfer_patience
    };
    let linkable = Folder::WRITTEN.map(|folder| usual_path(folder).into()).into();
    let plan = TransferPlan { steps, patience_seconds: patience.as_secs(), linkable };
    json!({
        "name": name,
        "image": settings.transfer_image.as_deref().unwrap_or("unset"),
        "command": api::users::TRANSFER_COMMAND,
        "env": [plan_variable(&plan)],
        "envFrom": secrets,
        "volumeMounts": mounts,
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "4", "memory": "1Gi"}},
        "securityContext": security_context(trainer),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}

pub fn plan_variable(plan: &TransferPlan) -> Value {
    // The kubelet would expand $(NAME) in it.
    json!({"name": PLAN_VARIABLE, "value": json!(plan).to_string().replace('$', "$$")})
}

fn receipts(artifact: &Artifact, storage: &Storage) -> Option<PathBuf> {
    let ends = |artifact: &Artifact| json!([artifact.folder, artifact.place, artifact.volume]).to_string();
    let is_among = |artifacts: &[Artifact]| artifacts.iter().any(|other| ends(other) == ends(artifact));
    (is_among(&storage.inputs) && is_among(&storage.outputs))
        .then(|| Path::new(RECEIPTS).join(fingerprint(&ends(artifact))))
}

/// The trainer's user. If the template leaves that to its image, only root is sure to be able to read what it writes.
pub fn security_context(trainer: &Value) -> Value {
    let (pod, own) = (&trainer["securityContext"], &trainer["containers"][0]["securityContext"]);
    let keys = ["runAsUser", "runAsGroup", "runAsNonRoot", "seccompProfile", "seLinuxOptions"];
    let mut context: Value = keys.iter().map(|key| (*key, own[key].clone())).collect();
    let setting = |key: &str| if own[key].is_null() { &pod[key] } else { &own[key] };
    if setting("runAsNonRoot") == true || setting("runAsUser").as_u64().is_some_and(|user| user > 0) {
        context["capabilities"] = json!({"drop": ["ALL"]});
    } else {
        context["runAsUser"] = 0.into();
    }
    (context["allowPrivilegeEscalation"], context["readOnlyRootFilesystem"]) = (false.into(), true.into());
    context
}
