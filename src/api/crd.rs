//! The CustomResourceDefinitions, generated from the types.

use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{INQUIRY, TEAM, TeamSpec, kinds::Resource, resource};
use crate::kinds::{
    elastic::spec::{ElasticJobSpec, MAX_NAME_LENGTH},
    paddle::TrainingJobSpec,
};
use crate::model::{Kind, Status};

const OPEN: &str = "x-kubernetes-preserve-unknown-fields";

/// Those of these kinds of job, and of Team and Inquiry.
pub fn crds(kinds: &[Kind]) -> Vec<Value> {
    let crd = |kind: &Kind| match kind {
        Kind::ElasticJob => elastic_job(),
        Kind::TrainingJob => training_job(),
    };
    kinds.iter().map(crd).chain([team(), inquiry()]).collect()
}

pub fn all_crds() -> Vec<Value> {
    [crds(&Kind::ALL), crate::edge::api::crds()].concat()
}

/// The first version is the one stored.
pub fn definition(
    names: &Resource,
    short_names: &[&str],
    versions: &[&str],
    columns: &[Value],
    schema: &Value,
) -> Value {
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
        "metadata": {"name": format!("{}.{}", names.plural, names.group)},
        "spec": {
            "group": names.group,
            "scope": "Namespaced",
            "names": {"kind": names.kind, "plural": names.plural, "singular": names.kind.to_lowercase(), "shortNames": short_names},
            "versions": versions.iter().enumerate().map(version).collect::<Value>(),
        },
    })
}

pub fn column(name: &str, kind: &str, path: &str, priority: u8) -> Value {
    json!({"name": name, "type": kind, "jsonPath": path, "priority": priority})
}

/// The old CRD had no schema. This one only explains, and refuses nothing that the old one took.
fn training_job() -> Value {
    let mut schema = json!({
        "type": "object",
        "description": "A job of the Paddle operator, served by Bellows.",
        "properties": {
            "spec": structural::<TrainingJobSpec>(),
            "status": {"type": "object", "description": "The phase, its reason, scale records and replica statuses; and under bellows, what an ElasticJob's status has."},
        },
    });
    for_each_schema(&mut schema, &|schema| {
        let is_object = schema.get("type").is_some_and(|kind| kind == "object");
        schema.retain(|key, _| key == "description" || (is_object && (key == "type" || key == "properties")));
        schema.insert(OPEN.into(), true.into());
    });
    let columns = [
        column("Phase", "string", ".status.phase", 0),
        column("Running", "integer", ".status.bellows.trainers.running", 0),
        column("Desired", "integer", ".status.bellows.trainers.desired", 0),
        column("Restarts", "integer", ".status.bellows.restarts", 0),
        column("Reason", "string", ".status.bellows.reason", 0),
        column("Age", "date", ".metadata.creationTimestamp", 0),
        column("Message", "string", ".status.reason", 1),
    ];
    // Stored as the old operator stored them, so that it could take over again.
    definition(&resource(Kind::TrainingJob), &["tj"], &["v1alpha1", "v1"], &columns, &schema)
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
    let mut crd = definition(&TEAM, &[], &["v1"], &columns, &schema);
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
    definition(&INQUIRY, &[], &["v1"], &[column("Age", "date", ".metadata.creationTimestamp", 0)], &schema)
}

fn elastic_job() -> Value {
    let mut status = structural::<Status>();
    for_each_schema(&mut status, &|schema| {
        // The API server would fill these in, and a status must hold only what the daemon wrote.
        schema.remove("default");
    });
    let columns = [
        column("Phase", "string", ".status.phase", 0),
        column("Running", "integer", ".status.trainers.running", 0),
        column("Desired", "integer", ".status.trainers.desired", 0),
        column("Min", "integer", ".spec.trainers.min", 0),
        column("Max", "integer", ".spec.trainers.max", 0),
        column("Restarts", "integer", ".status.restarts", 0),
        column("Percent", "integer", ".status.progress.percent", 0),
        column("Reason", "string", ".status.reason", 0),
        column("Age", "date", ".metadata.creationTimestamp", 0),
        column("Steps/s", "number", ".status.progress.stepsPerSecond", 1),
        column("Seconds left", "integer", ".status.progress.secondsLeft", 1),
        column("Message", "string", ".status.message", 1),
    ];
    let schema = json!({
        "type": "object",
        "description": "A training job that Bellows grows into idle capacity, and shrinks when others need the room.",
        "required": ["spec"],
        "properties": {"spec": structural::<ElasticJobSpec>(), "status": status},
        "x-kubernetes-validations": [{
            "rule": format!("self.metadata.name.size() <= {MAX_NAME_LENGTH}"),
            "message": format!("metadata.name can have at most {MAX_NAME_LENGTH} characters, because it goes into a label"),
        }],
    });
    definition(&resource(Kind::ElasticJob), &["ej"], &["v1"], &columns, &schema)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_checked_in_crds_match_the_types() {
        let checked_in = [
            include_str!("../../crds/elasticjobs.yaml"),
            include_str!("../../crds/trainingjobs.yaml"),
            include_str!("../../crds/teams.yaml"),
            include_str!("../../crds/inquiries.yaml"),
            include_str!("../../crds/datasets.yaml"),
            include_str!("../../crds/models.yaml"),
            include_str!("../../crds/incrementallearningjobs.yaml"),
            include_str!("../../crds/lifelonglearningjobs.yaml"),
            include_str!("../../crds/federatedlearningjobs.yaml"),
        ];
        assert!(crate::api::yaml_stream(&all_crds()).unwrap() == checked_in.join("---\n"), "run scripts/crds");
    }

    #[test]
    fn every_field_is_explained() {
        for mut crd in all_crds() {
            for_each_schema(&mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], &|schema| {
                for (name, field) in schema.get("properties").and_then(Value::as_object).into_iter().flatten() {
                    assert!(field["description"].is_string(), "{name} has no description");
                }
            });
        }
    }
}
