//! A Volcano Job's tasks, policies and volumes as an ElasticJob's spec.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Volcano, plugins::Plugins};
use crate::{
    kinds::{
        Settings,
        replicas::{MOST_RESTARTS, Replicas, Template, converted_from, read, set_given, set_priority_class, spec_of},
    },
    lifecycle::push,
};

const MAX_RETRY: u32 = 3;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    tasks: Vec<Task>,
    /// Read apart, since a null counts there.
    #[serde(rename = "plugins")]
    _plugins: Value,
    policies: Vec<Policy>,
    volumes: Vec<Volume>,
    min_available: Option<u32>,
    min_success: Option<u32>,
    max_retry: Option<u32>,
    queue: Option<String>,
    scheduler_name: Option<String>,
    priority_class_name: Option<String>,
    ttl_seconds_after_finished: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Task {
    name: Option<String>,
    replicas: u16,
    template: Value,
    policies: Vec<Policy>,
    depends_on: Option<Value>,
    min_available: Option<u16>,
    max_retry: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Policy {
    action: String,
    event: Option<String>,
    events: Vec<String>,
    exit_code: Option<u8>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    mount_path: String,
    volume_claim_name: Option<String>,
    volume_claim: Option<Value>,
}

impl Policy {
    fn is_for(&self, event: &str) -> bool {
        self.event.iter().chain(&self.events).any(|own| own == event || own == "*")
    }

    fn completes_job(&self) -> bool {
        self.action == "CompleteJob" && self.is_for("TaskCompleted")
    }

    /// The ElasticJob's rule, if this one is about a failure.
    fn exit_rule(&self) -> Option<Value> {
        let action = match self.action.as_str() {
            "AbortJob" | "TerminateJob" => "Fail",
            restart if restart.starts_with("Restart") => "Retry",
            _ => return None,
        };
        (self.exit_code.is_some() || self.is_for("PodFailed"))
            .then(|| json!({"codes": self.exit_code, "action": action}))
    }
}

pub fn volcano_job(
    name: &str,
    object: &Value,
    settings: &Settings,
    warnings: &mut Vec<String>,
) -> Result<Value, String> {
    let spec: Spec = read("spec", spec_of(object, warnings)?, warnings)?;
    warn_of_policies("spec", &spec.policies, warnings);
    let (mut tasks, mut deciding) = (Vec::new(), None);
    for (at, task) in spec.tasks.iter().enumerate() {
        let (field, name) = (format!("spec.tasks[{at}]"), task.name.clone().unwrap_or(format!("default{at}")));
        if task.replicas == 0 {
            warnings.push(format!("{field}: has 0 replicas, so it is left out"));
            continue;
        } else if task.policies.iter().any(Policy::completes_job) && deciding.is_none() {
            deciding = Some(name.clone());
        }
        tasks.push(spec.replicas(&name, field, task, warnings)?);
    }
    let ends_with_any_task = deciding.is_none() && spec.policies.iter().any(Policy::completes_job);
    // Parameter servers do not end.
    let may_end =
        Vec::from_iter(tasks.iter().map(Replicas::name).filter(|name| *name != "ps" && !name.contains("server")));
    if let ([only], true) = (&may_end[..], ends_with_any_task) {
        deciding = Some((*only).into());
    }
    let pods: u32 = tasks.iter().map(|task| task.count).sum();
    if pods == 0 {
        return Err("spec.tasks: there must be at least 1 pod".into());
    } else if spec.min_available.is_some_and(|least| least < pods) {
        warnings.push("spec.minAvailable: left out, so all pods start together; --min makes a job elastic".into());
    }
    let mut group = Plugins::new(&object["spec"]["plugins"])?.group(tasks, deciding.as_deref(), warnings)?;
    if ends_with_any_task && deciding.is_none() && !group.is_supervised {
        return Err("spec.policies: an ElasticJob cannot end with whichever task completes; move CompleteJob to the task that decides".into());
    }
    match spec.min_success {
        Some(1) if pods > 1 => group.succeeds_when = group.succeeds_when.or(Some("AnyTrainer")),
        Some(some) if some < pods => {
            return Err("spec.minSuccess: an ElasticJob can succeed only with 1 pod or with all".into());
        }
        _ => {}
    }
    if deciding.is_none() && !ends_with_any_task {
        group.wait_for_all();
    }
    spec.priority_class_name.iter().for_each(|class| set_priority_class(&mut group, class));
    if let Some(queue) = spec.queue.as_ref().filter(|queue| *queue != "default") {
        warnings.push(format!("spec.queue: {queue} is left out; Bellows shares a cluster among Teams"));
    }
    let mut policies = spec.policies.iter().chain(spec.tasks.iter().flat_map(|task| &task.policies));
    let restarts = policies.any(|policy| policy.exit_rule().is_some_and(|rule| rule["action"] == "Retry"));
    let of_tasks = spec.tasks.iter().filter_map(|task| task.max_retry).max();
    let limit = spec.max_retry.or(of_tasks).or(restarts.then_some(MAX_RETRY)).map(|limit| limit.min(MOST_RESTARTS));
    let mut elastic = group.into_spec(name, converted_from(&Volcano), settings, warnings);
    set_given(
        &mut elastic,
        [("restartLimit", json!(limit)), ("ttlSecondsAfterFinished", json!(spec.ttl_seconds_after_finished))],
    );
    Ok(elastic)
}

impl Spec {
    fn replicas(&self, name: &str, field: String, task: &Task, warnings: &mut Vec<String>) -> Result<Replicas, String> {
        let mut template = Template::new(format!("{field}.template"), task.template.clone(), "", warnings)?;
        let pod = &mut template.value["spec"];
        // Bellows starts the pods together, so they need no gang scheduler.
        let scheduler = pod
            .as_object_mut()
            .and_then(|pod| pod.remove("schedulerName"))
            .or(self.scheduler_name.clone().map(Value::from));
        scheduler.filter(|name| name != "volcano").into_iter().for_each(|name| pod["schedulerName"] = name);
        for (at, Volume { mount_path, volume_claim_name, volume_claim }) in self.volumes.iter().enumerate() {
            let claim = volume_claim_name.as_ref().filter(|_| volume_claim.is_none());
            let claim = claim
                .ok_or(format!("spec.volumes[{at}]: Bellows makes no claim from it; give volumeClaimName alone"))?;
            let name = format!("volcano-{at}");
            push(&mut pod["volumes"], json!({"name": name, "persistentVolumeClaim": {"claimName": claim}}));
            for container in pod["containers"].as_array_mut().into_iter().flatten() {
                push(&mut container["volumeMounts"], json!({"name": name, "mountPath": mount_path}));
            }
        }
        template.value["metadata"]["labels"]["volcano.sh/queue-name"] =
            self.queue.as_deref().unwrap_or("default").into();
        warn_of_policies(&field, &task.policies, warnings);
        if task.depends_on.is_some() {
            warnings.push(format!("{field}.dependsOn: left out, so all tasks start together"));
        } else if task.min_available.is_some_and(|least| least < task.replicas) {
            warnings
                .push(format!("{field}.minAvailable: left out, so all pods start together; --min makes a job elastic"));
        }
        let mut rules: Vec<Value> = task.policies.iter().chain(&self.policies).filter_map(Policy::exit_rule).collect();
        if task.template["spec"]["restartPolicy"] == "Never" && rules.iter().all(|rule| !rule["codes"].is_null()) {
            rules.push(json!({"action": "Fail"}));
        }
        let on_exit = if rules.is_empty() { Value::Null } else { rules.into() };
        Ok(Replicas::new(name, field, task.replicas.into(), on_exit, template))
    }
}

fn warn_of_policies(field: &str, policies: &[Policy], warnings: &mut Vec<String>) {
    for (at, policy) in policies.iter().enumerate() {
        // An eviction always leads to a restart.
        let is_usual = policy.action.starts_with("Restart") && policy.is_for("PodEvicted");
        if !(is_usual || policy.completes_job() || policy.exit_rule().is_some()) {
            warnings.push(format!(
                "{field}.policies[{at}]: left out; an ElasticJob has rules only for its pods' exit codes"
            ));
        }
    }
}
