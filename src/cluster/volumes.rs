//! What a pod's volume claims mean for where it can run.

use serde_json::{Value, from_value};

use super::{
    Client,
    decode::NodeSelector,
    paths::{self, CLAIMS},
};
use crate::model::{Access, PodRequirements, is_name};

/// Adds each claim's access mode, and the nodes that its volume can reach.
pub async fn add_to(client: &Client, namespace: &str, requirements: &mut PodRequirements) {
    let PodRequirements { constraints, colocation, .. } = requirements;
    for mounted in &mut colocation.claims {
        let claim = find(client, &paths::collection(&CLAIMS, namespace), Some(&mounted.name)).await;
        let volume = find(client, "/api/v1/persistentvolumes", claim["spec"]["volumeName"].as_str()).await;
        mounted.access = match access(&claim, &volume) {
            Access::OneNode if !is_attached(client, &volume).await => Access::Many,
            access => access,
        };
        let required: Option<NodeSelector> =
            from_value(volume["spec"]["nodeAffinity"]["required"].clone()).unwrap_or_default();
        constraints.affinities.extend(required.map(|required| required.node_selector_terms));
        // Only the scheduler knows where a volume can be made, but it would not keep the pods of one together.
        constraints.unmodelled |= volume.is_null() && mounted.access != Access::OneNode;
    }
}

/// Null if it is not there, or cannot be read.
async fn find(client: &Client, collection: &str, name: Option<&str>) -> Value {
    let Some(name) = name.filter(|name| is_name(name)) else { return Value::Null };
    client.find(&format!("{collection}/{name}")).await.ok().flatten().unwrap_or_default()
}

/// A volume may offer more than its claim asked for.
fn access(claim: &Value, volume: &Value) -> Access {
    let modes = [claim, volume].map(|object| object["spec"]["accessModes"].as_array());
    let has = |mode: &str| modes.iter().flatten().any(|modes| modes.contains(&mode.into()));
    if has("ReadWriteOncePod") {
        Access::OnePod
    } else if has("ReadWriteOnce") && !has("ReadWriteMany") && !has("ReadOnlyMany") {
        Access::OneNode
    } else {
        Access::Many
    }
}

/// Kubernetes enforces `ReadWriteOnce` when it attaches a volume to a node, and network file systems skip that step.
async fn is_attached(client: &Client, volume: &Value) -> bool {
    let driver = find(client, "/apis/storage.k8s.io/v1/csidrivers", volume["spec"]["csi"]["driver"].as_str()).await;
    volume["spec"]["nfs"].is_null() && driver["spec"]["attachRequired"] != false
}
