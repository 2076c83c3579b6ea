//! Copies between a folder and S3, HTTP or another folder.
//!
//! Files are streamed, many at a time, and each is tried again while its store is away. A file gets its name only when it
//! is whole, so a transfer may be killed and run again. Nothing is written outside the destination, or read from outside the source.

mod failure;
mod fetched;
mod folder;
mod identity;
mod s3;
mod turn;
mod unpack;
mod web;

#[cfg(test)]
mod tests;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use failure::Failure;
use fetched::FetchedFiles;
use folder::Destination;
pub use folder::UNFINISHED;
use futures::{Stream, StreamExt, TryStreamExt};
use identity::WorkloadIdentity;
use tokio::task::JoinSet;
pub use turn::wait_for_turn;

use crate::model::{
    Bucket, Fault, Folder, Place, Task, TransferPlan, TransferResult, TransferStep, count, keep_start, printable,
};

const FILES_AT_ONCE: usize = 32;
/// The kubelet keeps 4 KiB of a termination message.
const MESSAGE_BYTES: usize = 600;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Totals {
    files: u64,
    bytes: u64,
}

impl Totals {
    fn file(bytes: u64) -> Self {
        Self { files: 1, bytes }
    }
}

/// What every part of one leg needs.
struct Context<'a> {
    patience: Duration,
    /// Looks up a variable that came from the leg's Secret.
    secret: &'a (dyn Fn(&str) -> Option<String> + Sync),
    /// The pod's own, for a leg to or from S3 that has no keys.
    identity: Option<WorkloadIdentity>,
    say: &'a (dyn Fn(&str) + Sync),
    linkable: &'a [PathBuf],
    /// The files to leave out, because the destination is where they came from.
    unchanged: FetchedFiles,
}

/// One output that fails does not keep the others from being stored.
pub async fn run(
    plan: &TransferPlan,
    variable: impl Fn(&str) -> Option<String> + Sync,
    say: impl Fn(&str) + Sync,
) -> TransferResult {
    let mut first_failure = None;
    for step in &plan.steps {
        // `echo` leaves a line end in many a Secret.
        let secret = |name: &str| variable(&format!("{}{name}", step.credentials)).map(|value| value.trim().to_owned());
        let receipts = step.receipts.as_deref().filter(|_| step.task == Task::Store);
        let uses_s3 = [&step.from, &step.to].iter().any(|place| matches!(place, Place::S3(_)));
        let context = Context {
            patience: Duration::from_secs(plan.patience_seconds),
            secret: &secret,
            identity: WorkloadIdentity::find(&variable).filter(|_| uses_s3 && secret("AWS_ACCESS_KEY_ID").is_none()),
            say: &say,
            linkable: if step.task == Task::Store { &plan.linkable } else { &[] },
            unchanged: receipts.map(FetchedFiles::read).unwrap_or_default(),
        };
        let (verb, place) = match step.task {
            Task::Fetch | Task::Unpack => ("fetch", format!("from {}", step.from)),
            Task::Store | Task::Check => ("store", format!("under {}", step.to)),
        };
        let what = format!("{:?}", step.folder).to_lowercase();
        match run_leg_as_allowed(step, context).await {
            Ok(_) if step.task == Task::Check => say(&format!("can {verb} {what} {place}")),
            Ok(Totals { files, bytes }) => {
                say(&format!("{what} {place}: {}, {}", count(files, "file"), count(bytes, "byte")))
            }
            Err(Failure { fault, message }) => {
                let message = printable(keep_start(&format!("cannot {verb} {what} {place}: {message}"), MESSAGE_BYTES));
                if first_failure.is_some() {
                    say(&message);
                }
                first_failure.get_or_insert(TransferResult::Failed {
                    task: step.task,
                    folder: step.folder,
                    fault,
                    message,
                });
                if step.task != Task::Store {
                    break;
                }
            }
        }
    }
    first_failure.unwrap_or(TransferResult::Done)
}

/// Deletes one object.
pub async fn delete(
    object: &Bucket,
    secret: impl Fn(&str) -> Option<String> + Sync,
    patience: Duration,
) -> Result<(), String> {
    let unchanged = FetchedFiles::default();
    let context = Context { patience, secret: &secret, identity: None, say: &|_| (), linkable: &[], unchanged };
    async { s3::Store::open(object, &context)?.delete().await }.await.map_err(|failure| failure.message)
}

/// A bucket that is open to everyone must stay so for a pod whose role is refused there, or cannot be assumed.
async fn run_leg_as_allowed(step: &TransferStep, context: Context<'_>) -> Result<Totals, Failure> {
    let is_input = matches!(step.task, Task::Fetch | Task::Unpack);
    let may_be_the_roles = |fault| fault == Fault::Credentials || (is_input && fault != Fault::Missing);
    match run_leg(step, &context).await {
        Err(refusal) if context.identity.is_some() && may_be_the_roles(refusal.fault) => {
            run_leg(step, &Context { identity: None, ..context }).await.map_err(|_| refusal)
        }
        outcome => outcome,
    }
}

async fn run_leg(step: &TransferStep, context: &Context<'_>) -> Result<Totals, Failure> {
    match (step.task, &step.from, &step.to) {
        (Task::Check, _, Place::S3(bucket)) => s3::Store::open(bucket, context)?.check().await,
        (Task::Check, _, Place::Path(to)) => Destination::open(to)?.check(),
        (Task::Store, Place::Path(from), Place::S3(bucket)) => {
            s3::Store::open(bucket, context)?.upload(from, context).await
        }
        (Task::Unpack, from, Place::Path(to)) => {
            let (to, staging) = (Destination::open(to)?, unpack::Staging::within(to));
            let totals = fetch(from, &staging.archives(), context).await?;
            blocking(move || staging.unpack_into(&to)).await.map(|()| totals)
        }
        (Task::Store, Place::Path(from), Place::Path(to)) => {
            folder::copy(from, Destination::open(to)?.among_other_writers(), context).await
        }
        (Task::Fetch, from, Place::Path(to)) => {
            let before = step.receipts.as_ref().map(|file| (file, FetchedFiles::of_all_in(to)));
            let totals = match fetch(from, to, context).await {
                // A job's first run has none to resume from.
                Err(failure) if step.folder == Folder::Checkpoints && failure.fault == Fault::Missing => {
                    Totals::default()
                }
                fetched => fetched?,
            };
            before.map(|(file, before)| FetchedFiles::of_all_in(to).write_new(&before, file)).transpose()?;
            Ok(totals)
        }
        _ => Err(Failure::new(Fault::Other, "copies go from a folder to S3, or from anywhere to a folder")),
    }
}

async fn fetch(from: &Place, to: &Path, context: &Context<'_>) -> Result<Totals, Failure> {
    let to = Destination::open(to)?;
    match from {
        Place::Path(from) => folder::copy(from, to, context).await,
        Place::S3(bucket) => s3::Store::open(bucket, context)?.download(to).await,
        Place::Http(url) => web::download(url, to, context).await,
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Failure> + Send + 'static) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await?
}

/// Runs `width` of them at a time, on all cores. The first failure stops the rest.
async fn in_parallel<Work>(all: impl Stream<Item = Result<Work, Failure>>, width: usize) -> Result<Totals, Failure>
where
    Work: Future<Output = Result<Totals, Failure>> + Send + 'static,
{
    let (mut all, mut running, mut total) = (std::pin::pin!(all.fuse()), JoinSet::new(), Totals::default());
    loop {
        while running.len() < width
            && let Some(work) = all.try_next().await?
        {
            running.spawn(work);
        }
        let Some(done) = running.join_next().await else { return Ok(total) };
        let done = done??;
        total = Totals { files: total.files + done.files, bytes: total.bytes + done.bytes };
    }
}
