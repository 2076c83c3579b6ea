//! Edits a job's manifest, which has not been checked yet and may have any shape.

use serde_json::{Value, json};

use crate::lifecycle::push;

/// Whatever is in the way is replaced, so a manifest of the wrong shape cannot make this panic.
pub fn field<'a>(object: &'a mut Value, path: &str) -> &'a mut Value {
    path.split('.').fold(object, |at, key| {
        if !at.is_object() {
            *at = json!({});
        }
        &mut at[key]
    })
}

/// The container that trains.
pub fn trainer(job: &mut Value) -> Option<&mut Value> {
    job.pointer_mut("/spec/trainers/template/spec/containers/0").filter(|container| container.is_object())
}

/// Adds the item, or has it replace the one that has the same value for `key`.
pub fn put(list: &mut Value, key: &str, item: Value) {
    match list.as_array_mut().into_iter().flatten().find(|known| known[key] == item[key]) {
        Some(known) => *known = item,
        None => push(list, item),
    }
}

pub fn set_label(job: &mut Value, key: &str, value: &str) {
    set_entry(field(job, "metadata.labels"), key, value);
}

/// For a key that may have dots.
pub fn set_entry(map: &mut Value, key: &str, value: &str) {
    let mut entries = map.as_object().cloned().unwrap_or_default();
    entries.insert(key.into(), value.into());
    *map = entries.into();
}

/// The bound that is not given gives way.
pub fn resize(job: &mut Value, (min, max): (Option<u32>, Option<u32>)) {
    let trainers = field(job, "spec.trainers");
    let [old_min, old_max] = ["min", "max"].map(|key| trainers[key].as_u64().unwrap_or(1));
    let (min, max) = (min.map(u64::from), max.map(u64::from));
    if min.or(max).is_some() {
        *field(trainers, "min") = min.unwrap_or(old_min.min(max.unwrap_or(old_min))).into();
        *field(trainers, "max") = max.unwrap_or(old_max.max(min.unwrap_or(old_max))).into();
    }
}
