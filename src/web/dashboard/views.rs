//! The dashboard's JSON. Nothing of a pod template is in it, and its variables' values are struck out of all text.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use serde_json::{Value, json};

use super::redact::{status_message, with_quotes_struck, without_variables};
use crate::{
    autoscaler::{holders, team_uses},
    controller::Overview,
    model::{Amounts, Job, JobKey, Kind, Loss, Pod, Resources, Time, TimeExt, in_whole_units, is_accelerator},
    suspects::{AvoidedBy, Reader, summaries},
};

/// Today and the days before it.
const USAGE_DAYS: u64 = 7;

/// A job, or anyone else.
pub type Holder = Option<JobKey>;

/// "team/name". A job of another kind may have the same name as an ElasticJob, and no name can have a colon.
pub fn label(job: &JobKey) -> String {
    let kind = job.kind.short_name.filter(|_| job.kind != Kind::ELASTIC_JOB).map(|kind| format!("{kind}:"));
    format!("{}/{}{}", job.namespace, kind.unwrap_or_default(), job.name)
}

pub fn has_accelerators(overview: &Overview) -> bool {
    overview.loads.first().is_some_and(|load| is_accelerator(&load.resource))
}

/// The amount of the main resource. Accelerators of all makes count as one.
fn main_amount(overview: &Overview, amounts: &Resources) -> f64 {
    match overview.loads.first().filter(|_| !has_accelerators(overview)) {
        Some(load) => in_whole_units(&load.resource, amounts.get(&load.resource).into()),
        None => amounts.accelerators() as f64,
    }
}

pub fn main_ceiling(overview: &Overview) -> f64 {
    match has_accelerators(overview) {
        true => {
            main_amount(overview, &overview.loads.iter().map(|load| (&load.resource, load.ceiling as i64)).collect())
        }
        false => overview.loads.first().map_or(0.0, |load| load.ceiling),
    }
}

/// Each pod that holds some of the main resource, with whose it is and how much.
pub fn holdings(overview: &Overview) -> impl Iterator<Item = (&Pod, Holder, f64)> {
    holders(&overview.nodes, &overview.pods).filter_map(|pod| {
        let amount = Some(main_amount(overview, &pod.requirements.requests)).filter(|amount| *amount > 0.0)?;
        Some((&**pod, pod.owner().cloned(), amount))
    })
}

pub fn cluster(overview: &Overview) -> Value {
    let Overview { now, loads, jobs, nodes, pods, teams, .. } = overview;
    let mut jobs: Vec<_> = jobs.iter().collect();
    jobs.sort_by_key(|job| &job.key);
    json!({
        "now": now,
        "loads": loads,
        "gpuTypes": overview.gpu_types,
        "teams": team_uses(teams, nodes, pods, loads.first().map(|load| &load.resource)),
        "nodes": node_map(overview),
        "suspects": summaries(&overview.suspects, Reader::Administrator),
        "jobs": jobs.into_iter().map(|job| job_in_brief(job, *now)).collect::<Value>(),
        "edgeJobs": overview.other_jobs(),
        "usage": recent_usage(overview),
    })
}

/// By namespace, the largest first.
fn recent_usage(overview: &Overview) -> Value {
    let first = overview.now.minus(Duration::from_secs((USAGE_DAYS - 1) * 86_400)).date_naive();
    let mut sums: BTreeMap<_, Amounts> = BTreeMap::new();
    for account in overview.accounts() {
        for (_, amounts) in account.usage.days.range(first..) {
            sums.entry((account.namespace.clone(), account.usage.team.clone())).or_default().add(amounts);
        }
    }
    let mut sums: Vec<_> = sums.into_iter().filter(|(_, amounts)| amounts.gpu_seconds > 0.0).collect();
    sums.sort_by(|(_, a), (_, b)| b.gpu_seconds.total_cmp(&a.gpu_seconds));
    let row = |((namespace, team), amounts): &(_, Amounts)| json!({"id": format!("{namespace}/{team:?}"), "namespace": namespace, "team": team, "used": used(amounts)});
    sums.iter().map(row).collect()
}

fn used(amounts: &Amounts) -> Value {
    json!({
        "gpuSeconds": amounts.gpu_seconds,
        "byType": amounts.gpu_seconds_by_type,
        "lost": Loss::ALL.map(|loss| amounts.lost_to(loss)),
        "goodput": amounts.goodput(),
        "waitSeconds": amounts.wait_seconds,
    })
}

fn node_map(overview: &Overview) -> Value {
    let mut held: HashMap<&str, BTreeMap<Holder, f64>> = HashMap::new();
    for (pod, holder, amount) in holdings(overview) {
        *held.entry(pod.node.as_deref().unwrap_or_default()).or_default().entry(holder).or_default() += amount;
    }
    let mut nodes: Vec<_> =
        overview.nodes.iter().filter(|node| main_amount(overview, &node.allocatable) > 0.0).collect();
    // So that n2 comes before n10.
    nodes.sort_by_key(|node| (node.name.trim_end_matches(|c: char| c.is_ascii_digit()), node.name.len(), &node.name));
    let nodes = nodes.into_iter().map(|node| {
        let is_suspect =
            overview.suspects.get(&node.name).is_some_and(|suspect| suspect.avoided_by != AvoidedBy::NobodyOnRetry);
        let states = [
            (node.down_since.is_some(), "not ready"),
            (node.is_leaving, "leaving"),
            (node.is_cordoned(), "cordoned"),
            (is_suspect, "suspect"),
        ];
        let held = held.remove(&*node.name).unwrap_or_default();
        json!({
            "name": node.name,
            "gpuType": node.gpu.as_ref().map(|gpu| &gpu.name),
            "trouble": states.into_iter().find(|(applies, _)| *applies).map(|(_, word)| word),
            "capacity": main_amount(overview, &node.allocatable),
            "held": held.into_iter().map(|(job, amount)| json!([job.as_ref().map(label), amount])).collect::<Value>(),
        })
    });
    nodes.collect()
}

fn job_in_brief(job: &Job, now: Time) -> Value {
    let status = &job.status;
    json!({
        "id": label(&job.key),
        "phase": status.phase,
        "reason": status.reason,
        "message": status_message(job),
        "failureReason": status.last_failure.as_ref().map(|failure| &failure.reason),
        "metrics": status.metrics,
        "trainers": status.trainers,
        "range": [job.spec.sizes.min(), job.spec.sizes.max()],
        "restarts": status.restarts,
        "percent": status.progress.as_ref().and_then(|progress| progress.percent),
        "secondsLeft": status.expected_end().map(|end| end.since(now).as_secs()),
        "created": job.created,
        "waitingSince": status.waiting_since(),
    })
}

pub fn job_in_full(job: &Job, now: Time) -> Value {
    let (mut status, mut view) = (job.status.clone(), job_in_brief(job, now));
    status.last_failure.iter_mut().for_each(|failure| failure.log_tail = without_variables(&failure.log_tail, job));
    status.resizes.iter_mut().for_each(|resize| resize.message = with_quotes_struck(&resize.message, job));
    for (key, value) in [
        ("now", json!(now)),
        ("kind", json!(job.key.kind.kind)),
        ("runtime", json!(job.spec.runtime)),
        ("ended", json!(status.completion_time)),
        ("sizes", json!(status.usage.as_ref().map(|usage| &usage.sizes))),
        ("used", json!(status.usage.as_ref().map(|usage| used(&usage.as_of(now).total)))),
        ("metricHistory", json!(status.metric_history)),
        ("placedOn", json!((!status.placed_on.is_empty()).then(|| status.placed_on.describe()))),
        ("progress", json!(status.progress)),
        ("resizes", json!(status.resizes)),
        ("restartsGivenBack", json!(status.node_history.restarts_given_back)),
        ("failure", json!(status.last_failure)),
    ] {
        view[key] = value;
    }
    view
}
