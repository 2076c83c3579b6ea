//! A manifest's data store as inputs, outputs and mounts.

use serde_json::{Value, json};

use super::manifest::{Container, DataStore, given};
use crate::model::{Place, is_plain_path};

const CONNECTION: &str = "data_stores[0].connection";
const CHECKPOINTS: &str = "_wml_checkpoints";

#[derive(Default)]
pub struct Store {
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    pub volumes: Vec<Value>,
    pub mounts: Vec<Value>,
    pub variables: Vec<(&'static str, String)>,
    /// What the job's Secret is to hold.
    pub credentials: Option<Value>,
}

pub fn store(written: &DataStore, id: &str, secret: &str, warnings: &mut Vec<String>) -> Result<Store, String> {
    let bucket = |field: &str, written: &Option<Container>| {
        let name = written.as_ref().and_then(|written| given(&written.container));
        let name = name.map(|name| name.trim_matches('/').to_owned());
        let is_usable = name.as_ref().is_none_or(|name| is_plain_path(name) && !name.contains(['$', ':']));
        is_usable.then_some(name).ok_or(format!("data_stores[0].{field}.container: not a bucket's name"))
    };
    let data =
        bucket("training_data", &written.training_data)?.ok_or("data_stores[0].training_data.container: missing")?;
    let results = bucket("training_results", &written.training_results)?;
    let setting = |key: &str| written.connection.as_ref()?.get(key).and_then(given);
    let mut store = Store::default();
    let kind = given(&written.kind).or(setting("type")).unwrap_or("s3_datastore");
    let is_host = kind == "mount_volume" || setting("type") == Some("host_mount");
    if is_host || kind == "mount_cos" {
        store.variables.push(("DATA_DIR", format!("/mnt/data/{data}")));
        if let Some(bucket) = &results {
            store.variables.extend([
                ("RESULT_BUCKET_DIR", format!("/mnt/results/{bucket}")),
                ("RESULT_DIR", format!("/mnt/results/{bucket}/{id}")),
                ("CHECKPOINT_DIR", format!("/mnt/results/{bucket}/{CHECKPOINTS}")),
            ]);
        }
    } else if kind != "s3_datastore" {
        return Err(format!("data_stores[0].type: {kind} is not mount_cos, s3_datastore or mount_volume"));
    }
    if is_host {
        let path = setting("path")
            .filter(|path| path.starts_with('/'))
            .ok_or(format!("{CONNECTION}.path: a host mount needs an absolute path"))?;
        let host = json!({"hostPath": {"path": path}});
        store.volumes.push(json!({"name": "host-mount", "hostPath": host["hostPath"]}));
        let mount = |place: &str, bucket: &str| json!({"name": "host-mount", "mountPath": format!("/mnt/{place}/{bucket}"), "subPath": bucket});
        store.mounts.push(mount("data", &data));
        if let Some(bucket) = &results {
            store.mounts.push(mount("results", bucket));
            store.outputs.push(json!({"folder": "Logs", "volume": host, "path": format!("{bucket}/{id}")}));
        }
        return Ok(store);
    }

    let endpoint =
        setting("auth_url").map(|url| if url.contains("://") { url.to_owned() } else { format!("https://{url}") });
    store.credentials = match (setting("user_name"), setting("password")) {
        (Some(user), Some(password)) => Some(json!({"AWS_ACCESS_KEY_ID": user, "AWS_SECRET_ACCESS_KEY": password})),
        (None, None) => None,
        _ => return Err(format!("{CONNECTION}: it needs both user_name and password, or neither")),
    };
    let secret = store.credentials.is_some().then_some(secret);
    let route = |folder: &str, path: String| {
        let url = format!("s3://{path}");
        Place::from_url(&url, endpoint.as_deref(), setting("region")).map_err(|why| format!("{CONNECTION}: {why}"))?;
        Ok::<_, String>(
            json!({"folder": folder, "url": url, "endpoint": endpoint, "region": setting("region"), "secretName": secret}),
        )
    };
    store.inputs.push(route("Data", data)?);
    if let Some(bucket) = &results {
        let checkpoints = route("Checkpoints", format!("{bucket}/{CHECKPOINTS}"))?;
        store.outputs.extend([
            route("Results", format!("{bucket}/{id}"))?,
            route("Logs", format!("{bucket}/{id}"))?,
            checkpoints.clone(),
        ]);
        // A mounted bucket shows a training the checkpoints of those before it.
        store.inputs.extend((kind == "mount_cos").then_some(checkpoints));
    }
    let for_swift = ["domain_name", "project_id"].into_iter().filter(|key| setting(key).is_some());
    warnings.extend(
        for_swift.map(|key| format!("{CONNECTION}.{key}: only Swift has a use for it, and stores are reached by S3")),
    );
    Ok(store)
}
