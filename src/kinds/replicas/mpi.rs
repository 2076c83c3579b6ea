//! An MPI launcher and its workers as a job of the `MPI` runtime, in which the supervisor takes the place of SSH.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::{Group, Replicas, Template, command::pattern, merge::merge};

/// A command of a script that prepares or starts sshd. The first group is what ends the command before it.
static SSHD: LazyLock<Regex> = LazyLock::new(|| {
    let commands = r"(?:[^\s;&\x00]*/)?sshd\b|service\s+sshd?\s+(?:re)?start|/etc/init\.d/ssh\s|ssh-keygen\s+-A|mkdir\s+(?:-p\s+)?[^\s;&\x00]*/sshd\b";
    pattern(&format!(r"((?:[;&\n\x00])\s*)(?:exec\s+|sudo\s+)?(?:{commands})[^;&|\n\x00]*"))
});
static IDLE: LazyLock<Regex> = LazyLock::new(|| {
    let commands =
        r"sleep\s+(?:inf\w*|\d{4,}|\d+[dh])|tail\s+-f\s+/dev/null|while\s+(?:true|:)[;\s]+do\s+sleep\s+\w+[;\s]+done";
    pattern(&format!(r"((?:[;&\n\x00])\s*)(?:exec\s+)?(?:{commands})"))
});
static NOTHING_LEFT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\S*sh\s+(?:-\w+\s+)+(?:true|set\s+-\w+|[;&\s])*$"));
static WAITS_FOR_PORT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:\bnc\s[^;]*\s|/dev/tcp/\S*/)(?:22|2222)\b"));
/// In the launcher's own container, the supervisor's `ssh` answers.
static LOGS_IN: LazyLock<Regex> = LazyLock::new(|| pattern(r#"[\s"]ssh\s"#));

/// Whether the pod only waits for a launcher to log in.
pub fn runs_sshd(template: &Template) -> bool {
    SSHD.is_match(&format!(";{}", template.command_line().replace(" -c ", ";")))
}

/// Unless the launcher `is_worker`, it is a role of its own. `slots` defaults to one for each GPU.
pub fn mpi_group(
    mut launcher: Replicas,
    workers: Option<Replicas>,
    is_worker: bool,
    slots: Option<u32>,
    warnings: &mut Vec<String>,
) -> Result<Group, String> {
    prepare_launcher(&mut launcher.template, warnings)?;
    let mut group = match workers {
        None => Group::new("MPI", launcher),
        Some(mut workers) => {
            prepare_worker(&mut workers.template, warnings);
            // A rank that fails takes mpirun with it, so the launcher's policy is the one that counted.
            workers.on_exit = launcher.on_exit.clone();
            if is_worker {
                workers.template = combine(&launcher.template, workers.template)?;
                launcher.template = workers.template.clone();
                Group::new("MPI", workers).led_by(launcher)
            } else {
                if launcher.template.gpus() == 0 && !launcher.template.has_variable("NVIDIA_VISIBLE_DEVICES") {
                    // CUDA images would otherwise show it every GPU of its node.
                    launcher.template.set_variable("NVIDIA_VISIBLE_DEVICES", "");
                }
                Group { leader: Some(launcher), ..Group::new("MPI", workers) }
            }
        }
    };
    let Template { field, value, .. } = &group.trainers.template;
    if value["spec"]["hostNetwork"] == true && value["spec"]["affinity"]["podAntiAffinity"].is_null() {
        warnings.push(format!("{field}.spec.hostNetwork: Open MPI 5 hangs if two such workers share a node; keep them apart with a pod anti-affinity"));
    }
    slots.into_iter().for_each(|slots| group.trainers.template.set_variable("BELLOWS_MPI_SLOTS", slots));
    group.succeeds_when = Some("Leader");
    Ok(group)
}

fn prepare_launcher(template: &mut Template, warnings: &mut Vec<String>) -> Result<(), String> {
    let field = template.container_field();
    if template.main()["command"][0].is_null() {
        let program = template.main()["args"][0].as_str().and_then(|path| path.rsplit('/').next());
        if !program.is_some_and(|name| ["mpirun", "mpiexec", "horovodrun", "sh", "bash"].contains(&name)) {
            return Err(format!(
                "{field}.command: missing; Bellows must start mpirun itself, so write the image's entrypoint here"
            ));
        }
        template.container()["command"] = remove(template, "args").unwrap_or_default();
        warnings.push(format!("{field}.args: they become the command, so the image's entrypoint does not run"));
    }
    let mut init_containers = template.value["spec"]["initContainers"].as_array().into_iter().flatten();
    let waits =
        |container: &Value| [&WAITS_FOR_PORT, &LOGS_IN].iter().any(|pattern| pattern.is_match(&container.to_string()));
    let waiting = init_containers.position(waits).map(|at| format!("{}.spec.initContainers[{at}]", template.field));
    if let Some(field) = waiting.or(WAITS_FOR_PORT.is_match(&template.command_line()).then_some(field)) {
        return Err(format!(
            "{field}: it waits for an sshd, and none will run; leave that out, since mpirun starts only when every worker is ready"
        ));
    }
    template.rewrite_command(&SSHD, "${1}true");
    Ok(())
}

/// What is left of a worker's command is its setup.
fn prepare_worker(template: &mut Template, warnings: &mut Vec<String>) {
    let (field, line) = (template.container_field(), format!(";{}", template.command_line()));
    let is_all = |pattern: &Regex| pattern.find(&line).is_some_and(|found| found.len() == line.len());
    let only_waits = template.main()["command"][0].is_null() || is_all(&SSHD) || is_all(&IDLE);
    // A script may be the first of the arguments, where nothing comes before it.
    let arguments = remove(template, "args").into_iter().flat_map(|all| all.as_array().cloned().unwrap_or_default());
    if let Some(command) = template.container().get_mut("command").and_then(Value::as_array_mut) {
        command.extend(arguments);
    }
    for waiting in [&SSHD, &IDLE] {
        template.rewrite_command(waiting, "${1}true");
    }
    if only_waits || NOTHING_LEFT.is_match(&template.command_line()) {
        remove(template, "command");
    } else {
        warnings
            .push(format!("{field}.command: it runs without sshd, and the worker takes ranks only once it has exited 0; its variables and limits do not reach them"));
    }
    for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
        remove(template, probe);
    }
}

/// Every pod then has what either had, and trainer 0 runs the launcher's command.
fn combine(launcher: &Template, mut workers: Template) -> Result<Template, String> {
    let field = workers.container_field();
    if launcher.main()["image"] != workers.main()["image"] {
        return Err(format!("{field}.image: a launcher that is a worker too must have the workers' image"));
    } else if !workers.main()["command"].is_null() {
        return Err(format!(
            "{field}.command: beside a launcher that is a worker too, move this setup into an init container"
        ));
    }
    let mut combined = launcher.clone();
    workers.container()["name"] = launcher.main()["name"].clone();
    merge(&mut combined.value, &workers.value);
    Ok(combined)
}

fn remove(template: &mut Template, key: &str) -> Option<Value> {
    template.container().as_object_mut()?.remove(key)
}
