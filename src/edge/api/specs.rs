use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The list, and who watches it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DatasetSpec {
    /// The list of samples: a path on the node, or s3://BUCKET/KEY. It may grow only at its end.
    pub url: String,
    /// txt: each line is a sample. csv: the same, after a header. Any other, such as dir, is not counted, and is only for federated jobs.
    pub format: String,
    /// The node whose agent watches the list.
    pub node_name: String,
    /// A Secret for the URL.
    pub credential_name: Option<String>,
}

/// Where the model is, and what it is.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct ModelSpec {
    /// A file or folder: a path on the node, s3://, http:// or https://.
    pub url: String,
    /// Such as pb, ckpt or pkl. A training's output stands in for this model only if it has the same format.
    pub format: String,
    /// The chips that it is for.
    #[serde(default)]
    pub device_soc_versions: Vec<String>,
    /// A Secret for the URL.
    #[serde(rename = "credentialName")]
    pub credential_name: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Reference {
    /// Its name, in the same namespace.
    pub name: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Samples {
    /// A Dataset in the same namespace.
    name: String,
    /// The share of new samples that is trained on. The rest is for evaluation.
    train_prob: f64,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Trigger {
    /// The least time between two checks. Defaults to 60.
    pub check_period_seconds: Option<i64>,
    /// It fires only between these times of the agent's day.
    pub timer: Option<Timer>,
    /// What must hold.
    pub condition: Comparison,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Timer {
    /// HH:MM. If it is after the end, the window spans midnight.
    pub start: String,
    /// HH:MM, up to 24:00. That minute is included.
    pub end: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Comparison {
    /// One of >, >=, <, <=, =, ==, != or gt, ge, lt, le, eq, ne.
    pub operator: String,
    /// What the metric is compared with.
    pub threshold: f64,
    /// For training, num_of_samples. For deploying, NAME or NAME_delta of an evaluation's metric, perhaps with an index such as [0].
    pub metric: String,
}

fn template(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "description": "An ordinary pod template.", "x-kubernetes-preserve-unknown-fields": true})
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
struct Task {
    #[schemars(schema_with = "template")]
    template: Value,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
struct Training {
    #[schemars(schema_with = "template")]
    template: Value,
    /// When a round starts.
    trigger: Trigger,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Evaluation {
    #[schemars(schema_with = "template")]
    template: Value,
    /// The Model that candidates are compared with. Defaults to the one that is served.
    initial_eval_model: Option<Reference>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Serving {
    #[schemars(schema_with = "template")]
    template: Value,
    /// The Model that is served. A promoted candidate overwrites its file.
    model: Served,
    /// Whether a candidate is promoted.
    trigger: Trigger,
    /// Handed to the inference worker.
    hard_example_mining: Mining,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Served {
    /// Its name, in the same namespace.
    name: String,
    /// Swap the model without restarting the inference worker.
    #[serde(default)]
    hot_update_enabled: bool,
    /// How often the worker looks for a new model then. Defaults to 60.
    #[schemars(range(min = 1))]
    poll_period_seconds: Option<i64>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Mining {
    /// The algorithm.
    pub name: String,
    /// Its settings.
    pub parameters: Option<Vec<Pair>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pair {
    /// Its name.
    key: String,
    /// Its value, as text.
    value: String,
}

/// What is trained on what, and when it is deployed.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IncrementalSpec {
    /// Where the samples come from.
    dataset: Samples,
    /// The Model that the first round starts from.
    initial_model: Reference,
    /// The training.
    train_spec: Training,
    /// The evaluation.
    eval_spec: Evaluation,
    /// The inference.
    deploy_spec: Serving,
    /// Where each round's lists and models go: a path on the node, or s3://BUCKET/PREFIX.
    output_dir: String,
    /// A Secret for outputDir.
    credential_name: Option<String>,
}

/// What is trained on what.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LifelongSpec {
    /// Where the samples come from.
    dataset: Samples,
    /// The training.
    train_spec: Training,
    /// The evaluation.
    eval_spec: Task,
    /// The inference, which starts after the first round.
    deploy_spec: Task,
    /// Where each round's lists and indexes go: a path on the node, or s3://BUCKET/PREFIX.
    output_dir: String,
    /// A Secret for outputDir.
    credential_name: Option<String>,
}

/// An incremental or lifelong job.
#[derive(Clone, Debug)]
pub struct Cycle {
    pub dataset: String,
    pub train_share: f64,
    pub train_trigger: Trigger,
    /// In the order of the stages.
    pub templates: [Value; 3],
    pub output_dir: String,
    pub credential_name: Option<String>,
    pub incremental: Option<Incremental>,
}

/// The names are of Models.
#[derive(Clone, Debug)]
pub struct Incremental {
    pub initial: String,
    pub baseline: String,
    pub served: String,
    /// The worker's polling period in seconds, under hot update.
    pub hot_update: Option<u64>,
    pub deploy_trigger: Trigger,
    pub mining: Mining,
}

impl Cycle {
    pub fn hot_update(&self) -> Option<u64> {
        self.incremental.as_ref()?.hot_update
    }

    pub fn models(&self) -> impl Iterator<Item = &str> {
        self.incremental.iter().flat_map(|models| [&*models.initial, &models.baseline, &models.served])
    }
}

impl From<LifelongSpec> for Cycle {
    fn from(spec: LifelongSpec) -> Self {
        Self {
            dataset: spec.dataset.name,
            train_share: spec.dataset.train_prob,
            train_trigger: spec.train_spec.trigger,
            templates: [spec.train_spec.template, spec.eval_spec.template, spec.deploy_spec.template],
            output_dir: spec.output_dir,
            credential_name: spec.credential_name,
            incremental: None,
        }
    }
}

impl From<IncrementalSpec> for Cycle {
    fn from(spec: IncrementalSpec) -> Self {
        let IncrementalSpec { dataset, initial_model, train_spec, eval_spec, deploy_spec, output_dir, credential_name } =
            spec;
        let Serving { template, model, trigger, hard_example_mining } = deploy_spec;
        let baseline = eval_spec.initial_eval_model.map(|model| model.name).filter(|name| !name.is_empty());
        let period = model.poll_period_seconds.filter(|seconds| *seconds > 0).map_or(60, i64::unsigned_abs);
        let incremental = Incremental {
            initial: initial_model.name,
            baseline: baseline.unwrap_or(model.name.clone()),
            served: model.name,
            hot_update: model.hot_update_enabled.then_some(period),
            deploy_trigger: trigger,
            mining: hard_example_mining,
        };
        let (eval_spec, deploy_spec) = (Task { template: eval_spec.template }, Task { template });
        let common = LifelongSpec { dataset, train_spec, eval_spec, deploy_spec, output_dir, credential_name };
        Self { incremental: Some(incremental), ..common.into() }
    }
}

/// Who trains, and who aggregates.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FederatedSpec {
    /// It runs the rounds, and merges the trainers' weights.
    pub aggregation_worker: Aggregator,
    /// One for each dataset.
    pub training_workers: Vec<Trainer>,
    /// A Model to start from. An empty name means none.
    pub pretrained_model: Option<Reference>,
    /// How weights are exchanged.
    #[serde(default)]
    pub transmitter: Transmitter,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Aggregator {
    /// The Model that is trained. Its status gets the metrics.
    pub model: Reference,
    #[schemars(schema_with = "template")]
    pub template: Value,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Trainer {
    /// The Dataset that it trains on.
    pub dataset: Reference,
    #[schemars(schema_with = "template")]
    pub template: Value,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct Transmitter {
    /// Over a WebSocket to the aggregator, which is the default.
    #[serde(rename = "ws")]
    _web_socket: Option<Empty>,
    /// Through a bucket. This wins over ws.
    pub s3: Option<Exchange>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
struct Empty {}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Exchange {
    /// s3://BUCKET/PREFIX.
    pub agg_data_path: String,
    /// A Secret for it.
    pub credential_name: Option<String>,
}
