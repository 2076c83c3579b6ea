//! Steers a pod that cannot be pinned: off the nodes that its job avoids, and onto the kind of node that was planned.

use serde_json::{Value, json};

use super::{
    NewPod,
    failure::bad_nodes::suspect_nodes,
    manifests::{require_node_name, require_of_node},
};
use crate::{
    model::{HOSTNAME, Job, Node, Time, Unpinned},
    suspects::Suspects,
};

/// `pod` says where the plan has it. If that is a suspect node, the job cannot do without that one.
pub fn keep_off_suspects(spec: &mut Value, job: &Job, pod: &NewPod, suspects: &Suspects, now: Time) {
    let mut nodes = suspect_nodes(suspects, &job.key, &job.status.node_history, now);
    nodes.retain(|node| Some(node) != pod.node.as_ref());
    nodes.iter().for_each(|node| require_node_name(spec, "NotIn", node));
}

pub fn keep_near(spec: &mut Value, planned: &Node, role: &Unpinned) {
    for (key, value) in role.labels.iter().filter_map(|key| planned.labels.get_key_value(key)) {
        spec["nodeSelector"][key] = value.as_str().into();
    }
    let host = planned.labels.get(HOSTNAME);
    if let Some(hosts) = role.hosts_by_type.iter().find(|hosts| host.is_some_and(|host| hosts.contains(host))) {
        require_of_node(spec, "matchExpressions", json!({"key": HOSTNAME, "operator": "In", "values": hosts}));
    }
}
