//! The CustomResourceDefinitions, generated from the types.

use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{INQUIRY, SAVED_LOG, SUSPECT_NODE, SuspectNodeStatus, TEAM, TeamSpec, USAGE_RECORD, UsageRecordStatus};
use crate::model::Resource;

pub const OPEN: &str = "x-kubernetes-preserve-unknown-fields";

/// The CRDs that are no kind of job.
pub fn supporting() -> [Value; 5] {
    [team(), inquiry(), suspect_node(), usage_record(), saved_log()]
}

/// An earlier release's role and CRDs lack these, and the daemon then does without.
pub const OPTIONAL: [Resource; 3] = [SUSPECT_NODE, USAGE_RECORD, SAVED_LOG];

/// The first version is the one stored.
pub fn definition(names: &Resource, versions: &[&str], columns: &[Value], schema: &Value) -> Value {
    let version = |(at, name): (usize, &&str)| {
        json!({
            "name": name,
            "served": true,
            "storage": at == 0,
            "subresources": {"status": {}},
            "additionalPrinterColumns": columns,
            "schema": {"openAPIV3Schema": schema},
        })
    };
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{}", names.plural, names.group())},
        "spec": {
            "group": names.group(),
            "scope": "Namespaced",
            "names": {"kind": names.kind, "plural": names.plural, "singular": names.kind.to_lowercase(), "shortNames": names.short_name.as_slice()},
            "versions": versions.iter().enumerate().map(version).collect::<Value>(),
        },
    })
}

pub fn column(name: &str, kind: &str, path: &str, priority: u8) -> Value {
    json!({"name": name, "type": kind, "jsonPath": path, "priority": priority})
}

fn team() -> Value {
    let columns = [
        column("Guaranteed", "string", ".spec.guaranteed", 0),
        column("Limit", "string", ".spec.limit", 0),
        column("Weight", "integer", ".spec.weight", 0),
        column("Namespaces", "string", ".spec.namespaces", 0),
    ];
    let schema = json!({
        "type": "object",
        "description": "Namespaces that share a guarantee, a limit and a weight.",
        "required": ["spec"],
        "properties": {"spec": structural::<TeamSpec>()},
    });
    let mut crd = definition(&TEAM, &["v1"], &columns, &schema);
    crd["spec"]["scope"] = "Cluster".into();
    crd
}

fn inquiry() -> Value {
    let open = |description: &str| json!({"type": "object", "description": description, OPEN: true});
    let schema = json!({
        "type": "object",
        "description": "A question from the bellows command to the daemon. It lives for a moment, and its content is no API.",
        "properties": {"spec": open("The question."), "status": open("The answer.")},
    });
    definition(&INQUIRY, &["v1"], &[column("Age", "date", ".metadata.creationTimestamp", 0)], &schema)
}

fn suspect_node() -> Value {
    let columns = [
        column("Until", "string", ".status.until", 0),
        column("Evidence", "string", ".status.message", 0),
        column("Age", "date", ".metadata.creationTimestamp", 0),
    ];
    let schema = json!({
        "type": "object",
        "description": "The node of this name has crashed jobs that then ran well elsewhere. Delete this object to clear the node.",
        "properties": {"status": structural::<SuspectNodeStatus>()},
    });
    daemons_own(&SUSPECT_NODE, &columns, &schema)
}

fn usage_record() -> Value {
    let columns = [
        column("Job", "string", ".status.job.name", 0),
        column("GPU-seconds", "number", ".status.usage.gpuSeconds", 0),
        column("Counted", "date", ".status.usage.time", 0),
    ];
    let schema = json!({
        "type": "object",
        "description": "What a job has used, kept beyond its deletion. `bellows usage` sums these.",
        "properties": {"status": status_schema::<UsageRecordStatus>()},
    });
    daemons_own(&USAGE_RECORD, &columns, &schema)
}

fn saved_log() -> Value {
    let columns = [
        column("Job", "string", ".metadata.ownerReferences[0].name", 0),
        column("Age", "date", ".metadata.creationTimestamp", 0),
    ];
    let schema = json!({
        "type": "object",
        "description": "The logs of a job's earlier pods, which `bellows logs` prints. It goes with the job.",
        "properties": {"data": {"type": "string", "description": "The logs, compressed. Their format is no API."}},
    });
    daemons_own(&SAVED_LOG, &columns, &schema)
}

/// Only the daemon writes it, and so creates it whole in one request.
fn daemons_own(names: &Resource, columns: &[Value], schema: &Value) -> Value {
    let mut crd = definition(names, &["v1"], columns, schema);
    crd["spec"]["versions"][0]["subresources"] = json!({});
    crd
}

/// The type's schema in the subset of OpenAPI that Kubernetes takes.
pub fn structural<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut root = settings.into_generator().into_root_schema_for::<T>().to_value();
    for_each_schema(&mut root, &|schema| {
        // Without `nullable`, the API server takes an explicit null as absent.
        schema.remove("nullable");
        schema.remove("title");
        schema.retain(|key, value| key != "default" || !value.is_null());
        if schema.get("type").is_some_and(|kind| kind == "integer") {
            schema.insert("format".into(), "int64".into());
        }
        if let Some(Value::String(description)) = schema.get_mut("description") {
            *description = description.replace('\n', " ");
        }
    });
    root
}

/// The API server would fill defaults in, and a status must hold only what the daemon wrote.
pub fn status_schema<T: JsonSchema>() -> Value {
    let mut schema = structural::<T>();
    for_each_schema(&mut schema, &|schema| drop(schema.remove("default")));
    schema
}

pub fn for_each_schema(schema: &mut Value, change: &impl Fn(&mut serde_json::Map<String, Value>)) {
    let Some(schema) = schema.as_object_mut() else { return };
    change(schema);
    for (key, value) in schema {
        match (key.as_str(), value) {
            ("properties", Value::Object(fields)) => {
                fields.values_mut().for_each(|field| for_each_schema(field, change))
            }
            ("items" | "additionalProperties", inner) => for_each_schema(inner, change),
            _ => {}
        }
    }
}
