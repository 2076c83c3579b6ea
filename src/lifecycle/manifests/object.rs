//! What every manifest is made with.

use serde_json::{Value, json};

use crate::api::labels;
use crate::model::Job;

/// Of a template's metadata only labels and annotations are taken, so it cannot choose another namespace or owner.
pub fn metadata(job: &Job, name: &str, template: &Value) -> Value {
    let key = &job.key;
    let mut metadata = json!({
        "name": name,
        "namespace": key.namespace,
        "labels": template["labels"],
        "annotations": template["annotations"],
        "ownerReferences": [{
            "apiVersion": key.kind.api_version,
            "kind": key.kind.kind,
            "name": key.name,
            "uid": key.uid.as_str(),
            "controller": true,
            "blockOwnerDeletion": true,
        }],
    });
    metadata["labels"][labels::JOB] = json!(key.name);
    metadata["labels"][labels::JOB_UID] = key.uid.as_str().into();
    if let Some(annotations) = metadata["annotations"].as_object_mut() {
        annotations.retain(|name, _| ![labels::PIN, labels::TURN, labels::INSTRUCTION].contains(&name.as_str()));
    }
    metadata
}

pub fn push(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(items) => items.push(item),
        None => *list = json!([item]),
    }
}
