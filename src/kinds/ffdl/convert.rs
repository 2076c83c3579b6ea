//! An FfDL manifest as an ElasticJob, with a Secret for its password and ConfigMaps for its code.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{
    manifest::{Framework, KEYS, Manifest, bytes, given, number, required},
    metrics, store,
};
use crate::{
    api::{self, labels},
    kinds::{Converter, Purpose, Settings, documents::read_as, elastic::read_spec},
    model::{Kind, fingerprint, keep_end, keep_start},
};

/// Code travels in ConfigMaps, which etcd has to hold.
pub const MAX_CODE_BYTES: usize = 8 << 20;
pub(super) const CODE_PART_BYTES: usize = 700 << 10;
const IMAGES: [(&str, &str); 8] = [
    ("caffe", "bvlc/caffe:{version}"),
    ("caffe2", "caffe2ai/caffe2:{version}"),
    ("custom", "{version}"),
    ("h2o3", "opsh2oai/h2o3-ffdl:{version}"),
    ("horovod", "uber/horovod:{version}"),
    ("pytorch", "pytorch/pytorch:{version}"),
    ("pytorchmpi", "tomcli/pytorch:{version}"),
    ("tensorflow", "tensorflow/tensorflow:{version}"),
];
const MPI_FRAMEWORKS: [&str; 2] = ["horovod", "pytorchmpi"];
/// A shell passes no signal on. So what the command is running gets SIGTERM too, and its shell waits for that to end.
pub(super) const LAUNCH: &str = r#"mkdir -p "$RESULT_DIR" "$CHECKPOINT_DIR" && cd "$MODEL_DIR" || exit
export PYTHONPATH="$MODEL_DIR${PYTHONPATH:+:$PYTHONPATH}"
"`command -v bash || echo sh`" -c "trap 'exit 143' TERM; $TRAINING_COMMAND" & shell=$!
trap 'kill $shell `grep -lsw "^PPid:.$shell" /proc/[0-9]*/status | cut -d/ -f3`' TERM
wait $shell; code=$?; wait; exit $code"#;

#[derive(Clone, Debug, Default)]
pub struct FfdlSettings {
    /// By `framework` or `framework:version`, before the built-in ones.
    pub images: BTreeMap<String, String>,
    /// A zip file.
    pub code: Option<Vec<u8>>,
    /// Tells one submission of a manifest from the next. Without it the manifest alone decides the job's name.
    pub nonce: Option<u64>,
    pub user_id: Option<String>,
    pub zone: Option<String>,
}

pub fn converter(options: FfdlSettings) -> Converter {
    let refuse = |why: &str| Some(Err(why.to_owned().into()));
    Box::new(move |source, warnings| match is_manifest(source.object) {
        true if source.all.len() > 1 => refuse("an FfDL manifest must be alone in its file"),
        true => Some(
            read_as(source.file)
                .and_then(|manifest| Ok(convert(&manifest, source.object, source.settings, &options, warnings)?)),
        ),
        false if options.code.is_some() => {
            refuse("this is no FfDL manifest, so it takes no model folder; use spec.inputs")
        }
        false => None,
    })
}

fn is_manifest(document: &Value) -> bool {
    document["kind"].is_null()
        && document["apiVersion"].is_null()
        && ["framework", "data_stores", "learners", "name"].iter().any(|key| !document[key].is_null())
}

fn convert(
    manifest: &Manifest,
    document: &Value,
    settings: &Settings,
    options: &FfdlSettings,
    warnings: &mut Vec<String>,
) -> Result<Vec<Value>, String> {
    let unknown =
        document.as_object().into_iter().flat_map(|all| all.keys()).filter(|key| !KEYS.contains(&key.as_str()));
    warnings.extend(unknown.map(|key| format!("{key}: not a key of an FfDL manifest, so it is ignored")));
    let title = required("name", &manifest.name)?;
    let framework = manifest.framework.as_ref().ok_or("framework: missing")?;
    let (framework_name, version) =
        (required("framework.name", &framework.name)?, required("framework.version", &framework.version)?);
    let command = one_command(required("framework.command", &framework.command)?);
    let [data_store] = manifest.data_stores.as_deref().unwrap_or_default() else {
        return Err("data_stores: there must be exactly one".into());
    };

    let hash = fingerprint(
        &json!([options.nonce, title, given(&manifest.version), framework_name, version, command, "ffdl"]).to_string(),
    );
    let (name, id) = (format!("{}-{}", slug(title), keep_end(&hash, 5)), format!("training-{}", keep_end(&hash, 9)));
    let secret = format!("{name}-store");
    let mut store = store::store(data_store, &id, &secret, warnings)?;
    let mut others = Vec::new();
    match (&store.credentials, settings.purpose) {
        (Some(credentials), Purpose::Submit) => others.push(companion("Secret", &secret, &name, "stringData", credentials.clone())),
        (Some(_), Purpose::Convert) => warnings.push(format!(
            "data_stores[0].connection.password: never printed. `bellows submit` makes the Secret, or you can: \
             kubectl create secret generic {secret} --from-literal=AWS_ACCESS_KEY_ID=USER --from-literal=AWS_SECRET_ACCESS_KEY=PASSWORD"
        )),
        (None, _) => {}
    }
    match &options.code {
        Some(zip) => store.inputs.insert(0, code_input(zip, &name, &mut others)),
        None => {
            warnings.push("framework.command: no model folder or zip file was given, so MODEL_DIR will be empty".into())
        }
    }

    let learners = number("learners", &manifest.learners)?.map_or(1, |learners| learners.max(1.0) as u32);
    let mut size = bytes("storage", &manifest.storage)?.filter(|size| *size > 0);
    if store.outputs.is_empty() {
        warnings.push("data_stores[0]: it has no training_results, so the results stay on a volume claim".into());
        size = size.or(Some(1));
    }
    if learners > 1 && size.is_none() {
        warnings.push("learners: unless the daemon has a pool or a default size, each has a /job and a RESULT_DIR of its own; if they meet through files, add `storage: 20GiB`".into());
    }
    let (min, max) = settings.bounds((learners, learners));
    // FfDL too ran a single process without mpirun.
    let has_ranks = max > 1 || number("gpus", &manifest.gpus)?.is_some_and(|gpus| gpus >= 2.0);
    let uses_mpi = has_ranks && MPI_FRAMEWORKS.iter().any(|name| name.eq_ignore_ascii_case(framework_name));
    let command = if uses_mpi { under_mpirun(&command, warnings) } else { command };
    let labels = json!({"user_id": label(options.user_id.as_deref().unwrap_or_default()), "framework": label(&format!("{framework_name}{version}"))});
    let template = template(manifest, &image(framework, framework_name, version, options)?, &command, &store, labels)?;
    let spec = json!({
        "runtime": if uses_mpi { "MPI" } else { "Gang" },
        "restartLimit": 0,
        "ffdl": {"trainingId": id, "name": name, "userId": options.user_id, "framework": keep_start(framework_name, 63)},
        "trainers": {"min": min, "max": max, "sharedMemory": (framework_name == "pytorch").then_some("4Gi"), "template": template},
        "storage": {"size": size.map(|size| size.to_string()), "zone": options.zone},
        "inputs": store.inputs,
        "outputs": store.outputs,
        "progress": manifest.evaluation_metrics.as_ref().and_then(|metrics| metrics::progress(metrics, warnings)),
    });
    let notes = json!({"bellows.dev/ffdl-name": title, "bellows.dev/ffdl-version": given(&manifest.version), "kubernetes.io/description": given(&manifest.description)});
    let (names, metadata) =
        (Kind::ELASTIC_JOB, json!({"name": name, "labels": {"training_id": id}, "annotations": notes}));
    let job = api::without_nulls(
        json!({"apiVersion": names.api_version, "kind": names.kind, "metadata": metadata, "spec": spec}),
    );
    match read_spec(&name, &job["spec"], &settings.options) {
        (_, Some(problem)) if problem.starts_with("spec.trainers.max") => Err(format!("learners: {problem}")),
        (_, Some(problem)) => Err(format!("framework: as an ElasticJob it is invalid: {problem}")),
        _ => Ok(others.into_iter().chain([job]).collect()),
    }
}

fn template(
    manifest: &Manifest,
    image: &str,
    command: &str,
    store: &store::Store,
    mut labels: Value,
) -> Result<Value, String> {
    let amount = |field: &str, text| match number(field, text)? {
        Some(amount) if amount < 0.0 => Err(format!("{field}: it cannot be below 0")),
        amount => Ok(amount.unwrap_or(0.0)),
    };
    let (cpus, gpus) = (amount("cpus", &manifest.cpus)?, amount("gpus", &manifest.gpus)?.trunc());
    let millicores = if cpus == 0.0 { 5000.0 } else { (cpus * 1000.0).round().max(1.0) };
    let memory =
        bytes("memory", &manifest.memory)?.map_or(512_000_000, |bytes| if bytes == 0 { 12 << 30 } else { bytes });
    let amounts = json!({"cpu": format!("{millicores}m"), "memory": memory.to_string(), "nvidia.com/gpu": (gpus > 0.0).then(|| gpus.to_string())});

    let gpu_type = label(given(&manifest.gpu_type).unwrap_or("nvidia-TeslaK80"));
    let away = |key: &str| json!({"key": format!("node.kubernetes.io/{key}"), "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 30});
    let mut tolerations = vec![away("not-ready"), away("unreachable")];
    let selector = if gpu_type == "CPU" {
        json!({"gpu/nvidia": "NA"})
    } else {
        tolerations.push(json!({"key": "dedicated", "operator": "Equal", "value": "gpu-task", "effect": "NoSchedule"}));
        json!((gpus > 0.0).then(|| json!({"ibm-cloud.kubernetes.io/gpu-type": gpu_type})))
    };
    labels["gpu_type"] = gpu_type.into();

    // The kubelet would take these for its own.
    let plain =
        [("TRAINING_COMMAND", command.replace("$$", "$$$$").replace("$(", "$$(")), ("GPU_COUNT", format!("{gpus:.6}"))];
    let plain = plain.iter().chain(&store.variables).map(|(name, value)| json!({"name": name, "value": value}));
    let of_pod = [("DOWNWARD_API_POD_NAME", "metadata.name"), ("DOWNWARD_API_POD_NAMESPACE", "metadata.namespace")];
    let of_pod = of_pod.map(|(name, path)| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}));
    let some = |list: &[Value]| (!list.is_empty()).then(|| list.to_vec());
    let container = json!({
        "name": "learner",
        "image": image,
        "command": ["sh", "-c", LAUNCH],
        "env": plain.chain(of_pod).collect::<Value>(),
        "resources": {"requests": amounts, "limits": amounts},
        "volumeMounts": some(&store.mounts),
    });
    Ok(json!({"metadata": {"labels": labels}, "spec": {
        "containers": [container],
        "volumes": some(&store.volumes),
        "automountServiceAccountToken": false,
        "nodeSelector": selector,
        "tolerations": tolerations,
    }}))
}

fn image(framework: &Framework, name: &str, version: &str, options: &FfdlSettings) -> Result<String, String> {
    let own = options.images.get(&format!("{name}:{version}")).or(options.images.get(name)).map(String::as_str);
    let pattern = own.or(IMAGES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, image)| *image));
    let pattern = pattern
        .ok_or(format!("framework.name: no image is known for {name} {version}; name one with --framework-images"))?;
    Ok(pattern.replace("{version}", given(&framework.image_tag).filter(|_| name != "custom").unwrap_or(version)))
}

/// Manifests continue a command on indented lines, whose line ends YAML keeps. A script's own layout is left alone.
pub(super) fn one_command(written: &str) -> String {
    let is_script = written.contains("<<")
        || written.split([' ', ';', '\n']).any(|word| ["then", "do", "case", "{"].contains(&word));
    let mut command = String::new();
    for line in written.lines().filter(|line| is_script || !line.trim().is_empty()) {
        let continues = line.trim_start().starts_with('-') && !written.contains("<<")
            || (line.starts_with([' ', '\t']) && !is_script);
        match command.is_empty() {
            true => command.push_str(line),
            false if continues && !command.ends_with('\\') => {
                command = format!("{} {}", command.trim_end(), line.trim())
            }
            false => command = format!("{command}\n{line}"),
        }
    }
    command
}

/// FfDL put `mpirun` in front of the command's text, so that may begin with options for it.
fn under_mpirun(command: &str, warnings: &mut Vec<String>) -> String {
    let mut programs = command.split([' ', ';', '&', '\n']).filter_map(|word| word.rsplit('/').next());
    if programs.any(|program| ["mpirun", "mpiexec", "horovodrun"].contains(&program)) {
        return command.into();
    }
    let line = command.replace("\\\n", " ");
    if [";", "&&", "\n"].iter().any(|separator| line.trim_end().trim_end_matches(';').contains(separator)) {
        warnings.push("framework.command: as under FfDL, mpirun runs only the first of its commands, and the first learner runs the rest alone; to choose another, write mpirun in front of it".into());
    }
    format!("mpirun -x PYTHONPATH {command}")
}

fn code_input(zip: &[u8], job: &str, objects: &mut Vec<Value>) -> Value {
    let mut sources = Vec::new();
    for (number, part) in (1..).zip(zip.chunks(CODE_PART_BYTES)) {
        let name = format!("{job}-code-{number}");
        let data = json!({format!("model.zip.{number:03}"): BASE64_STANDARD.encode(part)});
        objects.push(companion("ConfigMap", &name, job, "binaryData", data));
        sources.push(json!({"configMap": {"name": name}}));
    }
    json!({"folder": "Code", "volume": {"projected": {"sources": sources}}, "unpack": true})
}

fn companion(kind: &str, name: &str, job: &str, key: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": {labels::COMPANION: job}}, key: data})
}

fn slug(title: &str) -> String {
    let lower = title.to_lowercase();
    let words: Vec<&str> = lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if words.is_empty() { "training".into() } else { keep_start(&words.join("-"), 30).trim_end_matches('-').into() }
}

fn label(text: &str) -> String {
    let safe: String =
        text.chars().map(|c| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '-' }).take(63).collect();
    safe.trim_matches(['-', '_', '.']).into()
}
