//! The Paddle operator's TrainingJob, which is served in place, with that operator's flags and what it leaves behind.

mod convert;
mod decode;
mod handover;
mod job;
mod leftover;
mod old_flags;
mod pods;
mod spec;
mod status;
mod takeover;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use clap::{ArgAction, ArgMatches, Args, Command, builder::BoolishValueParser};
use pods::Options;
use serde_json::Value;
use spec::KIND;

use super::{Converter, FlagError, JobKind, OldCommandLine, Settings, read_flags};
use crate::{
    api::{self, JobApi, Reading},
    controller::Extension,
    model::{Kind, Status},
};

pub struct Paddle;

#[derive(Args)]
struct PaddleRunFlags {
    /// Serve the Paddle operator's TrainingJobs. Turn it off while that operator still runs
    #[arg(long, env = "BELLOWS_TRAINING_JOBS", default_value = "true", help_heading = "Paddle")]
    #[arg(value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    training_jobs: bool,
    /// Make TrainingJobs' pods as the Paddle operator's -outter did, for Paddle's public images
    #[arg(long, env = "BELLOWS_OUTTER", default_value = "false", help_heading = "Paddle")]
    #[arg(value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    outter: bool,
}

#[derive(Args)]
struct PaddleConvertFlags {
    /// Make a TrainingJob's pods as the Paddle operator's -outter did
    #[arg(long)]
    outter: bool,
}

impl JobKind for Paddle {
    fn names(&self) -> &'static [&'static str] {
        const { &[KIND.0.kind] }
    }

    fn add_convert_flags(&self, command: Command) -> Command {
        PaddleConvertFlags::augment_args(command.next_help_heading(None))
    }

    fn converter(&self, flags: &ArgMatches, settings: &Settings) -> Result<Converter, FlagError> {
        let options = Options::new(&settings.options, read_flags::<PaddleConvertFlags>(flags)?.outter);
        Ok(Box::new(move |source, warnings| {
            source.is(KIND.group(), KIND.kind).then(|| {
                source.to_elastic_job(warnings, |name, object, settings, warnings| {
                    convert::training_job(name, object, settings, &options, warnings)
                })
            })
        }))
    }

    fn add_run_flags(&self, command: Command) -> Command {
        PaddleRunFlags::augment_args(command)
    }

    fn api(&self, flags: Option<&ArgMatches>, options: &api::Options) -> Option<Arc<dyn JobApi>> {
        let PaddleRunFlags { training_jobs, outter } = flags
            .and_then(|flags| read_flags(flags).ok())
            .unwrap_or(PaddleRunFlags { training_jobs: true, outter: false });
        Some(Arc::new(Api { is_served: training_jobs, options: Options::new(options, outter) }))
    }

    fn extension(&self, flags: &ArgMatches) -> Result<Option<Arc<dyn Extension>>, FlagError> {
        Ok(read_flags::<PaddleRunFlags>(flags)?.training_jobs.then(|| Arc::new(takeover::Takeover::new()) as _))
    }

    fn old_command_line(&self, words: &[String]) -> Option<Result<OldCommandLine, String>> {
        old_flags::translate(words)
    }

    fn old_command_line_help(&self) -> Option<&'static str> {
        Some("The Paddle operator's flags also work, with no command: see `bellows -help`.")
    }
}

struct Api {
    is_served: bool,
    options: Options,
}

impl JobApi for Api {
    fn kind(&self) -> Kind {
        KIND
    }

    fn is_served(&self) -> bool {
        self.is_served
    }

    fn crd(&self) -> Value {
        spec::crd()
    }

    fn read_job(&self, namespace: &str, name: &str, object: &Value) -> Reading {
        job::read(namespace, name, object, &self.options)
    }

    fn read_status(&self, stored: &Value) -> Result<Status, serde_json::Error> {
        status::read_status(stored)
    }

    fn stored_status(&self, status: &Status) -> Value {
        status::stored_status(status)
    }
}
