//! Turns other operators' jobs into ElasticJobs. Whatever cannot carry over is named in a warning.
//!
//! Warnings and errors begin with the path of a key in the file, by which their line is found.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{
    documents::{self, Remark},
    elastic::read_spec,
    list_names,
};
use crate::{api::Options, model::Kind};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Bounds to use in place of each job's own.
    pub min: Option<u32>,
    pub max: Option<u32>,
    pub options: Options,
    pub purpose: Purpose,
    /// Where the manifest was read from.
    pub file: PathBuf,
    /// The folder or zip file that was given after it.
    pub model: Option<PathBuf>,
}

/// Gives the objects for a document of its own kind, and adds to the warnings. `None` for any other document.
pub type Converter = Box<dyn Fn(&Source, &mut Vec<String>) -> Option<Result<Vec<Value>, Remark>>>;

pub struct Source<'a> {
    pub object: &'a Value,
    /// The whole file, and all its objects.
    pub file: &'a [u8],
    pub all: &'a [&'a Value],
    pub settings: &'a Settings,
}

/// What one job of another kind becomes.
#[derive(Default)]
pub struct Jobs {
    /// That of the ElasticJob with the job's own name.
    pub spec: Value,
    /// The names and specs of the ElasticJobs that run before it.
    pub steps: Vec<(String, Value)>,
    pub claims: Vec<Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    /// An ElasticJob passes through as it is.
    #[default]
    Convert,
    /// An ElasticJob is checked, and takes the bounds, like any other job.
    Submit,
}

#[derive(Debug)]
pub struct Converted {
    /// Every object of the file, in order.
    pub objects: Vec<Value>,
    pub warnings: Vec<Remark>,
}

pub fn convert(file: &[u8], settings: &Settings, converters: &[Converter]) -> Result<Converted, Remark> {
    let (documents, mut warnings) = documents::read(file)?;
    let (all, mut objects) = (Vec::from_iter(documents.iter().map(|document| &document.value)), Vec::new());
    for document in &documents {
        let (source, mut said) = (Source { object: &document.value, file, all: &all, settings }, Vec::new());
        let converted = converters.iter().find_map(|convert| convert(&source, &mut said));
        let converted = converted.unwrap_or_else(|| Ok(pass_through(&document.value, &mut said)?));
        let converted =
            converted.map_err(|error| if error.line.is_some() { error } else { document.remark(error.message) })?;
        let jobs = converted.iter().filter(|object| object["kind"] == Kind::ELASTIC_JOB.kind);
        if let [steps @ .., _] = &Vec::from_iter(jobs.filter_map(|job| job["metadata"]["name"].as_str()))[..]
            && !steps.is_empty()
        {
            said.push(format!("spec: what must complete first runs as ElasticJobs of their own: {}", steps.join(", ")));
        }
        objects.extend(converted);
        warnings.extend(said.into_iter().map(|warning| document.remark(warning)));
    }
    let whole_file = |message: &str| Remark { line: None, message: message.into() };
    if documents.is_empty() {
        return Err(whole_file("the file has no manifest"));
    } else if settings.purpose == Purpose::Convert && all.iter().copied().eq(&objects) {
        warnings.push(whole_file(&format!(
            "the file has no {}, so nothing is converted",
            list_names(Kind::ELASTIC_JOB.kind)
        )));
    }
    warnings.sort_by_key(|warning| warning.line);
    warnings.dedup();
    Ok(Converted { objects, warnings })
}

fn pass_through(object: &Value, warnings: &mut Vec<String>) -> Result<Vec<Value>, String> {
    let required = |key: &str| object[key].as_str().ok_or(format!("{key}: missing, so this is no Kubernetes object"));
    let (kind, version) = (required("kind")?, required("apiVersion")?);
    if kind != Kind::ELASTIC_JOB.kind && super::ALL.iter().any(|known| known.recognises(version, kind)) {
        warnings.push(format!("kind: the {kind} of {version} is not converted, and passes through"));
    }
    Ok(vec![object.clone()])
}

impl Source<'_> {
    /// In whichever version.
    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.object["kind"] == kind
            && self.object["apiVersion"].as_str().and_then(|version| version.split('/').next()) == Some(group)
    }

    /// The ElasticJob with this object's metadata, and the spec that `spec_of` makes from its name and the object.
    pub fn to_elastic_job(
        &self,
        warnings: &mut Vec<String>,
        spec_of: impl FnOnce(&str, &Value, &Settings, &mut Vec<String>) -> Result<Value, String>,
    ) -> Result<Vec<Value>, Remark> {
        self.to_elastic_jobs(warnings, |name, object, settings, warnings| {
            Ok(Jobs { spec: spec_of(name, object, settings, warnings)?, ..Jobs::default() })
        })
    }

    /// Likewise, for a job that may become several objects. The ElasticJob with its own name comes last.
    pub fn to_elastic_jobs(
        &self,
        warnings: &mut Vec<String>,
        jobs_of: impl FnOnce(&str, &Value, &Settings, &mut Vec<String>) -> Result<Jobs, String>,
    ) -> Result<Vec<Value>, Remark> {
        let object = self.object;
        let metadata = metadata(&object["metadata"], warnings)?;
        let name = metadata["name"].as_str().or(metadata["generateName"].as_str()).unwrap_or_default();
        let Jobs { spec, steps, mut claims } = jobs_of(name, object, self.settings, warnings)?;
        if metadata["name"].is_null() && !(steps.is_empty() && claims.is_empty()) {
            return Err(
                "metadata.generateName: the job becomes several objects that name each other, so it needs a name"
                    .to_owned()
                    .into(),
            );
        } else if object["status"].as_object().is_some_and(|status| !status.is_empty()) {
            warnings.push("status: not carried over; the ElasticJob starts from the beginning".into());
        }
        for claim in claims.iter_mut().filter(|_| metadata["namespace"].is_string()) {
            claim["metadata"]["namespace"] = metadata["namespace"].clone();
        }
        let mut jobs = Vec::new();
        for (step, spec) in steps {
            let mut metadata = metadata.clone();
            metadata["name"] = json!(step);
            jobs.push(self.elastic_job(&step, metadata, spec)?);
        }
        jobs.push(self.elastic_job(name, metadata.clone(), spec)?);
        leave_kueue(&mut jobs, object, warnings);
        Ok(claims.into_iter().chain(jobs).collect())
    }

    fn elastic_job(&self, name: &str, metadata: Value, spec: Value) -> Result<Value, String> {
        let names = Kind::ELASTIC_JOB;
        match read_spec(name, &spec, &self.settings.options).1 {
            Some(problem) if problem.starts_with("metadata") || self.object["kind"] == names.kind => Err(problem),
            Some(problem) => Err(format!("spec: as an ElasticJob it is invalid: {problem}")),
            None => {
                Ok(json!({"apiVersion": names.api_version, "kind": names.kind, "metadata": metadata, "spec": spec}))
            }
        }
    }
}

/// A job for Kueue is written as suspended, and nobody would resume the ElasticJob.
fn leave_kueue(jobs: &mut [Value], object: &Value, warnings: &mut Vec<String>) {
    let labels = object["metadata"]["labels"].as_object().into_iter().flat_map(|all| all.keys());
    for label in labels.filter(|label| label.starts_with("kueue.x-k8s.io/")) {
        let mut what = "starts the job when it fits";
        for spec in
            jobs.iter_mut().filter(|job| job["kind"] != object["kind"]).filter_map(|job| job["spec"].as_object_mut())
        {
            if spec.remove("suspend").is_some() {
                what = "starts the job when it fits, so suspend is left out";
            }
        }
        warnings.push(format!("metadata.labels.{label}: Kueue does not queue ElasticJobs; Bellows {what}"));
    }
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
    Ok(metadata)
}

impl Settings {
    /// A bound that is not given yields to the one that is.
    pub fn bounds(&self, (min, max): (u32, u32)) -> (u32, u32) {
        let min = self.min.unwrap_or(min.min(self.max.unwrap_or(min)));
        (min, self.max.unwrap_or(max.max(min)))
    }
}
