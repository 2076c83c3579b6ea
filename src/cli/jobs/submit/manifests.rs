//! What `bellows submit` sends: the objects of a file, or a job made from flags.

use clap::{ArgMatches, Args, value_parser};
use serde_json::{Value, json};

use crate::{
    cli::{
        Error,
        convert::{Conversion, is_job},
        jobs::session::JobName,
        plugin::Plugins,
    },
    lifecycle::runtime,
    model::{Kind, RuntimeId, parse_quantity},
};

#[derive(Args)]
#[command(next_help_heading = "A job without a file")]
pub struct JobFlags {
    /// The trainers' image
    #[arg(long)]
    image: Option<String>,
    /// GPUs (nvidia.com/gpu) for each trainer
    #[arg(long, value_name = "N", requires = "image", value_parser = value_parser!(u32).range(0..=1024))]
    gpus: Option<u32>,
    /// A GPU type that it may run on, as in H100 or A100-80GB. May be repeated [default: any]
    #[arg(long, value_name = "TYPE", requires = "gpus", value_delimiter = ',')]
    gpu_type: Vec<String>,
    /// The least memory of each GPU, as in 40Gi
    #[arg(long, value_name = "AMOUNT", requires = "gpus", value_parser = quantity)]
    gpu_memory: Option<String>,
    /// CPUs for each trainer, as in 4 or 500m
    #[arg(long, value_name = "AMOUNT", requires = "image", value_parser = quantity)]
    cpus: Option<String>,
    /// Memory for each trainer, as in 16Gi
    #[arg(long, value_name = "AMOUNT", requires = "image", value_parser = quantity)]
    memory: Option<String>,
    /// How trainers find each other [default: Torch]
    #[arg(long, requires = "image", ignore_case = true, value_parser = runtime::names())]
    runtime: Option<String>,
    /// An environment variable. May be repeated
    #[arg(short, long, value_name = "NAME=VALUE", requires = "image", value_parser = |text: &str| pair(text, '='))]
    env: Vec<(String, String)>,
    /// Mount a PersistentVolumeClaim, such as one for checkpoints. May be repeated
    #[arg(long, value_name = "CLAIM:PATH", requires = "image", value_parser = |text: &str| pair(text, ':'))]
    volume: Vec<(String, String)>,
    /// What each trainer runs [default: the image's own command]
    #[arg(last = true, requires = "image")]
    command: Vec<String>,
}

fn quantity(text: &str) -> Result<String, &'static str> {
    parse_quantity("", text).map(|_| text.into()).ok_or("write a Kubernetes quantity, such as 4, 500m or 16Gi")
}

fn pair(text: &str, between: char) -> Result<(String, String), String> {
    let pair = text.split_once(between).filter(|(first, _)| !first.is_empty());
    pair.map(|(first, second)| (first.into(), second.into()))
        .ok_or(format!("write two parts with {between} between them"))
}

/// `source` is a file, or with an image the job's name.
pub fn manifests(
    source: &str,
    conversion: &Conversion,
    flags: &JobFlags,
    matches: &ArgMatches,
    plugins: Plugins,
) -> Result<Vec<Value>, Error> {
    let Some(image) = &flags.image else { return from_file(source, conversion, matches, plugins) };
    if conversion.model.is_some() {
        return Err(Error::Misuse("write -- in front of the trainers' command".into()));
    }
    let misnamed = |why: &str| Error::Misuse(format!("{source:?} is no name: {why}"));
    let name = match source.parse::<JobName>().map_err(misnamed)? {
        job if job.may_be(Kind::ELASTIC_JOB) => job.name,
        _ => return Err(misnamed("write only NAME, and give the namespace with -n")),
    };
    let min = conversion.bounds()?.0.unwrap_or(1);
    let amounts = |pairs: &[(&str, Option<String>)]| -> Value {
        pairs.iter().filter_map(|(name, amount)| Some((*name, amount.clone()?))).collect()
    };
    let gpus = flags.gpus.filter(|gpus| *gpus > 0).map(|gpus| gpus.to_string());
    let volumes = flags.volume.iter().enumerate().map(|(at, (claim, path))| {
        let name = format!("volume-{at}");
        (json!({"name": name, "persistentVolumeClaim": {"claimName": claim}}), json!({"name": name, "mountPath": path}))
    });
    let (volumes, mounts): (Vec<_>, Vec<_>) = volumes.unzip();
    let container = json!({
        "name": "trainer",
        "image": image,
        "command": flags.command,
        "env": flags.env.iter().map(|(name, value)| json!({"name": name, "value": value})).collect::<Value>(),
        "volumeMounts": mounts,
        "resources": {
            "requests": amounts(&[("cpu", flags.cpus.clone())]),
            "limits": amounts(&[("nvidia.com/gpu", gpus), ("memory", flags.memory.clone())]),
        },
    });
    let runtime = flags
        .runtime
        .as_ref()
        .and_then(|given| runtime::names().into_iter().find(|known| known.eq_ignore_ascii_case(given)));
    let template = json!({"spec": {"containers": [container], "volumes": volumes}});
    let mut trainers = json!({"min": min, "max": conversion.bounds()?.1.unwrap_or(min), "template": template});
    if !flags.gpu_type.is_empty() {
        trainers["gpuTypes"] = json!(flags.gpu_type);
    }
    if let Some(memory) = &flags.gpu_memory {
        trainers["minGpuMemory"] = json!(memory);
    }
    let names = Kind::ELASTIC_JOB;
    let spec = json!({"runtime": runtime.unwrap_or(RuntimeId::default().name), "trainers": trainers, "isolated": conversion.isolated});
    Ok(vec![json!({"apiVersion": names.api_version, "kind": names.kind, "metadata": {"name": name}, "spec": spec})])
}

fn from_file(file: &str, conversion: &Conversion, matches: &ArgMatches, plugins: Plugins) -> Result<Vec<Value>, Error> {
    if file != "-" && !file.contains(['.', '/']) && !std::path::Path::new(file).exists() {
        return Err(Error::Misuse(format!("there is no file {file}; for a job of that name, give --image")));
    }
    let objects = conversion.read(file.as_ref(), crate::kinds::Purpose::Submit, matches)?;
    if objects.iter().any(is_job) {
        Ok(objects)
    } else if let Some(why) =
        objects.iter().find_map(|object| plugins.iter().find_map(|plugin| plugin.why_not_submitted(object)))
    {
        Err(Error::Input(format!("{file} {why}, and is applied as it is: kubectl apply -f {file}")))
    } else {
        Err(Error::Input(format!("{file} has no {}", crate::kinds::list_names(""))))
    }
}
