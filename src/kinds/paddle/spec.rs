//! A TrainingJob as its users write it. Field comments here appear in `kubectl explain`.
//!
//! The old operator stored an empty string, 0 or false for what was not set, so those mean the default.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{LocalObjectReference, Probe, ResourceRequirements, Toleration, Volume, VolumeMount};
use schemars::JsonSchema;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::{
    api::crd::{OPEN, column, definition, for_each_schema, structural},
    model::{Kind, Resource},
};

pub const KIND: Kind =
    Kind(&Resource { short_name: Some("tj"), ..Resource::new("paddlepaddle.org/v1", "TrainingJob", "trainingjobs") });

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Root {
    pub spec: TrainingJobSpec,
    api_version: IgnoredAny,
    kind: IgnoredAny,
    metadata: IgnoredAny,
    status: IgnoredAny,
}

/// What to train. Keys match in any letter case, and an unknown one gives a warning event.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TrainingJobSpec {
    /// The image of all three roles.
    pub image: String,
    /// The first job port. Defaults to 7164.
    pub port: u16,
    /// The number of job ports for dense parameters. Defaults to 1.
    pub ports_num: u16,
    /// The number of job ports for sparse parameters. Defaults to 1.
    pub ports_num_for_sparse: u16,
    /// The first trainer port, when frame_work is set.
    pub trainer_port: u16,
    /// The number of trainer ports, when frame_work is set.
    pub trainer_ports_num: u16,
    /// The number of epochs, exported as PADDLE_INIT_NUM_PASSES. Defaults to trainer.passes, or 1.
    pub passes: u32,
    /// Add a master, and replace trainers that fail. Without it, a trainer's failure ends the job.
    pub fault_tolerant: bool,
    /// Without frame_work: train without parameter servers, in one pod.
    pub local_job: bool,
    /// Without frame_work: train with NCCL, and no parameter servers.
    pub is_nccl: bool,
    /// The framework, and how it is distributed.
    pub frame_work: Framework,
    /// Use the nodes' own network.
    pub host_network: bool,
    /// Volumes for every role's pods.
    #[schemars(with = "Value")]
    pub volumes: Vec<Volume>,
    /// Where trainers and the master mount them.
    #[serde(rename = "VolumeMounts")]
    #[schemars(with = "Value")]
    pub volume_mounts: Vec<VolumeMount>,
    /// The pods' scheduler.
    #[serde(rename = "schedulerName")]
    pub scheduler_name: String,
    /// The PodGroup for gang scheduling, which you create yourself.
    #[serde(rename = "podGroupName")]
    pub pod_group_name: String,
    /// Further settings.
    pub annotations: Annotations,
    /// Do not set KUBERNETES_SERVICE_HOST.
    pub matrix: bool,
    /// Stop all pods and release their capacity. Only Bellows has this key.
    pub suspend: bool,
    /// Not used.
    pub mountpath: String,
    /// Not used.
    pub nfsmount: String,
    /// The master of a fault-tolerant job, with its etcd.
    pub master: RoleSpec,
    /// The parameter servers.
    pub pserver: RoleSpec,
    /// The trainers.
    pub trainer: RoleSpec,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Framework {
    /// paddle or tensorflow.
    pub name: String,
    /// local, nccl2 or multi.
    #[serde(rename = "type")]
    pub kind: String,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Annotations {
    /// Copied to a label on the pods. It has no effect on scaling.
    pub priority: String,
    /// The scheduler of trainers and parameter servers, in place of schedulerName.
    pub scheduler: String,
    /// End the job with Timeout this many seconds after it began to run.
    pub walltime: u64,
    /// Not used.
    pub userid: String,
    /// Not used.
    pub usergroupid: String,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RoleSpec {
    /// The fewest trainers, or the number of parameter servers.
    #[serde(rename = "min-instance")]
    pub min_instance: u32,
    /// The most trainers. Defaults to min-instance.
    #[serde(rename = "max-instance")]
    pub max_instance: u32,
    /// The command of a trainer or parameter server. Quotes work as in a shell.
    pub entrypoint: String,
    /// The trainers' folder, exported as TRAINER_PACKAGE.
    pub workspace: String,
    /// For trainers: the number of epochs, unless spec.passes is set.
    pub passes: u32,
    /// Requests and limits. alpha.kubernetes.io/nvidia-gpu means nvidia.com/gpu.
    #[schemars(with = "Value")]
    pub resources: ResourceRequirements,
    /// Further environment variables, by name.
    #[schemars(with = "Value")]
    pub envs: BTreeMap<String, String>,
    /// Not used: the job's images look for etcd in the master's pod.
    #[serde(rename = "etcd-endpoint")]
    pub etcd_endpoint: String,
    /// Secrets to pull the image with. Defaults to the trainers'.
    #[serde(rename = "imagePullSecrets")]
    #[schemars(with = "Value")]
    pub image_pull_secrets: Vec<LocalObjectReference>,
    /// The pods' tolerations.
    #[schemars(with = "Value")]
    pub tolerations: Vec<Toleration>,
    /// The pods' node selector.
    #[schemars(with = "Value")]
    pub node_selector: BTreeMap<String, String>,
    /// The container's liveness probe.
    #[schemars(with = "Value")]
    pub liveness_probe: Probe,
    /// The container's readiness probe.
    #[schemars(with = "Value")]
    pub readiness_probe: Probe,
    /// How long a pod has to stop.
    pub grace_period_seconds: u32,
    /// A command to run in the container before it is stopped.
    pub pre_stop_cmd: Vec<String>,
    #[serde(rename = "replicaSpec")]
    #[schemars(skip)]
    written_by_the_old_operator: IgnoredAny,
    #[schemars(skip)]
    index_succeed: IgnoredAny,
}

/// How the trainers share their work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Local,
    Nccl,
    ParameterServers,
}

impl TrainingJobSpec {
    pub fn has_framework(&self) -> bool {
        !(self.frame_work.name.is_empty() && self.frame_work.kind.is_empty())
    }

    pub fn layout(&self) -> Result<Layout, String> {
        match self.frame_work.kind.as_str() {
            "local" => Ok(Layout::Local),
            "nccl2" => Ok(Layout::Nccl),
            "multi" => Ok(Layout::ParameterServers),
            other if self.has_framework() => {
                Err(format!("spec.frame_work.type: {other:?} is not local, nccl2 or multi"))
            }
            _ if self.local_job => Ok(Layout::Local),
            _ if self.is_nccl => Ok(Layout::Nccl),
            _ => Ok(Layout::ParameterServers),
        }
    }
}

/// The old CRD had no schema. This one only explains, and refuses nothing that the old one took.
pub fn crd() -> Value {
    let mut schema = json!({
        "type": "object",
        "description": "A job of the Paddle operator, served by Bellows.",
        "properties": {
            "spec": structural::<TrainingJobSpec>(),
            "status": {"type": "object", "description": "The phase, its reason, scale records and replica statuses; and under bellows, what an ElasticJob's status has."},
        },
    });
    for_each_schema(&mut schema, &|schema| {
        let is_object = schema.get("type").is_some_and(|kind| kind == "object");
        schema.retain(|key, _| key == "description" || (is_object && (key == "type" || key == "properties")));
        schema.insert(OPEN.into(), true.into());
    });
    let columns = [
        column("Phase", "string", ".status.phase", 0),
        column("Running", "integer", ".status.bellows.trainers.running", 0),
        column("Desired", "integer", ".status.bellows.trainers.desired", 0),
        column("Restarts", "integer", ".status.bellows.restarts", 0),
        column("Reason", "string", ".status.bellows.reason", 0),
        column("Age", "date", ".metadata.creationTimestamp", 0),
        column("Message", "string", ".status.reason", 1),
    ];
    // Stored as the old operator stored them, so that it could take over again.
    definition(&KIND, &["v1alpha1", "v1"], &columns, &schema)
}
