//! A TrainJob's spec and a runtime's, as any of Kubeflow Trainer 2.0 to 2.3 takes them.

use std::{
    collections::BTreeMap,
    num::{NonZeroU16, NonZeroU32},
};

use k8s_openapi::api::core::v1::{EnvVar, ResourceRequirements};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::api::{CLUSTER_RUNTIME, RUNTIME};
use crate::{
    api::read_loosely,
    model::{Resource, is_name},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    #[serde(rename = "runtimeRef")]
    _runtime: Value,
    pub trainer: Trainer,
    pub initializer: Initializers,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// Each is a part of a pod's spec, beside its targets.
    pub pod_spec_overrides: Vec<Map<String, Value>>,
    /// Each is a part of a pod's template, beside its targets.
    pub pod_template_overrides: Vec<Map<String, Value>>,
    pub runtime_patches: Vec<RuntimePatch>,
    pub suspend: bool,
    pub active_deadline_seconds: Option<NonZeroU32>,
    pub managed_by: Option<String>,
}

#[derive(Deserialize)]
pub struct RuntimeRef {
    name: String,
    kind: Option<String>,
}

impl RuntimeRef {
    /// The kind and name of a TrainJob's runtime.
    pub fn of(job: &Value) -> Result<(Resource, String), String> {
        let (Self { name, kind }, _) = read_loosely("spec.runtimeRef", &job["spec"]["runtimeRef"])?;
        let names =
            [CLUSTER_RUNTIME, RUNTIME].into_iter().find(|names| kind.as_ref().is_none_or(|kind| kind == names.kind));
        let names = names.ok_or(format!("spec.runtimeRef.kind: it is {} or {}", CLUSTER_RUNTIME.kind, RUNTIME.kind))?;
        if is_name(&name) { Ok((names, name)) } else { Err(format!("spec.runtimeRef.name: {name:?} is no name")) }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Trainer {
    pub image: Option<String>,
    pub command: Option<Vec<String>>,
    pub args: Option<Vec<String>>,
    pub env: Option<Vec<EnvVar>>,
    pub num_nodes: Option<NonZeroU16>,
    pub num_proc_per_node: Option<String>,
    pub resources_per_node: Option<ResourceRequirements>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Initializers {
    pub dataset: Option<Initializer>,
    pub model: Option<Initializer>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Initializer {
    pub storage_uri: Option<String>,
    pub env: Vec<EnvVar>,
    pub secret_ref: Option<Named>,
}

#[derive(Deserialize)]
pub struct Named {
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RuntimePatch {
    #[serde(rename = "manager")]
    _manager: String,
    #[serde(rename = "time")]
    _time: String,
    pub training_runtime_spec: Runtime,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Runtime {
    pub ml_policy: MlPolicy,
    pub pod_group_policy: Option<Value>,
    /// A JobSet.
    pub template: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MlPolicy {
    pub num_nodes: Option<NonZeroU16>,
    pub torch: Option<Torch>,
    pub mpi: Option<Mpi>,
    pub jax: Option<Value>,
    pub xgboost: Option<Value>,
    pub flux: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Torch {
    pub num_proc_per_node: Option<String>,
    pub elastic_policy: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Mpi {
    pub num_proc_per_node: Option<NonZeroU32>,
    pub mpi_implementation: Option<String>,
    pub run_launcher_as_node: bool,
    /// No keys are needed.
    #[serde(rename = "sshAuthMountPath")]
    _keys: String,
}
