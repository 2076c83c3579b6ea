//! Manifests to start from, and ways to read what comes back.

use std::{fs, path::Path};

use serde_json::{Value, json};

/// A job whose trainers take one GPU each.
pub fn job(name: &str, runtime: &str, min: u32, max: u32) -> Value {
    json!({
        "apiVersion": "bellows.dev/v1",
        "kind": "ElasticJob",
        "metadata": {"name": name},
        "spec": {"runtime": runtime, "trainers": {"min": min, "max": max, "template": {"spec": pod_spec(1)}}},
    })
}

pub fn pod_spec(gpus: u32) -> Value {
    json!({"containers": [{"name": "main", "image": "example.com/x", "resources": {"limits": {"nvidia.com/gpu": gpus}}}]})
}

/// The manifests that another project has published, from its folder in `$BELLOWS_SAMPLES`. The name of a test that
/// reads them begins with `published_samples`, by which `scripts/test` finds it.
pub fn published_samples(project: &str) -> Vec<String> {
    let samples = std::env::var_os("BELLOWS_SAMPLES").filter(|samples| !samples.is_empty());
    let folder = Path::new(&samples.expect("set BELLOWS_SAMPLES to the folder of published manifests")).join(project);
    let files = fs::read_dir(&folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let files: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    assert!(!files.is_empty(), "{} has no manifests", folder.display());
    println!("{files:#?}");
    files.iter().map(|file| fs::read_to_string(file).unwrap()).collect()
}

pub trait Manifest: Sized {
    /// Sets the field at a path such as `spec/suspend`.
    fn with(self, path: &str, value: impl Into<Value>) -> Self;

    /// Sets a field of the trainers' pod spec.
    fn with_pod(self, path: &str, value: impl Into<Value>) -> Self {
        self.with(&format!("spec/trainers/template/spec/{path}"), value)
    }

    fn with_gpus(self, gpus: u32) -> Self {
        self.with_pod("containers/0/resources/limits", json!({"nvidia.com/gpu": gpus}))
    }

    /// Tells the hollow kubelet how the trainers behave.
    fn hollow(self, settings: &[(&str, &str)]) -> Self {
        let annotations = settings.iter().map(|(name, value)| (format!("hollow.bellows.dev/{name}"), *value));
        self.with("spec/trainers/template/metadata/annotations", Value::from_iter(annotations))
    }
}

impl Manifest for Value {
    fn with(mut self, path: &str, value: impl Into<Value>) -> Self {
        let field = path.split('/').fold(&mut self, |at, key| match key.parse::<usize>() {
            Ok(index) => &mut at[index],
            Err(_) => &mut at[key],
        });
        *field = value.into();
        self
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn uid(object: &Value) -> String {
    text(&object["metadata"]["uid"]).into()
}

pub fn node_of(pod: &Value) -> String {
    text(&pod["spec"]["nodeName"]).into()
}

pub fn is_running(pod: &Value) -> bool {
    pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
}

pub fn variable<'a>(pod: &'a Value, name: &str) -> &'a str {
    let mut variables = pod["spec"]["containers"][0]["env"].as_array().unwrap().iter();
    text(&variables.find(|variable| variable["name"] == name).unwrap()["value"])
}

/// The sizes that a job's resizes led to.
pub fn history(status: &Value) -> Vec<u64> {
    status["resizes"].as_array().into_iter().flatten().map(|resize| resize["to"].as_u64().unwrap()).collect()
}

#[track_caller]
pub fn assert_mentions(message: &Value, words: &str) {
    assert!(text(message).contains(words), "{message} does not mention {words:?}");
}

/// A fault-tolerant job of 2 to 16 trainers with one GPU each, and 2 parameter servers.
pub fn training_job(name: &str) -> Value {
    serde_saphyr::from_str::<Value>(include_str!("../../../examples/trainingjob.yaml"))
        .unwrap()
        .with("metadata/name", name)
}
