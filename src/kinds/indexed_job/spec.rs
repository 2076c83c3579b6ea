//! The spec of a batch Job, which is also what a JobSet is made of.

use std::num::NonZeroU32;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::kinds::replicas::{Template, read};

/// The keys with an underscore are the controller's own, and appear in an exported Job.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobSpec {
    parallelism: Option<u16>,
    completions: Option<u16>,
    pub completion_mode: Option<CompletionMode>,
    pub template: Value,
    backoff_limit: Option<u32>,
    backoff_limit_per_index: Option<u32>,
    max_failed_indexes: Option<u32>,
    pod_failure_policy: PodFailurePolicy,
    success_policy: Option<SuccessPolicy>,
    pub active_deadline_seconds: Option<NonZeroU32>,
    pub ttl_seconds_after_finished: Option<u32>,
    pub suspend: bool,
    pub managed_by: Option<String>,
    #[serde(rename = "selector")]
    _selector: Value,
    #[serde(rename = "manualSelector")]
    _manual_selector: bool,
    #[serde(rename = "podReplacementPolicy")]
    _pod_replacement_policy: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub enum CompletionMode {
    Indexed,
    NonIndexed,
}

#[derive(Default, Deserialize)]
struct PodFailurePolicy {
    rules: Vec<FailureRule>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FailureRule {
    action: FailureAction,
    on_exit_codes: Option<ExitCodes>,
    #[serde(default)]
    on_pod_conditions: Vec<Value>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
enum FailureAction {
    FailJob,
    FailIndex,
    Ignore,
    Count,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExitCodes {
    container_name: Option<String>,
    operator: Operator,
    values: Vec<i32>,
}

#[derive(PartialEq, Deserialize)]
enum Operator {
    In,
    NotIn,
}

#[derive(Deserialize)]
struct SuccessPolicy {
    rules: Vec<SuccessRule>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SuccessRule {
    succeeded_indexes: Option<String>,
    succeeded_count: Option<u32>,
}

impl JobSpec {
    pub fn read(field: &str, spec: &Value, warnings: &mut Vec<String>) -> Result<Self, String> {
        let spec: Self = read(field, spec, warnings)?;
        if spec.template.is_null() {
            return Err(format!("{field}.template: missing"));
        } else if spec.max_failed_indexes.is_some() || spec.backoff_limit_per_index.is_some() {
            warnings.push(format!(
                "{field}.backoffLimitPerIndex: the indexes share one restart limit, and all stop when it is used up"
            ));
        }
        Ok(spec)
    }

    /// How many pods it has, all of which run at once.
    pub fn pods(&self, field: &str) -> Result<u32, String> {
        let parallelism = self.parallelism.unwrap_or(1);
        match self.completions.unwrap_or(parallelism) {
            completions if completions > parallelism => Err(format!(
                "{field}.parallelism: {parallelism} is below completions, which is {completions}, so this is a work queue; an ElasticJob runs all its indexes at once"
            )),
            completions => Ok(completions.into()),
        }
    }

    /// How many failures it outlives.
    pub fn retries(&self, pods: u32) -> u32 {
        self.backoff_limit.or(self.backoff_limit_per_index.map(|each| each.saturating_mul(pods))).unwrap_or(6)
    }

    /// Without the labels by which the Job controller finds its pods, or Kueue places them.
    pub fn pod_template(&self, field: &str, main: &str, warnings: &mut Vec<String>) -> Result<Template, String> {
        let mut template = Template::new(format!("{field}.template"), self.template.clone(), main, warnings)?;
        let mut remove = |path: &str, is_unwanted: fn(&str) -> bool| {
            let all = template.value.pointer_mut(path).and_then(Value::as_object_mut)?;
            let first = all.keys().find(|key| is_unwanted(key)).cloned();
            all.retain(|key, _| !is_unwanted(key));
            first
        };
        remove("/metadata/labels", |key| key.ends_with("controller-uid") || key.rsplit('/').next() == Some("job-name"));
        if let Some(key) = remove("/metadata/annotations", |key| key.starts_with("kueue.x-k8s.io/")) {
            warnings.push(format!(
                "{field}.template.metadata.annotations.{key}: left out; Bellows keeps a job's trainers close by itself"
            ));
        }
        Ok(template)
    }

    /// The ElasticJob's rules, or null. `failed_job` is the action where a rule fails the Job.
    pub fn on_exit(&self, field: &str, template: &Template, failed_job: &str, warnings: &mut Vec<String>) -> Value {
        let mut rules = Vec::new();
        for (at, rule) in self.pod_failure_policy.rules.iter().enumerate() {
            let action = match rule.action {
                FailureAction::FailJob | FailureAction::FailIndex => failed_job,
                FailureAction::Ignore => "RetryFree",
                FailureAction::Count => "Retry",
            };
            let is_main =
                |codes: &&ExitCodes| codes.container_name.as_ref().is_none_or(|name| template.main()["name"] == **name);
            let is_disruption = |condition: &Value| condition["type"] == "DisruptionTarget";
            let is_usual = rule.action == FailureAction::Ignore && rule.on_pod_conditions.iter().any(is_disruption);
            match rule.on_exit_codes.as_ref().filter(is_main).and_then(ExitCodes::ranges) {
                Some(codes) => rules.push(json!({"codes": codes, "action": action})),
                None if is_usual => {}
                None => warnings.push(format!(
                    "{field}.podFailurePolicy.rules[{at}]: left out; only the main container's exit code counts, and a disruption is always free"
                )),
            }
        }
        if rules.is_empty() { Value::Null } else { rules.into() }
    }

    pub fn succeeds_when(&self, field: &str) -> Result<Option<&'static str>, String> {
        let Some(policy) = &self.success_policy else { return Ok(None) };
        let rules: Vec<_> =
            policy.rules.iter().map(|rule| (rule.succeeded_indexes.as_deref(), rule.succeeded_count)).collect();
        match rules[..] {
            [(Some("0"), None | Some(1))] => Ok(Some("Leader")),
            [(None, Some(1))] => Ok(Some("AnyTrainer")),
            _ => Err(format!(
                "{field}.successPolicy: an ElasticJob can succeed only with index 0, with any one index or with all"
            )),
        }
    }
}

impl ExitCodes {
    /// As in "1-41,43-255". `None` if no code is meant.
    fn ranges(&self) -> Option<String> {
        let codes: Vec<i32> =
            (1..=255).filter(|code| self.values.contains(code) == (self.operator == Operator::In)).collect();
        let range = |run: &[i32]| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        };
        let ranges: Vec<String> = codes.chunk_by(|a, b| a + 1 == *b).map(range).collect();
        (!ranges.is_empty()).then(|| ranges.join(","))
    }
}
