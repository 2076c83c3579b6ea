//! Every kind of job that is served or converted. Each is a folder that implements [`JobKind`], and is listed in [`ALL`].

mod convert;
mod documents;
pub mod elastic;
mod ffdl;
mod indexed_job;
mod jaxjob;
mod jobset;
mod kubeflow;
mod mpijob;
mod paddle;
mod paddlejob;
mod replicas;
mod trainjob;
mod volcano;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use clap::{ArgMatches, Command, FromArgMatches};
use convert::Converter;
pub use convert::{Purpose, Settings, convert};
pub use documents::{Remark, read_settings, read_within_limit};
pub use replicas::own_host_in;
use serde_json::Value;

use crate::{
    api::{JobApi, Options},
    controller::Extension,
    model::{JobKey, PodConvention},
};

/// In the order in which each is offered a document to convert.
pub const ALL: &[&dyn JobKind] = &[
    &ffdl::Ffdl,
    &elastic::Elastic,
    &kubeflow::Kubeflow,
    &trainjob::TrainJob,
    &jobset::JobSet,
    &indexed_job::IndexedJob,
    &volcano::Volcano,
    &mpijob::MpiJob,
    &jaxjob::JaxJob,
    &paddlejob::PaddleJob,
    &paddle::Paddle,
];

/// `flags` are those of the command at hand, and a kind reads the ones that it added.
pub trait JobKind: Sync {
    /// What messages call its manifests.
    fn names(&self) -> &'static [&'static str];

    /// Whether a manifest is, or looks like, one of its jobs. One that is not converted then deserves a warning.
    fn recognises(&self, _api_version: &str, kind: &str) -> bool {
        self.names().contains(&kind)
    }

    /// Adds its flags to `convert` and `submit`.
    fn add_convert_flags(&self, command: Command) -> Command {
        command
    }

    /// What turns its manifests into ElasticJobs.
    fn converter(&self, flags: &ArgMatches, settings: &Settings) -> Result<Converter, FlagError>;

    /// Adds its flags to `run`.
    fn add_run_flags(&self, command: Command) -> Command {
        command
    }

    /// How its objects are read and written, if they are served in place. Only the daemon has `flags`.
    fn api(&self, _flags: Option<&ArgMatches>, _options: &Options) -> Option<Arc<dyn JobApi>> {
        None
    }

    /// What it adds to the daemon's loops.
    fn extension(&self, _flags: &ArgMatches) -> Result<Option<Arc<dyn Extension>>, FlagError> {
        Ok(None)
    }

    /// What the pods of an ElasticJob with this spec keep of its old controller's conventions.
    fn convention(&self, _namespace: &str, _name: &str, _spec: &Value) -> Option<Arc<dyn PodConvention>> {
        None
    }

    /// The job of this kind that the daemon made an ElasticJob for, and would make it for again.
    fn owner(&self, _elastic_job: &Value) -> Option<JobKey> {
        None
    }

    /// Translates its old controller's command line. `None` if these words are not that.
    fn old_command_line(&self, _words: &[String]) -> Option<Result<OldCommandLine, String>> {
        None
    }

    /// What `bellows --help` says of that.
    fn old_command_line_help(&self) -> Option<&'static str> {
        None
    }
}

#[derive(Debug)]
pub enum FlagError {
    /// The flag's value is wrong.
    Value(String),
    /// What it names cannot be used.
    Unusable(String),
}

#[derive(Debug, Default, PartialEq)]
pub struct OldCommandLine {
    /// The flags of `bellows run`.
    pub flags: Vec<String>,
    pub server: Option<http::Uri>,
    pub in_cluster: bool,
    /// The text to print, if the command line asks for help.
    pub usage: Option<&'static str>,
    pub warnings: Vec<String>,
}

fn read_flags<Flags: FromArgMatches>(given: &ArgMatches) -> Result<Flags, FlagError> {
    Flags::from_arg_matches(given).map_err(|error| FlagError::Value(error.to_string()))
}

pub fn converters(flags: &ArgMatches, settings: &Settings) -> Result<Vec<Converter>, FlagError> {
    ALL.iter().map(|kind| kind.converter(flags, settings)).collect()
}

pub fn apis(flags: Option<&ArgMatches>, options: &Options) -> Vec<Arc<dyn JobApi>> {
    ALL.iter().filter_map(|kind| kind.api(flags, options)).collect()
}

/// "A, B or C", of all the manifests that can be submitted but `except`.
pub fn list_names(except: &str) -> String {
    let mut names: Vec<_> = ALL.iter().flat_map(|kind| kind.names()).copied().filter(|name| *name != except).collect();
    let last = names.pop().unwrap_or_default();
    format!("{} or {last}", names.join(", "))
}
