//! A job's Service and NetworkPolicy.

use serde_json::{Value, json};

use super::object::metadata;
use crate::api::labels;
use crate::lifecycle::{naming::service_name, own_name};
use crate::model::Job;

/// Peers must find each other in order to start, so unready addresses are published too.
pub fn service_manifest(job: &Job) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": metadata(job, &service_name(job), &Value::Null),
        "spec": {"clusterIP": "None", "publishNotReadyAddresses": true, "selector": {labels::JOB_UID: job.key.uid.as_str()}},
    })
}

/// Transfers in pods of their own are not selected. DNS is allowed by port, since clusters serve it from all kinds of places.
pub fn isolation_manifest(job: &Job) -> Value {
    let own = json!({"matchLabels": {labels::ISOLATED: job.key.uid.as_str()}});
    let dns = ["UDP", "TCP"].map(|protocol| json!({"protocol": protocol, "port": 53}));
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": metadata(job, &own_name(&job.key), &Value::Null),
        "spec": {
            "podSelector": own,
            "policyTypes": ["Ingress", "Egress"],
            "ingress": [{"from": [{"podSelector": own}]}],
            "egress": [{"to": [{"podSelector": own}]}, {"ports": dns}],
        },
    })
}
