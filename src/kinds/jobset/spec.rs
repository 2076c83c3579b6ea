//! A JobSet's spec as it is written.

use serde::Deserialize;
use serde_json::Value;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub replicated_jobs: Vec<ReplicatedJob>,
    pub network: Network,
    pub success_policy: SuccessPolicy,
    pub failure_policy: FailurePolicy,
    pub startup_policy: StartupPolicy,
    pub coordinator: Option<Coordinator>,
    pub volume_claim_policies: Vec<ClaimPolicy>,
    pub suspend: bool,
    pub managed_by: Option<String>,
    pub ttl_seconds_after_finished: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplicatedJob {
    pub name: String,
    pub group_name: Option<String>,
    pub replicas: Option<u16>,
    #[serde(default)]
    pub depends_on: Vec<Dependency>,
    pub template: JobTemplate,
}

#[derive(Deserialize)]
pub struct JobTemplate {
    /// It is the Job's, and does not reach the pods.
    #[serde(default, rename = "metadata")]
    _metadata: Value,
    pub spec: Value,
}

#[derive(Deserialize)]
pub struct Dependency {
    pub name: String,
    pub status: Awaited,
}

#[derive(PartialEq, Deserialize)]
pub enum Awaited {
    Ready,
    Complete,
}

/// Host names always resolve, whatever the keys with an underscore say.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Network {
    pub subdomain: Option<String>,
    #[serde(rename = "enableDNSHostnames")]
    _has_names: bool,
    #[serde(rename = "publishNotReadyAddresses")]
    _publishes_early: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SuccessPolicy {
    pub operator: Operator,
    pub target_replicated_jobs: Vec<String>,
}

#[derive(Default, PartialEq, Deserialize)]
pub enum Operator {
    #[default]
    All,
    Any,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FailurePolicy {
    pub max_restarts: u32,
    pub rules: Vec<FailureRule>,
    /// Bellows always stops one attempt before it starts the next.
    #[serde(rename = "restartStrategy")]
    _strategy: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FailureRule {
    #[serde(default, rename = "name")]
    _name: String,
    action: String,
    #[serde(default)]
    on_job_failure_reasons: Vec<String>,
    #[serde(default)]
    target_replicated_jobs: Vec<String>,
}

impl FailurePolicy {
    /// The ElasticJob's action where one of a replicated job's Jobs fails for this reason.
    pub fn action(&self, job: &str, reason: &str) -> &'static str {
        let has = |list: &[String], item: &str| list.is_empty() || list.iter().any(|each| each == item);
        let applies =
            |rule: &&FailureRule| has(&rule.target_replicated_jobs, job) && has(&rule.on_job_failure_reasons, reason);
        match self.rules.iter().find(applies).map(|rule| rule.action.as_str()) {
            Some(action) if action.ends_with("AndIgnoreMaxRestarts") => "RetryFree",
            Some("FailJobSet") => "Fail",
            _ if self.max_restarts == 0 => "Fail",
            _ => "Retry",
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StartupPolicy {
    pub startup_policy_order: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Coordinator {
    pub replicated_job: String,
    pub job_index: u32,
    pub pod_index: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimPolicy {
    pub templates: Vec<Value>,
    pub retention_policy: Retention,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Retention {
    pub when_deleted: String,
}
