//! Where supervisors copy their trainers' logs on the job's volume, and a pod through which a command reads them.

use serde_json::{Value, json};

use super::{
    mounts::{ROOT, VOLUME, attach, mount},
    transfer::beside_trainers,
};
use crate::api::owner_reference;
use crate::model::{Job, Origin, Slot, Volume};

/// A reader that its command has left behind ends after this many seconds.
const READER_LIFETIME: u32 = 900;

fn lasting_volume(job: &Job) -> Option<&Volume> {
    job.status.volume.as_deref().filter(|volume| volume.origin != Origin::Scratch)
}

pub fn log_file_name(slot: &Slot) -> String {
    format!("{}-{}.log", slot.role, slot.index)
}

pub fn slot_of_log_file(name: &str) -> Option<Slot> {
    let (role, index) = name.strip_suffix(".log")?.rsplit_once('-')?;
    Some(Slot { role: role.into(), index: index.parse().ok()? })
}

/// The folder of those files in a container of one of the job's pods, if that has the volume.
pub fn log_folder(job: &Job, container: &Value) -> Option<String> {
    let whole = mount(lasting_volume(job)?, "", ROOT);
    let is_whole = |mount: &&Value| mount["name"] == VOLUME && mount["subPath"] == whole["subPath"];
    let root = container["volumeMounts"].as_array()?.iter().find(is_whole)?["mountPath"].as_str()?;
    Some(format!("{root}/.logs/{}", job.key.uid.as_str()))
}

/// It only sleeps, in the trainers' image and as their user, and is not one of the job's pods.
pub fn log_reader_manifest(job: &Job) -> Option<Value> {
    let (volume, trainers) = (lasting_volume(job)?, &job.spec.trainers.template["spec"]);
    let (mut spec, trainer) = (beside_trainers(trainers), &trainers["containers"][0]);
    attach(&mut spec, volume);
    let amounts = json!({"cpu": "100m", "memory": "64Mi"});
    spec["containers"] = json!([{
        "name": "reader",
        "image": trainer["image"],
        "imagePullPolicy": trainer["imagePullPolicy"],
        "securityContext": trainer["securityContext"],
        "command": ["sleep", READER_LIFETIME.to_string()],
        "volumeMounts": [mount(volume, "", ROOT)],
        "resources": {"requests": amounts, "limits": amounts},
    }]);
    spec["terminationGracePeriodSeconds"] = 0.into();
    let owner = owner_reference(&job.key);
    let metadata = json!({"generateName": format!("{}-logs-", job.key.name), "ownerReferences": [owner]});
    Some(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
}
