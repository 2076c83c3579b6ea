//! `bellows logs`: what each of a job's pods has printed, whether it is still there or not.

mod earlier;
mod follow;
mod volume;

use std::{collections::BTreeSet, io, pin::pin};

use clap::Args;
pub use follow::follow;
use futures::{AsyncBufReadExt, AsyncReadExt};
use volume::Reader;

use super::{
    any_job::{AnyJob, Choice, Found, Logged, LoggedPod},
    screen::{Span, Tone, plain, remark, show, span},
    session::{JobName, Session, advise},
};
use crate::{
    cli::Error,
    cluster::{
        self,
        logs::{LogPart, open_log},
    },
    logs::{LONGEST_LINE, Lines, PodLog, SavedLog, lacks_start},
    model::{JobKey, Slot, Time, count},
};

#[derive(Args)]
pub struct LogFlags {
    /// The job's name. Where several kinds have it, write the kind first, as in ej/NAME
    pub job: JobName,
    #[command(flatten)]
    choice: Choice,
    /// Go on, across resizes and restarts, until the job ends
    #[arg(short, long)]
    follow: bool,
}

pub async fn logs(session: &Session, LogFlags { job, choice, follow: follows }: &LogFlags) -> Result<(), Error> {
    let found = session.find(job).await?;
    let (job, name) = (found.job.logged(), found.job.logged().name());
    job.check(choice).map_err(|why| Error::Input(format!("{name} {why}")))?;
    // Pods before saved logs: one that goes in between is then in both, and not in neither.
    let pods = pods_of(session, &found.key, job, choice).await.map_err(advise)?;
    let saved = earlier::read(session, &found.key, choice).await;
    if *follows && !job.has_ended() {
        let gone: Vec<_> = saved.pods.iter().filter(|log| !is_among(log, &pods)).collect();
        gone.iter().filter(|_| choice.tail.is_none()).try_for_each(|log| earlier::print(log, choice))?;
        let shown = gone.iter().map(|log| log.uid.as_str().into()).collect();
        return follow(session, &found.key, found.job, choice, shown, follow::mark_restarts()).await.map(drop);
    }
    let reader = volume_reader(session, &found, &pods, &saved, choice).await;
    if pods.is_empty() && saved.pods.is_empty() && reader.is_none() {
        let (lack, next) = (job.lack(choice), if job.has_ended() { "" } else { "-f waits for it, and " });
        return Err(Error::Input(format!("{name} {lack} with a log; {next}`bellows explain {name}` says why")));
    }
    let printed = print_all(session, &pods, &saved, reader.as_ref(), choice).await;
    match reader {
        Some(reader) => reader.close(session).await,
        None if saved.dropped > 0 => {
            remark(format!("The logs of {} were not kept.", count(saved.dropped, "earlier pod")))
        }
        None => {}
    }
    printed
}

fn is_among(log: &PodLog, pods: &[LoggedPod]) -> bool {
    pods.iter().any(|each| each.pod.uid.as_str() == log.uid)
}

fn is_supervised(pod: &LoggedPod) -> bool {
    pod.pod.membership.as_ref().is_some_and(|member| member.supervision.is_some())
}

/// The pods of a plug-in's job have none.
fn slot_of(pod: &LoggedPod) -> Option<Slot> {
    pod.pod.membership.as_ref().map(|member| member.slot.clone())
}

fn slots(pods: &[LoggedPod], saved: &SavedLog) -> BTreeSet<Option<Slot>> {
    pods.iter().map(slot_of).chain(saved.pods.iter().map(|log| Some(log.slot()))).collect()
}

/// The volume is read only if something is missing elsewhere, since that takes more rights, and may take a pod.
async fn volume_reader(
    session: &Session,
    found: &Found,
    pods: &[LoggedPod],
    saved: &SavedLog,
    choice: &Choice,
) -> Option<Reader> {
    let AnyJob::Elastic(job) = &found.job else { return None };
    job.status.volume.as_ref().filter(|_| choice.tail.is_none())?;
    // A pod that went while no daemon ran has left no saved log.
    let sizes = job.status.usage.iter().flat_map(|usage| &usage.sizes).filter(|_| job.status.first_run_time.is_some());
    let (known, most) = (slots(pods, saved), sizes.rev().skip(1).map(|size| size.trainers).max().unwrap_or(0));
    let lacks_trainer = (0..most).map(Slot::trainer).any(|slot| choice.takes(&slot) && !known.contains(&Some(slot)));
    let mut is_cut =
        lacks_trainer || saved.dropped > 0 || saved.pods.iter().any(|log| !log.is_whole() && !is_among(log, pods));
    for pod in pods.iter().filter(|pod| is_supervised(pod)) {
        is_cut = is_cut || !has_start(session, pod).await;
    }
    let reader = if is_cut { Reader::open(session, job, pods).await } else { Ok(None) };
    reader
        .inspect_err(|why| remark(format!("warning: cannot read the whole logs from the job's volume: {why}")))
        .ok()?
}

async fn has_start(session: &Session, pod: &LoggedPod) -> bool {
    let part = LogPart { follow: false, since: None, last_lines: None };
    let Ok(log) = open_log(&session.client.client, &pod.pod, &pod.container, part).await else { return false };
    let mut first = String::new();
    pin!(log).read_line(&mut first).await.is_ok_and(|length| length == 0 || !lacks_start(&first))
}

/// Trainer by trainer, and each one's pods in the order in which it had them.
async fn print_all(
    session: &Session,
    pods: &[LoggedPod],
    saved: &SavedLog,
    reader: Option<&Reader>,
    choice: &Choice,
) -> Result<(), Error> {
    let (mut slots, mut failures) = (slots(pods, saved), Vec::new());
    if let Some(reader) = reader {
        slots.extend(reader.slots(session).await.into_iter().filter(|slot| choice.takes(slot)).map(Some));
    }
    for slot in slots {
        let mut present: Vec<_> = pods.iter().filter(|pod| slot_of(pod) == slot).collect();
        let mut gone: Vec<_> =
            saved.pods.iter().filter(|log| Some(log.slot()) == slot && !is_among(log, pods)).collect();
        if let Some((reader, slot)) = reader.zip(slot.as_ref())
            && reader.print(session, slot, choice).await?
        {
            // The file lacks what a pod printed without a supervisor, or after the volume had filled up.
            let is_lacking =
                |pod: &LoggedPod| saved.pods.iter().any(|log| log.uid == pod.pod.uid.as_str() && !log.is_copied);
            present.retain(|pod| !is_supervised(pod) || is_lacking(pod));
            gone.retain(|log| !log.is_copied);
        }
        // The last lines are those of the latest pod.
        let wanted = if choice.tail.is_none() { gone.len() } else { usize::from(present.is_empty()) };
        gone[gone.len() - wanted..].iter().try_for_each(|log| earlier::print(log, choice))?;
        for pod in present {
            let part = LogPart { follow: false, since: None, last_lines: choice.tail };
            let (last_line, Some(error)) = copy(session, choice, pod, part).await? else { continue };
            let is_its_own = |log: &&PodLog| log.uid == pod.pod.uid.as_str() && log.error.is_none();
            match saved.pods.iter().find(is_its_own).filter(|_| last_line.is_none()) {
                Some(log) => earlier::print(log, choice)?,
                None => failures.push(format!("{}: {}", pod.pod.name, advise(error))),
            }
        }
    }
    let failure = |first| Error::Input(format!("cannot read {}; {first}", count(failures.len(), "log")));
    failures.first().map(failure).map_or(Ok(()), Err)
}

/// What stands in front of each of a pod's lines.
fn mark(choice: &Choice, short_name: &str) -> Span {
    span(if choice.trainer.is_none() { format!("[{short_name}] ") } else { String::new() }, Tone::Faint)
}

async fn pods_of(
    session: &Session,
    key: &JobKey,
    job: &dyn Logged,
    choice: &Choice,
) -> Result<Vec<LoggedPod>, cluster::Error> {
    Ok(job.choose(session.client.list_pods(key, &job.uid_label()).await?, choice))
}

/// Prints a log. Returns the time of its last line, and what cut it short.
async fn copy(
    session: &Session,
    choice: &Choice,
    pod: &LoggedPod,
    part: LogPart,
) -> io::Result<(Option<Time>, Option<cluster::Error>)> {
    let mut log = match open_log(&session.client.client, &pod.pod, &pod.container, part).await {
        Ok(log) => Box::pin(log),
        Err(error) => return Ok((None, Some(error))),
    };
    let mark = mark(choice, &pod.short_name);
    let (mut lines, mut chunk) = (Lines::after(part.since), vec![0; LONGEST_LINE]);
    loop {
        let read = log.read(&mut chunk).await;
        let length = *read.as_ref().unwrap_or(&0);
        let shown: Vec<_> =
            lines.feed(&chunk[..length]).into_iter().map(|text| vec![mark.clone(), plain(text)]).collect();
        show(&shown)?;
        if length == 0 {
            return Ok((lines.latest, read.err().map(|error| cluster::Error::no_answer(error.to_string()))));
        }
    }
}
