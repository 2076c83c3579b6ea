//! Which jobs need a UsageRecord, how records and statuses add up, and how old records are summed.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use chrono::Datelike;

use crate::model::{Job, JobKey, Phase, Status, Time, TimeExt, Usage, UsageRecord, fingerprint};

/// How long after its last use a deleted job keeps a record of its own.
const KEPT_APART: Duration = Duration::from_secs(30 * 24 * 3600);

/// Whether something would be lost if the job were deleted while no daemon runs. Its first pods wait for the next
/// daemon and tell their own times, so a burst of new jobs needs no records.
pub fn needs_record(usage: &Usage, status: &Status) -> bool {
    let is_first_run = matches!(status.phase, Phase::Creating | Phase::Running)
        && (status.attempt == 0 && status.resizes.is_empty() && status.completed.is_empty());
    let has_held = usage.total.gpu_seconds > 0.0 || !usage.current.gpus.is_empty();
    if usage.has_waited() { has_held || !usage.current.waiting } else { has_held && !is_first_run }
}

/// The usage of one job, or of many old ones.
#[derive(Clone, Debug, PartialEq)]
pub struct Account {
    pub namespace: Arc<str>,
    pub job: Option<JobKey>,
    pub usage: Usage,
}

/// Each job counts once, by the later of its status and its record. Those that exist are counted up to `now`.
pub fn accounts<'a>(jobs: impl IntoIterator<Item = &'a Job>, records: &[Arc<UsageRecord>], now: Time) -> Vec<Account> {
    let summed = summed(records);
    let unsummed = records.iter().filter(|record| !summed.contains(&(&record.namespace, &record.name)));
    let mut by_name: BTreeMap<_, _> = unsummed.map(|record| ((&*record.namespace, &*record.name), record)).collect();
    let mut accounts = Vec::new();
    for Job { key, status, .. } in jobs {
        let recorded = by_name.remove(&(&key.namespace, key.uid.as_str())).map(|record| &record.usage);
        let latest = recorded.into_iter().chain(&status.usage).max_by_key(|usage| usage.time);
        let (namespace, job) = (key.namespace.clone(), Some(key.clone()));
        accounts.extend(latest.map(|usage| Account { namespace, job, usage: usage.as_of(now) }));
    }
    accounts.extend(by_name.into_values().map(|record| Account {
        namespace: record.namespace.clone(),
        job: record.job.clone(),
        usage: Usage::clone(&record.usage),
    }));
    accounts
}

fn summed(records: &[Arc<UsageRecord>]) -> HashSet<(&Arc<str>, &String)> {
    records.iter().filter(|record| record.job.is_none()).map(|sum| (&sum.namespace, &sum.last_added)).collect()
}

#[derive(Debug, PartialEq)]
pub enum RecordWrite {
    Apply(UsageRecord),
    Delete(Arc<UsageRecord>),
}

/// Moves old records into one sum for each namespace, team and year. The writes may stop after any of them.
pub fn fold_old(records: &[Arc<UsageRecord>], exists: impl Fn(&JobKey) -> bool, now: Time) -> Vec<RecordWrite> {
    let summed = summed(records);
    let (left_over, others): (Vec<_>, Vec<_>) =
        records.iter().partition(|record| summed.contains(&(&record.namespace, &record.name)));
    let mut writes: Vec<_> = left_over.into_iter().cloned().map(RecordWrite::Delete).collect();
    let sums = others.iter().filter(|record| record.job.is_none());
    let mut sums: BTreeMap<_, _> =
        sums.map(|sum| ((sum.namespace.clone(), sum.name.clone()), Usage::clone(&sum.usage))).collect();
    let is_old = |record: &&&Arc<UsageRecord>| {
        now.since(record.usage.time) > KEPT_APART
            && !record.usage.current.is_open()
            && record.job.as_ref().is_some_and(|job| !exists(job))
    };
    for record in others.iter().filter(is_old) {
        let (namespace, Usage { team, time, days, .. }) = (record.namespace.clone(), &*record.usage);
        let name = format!("sum-{}-{}", time.year(), fingerprint(team.as_deref().unwrap_or_default()));
        let sum = sums.entry((namespace.clone(), name.clone())).or_default();
        days.iter().for_each(|(day, amounts)| sum.add_on(*day, amounts));
        (sum.team, sum.time) = (team.clone(), sum.time.max(*time));
        let sum =
            UsageRecord { namespace, name, job: None, usage: sum.clone().into(), last_added: record.name.clone() };
        writes.extend([RecordWrite::Apply(sum), RecordWrite::Delete((*record).clone())]);
    }
    writes
}
