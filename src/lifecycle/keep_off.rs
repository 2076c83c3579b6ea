//! Keeps a pod that cannot be pinned off the nodes that its job avoids. Its scheduler would put it straight back.

use serde_json::{Value, json};

use super::{NewPod, failure::bad_nodes::suspect_nodes, manifests::push};
use crate::{
    model::{Job, Time},
    suspects::Suspects,
};

/// `pod` says where the plan has it. If that is a suspect node, the job cannot do without that one.
pub fn keep_off_suspects(spec: &mut Value, job: &Job, pod: &NewPod, suspects: &Suspects, now: Time) {
    let mut nodes = suspect_nodes(suspects, &job.key, &job.status.node_history, now);
    nodes.retain(|node| Some(node) != pod.node.as_ref());
    for node in nodes {
        let rule = json!({"key": "metadata.name", "operator": "NotIn", "values": [node]});
        let required = &mut spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        match required["nodeSelectorTerms"].as_array_mut().filter(|terms| !terms.is_empty()) {
            // An empty term matches nothing, and stays so.
            Some(terms) => terms
                .iter_mut()
                .filter(|term| !(term["matchExpressions"][0].is_null() && term["matchFields"][0].is_null()))
                .for_each(|term| push(&mut term["matchFields"], rule.clone())),
            None => required["nodeSelectorTerms"] = json!([{"matchFields": [rule]}]),
        }
    }
}
