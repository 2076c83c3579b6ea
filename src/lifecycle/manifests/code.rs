//! Unpacks a job's snapshot of code into its pod's working directory.

use serde_json::{Value, json};

use super::{
    object::push,
    supervisor::resources_like,
    transfer::{FETCH_PATIENCE, plan_variable, security_context},
};
use crate::api::users::TRANSFER_COMMAND;
use crate::model::{Code, Folder, Place, Task, TransferPlan, TransferStep};

const WORKING_DIRECTORY: &str = "/workdir";
const CONTAINER: &str = "bellows-code";
const VOLUME: &str = "bellows-code";
const PARTS_VOLUME: &str = "bellows-code-parts";
const PARTS: &str = "/.bellows-code";
const CREDENTIALS: &str = "BELLOWS_CODE_";

/// Without an `image` of Bellows, the trainer's own image does the unpacking, and needs `sh` and `tar` for that.
pub fn add_code(spec: &mut Value, code: &Code, image: Option<&str>) {
    let (trainer, mount) = (spec["containers"][0].clone(), json!({"name": VOLUME, "mountPath": WORKING_DIRECTORY}));
    let mut unpacker = json!({
        "name": CONTAINER,
        "volumeMounts": [mount],
        "resources": resources_like(&trainer),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    let from = match code {
        Code::ConfigMaps(names) => {
            let sources: Value = names.iter().map(|name| json!({"configMap": {"name": name}})).collect();
            push(&mut spec["volumes"], json!({"name": PARTS_VOLUME, "projected": {"sources": sources}}));
            push(&mut unpacker["volumeMounts"], json!({"name": PARTS_VOLUME, "mountPath": PARTS}));
            Place::Path(PARTS.into())
        }
        Code::S3 { object, secret_name } => {
            let secret = |name| json!({"prefix": CREDENTIALS, "secretRef": {"name": name}});
            unpacker["envFrom"] = secret_name.iter().map(secret).collect();
            Place::S3(object.clone())
        }
    };
    if let Some(image) = image {
        let (to, credentials) = (Place::Path(WORKING_DIRECTORY.into()), CREDENTIALS.into());
        let step = TransferStep { task: Task::Unpack, folder: Folder::Code, from, to, credentials, receipts: None };
        let plan = TransferPlan { steps: vec![step], patience_seconds: FETCH_PATIENCE.as_secs(), linkable: Vec::new() };
        (unpacker["image"], unpacker["command"]) = (image.into(), json!(TRANSFER_COMMAND));
        (unpacker["env"], unpacker["securityContext"]) = (json!([plan_variable(&plan)]), security_context(spec));
    } else {
        ["image", "imagePullPolicy", "securityContext"]
            .into_iter()
            .for_each(|key| unpacker[key] = trainer[key].clone());
        unpacker["command"] = json!(["sh", "-c", format!("cat {PARTS}/* | tar -xzof - -C {WORKING_DIRECTORY}")]);
    }
    push(&mut spec["initContainers"], unpacker);
    push(&mut spec["volumes"], json!({"name": VOLUME, "emptyDir": {}}));
    push(&mut spec["containers"][0]["volumeMounts"], mount);
    spec["containers"][0]["workingDir"] = WORKING_DIRECTORY.into();
}
