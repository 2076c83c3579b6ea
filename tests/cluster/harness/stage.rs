//! One test's part of a cluster: a namespace, the nodes that its pods are confined to, and a daemon.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use super::*;

pub struct Stage {
    pub daemon: Option<Daemon>,
    pub cluster: Arc<Cluster>,
    pub namespace: String,
    flags: Vec<String>,
}

impl Stage {
    /// Hollow nodes of 8 GPUs each, on the shared control plane.
    pub fn new(nodes: usize, flags: &[&str]) -> Self {
        static STAGES: AtomicUsize = AtomicUsize::new(0);
        let (cluster, namespace) = (Cluster::shared(), format!("s{}", STAGES.fetch_add(1, Ordering::Relaxed)));
        let confinement = json!({"scheduler.alpha.kubernetes.io/node-selector": format!("stage={namespace}")});
        cluster.post("/api/v1/namespaces", &json!({"metadata": {"name": namespace, "annotations": confinement}}));
        Self::open(cluster, &namespace, nodes, &[&["--namespace", &namespace], flags].concat())
    }

    /// A whole cluster, started with these options of `scripts/cluster`.
    pub fn alone(options: &[&str], flags: &[&str]) -> Self {
        Self::open(Cluster::start(options), "default", 0, flags)
    }

    /// Like [`Stage::alone`], for a test that has something to do before the first daemon starts.
    pub fn without_daemon(options: &[&str]) -> Self {
        Self { daemon: None, cluster: Cluster::start(options), namespace: "default".into(), flags: Vec::new() }
    }

    fn open(cluster: Arc<Cluster>, namespace: &str, nodes: usize, flags: &[&str]) -> Self {
        let flags = flags.iter().map(|flag| (*flag).into()).collect();
        let mut stage = Self { daemon: None, cluster, namespace: namespace.into(), flags };
        (1..=nodes).for_each(|number| stage.add_node(number));
        stage.start_daemon();
        eventually("the service account", || stage.cluster.get(&stage.path("serviceaccounts/default")));
        stage
    }

    /// Kills the daemon if one runs, with no chance to tidy up, and starts another.
    ///
    /// Watches lag each other, so this is also how a test makes sure that the daemon has seen its set-up.
    pub fn start_daemon(&mut self) {
        self.daemon = None;
        let flags: Vec<&str> = self.flags.iter().map(String::as_str).collect();
        self.daemon.insert(Daemon::spawn(&self.cluster, &flags)).wait_for_line("ready");
    }

    pub fn add_flags(&mut self, flags: impl IntoIterator<Item = String>) {
        self.flags.extend(flags);
        self.start_daemon();
    }

    pub fn node(&self, number: usize) -> String {
        format!("{}-n{number}", self.namespace)
    }

    pub fn add_node(&self, number: usize) {
        self.cluster.post("/api/v1/nodes", &node(&self.node(number), &self.namespace, 8));
    }

    pub fn patch_node(&self, node: &str, patch: Value) {
        self.cluster.patch(&format!("/api/v1/nodes/{node}"), patch);
    }

    /// Its kubelet does nothing more, and nobody has noticed.
    pub fn freeze_node(&self, frozen: &str) {
        self.patch_node(frozen, json!({"metadata": {"annotations": {"hollow.bellows.dev/frozen": "true"}}}));
        // One watch tells the hollow kubelet of all nodes. Once it runs a pod on a newer one, it has heard of this too.
        let later = format!("{frozen}-later");
        self.cluster.post("/api/v1/nodes", &node(&later, &later, 0));
        let spec = pod_spec(0).with("nodeName", &*later).with("terminationGracePeriodSeconds", 0);
        let probe = self.pod_path(&self.add_pod(&later, spec));
        eventually("the kubelet to hear of it", || self.cluster.get(&probe).filter(is_running));
        self.cluster.delete(&probe);
        self.cluster.delete(&format!("/api/v1/nodes/{later}"));
    }

    /// Its kubelet does nothing more, and the control plane has noticed.
    pub fn lose_node(&self, node: &str) {
        let down = json!({"type": "Ready", "status": "Unknown", "lastTransitionTime": chrono::Utc::now()});
        self.patch_node(&format!("{node}/status"), json!({"status": {"conditions": [down]}}));
    }

    /// The path of a core object or list in the namespace.
    pub fn path(&self, rest: &str) -> String {
        format!("/api/v1/namespaces/{}/{rest}", self.namespace)
    }

    pub fn job_path(&self, job: &str) -> String {
        format!("/apis/bellows.dev/v1/namespaces/{}/elasticjobs/{job}", self.namespace)
    }

    pub fn pod_path(&self, pod: &Value) -> String {
        self.path(&format!("pods/{}", name(pod)))
    }

    pub fn try_submit(&self, job: &Value) -> Result<Value, String> {
        self.cluster.request("POST", self.job_path("").trim_end_matches('/'), job)
    }

    #[track_caller]
    pub fn submit(&self, job: Value) -> Value {
        self.try_submit(&job).unwrap()
    }

    /// Submits a job and waits until it runs at `size`.
    #[track_caller]
    pub fn start(&self, job: Value, size: usize) -> Vec<Value> {
        self.runs(name(&self.submit(job)), size)
    }

    pub fn edit(&self, job: &str, spec: Value) {
        self.cluster.patch(&self.job_path(job), json!({"spec": spec}));
    }

    pub fn add_pod(&self, name: &str, spec: Value) -> Value {
        self.cluster.post(&self.path("pods"), &json!({"metadata": {"name": name}, "spec": spec}))
    }

    pub fn add_quota(&self, hard: Value) {
        self.cluster.post(&self.path("resourcequotas"), &json!({"metadata": {"name": "team"}, "spec": {"hard": hard}}));
        let quota = || self.cluster.get(&self.path("resourcequotas/team"));
        eventually("the quota to be counted", || quota().filter(|quota| quota["status"]["used"].is_object()));
    }

    /// An admission policy for what is created in the namespace. It takes a moment to apply, and needs Kubernetes 1.30.
    pub fn add_policy(&self, resource: &str, expression: &str, message: &str) {
        let (path, metadata) = ("/apis/admissionregistration.k8s.io/v1", json!({"name": self.namespace}));
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource]});
        let here = json!({"matchLabels": {"kubernetes.io/metadata.name": self.namespace}});
        let policy = json!({
            "matchConstraints": {"resourceRules": [rule], "namespaceSelector": here},
            "validations": [{"expression": expression, "message": message, "reason": "Forbidden"}],
        });
        let binding = json!({"policyName": self.namespace, "validationActions": ["Deny"]});
        for (plural, spec) in [("validatingadmissionpolicies", policy), ("validatingadmissionpolicybindings", binding)]
        {
            self.cluster.post(&format!("{path}/{plural}"), &json!({"metadata": metadata, "spec": spec}));
        }
    }

    pub fn training_job_path(&self, job: &str) -> String {
        format!("/apis/paddlepaddle.org/v1alpha1/namespaces/{}/trainingjobs/{job}", self.namespace)
    }

    /// Plain `kubectl apply` of a file with this text.
    #[track_caller]
    pub fn apply(&self, manifest: impl ToString) {
        let file = self.cluster.path(&format!("{}.yaml", self.namespace));
        std::fs::write(&file, manifest.to_string()).unwrap();
        self.cluster.kubectl(&["apply", "-n", &self.namespace, "-f", file.to_str().unwrap()]).unwrap();
    }

    /// Of an ElasticJob, or the same part of a TrainingJob's.
    pub fn status(&self, job: &str) -> Value {
        match self.cluster.get(&self.job_path(job)) {
            Some(mut job) => job["status"].take(),
            None => self.cluster.get(&self.training_job_path(job)).unwrap()["status"]["bellows"].clone(),
        }
    }

    /// All of a job's pods, by role and index.
    pub fn pods(&self, job: &str) -> Vec<Value> {
        let mut pods = self.cluster.list(&self.path(&format!("pods?labelSelector=bellows.dev/job%3D{job}")));
        let label =
            |pod: &Value, name: &str| text(&pod["metadata"]["labels"][format!("bellows.dev/{name}")]).to_owned();
        pods.sort_by_key(|pod| (label(pod, "role") != "trainer", label(pod, "index").parse::<u32>().ok()));
        pods
    }

    pub fn pod_uids(&self, job: &str) -> BTreeSet<String> {
        self.pods(job).iter().map(uid).collect()
    }

    pub fn services(&self) -> Vec<Value> {
        self.cluster.list(&self.path("services?labelSelector=bellows.dev/job"))
    }

    #[track_caller]
    pub fn wait_for(&self, job: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{job}: {what}"), || Some(self.status(job)).filter(&holds))
    }

    #[track_caller]
    pub fn reaches(&self, job: &str, phase: &str) -> Value {
        self.wait_for(job, phase, |status| status["phase"] == phase)
    }

    #[track_caller]
    pub fn says(&self, job: &str, reason: &str) -> Value {
        self.wait_for(job, reason, |status| status["reason"] == reason)
    }

    /// Waits until the status and the pods agree that exactly `size` trainers run, and returns the pods.
    #[track_caller]
    pub fn runs(&self, job: &str, size: usize) -> Vec<Value> {
        eventually(&format!("{job} to run {size} trainers"), || {
            let status = self.status(job);
            if status["phase"] != "Running" || status["trainers"] != json!({"desired": size, "running": size}) {
                return None;
            }
            let pods = self.pods(job);
            let trainers = pods.iter().filter(|pod| pod["metadata"]["labels"]["bellows.dev/role"] == "trainer");
            (trainers.count() == size && pods.iter().all(is_running)).then_some(pods)
        })
    }

    /// Like [`Stage::runs`], once `old` has been replaced.
    #[track_caller]
    pub fn runs_without(&self, job: &str, size: usize, old: &Value) -> Vec<Value> {
        eventually("the pod to go", || (!self.pod_uids(job).contains(&uid(old))).then_some(()));
        self.runs(job, size)
    }

    #[track_caller]
    pub fn has_no_pods(&self, job: &str) {
        eventually(&format!("{job}'s pods to go"), || self.pods(job).is_empty().then_some(()));
    }

    pub fn set_pod_status(&self, pod: &Value, status: Value) {
        self.cluster.patch(&format!("{}/status", self.pod_path(pod)), json!({"status": status}));
    }

    /// Ends a hollow pod, with `message` as the end of its log.
    pub fn exit(&self, pod: &Value, code: i32, message: &str) {
        let phase = if code == 0 { "Succeeded" } else { "Failed" };
        self.set_pod_status(pod, json!({"phase": phase, "containerStatuses": [terminated(code, message)]}));
    }
}

/// A hollow node for the pods of one namespace.
pub fn node(name: &str, namespace: &str, gpus: u32) -> Value {
    let room = json!({"cpu": "64", "memory": "512Gi", "pods": "110", "nvidia.com/gpu": gpus.to_string()});
    json!({
        "metadata": {"name": name, "labels": {"stage": namespace, "kubernetes.io/hostname": name}},
        "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

pub fn terminated(code: i32, message: &str) -> Value {
    let reason = if code == 0 { "Completed" } else { "Error" };
    container(
        "main",
        json!({"terminated": {"exitCode": code, "reason": reason, "message": message, "finishedAt": chrono::Utc::now()}}),
    )
}

pub fn container(name: &str, state: Value) -> Value {
    json!({"name": name, "image": "x", "imageID": "", "ready": false, "restartCount": 0, "state": state})
}

impl Drop for Stage {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let listing =
                self.cluster.kubectl(&["get", "elasticjobs,trainingjobs,pods", "-o", "wide", "-n", &self.namespace]);
            eprintln!("--- the namespace\n{}", listing.unwrap_or_else(|error| error));
            if self.cluster.info["image"].is_string() {
                let logs = self.cluster.kubectl(&[
                    "logs",
                    "--prefix",
                    "--tail=30",
                    "--ignore-errors",
                    "-l",
                    "bellows.dev/job",
                ]);
                eprintln!("--- the pods' logs\n{}", logs.unwrap_or_else(|error| error));
            }
        }
    }
}
