//! Turns other operators' jobs into ElasticJobs. Whatever cannot carry over is named in a warning.
//!
//! Warnings and errors begin with the path of a key in the file, by which their line is found.

use serde_json::{Value, json};

use super::{FfdlSettings, documents, ffdl, kubeflow, paddle, read_as};
use crate::{
    api::{self, Options},
    model::Kind,
};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Bounds to use in place of each job's own.
    pub min: Option<u32>,
    pub max: Option<u32>,
    pub options: Options,
    pub purpose: Purpose,
    pub ffdl: FfdlSettings,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    /// An ElasticJob passes through as it is.
    #[default]
    Convert,
    /// An ElasticJob is checked, and takes the bounds, like any other job.
    Submit,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remark {
    pub line: Option<u64>,
    pub message: String,
}

#[derive(Debug)]
pub struct Converted {
    /// Every object of the file, in order.
    pub objects: Vec<Value>,
    pub warnings: Vec<Remark>,
}

pub fn convert(file: &[u8], settings: &Settings) -> Result<Converted, Remark> {
    let (documents, mut warnings) = documents::read(file)?;
    let mut objects = Vec::new();
    for document in &documents {
        let mut said = Vec::new();
        let converted = match ffdl::is_manifest(&document.value) {
            true if documents.len() > 1 => Err("an FfDL manifest must be alone in its file".into()),
            true => ffdl::convert(&read_as(file)?, &document.value, settings, &mut said),
            false if settings.ffdl.code.is_some() => {
                Err("this is no FfDL manifest, so it takes no model folder; use spec.inputs".into())
            }
            false => convert_object(&document.value, settings, &mut said).map(|object| vec![object]),
        };
        objects.extend(converted.map_err(|error| document.remark(error))?);
        warnings.extend(said.into_iter().map(|warning| document.remark(warning)));
    }
    let whole_file = |message: &str| Remark { line: None, message: message.into() };
    if documents.is_empty() {
        return Err(whole_file("the file has no manifest"));
    } else if settings.purpose == Purpose::Convert && documents.iter().map(|document| &document.value).eq(&objects) {
        warnings.push(whole_file("the file has no PyTorchJob, TFJob or TrainingJob, so nothing is converted"));
    }
    warnings.sort_by_key(|warning| warning.line);
    warnings.dedup();
    Ok(Converted { objects, warnings })
}

pub(super) fn convert_object(object: &Value, settings: &Settings, warnings: &mut Vec<String>) -> Result<Value, String> {
    let required = |key: &str| object[key].as_str().ok_or(format!("{key}: missing, so this is no Kubernetes object"));
    let (kind, version) = (required("kind")?, required("apiVersion")?);
    let convert = match (version.split('/').next(), kind) {
        (Some("kubeflow.org"), "PyTorchJob") => kubeflow::pytorch_job,
        (Some("kubeflow.org"), "TFJob") => kubeflow::tf_job,
        _ if api::kind_of(version, kind) == Some(Kind::TrainingJob) => paddle::training_job,
        _ if api::kind_of(version, kind) == Some(Kind::ElasticJob) && settings.purpose == Purpose::Submit => {
            elastic_job
        }
        (group, _) => {
            let is_training = ["PyTorchJob", "TFJob", "TrainingJob"].contains(&kind)
                || (group.is_some_and(|group| group.ends_with("kubeflow.org")) && kind.ends_with("Job"));
            warnings.extend(
                is_training.then(|| format!("kind: the {kind} of {version} is not converted, and passes through")),
            );
            return Ok(object.clone());
        }
    };
    let metadata = metadata(&object["metadata"], warnings)?;
    let name = metadata["name"].as_str().or(metadata["generateName"].as_str()).unwrap_or_default();
    let spec = convert(name, object, settings, warnings)?;
    if let (_, Some(problem)) = crate::kinds::elastic::read_spec(name, &spec, &settings.options) {
        return Err(if problem.starts_with("metadata") || kind == api::resource(Kind::ElasticJob).kind {
            problem
        } else {
            format!("spec: as an ElasticJob it is invalid: {problem}")
        });
    }
    if object["status"].as_object().is_some_and(|status| !status.is_empty()) {
        warnings.push("status: not carried over; the ElasticJob starts from the beginning".into());
    }
    let names = api::resource(Kind::ElasticJob);
    Ok(json!({"apiVersion": names.api_version, "kind": names.kind, "metadata": metadata, "spec": spec}))
}

fn elastic_job(_: &str, object: &Value, settings: &Settings, warnings: &mut Vec<String>) -> Result<Value, String> {
    let is_stray = |key: &&String| !["apiVersion", "kind", "metadata", "spec", "status"].contains(&key.as_str());
    let strays = object.as_object().into_iter().flat_map(|all| all.keys()).filter(is_stray);
    warnings.extend(strays.map(|key| format!("{key}: not a key of an ElasticJob, so it is ignored")));
    let mut spec = object["spec"].clone();
    if let Some(trainers) =
        spec.get_mut("trainers").filter(|trainers| trainers.is_object() && settings.min.or(settings.max).is_some())
    {
        let written = |key: &str| trainers[key].as_u64().and_then(|size| u32::try_from(size).ok());
        let min = written("min").unwrap_or(1);
        let (min, max) = settings.bounds((min, written("max").unwrap_or(min)));
        (trainers["min"], trainers["max"]) = (min.into(), max.into());
    }
    Ok(spec)
}

/// Without what the API server and kubectl wrote into an exported object.
fn metadata(written: &Value, warnings: &mut Vec<String>) -> Result<Value, String> {
    const SERVERS: [&str; 6] =
        ["creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"];
    let mut metadata = json!({});
    for (key, value) in written.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        let is_texts =
            |map: &serde_json::Map<_, _>| map.values().all(|value: &Value| value.is_string() || value.is_null());
        match key.as_str() {
            "name" | "generateName" | "namespace" if !value.is_string() => {
                return Err(format!("metadata.{key}: expected text; put it in quotes"));
            }
            "labels" | "annotations" if !value.as_object().is_some_and(is_texts) => {
                return Err(format!(
                    "metadata.{key}: expected keys with text values; put numbers and booleans in quotes"
                ));
            }
            "name" | "generateName" | "namespace" | "labels" | "annotations" => metadata[key] = value.clone(),
            _ if SERVERS.contains(&key.as_str()) => {}
            _ => warnings.push(format!("metadata.{key}: not carried over")),
        }
    }
    if metadata["name"].is_null() && metadata["generateName"].is_null() {
        return Err("metadata.name: missing".into());
    }
    if let Some(annotations) = metadata.get_mut("annotations").and_then(Value::as_object_mut) {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    let labels = metadata["labels"].as_object().into_iter().flatten();
    for (label, _) in labels.filter(|(label, _)| label.starts_with("kueue.x-k8s.io/")) {
        warnings.push(format!(
            "metadata.labels.{label}: Kueue does not queue ElasticJobs; Bellows starts the job when it fits"
        ));
    }
    Ok(metadata)
}

impl Settings {
    /// A bound that is not given yields to the one that is.
    pub(super) fn bounds(&self, (min, max): (u32, u32)) -> (u32, u32) {
        let min = self.min.unwrap_or(min.min(self.max.unwrap_or(min)));
        (min, self.max.unwrap_or(max.max(min)))
    }
}
