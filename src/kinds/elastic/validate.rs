//! Turns an ElasticJob's spec into the model, or says which field is wrong.
//!
//! The schema refuses most of this at `kubectl apply`. It is checked again because a stored object may predate the
//! schema, and because the schema does not look inside pod templates.

use std::{collections::BTreeSet, ops::RangeInclusive, time::Duration};

use k8s_openapi::api::core::v1::{PodTemplateSpec, ResourceRequirements};
use serde_json::{Value, json};

use super::{
    spec::{
        self as elastic_job, ElasticJobSpec, MAX_LISTED_PEERS, MAX_NAME_LENGTH, MAX_ROLE_NAME_LENGTH, MAX_ROLES,
        MAX_TEMPLATE_KIB, ProgressSettings,
    },
    storage,
};
use crate::api::{Options, decode, text};
use crate::lifecycle::runtime;
use crate::model::{
    AcceptedGpus, Coupling, ExitRule, MAX_REPLICAS, MEMORY, ProgressSpec, Role, Sizes, Spec, Success, TRAINER,
    WorkPerStep, fingerprint, parse_quantity,
};
use crate::progress::Patterns;

/// As much of the spec as can be read, and the first thing wrong with it.
///
/// A job that an edit has made invalid can thus still be suspended, run out of time, or finish.
pub fn read_spec(name: &str, spec: &Value, options: &Options) -> (Spec, Option<String>) {
    let written: ElasticJobSpec = match decode("spec", spec) {
        Ok(written) => written,
        Err(problem) => return (Spec::default(), Some(problem)),
    };
    let mut spec = convert(&written);
    let problem = check(name, &written).and_then(|()| {
        check_coupling(&spec)?;
        spec.trainers.on_exit = exit_rules("spec.trainers", &written.trainers.on_exit)?;
        for (at, (role, written)) in spec.roles.iter_mut().zip(&written.roles).enumerate() {
            role.on_exit = exit_rules(&format!("spec.roles[{at}]"), &written.on_exit)?;
        }
        spec.scale_cooldown = duration("spec.scaleCooldown", &written.scale_cooldown)?;
        spec.progress = progress(&written)?;
        spec.code = storage::read_code(&written)?;
        spec.gpus = accepted_gpus(&written.trainers)?;
        spec.sizes = allowed_sizes(&written, &spec)?;
        spec.processes = processes_on_other_devices(&spec).unwrap_or(spec.processes);
        Ok(())
    });
    // Even beside another problem, so that an invalid edit does not cost the job its outputs.
    let problem = problem.and(storage::read(&written, spec.sizes.is_elastic()).map(|storage| spec.storage = storage));
    let problem = problem.and_then(|()| storage::check_folders(&spec));
    spec.roles.extend(runtime::of(spec.runtime).added_role(&spec, options));
    if problem.is_err() {
        // Or whoever can submit jobs could fill the daemon's memory.
        let templates = spec.roles.iter_mut().chain([&mut spec.trainers]).map(|role| &mut role.template);
        templates
            .filter(|template| size_in_kib(template) > MAX_TEMPLATE_KIB)
            .for_each(|template| drop(template.take()));
    }
    (spec, problem.err())
}

fn size_in_kib(template: &Value) -> usize {
    template.to_string().len().div_ceil(1024)
}

fn convert(written: &ElasticJobSpec) -> Spec {
    let trainers = &written.trainers;
    let shared_memory = trainers.shared_memory.as_ref().map(text);
    let role = |(at, role): (usize, &elastic_job::Role)| Role {
        name: role.name.as_str().into(),
        field: format!("spec.roles[{at}].template"),
        replicas: role.replicas.min(MAX_LISTED_PEERS),
        template: role.template.clone(),
        coupling: coupling(written, role),
        ..Role::default()
    };
    let roles: Vec<Role> = written.roles.iter().enumerate().map(role).collect();
    let outline = |role: &Role| match role.coupling {
        Coupling::Apart => json!([role.name, role.replicas, role.template]),
        coupled => json!([role.name, role.replicas, role.template, coupled == Coupling::Leads]),
    };
    // Only what is set goes in, so that a field added later leaves the revisions of running jobs as they are.
    let mut made_from = json!({
        "runtime": written.runtime,
        "template": trainers.template,
        "globalBatch": trainers.global_batch,
        "sharedMemory": shared_memory,
        "gpuTypes": trainers.gpu_types,
        "minGpuMemory": trainers.min_gpu_memory,
        "etcdEndpoint": written.etcd_endpoint,
        "storage": storage::outline(written),
        "code": written.code,
        "isolated": written.isolated.then_some(true),
        "ffdl": written.ffdl,
        "convertedFrom": written.converted_from,
        "supervisor": written.supervisor.filter(|is_on| !is_on),
        "roles": roles.iter().map(outline).collect::<Vec<_>>(),
    });
    made_from.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    made_from.sort_all_objects();
    Spec {
        runtime: written.runtime,
        sizes: Sizes::range(trainers.min, trainers.max.unwrap_or(trainers.min)),
        global_batch: trainers.global_batch,
        processes: processes(&trainers.template["spec"]["containers"][0]).unwrap_or(1),
        shared_memory,
        trainers: Role {
            name: TRAINER.into(),
            field: "spec.trainers.template".into(),
            template: trainers.template.clone(),
            ..Role::default()
        },
        roles,
        etcd_endpoint: written.etcd_endpoint.clone(),
        success: if written.runtime.has_launcher { Success::Leader } else { written.succeeds_when },
        preferred: trainers.preferred,
        revision: fingerprint(&made_from.to_string()),
        restart_limit: written.restart_limit,
        autoclean: written.autoclean,
        after: written.after.iter().take(elastic_job::MAX_DEPENDENCIES).cloned().collect(),
        suspend: written.suspend,
        halt: written.halt,
        isolated: written.isolated,
        supervisor: written.supervisor != Some(false),
        deadline: written.deadline_seconds.map(Duration::from_secs),
        time_to_live: written.ttl_seconds_after_finished.map(Duration::from_secs),
        ..Spec::default()
    }
}

fn coupling(written: &ElasticJobSpec, role: &elastic_job::Role) -> Coupling {
    let asked = if role.restart_with_trainers { Coupling::Follows } else { Coupling::Apart };
    if role.leader { Coupling::Leads } else { runtime::of(written.runtime).coupling(&role.name).unwrap_or(asked) }
}

fn check_coupling(spec: &Spec) -> Result<(), String> {
    let leaders = spec.roles.iter().filter(|role| role.coupling == Coupling::Leads);
    if leaders.clone().count() > 1 || leaders.clone().any(|role| role.replicas != 1) {
        return Err("spec.roles: only 1 role can lead, and it must have 1 replica".into());
    }
    if spec.success == Success::Leader && !spec.runtime.is_group && spec.leader().is_none() {
        let name = spec.runtime.name;
        return Err(format!("spec.succeedsWhen: an {name} job may lose trainer 0, so Leader needs a leader role"));
    }
    runtime::of(spec.runtime).check(spec)
}

fn exit_rules(field: &str, rules: &[elastic_job::ExitRule]) -> Result<Vec<ExitRule>, String> {
    let range = |text: &str| -> Option<RangeInclusive<i32>> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let (first, last): (u8, u8) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        (0 < first && first <= last).then_some(first.into()..=last.into())
    };
    let rule = |(at, rule): (usize, &elastic_job::ExitRule)| {
        let codes = rule.codes.as_ref().map(text).map(|codes| {
            let ranges: Option<Vec<_>> = codes.split(',').map(range).collect();
            ranges.ok_or(format!(
                "{field}.onExit[{at}].codes: {codes:?} is not a list of codes from 1 to 255, such as \"1-127,137\""
            ))
        });
        Ok(ExitRule { codes: codes.transpose()?, action: rule.action })
    };
    rules.iter().enumerate().map(rule).collect()
}

fn check(name: &str, written: &ElasticJobSpec) -> Result<(), String> {
    let require = |holds: bool, problem: String| if holds { Ok(()) } else { Err(problem) };
    let trainers = &written.trainers;
    let (min, max) = (trainers.min, trainers.max.unwrap_or(trainers.min));
    let most = if runtime::of(written.runtime).lists_peers() { MAX_LISTED_PEERS } else { MAX_REPLICAS };
    require(name.len() <= MAX_NAME_LENGTH, format!("metadata.name: longer than {MAX_NAME_LENGTH} characters"))?;
    require((1..=max).contains(&min), format!("spec.trainers.min: {min} is not from 1 to max, which is {max}"))?;
    let preferred = trainers.preferred.unwrap_or(min);
    require((min..=max).contains(&preferred), format!("spec.trainers.preferred: {preferred} is not from min to max"))?;
    require(max <= most, format!("spec.trainers.max: {max} is above the limit of {most}"))?;
    require(
        written.runtime.is_group || trainers.global_batch.is_none(),
        format!("spec.trainers.globalBatch: {} trainers share no batch", written.runtime.name),
    )?;
    check_template("spec.trainers.template", &trainers.template)?;
    let templates = written.roles.iter().map(|role| &role.template).chain([&trainers.template]);
    require(
        !written.isolated || templates.into_iter().all(|template| template["spec"]["hostNetwork"] != true),
        "spec.isolated: no NetworkPolicy applies to a pod on the host's network".into(),
    )?;
    require(written.roles.len() <= MAX_ROLES, format!("spec.roles: more than {MAX_ROLES} roles"))?;
    let mut names = BTreeSet::from([TRAINER]);
    for (at, role) in written.roles.iter().enumerate() {
        let usable = (1..=MAX_ROLE_NAME_LENGTH).contains(&role.name.len()) && names.insert(&role.name);
        require(
            usable,
            format!("spec.roles[{at}].name: empty, taken or longer than {MAX_ROLE_NAME_LENGTH} characters"),
        )?;
        require(role.replicas <= MAX_LISTED_PEERS, format!("spec.roles[{at}].replicas: above {MAX_LISTED_PEERS}"))?;
        check_template(&format!("spec.roles[{at}].template"), &role.template)?;
    }
    Ok(())
}

/// Names what in a pod template is too large, has the wrong type, or is no quantity.
pub fn check_template(field: &str, template: &Value) -> Result<(), String> {
    let size = size_in_kib(template);
    if size > MAX_TEMPLATE_KIB {
        return Err(format!("{field}: {size} KiB is above the limit of {MAX_TEMPLATE_KIB} KiB"));
    }
    let containers = decode::<PodTemplateSpec>(field, template)?.spec.unwrap_or_default().containers;
    if containers.is_empty() {
        return Err(format!("{field}.spec.containers: there must be at least 1"));
    }
    let mut resources = containers.into_iter().map(|container| container.resources.unwrap_or_default()).enumerate();
    resources.try_for_each(|(at, resources)| {
        check_quantities(&format!("{field}.spec.containers[{at}].resources"), &resources)
    })
}

pub fn check_quantities(field: &str, resources: &ResourceRequirements) -> Result<(), String> {
    for (kind, amounts) in [("requests", &resources.requests), ("limits", &resources.limits)] {
        if let Some((name, amount)) =
            amounts.iter().flatten().find(|(name, amount)| parse_quantity(name, &amount.0).is_none())
        {
            return Err(format!("{field}.{kind}.{name}: {:?} is not a quantity", amount.0));
        }
    }
    Ok(())
}

fn duration(field: &str, text: &Option<String>) -> Result<Option<Duration>, String> {
    text.as_deref().map(humantime::parse_duration).transpose().map_err(|error| format!("{field}: {error}"))
}

fn progress(written: &ElasticJobSpec) -> Result<ProgressSpec, String> {
    let defaults = ProgressSettings::default();
    let settings = written.progress.as_ref().unwrap_or(&defaults);
    let implied = match written.runtime.is_group {
        false => Some(WorkPerStep::PerTrainer),
        true => written.trainers.global_batch.map(|_| WorkPerStep::Fixed),
    };
    // Naming some metrics says nothing of whether the log counts steps.
    let only_names_metrics = settings.pattern.is_none()
        && settings.stall_timeout.is_none()
        && !settings.metrics.is_empty()
        && settings.metrics.iter().all(|metric| metric.pattern.is_none());
    let progress = ProgressSpec {
        disabled: settings.disabled,
        is_promised: written.progress.is_some() && !settings.disabled && !only_names_metrics,
        pattern: settings.pattern.clone(),
        checkpoint_pattern: settings.checkpoint_pattern.clone(),
        metrics: settings
            .metrics
            .iter()
            .take(elastic_job::MAX_METRICS)
            .map(|metric| (metric.name.clone(), metric.pattern.clone().unwrap_or_default()))
            .collect(),
        work_per_step: settings.work_per_step.or(implied),
        stall_timeout: duration("spec.progress.stallTimeout", &settings.stall_timeout)?
            .filter(|timeout| !timeout.is_zero()),
    };
    if progress.disabled && progress.stall_timeout.is_some() {
        return Err("spec.progress.stallTimeout: a stall cannot be seen in a log that is not read".into());
    }
    Patterns::new(&progress).map(|_| progress)
}

fn accepted_gpus(trainers: &elastic_job::Trainers) -> Result<AcceptedGpus, String> {
    let types = trainers.gpu_types.clone().unwrap_or_default();
    if types.len() > elastic_job::MAX_GPU_TYPES || types.iter().any(|name| name.len() > 63) {
        return Err(format!(
            "spec.trainers.gpuTypes: give at most {} names of up to 63 characters",
            elastic_job::MAX_GPU_TYPES
        ));
    }
    let bytes = |written: String| {
        // A bare 40 would be bytes, and so allow every GPU.
        let bytes = parse_quantity(MEMORY, &written).filter(|bytes| *bytes >= 1 << 20);
        bytes.ok_or(format!("spec.trainers.minGpuMemory: {written:?} is not a size such as 40Gi"))
    };
    let least_memory = trainers.min_gpu_memory.as_ref().map(text).map(bytes).transpose()?;
    Ok(AcceptedGpus { types, least_memory, ..AcceptedGpus::default() })
}

fn allowed_sizes(written: &ElasticJobSpec, spec: &Spec) -> Result<Sizes, String> {
    let mut sizes = spec.sizes.clone();
    if let Some(counts) = &written.trainers.counts {
        sizes =
            sizes.only(|size| counts.contains(&size)).ok_or(format!("spec.trainers.counts: none is within {sizes}"))?;
    }
    if let Some(batch) = spec.global_batch {
        let divides =
            |size| batch.accumulation_steps(u64::from(spec.training_pods(size)) * u64::from(spec.processes)).is_some();
        sizes = sizes.only(divides).ok_or(format!(
            "spec.trainers.globalBatch: no allowed size within {sizes} divides a batch of {}, when each trainer takes {} x {} samples",
            batch.total, spec.processes, batch.per_process,
        ))?;
    }
    Ok(sizes)
}

/// The training processes in one trainer: what the container tells its launcher, or else one per GPU.
fn processes(container: &Value) -> Option<u32> {
    let list = |field: &str| container[field].as_array().into_iter().flatten();
    let words: Vec<&str> = list("command")
        .chain(list("args"))
        .filter_map(Value::as_str)
        .flat_map(|arg| arg.split([' ', '=', '\n']))
        .collect();
    let flag =
        words.windows(2).find(|pair| ["--nproc-per-node", "--nproc_per_node"].contains(&pair[0])).map(|pair| pair[1]);
    let variable = |names: &[&str]| {
        list("env").find(|variable| names.iter().any(|name| variable["name"] == *name))?["value"].as_str()
    };
    let told = variable(&["BELLOWS_MPI_SLOTS"]).or(flag).or(variable(&["PET_NPROC_PER_NODE", "PADDLE_NPROC_PER_NODE"]));
    let told = told.and_then(|number| number.parse::<u32>().ok());
    told.map(|told| told.max(1)).or(devices(container, |name| name.ends_with("/gpu")))
}

/// One for each Gaudi card, Neuron core or device, or TPU chip. A job whose global batch they would not divide at one
/// of its sizes keeps its single process: it may run at that size, admitted by a release that knew only GPUs.
fn processes_on_other_devices(spec: &Spec) -> Option<u32> {
    const DEVICES: [&str; 5] = [
        "habana.ai/gaudi",
        "aws.amazon.com/neuroncore",
        "aws.amazon.com/neuron",
        "aws.amazon.com/neurondevice",
        "google.com/tpu",
    ];
    let container = &spec.trainers.template["spec"]["containers"][0];
    let each = devices(container, |name| DEVICES.contains(&name)).filter(|_| processes(container).is_none())?;
    let mut sizes = std::iter::successors(Some(spec.sizes.min()), |size| spec.sizes.above(*size));
    let all = |size| u64::from(spec.training_pods(size)) * u64::from(each);
    spec.global_batch
        .is_none_or(|batch| sizes.all(|size| batch.accumulation_steps(all(size)).is_some()))
        .then_some(each)
}

fn devices(container: &Value, is_wanted: impl Fn(&str) -> bool) -> Option<u32> {
    let (name, amount) = container["resources"]["limits"].as_object()?.iter().find(|(name, _)| is_wanted(name))?;
    parse_quantity(name, &text(amount))?.try_into().ok().filter(|devices| *devices > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(change: impl FnOnce(&mut Value)) -> (Spec, Option<String>) {
        let container = json!({"name": "trainer", "image": "x", "resources": {"limits": {"nvidia.com/gpu": 2}}});
        let mut spec = json!({"trainers": {"min": 2, "max": 16, "template": {"spec": {"containers": [container]}}}});
        change(&mut spec);
        read_spec("job", &spec, &Options::default())
    }

    fn container(spec: &mut Value) -> &mut Value {
        &mut spec["trainers"]["template"]["spec"]["containers"][0]
    }

    #[test]
    fn a_problem_names_its_field() {
        type Case = (fn(&mut Value), &'static str);
        let cases: [Case; 13] = [
            (|s| container(s)["args"] = json!(["x".repeat(65_536)]), "spec.trainers.template: 65 KiB is above"),
            (
                |s| s["trainers"]["onExit"] = json!([{"codes": "9-3", "action": "Fail"}]),
                "spec.trainers.onExit[0].codes:",
            ),
            (|s| s["trainers"]["onExit"] = json!([{"codes": 0, "action": "Fail"}]), "spec.trainers.onExit[0].codes:"),
            (|s| (s["runtime"], s["succeedsWhen"]) = (json!("Independent"), json!("Leader")), "spec.succeedsWhen:"),
            (
                |s| {
                    s["runtime"] = json!("TensorFlow");
                    s["roles"] = json!([{"name": "chief", "replicas": 2, "template": s["trainers"]["template"]}]);
                },
                "spec.roles:",
            ),
            (|s| container(s)["args"] = json!(["--epochs", 3]), "spec.trainers.template.spec.containers[0].args[1]:"),
            (
                |s| container(s)["env"] = json!([{"name": "A", "value": 1}]),
                "spec.trainers.template.spec.containers[0].env[0].value:",
            ),
            (
                |s| container(s)["resources"]["limits"]["memory"] = json!("1GB"),
                "spec.trainers.template.spec.containers[0].resources.limits.memory:",
            ),
            (|s| s["trainers"]["min"] = json!(17), "spec.trainers.min:"),
            (|s| s["trainers"]["max"] = json!(4_000_000_000_u32), "spec.trainers.max:"),
            (|s| s["trainers"]["counts"] = json!([1, 32]), "spec.trainers.counts:"),
            (|s| s["trainers"]["globalBatch"] = json!({"total": 7, "perProcess": 0}), "spec.trainers.globalBatch:"),
            (|s| s["runtime"] = json!("Other"), "spec.runtime:"),
        ];
        for (change, field) in cases {
            let problem = spec(change).1.unwrap_or_default();
            assert!(problem.starts_with(field), "{problem:?} does not name {field}");
        }
    }

    #[test]
    fn a_global_batch_leaves_the_sizes_that_divide_it() {
        let (spec, _) = spec(|s| s["trainers"]["globalBatch"] = json!({"total": 96, "perProcess": 4}));
        assert_eq!((0..20).filter(|size| spec.sizes.allows(*size)).collect::<Vec<_>>(), [2, 3, 4, 6, 12]);
    }

    #[test]
    fn processes_follow_the_command_then_the_variable_then_the_gpus() {
        let variable = |s: &mut Value| container(s)["env"] = json!([{"name": "PET_NPROC_PER_NODE", "value": "3"}]);
        let both = |s: &mut Value| {
            variable(s);
            container(s)["command"] = json!(["sh", "-c", "torchrun --nproc_per_node=4 train.py"]);
        };
        assert_eq!([spec(both).0.processes, spec(variable).0.processes, spec(|_| ()).0.processes], [4, 3, 2]);
    }

    #[test]
    fn other_accelerators_get_a_process_each_unless_that_would_take_a_size_away() {
        for device in ["habana.ai/gaudi", "aws.amazon.com/neuroncore", "aws.amazon.com/neuron", "google.com/tpu"] {
            let with_batch = |batch: Value| {
                let (spec, problem) = spec(|s| {
                    container(s)["resources"]["limits"] = json!({device: 4});
                    (s["trainers"]["max"], s["trainers"]["globalBatch"]) = (json!(4), batch);
                });
                (spec.processes, spec.sizes.max(), problem)
            };
            let batch = |total: u32| json!({"total": total, "perProcess": 1});
            let found = [Value::Null, batch(48), batch(12)].map(with_batch);
            assert_eq!(found, [(4, 4, None), (4, 4, None), (1, 4, None)], "{device}");
        }
    }

    /// If this value changed, upgrading the daemon would restart every running job.
    #[test]
    fn the_revision_is_stable_and_follows_only_what_pods_are_made_from() {
        let revision = spec(|_| ()).0.revision;
        assert_eq!(revision, "cbb38bde5c451454");
        assert_eq!(spec(|s| s["trainers"]["max"] = json!(8)).0.revision, revision);
        assert_ne!(spec(|s| container(s)["image"] = json!("y")).0.revision, revision);
    }
}
