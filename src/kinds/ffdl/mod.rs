//! FfDL's manifests, which are converted, and the names, variables and keys in etcd that its learners rely on.

mod code;
mod convert;
mod coordination;
mod etcd;
mod keys;
mod learners;
mod manifest;
mod metrics;
mod store;

#[cfg(test)]
mod tests;

use std::{fs::File, path::PathBuf, sync::Arc};

use clap::{ArgMatches, Args, Command};
use convert::FfdlSettings;
use serde::Deserialize;
use serde_json::Value;

use super::{Converter, FlagError, JobKind, Purpose, Settings, documents, elastic::spec::Learners, read_flags};
use crate::{controller::Extension, model::PodConvention};

pub struct Ffdl;

#[derive(Args)]
struct FfdlConvertFlags {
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

impl JobKind for Ffdl {
    fn names(&self) -> &'static [&'static str] {
        &["FfDL manifest"]
    }

    fn add_convert_flags(&self, command: Command) -> Command {
        FfdlConvertFlags::augment_args(command)
    }

    fn converter(&self, flags: &ArgMatches, settings: &Settings) -> Result<Converter, FlagError> {
        let FfdlConvertFlags { framework_images, user_id, zone } = read_flags(flags)?;
        let images = |file: &PathBuf| {
            let bytes = File::open(file).and_then(documents::read_within_limit).map_err(|error| error.to_string());
            let images = bytes.and_then(|bytes| documents::read_as(&bytes).map_err(|remark| remark.message));
            images.map_err(|why| format!("cannot use {} (--framework-images): {why}", file.display()))
        };
        Ok(convert::converter(FfdlSettings {
            images: framework_images.as_ref().map(images).transpose().map_err(FlagError::Unusable)?.unwrap_or_default(),
            code: settings
                .model
                .as_ref()
                .map(|path| code::read(path, &settings.file))
                .transpose()
                .map_err(FlagError::Unusable)?,
            nonce: (settings.purpose == Purpose::Submit).then(|| fastrand::u64(..)),
            user_id,
            zone,
        }))
    }

    fn add_run_flags(&self, command: Command) -> Command {
        coordination::EtcdFlags::augment_args(command)
    }

    fn extension(&self, flags: &ArgMatches) -> Result<Option<Arc<dyn Extension>>, FlagError> {
        coordination::extension(read_flags(flags)?)
    }

    fn convention(&self, _: &str, _: &str, spec: &Value) -> Option<Arc<dyn PodConvention>> {
        Some(Arc::new(Learners::deserialize(spec.get("ffdl")?).ok()?))
    }
}
