//! Sedna's resources. Field comments here appear in `kubectl explain`.

mod specs;
mod status;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
pub use specs::{Cycle, DatasetSpec, FederatedSpec, Incremental, ModelSpec, Trigger};
use specs::{IncrementalSpec, LifelongSpec};
pub use status::{
    CycleStatus, Decision, FederatedCondition, FederatedStatus, KnowledgeBase, KnownModel, RoundReport, Stage,
    StageCondition, State,
};
use status::{DatasetStatus, ModelStatus};

use super::{EdgeKind, EdgeObject};
use crate::api::{
    crd::{column, definition, for_each_schema, structural},
    decode,
};

const VERSION: &str = "v1alpha1";

pub fn read_spec<Spec: DeserializeOwned>(object: &EdgeObject) -> Result<Spec, String> {
    decode("spec", &object.spec)
}

pub fn read_cycle(job: &EdgeObject) -> Result<Cycle, String> {
    match job.key.kind {
        EdgeKind::Incremental => read_spec::<IncrementalSpec>(job).map(Cycle::from),
        _ => read_spec::<LifelongSpec>(job).map(Cycle::from),
    }
}

/// One that cannot be read begins again.
pub fn read_status<Status: DeserializeOwned + Default>(object: &EdgeObject) -> Status {
    Status::deserialize(&object.status).unwrap_or_default()
}

pub fn crds() -> Vec<Value> {
    let text = |name: &str, path: &str| column(name, "string", path, 0);
    let (round, message) =
        (column("Round", "integer", ".status.round", 0), column("Message", "string", ".status.message", 1));
    let (stage, state) =
        (text("Stage", ".status.conditions[-1:].stage"), text("State", ".status.conditions[-1:].type"));
    let stages = [round.clone(), stage, state, message.clone()];
    let samples = column("Samples", "integer", ".status.numberOfSamples", 0);
    vec![
        crd::<DatasetSpec, DatasetStatus>(
            EdgeKind::Dataset,
            "A list of samples that a node watches.",
            &[text("Node", ".spec.nodeName"), samples, message.clone()],
        ),
        crd::<ModelSpec, ModelStatus>(
            EdgeKind::Model,
            "Where a model is kept.",
            &[text("Format", ".spec.format"), text("URL", ".spec.url")],
        ),
        crd::<IncrementalSpec, CycleStatus>(
            EdgeKind::Incremental,
            "Retrains a model as samples arrive, and deploys it if it is better.",
            &stages,
        ),
        crd::<LifelongSpec, CycleStatus>(EdgeKind::Lifelong, "Adds to a knowledge base as samples arrive.", &stages),
        crd::<FederatedSpec, FederatedStatus>(
            EdgeKind::Federated,
            "Trains one model on several nodes' datasets, which stay where they are.",
            &[text("Phase", ".status.phase"), round, message],
        ),
    ]
}

fn crd<Spec: JsonSchema, Status: JsonSchema>(kind: EdgeKind, description: &str, columns: &[Value]) -> Value {
    let properties = json!({"spec": structural::<Spec>(), "status": structural::<Status>()});
    let mut schema =
        json!({"type": "object", "description": description, "required": ["spec"], "properties": properties});
    // Sedna's CRDs have none, so objects stay as it stores them.
    for_each_schema(&mut schema, &|schema| drop(schema.remove("default")));
    let columns = [columns, &[column("Age", "date", ".metadata.creationTimestamp", 0)]].concat();
    definition(&kind.kind(), &[VERSION], &columns, &schema)
}
