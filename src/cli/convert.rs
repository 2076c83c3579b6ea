//! `bellows convert`: a file in, manifests on standard output, and warnings on standard error.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use clap::{ArgMatches, Args, value_parser};

use serde_json::Value;

use super::{Error, print};
use crate::{
    api,
    kinds::{self, Purpose, Remark, read_within_limit},
    model::{Kind, MAX_REPLICAS, printable},
};

#[derive(Args)]
pub struct ConvertFlags {
    /// YAML or JSON with one or more objects, or - for standard input. Other kinds pass through
    #[arg(default_value = "-")]
    file: PathBuf,
    #[command(flatten)]
    conversion: Conversion,
}

#[derive(Args)]
pub struct Conversion {
    /// The fewest trainers [default: the file's own, or else 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_REPLICAS)))]
    min: Option<u32>,
    /// The most trainers [default: the file's own, or else --min]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_REPLICAS)))]
    max: Option<u32>,
    /// The image for a converted job's own etcd, if it has one
    #[arg(long, value_name = "IMAGE", default_value = api::DEFAULT_ETCD_IMAGE)]
    etcd_image: String,
    /// Let each job's pods reach only each other and DNS
    #[arg(long)]
    pub isolated: bool,
    /// With an FfDL manifest: the model's code, as a folder or a zip file
    #[arg(value_name = "MODEL")]
    pub model: Option<PathBuf>,
}

pub fn convert(ConvertFlags { file, conversion }: &ConvertFlags, matches: &ArgMatches) -> Result<(), Error> {
    print(&api::yaml_stream(&conversion.read(file, Purpose::Convert, matches)?)?)
}

impl Conversion {
    pub fn bounds(&self) -> Result<(Option<u32>, Option<u32>), Error> {
        match self.min.zip(self.max) {
            Some((min, max)) if min > max => Err(Error::Misuse(format!("--min {min} is above --max {max}"))),
            _ => Ok((self.min, self.max)),
        }
    }

    /// The file's objects, with its jobs as ElasticJobs. Warnings go to standard error. `matches` has the kinds' flags.
    pub fn read(&self, file: &Path, purpose: Purpose, matches: &ArgMatches) -> Result<Vec<Value>, Error> {
        let ((min, max), is_piped) = (self.bounds()?, file.as_os_str() == "-");
        let source = if is_piped { "standard input".into() } else { file.display().to_string() };
        let place = |Remark { line, message }| match line {
            Some(line) => format!("{source}, line {line}: {message}"),
            None => format!("{source}: {message}"),
        };
        if file.is_dir() || file.extension().is_some_and(|extension| extension == "zip") {
            return Err(Error::Input(format!(
                "{source} is no manifest; a model's code goes after one, as in manifest.yml {source}"
            )));
        }
        let bytes =
            if is_piped { read_within_limit(io::stdin()) } else { File::open(file).and_then(read_within_limit) };
        let bytes = bytes.map_err(|error| Error::Input(format!("cannot read {source}: {error}")))?;
        let options = api::Options { etcd_image: self.etcd_image.clone(), api_server_ip: None };
        let settings = kinds::Settings { min, max, options, purpose, file: file.into(), model: self.model.clone() };
        let converters = kinds::converters(matches, &settings)?;
        let converted = kinds::convert(&bytes, &settings, &converters).map_err(|error| Error::Input(place(error)))?;
        for warning in converted.warnings {
            // Nobody may be listening, and that must not cost the output.
            let _ = writeln!(io::stderr(), "warning: {}", printable(&place(warning)));
        }
        let mut objects = converted.objects;
        for job in objects.iter_mut().filter(|object| self.isolated && is_job(object) && object["spec"].is_object()) {
            job["spec"]["isolated"] = true.into();
        }
        Ok(objects)
    }
}

pub fn is_job(object: &Value) -> bool {
    let text = |key: &str| object[key].as_str().unwrap_or_default();
    Kind::ELASTIC_JOB.is(text("apiVersion"), text("kind"))
}
