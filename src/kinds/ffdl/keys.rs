//! FfDL's coordination keys, brought in line with the jobs from nothing but what etcd holds.
//!
//! Beside a job's keys there is a claim on its training id, with the job and its latest status. Every write is conditional on
//! that claim, so it may be repeated, and never touches the keys of another job or of FfDL itself.

use std::{
    any::Any,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;

use super::{
    etcd::{Etcd, MOST_OPERATIONS, delete, delete_below, entries, get, get_below, has_value, is_missing, put},
    learners::{FFDL_STATUSES, ffdl_report, ffdl_status},
};
use crate::{
    kinds::elastic::spec::Learners,
    model::{Job, JobKey, Time, Uid},
};

pub struct Keys {
    etcd: Etcd,
    prefix: String,
    warned: BTreeSet<Uid>,
}

fn owner(job: &JobKey) -> String {
    format!("{}/{}", job.namespace, job.uid.as_str())
}

/// Whether a job that has reported `old` may report `new`.
fn is_forward(old: &str, new: &str) -> bool {
    let rank =
        |name: &str| FFDL_STATUSES.iter().position(|known| *known == name).unwrap_or(0).min(FFDL_STATUSES.len() - 3);
    rank(new) > rank(old)
}

impl Keys {
    pub fn new(etcd: Etcd, prefix: String) -> Self {
        Self { etcd, prefix, warned: BTreeSet::new() }
    }

    fn claims(&self) -> String {
        format!("{}bellows/jobs", self.prefix)
    }

    fn claim(&self, id: &str) -> String {
        format!("{}/{id}", self.claims())
    }

    fn key(&self, id: &str, name: &str) -> String {
        format!("{}{id}/{name}", self.prefix)
    }

    /// Returns the jobs that are told to halt. `jobs` must be all that exist in `scope`, which is one namespace or all.
    pub async fn keep(&mut self, jobs: &[Arc<Job>], scope: Option<&str>, now: Time) -> Result<Vec<JobKey>, String> {
        let jobs: Vec<(&Job, &Learners)> = jobs
            .iter()
            .filter_map(|job| Some((&**job, (job.spec.convention.as_deref()? as &dyn Any).downcast_ref()?)))
            .collect();
        let answers = self.etcd.transact(&[], &[get_below(&self.claims())]).await?.unwrap_or_default();
        let id_of = |key: &str| key.rsplit('/').next().unwrap_or_default().to_owned();
        let claims: BTreeMap<String, String> =
            answers.iter().flat_map(entries).map(|(key, claim)| (id_of(&key), claim)).collect();

        let owners: BTreeSet<String> = jobs.iter().map(|(job, _)| owner(&job.key)).collect();
        for (id, claim) in &claims {
            let holder = claim.split(' ').next().unwrap_or_default();
            let is_ours = scope.is_none_or(|scope| holder.split('/').next() == Some(scope));
            if is_ours && !owners.contains(holder) {
                let removal = [delete_below(&format!("{}{id}", self.prefix)), delete(&self.claim(id))];
                self.etcd.transact(&[has_value(&self.claim(id), claim)], &removal).await?;
            }
        }

        let mut watched = Vec::new();
        for (job, learners) in jobs {
            let reported = match claims.get(&learners.training_id).and_then(|claim| claim.split_once(' ')) {
                Some((holder, reported)) if holder == owner(&job.key) => reported,
                None if self.create(job, learners).await? => FFDL_STATUSES[0],
                _ => {
                    if self.warned.insert(job.key.uid.clone()) {
                        tracing::warn!(job = %job.key, id = learners.training_id, "its coordination keys are another job's");
                    }
                    continue;
                }
            };
            self.report(job, learners, reported, now).await?;
            watched.extend(
                job.status.training_end().is_none().then(|| (&job.key, get(&self.key(&learners.training_id, "halt")))),
            );
        }

        let mut halted = Vec::new();
        for some in watched.chunks(MOST_OPERATIONS) {
            let questions: Vec<Value> = some.iter().map(|(_, question)| question.clone()).collect();
            let answers = self.etcd.transact(&[], &questions).await?.unwrap_or_default();
            halted.extend(
                some.iter()
                    .zip(&answers)
                    .filter(|(_, answer)| entries(answer).next().is_some())
                    .map(|((job, _), _)| (*job).clone()),
            );
        }
        Ok(halted)
    }

    /// All of a job's keys, or none if any is there.
    async fn create(&mut self, job: &Job, learners: &Learners) -> Result<bool, String> {
        let (id, total) = (&learners.training_id, job.spec.sizes.max().to_string());
        let first = [
            ("notes", ""),
            ("learners/lock", ""),
            ("userid", &learners.user_id),
            ("framework", &learners.framework),
            ("jobname", &learners.name),
            ("learners/total_learners", &total),
            ("learners/counter", "1"),
            ("learners/alive_learners", "0"),
            ("globalcursor/gcstate", "0"),
            ("status", FFDL_STATUSES[0]),
        ];
        let claim = (self.claim(id), format!("{} {}", owner(&job.key), FFDL_STATUSES[0]));
        let all = first.into_iter().map(|(name, value)| (self.key(id, name), value.to_owned())).chain([claim]);
        let (conditions, writes): (Vec<_>, Vec<_>) =
            all.map(|(key, value)| (is_missing(&key), put(&key, &value))).unzip();
        Ok(self.etcd.transact(&conditions, &writes).await?.is_some())
    }

    async fn report(&mut self, job: &Job, learners: &Learners, reported: &str, now: Time) -> Result<(), String> {
        let (id, status) = (&learners.training_id, ffdl_status(&job.status));
        if !is_forward(reported, status) {
            return Ok(());
        }
        let (report, nanoseconds) =
            (ffdl_report(&job.status, now).to_string(), now.timestamp_nanos_opt().unwrap_or_default());
        let of_learner =
            |number| put(&self.key(id, &format!("learners/learner_{number}/status/{nanoseconds}")), &report);
        let mut writes: Vec<Value> =
            (1..=job.status.trainers.desired.max(job.spec.sizes.min())).map(of_learner).collect();
        writes.extend([
            put(&self.key(id, "status"), &report),
            put(&self.claim(id), &format!("{} {status}", owner(&job.key))),
        ]);
        let unchanged = [has_value(&self.claim(id), &format!("{} {reported}", owner(&job.key)))];
        // From the end, so that the status and the claim are always written together, and last.
        for some in writes.rchunks(MOST_OPERATIONS).rev() {
            self.etcd.transact(&unchanged, some).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_only_goes_forward_and_a_final_one_stays() {
        assert!(
            is_forward("PENDING", "STORING") && is_forward("DOWNLOADING", "HALTED") && is_forward("garbled", "PENDING")
        );
        assert!(
            !is_forward("DOWNLOADING", "PENDING")
                && !is_forward("COMPLETED", "FAILED")
                && !is_forward("FAILED", "HALTED")
        );
    }
}
