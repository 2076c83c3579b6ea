//! Reads supervisors' reports from their pods' logs, beside the workers and at a bounded cost.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU32,
    sync::Arc,
};

use dashmap::DashMap;
use futures::{FutureExt, StreamExt, future::join, stream};
use governor::{Quota, RateLimiter};
use tokio::sync::mpsc;

use super::{handles::Handles, loops::now};
use crate::{
    cluster::{Client, logs::read_timed_log},
    lifecycle::{self, ReportWanted},
    model::{JobKey, Pod, SupervisorLog, Time, Uid},
    supervisor::{
        log::latest_report,
        protocol::{REPEAT_AFTER_BYTES, REPEAT_AFTER_LINES, Report},
    },
};

/// Reads per second and reads at a time, over all jobs: for those that a job waits for, and for the others.
const URGENT: (NonZeroU32, usize) = (NonZeroU32::new(150).unwrap(), 32);
const ROUTINE: (NonZeroU32, usize) = (NonZeroU32::new(10).unwrap(), 4);
const BACKLOG: usize = 4096;
/// The report is usually the log's last line. Otherwise it is among those since its latest repetition.
const LINES: [usize; 2] = [5, 2 * REPEAT_AFTER_LINES];
const MOST_BYTES: usize = 12 * REPEAT_AFTER_BYTES;

type Request = (JobKey, Arc<Pod>);

#[derive(Default)]
struct JobLogs {
    read: BTreeMap<Uid, SupervisorLog>,
    queued: BTreeSet<Uid>,
}

pub struct Supervisors {
    jobs: DashMap<JobKey, JobLogs>,
    urgent: mpsc::Sender<Request>,
    routine: mpsc::Sender<Request>,
}

impl Supervisors {
    /// The reports, and the loop that reads those which are asked for.
    pub fn new(handles: Arc<Handles>) -> (Arc<Self>, impl Future<Output = ()>) {
        let ((urgent, urgent_queue), (routine, routine_queue)) = (mpsc::channel(BACKLOG), mpsc::channel(BACKLOG));
        let supervisors = Arc::new(Self { jobs: DashMap::new(), urgent, routine });
        let reader = supervisors.clone();
        let read = async move {
            let read = |queue, limits| reader.read_for_ever(&handles, queue, limits);
            join(read(urgent_queue, URGENT), read(routine_queue, ROUTINE)).await;
        };
        (supervisors, read)
    }

    /// The job's pods, with what their supervisors have reported.
    pub fn with_reports(&self, job: &JobKey, mut pods: Vec<Arc<Pod>>) -> Vec<Arc<Pod>> {
        lifecycle::with_reports(&mut pods, self.jobs.get(job).as_ref().map_or(&BTreeMap::new(), |logs| &logs.read));
        pods
    }

    pub fn forget(&self, job: &JobKey) {
        self.jobs.remove(job);
    }

    /// Queues the reads that are due, and says when the next one will be. Pods that are gone are forgotten.
    pub fn ask(&self, job: &JobKey, pods: &[Arc<Pod>], wanted: &[ReportWanted], now: Time) -> Option<Time> {
        if wanted.is_empty() && !self.jobs.contains_key(job) {
            return None;
        }
        let mut logs = self.jobs.entry(job.clone()).or_default();
        let present: BTreeSet<&Uid> = pods.iter().map(|pod| &pod.uid).collect();
        logs.read.retain(|pod, _| present.contains(pod));
        for ReportWanted { pod, is_urgent, .. } in wanted.iter().filter(|read| read.due <= now) {
            let queue = if *is_urgent { &self.urgent } else { &self.routine };
            if !logs.queued.contains(&pod.uid) && queue.try_send((job.clone(), pod.clone())).is_ok() {
                logs.queued.insert(pod.uid.clone());
            }
        }
        wanted.iter().map(|read| read.due).filter(|due| *due > now).min()
    }

    async fn read_for_ever(&self, handles: &Handles, mut queue: mpsc::Receiver<Request>, limits: (NonZeroU32, usize)) {
        let limit = RateLimiter::direct(Quota::per_second(limits.0));
        let read = |request| limit.until_ready().then(|()| self.read(handles, request));
        stream::poll_fn(|context| queue.poll_recv(context)).for_each_concurrent(limits.1, read).await;
    }

    async fn read(&self, handles: &Handles, (job, pod): Request) {
        let tried = now();
        let found = find_report(&handles.cluster.client, &pod).await;
        let Some(mut logs) = self.jobs.get_mut(&job) else { return };
        logs.queued.remove(&pod.uid);
        let log = logs.read.entry(pod.uid.clone()).or_default();
        let read = found.is_some().then_some(tried).or(log.read);
        let report = found.flatten();
        if report.is_some() && report != log.report {
            handles.signals.replan_soon.notify_one();
        }
        *log = SupervisorLog { tried, read, report: report.or(log.report.take()) };
        handles.signals.queue.add(&job);
    }
}

/// Absent if the log cannot be read.
async fn find_report(client: &Client, pod: &Pod) -> Option<Option<Report>> {
    let container = &pod.membership.as_ref()?.container;
    for lines in LINES {
        let log = read_timed_log(client, pod, container, lines as u32, MOST_BYTES).await?;
        if let Some(report) = latest_report(&log, &pod.uid) {
            return Some(Some(report));
        }
    }
    Some(None)
}
