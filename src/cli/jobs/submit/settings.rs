//! What flags and a project's file say about a job. Each replaces that part of the job's manifest.

use clap::{Args, value_parser};
use serde_json::{Value, json};

use super::manifest::{field, put, set_label, trainer};
use crate::{
    lifecycle::{push, runtime},
    model::{MEMORY, is_name, parse_quantity},
};

const GPU: &str = "nvidia.com/gpu";

#[derive(Args, Default)]
#[command(next_help_heading = "The job")]
pub struct Settings {
    /// The trainers' image
    #[arg(long)]
    pub image: Option<String>,
    /// GPUs (nvidia.com/gpu) for each trainer
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(0..=1024))]
    pub gpus: Option<u32>,
    /// A GPU type that it may run on, as in H100 or A100-80GB. May be repeated [default: any]
    #[arg(long, value_name = "TYPE", value_delimiter = ',')]
    pub gpu_type: Vec<String>,
    /// The least memory of each GPU, as in 40Gi
    #[arg(long, value_name = "AMOUNT", value_parser = quantity)]
    pub gpu_memory: Option<String>,
    /// CPUs for each trainer, as in 4 or 500m
    #[arg(long, value_name = "AMOUNT", value_parser = quantity)]
    pub cpus: Option<String>,
    /// Memory for each trainer, as in 16Gi
    #[arg(long, value_name = "AMOUNT", value_parser = memory)]
    pub memory: Option<String>,
    /// How trainers find each other [default: Torch]
    #[arg(long, ignore_case = true, value_parser = runtime::names())]
    pub runtime: Option<String>,
    /// An environment variable. May be repeated
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = |text: &str| pair(text, '='))]
    pub env: Vec<(String, String)>,
    /// Mount a PersistentVolumeClaim, such as one with your data. May be repeated
    #[arg(long, value_name = "CLAIM:PATH", value_parser = |text: &str| pair(text, ':'))]
    pub volume: Vec<(String, String)>,
    /// Give the job a volume for $CHECKPOINT_DIR and its whole logs: a new one of this size, or a folder on this claim
    #[arg(long, value_name = "SIZE|CLAIM", value_parser = storage)]
    pub storage: Option<String>,
    /// How often it may fail and be restarted [default: the daemon's]
    #[arg(long, value_name = "N")]
    pub restart_limit: Option<u32>,
    /// Read the number after this word in the log, as in val_acc. May be repeated [default: loss]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub metric: Vec<String>,
    /// A label for the job. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = |text: &str| pair(text, '='))]
    pub label: Vec<(String, String)>,
    /// What each trainer runs [default: the image's own command]
    #[arg(last = true)]
    pub command: Vec<String>,
}

pub fn quantity(text: &str) -> Result<String, &'static str> {
    parse_quantity("", text).map(|_| text.into()).ok_or("write a Kubernetes quantity, such as 4, 500m or 16Gi")
}

/// No container starts with so little. Slurm would take the bare number for megabytes.
pub fn memory(text: &str) -> Result<String, &'static str> {
    let is_tiny = parse_quantity(MEMORY, text).is_some_and(|bytes| (1..1 << 20).contains(&bytes));
    if is_tiny { Err("that is in bytes; write a unit, as in 16Gi") } else { quantity(text) }
}

pub fn storage(text: &str) -> Result<String, &'static str> {
    match quantity(text) {
        Ok(_) => memory(text),
        Err(_) => is_name(text).then(|| text.into()).ok_or("write a size such as 100Gi, or the name of a claim"),
    }
}

pub fn pair(text: &str, between: char) -> Result<(String, String), String> {
    let pair = text.split_once(between).filter(|(first, _)| !first.is_empty());
    pair.map(|(first, second)| (first.into(), second.into()))
        .ok_or(format!("write two parts with {between} between them"))
}

/// Whether a job that was made from settings chooses among GPUs, and asks for none.
pub fn lacks_gpus(job: &Value) -> bool {
    let trainers = &job["spec"]["trainers"];
    let chooses = !trainers["gpuTypes"].is_null() || !trainers["minGpuMemory"].is_null();
    chooses && trainers["template"]["spec"]["containers"][0]["resources"]["limits"][GPU].is_null()
}

impl Settings {
    pub fn apply(&self, job: &mut Value) {
        let is_it = |known: &&str| self.runtime.as_ref().is_some_and(|given| known.eq_ignore_ascii_case(given));
        let storage = self.storage.as_ref().map(|text| match quantity(text) {
            Ok(size) => json!({"size": size}),
            Err(_) => json!({"claimName": text}),
        });
        let fields = [
            ("spec.runtime", runtime::names().into_iter().find(is_it).map(Value::from)),
            ("spec.restartLimit", self.restart_limit.map(Value::from)),
            ("spec.storage", storage),
            ("spec.trainers.gpuTypes", (!self.gpu_type.is_empty()).then(|| json!(self.gpu_type))),
            ("spec.trainers.minGpuMemory", self.gpu_memory.as_deref().map(Value::from)),
        ];
        fields.into_iter().filter_map(|(path, value)| Some((path, value?))).for_each(|(at, new)| *field(job, at) = new);
        for (key, value) in &self.label {
            set_label(job, key, value);
        }
        for name in &self.metric {
            put(field(job, "spec.progress.metrics"), "name", json!({"name": name}));
        }
        for (claim, path) in &self.volume {
            mount(job, claim, path);
        }
        trainer(job).into_iter().for_each(|container| self.apply_to_container(container));
    }

    fn apply_to_container(&self, container: &mut Value) {
        self.image.iter().for_each(|image| container["image"] = json!(image));
        if !self.command.is_empty() {
            (container["command"], container["args"]) = (json!(self.command), Value::Null);
        }
        for (name, value) in &self.env {
            put(&mut container["env"], "name", json!({"name": name, "value": value}));
        }
        let gpus = self.gpus.map(|gpus| gpus.to_string());
        let amounts = [("requests", "cpu", &self.cpus), ("limits", GPU, &gpus), ("limits", "memory", &self.memory)];
        for (kind, resource, amount) in amounts {
            let Some(amount) = amount else { continue };
            for each in ["requests", "limits"] {
                let given = field(container, &format!("resources.{each}"));
                let mut all = given.as_object().cloned().unwrap_or_default();
                // A request and a limit that the job already has would otherwise disagree.
                let was_given = all.remove(resource).is_some();
                all.extend(((each == kind || was_given) && amount != "0").then(|| (resource.into(), json!(amount))));
                *given = all.into();
            }
        }
    }
}

fn mount(job: &mut Value, claim: &str, path: &str) {
    let volumes = field(job, "spec.trainers.template.spec.volumes");
    let known = volumes.as_array().cloned().unwrap_or_default();
    // A pod that has one claim as two volumes never starts.
    let name = match known.iter().find(|volume| volume["persistentVolumeClaim"]["claimName"] == claim) {
        Some(volume) => volume["name"].clone(),
        None => {
            let mut names = (0..).map(|at| json!(format!("volume-{at}")));
            let name = names.find(|name| known.iter().all(|volume| volume["name"] != *name)).unwrap_or_default();
            push(volumes, json!({"name": name, "persistentVolumeClaim": {"claimName": claim}}));
            name
        }
    };
    if let Some(container) = trainer(job) {
        put(&mut container["volumeMounts"], "mountPath", json!({"name": name, "mountPath": path}));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_replace_what_a_manifest_has_and_leave_the_rest() {
        let container = json!({
            "args": ["old"],
            "env": [{"name": "A", "valueFrom": {}}, {"name": "B", "value": "2"}],
            "resources": {"requests": {GPU: 1, "cpu": 1}, "limits": {GPU: 1}},
        });
        let mut job = json!({"spec": {"trainers": {"template": {"spec": {"containers": [container]}}}}});
        let (env, command) = (vec![("A".into(), "1".into())], vec!["new".into()]);
        Settings { gpus: Some(4), env, command, ..Settings::default() }.apply(&mut job);
        let expected = json!({
            "command": ["new"],
            "args": null,
            "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}],
            "resources": {"requests": {GPU: "4", "cpu": 1}, "limits": {GPU: "4"}},
        });
        assert_eq!(*trainer(&mut job).unwrap(), expected);
    }

    #[test]
    fn a_manifest_of_any_shape_takes_flags_without_a_panic() {
        let pairs = || vec![("a".into(), "b".into())];
        let settings = Settings { gpus: Some(1), env: pairs(), volume: pairs(), label: pairs(), ..Settings::default() };
        let odd = json!({"volumes": 1, "containers": [{"env": "x", "resources": [], "volumeMounts": [1]}]});
        for mut job in [json!({"spec": 1, "metadata": []}), json!({"spec": {"trainers": {"template": {"spec": odd}}}})]
        {
            settings.apply(&mut job);
            assert_eq!(job["metadata"]["labels"]["a"], "b");
        }
    }
}
