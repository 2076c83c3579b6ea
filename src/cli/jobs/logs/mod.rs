//! `bellows logs`: the logs of whichever pods a job has, as they come and go.

mod lines;
mod logged;

use std::{
    collections::{HashMap, HashSet},
    io,
    pin::pin,
    time::Duration,
};

use clap::Args;
use futures::{AsyncReadExt, StreamExt, stream::FuturesUnordered};
use lines::{LONGEST_LINE, Lines};
use logged::Logged;
use tokio::time::{Instant, sleep_until, timeout};

use super::{
    screen::{Tone, plain, remark, show, span},
    session::{AnyJob, JobName, Session, advise},
};
use crate::{
    cli::Error,
    cluster::{self, LogPart},
    model::{Pod, Time, Uid, count},
};

const POLL: Duration = Duration::from_secs(1);
/// Each takes a connection to the API server.
const MOST_FOLLOWED: usize = 64;
/// After a job's end, how long its last lines have to arrive.
const LINGER: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct LogFlags {
    /// The job's name, after ej/, tj/, il/, ll/ or fl/ where several kinds have it
    job: JobName,
    #[command(flatten)]
    choice: Choice,
    /// Go on, across resizes and restarts, until the job ends
    #[arg(short, long)]
    follow: bool,
}

#[derive(Args)]
pub struct Choice {
    /// Only the pod with this index [default: all, each line marked with its pod]
    #[arg(short, long, value_name = "INDEX")]
    trainer: Option<u32>,
    /// A supporting role in place of the trainers. For an edge job, only train, eval, inference or aggregation
    #[arg(long, value_name = "NAME")]
    role: Option<String>,
    /// Only the last lines of what each pod has printed so far
    #[arg(long, value_name = "LINES")]
    tail: Option<u32>,
    /// The job's result is wanted even after the reader of its logs has gone.
    #[arg(skip)]
    outlasts_reader: bool,
}

pub async fn logs(session: &Session, flags: &LogFlags) -> Result<(), Error> {
    match session.find(&flags.job).await? {
        AnyJob::Elastic(job) => print_logs(session, *job, flags).await,
        AnyJob::Edge(job) => print_logs(session, job, flags).await,
    }
}

async fn print_logs(session: &Session, job: impl Logged, flags: &LogFlags) -> Result<(), Error> {
    let (name, choice) = (job.name(), &flags.choice);
    job.check(choice).map_err(|why| Error::Input(format!("{name} {why}")))?;
    let pods = job.pods(&session.client, choice).await.map_err(advise)?;
    if flags.follow && !(pods.is_empty() && job.has_ended()) {
        return follow(session, job, choice, |_| ()).await.map(drop);
    } else if pods.is_empty() {
        let (lack, next) = (job.lack(choice), if job.has_ended() { "" } else { "-f waits for it, and " });
        return Err(Error::Input(format!("{name} {lack} with a log; {next}`bellows explain {name}` says why")));
    }
    let mut failures = Vec::new();
    for pod in &pods {
        let part = LogPart { follow: false, since: None, last_lines: choice.tail };
        failures
            .extend(choice.copy(session, pod, part).await?.1.map(|error| format!("{}: {}", pod.name, advise(error))));
    }
    failures
        .first()
        .map_or(Ok(()), |first| Err(Error::Input(format!("cannot read {}; {first}", count(failures.len(), "log")))))
}

/// Returns the job once it has ended. `on_status` sees it about once a second.
pub async fn follow<Job: Logged>(
    session: &Session,
    mut job: Job,
    choice: &Choice,
    mut on_status: impl FnMut(&Job),
) -> Result<Job, Error> {
    let (mut streams, mut busy) = (FuturesUnordered::new(), HashSet::<Uid>::new());
    // By name, since a log that is asked for by name may turn out to be the next pod's.
    let mut read_until: HashMap<String, Time> = HashMap::new();
    let (mut warned, mut tail, mut deadline) = (HashSet::new(), choice.tail, None);
    let mut warn = |text: String| warned.insert(text.clone()).then(|| remark(format!("warning: {text}")));
    // A time to live may remove the job between two looks.
    let mut last_state = tokio::spawn(job.last_state(&session.client));
    loop {
        let look = async { Ok((job.refresh(&session.client).await?, job.pods(&session.client, choice).await?)) };
        let pods = match look.await {
            Ok((None, _)) => {
                let last = timeout(LINGER, &mut last_state).await.ok().and_then(|last| last.ok()?);
                return last.filter(Job::has_ended).ok_or(Error::Input(format!("{} was deleted", job.name())));
            }
            Ok((Some(latest), pods)) => (job = latest, pods).1,
            Err(error @ cluster::Error::Refused { code: 401 | 403, .. }) => return Err(advise(error)),
            Err(error) => (warn(format!("still trying: {error}")), Vec::new()).1,
        };
        if pods.len() > MOST_FOLLOWED {
            warn(format!("following only {MOST_FOLLOWED} pods; choose with --trainer or --role"));
        }
        let is_last_look = job.has_ended();
        for pod in pods.into_iter().take(MOST_FOLLOWED).filter(|pod| deadline.is_none() && busy.insert(pod.uid.clone()))
        {
            let since = read_until.get(&pod.name).copied();
            let part = LogPart { follow: true, since, last_lines: tail };
            streams.push(async move { (choice.copy(session, &pod, part).await, pod) });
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
            if let Some(error) = error.filter(|error| error.code() != Some(404) && pod.deletion.is_none()) {
                warn(format!("cannot read the log of {}: {}", pod.name, advise(error)));
            }
        }
        if is_last_look {
            return Ok(job);
        }
    }
}

impl Choice {
    pub fn beside_result() -> Self {
        Self { trainer: None, role: None, tail: None, outlasts_reader: true }
    }

    /// Prints a log. Returns the time of its last line, and what cut it short.
    async fn copy(
        &self,
        session: &Session,
        pod: &Pod,
        part: LogPart,
    ) -> io::Result<(Option<Time>, Option<cluster::Error>)> {
        let mut log = match session.client.open_log(pod, part).await {
            Ok(log) => Box::pin(log),
            Err(error) => return Ok((None, Some(error))),
        };
        let name = logged::short_name(pod).filter(|_| self.trainer.is_none());
        let mark = span(name.map(|name| format!("[{name}] ")).unwrap_or_default(), Tone::Faint);
        let (mut lines, mut chunk) = (Lines::after(part.since), vec![0; LONGEST_LINE]);
        loop {
            let read = log.read(&mut chunk).await;
            let length = *read.as_ref().unwrap_or(&0);
            let shown: Vec<_> =
                lines.feed(&chunk[..length]).into_iter().map(|text| vec![mark.clone(), plain(text)]).collect();
            show(&shown)?;
            if length == 0 {
                return Ok((lines.latest, read.err().map(|error| cluster::Error::Transport(error.to_string()))));
            }
        }
    }
}
