//! A job's Services and NetworkPolicy.

use serde_json::{Value, json};

use super::{object::metadata, pod::pod_labels};
use crate::api::labels;
use crate::lifecycle::{naming::service_name, own_name, pod_name};
use crate::model::{Job, Slot};

/// The Service of the whole job, or of the pod in one slot. Peers must find each other in order to start, so unready
/// addresses are published too.
pub fn service_manifest(job: &Job, slot: Option<&Slot>) -> Value {
    let mut selector = json!({labels::JOB_UID: job.key.uid.as_str()});
    if let Some(slot) = slot {
        (selector[labels::ROLE], selector[labels::INDEX]) = (json!(slot.role), slot.index.to_string().into());
    }
    let name = slot.map_or_else(|| service_name(job), |slot| pod_name(job, slot));
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": metadata(job, &name, &Value::Null),
        "spec": {"clusterIP": "None", "publishNotReadyAddresses": true, "selector": selector},
    })
}

/// Whether somebody else's Service gives the job's pods their DNS names too, as the one that an Indexed Job brings does.
pub fn serves_job(service: &Value, job: &Job, slot: Option<&Slot>) -> bool {
    let Some(selector) = service["spec"]["selector"].as_object() else { return false };
    let own =
        slot.zip(job.spec.convention.as_ref()).map(|(slot, convention)| convention.labels(slot)).unwrap_or_default();
    let selects = |role| {
        let shared = pod_labels(job, role);
        let labels = || shared.iter().chain(own.iter().map(|(key, value)| (key.as_str(), value.as_str())));
        selector.iter().all(|(key, value)| labels().any(|(own, has)| own == key && value == has))
    };
    let mut roles = job.spec.all_roles().filter(|role| slot.is_none_or(|slot| slot.role == role.name));
    service["spec"]["clusterIP"] == "None" && roles.all(selects)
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
