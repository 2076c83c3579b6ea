//! Gives a pod its job's volume.

use serde_json::{Value, json};

use super::object::push;
use crate::lifecycle::runtime::{self, Variable, variable};
use crate::model::{Folder, Job, Origin, Slot, Spec, Volume, ZONE};

pub const VOLUME: &str = "bellows-job";
pub const ROOT: &str = "/job";

/// Runs the command with a copy of its output in the file `$0`. It passes SIGTERM on, and waits a moment for the last lines.
const WITH_LOG: &str = r#"mkdir -p "${0%/*}"; pipe=`mktemp -u /dev/shm/log-XXXXXX`
mkfifo "$pipe" || exec "$@"
tee -a "$0" <"$pipe" & copier=$!
"$@" >"$pipe" 2>&1 & program=$!
trap 'kill -TERM $program' TERM INT
while wait $program; code=$?; kill -0 $program 2>/dev/null; do :; done
[ $code -gt 128 ] && { wait $program 2>/dev/null; again=$?; [ $again = 127 ] || code=$again; }
(sleep 3; kill $copier) 2>/dev/null & wait $copier
rm -f "$pipe"; exit $code"#;

pub fn has_volume(spec: &Spec, role: &str) -> bool {
    spec.storage.is_some() && runtime::of(spec.runtime).mounts_volume(role)
}

/// The recorded one. A job that is only being tried out has none, and is taken to be on scratch.
pub fn volume_of(job: &Job) -> Volume {
    let zone = job.spec.storage.as_ref().and_then(|storage| storage.zone.clone());
    job.status.volume.as_deref().cloned().unwrap_or(Volume { zone, ..Volume::default() })
}

pub fn attach(spec: &mut Value, volume: &Volume) {
    push(
        &mut spec["volumes"],
        match volume.origin {
            Origin::Scratch => json!({"name": VOLUME, "emptyDir": {}}),
            _ => json!({"name": VOLUME, "persistentVolumeClaim": {"claimName": volume.claim_name}}),
        },
    );
    // Outputs are stored even after an edit that has made the template invalid.
    if !spec["nodeSelector"].is_object() {
        spec["nodeSelector"] = Value::Null;
    }
    // The autoscaler plans with the pod as it will be, and so counts only this zone.
    volume.zone.iter().for_each(|zone| spec["nodeSelector"][ZONE] = json!(zone));
}

/// Each folder is a mount of its own, because the kubelet then makes it.
pub fn mount(volume: &Volume, folder: &str, path: &str) -> Value {
    let parts = [&*volume.sub_path, folder];
    json!({"name": VOLUME, "mountPath": path, "subPath": parts.join("/").trim_matches('/')})
}

pub fn usual_path(folder: Folder) -> String {
    format!("{ROOT}/{}", folder.names().1)
}

/// A template that sets a folder's variable moves the folder there, unless that is on a volume of its own.
pub fn mount_folders(container: &mut Value, job: &Job, slot: &Slot, volume: &Volume) -> Vec<Variable> {
    let list = |key: &str| container[key].as_array().cloned().unwrap_or_default();
    let (theirs, own_mounts) = (list("env"), list("volumeMounts"));
    let is_theirs = |path: &str| {
        own_mounts
            .iter()
            .filter_map(|mount| mount["mountPath"].as_str())
            .any(|own| std::path::Path::new(path).starts_with(own))
    };
    let (mut variables, mut log_folder) = (Vec::new(), String::new());
    for folder in [None].into_iter().chain(Folder::ALL.map(Some)) {
        let (name, usual) =
            folder.map_or(("JOB_STATE_DIR", ROOT.into()), |folder| (folder.names().0, usual_path(folder)));
        let chosen =
            theirs.iter().find(|variable| variable["name"] == name).and_then(|variable| variable["value"].as_str());
        let path = chosen.filter(|path| path.starts_with('/')).unwrap_or(&usual);
        if !is_theirs(path) {
            push(&mut container["volumeMounts"], mount(volume, folder.map_or("", |folder| folder.names().1), path));
        }
        variables.push(variable(name, path));
        log_folder = path.into();
    }
    let keeps_log = job.spec.storage.as_ref().is_some_and(|storage| storage.stores(Folder::Logs));
    if let Some(command) = container["command"].as_array_mut().filter(|command| keeps_log && !command.is_empty()) {
        let conventional = job.spec.convention.as_ref().and_then(|convention| convention.log_file(slot));
        let file =
            format!("{log_folder}/{}", conventional.unwrap_or_else(|| format!("{}-{}.log", slot.role, slot.index)));
        command.splice(..0, ["sh", "-c", WITH_LOG, &file].map(Value::from));
    }
    variables
}
