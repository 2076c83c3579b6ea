//! Writes a TrainJob's overrides, initializers and trainer into its runtime's JobSet.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::spec::{Initializer, Named, Spec, Trainer};
use crate::{
    api::{read_loosely, without_nulls},
    kinds::replicas::merge,
    lifecycle::push,
};

pub const NODE: &str = "node";
pub const LAUNCHER: &str = "launcher";
const MOST_TARGETS: usize = 64;
const STEP: &str = "/template/metadata/labels/trainer.kubeflow.org~1trainjob-ancestor-step";
const CONTAINERS: &str = "/template/spec/template/spec/containers";

/// A JobSet's metadata and spec, which have not been checked yet and may have any shape.
pub struct JobSet(pub Value);

impl JobSet {
    fn jobs(&mut self) -> impl Iterator<Item = &mut Value> {
        self.0.pointer_mut("/spec/replicatedJobs").and_then(Value::as_array_mut).into_iter().flatten()
    }

    /// The name of the replicated job that is labelled as this step.
    pub fn step(&mut self, step: &str) -> Option<String> {
        self.jobs().find(|job| job.pointer(STEP).is_some_and(|label| label == step))?["name"].as_str().map(Into::into)
    }

    /// The replicated job's container of this name, or its only one.
    pub fn container(&mut self, job: &str, name: &str) -> Option<&mut Value> {
        let all = self.jobs().find(|each| each["name"] == job)?.pointer_mut(CONTAINERS)?.as_array_mut()?;
        let is_only = all.len() == 1;
        all.iter_mut().find(|container| container.is_object() && (is_only || container["name"] == name))
    }

    /// Changes one replicated job, and fails with `field` in front if the runtime lacks it or one of the patch's containers.
    fn patch(&mut self, field: &str, patch: &Value) -> Result<(), String> {
        let name = &patch["name"];
        let job = self
            .jobs()
            .find(|job| job["name"] == *name)
            .ok_or(format!("{field}: the runtime has no replicated job {name}"))?;
        for list in [CONTAINERS, &CONTAINERS.replace("containers", "initContainers")] {
            let names = |job: &Value| -> BTreeSet<String> {
                job.pointer(list)
                    .and_then(Value::as_array)
                    .into_iter()
                    .flatten()
                    .map(|each| each["name"].to_string())
                    .collect()
            };
            if let Some(unknown) = names(patch).difference(&names(job)).next() {
                return Err(format!("{field}: the runtime's replicated job {name} has no container {unknown}"));
            }
        }
        merge(job, patch);
        Ok(())
    }

    /// In each of the three spellings that Kubeflow has had.
    pub fn apply_overrides(&mut self, spec: &Spec) -> Result<(), String> {
        let length = |list: Option<&Value>| list.and_then(Value::as_array).map_or(0, Vec::len);
        let overrides = spec
            .pod_spec_overrides
            .iter()
            .chain(&spec.pod_template_overrides)
            .map(|each| length(each.get("targetJobs")));
        let patches = spec.runtime_patches.iter().map(|each| {
            length(each.training_runtime_spec.template.get("spec").and_then(|spec| spec.get("replicatedJobs")))
        });
        if overrides.chain(patches).map(|targets| targets.max(1)).sum::<usize>() > MOST_TARGETS {
            return Err(format!("spec: its overrides and patches have more than {MOST_TARGETS} targets in all"));
        }
        for (at, written) in spec.pod_spec_overrides.iter().enumerate() {
            self.override_pods(&format!("spec.podSpecOverrides[{at}]"), written.clone(), |rest| json!({"spec": rest}))?;
        }
        for (at, written) in spec.pod_template_overrides.iter().enumerate() {
            self.override_pods(&format!("spec.podTemplateOverrides[{at}]"), written.clone(), Value::Object)?;
        }
        for (at, patch) in spec.runtime_patches.iter().enumerate() {
            let template = Value::Object(patch.training_runtime_spec.template.clone());
            for job in template["spec"]["replicatedJobs"].as_array().into_iter().flatten() {
                self.patch(&format!("spec.runtimePatches[{at}]"), job)?;
            }
            merge(&mut self.0, &json!({"metadata": template["metadata"]}));
        }
        merge(&mut self.0, &json!({"metadata": {"labels": spec.labels, "annotations": spec.annotations}}));
        Ok(())
    }

    fn override_pods(
        &mut self,
        field: &str,
        mut written: Map<String, Value>,
        template_of: fn(Map<String, Value>) -> Value,
    ) -> Result<(), String> {
        let field = format!("{field}.targetJobs");
        let targets = written.remove("targetJobs").ok_or(format!("{field}: missing"))?;
        let (targets, template) = (read_loosely::<Vec<Named>>(&field, &targets)?.0, template_of(written));
        targets.iter().try_for_each(|job| {
            self.patch(&field, &json!({"name": job.name, "template": {"spec": {"template": template}}}))
        })
    }

    /// `step` is dataset or model. The step runs before `trainer`, whether or not the TrainJob says what to fetch.
    pub fn apply_initializer(&mut self, step: &str, given: Option<&Initializer>, trainer: &str) -> Result<(), String> {
        let name = format!("{step}-initializer");
        let missing =
            || format!("spec.initializer.{step}: the runtime has no step {name}, so nothing would be fetched");
        let Some(job) = self.step(&name) else { return given.map_or(Ok(()), |_| Err(missing())) };
        for waiting in self.jobs().filter(|each| each["name"] == trainer) {
            push(&mut waiting["dependsOn"], json!({"name": job, "status": "Complete"}));
        }
        let Some(given) = given else { return Ok(()) };
        let container = self.container(&job, &name).ok_or_else(missing)?;
        let uri = given.storage_uri.iter().map(|uri| json!({"name": "STORAGE_URI", "value": uri}));
        merge(
            container,
            &json!({"env": Value::from_iter(uri.chain(given.env.iter().map(|variable| json!(variable))))}),
        );
        given
            .secret_ref
            .iter()
            .for_each(|secret| push(&mut container["envFrom"], json!({"secretRef": {"name": secret.name}})));
        Ok(())
    }

    /// Has the replicated job run this many pods with what the TrainJob says of its trainer.
    pub fn apply_trainer(&mut self, job: &str, pods: u32, trainer: &Trainer, parts: &[&str]) -> Result<(), String> {
        let size =
            json!({"name": job, "replicas": 1, "template": {"spec": {"parallelism": pods, "completions": pods}}});
        self.patch("spec.runtimeRef", &size)?;
        let Trainer { image, command, args, env, resources_per_node, .. } = trainer;
        let mut given =
            json!({"image": image, "command": command, "args": args, "env": env, "resources": resources_per_node});
        given.as_object_mut().into_iter().for_each(|all| all.retain(|key, _| parts.contains(&key.as_str())));
        let missing = format!("spec.runtimeRef: the runtime's replicated job {job} has no container {NODE}");
        merge(self.container(job, NODE).ok_or(missing)?, &without_nulls(given));
        Ok(())
    }
}
