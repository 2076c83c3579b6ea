//! The command line.

mod convert;
pub mod flags;
pub mod jobs;
mod plugin;
mod run;
mod simulate;
mod storage_flags;
mod transfer;
mod values;

use std::{
    ffi::OsString,
    io::{self, Write},
    process::ExitCode,
};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, error::ErrorKind};
pub use plugin::{Plugin, Plugins};

use crate::{
    api, cluster, controller, kinds,
    model::{Kind, printable},
    supervisor,
};

/// Elastic training on Kubernetes.
#[derive(Parser)]
#[command(name = "bellows", version, max_term_width = 110)]
#[command(after_help = kinds::ALL.iter().filter_map(|kind| kind.old_command_line_help()).collect::<String>())]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Job(jobs::JobCommand),
    /// Run the daemon: grow, shrink, restart and clean up after training jobs
    Run(Box<flags::RunFlags>),
    #[command(about = format!("Print the ElasticJob for each {} in a file. Needs no cluster", kinds::list_names(Kind::ELASTIC_JOB.kind)))]
    Convert(convert::ConvertFlags),
    /// Replay a trace of jobs, to compare policies and ceilings. Needs no cluster
    Simulate(simulate::SimulateFlags),
    /// Copy between a folder and S3 or HTTP, as a job's inputs and outputs are. Needs no cluster
    Transfer(transfer::TransferFlags),
    /// Copy the supervisor into a folder, as a trainer's first init container does
    #[command(hide = true)]
    InstallSupervisor { folder: std::path::PathBuf },
    /// Print the CustomResourceDefinitions, for `kubectl apply -f -`
    Crds,
    /// Print the script that completes commands in a shell
    Completion { shell: clap_complete::Shell },
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Misuse(String),
    #[error("{0}")]
    Input(String),
    #[error("{message}")]
    JobFailed { message: String, code: u8 },
    #[error(transparent)]
    Connect(#[from] cluster::ConnectError),
    #[error("cannot take the lease (see --lease-namespace and --leader-elect): {0}")]
    Lease(cluster::Error),
    #[error("cannot listen (see {0}): {1}")]
    Listen(&'static str, io::Error),
    #[error("lost the lease to {0:?}")]
    LeaseLost(String),
    #[error("cannot install the CRDs (with --install-crds=false, apply `bellows crds` yourself): {0}")]
    Install(cluster::Error),
    #[error(transparent)]
    Controller(#[from] controller::Error),
    #[error(transparent)]
    Yaml(#[from] serde_saphyr::ser::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<kinds::FlagError> for Error {
    fn from(error: kinds::FlagError) -> Self {
        match error {
            kinds::FlagError::Value(why) => Self::Misuse(why),
            kinds::FlagError::Unusable(why) => Self::Input(why),
        }
    }
}

/// Runs the command in the process's arguments. A misuse exits with 2 and any other failure with 1, each with one line.
pub fn main(plugins: Plugins) -> ExitCode {
    match dispatch(plugins) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Error::Io(error)) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(Error::Misuse(message)) => fail(&message, 2),
        Err(Error::JobFailed { message, code }) => fail(&message, code),
        Err(error) => fail(&error.to_string(), 1),
    }
}

/// The whole command line, with what the kinds of job and the plug-ins add to it.
fn command(plugins: Plugins) -> clap::Command {
    let with_kinds = kinds::ALL.iter().fold(Cli::command(), |bellows, kind| {
        (bellows.mut_subcommand("run", |run| kind.add_run_flags(run)))
            .mut_subcommand("convert", |convert| kind.add_convert_flags(convert))
            .mut_subcommand("submit", |submit| kind.add_convert_flags(submit))
    });
    plugins.iter().fold(with_kinds, |bellows, plugin| plugin.add_commands(bellows))
}

fn dispatch(plugins: Plugins) -> Result<(), Error> {
    let mut bellows = command(plugins);
    let arguments = with_command_first(std::env::args_os().collect(), &bellows);
    let words: Vec<String> = arguments.iter().skip(1).map(|word| word.to_string_lossy().into()).collect();
    let old = kinds::ALL.iter().find_map(|kind| kind.old_command_line(&words)).transpose().map_err(Error::Misuse)?;
    let parsed = match &old {
        Some(kinds::OldCommandLine { usage: Some(usage), .. }) => return print(usage),
        Some(old) => {
            bellows.try_get_matches_from_mut(["bellows", "run"].into_iter().chain(old.flags.iter().map(String::as_str)))
        }
        None => bellows.try_get_matches_from_mut(arguments),
    };
    let whole = match parsed {
        Ok(matches) => matches,
        Err(help) if !help.use_stderr() || help.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            help.exit()
        }
        Err(error) => return Err(Error::Misuse(misuse(&error))),
    };
    if let Some(result) = plugins.iter().find_map(|plugin| plugin.run_command(&whole)) {
        return result;
    }
    let matches = whole.subcommand().map_or(&whole, |(_, matches)| matches);
    match Cli::from_arg_matches(&whole).map_err(|error| Error::Misuse(misuse(&error)))?.command {
        Command::Run(mut flags) => {
            let old = old.unwrap_or_default();
            (flags.server, flags.in_cluster) = (old.server, old.in_cluster);
            run::run(*flags, matches, plugins, &old.warnings)
        }
        Command::Job(command) => jobs::run(command, matches, plugins),
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command(plugins), "bellows", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
        Command::Convert(flags) => convert::convert(&flags, matches),
        Command::Simulate(flags) => simulate::simulate(&flags),
        Command::Transfer(flags) => transfer::transfer(&flags),
        Command::InstallSupervisor { folder } => supervisor::install(&folder)
            .map_err(|error| Error::Input(format!("cannot install the supervisor in {}: {error}", folder.display()))),
        Command::Crds => print(&api::yaml_stream(&all_crds(plugins))?),
    }
}

fn all_crds(plugins: Plugins) -> Vec<serde_json::Value> {
    let jobs = kinds::apis(None, &api::Options::default());
    jobs.iter()
        .map(|api| api.crd())
        .chain(api::crd::supporting())
        .chain(plugins.iter().flat_map(|plugin| plugin.crds()))
        .collect()
}

/// As with kubectl, the flags that choose the cluster may come before the command.
fn with_command_first(mut arguments: Vec<OsString>, bellows: &clap::Command) -> Vec<OsString> {
    const FLAGS: [&str; 4] = ["-n", "--namespace", "--context", "--kubeconfig"];
    let mut at = 1;
    while let Some(word) = arguments.get(at).and_then(|word| word.to_str()) {
        match word.split_once('=') {
            Some((flag, _)) if FLAGS.contains(&flag) => at += 1,
            None if FLAGS.contains(&word) => at += 2,
            _ => {
                let mut flags = bellows.find_subcommand(word).into_iter().flat_map(|command| command.get_arguments());
                let end = if flags.any(|flag| flag.get_short() == Some('n')) { at } else { 1 };
                arguments[1..=end].rotate_right(1);
                break;
            }
        }
    }
    arguments
}

pub fn print(text: &str) -> Result<(), Error> {
    Ok(io::stdout().write_all(text.as_bytes())?)
}

/// The parser's complaint and its tip, without the usage text.
fn misuse(error: &clap::Error) -> String {
    let text = error.to_string();
    let said = text.lines().take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more information"));
    said.map(|line| line.trim().trim_start_matches("error: "))
        .filter(|line| !line.is_empty())
        .collect::<Vec<_>>()
        .join("; ")
        .replace(":; ", ": ")
}

fn fail(message: &str, code: u8) -> ExitCode {
    // With standard error closed there is nobody left to tell.
    let _ = writeln!(io::stderr(), "bellows: {}", printable(message));
    code.into()
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::api::crd::for_each_schema;

    #[test]
    fn the_checked_in_crds_match_the_types() {
        let (folder, crds) = (std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("crds"), all_crds(crate::PLUGINS));
        assert_eq!(folder.read_dir().unwrap().count(), crds.len(), "crds/ has one file for each CRD");
        for crd in crds {
            let file = folder.join(format!("{}.yaml", crd["spec"]["names"]["plural"].as_str().unwrap()));
            assert!(std::fs::read_to_string(file).unwrap() == api::yaml_stream(&[crd]).unwrap(), "run scripts/crds");
        }
    }

    #[test]
    fn every_field_is_explained() {
        for mut crd in all_crds(crate::PLUGINS) {
            for_each_schema(&mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], &|schema| {
                for (name, field) in schema.get("properties").and_then(Value::as_object).into_iter().flatten() {
                    assert!(field["description"].is_string(), "{name} has no description");
                }
            });
        }
    }
}
