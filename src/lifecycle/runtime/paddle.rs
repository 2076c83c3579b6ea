//! `paddle.distributed.launch`, meeting in an etcd.

use serde_json::{Value, json};

use super::{Attempt, Runtime, Variable, pod_ip, variable};
use crate::api::{ETCD_PORT, Options, tolerations_beside, users::ETCD_USER};
use crate::lifecycle::naming::host;
use crate::model::{Job, Role, Slot, Spec};

/// The role in which the trainers meet. It holds nothing that a restart needs.
pub const ETCD: &str = "etcd";
/// A launcher that tires of waiting for its peers exits 0. It waits ten times this, and Bellows notices a missing peer.
const TIMEOUT_SECONDS: u32 = 86_400;

pub struct Paddle;

impl Runtime for Paddle {
    fn name(&self) -> &'static str {
        "Paddle"
    }

    fn description(&self) -> &'static str {
        "the trainers get the variables of paddle.distributed.launch, and an etcd"
    }

    fn variables(&self, job: &Job, attempt: &Attempt) -> Vec<Variable> {
        let Some(rank) = attempt.rank else { return Vec::new() };
        let own = self.prerequisite(&job.spec).map(|etcd| format!("{}:{ETCD_PORT}", host(job, &etcd)));
        let endpoint = own.or(job.spec.etcd_endpoint.clone()).unwrap_or_default();
        vec![
            variable("PADDLE_MASTER", format!("etcd://{}", shielded(endpoint))),
            // An exact size, as for torchrun: survivors of a shrink exit anyway, so every size is a new group.
            variable("PADDLE_NNODES", attempt.size),
            variable("PADDLE_RANK", rank),
            // Keys are found by prefix, so attempt 1 must not be the start of attempt 10.
            variable("PADDLE_JOB_ID", format!("{}-{}", attempt.number, job.key.uid.as_str())),
            variable("PADDLE_NPROC_PER_NODE", job.spec.processes),
            // Its own retries would hide a crash from the restart limit.
            variable("PADDLE_ELASTIC_LEVEL", -1),
            variable("PADDLE_MAX_RESTART", 0),
            variable("PADDLE_ELASTIC_TIMEOUT", TIMEOUT_SECONDS),
            pod_ip("POD_IP"),
            // The launcher's etcd3 package does not load under current protobuf otherwise.
            variable("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", "python"),
        ]
    }

    fn uses_etcd(&self) -> bool {
        true
    }

    fn added_role(&self, spec: &Spec, options: &Options) -> Option<Role> {
        let lacks_etcd = spec.etcd_endpoint.is_none() && spec.role(ETCD).is_none();
        lacks_etcd.then(|| etcd_role(&spec.trainers.template, &options.etcd_image))
    }

    /// The launcher gives up at once without its etcd.
    fn prerequisite(&self, spec: &Spec) -> Option<Slot> {
        spec.etcd_endpoint.is_none().then(|| Slot { role: ETCD.into(), index: 0 })
    }

    fn mounts_volume(&self, role: &str) -> bool {
        role != ETCD
    }

    fn exits_0_without_peers(&self) -> bool {
        true
    }
}

/// Some launchers strip the letters of `etcd://` from the front of the host name too. DNS ignores case; they do not.
fn shielded(mut endpoint: String) -> String {
    if let Some(first) = endpoint.get_mut(..1).filter(|first| "etcd".contains(&**first)) {
        first.make_ascii_uppercase();
    }
    endpoint
}

/// It may go wherever the trainers may, and passes the restricted Pod Security level.
fn etcd_role(trainers: &Value, image: &str) -> Role {
    let (trainers, url) = (&trainers["spec"], format!("http://0.0.0.0:{ETCD_PORT}"));
    let tolerations = tolerations_beside(trainers);
    let container = json!({
        "name": ETCD,
        "image": image,
        "command": ["etcd", "--data-dir=/data/etcd", format!("--listen-client-urls={url}"), format!("--advertise-client-urls={url}")],
        "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}, "limits": {"cpu": "500m", "memory": "512Mi"}},
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    });
    let spec = json!({
        "containers": [container],
        "volumes": [{"name": "data", "emptyDir": {}}],
        "securityContext": {"runAsNonRoot": true, "runAsUser": ETCD_USER, "seccompProfile": {"type": "RuntimeDefault"}},
        "automountServiceAccountToken": false,
        // A Service named etcd would add variables that etcd reads as its flags.
        "enableServiceLinks": false,
        "tolerations": tolerations,
        "nodeSelector": trainers["nodeSelector"],
        "priorityClassName": trainers["priorityClassName"],
        "imagePullSecrets": trainers["imagePullSecrets"],
    });
    Role {
        name: ETCD.into(),
        field: "the job's etcd".into(),
        replicas: 1,
        template: json!({"spec": spec}),
        ..Role::default()
    }
}
