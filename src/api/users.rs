//! The users that Bellows chooses for containers of its own, and how a pod leaves that choice to the platform.

use serde_json::{Value, json};

use super::labels;
use crate::model::PLACEHOLDER;

pub const ETCD_USER: u32 = 65532;
pub const PLACEHOLDER_USER: u32 = 65535;
pub const TRANSFER_COMMAND: [&str; 2] = ["/bellows", "transfer"];

/// The pod without the user ids that Bellows chose, if it has any. Those of a trainer's template stay.
pub fn without_our_users(pod: &Value) -> Option<Value> {
    let forget = |owner: &mut Value, user: u32| {
        let context = owner.get_mut("securityContext").and_then(Value::as_object_mut);
        context
            .filter(|context| context.get("runAsUser") == Some(&json!(user)))
            .map(|context| context.remove("runAsUser"));
    };
    let mut changed = pod.clone();
    let spec = changed.get_mut("spec")?;
    match pod["metadata"]["labels"][labels::ROLE].as_str() {
        Some(PLACEHOLDER) => forget(spec, PLACEHOLDER_USER),
        Some("etcd") => forget(spec, ETCD_USER),
        _ => {}
    }
    for list in ["initContainers", "containers"] {
        let containers = spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        containers.filter(|container| container["command"] == json!(TRANSFER_COMMAND)).for_each(|own| forget(own, 0));
    }
    (changed != *pod).then_some(changed)
}
