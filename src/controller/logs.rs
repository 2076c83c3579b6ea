//! Reads each job's logs for its progress now and then, beside the workers and at a bounded cost.

use std::{
    collections::BTreeMap,
    num::NonZeroU32,
    sync::Arc,
    time::{Duration, Instant},
};

use dashmap::DashMap;
use futures::future::join_all;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter, clock::Clock};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{
    backlog::{Backlog, Urgency},
    handles::Handles,
    loops::now,
};
use crate::{
    cluster::logs::read_timed_log,
    lifecycle::{ProgressReport, Watch},
    model::{Job, JobKey, Pod, ProgressSpec, Uid, backoff},
    progress::{GroupReader, Patterns},
};

/// Over all jobs. When more is due, the routine reads come further apart.
const READS_PER_SECOND: NonZeroU32 = NonZeroU32::new(20).unwrap();
const CONCURRENT_READS: usize = 4;
/// At the limit, routine reads go in batches this far apart. Waking the daemon for each would cost more than the read.
const BATCH: Duration = Duration::from_millis(500);
const MOST_BYTES: usize = 128 << 10;
/// A runtime splits lines at 16 KiB, so the fewest always fit.
const LINES: (u32, u32) = (4, 400);
const LONGEST_LINE: usize = 16 << 10;
const EAGER_INTERVAL: Duration = Duration::from_secs(2);
const SILENT_INTERVAL: Duration = Duration::from_secs(600);
/// How long the end of a job waits for its last step.
const LAST_READ: Duration = Duration::from_secs(2);

struct Request {
    watch: Watch,
    spec: ProgressSpec,
    interval: Duration,
    bookmark: Arc<Bookmark>,
}

/// How far the reading of one job's logs has got.
#[derive(Default)]
struct Bookmark {
    schedule: Mutex<Schedule>,
    /// Held for a whole round, so that reports come in order.
    logs: tokio::sync::Mutex<Logs>,
}

#[derive(Default)]
struct Schedule {
    is_being_read: bool,
    last_read: Option<Instant>,
    /// Rounds in a row that failed or found no counter.
    misses: u32,
    report: Option<Arc<ProgressReport>>,
}

#[derive(Default)]
struct Logs {
    /// What the reader was made from.
    spec: ProgressSpec,
    reader: GroupReader,
    /// How many lines to ask each pod for.
    lines: BTreeMap<Uid, u32>,
}

/// Every request for a log goes through here.
struct Fetcher {
    handles: Arc<Handles>,
    limit: DefaultDirectRateLimiter,
    backlog: Mutex<Backlog<Request>>,
    asked: Notify,
}

pub struct LogReader {
    fetcher: Arc<Fetcher>,
    bookmarks: DashMap<JobKey, Arc<Bookmark>>,
}

impl LogReader {
    /// The reader, and the loop that reads what it is asked for.
    pub fn new(handles: Arc<Handles>) -> (Self, impl Future<Output = ()>) {
        let limit = RateLimiter::direct(Quota::per_second(READS_PER_SECOND));
        let fetcher = Arc::new(Fetcher { handles, limit, backlog: Mutex::default(), asked: Notify::new() });
        (Self { fetcher: fetcher.clone(), bookmarks: DashMap::new() }, read_for_ever(fetcher))
    }

    /// What the job's logs said when they were last read.
    pub fn report(&self, job: &JobKey) -> Option<Arc<ProgressReport>> {
        self.bookmarks.get(job)?.schedule.lock().report.clone()
    }

    pub fn forget(&self, job: &JobKey) {
        self.bookmarks.remove(job);
        self.fetcher.backlog.lock().remove(job);
    }

    /// Queues a round if one is due, and otherwise says when it will be. The end of a round queues the job.
    pub fn ask(&self, job: &Job, watch: &Watch, awaits_checkpoint: bool) -> Option<Duration> {
        let bookmark = self.bookmark(&job.key);
        let (usual, mut schedule) = (self.fetcher.handles.config.progress_interval, bookmark.schedule.lock());
        if usual.is_zero() {
            return None;
        }
        let is_expected = job.spec.progress.is_promised || job.status.progress.is_some();
        let interval = match job.spec.progress.stall_timeout {
            _ if watch.is_eager => usual.min(EAGER_INTERVAL),
            Some(timeout) => usual.min((timeout / 4).max(EAGER_INTERVAL)),
            None if is_expected => usual,
            None => backoff(1 + schedule.misses / 4, usual, SILENT_INTERVAL.max(usual)),
        };
        if schedule.is_being_read {
            return Some(interval);
        }
        // A job that has just started has printed nothing, and a burst of them should not wait for their logs.
        let waited = schedule.last_read.get_or_insert_with(Instant::now).elapsed();
        if waited < interval {
            return Some(interval - waited);
        }
        let urgency = match (awaits_checkpoint, watch.is_eager) {
            (true, _) => Urgency::Checkpoint,
            (false, true) => Urgency::Eager,
            (false, false) => Urgency::Routine,
        };
        let (watch, spec, bookmark) = (watch.clone(), job.spec.progress.clone(), bookmark.clone());
        self.fetcher.backlog.lock().put(&job.key, urgency, Request { watch, spec, interval, bookmark });
        self.fetcher.asked.notify_one();
        None
    }

    /// Reads the counter of a job that is ending, at once. Gives up rather than keep the job waiting.
    pub async fn read_last(&self, job: &Job, watch: &Watch) -> Option<Arc<ProgressReport>> {
        let bookmark = self.bookmark(&job.key);
        let round = self.fetcher.read_round(&bookmark, watch, &job.spec.progress, Extent::CounterOnly);
        timeout(LAST_READ, round).await.ok()?
    }

    fn bookmark(&self, job: &JobKey) -> Arc<Bookmark> {
        self.bookmarks.entry(job.clone()).or_default().clone()
    }
}

async fn read_for_ever(fetcher: Arc<Fetcher>) {
    let read = |_| async {
        loop {
            let next = fetcher.backlog.lock().take();
            match next {
                Some((job, request)) => fetcher.answer(&job, request).await,
                None => fetcher.asked.notified().await,
            }
        }
    };
    join_all((0..CONCURRENT_READS).map(read)).await;
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Extent {
    WholeRound,
    CounterOnly,
}

impl Fetcher {
    async fn answer(&self, job: &JobKey, Request { watch, spec, interval, bookmark }: Request) {
        bookmark.schedule.lock().is_being_read = true;
        let report = self.read_round(&bookmark, &watch, &spec, Extent::WholeRound).await;
        let mut schedule = bookmark.schedule.lock();
        let has_counter = report.as_ref().is_some_and(|report| report.reading.position.is_some());
        schedule.misses = if has_counter { 0 } else { schedule.misses.saturating_add(1) };
        (schedule.is_being_read, schedule.last_read) = (false, Some(Instant::now()));
        // Without news, the job needs a pass only to ask again.
        self.handles.signals.queue.add_after(job, if report.is_some() { Duration::ZERO } else { interval });
    }

    async fn read_round(
        &self,
        bookmark: &Bookmark,
        watch: &Watch,
        spec: &ProgressSpec,
        extent: Extent,
    ) -> Option<Arc<ProgressReport>> {
        let logs = &mut *bookmark.logs.lock().await;
        if logs.spec != *spec {
            (logs.spec, logs.reader) = (spec.clone(), GroupReader::new(Patterns::new(spec).unwrap_or_default()));
        }
        logs.lines.retain(|uid, lines| *lines < LINES.1 && watch.pods.all().any(|pod| pod.uid == *uid));
        let mut round = logs.reader.round(&watch.pods, watch.layout.0)?;
        while let Some(pod) = round.next_pod() {
            let lines = logs.lines.entry(pod.uid.clone()).or_insert(LINES.1);
            let Some((log, is_whole)) = self.fetch(pod, lines, watch.is_eager).await else { continue };
            round.take(pod, &log, is_whole, now());
            if extent == Extent::CounterOnly && round.has_counter() {
                break;
            }
        }
        let (pod, reading) = round.finish()?;
        let report = Arc::new(ProgressReport { pod, layout: watch.layout, reading });
        bookmark.schedule.lock().report = Some(report.clone());
        Some(report)
    }

    /// The end of the pod's log, and whether that is all of it. Leaves in `lines` how many to ask for next time.
    async fn fetch(&self, pod: &Pod, lines: &mut u32, is_eager: bool) -> Option<(String, bool)> {
        let container = &pod.membership.as_ref()?.container;
        loop {
            while let Err(limited) = self.limit.check() {
                sleep(if is_eager { limited.wait_time_from(self.limit.clock().now()) } else { BATCH }).await;
            }
            let log = read_timed_log(&self.handles.cluster.client, pod, container, *lines, MOST_BYTES).await?;
            // The end, which is what matters, was cut off.
            if log.len() >= MOST_BYTES && *lines > LINES.0 {
                *lines = (*lines / 8).max(LINES.0);
                continue;
            }
            let is_whole = log.lines().count() + log.len() / LONGEST_LINE < *lines as usize;
            if log.len() < MOST_BYTES / 4 {
                *lines = (*lines * 2).min(LINES.1);
            }
            return Some((log, is_whole));
        }
    }
}
