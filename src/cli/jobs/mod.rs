//! The commands for people who run jobs. Each works with rights in one namespace only.

mod any_job;
mod code_store;
mod exec;
mod explain;
mod gpus;
mod list;
mod logs;
pub mod screen;
mod select;
mod session;
mod steer;
mod submit;
mod suspects;
mod sweep_table;
mod top;
mod usage;
mod wait;
mod words;

pub use any_job::{Choice, Logged, LoggedPod, OtherJob};
use clap::{ArgMatches, Subcommand};
pub use screen::remark;
use select::{ConfirmedJobs, Jobs};
use session::JobName;
use session::Session;
pub use session::{ClusterFlags, advise};
pub use words::time_span;

use super::{Error, plugin::Plugins};

#[derive(Subcommand)]
pub enum JobCommand {
    /// Start a job from a command and a folder of code, from a file, or from an earlier job
    Submit(Box<WithCluster<submit::SubmitFlags>>),
    /// List jobs with their size and progress
    Jobs(WithCluster<list::ListFlags>),
    /// Say why a job has its size or waits, and what would change that
    Explain(WithCluster<OneJob>),
    /// Print the logs of all of a job's attempts, and follow them across resizes
    Logs(WithCluster<logs::LogFlags>),
    /// Wait until jobs have ended, and fail unless all have succeeded
    Wait(WithCluster<wait::WaitFlags>),
    /// Run a command, or a shell, in one of a job's trainers
    Exec(WithCluster<exec::ExecFlags>),
    /// Stop jobs' pods and release their capacity, until they are resumed
    Suspend(WithCluster<Jobs>),
    /// Let suspended jobs go on
    Resume(WithCluster<Jobs>),
    /// Stop jobs for good, and store their outputs as they are
    Halt(WithCluster<ConfirmedJobs>),
    /// Delete jobs with their pods
    Delete(WithCluster<ConfirmedJobs>),
    /// Sum the GPU time that jobs have used and lost, deleted ones included
    Usage(WithCluster<usage::UsageFlags>),
    /// Watch the load, the teams and the jobs
    Top(WithCluster<top::TopFlags>),
}

#[derive(clap::Args)]
pub struct WithCluster<Flags: clap::Args> {
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(clap::Args)]
pub struct OneJob {
    /// The job's name. Where several kinds have it, write the kind first, as in ej/NAME
    job: JobName,
}

pub fn run(command: JobCommand, matches: &ArgMatches, plugins: Plugins) -> Result<(), Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(dispatch(command, matches, plugins));
    // A name lookup may still be running.
    runtime.shutdown_background();
    result
}

async fn dispatch(command: JobCommand, matches: &ArgMatches, plugins: Plugins) -> Result<(), Error> {
    let names = match &command {
        JobCommand::Submit(_) | JobCommand::Jobs(_) | JobCommand::Top(_) | JobCommand::Usage(_) => &[],
        JobCommand::Explain(it) => std::slice::from_ref(&it.flags.job),
        JobCommand::Logs(it) => std::slice::from_ref(&it.flags.job),
        JobCommand::Exec(it) => std::slice::from_ref(&it.flags.job),
        JobCommand::Wait(it) => &*it.flags.jobs.jobs,
        JobCommand::Suspend(it) | JobCommand::Resume(it) => &*it.flags.jobs,
        JobCommand::Halt(it) | JobCommand::Delete(it) => &*it.flags.jobs.jobs,
    };
    names.iter().try_for_each(|name| name.check_kind(plugins))?;
    let open = async |flags: &ClusterFlags| Session::open(flags, plugins).await;
    match command {
        JobCommand::Submit(it) => submit::submit(&it.cluster, &it.flags, matches, plugins).await,
        JobCommand::Jobs(it) => list::list(&open(&it.cluster).await?, &it.flags).await,
        JobCommand::Explain(it) => explain::explain(&open(&it.cluster).await?, &it.flags.job).await,
        JobCommand::Logs(it) => logs::logs(&open(&it.cluster).await?, &it.flags).await,
        JobCommand::Suspend(it) => steer::set_suspended(&open(&it.cluster).await?, &it.flags, true).await,
        JobCommand::Resume(it) => steer::set_suspended(&open(&it.cluster).await?, &it.flags, false).await,
        JobCommand::Halt(it) => steer::halt(&open(&it.cluster).await?, &it.flags).await,
        JobCommand::Delete(it) => steer::delete(&open(&it.cluster).await?, &it.flags).await,
        JobCommand::Wait(it) => wait::wait(&open(&it.cluster).await?, &it.flags).await,
        JobCommand::Exec(it) => exec::exec(&open(&it.cluster).await?, &it.flags).await,
        JobCommand::Usage(it) => usage::usage(&open(&it.cluster).await?, &it.flags).await,
        JobCommand::Top(it) => top::top(&open(&it.cluster).await?, &it.flags).await,
    }
}
