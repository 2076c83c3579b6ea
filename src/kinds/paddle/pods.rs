//! The pod templates of a TrainingJob's three roles. Its images rely on these labels, ports and variables.

use std::{collections::BTreeMap, ops::Range};

use k8s_openapi::{
    api::core::v1::{Probe, ResourceRequirements},
    apimachinery::pkg::api::resource::Quantity,
};
use serde_json::{Value, json};

use super::spec::{Layout, RoleSpec, TrainingJobSpec};
use crate::{
    api::{self, ETCD_PORT},
    model::{CPU, TRAINER, parse_quantity},
};

pub const MASTER: &str = "master";
pub const PSERVER: &str = "pserver";
/// Each role with the label by which the job's pods find it.
pub const ROLE_LABELS: [(&str, &str); 3] =
    [(TRAINER, "paddle-job"), (PSERVER, "paddle-job-pserver"), (MASTER, "paddle-job-master")];

const GPU: &str = "nvidia.com/gpu";
const OLD_GPU: &str = "alpha.kubernetes.io/nvidia-gpu";

#[derive(Clone, Default)]
pub struct Options {
    pub etcd_image: String,
    /// The old operator's mode for public images.
    pub outter: bool,
    pub api_server_ip: Option<String>,
}

impl Options {
    pub fn new(daemon: &api::Options, outter: bool) -> Self {
        Self { etcd_image: daemon.etcd_image.clone(), outter, api_server_ip: daemon.api_server_ip.clone() }
    }
}

pub struct Pods<'a> {
    pub name: &'a str,
    pub spec: &'a TrainingJobSpec,
    pub options: &'a Options,
    pub layout: Layout,
    /// What the pods are told of the number of trainers.
    pub trainers: String,
}

impl Pods<'_> {
    pub fn master(&self) -> Value {
        let role = &self.spec.master;
        let mut container = self.container(MASTER, role);
        container["command"] = json!(["paddle_k8s", "start_master"]);
        container["ports"] =
            json!([{"name": "master-port", "containerPort": 8080}, {"name": "etcd-port", "containerPort": ETCD_PORT}]);
        container["env"] = env(role.envs.iter().map(|(name, value)| plain(name, value)));
        if is_empty(&container["resources"]["requests"]) && is_empty(&container["resources"]["limits"]) {
            container["resources"] =
                json!({"requests": {"cpu": "1", "memory": "500Mi"}, "limits": {"cpu": "2", "memory": "1Gi"}});
        }
        let clients = |host: &str| format!("http://{host}:{ETCD_PORT},http://{host}:4001");
        let etcd = json!({
            "name": "etcd",
            "image": self.options.etcd_image,
            "env": env(self.shared_variables()),
            "command": [
                "etcd",
                "--name=etcd0",
                format!("--advertise-client-urls={}", clients("$(POD_IP)")),
                format!("--listen-client-urls={}", clients("0.0.0.0")),
                "--initial-advertise-peer-urls=http://$(POD_IP):2380",
                "--listen-peer-urls=http://0.0.0.0:2380",
                "--initial-cluster=etcd0=http://$(POD_IP):2380",
            ],
        });
        self.template(MASTER, role, json!([without_empty(container), etcd]))
    }

    pub fn pserver(&self) -> Value {
        let container = self.worker(PSERVER, &self.spec.pserver, self.job_ports());
        self.template(PSERVER, &self.spec.pserver, json!([container]))
    }

    pub fn trainer(&self) -> Value {
        let ports = match (self.layout, self.spec.has_framework()) {
            (Layout::Nccl, false) => self.job_ports(),
            _ if self.trainers_listen() => self.trainer_ports(),
            _ => 0..0,
        };
        let mut template =
            self.template(TRAINER, &self.spec.trainer, json!([self.worker(TRAINER, &self.spec.trainer, ports)]));
        template["metadata"]["annotations"]["priority"] = json!(self.spec.annotations.priority);
        template
    }

    pub fn job_ports(&self) -> Range<u32> {
        let (first, dense, sparse) = self.port_settings();
        first..first + dense + sparse
    }

    pub fn trainer_ports(&self) -> Range<u32> {
        let first = u32::from(self.spec.trainer_port);
        first..first + u32::from(self.spec.trainer_ports_num)
    }

    fn port_settings(&self) -> (u32, u32, u32) {
        let or = |written: u16, default: u32| if written == 0 { default } else { written.into() };
        (or(self.spec.port, 7164), or(self.spec.ports_num, 1), or(self.spec.ports_num_for_sparse, 1))
    }

    fn trainers_listen(&self) -> bool {
        self.layout == Layout::Nccl
            || (self.layout == Layout::ParameterServers && self.spec.frame_work.name == "tensorflow")
    }

    fn template(&self, name: &str, role: &RoleSpec, containers: Value) -> Value {
        let spec = self.spec;
        let mut labels = json!({"priority": spec.annotations.priority});
        for (_, label) in ROLE_LABELS.iter().filter(|(role, _)| *role == name) {
            labels[label] = self.name.into();
        }
        let schedulers = [&spec.annotations.scheduler, &spec.scheduler_name];
        let secrets = if role.image_pull_secrets.is_empty() { &spec.trainer } else { role };
        let on_host = spec.host_network && (name != TRAINER || self.options.outter || self.trainers_listen());
        json!({
            "metadata": {"labels": labels, "annotations": {"scheduling.k8s.io/group-name": spec.pod_group_name}},
            "spec": without_empty(json!({
                "containers": containers,
                "volumes": spec.volumes,
                "schedulerName": schedulers.into_iter().skip((name == MASTER).into()).find(|name| !name.is_empty()),
                "hostNetwork": on_host.then_some(true),
                "imagePullSecrets": secrets.image_pull_secrets,
                "tolerations": role.tolerations,
                "nodeSelector": role.node_selector,
                "terminationGracePeriodSeconds": Some(role.grace_period_seconds).filter(|seconds| *seconds > 0),
            })),
        })
    }

    fn container(&self, name: &str, role: &RoleSpec) -> Value {
        let image = match (self.spec.image.as_str(), self.options.outter) {
            ("", false) => "paddlepaddle/paddlecloud-job",
            ("", true) => "paddlepaddle/paddlecloud-job:0.11.0",
            (image, _) => image,
        };
        let probe = |probe: &Probe| {
            let has_handler =
                probe.exec.is_some() || probe.http_get.is_some() || probe.tcp_socket.is_some() || probe.grpc.is_some();
            has_handler.then(|| probe.clone())
        };
        without_empty(json!({
            "name": name,
            "image": image,
            "imagePullPolicy": "Always",
            "resources": without_empty(json!(resources(&role.resources))),
            "volumeMounts": (name != PSERVER).then_some(&self.spec.volume_mounts),
            "livenessProbe": probe(&role.liveness_probe),
            "readinessProbe": probe(&role.readiness_probe),
            "lifecycle": (!role.pre_stop_cmd.is_empty()).then(|| json!({"preStop": {"exec": {"command": role.pre_stop_cmd}}})),
        }))
    }

    /// A trainer or a parameter server.
    fn worker(&self, name: &str, role: &RoleSpec, ports: Range<u32>) -> Value {
        let mut container = self.container(name, role);
        container["ports"] =
            ports.map(|port| json!({"name": format!("jobport-{port}"), "containerPort": port})).collect();
        let api_server = self.options.api_server_ip.iter().filter(|_| !self.options.outter && !self.spec.matrix);
        container["env"] = env((self.shared_variables().into_iter())
            .chain(role.envs.iter().map(|(name, value)| plain(name, value)))
            .chain(api_server.map(|ip| plain("KUBERNETES_SERVICE_HOST", ip))));
        let start = format!("start_{}{name}", if self.spec.fault_tolerant { "new_" } else { "" });
        match (command(&role.entrypoint), self.options.outter) {
            (Some(command), true) => container["command"] = command.into(),
            (None, true) => container["command"] = json!(["paddle_k8s", start]),
            // As arguments, so that an image whose own entry point starts the job goes on doing so.
            (Some(command), false) => container["args"] = command.into(),
            (None, false) => {}
        }
        without_empty(container)
    }

    fn shared_variables(&self) -> Vec<Value> {
        let (spec, (port, dense, sparse)) = (self.spec, self.port_settings());
        let ResourceRequirements { requests, limits, .. } = resources(&spec.trainer.resources);
        let amount = |name: &str| {
            let written = [&requests, &limits].into_iter().find_map(|amounts| amounts.as_ref()?.get(name));
            written.and_then(|amount| parse_quantity(name, &amount.0)).unwrap_or(0).unsigned_abs()
        };
        let threads = if amount(GPU) > 0 { amount(GPU) } else { amount(CPU).div_ceil(1000) };
        let passes = [spec.passes, spec.trainer.passes].into_iter().find(|passes| *passes > 0).unwrap_or(1);
        let field = |name: &str, path: &str| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
        vec![
            plain("PADDLE_JOB_NAME", self.name),
            plain("TRAINERS", &self.trainers),
            plain("PSERVERS", spec.pserver.min_instance),
            plain("ENTRY", &spec.trainer.entrypoint),
            plain("TOPOLOGY", &spec.trainer.entrypoint),
            plain("TRAINER_PACKAGE", &spec.trainer.workspace),
            plain("PADDLE_INIT_PORT", port),
            plain("PADDLE_INIT_TRAINER_COUNT", threads),
            plain("PADDLE_INIT_PORTS_NUM", dense),
            plain("PADDLE_INIT_PORTS_NUM_FOR_SPARSE", sparse),
            plain("PADDLE_INIT_NUM_GRADIENT_SERVERS", &self.trainers),
            plain("PADDLE_INIT_NUM_PASSES", passes),
            plain("PADDLE_INIT_USE_GPU", u8::from(amount(GPU) > 0)),
            plain("LD_LIBRARY_PATH", "/usr/local/cuda/lib64"),
            field("NAMESPACE", "metadata.namespace"),
            field("POD_IP", "status.podIP"),
            field("POD_NAME", "metadata.name"),
        ]
    }
}

fn plain(name: &str, value: impl ToString) -> Value {
    json!({"name": name, "value": value.to_string()})
}

/// Of two variables of one name, the later stands.
fn env(variables: impl IntoIterator<Item = Value>) -> Value {
    let variables: Vec<Value> = variables.into_iter().collect();
    let name = |variable: &Value| variable["name"].as_str().unwrap_or_default().to_owned();
    let last: BTreeMap<String, usize> =
        variables.iter().enumerate().map(|(at, variable)| (name(variable), at)).collect();
    let standing = variables.into_iter().enumerate().filter(|(at, variable)| last.get(&name(variable)) == Some(at));
    standing.map(|(_, variable)| variable).collect()
}

/// The words of a plain command. Anything more than words and quotes needs a shell.
fn command(entrypoint: &str) -> Option<Vec<String>> {
    let entrypoint = Some(entrypoint.trim()).filter(|entrypoint| !entrypoint.is_empty())?;
    // The kubelet expands $(NAME) itself.
    let is_plain = !entrypoint.replace("$(", "").contains(['|', '&', ';', '<', '>', '$', '`', '*', '~', '#', '\n']);
    let is_program = |word: &String| word != "cd" && !word.contains('=');
    let words = shlex::split(entrypoint).filter(|words| is_plain && words.first().is_some_and(is_program));
    Some(words.unwrap_or_else(|| vec!["sh".into(), "-c".into(), entrypoint.into()]))
}

/// With the GPU under today's name, and with the limit that Kubernetes demands of a device.
fn resources(written: &ResourceRequirements) -> ResourceRequirements {
    let rename = |amounts: &Option<BTreeMap<String, Quantity>>| {
        let mut amounts = amounts.clone().unwrap_or_default();
        if let Some(gpus) = amounts.remove(OLD_GPU) {
            amounts.entry(GPU.into()).or_insert(gpus);
        }
        amounts
    };
    let (requests, mut limits) = (rename(&written.requests), rename(&written.limits));
    if let Some(gpus) = requests.get(GPU) {
        limits.entry(GPU.into()).or_insert(gpus.clone());
    }
    ResourceRequirements { requests: Some(requests), limits: Some(limits), claims: None }
}

fn is_empty(value: &Value) -> bool {
    value.is_null()
        || value.as_array().is_some_and(Vec::is_empty)
        || value.as_object().is_some_and(|map| map.is_empty())
}

fn without_empty(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !is_empty(value)));
    object
}
