//! `bellows logs`: the logs of whichever pods a job has, as they come and go.

mod lines;

use std::{
    collections::{HashMap, HashSet},
    io,
    pin::pin,
    time::Duration,
};

use clap::Args;
use futures::{AsyncReadExt, StreamExt, stream::FuturesUnordered};
use lines::{LONGEST_LINE, Lines};
use tokio::time::{Instant, sleep_until, timeout};

use super::{
    any_job::{AnyJob, Choice, Logged, LoggedPod},
    screen::{Tone, plain, remark, show, span},
    session::{JobName, Session, advise},
};
use crate::{
    cli::Error,
    cluster::{
        self, Refusal,
        logs::{LogPart, open_log},
    },
    model::{JobKey, Phase, Resize, Status, Time, Uid, count},
};

const POLL: Duration = Duration::from_secs(1);
/// Each takes a connection to the API server.
const MOST_FOLLOWED: usize = 64;
/// After a job's end, how long its last lines have to arrive.
const LINGER: Duration = Duration::from_secs(5);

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
    let pods = pods_of(session, &found.key, job, choice).await.map_err(advise)?;
    if *follows && !(pods.is_empty() && job.has_ended()) {
        return follow(session, &found.key, found.job, choice, mark_restarts()).await.map(drop);
    } else if pods.is_empty() {
        let (lack, next) = (job.lack(choice), if job.has_ended() { "" } else { "-f waits for it, and " });
        return Err(Error::Input(format!("{name} {lack} with a log; {next}`bellows explain {name}` says why")));
    }
    let mut failures = Vec::new();
    for pod in &pods {
        let part = LogPart { follow: false, since: None, last_lines: choice.tail };
        failures.extend(
            copy(session, choice, pod, part).await?.1.map(|error| format!("{}: {}", pod.pod.name, advise(error))),
        );
    }
    failures
        .first()
        .map_or(Ok(()), |first| Err(Error::Input(format!("cannot read {}; {first}", count(failures.len(), "log")))))
}

/// Says why the log is about to break off. Where a pod has a supervisor, its log says so too.
fn mark_restarts() -> impl FnMut(&AnyJob) {
    let mut known: Option<Status> = None;
    move |job| {
        let AnyJob::Elastic(job) = job else { return };
        let Some(before) = known.replace(job.status.clone()) else { return };
        if let Some(Resize { from, to, message, .. }) = job.status.new_resize(&before) {
            remark(format!("--- Bellows is resizing the job from {from} to {}: {message}", count(*to, "trainer")));
        } else if job.status.attempt > before.attempt && job.status.phase != Phase::Scaling {
            remark(format!("--- Bellows is stopping the trainers: {}", job.status.message));
        }
    }
}

/// Returns the job once it has ended. `on_status` sees it about once a second.
pub async fn follow(
    session: &Session,
    key: &JobKey,
    mut job: AnyJob,
    choice: &Choice,
    mut on_status: impl FnMut(&AnyJob),
) -> Result<AnyJob, Error> {
    let (mut streams, mut busy) = (FuturesUnordered::new(), HashSet::<Uid>::new());
    // By name, since a log that is asked for by name may turn out to be the next pod's.
    let mut read_until: HashMap<String, Time> = HashMap::new();
    let (mut warned, mut tail, mut deadline) = (HashSet::new(), choice.tail, None);
    let mut warn = |text: String| warned.insert(text.clone()).then(|| remark(format!("warning: {text}")));
    // A time to live may remove the job between two looks.
    let mut last_state = tokio::spawn(session.client.last_state(key));
    loop {
        let look =
            async { Ok((session.client.refresh_job(key).await?, pods_of(session, key, job.logged(), choice).await?)) };
        let pods = match look.await.map(|(latest, pods)| (latest.and_then(|latest| session.read(latest)), pods)) {
            Ok((None, _)) => {
                let last = timeout(LINGER, &mut last_state).await.ok().and_then(|last| session.read(last.ok()??));
                return last
                    .map(|last| last.job)
                    .filter(|last| last.logged().has_ended())
                    .ok_or(Error::Input(format!("{} was deleted", job.logged().name())));
            }
            Ok((Some(latest), pods)) => (job = latest.job, pods).1,
            Err(error @ cluster::Error::Refused(Refusal::Unauthorized | Refusal::Forbidden, _)) => {
                return Err(advise(error));
            }
            Err(error) => (warn(format!("still trying: {error}")), Vec::new()).1,
        };
        if pods.len() > MOST_FOLLOWED {
            warn(format!("following only {MOST_FOLLOWED} pods; choose with --trainer or --role"));
        }
        let is_last_look = job.logged().has_ended();
        for pod in
            pods.into_iter().take(MOST_FOLLOWED).filter(|pod| deadline.is_none() && busy.insert(pod.pod.uid.clone()))
        {
            let since = read_until.get(&pod.pod.name).copied();
            let part = LogPart { follow: true, since, last_lines: tail };
            streams.push(async move { (copy(session, choice, &pod, part).await, pod.pod) });
        }
        tail = None;
        if is_last_look {
            deadline.get_or_insert(Instant::now() + LINGER);
        } else {
            on_status(&job);
        }
        let mut next_look = pin!(sleep_until(deadline.unwrap_or(Instant::now() + POLL)));
        while deadline.is_none() || !streams.is_empty() {
            let (copied, pod) = tokio::select! {
                Some(ended) = streams.next() => ended,
                () = &mut next_look => break,
            };
            let (until, error) = match copied {
                Err(_) if choice.outlasts_reader => continue,
                copied => copied?,
            };
            read_until.extend(until.map(|time| (pod.name.clone(), time)));
            // A pod that was still running may have only lost its connection.
            if !pod.ended {
                busy.remove(&pod.uid);
            }
            if let Some(error) = error.filter(|error| !error.is(Refusal::NotFound) && pod.deletion.is_none()) {
                warn(format!("cannot read the log of {}: {}", pod.name, advise(error)));
            }
        }
        if is_last_look {
            return Ok(job);
        }
    }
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
    let mark =
        span(if choice.trainer.is_none() { format!("[{}] ", pod.short_name) } else { String::new() }, Tone::Faint);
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
