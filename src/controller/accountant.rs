//! Keeps each job's latest usage, and copies it to the UsageRecord that outlives the job.

use std::{sync::Arc, time::Duration};

use chrono::SubsecRound;
use dashmap::DashMap;
use tokio::sync::Notify;

use super::{
    handles::{Handles, PASSES_PER_SECOND},
    loops::{now, sweep_for_ever, work},
};
use crate::{
    cluster::{Error, usage_records},
    lifecycle::Observed,
    model::{Job, JobKey, Pod, Status, Time, Usage, UsageRecord, is_name, team_of},
    usage::{self, Evidence, RecordWrite},
    workqueue::{Outcome, WorkQueue},
};

/// The pods of one resize come and go within moments, and one write serves for all.
const RECORD_DELAY: Duration = Duration::from_secs(1);
const FOLD_EVERY: Duration = Duration::from_secs(3600);

pub struct Accountant {
    handles: Arc<Handles>,
    /// It may be ahead of the job's status, and stays after the job until its record is final.
    latest: DashMap<JobKey, Arc<Usage>>,
    unrecorded: WorkQueue<JobKey>,
}

impl Accountant {
    pub fn new(handles: Arc<Handles>) -> Self {
        Self { handles, latest: DashMap::new(), unrecorded: WorkQueue::new(PASSES_PER_SECOND) }
    }

    /// The usage that belongs in the job's next `status`. It counts only once it is passed to [`Self::keep`].
    pub fn count(&self, observed: Observed, status: &Status) -> Option<Arc<Usage>> {
        let Observed { job, pods, target, now, .. } = observed;
        let gpus_per_trainer = target.map_or(0, |target| target.gpus_per_trainer);
        let accrue = |before: Option<&Usage>, evidence: Evidence| {
            usage::accrue(before, job, status, Evidence { gpus_per_trainer, ..evidence })
        };
        self.update(&job.key, job.status.usage.clone(), pods, now, accrue)
    }

    pub fn keep(&self, job: &Job, status: &Status) {
        let Some(usage) = &status.usage else { return };
        self.latest.insert(job.key.clone(), usage.clone());
        let is_behind = match self.handles.cluster.caches.usage_record(&job.key).map(|record| record.usage.clone()) {
            // Readers count an open record on by its rates, so a later time alone is no news.
            Some(recorded) if usage.current.is_open() && !job.deleting => {
                (&recorded.current, &recorded.sizes, recorded.total.lost())
                    != (&usage.current, &usage.sizes, usage.total.lost())
            }
            Some(recorded) => recorded != *usage,
            None => job.deleting || usage::needs_record(usage, status),
        };
        if is_behind {
            self.unrecorded.add_after(&job.key, RECORD_DELAY);
        }
    }

    /// For a job that is gone. Must come before its pods are let go.
    pub async fn settle(&self, job: &JobKey) -> Result<(), Error> {
        let mut pods = self.handles.cluster.caches.pods_of(job);
        pods.retain(|pod| !pod.is_placeholder);
        // An owner reference can hold any text.
        if let Some(usage) = self.update(job, None, &pods, now(), usage::settle).filter(|_| is_name(job.uid.as_str())) {
            self.latest.insert(job.clone(), usage);
            // The queue has the last word, also over a write of its own that is under way.
            self.unrecorded.add_after(job, RECORD_DELAY);
            if pods.iter().any(|pod| pod.membership.as_ref().is_some_and(|member| member.has_finalizer)) {
                self.record(job.clone()).await?;
            }
        }
        Ok(())
    }

    fn update(
        &self,
        job: &JobKey,
        stored: Option<Arc<Usage>>,
        pods: &[Arc<Pod>],
        now: Time,
        change: impl FnOnce(Option<&Usage>, Evidence) -> Option<Usage>,
    ) -> Option<Arc<Usage>> {
        let (caches, known) = (&self.handles.cluster.caches, self.latest.get(job).map(|usage| usage.clone()));
        let evidence = Evidence {
            // Pods tell their times in whole seconds.
            now: now.trunc_subsecs(0),
            pods,
            node: &|name| caches.node(name),
            has_watched: known.is_some(),
            gpus_per_trainer: 0,
            team: &|| team_of(&caches.teams(), &job.namespace).map(|team| team.name.clone()),
        };
        // The status and the sums in it are written together, so a record that is ahead of it is not built on.
        let before = known.or(stored).or_else(|| Some(caches.usage_record(job)?.usage.clone()));
        change(before.as_deref(), evidence).map(Arc::new).or(before)
    }

    pub async fn record_for_ever(self: Arc<Self>) {
        // Their jobs may have been deleted while no daemon ran.
        let open = self.handles.cluster.caches.usage_records().into_iter().filter(|each| each.usage.current.is_open());
        open.filter_map(|record| record.job.clone()).for_each(|job| self.handles.signals.queue.add(&job));
        work(&self.unrecorded, |job| self.record(job)).await;
    }

    async fn record(&self, job: JobKey) -> Result<Outcome, Error> {
        let cluster = &self.handles.cluster;
        let Some(usage) = self.latest.get(&job).map(|usage| usage.clone()) else { return Ok(Outcome::Done) };
        let is_news = cluster.caches.usage_record(&job).map_or(!usage.is_trifling(), |record| record.usage != usage);
        if is_news && cluster.caches.has_usage_records() {
            let (namespace, name) = (job.namespace.clone(), job.uid.as_str().into());
            let record =
                UsageRecord { namespace, name, job: Some(job.clone()), usage: usage.clone(), ..Default::default() };
            match usage_records::apply(cluster, &record).await {
                // Its namespace may be going, and its records with it.
                Err(error) if error.is_permanent() => tracing::warn!(%job, %error, "its usage is not recorded"),
                written => written?,
            }
        }
        if cluster.caches.job(&job).is_none() && !usage.current.is_open() {
            self.latest.remove_if(&job, |_, latest| *latest == usage);
        }
        Ok(Outcome::Done)
    }

    pub async fn fold_for_ever(self: Arc<Self>) -> String {
        let cluster = &self.handles.cluster;
        let fold = || async {
            let exists = |job: &JobKey| cluster.caches.job(job).is_some();
            for write in usage::fold_old(&cluster.caches.usage_records(), exists, now()) {
                match write {
                    RecordWrite::Apply(sum) => usage_records::apply(cluster, &sum).await?,
                    RecordWrite::Delete(record) => usage_records::delete(cluster, &record).await?,
                }
            }
            Ok(())
        };
        sweep_for_ever(FOLD_EVERY, &Notify::new(), fold).await
    }
}
