use serde_json::{Value, json};

use super::{convert::Converted, *};
use crate::{
    lifecycle::{JobSettings, NewPod, pod_manifest, pod_name},
    model::{Job, Slot},
};

const PYTORCH: &str = include_str!("../../examples/pytorchjob.yaml");
const PADDLE: &str = include_str!("../../examples/trainingjob.yaml");
pub const TRAIN_JOB: &str = include_str!("../../examples/kinds/trainjob.yaml");
pub const JOBSET: &str = include_str!("../../examples/kinds/jobset.yaml");
pub const INDEXED: &str = include_str!("../../examples/kinds/indexed-job.yaml");
pub const VOLCANO: &str = include_str!("../../examples/kinds/volcano.yaml");
pub const MPI: &str = include_str!("../../examples/kinds/mpijob.yaml");
pub const PADDLE_JOB: &str = include_str!("../../examples/kinds/paddlejob.yaml");
pub const JAX: &str = include_str!("../../examples/kinds/jaxjob.yaml");

/// The file's last object.
pub fn example(file: &str) -> Value {
    documents::read(file.as_bytes()).unwrap().0.pop().unwrap().value
}

/// The last ElasticJob that the objects convert to with `--max`, and the warnings.
pub fn converted(objects: &[&Value], max: Option<u32>) -> (Value, Vec<String>) {
    let Converted { mut objects, warnings } =
        convert(json!(objects).to_string().as_bytes(), &Settings { max, ..Settings::default() }).unwrap();
    (objects.pop().unwrap(), warnings.into_iter().map(|warning| warning.message).collect())
}

#[track_caller]
pub fn assert_refused(objects: &[&Value], start: &str) {
    let error = read(json!(objects).to_string()).unwrap_err().message;
    assert!(error.starts_with(start), "{error:?} does not begin with {start:?}");
}

/// The pod that the daemon makes for an ElasticJob of this many trainers.
pub fn pod(elastic_job: &Value, role: &str, index: u32, size: u32) -> Value {
    let name = elastic_job["metadata"]["name"].as_str().unwrap();
    let reading = elastic::Elastic.api(None, &Options::default()).unwrap().read_job("team", name, elastic_job);
    assert_eq!(reading.problem, None);
    let key = JobKey { namespace: "team".into(), name: name.into(), ..JobKey::default() };
    let (job, slot) = (Job { key, spec: reading.spec.into(), ..Job::default() }, Slot { role: role.into(), index });
    let pod = NewPod { slot, node: None, attempt: 0, size, supervisor: None };
    pod_manifest(&job, &pod, &pod_name(&job, &pod.slot), &JobSettings::default())
}

pub fn host(pod: &Value) -> String {
    format!("{}.{}", pod["spec"]["hostname"].as_str().unwrap(), pod["spec"]["subdomain"].as_str().unwrap())
}

pub fn variables<'a, const N: usize>(pod: &'a Value, names: [&str; N]) -> [&'a str; N] {
    let all = pod["spec"]["containers"][0]["env"].as_array().unwrap();
    names.map(|name| {
        all.iter().find(|each| each["name"] == name).map_or("unset", |each| each["value"].as_str().unwrap())
    })
}

pub fn labels<'a, const N: usize>(pod: &'a Value, prefix: &str, names: [&str; N]) -> [&'a str; N] {
    names.map(|name| pod["metadata"]["labels"][format!("{prefix}/{name}")].as_str().unwrap_or("unset"))
}

pub fn convert(file: &[u8], settings: &Settings) -> Result<Converted, Remark> {
    let command = ALL.iter().fold(Command::new("convert"), |command, kind| kind.add_convert_flags(command));
    super::convert(file, settings, &converters(&command.get_matches_from(["convert"]), settings).unwrap())
}

pub fn read(text: impl AsRef<[u8]>) -> Result<Converted, Remark> {
    convert(text.as_ref(), &Settings::default())
}

fn role(container: &str, replicas: u32) -> Value {
    json!({"replicas": replicas, "template": {"spec": {"containers": [{"name": container, "image": "x"}]}}})
}

pub fn with(mut object: Value, pointer: &str, value: Value) -> Value {
    *pointer.split('/').fold(&mut object, |at, key| match key.parse::<usize>() {
        Ok(index) => &mut at[index],
        Err(_) => &mut at[key],
    }) = value;
    object
}

fn kubeflow(kind: &str, spec: Value, settings: &Settings) -> (Value, Vec<String>) {
    let job = json!({"apiVersion": "kubeflow.org/v1", "kind": kind, "metadata": {"name": "job"}, "spec": spec});
    let Converted { mut objects, warnings } = convert(job.to_string().as_bytes(), settings).unwrap();
    (objects[0]["spec"].take(), warnings.into_iter().map(|warning| warning.message).collect())
}

fn pytorch(spec: Value) -> (Value, Vec<String>) {
    kubeflow("PyTorchJob", spec, &Settings::default())
}

fn workers(replicas: u32) -> Value {
    json!({"pytorchReplicaSpecs": {"Worker": role("pytorch", replicas)}, "runPolicy": {"backoffLimit": 3}})
}

fn with_master(master: Value) -> Value {
    with(workers(2), "pytorchReplicaSpecs/Master", master)
}

pub fn outline(spec: &Value) -> Value {
    let roles = spec["roles"].as_array().into_iter().flatten().map(|role| role["name"].clone());
    json!([
        spec["runtime"],
        spec["trainers"]["min"],
        spec["trainers"]["max"],
        roles.collect::<Value>(),
        spec["succeedsWhen"]
    ])
}

pub fn main_container(spec: &Value) -> &Value {
    &spec["trainers"]["template"]["spec"]["containers"][0]
}

pub fn keys(warnings: &[String]) -> Vec<&str> {
    warnings.iter().filter_map(|warning| warning.split(": ").next()).collect()
}

#[test]
fn a_master_joins_workers_that_it_is_like_and_otherwise_leads_them() {
    let other = with(role("pytorch", 1), "template/spec/containers/0/image", json!("y"));
    let elastic = |spec| with(spec, "elasticPolicy", json!({"minReplicas": 2, "maxReplicas": 8}));
    for (spec, expected) in [
        (with_master(role("pytorch", 1)), json!(["Gang", 3, 3, [], "Leader"])),
        (with_master(other.clone()), json!(["Gang", 2, 2, ["master"], "Leader"])),
        (elastic(with_master(other)), json!(["Torch", 1, 7, ["master"], "Leader"])),
        (workers(2), json!(["Gang", 2, 2, [], null])),
        (elastic(workers(3)), json!(["Torch", 2, 8, [], "AnyTrainer"])),
        (with(workers(3), "elasticPolicy", json!({})), json!(["Torch", 3, 3, [], "AnyTrainer"])),
        (with(workers(3), "elasticPolicy", json!({"maxReplicas": 5})), json!(["Torch", 5, 5, [], "AnyTrainer"])),
    ] {
        let (spec, warnings) = pytorch(spec);
        assert_eq!((outline(&spec), warnings), (expected, vec![]));
    }
}

#[test]
fn a_tfjob_keeps_its_roles_and_whose_exit_decides() {
    let roles = |names: &[&str]| json!({"tfReplicaSpecs": Value::from_iter(names.iter().map(|name| (*name, role("tensorflow", 1))))});
    let all_workers = |spec| with(spec, "successPolicy", json!("AllWorkers"));
    for (spec, expected) in [
        (
            roles(&["Chief", "PS", "Worker", "Evaluator"]),
            json!(["TensorFlow", 1, 1, ["chief", "evaluator", "ps"], "Leader"]),
        ),
        (roles(&["PS", "Worker"]), json!(["TensorFlow", 1, 1, ["ps"], "Leader"])),
        (all_workers(roles(&["Ps", "worker"])), json!(["TensorFlow", 1, 1, ["ps"], null])),
        (all_workers(roles(&["Master", "Worker"])), json!(["TensorFlow", 1, 1, ["master"], "Leader"])),
        (roles(&["Chief"]), json!(["TensorFlow", 1, 1, [], "Leader"])),
    ] {
        let evaluator = spec["tfReplicaSpecs"].get("Evaluator").map(|_| "spec.tfReplicaSpecs.Evaluator");
        let (spec, warnings) = kubeflow("TFJob", spec, &Settings::default());
        assert_eq!((outline(&spec), keys(&warnings)), (expected, Vec::from_iter(evaluator)));
        assert_eq!(spec["trainers"]["onExit"], json!([{"action": "Fail"}]));
    }
}

#[test]
fn restart_and_run_policies_keep_their_meaning() {
    let policy = |name: &str| with(workers(2), "pytorchReplicaSpecs/Worker/restartPolicy", json!(name));
    let rules = ["OnFailure", "Never", "ExitCode"].map(|name| pytorch(policy(name)).0["trainers"]["onExit"].take());
    assert_eq!(rules, [json!(null), json!([{"action": "Fail"}]), json!([{"codes": "1-127", "action": "Fail"}])]);

    for name in ["Never", "ExitCode"] {
        let (spec, _) = pytorch(with(policy(name), "elasticPolicy", json!({"maxRestarts": 7})));
        assert_eq!(json!([spec["restartLimit"], spec["trainers"]["onExit"]]), json!([7, null]));
    }

    let run = json!({"cleanPodPolicy": "All", "ttlSecondsAfterFinished": 0, "activeDeadlineSeconds": 60, "backoffLimit": 0, "schedulingPolicy": {"priorityClass": "high"}});
    let mut before_run_policy = run.clone();
    before_run_policy["pytorchReplicaSpecs"] = workers(1)["pytorchReplicaSpecs"].take();
    let (spec, warnings) = pytorch(with(workers(1), "runPolicy", run));
    let priority = &spec["trainers"]["template"]["spec"]["priorityClassName"];
    let kept = json!([
        spec["autoclean"],
        spec["ttlSecondsAfterFinished"],
        spec["deadlineSeconds"],
        spec["restartLimit"],
        priority
    ]);
    assert_eq!((kept, warnings), (json!([true, 0, 60, 0, "high"]), vec![]));
    assert_eq!(pytorch(before_run_policy).0, spec);
    assert_eq!(pytorch(with(workers(1), "runPolicy/suspend", json!(true))).0["suspend"], true);
}

#[test]
fn min_and_max_make_a_fixed_job_elastic() {
    for (min, max, expected) in [
        (Some(2), Some(8), json!([2, 8, 4])),
        (None, Some(8), json!([4, 8, 4])),
        (Some(6), None, json!([6, 6, null])),
        (None, Some(2), json!([2, 2, null])),
    ] {
        let trainers =
            kubeflow("PyTorchJob", workers(4), &Settings { min, max, ..Settings::default() }).0["trainers"].take();
        assert_eq!(json!([trainers["min"], trainers["max"], trainers["preferred"]]), expected);
    }
    let paddle = convert(PADDLE.as_bytes(), &Settings { min: Some(3), max: Some(4), ..Settings::default() }).unwrap();
    assert_eq!(outline(&paddle.objects[0]["spec"]), json!(["Independent", 3, 4, ["master", "pserver"], null]));
}

#[test]
fn the_main_container_comes_first_and_keeps_its_masters_name() {
    let main = json!({
        "name": "pytorch",
        "args": ["--host=job-master-0.team.svc", "--other=myjob-master-0x", "/out/job-master-0/model"],
        "env": [{"name": "RANK", "value": "0"}, {"name": "URL", "value": "tcp://job-master-0:1"}],
        "ports": [{"name": "pytorchjob-port", "containerPort": 1234}],
    });
    let master = with(role("pytorch", 1), "template/spec/containers", json!([{"name": "proxy"}, main]));
    let (spec, _) = pytorch(json!({"pytorchReplicaSpecs": {"Master": master}, "nprocPerNode": 2}));
    let container = main_container(&spec);
    assert_eq!(
        container["args"],
        json!(["--host=job-master-0.team.svc", "--other=myjob-master-0x", "/out/job-master-0/model"])
    );
    let env = container["env"]
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| format!("{}={}", entry["name"], entry["value"]).replace('"', ""));
    assert_eq!(
        env.collect::<Vec<_>>().join(" "),
        "PYTHONUNBUFFERED=1 PET_NPROC_PER_NODE=2 MASTER_PORT=1234 PET_MASTER_PORT=1234 URL=tcp://job-master-0:1"
    );
}

#[test]
fn a_pytorchjobs_pods_keep_their_names_and_labels_at_any_size() {
    let (job, _) = converted(&[&example(PYTORCH)], Some(8));
    let facts = [0, 1, 7].map(|index| {
        let pod = pod(&job, "trainer", index, 8);
        let labels = labels(&pod, "training.kubeflow.org", ["job-name", "replica-type", "replica-index", "job-role"]);
        format!("{} {}", pod["spec"]["hostname"].as_str().unwrap(), labels.join(" "))
    });
    assert_eq!(
        facts,
        [
            "train-master-0 train master 0 master",
            "train-worker-0 train worker 0 unset",
            "train-worker-6 train worker 6 unset"
        ]
    );
}

fn with_command(command: Value) -> Value {
    let elastic = with(workers(2), "elasticPolicy", json!({"minReplicas": 1, "maxReplicas": 64}));
    with(elastic, "pytorchReplicaSpecs/Worker/template/spec/containers/0/command", command)
}

#[test]
fn the_size_and_the_command_agree() {
    let shell = |script: &str| json!(["sh", "-c", script]);
    for (command, expected) in [
        (json!(["torchrun", "--nnodes=2", "a.py"]), json!(["torchrun", "--nnodes=$(PET_NNODES)", "a.py"])),
        (json!(["torchrun", "--nnodes", "1:4", "a.py"]), json!(["torchrun", "--nnodes", "$(PET_NNODES)", "a.py"])),
        (shell("cd /; torchrun \\\n --nnodes '2' a.py"), shell("cd /; torchrun \\\n --nnodes '$(PET_NNODES)' a.py")),
        // The supervisor overrides these.
        (shell("accelerate launch --num_machines 2 --num_processes 4 a.py"), Value::Null),
        (json!(["deepspeed", "--num_nodes=2", "a.py"]), Value::Null),
    ] {
        let (spec, warnings) = pytorch(with_command(command.clone()));
        let expected = if expected.is_null() { command } else { expected };
        assert_eq!((&spec["trainers"]["max"], &main_container(&spec)["command"]), (&json!(64), &expected));
        assert!(!warnings.iter().any(|warning| warning.contains("WORLD_SIZE")), "{warnings:?}");
    }
    let container = "pytorchReplicaSpecs/Worker/template/spec/containers/0";
    let with_variable = |spec| with(spec, &format!("{container}/env"), json!([{"name": "N", "value": "2"}]));
    for (spec, cause) in [
        (with_command(json!(["torchrun", "a.py", "--world-size", "2"])), "--world-size 2 fixes"),
        (with_command(json!(["torchrun", "a.py", "--nnodes=2"])), "--nnodes 2 fixes"),
        (with_command(shell("python a.py --trainer.num_nodes=2")), "--trainer.num_nodes 2 fixes"),
        (with_variable(with_command(shell("python a.py --world_size ${N}"))), "--world_size ${N} fixes"),
        (
            with(with_command(Value::Null), &format!("{container}/args"), json!(["torchrun", "--nnodes=2"])),
            "--nnodes 2 fixes",
        ),
        (with_command(json!(["python", "a.py", "--peer=job-worker-1"])), "names the host job-worker-1"),
    ] {
        let (spec, warnings) = pytorch(spec);
        assert_eq!(outline(&spec), json!(["Torch", 2, 2, [], "AnyTrainer"]), "{cause}");
        assert!(warnings[0].contains(cause) && warnings[0].ends_with("stays at 2 trainers"), "{warnings:?}");
    }
}

#[test]
fn processes_for_each_cpu_follow_the_pod_and_not_the_node() {
    let resources = "pytorchReplicaSpecs/Worker/template/spec/containers/0/resources";
    for (given, expected) in [
        (json!({"limits": {"cpu": 2}, "requests": {"cpu": 1}}), "2"),
        (json!({"requests": {"cpu": "2500m"}}), "3"),
        (json!({}), "1"),
    ] {
        let (spec, _) = pytorch(with(with(workers(2), "nprocPerNode", json!("cpu")), resources, given.clone()));
        assert_eq!(variables(&spec["trainers"]["template"], ["PET_NPROC_PER_NODE"]), [expected]);
        let (spec, _) =
            pytorch(with(with_command(json!(["torchrun", "--nproc-per-node", "auto", "a.py"])), resources, given));
        assert_eq!(main_container(&spec)["command"][2], expected);
    }
}

#[test]
fn a_job_that_spells_out_one_of_its_own_hosts_is_known() {
    for (word, expected) in [
        ("tcp://job-worker-0:1", true),
        ("job-worker-$I", true),
        ("/out/job-worker-0", false),
        ("my-job-worker-0", false),
    ] {
        let job = json!({"metadata": {"name": "job"}, "spec": pytorch(with_command(json!(["a", word]))).0});
        assert_eq!(own_host_in(&job).is_some(), expected, "{word}");
    }
}

#[test]
fn a_jaxjobs_and_a_paddlejobs_pods_are_told_what_their_operator_told_them() {
    let second = pod(&converted(&[&example(JAX)], Some(4)).0, "trainer", 1, 3);
    let names = ["COORDINATOR_ADDRESS", "COORDINATOR_PORT", "NUM_PROCESSES", "PROCESS_ID"];
    assert_eq!(variables(&second, names), ["jax-worker-0", "6666", "3", "1"]);

    let (paddle, names) =
        (example(PADDLE_JOB), ["PADDLE_MASTER", "PADDLE_NNODES", "PADDLE_SERVER_NUM", "PADDLE_TRAINER_NUM"]);
    let (job, _) = converted(&[&paddle], None);
    assert_eq!(variables(&pod(&job, "trainer", 0, 2), names), ["127.0.0.1:36543", "2", "unset", "unset"]);
    assert_eq!(variables(&pod(&job, "trainer", 1, 2), names), ["paddle-worker-0:36543", "2", "unset", "unset"]);
    let servers =
        with(role("paddle", 2), "template/spec/containers/0/ports", json!([{"name": "master", "containerPort": 7}]));
    let (job, _) = converted(&[&with(paddle, "spec/paddleReplicaSpecs/Master", servers)], None);
    assert_eq!(variables(&pod(&job, "master", 0, 2), names), ["127.0.0.1:7", "4", "1", "unset"]);
    assert_eq!(variables(&pod(&job, "trainer", 0, 2), names), ["paddle-master-0:7", "4", "unset", "1"]);
}

#[test]
fn whatever_cannot_carry_over_is_named() {
    let (worker, container) = ("pytorchReplicaSpecs/Worker", "pytorchReplicaSpecs/Worker/template/spec/containers/0");
    let template = "spec.pytorchReplicaSpecs.Worker.template";
    for (path, value, key) in [
        ("elasticPolicy/metrics", json!([{"type": "Resource"}]), "spec.elasticPolicy.metrics"),
        ("elasticPolicy/rdzvBackend", json!("etcd"), "spec.elasticPolicy.rdzvBackend"),
        ("elasticPolicy/maxRestarts", json!(9), "spec.elasticPolicy.maxRestarts"),
        ("elasticPolicy/minReplica", json!(9), "spec.elasticPolicy.minReplica"),
        ("runPolicy/backoffLimit", json!(null), "spec.runPolicy.backoffLimit"),
        ("runPolicy/managedBy", json!("kueue.x-k8s.io/multikueue"), "spec.runPolicy.managedBy"),
        ("runPolicy/schedulingPolicy/queue", json!("q"), "spec.runPolicy.schedulingPolicy.queue"),
        ("backoffLimit", json!(1), "spec.backoffLimit"),
        (&format!("{worker}/restartPolicy"), json!("Always"), "spec.pytorchReplicaSpecs.Worker.restartPolicy"),
        (&format!("{worker}/volumes"), json!([]), "spec.pytorchReplicaSpecs.Worker.volumes"),
        (&format!("{container}/args"), json!(["--nnodes=2"]), &format!("{template}.spec.containers[0]")),
        (&format!("{container}/args"), json!(["ping job-worker-1"]), template),
        (
            &format!("{container}/imagePulPolicy"),
            json!("Never"),
            &format!("{template}.spec.containers[0].imagePulPolicy"),
        ),
    ] {
        let elastic = with(workers(2), "elasticPolicy", json!({"minReplicas": 1, "maxReplicas": 4}));
        assert_eq!(keys(&pytorch(with(elastic, path, value)).1), [key]);
    }
}

#[test]
fn other_kinds_pass_through_in_order_with_their_values_as_kubectl_reads_them() {
    let other = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\nx: {mode: 0644, flag: yes, day: 2020-01-01, 80: 'on', n: '1e3', t: \"a\\n b\\n\"}\n";
    let objects = read(format!("---\n{other}---\n# nothing\n---\n{PYTORCH}---\n{PADDLE}---\n")).unwrap().objects;
    assert_eq!(
        objects.iter().map(|object| &object["kind"]).collect::<Vec<_>>(),
        ["ConfigMap", "ElasticJob", "ElasticJob"]
    );
    assert_eq!(
        objects[0]["x"],
        json!({"mode": 420, "flag": true, "day": "2020-01-01", "80": "on", "n": "1e3", "t": "a\n b\n"})
    );
    assert_eq!(read(crate::api::yaml_stream(&objects).unwrap()).unwrap().objects, objects);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let indexed = INDEXED.split("---\n").last().unwrap();
    for file in [PYTORCH, PADDLE, TRAIN_JOB, JOBSET, indexed, VOLCANO, MPI, PADDLE_JOB, JAX] {
        let object = &documents::read(file.as_bytes()).unwrap().0[0].value;
        let mut exported = with(object.clone(), "metadata/uid", json!("1"));
        exported["metadata"]["creationTimestamp"] = Value::Null;
        let utf16 = |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{file}").encode_utf16().flat_map(unit).collect();
        let variants: [Vec<u8>; 9] = [
            file.replace('\n', "\r\n").into(),
            format!("\u{feff}{file}").into(),
            // Within a block of text, a comment would be part of the text.
            match file.split_once(">-") {
                Some((before, after)) => format!("{}>-{after}", before.replace('\n', " # note: x\n# more\n")).into(),
                None => file.replace('\n', " # note: x\n# more\n").into(),
            },
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
            format!("{object:#}").replace("  ", "\t").into(),
            object.to_string().into(),
            json!({"apiVersion": "v1", "kind": "List", "items": [exported]}).to_string().into(),
            format!("%YAML 1.1\n---\n{file}...\n").into(),
        ];
        for (at, variant) in variants.iter().enumerate() {
            assert_eq!(read(variant).unwrap().objects, read(file).unwrap().objects, "variant {at}");
        }
        let twice = 2 * read(file).unwrap().objects.len();
        assert_eq!(read(format!("\u{feff}{file}\u{feff}---\n{file}")).unwrap().objects.len(), twice);
        assert_eq!(read(format!("{object}\n{object}")).unwrap().objects.len(), twice);
    }
    let merged = PYTORCH.replace("    Master:", "    Master: &role").replace("      template: *pod", "      <<: *role");
    let (merged, plain) = (read(merged).unwrap(), read(PYTORCH).unwrap());
    assert_eq!((merged.objects, merged.warnings), (plain.objects, vec![]));
}

#[test]
fn a_broken_file_gives_its_line_and_key() {
    for (file, old, new, words) in [
        (PYTORCH, "replicas: 2", "replicas: two", "spec.pytorchReplicaSpecs.Worker.replicas: invalid type"),
        (PYTORCH, "replicas: 1", "replicas: 2", "spec.pytorchReplicaSpecs.Master.replicas: there can be only 1"),
        (PYTORCH, "    Worker:", "    Wroker:", "spec.pytorchReplicaSpecs.Wroker: the roles are Master, Worker"),
        (PYTORCH, "--steps=100]", "100]", "spec.pytorchReplicaSpecs.Master.template.spec.containers[0].command[3]:"),
        (PYTORCH, "backoffLimit: 3", "cleanPodPolicy: all", "spec.runPolicy.cleanPodPolicy: unknown variant"),
        (PYTORCH, "  name: train", "  name: 7", "metadata.name: expected text"),
        (PYTORCH, "      replicas: 2", "\treplicas: 2", "near replicas:"),
        (PYTORCH, "template: *pod", "template: *nope", "near template:"),
        (PADDLE, "nvidia.com/gpu: 1", "nvidia.com/gpu: one", "spec.trainer.resources.limits.nvidia.com/gpu:"),
        (PADDLE, "min-instance: 2\n    max", "Min-Instance: 20\n    max", "spec.trainer.min-instance: 20 is not"),
    ] {
        let line = file[..file.find(old).unwrap()].split('\n').count() as u64;
        let error = read(format!("kind: A\napiVersion: v1\n---\n{}", file.replace(old, new))).unwrap_err();
        assert!(
            error.message.starts_with(words) && error.line == Some(line + 3),
            "{error:?} is not {words} at {line} + 3"
        );
    }
}

#[test]
fn a_repeated_key_is_reported_and_the_last_stands() {
    let Converted { objects, warnings } =
        read(PYTORCH.replace("backoffLimit: 3", "backoffLimit: 3\n    backoffLimit: 4")).unwrap();
    assert_eq!(objects[0]["spec"]["restartLimit"], 4);
    assert_eq!(
        warnings,
        [Remark { line: Some(10), message: "backoffLimit: given twice; only this one counts".into() }]
    );
}

#[test]
fn files_that_are_no_manifests_are_refused_quickly() {
    let bomb: String = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    for file in [
        String::new(),
        "just words".into(),
        "[".repeat(100_000),
        format!("a0: &a0 x\n{bomb}"),
        " ".repeat(documents::MAX_FILE_BYTES + 1),
    ] {
        assert!(read(&file).is_err(), "{}", &file[..file.len().min(20)]);
    }
    assert_eq!(read(b"kind: A\nname: caf\xe9").unwrap_err().line, Some(2));
}

#[test]
fn no_value_of_the_wrong_type_anywhere_causes_a_panic() {
    fn pointers(value: &Value, at: String) -> Vec<String> {
        let inner: Vec<_> = match value {
            Value::Object(fields) => fields.iter().map(|(key, field)| (key.replace('/', "~1"), field)).collect(),
            Value::Array(items) => items.iter().enumerate().map(|(at, item)| (at.to_string(), item)).collect(),
            _ => Vec::new(),
        };
        inner.into_iter().flat_map(|(key, value)| pointers(value, format!("{at}/{key}"))).chain([at.clone()]).collect()
    }
    let tensorflow = PYTORCH.replace("PyTorchJob", "TFJob").replace("pytorchReplica", "tfReplica");
    let mut refused = 0;
    let files = [PYTORCH, PADDLE, &tensorflow, TRAIN_JOB, JOBSET, INDEXED, VOLCANO, MPI, PADDLE_JOB, JAX];
    for object in files.map(example).iter().chain([&trainjob::tests::with_every_part()]) {
        for pointer in pointers(object, String::new()) {
            for wrong in [json!(null), json!(-1), json!(u64::MAX), json!("é"), json!([]), json!([null]), json!({})] {
                let mut broken = object.clone();
                *broken.pointer_mut(&pointer).unwrap() = wrong;
                refused += usize::from(read(broken.to_string()).is_err());
            }
        }
    }
    assert!(refused > 300);
}
