//! The ElasticJob's spec as users write it. Field comments here appear in `kubectl explain`.

use std::sync::LazyLock;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::{Value, json};

pub use crate::lifecycle::runtime::MAX_LISTED_PEERS;
use crate::{
    lifecycle::runtime::{self, Runtime},
    model::{AccessMode, ExitAction, Folder, GlobalBatch, Keep, MAX_REPLICAS, RuntimeId, Success, WorkPerStep},
};

pub const MAX_ROLES: usize = 8;
/// As JSON. Every pod is a copy of it, and a job with the most roles must leave space in etcd for its status.
pub const MAX_TEMPLATE_KIB: usize = 64;
pub const MAX_GPU_TYPES: usize = 16;
pub const MAX_METRICS: usize = 16;
pub const MAX_EXIT_RULES: usize = 20;
/// The name goes into a label.
pub const MAX_NAME_LENGTH: usize = 63;
pub const MAX_ROLE_NAME_LENGTH: usize = 20;
pub const MAX_ARTIFACTS: usize = 16;
pub const MAX_CODE_PARTS: usize = 16;
pub const MAX_DEPENDENCIES: usize = 100;
const NAME: &str = r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$";
const LABEL: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";

/// What to train, and with how few and how many trainers.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = spec_rules()))]
pub struct ElasticJobSpec {
    #[serde(default, deserialize_with = "read_runtime")]
    #[schemars(schema_with = "runtimes")]
    pub runtime: RuntimeId,
    /// The pods that train. Bellows chooses how many there are.
    pub trainers: Trainers,
    /// Supporting pods in fixed numbers, such as parameter servers. They start with the trainers, keep running
    /// through resizes, and stop when the job ends.
    #[serde(default)]
    #[schemars(length(max = MAX_ROLES), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub roles: Vec<Role>,
    /// The host and port of an etcd for the Paddle runtime, such as etcd.infra:2379. By default the job gets its own.
    #[schemars(length(max = 260), regex(pattern = r"^[A-Za-z0-9][-.A-Za-z0-9]*:[0-9]{1,5}$"))]
    pub etcd_endpoint: Option<String>,
    /// Who must exit with 0 for the job to succeed. AllTrainers: all of them. AllPods: the roles' pods too.
    /// AnyTrainer: the first to do so. Leader: the leader role's pod, or else trainer 0.
    #[serde(default)]
    #[schemars(extend("default" = "AllTrainers"))]
    pub succeeds_when: Success,
    /// Restarts that the job gets for its own failures; the next failure ends it. Resizes, evictions and lost nodes
    /// do not count. Defaults to the daemon's --restart-limit.
    #[schemars(range(max = 1_000_000))]
    pub restart_limit: Option<u32>,
    /// Delete the job's finished pods when it ends, except the one that failed it. Defaults to the daemon's
    /// --autoclean.
    pub autoclean: Option<bool>,
    /// The least time from one resize to the next optional one, such as 90s or 1h30m. Shrinking to free capacity
    /// for others does not wait for it. Defaults to the daemon's --scale-cooldown.
    #[schemars(length(max = 32), extend("x-kubernetes-validations" = [time_rule()]))]
    pub scale_cooldown: Option<String>,
    /// How to read progress from the training log. tqdm, Hugging Face Trainer, Lightning, Keras and lines such as
    /// `step 120/5000` are read without this.
    pub progress: Option<ProgressSettings>,
    /// Gives the job a volume at /job, with the folders MODEL_DIR, DATA_DIR, CHECKPOINT_DIR, RESULT_DIR and LOG_DIR. It is chosen
    /// once: your own claim, else one of the static pool, else a new claim, else scratch. A job with inputs or outputs has one anyway.
    pub storage: Option<StorageSpec>,
    /// A snapshot of a folder, which is unpacked into /workdir and becomes the working directory of the job's pods.
    /// `bellows submit --code` makes it.
    pub code: Option<CodeSpec>,
    /// The names of ElasticJobs in this namespace that must succeed before this one starts. It fails if one of them does not.
    #[serde(default)]
    #[schemars(length(max = MAX_DEPENDENCIES), inner(length(max = 63), regex(pattern = NAME)))]
    pub after: Vec<String>,
    /// What is fetched onto the job's volume before it trains.
    #[serde(default)]
    #[schemars(length(max = MAX_ARTIFACTS))]
    pub inputs: Vec<ArtifactSpec>,
    /// What is stored from the job's volume after it has succeeded, failed or halted.
    #[serde(default)]
    #[schemars(length(max = MAX_ARTIFACTS))]
    pub outputs: Vec<ArtifactSpec>,
    /// Let the job's pods reach only each other and DNS, by a NetworkPolicy. Inputs and outputs still work.
    #[serde(default)]
    pub isolated: bool,
    /// Set this to false to run the trainers' command without Bellows's supervisor, which restarts it inside its pod and
    /// joins any usual launcher to the group. Every resize then replaces all pods.
    pub supervisor: Option<bool>,
    /// Gives the trainers the names, variables and labels of FfDL's learners. `bellows convert` sets it.
    pub ffdl: Option<Learners>,
    /// Gives the pods the names, labels and variables of the kind of job that this one was converted from. `bellows convert` sets it.
    pub converted_from: Option<ConvertedFrom>,
    /// Stop for good: store the outputs as they are, and end as Halted.
    #[serde(default)]
    pub halt: bool,
    /// Stop all pods and give up the job's capacity until this is false again. It costs no restart.
    #[serde(default)]
    pub suspend: bool,
    /// Fail the job this many seconds after it was submitted or last resumed, waiting included.
    #[schemars(range(min = 1))]
    pub deadline_seconds: Option<u64>,
    /// Delete the job, with its pods, this many seconds after it ended, unless its outputs could not be stored.
    pub ttl_seconds_after_finished: Option<u64>,
}

fn spec_rules() -> Vec<Value> {
    // The runtimes that pass the test, as a list in CEL and in words.
    let those = |test: &dyn Fn(&dyn Runtime) -> bool| {
        let names: Vec<_> =
            runtime::ALL.iter().filter(|runtime| test(**runtime)).map(|runtime| runtime.name()).collect();
        (format!("self.runtime in ['{}']", names.join("', '")), names.join(" or "))
    };
    let rule = |rule: String, message: String| json!({"rule": rule, "message": message});
    let (lists_peers, listing) = those(&|runtime| runtime.lists_peers());
    let ((is_no_group, no_groups), (uses_etcd, etcd_users)) = (those(&|r| !r.is_group()), those(&|r| r.uses_etcd()));
    vec![
        rule(
            format!(
                "!({lists_peers}) || (has(self.trainers.max) ? self.trainers.max : self.trainers.min) <= {MAX_LISTED_PEERS}"
            ),
            format!("a {listing} job can have at most {MAX_LISTED_PEERS} trainers"),
        ),
        rule(
            format!("!({is_no_group}) || !has(self.trainers.globalBatch)"),
            format!("globalBatch needs trainers that work as a group, so not the {no_groups} runtime"),
        ),
        rule(
            format!("{uses_etcd} || !has(self.etcdEndpoint)"),
            format!("etcdEndpoint is only for the {etcd_users} runtime"),
        ),
        json!({"rule": "has(self.ffdl) == has(oldSelf.ffdl) && (!has(self.ffdl) || self.ffdl == oldSelf.ffdl)", "message": "ffdl cannot be changed"}),
    ]
}

fn runtimes(_: &mut SchemaGenerator) -> Schema {
    let each: Vec<_> =
        runtime::ALL.iter().map(|runtime| format!("{}: {}.", runtime.name(), runtime.description())).collect();
    let description = format!(
        "How the trainers find each other. Unless it says otherwise, they are one group, which restarts at each resize. {}",
        each.join(" ")
    );
    json_schema!({"description": description, "type": "string", "enum": runtime::names()})
}

fn read_runtime<'de, D: Deserializer<'de>>(deserializer: D) -> Result<RuntimeId, D::Error> {
    static NAMES: LazyLock<Vec<&str>> = LazyLock::new(runtime::names);
    let name = String::deserialize(deserializer)?;
    runtime::named(&name).map(Runtime::id).ok_or_else(|| D::Error::unknown_variant(&name, &NAMES))
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.max) || self.min <= self.max", "message": "min must not be above max"},
    {
        "rule": "!has(self.counts) || self.counts.exists(n, n >= self.min && n <= (has(self.max) ? self.max : self.min))",
        "message": "counts must include a size from min to max",
    },
    {
        "rule": "!has(self.preferred) || (self.preferred >= self.min && self.preferred <= (has(self.max) ? self.max : self.min))",
        "message": "preferred must be from min to max",
    },
    {
        "rule": "!has(self.globalBatch) || self.globalBatch.perProcess == 0 || self.globalBatch.total % self.globalBatch.perProcess == 0",
        "message": "globalBatch.total must be a multiple of globalBatch.perProcess",
    },
]))]
pub struct Trainers {
    /// The fewest trainers that the job can run with. It gets no pods until this many fit.
    #[schemars(range(min = 1, max = MAX_REPLICAS))]
    pub min: u32,
    /// The most trainers that the job can use. Defaults to min, which makes a job of fixed size.
    #[schemars(range(min = 1, max = MAX_REPLICAS))]
    pub max: Option<u32>,
    /// The only sizes allowed, such as [2, 4, 8]. Sizes outside min and max are not used.
    #[schemars(length(min = 1, max = 256), inner(range(min = 1, max = MAX_REPLICAS)))]
    pub counts: Option<Vec<u32>>,
    /// The size that you would have picked yourself. It is a hint, used for jobs that report progress and by the speed policy.
    #[schemars(range(min = 1, max = MAX_REPLICAS))]
    pub preferred: Option<u32>,
    /// Keeps the batch the same at every size. Only sizes that divide it are used, and BELLOWS_ACCUMULATION_STEPS
    /// tells the trainers how many forward passes make one step.
    pub global_batch: Option<GlobalBatch>,
    /// The size of the memory-backed /dev/shm that each trainer gets, such as 8Gi. By default only the pod's memory
    /// limit bounds it. Ignored if the template mounts its own.
    #[serde(default)]
    #[schemars(schema_with = "quantity")]
    pub shared_memory: Option<Value>,
    /// The GPU types that the trainers may run on, such as [H100, A100-80GB]. A type matches if its name has each of
    /// those words. By default any type will do.
    #[schemars(length(min = 1, max = MAX_GPU_TYPES), inner(length(max = 63), regex(pattern = "[A-Za-z0-9]")))]
    pub gpu_types: Option<Vec<String>>,
    /// The least memory of each GPU, such as 40Gi. Nodes that do not tell theirs are not used.
    #[serde(default)]
    #[schemars(schema_with = "quantity")]
    pub min_gpu_memory: Option<Value>,
    /// What a failure of a trainer leads to, by its exit code. The first rule that matches applies. Without one the job is
    /// restarted, and that counts.
    #[serde(default)]
    #[schemars(length(max = MAX_EXIT_RULES))]
    pub on_exit: Vec<ExitRule>,
    /// An ordinary pod template. The first container trains, and its exit code is the trainer's result. Editing the
    /// template restarts the trainers, which costs no restart.
    #[schemars(schema_with = "pod_template")]
    pub template: Value,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self.name != 'trainer'", "message": "the role name trainer is taken by spec.trainers"},
    {"rule": "!self.leader || self.replicas == 1", "message": "a leader has 1 replica"},
]))]
pub struct Role {
    /// The role's name, used in its pods' names and labels. Every pod of the job finds the role's host names in
    /// BELLOWS_<NAME>_HOSTS.
    #[schemars(length(max = MAX_ROLE_NAME_LENGTH), regex(pattern = r"^[a-z]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// How many pods the role has.
    #[serde(default = "one")]
    #[schemars(range(max = MAX_LISTED_PEERS))]
    pub replicas: u32,
    /// Restart the role's pods whenever all trainers restart. Under TensorFlow, ps and evaluator always do.
    #[serde(default)]
    pub restart_with_trainers: bool,
    /// The role's one pod leads the trainers: it joins their group, under Gang and Paddle with rank 0, and they restart together. Under
    /// TensorFlow, chief or master always leads.
    #[serde(default)]
    pub leader: bool,
    /// What a failure of such a pod leads to, by its exit code. The first rule that matches applies. Without one the job is
    /// restarted, and that counts.
    #[serde(default)]
    #[schemars(length(max = MAX_EXIT_RULES))]
    pub on_exit: Vec<ExitRule>,
    /// An ordinary pod template. If its first container fails, that is a failure of the job.
    #[schemars(schema_with = "pod_template")]
    pub template: Value,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StorageSpec {
    /// The least size of a new claim, such as 100Gi. Defaults to the daemon's --default-storage-size.
    #[serde(default)]
    #[schemars(schema_with = "quantity")]
    pub size: Option<Value>,
    /// The class of a new claim. Defaults to the daemon's --storage-class.
    #[schemars(length(max = 253), regex(pattern = NAME))]
    pub class_name: Option<String>,
    /// That of a new claim. ReadWriteOnce, which block storage needs, is only for a job that keeps to one node.
    #[serde(default)]
    pub access_mode: AccessMode,
    /// The zone (topology.kubernetes.io/zone) that the job and its volume keep to.
    #[schemars(length(max = 63), regex(pattern = r"^[A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?$"))]
    pub zone: Option<String>,
    /// A claim of your own, such as one that an earlier job left. Bellows never deletes it.
    #[schemars(length(max = 253), regex(pattern = NAME))]
    pub claim_name: Option<String>,
    /// The job's folder on that claim. Defaults to the job's name.
    #[schemars(length(max = 253))]
    pub sub_path: Option<String>,
    /// Whether a new claim outlives the job. UntilStored: unless its Results were stored. Always. Never.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "oldSelf != 'Never' || self == 'Never'", "message": "Never has tied the claim to the job; to keep it, remove its ownerReferences"}]))]
    pub keep: Keep,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "has(self.url) != has(self.volume)", "message": "give either a url or a volume"}]))]
pub struct ArtifactSpec {
    /// Which folder of the job's volume: Code, Data, Checkpoints, Results or Logs. By default Data for an input, and Results for an output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folder: Option<Folder>,
    /// s3://BUCKET/PREFIX. For an input also s3://BUCKET/KEY, or https://HOST/FILE.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096))]
    pub url: Option<String>,
    /// The S3 server, such as https://minio.example.com. By default Amazon's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub endpoint: Option<String>,
    /// The bucket's region. Defaults to us-east-1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub region: Option<String>,
    /// A Secret with the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AUTHORIZATION for HTTP. It may also have
    /// AWS_SESSION_TOKEN and CA_BUNDLE.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = NAME))]
    pub secret_name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "volume")]
    pub volume: Option<Value>,
    /// A file or folder within the volume.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub path: Option<String>,
    /// The input is a zip, tar or tar.gz file, or a folder of them, and is unpacked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unpack: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "has(self.url) != has(self.configMaps)", "message": "give either configMaps or a url"}]))]
pub struct CodeSpec {
    /// ConfigMaps that hold the parts of a tar.gz file, under the keys code.tar.gz.001, code.tar.gz.002 and so on.
    #[schemars(length(min = 1, max = MAX_CODE_PARTS), inner(length(max = 253), regex(pattern = NAME)))]
    pub config_maps: Option<Vec<String>>,
    /// In their place: s3://BUCKET/KEY of a tar.gz file.
    #[schemars(length(max = 4096))]
    pub url: Option<String>,
    /// The S3 server, such as https://minio.example.com. By default Amazon's.
    #[schemars(length(max = 512))]
    pub endpoint: Option<String>,
    /// The bucket's region. Defaults to us-east-1.
    #[schemars(length(max = 63))]
    pub region: Option<String>,
    /// A Secret with the bucket's keys, as for an input.
    #[schemars(length(max = 253), regex(pattern = NAME))]
    pub secret_name: Option<String>,
}

fn volume(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "description": "In place of a url: a pod's volume without its name, such as {persistentVolumeClaim: {claimName: data}}.",
        "x-kubernetes-preserve-unknown-fields": true,
    })
}

/// Who a job is to FfDL's scripts and tools.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Learners {
    /// TRAINING_ID, the label training_id, and where the job's coordination keys are.
    #[schemars(length(max = 63), regex(pattern = r"^training-[-_A-Za-z0-9]*[A-Za-z0-9]$"))]
    pub training_id: String,
    /// The trainers are named learner-NAME-0 and so on, behind the Service learner-NAME.
    #[schemars(length(max = 36), regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// For the coordination key userid.
    #[serde(default)]
    #[schemars(length(max = 63))]
    pub user_id: String,
    /// For the coordination key framework.
    #[serde(default)]
    #[schemars(length(max = 63))]
    pub framework: String,
}

/// What a job was to the controller that it was written for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConvertedFrom {
    /// The kind and its group, such as PyTorchJob.kubeflow.org.
    #[schemars(length(max = 63))]
    pub kind: String,
    /// The old job's name. Defaults to this job's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = NAME))]
    pub name: Option<String>,
    /// The headless Service that the pods' host names end in, if the old job chose one. It is made unless it exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = LABEL))]
    pub subdomain: Option<String>,
    /// The pods' commands say who meets whom, so the runtime sets no variables.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub own_ranks: bool,
    /// Its replica types, tasks or replicated jobs. Those of one role share that role's pods out in this order.
    #[schemars(length(max = MAX_ROLES + 2))]
    pub replica_types: Vec<ReplicaType>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaType {
    /// Its name in the old job.
    #[schemars(length(max = 63), regex(pattern = LABEL))]
    pub name: String,
    /// The role that has its pods. By default they are trainers.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_ROLE_NAME_LENGTH))]
    pub role: Option<String>,
    /// How many pods it has. By default it has all that are left.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = MAX_REPLICAS))]
    pub replicas: Option<u32>,
    /// In a JobSet, how many pods each of its Jobs has. By default it is one Job.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_REPLICAS))]
    pub pods_per_job: Option<u32>,
    /// In a JobSet, how many Jobs come before its first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jobs_before: Option<u32>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProgressSettings {
    /// A regular expression for the line that shows progress, in place of the built-in ones. It needs the named group
    /// step, and may have total, epoch and epochs, as in `tokens (?P<step>\d+) of (?P<total>\d+)`.
    #[schemars(length(max = 1000))]
    pub pattern: Option<String>,
    /// A regular expression for the line that shows a checkpoint, in place of the built-in ones.
    #[schemars(length(max = 1000))]
    pub checkpoint_pattern: Option<String>,
    /// Fixed: a step does the same work at every size. PerTrainer: twice the trainers do twice the work in a step. By
    /// default it is PerTrainer if the log's counter gets shorter as the job grows, and for Independent trainers.
    pub work_per_step: Option<WorkPerStep>,
    /// Restart the job if no counter in its log moves for this long, such as 20m, start-up included. That counts as a failure.
    #[schemars(length(max = 32), extend("x-kubernetes-validations" = [time_rule()]))]
    pub stall_timeout: Option<String>,
    /// Numbers to pick out of the log, such as the loss. Their latest values appear in status.metrics. By default the loss is read.
    #[serde(default)]
    #[schemars(length(max = MAX_METRICS))]
    pub metrics: Vec<Metric>,
    /// Do not read the log at all.
    #[serde(default)]
    pub disabled: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct Metric {
    /// Its key in status.metrics.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// A regular expression with the named group value, as in `loss (?P<value>\S+)`. It may span lines. By default
    /// the metric is the number that follows its name.
    #[schemars(length(max = 1000))]
    pub pattern: Option<String>,
}

fn time_rule() -> Value {
    json!({"rule": "self.matches('^(0|([0-9]{1,6}(ms|s|m|h|d)){1,4})$')", "message": "write a time with its unit, such as 90s or 1h30m"})
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct ExitRule {
    /// The exit codes that the rule is for, such as 42 or "1-127,137". Without this it is for every failure.
    #[serde(default)]
    #[schemars(schema_with = "exit_codes")]
    pub codes: Option<Value>,
    /// Fail: end the job at once. Retry: restart it, within its restart limit. RetryFree: restart it without
    /// counting, up to ten times in a row.
    pub action: ExitAction,
}

fn exit_codes(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-int-or-string": true, "pattern": r"^[0-9]{1,3}(-[0-9]{1,3})?(, ?[0-9]{1,3}(-[0-9]{1,3})?){0,63}$"})
}

fn one() -> u32 {
    1
}

fn quantity(_: &mut SchemaGenerator) -> Schema {
    let rule = "type(self) == int ? self > 0 : self.matches('^[0-9]+([.][0-9]+)?([KMGTP]i|[kMGTP])?$')";
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "maxLength": 32,
        "x-kubernetes-validations": [{"rule": rule, "message": "write a size as Kubernetes does, such as 512Mi or 8Gi"}],
    })
}

/// Only the outline. A full pod schema is too large for client-side `kubectl apply` and would drop fields newer than
/// this program, so the rest is checked by a dry run.
fn pod_template(_: &mut SchemaGenerator) -> Schema {
    let open = |description: &str, required: &[&str], properties: Value| {
        json!({
            "type": "object",
            "description": description,
            "x-kubernetes-preserve-unknown-fields": true,
            "required": required,
            "properties": properties,
        })
    };
    let name = json!({"name": {"type": "string", "description": "The container's name."}});
    let containers = json!({"containers": {
        "type": "array",
        "description": "The pod's containers. The first one does the work.",
        "minItems": 1,
        "items": open("See `kubectl explain pod.spec.containers`.", &["name"], name),
    }});
    json_schema!({
        "type": "object",
        "required": ["spec"],
        "properties": {
            "metadata": {
                "type": "object",
                "description": "Labels and annotations for the pods.",
                "x-kubernetes-preserve-unknown-fields": true,
            },
            "spec": open("See `kubectl explain pod.spec`.", &["containers"], containers),
        },
    })
}
