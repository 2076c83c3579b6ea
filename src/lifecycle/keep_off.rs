//! Keeps a pod that cannot be pinned off the nodes that its job avoids. Its scheduler would put it straight back.

use serde_json::Value;

use super::{NewPod, failure::bad_nodes::suspect_nodes, manifests::require_node_name};
use crate::{
    model::{Job, Time},
    suspects::Suspects,
};

/// `pod` says where the plan has it. If that is a suspect node, the job cannot do without that one.
pub fn keep_off_suspects(spec: &mut Value, job: &Job, pod: &NewPod, suspects: &Suspects, now: Time) {
    let mut nodes = suspect_nodes(suspects, &job.key, &job.status.node_history, now);
    nodes.retain(|node| Some(node) != pod.node.as_ref());
    nodes.iter().for_each(|node| require_node_name(spec, "NotIn", node));
}
