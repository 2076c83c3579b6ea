//! Follows the logs of whichever pods a job has, as they come and go.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep_until, timeout};

use super::{copy, earlier, pods_of};
use crate::{
    cli::{
        Error,
        jobs::{
            any_job::{AnyJob, Choice},
            screen::remark,
            session::{Session, advise},
        },
    },
    cluster::{self, Refusal, logs::LogPart},
    model::{JobKey, Phase, Resize, Status, Time, Uid, count},
};

const POLL: Duration = Duration::from_secs(1);
/// Each takes a connection to the API server.
const MOST_FOLLOWED: usize = 64;
/// After a job's end, how long its last lines have to arrive.
const LINGER: Duration = Duration::from_secs(5);

/// Says why the log is about to break off. Where a pod has a supervisor, its log says so too.
pub fn mark_restarts() -> impl FnMut(&AnyJob) {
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

/// Returns the job once it has ended. `on_status` sees it about once a second. The logs of the `shown` pods have been printed.
pub async fn follow(
    session: &Session,
    key: &JobKey,
    mut job: AnyJob,
    choice: &Choice,
    mut shown: HashSet<Uid>,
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
            shown.extend(until.map(|_| pod.uid.clone()));
            // A pod that was still running may have only lost its connection.
            if !pod.ended {
                busy.remove(&pod.uid);
            }
            if let Some(error) = error.filter(|error| !error.is(Refusal::NotFound) && pod.deletion.is_none()) {
                warn(format!("cannot read the log of {}: {}", pod.name, advise(error)));
            }
        }
        if is_last_look {
            // A pod may have come and gone between two looks.
            let saved = earlier::read(session, key, choice).await.pods;
            let is_missed = |uid: &Uid| !shown.contains(uid) && (streams.is_empty() || !busy.contains(uid));
            for log in saved.iter().filter(|log| log.error.is_none() && is_missed(&log.uid.as_str().into())) {
                earlier::print(log, choice).or_else(|error| choice.outlasts_reader.then_some(()).ok_or(error))?;
            }
            return Ok(job);
        }
    }
}
