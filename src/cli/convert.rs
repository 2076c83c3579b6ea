//! `bellows convert`: a file in, manifests on standard output, and warnings on standard error.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use clap::{Args, value_parser};

use serde_json::Value;

use super::{Error, print};
use crate::{
    api,
    kinds::{self, Purpose, Remark},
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
    /// Make a TrainingJob's pods as the Paddle operator's -outter did
    #[arg(long)]
    outter: bool,
    /// The image of the etcd in a fault-tolerant TrainingJob's master
    #[arg(long, value_name = "IMAGE", default_value = api::DEFAULT_ETCD_IMAGE)]
    etcd_image: String,
    /// Let each job's pods reach only each other and DNS
    #[arg(long)]
    pub isolated: bool,
    /// With an FfDL manifest: the model's code, as a folder or a zip file
    #[arg(value_name = "MODEL")]
    pub model: Option<PathBuf>,
    /// YAML that maps FRAMEWORK or FRAMEWORK:VERSION to an image, in which {version} is filled in
    #[arg(long, env = "BELLOWS_FRAMEWORK_IMAGES", value_name = "FILE", help_heading = "FfDL manifests")]
    framework_images: Option<PathBuf>,
    /// For the label user_id and the coordination key userid
    #[arg(long, value_name = "ID", help_heading = "FfDL manifests")]
    user_id: Option<String>,
    /// The zone that the job and its volume keep to
    #[arg(long, value_name = "NAME", help_heading = "FfDL manifests")]
    zone: Option<String>,
}

pub fn convert(ConvertFlags { file, conversion }: &ConvertFlags) -> Result<(), Error> {
    print(&api::yaml_stream(&conversion.read(file, Purpose::Convert)?)?)
}

impl Conversion {
    pub fn bounds(&self) -> Result<(Option<u32>, Option<u32>), Error> {
        match self.min.zip(self.max) {
            Some((min, max)) if min > max => Err(Error::Misuse(format!("--min {min} is above --max {max}"))),
            _ => Ok((self.min, self.max)),
        }
    }

    /// The file's objects, with its jobs as ElasticJobs. Warnings go to standard error.
    pub fn read(&self, file: &Path, purpose: Purpose) -> Result<Vec<Value>, Error> {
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
        let options = api::Options { etcd_image: self.etcd_image.clone(), outter: self.outter, api_server_ip: None };
        let converted = kinds::convert(
            &bytes,
            &kinds::Settings { min, max, options, purpose, ffdl: self.for_ffdl(file, purpose)? },
        )
        .map_err(|error| Error::Input(place(error)))?;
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

    fn for_ffdl(&self, manifest: &Path, purpose: Purpose) -> Result<kinds::FfdlSettings, Error> {
        let images = |file: &PathBuf| {
            let bytes = File::open(file).and_then(read_within_limit).map_err(|error| error.to_string());
            let images = bytes.and_then(|bytes| kinds::read_as(&bytes).map_err(|remark| remark.message));
            images.map_err(|why| Error::Input(format!("cannot use {} (--framework-images): {why}", file.display())))
        };
        Ok(kinds::FfdlSettings {
            images: self.framework_images.as_ref().map(images).transpose()?.unwrap_or_default(),
            code: self
                .model
                .as_ref()
                .map(|path| kinds::ffdl::code::read(path, manifest))
                .transpose()
                .map_err(Error::Input)?,
            nonce: (purpose == Purpose::Submit).then(|| fastrand::u64(..)),
            user_id: self.user_id.clone(),
            zone: self.zone.clone(),
        })
    }
}

/// One byte more than the limit is enough to refuse the file.
fn read_within_limit(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(kinds::MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
}

pub fn is_job(object: &Value) -> bool {
    let text = |key: &str| object[key].as_str().unwrap_or_default();
    api::kind_of(text("apiVersion"), text("kind")) == Some(Kind::ElasticJob)
}
