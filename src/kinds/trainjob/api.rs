//! The three resources of `trainer.kubeflow.org`, and what the daemon installs where a cluster lacks them.

use serde_json::{Value, json};

use crate::{
    api::crd::{OPEN, column, definition},
    model::{Kind, Resource},
};

const VERSION: &str = "trainer.kubeflow.org/v1alpha1";
pub const KIND: Kind = Kind(&Resource::new(VERSION, "TrainJob", "trainjobs"));
pub const RUNTIME: Resource = Resource::new(VERSION, "TrainingRuntime", "trainingruntimes");
pub const CLUSTER_RUNTIME: Resource = Resource::new(VERSION, "ClusterTrainingRuntime", "clustertrainingruntimes");

pub fn shipped_runtime() -> Value {
    serde_saphyr::from_str(include_str!("torch-distributed.yaml")).unwrap_or_default()
}

/// They keep unknown fields, so that each of Kubeflow's versions can be written in them, and never need an update.
pub fn crds() -> [Value; 3] {
    let open = |required: &[&str], properties: Value| json!({"type": "object", OPEN: true, "required": required, "properties": properties});
    let crd = |names: &Resource, columns: &[Value], spec: Value| {
        let schema = json!({"type": "object", "required": ["spec"], "properties": {"spec": spec, "status": {"type": "object", OPEN: true}}});
        definition(names, &["v1alpha1"], columns, &schema)
    };
    let (text, age) = (json!({"type": "string"}), column("Age", "date", ".metadata.creationTimestamp", 0));
    let words = json!({"type": "array", "items": text});
    let mut runtime_ref = open(&["name"], json!({"name": text, "kind": text}));
    runtime_ref["x-kubernetes-validations"] =
        json!([{"rule": "self.name == oldSelf.name", "message": "the runtime cannot be changed"}]);
    let trainer = open(
        &[],
        json!({"image": text, "command": words, "args": words, "numNodes": {"type": "integer", "minimum": 1}}),
    );
    let job =
        open(&["runtimeRef"], json!({"runtimeRef": runtime_ref, "trainer": trainer, "suspend": {"type": "boolean"}}));
    let columns = [
        column("State", "string", ".status.conditions[-1:].type", 0),
        column("Message", "string", ".status.conditions[-1:].message", 1),
        age.clone(),
    ];
    let runtime = |names| {
        crd(names, std::slice::from_ref(&age), open(&["template"], json!({"template": {"type": "object", OPEN: true}})))
    };
    let mut cluster_runtime = runtime(&CLUSTER_RUNTIME);
    cluster_runtime["spec"]["scope"] = "Cluster".into();
    [crd(&KIND, &columns, job), runtime(&RUNTIME), cluster_runtime]
}
