//! Kubernetes' strategic merge, as far as pod templates and JobSets need it.

use std::collections::HashMap;

use serde_json::Value;

/// The lists that are merged item by item, and the key that identifies an item. Any other list is replaced.
const MERGE_KEYS: [(&str, &str); 9] = [
    ("replicatedJobs", "name"),
    ("containers", "name"),
    ("initContainers", "name"),
    ("volumes", "name"),
    ("imagePullSecrets", "name"),
    ("schedulingGates", "name"),
    ("env", "name"),
    ("volumeMounts", "mountPath"),
    ("ports", "containerPort"),
];
/// Their items are one of several alternatives, so a merged one would be two of them at once.
const REPLACED_WHOLE: [&str; 2] = ["env", "volumes"];

pub fn merge(into: &mut Value, patch: &Value) {
    let (Some(fields), Some(changes)) = (into.as_object_mut(), patch.as_object()) else {
        return into.clone_from(patch);
    };
    for (key, change) in changes.iter().filter(|(_, change)| !change.is_null()) {
        let field = fields.entry(key).or_insert(Value::Null);
        let merge_key = MERGE_KEYS.iter().find(|(list, _)| list == key).map(|(_, merge_key)| *merge_key);
        let (Some(items), Some(changes), Some(merge_key)) = (field.as_array_mut(), change.as_array(), merge_key) else {
            merge(field, change);
            continue;
        };
        let mut places: HashMap<String, usize> =
            items.iter().enumerate().map(|(at, item)| (item[merge_key].to_string(), at)).collect();
        for change in changes {
            let at = *places.entry(change[merge_key].to_string()).or_insert(items.len());
            match items.get_mut(at) {
                Some(item) if REPLACED_WHOLE.contains(&key.as_str()) => item.clone_from(change),
                Some(item) => merge(item, change),
                None => items.push(change.clone()),
            }
        }
    }
}
