//! The ElasticJob's CustomResourceDefinition.

use serde_json::{Value, json};

use super::spec::{ElasticJobSpec, MAX_NAME_LENGTH};
use crate::{
    api::crd::{column, definition, status_schema, structural},
    model::{Kind, Status},
};

pub fn crd() -> Value {
    let status = status_schema::<Status>();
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
        "description": "A training job that Bellows grows into idle capacity, and shrinks when others need that capacity.",
        "required": ["spec"],
        "properties": {"spec": structural::<ElasticJobSpec>(), "status": status},
        "x-kubernetes-validations": [{
            "rule": format!("self.metadata.name.size() <= {MAX_NAME_LENGTH}"),
            "message": format!("metadata.name can have at most {MAX_NAME_LENGTH} characters, because it goes into a label"),
        }],
    });
    let mut crd = definition(&Kind::ELASTIC_JOB, &["v1"], &columns, &schema);
    // A PodDisruptionBudget reads the number of pods to expect from here. It must be in the spec, which the daemon
    // never writes, so it is the minimum. Without a selector, no HorizontalPodAutoscaler follows the job's metrics.
    crd["spec"]["versions"][0]["subresources"]["scale"] =
        json!({"specReplicasPath": ".spec.trainers.min", "statusReplicasPath": ".status.trainers.running"});
    crd
}
