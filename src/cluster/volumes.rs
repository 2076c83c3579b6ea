//! What a pod's volume claims mean for where it can run.

use serde_json::{Value, from_value};

use super::{
    Client,
    decode::NodeSelector,
    paths::{self, CLAIMS},
};
use crate::model::{Access, PodRequirements, is_name};

const STORAGE: &str = "/apis/storage.k8s.io/v1";
/// The sources of volumes that are built into Kubernetes.
const DISKS: [&str; 8] =
    ["awsElasticBlockStore", "azureDisk", "cinder", "fc", "gcePersistentDisk", "iscsi", "rbd", "vsphereVolume"];
const NETWORK_FILE_SYSTEMS: [&str; 4] = ["azureFile", "cephfs", "glusterfs", "nfs"];

/// Adds each claim's access mode, and the nodes that its volume can reach.
pub async fn add_to(client: &Client, namespace: &str, requirements: &mut PodRequirements) {
    let PodRequirements { constraints, colocation, .. } = requirements;
    for mounted in &mut colocation.claims {
        let claim = find(client, &paths::collection(&CLAIMS, namespace), Some(&mounted.name)).await;
        let volume = find(client, "/api/v1/persistentvolumes", claim["spec"]["volumeName"].as_str()).await;
        mounted.access = match access(&claim, &volume) {
            Access::OneNode => read_write_once(client, &volume).await,
            access => access,
        };
        let required: Option<NodeSelector> =
            from_value(volume["spec"]["nodeAffinity"]["required"].clone()).unwrap_or_default();
        constraints.affinities.extend(required.map(|required| required.node_selector_terms));
        // Only the scheduler knows where a new volume can be, but it would not keep the pods that share one together.
        constraints.unmodelled |=
            volume.is_null() && !(mounted.access == Access::OneNodeIfPossible && follows_its_pod(client, &claim).await);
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
async fn read_write_once(client: &Client, volume: &Value) -> Access {
    let is_any = |sources: &[&str]| sources.iter().any(|source| volume["spec"][source].is_object());
    let Some(driver) = volume["spec"]["csi"]["driver"].as_str().filter(|name| is_name(name)) else {
        return match (is_any(&DISKS), is_any(&NETWORK_FILE_SYSTEMS)) {
            (true, _) => Access::OneNode,
            (_, true) => Access::Many,
            _ => Access::OneNodeIfPossible,
        };
    };
    match client.find::<Value>(&format!("{STORAGE}/csidrivers/{driver}")).await {
        Ok(Some(driver)) if driver["spec"]["attachRequired"] == false => Access::Many,
        Ok(_) => Access::OneNode,
        Err(_) => Access::OneNodeIfPossible,
    }
}

/// Whether the claim's class will make its volume wherever its first pod goes.
async fn follows_its_pod(client: &Client, claim: &Value) -> bool {
    let class = find(client, &format!("{STORAGE}/storageclasses"), claim["spec"]["storageClassName"].as_str()).await;
    class["volumeBindingMode"] == "WaitForFirstConsumer"
        && class["provisioner"] != "kubernetes.io/no-provisioner"
        && class["allowedTopologies"][0].is_null()
}
