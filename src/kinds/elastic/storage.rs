//! Turns the part of an ElasticJob's spec that is about its data into the model.

use serde_json::{Value, json};

use super::spec::{ArtifactSpec, CodeSpec, ElasticJobSpec, MAX_ARTIFACTS};
use crate::api::{decode, text};
use crate::model::{Artifact, Code, Folder, Place, Spec, Storage, fingerprint, is_plain_path, parse_quantity};

/// What the job's pods are made from. How the volume is chosen is not part of that.
pub(super) fn outline(written: &ElasticJobSpec) -> Option<Value> {
    let has_artifacts = !written.inputs.is_empty() || !written.outputs.is_empty();
    (written.storage.is_some() || has_artifacts).then(|| json!([written.inputs, written.outputs]))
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
    let (inputs, outputs) = (artifacts("inputs", &written.inputs)?, artifacts("outputs", &written.outputs)?);
    let uses_network = inputs.iter().chain(&outputs).any(|artifact| artifact.volume.is_none());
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

pub(super) fn read_code(written: &ElasticJobSpec) -> Result<Option<Box<Code>>, String> {
    let Some(CodeSpec { config_maps, url, endpoint, region, secret_name }) = &written.code else { return Ok(None) };
    let place = url.as_ref().map(|url| Place::from_url(url, endpoint.as_deref(), region.as_deref()));
    Ok(Some(Box::new(match (config_maps, place.transpose().map_err(|why| format!("spec.code: {why}"))?) {
        (Some(names), None) => Code::ConfigMaps(names.clone()),
        (None, Some(Place::S3(_))) if written.isolated => {
            return Err("spec.code.url: the pods of an isolated job cannot reach S3".into());
        }
        (None, Some(Place::S3(object))) => Code::S3 { object, secret_name: secret_name.clone() },
        _ => return Err("spec.code: give either configMaps or a url that begins with s3://".into()),
    })))
}

/// A transfer works on the folder that is mounted, so that must be where the template's variable points.
pub(super) fn check_folders(spec: &Spec) -> Result<(), String> {
    let artifacts = || spec.storage.iter().flat_map(|storage| storage.inputs.iter().chain(&storage.outputs));
    for role in spec.all_roles() {
        for (at, variable) in role.template["spec"]["containers"][0]["env"].as_array().into_iter().flatten().enumerate()
        {
            let is_plain = variable["value"].as_str().is_some_and(|path| path.starts_with('/') && !path.contains("$("));
            if let Some(name) =
                artifacts().map(|artifact| artifact.folder.names().0).find(|name| variable["name"] == *name)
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

fn artifacts(list: &str, written: &[ArtifactSpec]) -> Result<Vec<Artifact>, String> {
    if written.len() > MAX_ARTIFACTS {
        return Err(format!("spec.{list}: more than {MAX_ARTIFACTS}"));
    }
    let read = |(at, each): (usize, &ArtifactSpec)| artifact(&format!("spec.{list}[{at}]"), each, list == "outputs");
    written.iter().enumerate().map(read).collect()
}

fn artifact(field: &str, written: &ArtifactSpec, is_output: bool) -> Result<Artifact, String> {
    let ArtifactSpec { folder, url, endpoint, region, secret_name, volume, path, unpack } = written;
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
    Ok(Artifact { folder, place, volume: volume.clone(), secret_name: secret_name.clone(), unpack: *unpack })
}
