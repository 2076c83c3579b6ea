//! The part of an ElasticJob's spec that is about its data. Field comments here appear in `kubectl explain`.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::spec::{ElasticJobSpec, quantity};
use crate::api::{decode, text};
use crate::model::{AccessMode, Folder, Keep, Place, Route, Spec, Storage, fingerprint, is_plain_path, parse_quantity};

pub const MAX_ROUTES: usize = 16;
const NAME: &str = r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$";

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StorageSpec {
    /// The least size of a new claim, such as 100Gi. Defaults to the daemon's --default-storage-size.
    #[serde(default)]
    #[schemars(schema_with = "quantity")]
    size: Option<Value>,
    /// The class of a new claim. Defaults to the daemon's --storage-class.
    #[schemars(length(max = 253), regex(pattern = NAME))]
    class_name: Option<String>,
    /// That of a new claim. ReadWriteOnce, which block storage needs, is only for a job that keeps to one node.
    #[serde(default)]
    access_mode: AccessMode,
    /// The zone (topology.kubernetes.io/zone) that the job and its volume keep to.
    #[schemars(length(max = 63), regex(pattern = r"^[A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?$"))]
    zone: Option<String>,
    /// A claim of your own, such as one that an earlier job left. Bellows never deletes it.
    #[schemars(length(max = 253), regex(pattern = NAME))]
    claim_name: Option<String>,
    /// The job's folder on that claim. Defaults to the job's name.
    #[schemars(length(max = 253))]
    sub_path: Option<String>,
    /// Whether a new claim outlives the job. UntilStored: unless its Results were stored. Always. Never.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "oldSelf != 'Never' || self == 'Never'", "message": "Never has tied the claim to the job; to keep it, remove its ownerReferences"}]))]
    keep: Keep,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "has(self.url) != has(self.volume)", "message": "give either a url or a volume"}]))]
pub struct RouteSpec {
    /// Which folder of the job's volume: Code, Data, Checkpoints, Results or Logs. By default Data for an input, and Results for an output.
    #[serde(skip_serializing_if = "Option::is_none")]
    folder: Option<Folder>,
    /// s3://BUCKET/PREFIX. For an input also s3://BUCKET/KEY, or https://HOST/FILE.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096))]
    url: Option<String>,
    /// The S3 server, such as https://minio.example.com. By default Amazon's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    endpoint: Option<String>,
    /// The bucket's region. Defaults to us-east-1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    region: Option<String>,
    /// A Secret with the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AUTHORIZATION for HTTP. It may also have
    /// AWS_SESSION_TOKEN and CA_BUNDLE.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = NAME))]
    secret_name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "volume")]
    volume: Option<Value>,
    /// A file or folder within the volume.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    path: Option<String>,
    /// The input is a zip, tar or tar.gz file, or a folder of them, and is unpacked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    unpack: bool,
}

fn volume(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "description": "In place of a url: a pod's volume without its name, such as {persistentVolumeClaim: {claimName: data}}.",
        "x-kubernetes-preserve-unknown-fields": true,
    })
}

/// What the job's pods are made from. How the volume is chosen is not part of that.
pub(super) fn outline(written: &ElasticJobSpec) -> Option<Value> {
    let has_routes = !written.inputs.is_empty() || !written.outputs.is_empty();
    (written.storage.is_some() || has_routes).then(|| json!([written.inputs, written.outputs]))
}

pub(super) fn read(written: &ElasticJobSpec, is_elastic: bool) -> Result<Option<Box<Storage>>, String> {
    if outline(written).is_none() {
        return Ok(None);
    }
    let spec = written.storage.clone().unwrap_or_default();
    let size = |size| parse_quantity("storage", &text(size)).ok_or("spec.storage.size: not a quantity");
    if spec.sub_path.as_ref().is_some_and(|path| !is_plain_path(path) || spec.claim_name.is_none()) {
        return Err("spec.storage.subPath: it needs a claimName, and is a path such as runs/7, without ..".into());
    }
    let (inputs, outputs) = (routes("inputs", &written.inputs)?, routes("outputs", &written.outputs)?);
    let uses_network = inputs.iter().chain(&outputs).any(|route| route.volume.is_none());
    let templates = written.roles.iter().map(|role| &role.template).chain([&written.trainers.template]);
    let sees_host = templates.into_iter().any(|template| template["spec"]["hostPID"] == true);
    let mut inputs_json = json!(written.inputs);
    inputs_json.sort_all_objects();
    Ok(Some(Box::new(Storage {
        size: spec.size.as_ref().map(size).transpose()?,
        class_name: spec.class_name,
        access_mode: spec.access_mode,
        zone: spec.zone,
        claim_name: spec.claim_name,
        sub_path: spec.sub_path,
        keep: spec.keep,
        // On scratch the transfers run in the trainers' pods: behind their NetworkPolicy, and among their processes.
        must_be_shared: is_elastic || (written.isolated && uses_network) || (sees_host && !outputs.is_empty()),
        inputs_revision: fingerprint(&inputs_json.to_string()),
        inputs,
        outputs,
    })))
}

/// A transfer works on the folder that is mounted, so that must be where the template's variable points.
pub(super) fn check_folders(spec: &Spec) -> Result<(), String> {
    let routes = || spec.storage.iter().flat_map(|storage| storage.inputs.iter().chain(&storage.outputs));
    for role in spec.all_roles() {
        for (at, variable) in role.template["spec"]["containers"][0]["env"].as_array().into_iter().flatten().enumerate()
        {
            let is_plain = variable["value"].as_str().is_some_and(|path| path.starts_with('/') && !path.contains("$("));
            if let Some(name) = routes().map(|route| route.folder.names().0).find(|name| variable["name"] == *name)
                && !is_plain
            {
                return Err(format!(
                    "{}.spec.containers[0].env[{at}]: {name} has an input or output, so it must be an absolute path without $(...)",
                    role.field
                ));
            }
        }
    }
    Ok(())
}

fn routes(list: &str, written: &[RouteSpec]) -> Result<Vec<Route>, String> {
    if written.len() > MAX_ROUTES {
        return Err(format!("spec.{list}: more than {MAX_ROUTES}"));
    }
    let read = |(at, each): (usize, &RouteSpec)| route(&format!("spec.{list}[{at}]"), each, list == "outputs");
    written.iter().enumerate().map(read).collect()
}

fn route(field: &str, written: &RouteSpec, is_output: bool) -> Result<Route, String> {
    let RouteSpec { folder, url, endpoint, region, secret_name, volume, path, unpack } = written;
    let place = match (url, volume) {
        (Some(_), None) if path.is_some() => return Err(format!("{field}.path: only for a volume; put it in the url")),
        (Some(url), None) => {
            Place::from_url(url, endpoint.as_deref(), region.as_deref()).map_err(|why| format!("{field}: {why}"))?
        }
        (None, Some(Value::Object(source))) if source.len() == 1 && !source.contains_key("name") => {
            let mut named = Value::Object(source.clone());
            named["name"] = "x".into();
            let known = json!(decode::<k8s_openapi::api::core::v1::Volume>(&format!("{field}.volume"), &named)?);
            // The API server would drop it, and make an emptyDir. Image volumes are newer than our types.
            if let Some(kind) = source.keys().find(|kind| known[kind].is_null() && *kind != "image") {
                return Err(format!("{field}.volume: {kind} is empty, or no kind of volume"));
            }
            let path = path.as_deref().unwrap_or_default().trim_matches('/');
            if !path.is_empty() && !is_plain_path(path) {
                return Err(format!("{field}.path: write a path such as runs/7, without .."));
            } else if is_output && (source.contains_key("emptyDir") || source.contains_key("ephemeral")) {
                return Err(format!("{field}.volume: it would go with the pod that fills it"));
            }
            Place::Path(path.into())
        }
        (None, Some(_)) => {
            return Err(format!("{field}.volume: give one source, such as persistentVolumeClaim, and no name"));
        }
        _ => return Err(format!("{field}: give either a url or a volume")),
    };
    if is_output && (*unpack || matches!(place, Place::Http(_))) {
        return Err(format!("{field}: an output goes to s3:// or a volume, and is not unpacked"));
    }
    let folder = folder.unwrap_or(if is_output { Folder::Results } else { Folder::Data });
    Ok(Route { folder, place, volume: volume.clone(), secret_name: secret_name.clone(), unpack: *unpack })
}
