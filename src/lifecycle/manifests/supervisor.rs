//! Puts the supervisor into a pod, and writes what it is told.

use std::{collections::BTreeSet, net::Ipv4Addr, time::Duration};

use serde_json::{Value, json};

use super::{
    log_files::{log_file_name, log_folder},
    object::push,
};
use crate::api::labels;
use crate::lifecycle::{
    NewPod,
    naming::{host, service_name},
    runtime::{self, Attempt, Variable, variable},
};
use crate::model::{Job, SUPERVISOR_CONTAINER, Slot, Spec, Time, fingerprint};
use crate::supervisor::protocol::{
    Group, INSTRUCTION_FILE, Instruction, OWN_FOLDER, Order, POD_FOLDER, PROGRAM, SETTINGS_VARIABLE, Settings, UID_FILE,
};

const ROOT: &str = "/.bellows";
const PROGRAM_VOLUME: &str = "bellows-supervisor";
const POD_VOLUME: &str = "bellows-pod";
const HOSTS_VOLUME: &str = "bellows-mpi";
/// Below the ports of the launchers, of node ports and of outgoing connections.
const PROBE_PORTS: std::ops::Range<u16> = 20_000..29_000;
/// The supervisor sets these, so a template may refer to them.
const SUPERVISORS_VARIABLES: [&str; 9] = [
    "RANK",
    "WORLD_SIZE",
    "LOCAL_RANK",
    "LOCAL_WORLD_SIZE",
    "MASTER_ADDR",
    "MASTER_PORT",
    "NNODES",
    "NODE_RANK",
    "NPROC_PER_NODE",
];

/// A container's own probes and its hook before a stop expect the command to run for as long as the container does.
pub fn runs_in_place(spec: &Spec) -> bool {
    let ranked = spec.all_roles().filter(|role| spec.is_ranked(&Slot { role: role.name.clone(), index: 0 }));
    ranked.map(|role| &role.template["spec"]["containers"][0]).all(|container| {
        let probes = ["startupProbe", "livenessProbe", "readinessProbe"].map(|probe| &container[probe]);
        probes.into_iter().chain([&container["lifecycle"]["preStop"]]).all(Value::is_null)
    })
}

pub fn grace_period(spec: &Spec, slot: &Slot) -> Duration {
    let own = spec.role(&slot.role).and_then(|role| role.template["spec"]["terminationGracePeriodSeconds"].as_u64());
    Duration::from_secs(own.unwrap_or(30).min(u32::MAX.into()))
}

/// The attempt as the pod sees it. A supervised leader may outlive its attempt, so its name does not change with them.
pub fn attempt_of(job: &Job, pod: &NewPod) -> Attempt {
    let runtime = runtime::of(job.spec.runtime);
    let attempt = runtime.attempt(job, &pod.slot, pod.attempt, pod.size);
    match pod.supervisor {
        Some(_) => Attempt { leader: host(job, &runtime.leader(&job.spec)), ..attempt },
        None => attempt,
    }
}

/// The variables that may differ from one attempt to the next.
pub fn attempt_variables(job: &Job, pod: &NewPod) -> Vec<Variable> {
    runtime::variables(job, &attempt_of(job, pod)).into_iter().chain(conventional_variables(job, pod)).collect()
}

/// Those that a converted job's old controller set.
pub fn conventional_variables(job: &Job, pod: &NewPod) -> Vec<Variable> {
    let all = job.spec.convention.iter().flat_map(|convention| convention.variables(&pod.slot, pod.size));
    all.map(|(name, value)| variable(&name, value)).collect()
}

/// What a pod that already runs is told, in order to become `pod`. `address` is that of rank 0, if it is known.
pub fn instruction(job: &Job, pod: &NewPod, address: &str, now: Time) -> Instruction {
    let theirs = job.spec.role(&pod.slot.role).map(|role| &role.template["spec"]["containers"][0]["env"]);
    let is_theirs = |name: &str| theirs.and_then(Value::as_array).into_iter().flatten().any(|own| own["name"] == name);
    let literal =
        |Variable { entry, .. }| Some((entry["name"].as_str()?.to_owned(), entry["value"].as_str()?.to_owned()));
    let variables = attempt_variables(job, pod).into_iter().filter_map(literal).filter(|(name, _)| !is_theirs(name));
    let mut told = Instruction { time: now.timestamp(), variables: variables.collect(), ..first_instruction(job, pod) };
    // No cache can hold a stale answer to that. Where `MASTER_ADDR` is the runtime's own, it stays a name.
    if let Some(Group { rendezvous: Some((host, _)), has_pod_ranks: false, .. }) = &mut told.group
        && address.parse::<Ipv4Addr>().is_ok()
    {
        *host = address.into();
    }
    told
}

/// A new pod has its variables in its container.
fn first_instruction(job: &Job, pod: &NewPod) -> Instruction {
    let (spec, attempt, runtime) = (&job.spec, attempt_of(job, pod), runtime::of(job.spec.runtime));
    let first_rank = host(job, &spec.first_rank());
    let group = attempt.rank.map(|rank| Group {
        rank,
        size: attempt.size,
        processes: spec.processes,
        has_pod_ranks: runtime.ranks_pods(),
        rendezvous: runtime.rendezvous_port().map(|usual| (first_rank, runtime::port(job, pod.attempt, 0, usual))),
    });
    let order = pod.supervisor.unwrap_or(Order::Run);
    let mpi = runtime.launch(job, &attempt).map(Box::new);
    Instruction { attempt: pod.attempt, order, in_place: runs_in_place(spec), group, mpi, ..Instruction::default() }
}

/// `spec` is otherwise complete. The container's variables and arguments stay as they would be without a supervisor.
pub fn add_supervisor(spec: &mut Value, annotations: &mut Value, job: &Job, pod: &NewPod, image: &str) {
    let (settings, own) = (settings(spec, job, pod), format!("{ROOT}/{OWN_FOLDER}"));
    let program_mount = json!({"name": PROGRAM_VOLUME, "mountPath": own});
    let installer = installer(&spec["containers"][0], image, &own, &program_mount);
    // First, so that an image which cannot be pulled is known before the template's own init containers have run.
    let theirs = spec["initContainers"].as_array().cloned().unwrap_or_default();
    spec["initContainers"] = [installer].into_iter().chain(theirs).collect();
    let file = |path: &str, field: &str| json!({"path": path, "fieldRef": {"fieldPath": field}});
    let told = file(INSTRUCTION_FILE, &format!("metadata.annotations['{}']", labels::INSTRUCTION));
    push(&mut spec["volumes"], json!({"name": PROGRAM_VOLUME, "emptyDir": {}}));
    push(
        &mut spec["volumes"],
        json!({"name": POD_VOLUME, "downwardAPI": {"items": [told, file(UID_FILE, "metadata.uid")]}}),
    );

    let instruction = first_instruction(job, pod);
    if let Some(mpi) = &instruction.mpi {
        push(&mut spec["volumes"], json!({"name": HOSTS_VOLUME, "emptyDir": {}}));
        push(&mut spec["containers"][0]["volumeMounts"], json!({"name": HOSTS_VOLUME, "mountPath": mpi.folder}));
    }

    let container = &mut spec["containers"][0];
    // A trainer that only takes a launcher's ranks needs none.
    if !container["command"][0].is_string() {
        (container["command"], container["args"]) = (json!([]), Value::Null);
    }
    push(&mut container["volumeMounts"], program_mount);
    push(&mut container["volumeMounts"], json!({"name": POD_VOLUME, "mountPath": format!("{ROOT}/{POD_FOLDER}")}));
    if let Some(command) = container["command"].as_array_mut() {
        command.splice(..0, [format!("{own}/{PROGRAM}").into(), "run".into()]);
    }
    if let Some(port) = settings.probe_port {
        container["readinessProbe"] = json!({"tcpSocket": {"port": port}, "periodSeconds": 2, "failureThreshold": 1});
    }
    // The kubelet would expand $(NAME) in it.
    push(&mut container["env"], variable(SETTINGS_VARIABLE, json!(settings).to_string().replace('$', "$$")).entry);
    annotations[labels::INSTRUCTION] = json!(instruction).to_string().into();
}

/// An init container that asks for what the trainer does adds nothing to the pod's requests, and satisfies the same
/// limits and quotas.
pub fn resources_like(trainer: &Value) -> Value {
    let amounts = |kind: &str| -> Value {
        let named = ["cpu", "memory", "ephemeral-storage"].map(|name| (name, trainer["resources"][kind][name].clone()));
        named.into_iter().filter(|(_, amount)| !amount.is_null()).collect()
    };
    json!({"requests": amounts("requests"), "limits": amounts("limits")})
}

fn installer(trainer: &Value, image: &str, folder: &str, mount: &Value) -> Value {
    let keys = ["runAsUser", "runAsGroup", "runAsNonRoot", "seccompProfile", "seLinuxOptions"];
    let mut context: Value = keys.iter().map(|key| (*key, trainer["securityContext"][key].clone())).collect();
    context["capabilities"] = json!({"drop": ["ALL"]});
    (context["allowPrivilegeEscalation"], context["readOnlyRootFilesystem"]) = (false.into(), true.into());
    json!({
        "name": SUPERVISOR_CONTAINER,
        "image": image,
        "command": ["/bellows", "install-supervisor", folder],
        "volumeMounts": [mount],
        "resources": resources_like(trainer),
        "securityContext": context,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}

fn settings(spec: &Value, job: &Job, pod: &NewPod) -> Settings {
    let container = &spec["containers"][0];
    let list = |value: &'_ Value| value.as_array().cloned().unwrap_or_default();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let volume_of = |mount: &Value| list(&spec["volumes"]).into_iter().find(|volume| volume["name"] == mount["name"]);
    let goes_with_pod = |volume: Value| {
        ["emptyDir", "ephemeral", "configMap", "secret", "projected", "downwardAPI"]
            .iter()
            .any(|kind| !volume[kind].is_null())
    };
    let mounts = list(&container["volumeMounts"]);
    let lasting =
        mounts.iter().filter(|mount| mount["readOnly"] != true && !volume_of(mount).is_none_or(goes_with_pod));
    let shared_memory = mounts.iter().find(|mount| text(&mount["mountPath"]).trim_end_matches('/') == "/dev/shm");

    // A variable that refers to one which changes, changes too.
    let own = attempt_variables(job, pod).into_iter().map(|variable| text(&variable.entry["name"]));
    let mut changing: BTreeSet<String> = own.chain(SUPERVISORS_VARIABLES.map(Into::into)).collect();
    let refers_to =
        |names: &BTreeSet<String>, text: &str| names.iter().any(|name| text.contains(&format!("$({name})")));
    let mut variable_templates = Vec::new();
    for (name, value) in list(&container["env"]).iter().map(|entry| (text(&entry["name"]), text(&entry["value"]))) {
        if refers_to(&changing, &value) {
            changing.insert(name.clone());
            variable_templates.push((name, value));
        }
    }
    let words = list(&container["command"]).into_iter().chain(list(&container["args"])).map(|word| text(&word));
    Settings {
        grace_seconds: grace_period(&job.spec, &pod.slot).as_secs(),
        probe_port: runs_in_place(&job.spec).then(|| probe_port(job, &pod.slot)),
        service: service_name(job),
        has_host_network: spec["hostNetwork"] == true,
        owns_shared_memory: shared_memory.and_then(volume_of).is_some_and(goes_with_pod),
        volumes: lasting.map(|mount| text(&mount["mountPath"])).collect(),
        termination_log: container["terminationMessagePath"].as_str().unwrap_or("/dev/termination-log").into(),
        log_file: log_folder(job, container).map(|folder| format!("{folder}/{}", log_file_name(&pod.slot))),
        variable_templates,
        command_templates: words.enumerate().filter(|(_, word)| refers_to(&changing, word)).collect(),
    }
}

/// It differs from pod to pod, since pods on the host's network share their ports.
fn probe_port(job: &Job, slot: &Slot) -> u16 {
    let hash = u64::from_str_radix(&fingerprint(&format!("{}/{slot}", job.key.uid.as_str())), 16).unwrap_or_default();
    PROBE_PORTS.start + (hash % PROBE_PORTS.len() as u64) as u16
}
