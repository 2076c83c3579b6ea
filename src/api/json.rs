//! Objects as plain JSON and YAML.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::model::JobKey;

/// Has an object go with the job, which does not control it.
pub fn owner_reference(job: &JobKey) -> Value {
    json!({"apiVersion": job.kind.api_version, "kind": job.kind.kind, "name": job.name, "uid": job.uid.as_str()})
}

/// The API server takes null for absent, and never sends it. A template may have it.
pub fn without_nulls(mut value: Value) -> Value {
    match &mut value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(|field| *field = without_nulls(field.take()));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| *item = without_nulls(item.take())),
        _ => {}
    }
    value
}

/// An error names the path, below `field`, of what is wrong.
pub fn decode<T: DeserializeOwned>(field: &str, value: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(value).map_err(|error| match error.path().to_string().as_str() {
        "." => format!("{field}: {}", error.inner()),
        path => format!("{field}.{path}: {}", error.inner()),
    })
}

/// A quantity or an int-or-string, as it was written.
pub fn text(quantity: &Value) -> String {
    quantity.as_str().map_or_else(|| quantity.to_string(), str::to_owned)
}

/// YAML that `kubectl` reads back unchanged.
pub fn yaml_stream(objects: &[Value]) -> Result<String, serde_saphyr::ser::Error> {
    let documents: Result<Vec<_>, _> = objects.iter().map(serde_saphyr::to_string).collect();
    Ok(documents?.join("---\n"))
}
