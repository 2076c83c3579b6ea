//! Reads one trainer's log of each job now and then, beside the workers and at a bounded cost.

use std::{
    num::NonZeroU32,
    sync::Arc,
    time::{Duration, Instant},
};

use dashmap::DashMap;
use futures::{FutureExt, StreamExt, stream};
use governor::{Quota, RateLimiter};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{handles::Handles, loops::now};
use crate::{
    cluster::logs::read_timed_log,
    lifecycle::{Report, Watch},
    model::{Job, JobKey, ProgressSpec, Uid, backoff},
    progress::{Patterns, Reader},
};

/// Over all jobs. When more is due, every job's reads come further apart.
const READS_PER_SECOND: NonZeroU32 = NonZeroU32::new(20).unwrap();
const CONCURRENT_READS: usize = 4;
const BACKLOG: usize = 1024;
const MOST_BYTES: usize = 128 << 10;
/// A runtime splits lines at 16 KiB, so the fewest always fit.
const LINES: (u32, u32) = (4, 400);
const LONGEST_LINE: usize = 16 << 10;
const EAGER_INTERVAL: Duration = Duration::from_secs(2);
const SILENT_INTERVAL: Duration = Duration::from_secs(600);

struct Request {
    job: JobKey,
    watch: Watch,
    spec: ProgressSpec,
    bookmark: Arc<Mutex<Bookmark>>,
}

/// How far the reading of one job's log has got.
#[derive(Default)]
struct Bookmark {
    /// What the reader is for. It starts again when any of that changes.
    subject: Option<(Uid, u32, ProgressSpec)>,
    reader: Reader,
    lines: u32,
    is_queued: bool,
    last_read: Option<Instant>,
    /// Reads in a row that failed or found no counter.
    misses: u32,
    report: Option<Arc<Report>>,
}

pub struct LogReader {
    interval: Duration,
    bookmarks: DashMap<JobKey, Arc<Mutex<Bookmark>>>,
    requests: mpsc::Sender<Request>,
}

impl LogReader {
    /// The reader, and the loop that reads what it is asked for.
    pub fn new(handles: Arc<Handles>) -> (Self, impl Future<Output = ()>) {
        let (requests, queued) = mpsc::channel(BACKLOG);
        let reader = Self { interval: handles.config.progress_interval, bookmarks: DashMap::new(), requests };
        (reader, read_for_ever(handles, queued))
    }

    /// What the job's log said when it was last read.
    pub fn report(&self, job: &JobKey) -> Option<Arc<Report>> {
        self.bookmarks.get(job)?.lock().report.clone()
    }

    pub fn forget(&self, job: &JobKey) {
        self.bookmarks.remove(job);
    }

    /// Queues a read if one is due, and otherwise says when it will be.
    pub fn ask(&self, job: &Job, watch: &Watch) -> Option<Duration> {
        let shared = self.bookmarks.entry(job.key.clone()).or_default().clone();
        let (usual, mut bookmark) = (self.interval, shared.lock());
        if usual.is_zero() || bookmark.is_queued {
            return None;
        }
        let is_expected = job.spec.progress.is_promised || job.status.progress.is_some();
        let interval = match job.spec.progress.stall_timeout {
            _ if watch.is_eager => usual.min(EAGER_INTERVAL),
            Some(timeout) => usual.min((timeout / 4).max(EAGER_INTERVAL)),
            None if is_expected => usual,
            None => backoff(1 + bookmark.misses / 4, usual, SILENT_INTERVAL.max(usual)),
        };
        // A job that has just started has printed nothing, and a burst of them should not wait for their logs.
        let waited = bookmark.last_read.get_or_insert_with(Instant::now).elapsed();
        if waited < interval {
            return Some(interval - waited);
        }
        let request = Request {
            job: job.key.clone(),
            watch: watch.clone(),
            spec: job.spec.progress.clone(),
            bookmark: shared.clone(),
        };
        bookmark.is_queued = self.requests.try_send(request).is_ok();
        None
    }
}

async fn read_for_ever(handles: Arc<Handles>, mut requests: mpsc::Receiver<Request>) {
    let limit = RateLimiter::direct(Quota::per_second(READS_PER_SECOND));
    let read = |request| limit.until_ready().then(|()| read_progress(&handles, request));
    stream::poll_fn(|context| requests.poll_recv(context)).for_each_concurrent(CONCURRENT_READS, read).await;
}

async fn read_progress(handles: &Handles, Request { job, watch, spec, bookmark }: Request) {
    let Some(member) = watch.pod.membership.as_deref() else { return };
    let mut lines = bookmark.lock().turn_to((watch.pod.uid.clone(), watch.layout.0, spec));
    let log = loop {
        match read_timed_log(&handles.cluster.client, &watch.pod, &member.container, lines, MOST_BYTES).await {
            // The end, which is what matters, was cut off.
            Some(log) if log.len() >= MOST_BYTES && lines > LINES.0 => lines = (lines / 8).max(LINES.0),
            log => break log,
        }
    };
    let mut bookmark = bookmark.lock();
    (bookmark.is_queued, bookmark.last_read) = (false, Some(Instant::now()));
    if let Some(log) = &log {
        let is_whole = log.lines().count() + log.len() / LONGEST_LINE < lines as usize;
        let reading = bookmark.reader.read(log, is_whole, now());
        bookmark.lines = if log.len() < MOST_BYTES / 4 { (lines * 2).min(LINES.1) } else { lines };
        let report = Report { pod: watch.pod.clone(), layout: watch.layout, reading };
        bookmark.report = Some(Arc::new(report));
        handles.signals.queue.add(&job);
    }
    bookmark.misses =
        if log.is_some() && bookmark.reader.has_counter() { 0 } else { bookmark.misses.saturating_add(1) };
}

impl Bookmark {
    /// Returns how many lines to ask for.
    fn turn_to(&mut self, subject: (Uid, u32, ProgressSpec)) -> u32 {
        match &self.subject {
            Some(known) if *known == subject => {}
            // An Independent trainer goes on while the job's size changes.
            Some((pod, _, spec)) if (pod, spec) == (&subject.0, &subject.2) => self.reader.restart_timing(),
            _ => (self.reader, self.lines) = (Reader::new(Patterns::new(&subject.2).unwrap_or_default()), LINES.1),
        }
        self.subject = Some(subject);
        self.lines
    }
}
