//! Saves the logs of pods that are about to go.
//!
//! A log is opened before its pod is let go, and followed until the container ends, so it has the lines that were
//! printed while stopping. A kubelet that does not answer delays a job's pass by a moment at most.

use std::{
    collections::HashSet,
    pin::pin,
    sync::{Arc, Once},
    time::Duration,
};

use dashmap::DashMap;
use futures::{AsyncBufRead, AsyncReadExt, future::join_all};
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, oneshot},
    task::{JoinSet, spawn_blocking},
    time::{sleep, timeout},
};

use super::{handles::Handles, unready::is_on_unready_node};
use crate::{
    cluster::{
        Cluster, Error,
        logs::{LogPart, open_log},
        saved_logs,
    },
    lifecycle::Action,
    logs::{Excerpts, LONGEST_LINE, Lines, PodLog, SavedLog, lacks_start},
    model::{Job, JobKey, Pod, Uid, backoff},
    supervisor::protocol::{LOG_PREFIX, NOT_COPIED},
};

const PASS_PATIENCE: Duration = Duration::from_secs(3);
const LONGEST_FOLLOW: Duration = Duration::from_secs(900);
/// Each takes a connection to the API server.
const MOST_OPEN_LOGS: usize = 256;
/// Of the pods of a large job from this index on, only the last lines are read.
const READ_WHOLE_BELOW: u32 = 8;
const LAST_LINES: u32 = 2000;
const OPEN_TRIES: u32 = 3;
const STORE_TRIES: u32 = 6;

pub struct LogSaver {
    handles: Arc<Handles>,
    jobs: DashMap<JobKey, Arc<JobLogs>>,
    open_logs: Arc<Semaphore>,
    tasks: Mutex<JoinSet<()>>,
}

#[derive(Default)]
struct JobLogs {
    /// The pods whose logs have been opened.
    begun: Mutex<HashSet<Uid>>,
    unstored: Mutex<Vec<PodLog>>,
    /// Whoever holds it stores all that has been read by then.
    turn: tokio::sync::Mutex<()>,
}

fn is_worth_saving(pod: &Pod) -> bool {
    let has_log = pod.membership.as_ref().is_some_and(|member| member.has_log());
    has_log && pod.node.is_some() && !pod.is_placeholder && !pod.is_transfer()
}

impl LogSaver {
    pub fn new(handles: Arc<Handles>) -> Self {
        Self {
            handles,
            jobs: DashMap::new(),
            open_logs: Semaphore::new(MOST_OPEN_LOGS).into(),
            tasks: Mutex::default(),
        }
    }

    pub fn forget(&self, job: &JobKey) {
        self.jobs.remove(job);
    }

    /// Returns once the actions can no longer take a log away. `pods` are all that the job has.
    pub async fn save_before(&self, job: &Job, pods: &[Arc<Pod>], actions: &[Action]) {
        let going: Vec<_> = actions.iter().filter_map(Action::pod_let_go).collect();
        if going.is_empty() || job.deleting {
            return;
        }
        let (logs, mut waits) = (self.jobs.entry(job.key.clone()).or_default().clone(), Vec::new());
        {
            let (mut begun, mut tasks) = (logs.begun.lock(), self.tasks.lock());
            let present: HashSet<&Uid> = pods.iter().map(|pod| &pod.uid).collect();
            begun.retain(|uid| present.contains(uid));
            while tasks.try_join_next().is_some() {}
            for pod in going.into_iter().filter(|pod| is_worth_saving(pod) && begun.insert(pod.uid.clone())) {
                let (is_safe, wait) = oneshot::channel();
                let (handles, open_logs) = (self.handles.clone(), self.open_logs.clone());
                tasks.spawn(save(handles, open_logs, job.key.clone(), logs.clone(), pod.clone(), is_safe));
                waits.push(wait);
            }
        }
        let _ = timeout(PASS_PATIENCE, join_all(waits)).await;
    }
}

/// `is_safe` is dropped once the pod may go. One that has ended goes at once, so its log is stored first.
async fn save(
    handles: Arc<Handles>,
    open_logs: Arc<Semaphore>,
    job: JobKey,
    logs: Arc<JobLogs>,
    pod: Arc<Pod>,
    is_safe: oneshot::Sender<()>,
) {
    let Some(member) = &pod.membership else { return };
    let (role, index, uid) = (member.slot.role.to_string(), member.slot.index, pod.uid.as_str().into());
    let mut log =
        PodLog { role, index, uid, created: pod.created, is_copied: member.supervision.is_some(), ..PodLog::default() };
    let (mut excerpts, mut is_safe) = (Excerpts::default(), Some(is_safe));
    let read = async {
        let _permit = open_logs.acquire().await;
        let last_lines = (index >= READ_WHOLE_BELOW).then_some(LAST_LINES);
        let part = LogPart { follow: !pod.ended, since: None, last_lines };
        let mut stream = pin!(open(&handles, &job, &pod, part, &mut is_safe).await?);
        is_safe.take_if(|_| !pod.ended);
        let (mut lines, mut chunk, mut count) = (Lines::default(), vec![0; LONGEST_LINE], 0);
        loop {
            let length = stream.read(&mut chunk).await.map_err(|error| error.to_string())?;
            for line in lines.feed(&chunk[..length]) {
                count += 1;
                log.lacks_start |= match member.supervision {
                    Some(_) => count == 1 && lacks_start(&line),
                    None => Some(count) == last_lines,
                };
                log.is_copied &= !line.strip_prefix(LOG_PREFIX).is_some_and(|words| words.starts_with(NOT_COPIED));
                excerpts.push(&line);
            }
            if length == 0 {
                return Ok::<_, String>(());
            }
        }
    };
    log.error = timeout(LONGEST_FOLLOW, read).await.unwrap_or(Err("its pod took too long to stop".into())).err();
    logs.unstored.lock().push(PodLog { attempts: excerpts.finish(), ..log });
    store(&handles, &job, &logs).await;
}

/// Only the first try keeps the pod from going.
async fn open(
    handles: &Handles,
    job: &JobKey,
    pod: &Pod,
    part: LogPart,
    is_safe: &mut Option<oneshot::Sender<()>>,
) -> Result<impl AsyncBufRead + use<>, String> {
    let (Cluster { client, caches }, mut why) = (&handles.cluster, "its pod had gone".to_owned());
    let container = pod.membership.as_ref().map_or("", |member| &member.container);
    for failures in 0..OPEN_TRIES {
        sleep(backoff(failures, Duration::from_millis(500), PASS_PATIENCE)).await;
        // A log is asked for by name, which the next pod has too.
        if caches.pods_of(job).iter().all(|present| present.uid != pod.uid) {
            break;
        } else if is_on_unready_node(caches, pod) {
            return Err("its node was not ready".into());
        }
        match open_log(client, pod, container, part).await {
            Ok(stream) => return Ok(stream),
            Err(error) if error.is_permanent() => return Err(error.to_string()),
            Err(error) => (why, *is_safe) = (error.to_string(), None),
        }
    }
    Err(why)
}

async fn store(handles: &Handles, job: &JobKey, logs: &JobLogs) {
    static REFUSED: Once = Once::new();
    let _turn = logs.turn.lock().await;
    let new = std::mem::take(&mut *logs.unstored.lock());
    for failures in 0..STORE_TRIES {
        sleep(backoff(failures, Duration::from_secs(1), Duration::from_secs(30))).await;
        if new.is_empty() || handles.cluster.caches.job(job).is_none() {
            return;
        }
        match add(handles, job, new.clone()).await {
            Ok(()) => return,
            Err(error) if error.is_permanent() => {
                return REFUSED.call_once(|| {
                    tracing::warn!(%job, %error, "logs go with their pods, unless the CRDs and roles are up to date");
                });
            }
            Err(error) => tracing::warn!(%job, %error, "could not save its logs"),
        }
    }
}

async fn add(handles: &Handles, job: &JobKey, new: Vec<PodLog>) -> Result<(), Error> {
    let before = saved_logs::read(&handles.cluster.client, job).await?;
    let data = before.as_ref().map(|before| before.data.clone());
    let encode = move || {
        let mut saved = data.and_then(|data| SavedLog::decode(&data).ok()).unwrap_or_default();
        new.into_iter().for_each(|log| saved.add(log));
        saved.encode()
    };
    let data = spawn_blocking(encode).await.unwrap_or_else(|error| Err(error.into()));
    saved_logs::write(&handles.cluster.client, job, before, data.map_err(|why| Error::no_answer(why.to_string()))?)
        .await
}
