//! The dashboard's JSON. Nothing of a pod template is in it, and its variables' values are struck out of all text.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};

use super::redact::without_variables;
use crate::{
    autoscaler::{holders, team_uses},
    controller::Overview,
    model::{Job, JobKey, Kind, Pod, Time, TimeExt, in_whole_units},
    suspects::{AvoidedBy, Reader, summaries},
};

/// A job, or anyone else.
pub type Holder = Option<JobKey>;

/// "team/name". A job of another kind may have the same name as an ElasticJob, and no name can have a colon.
pub fn label(job: &JobKey) -> String {
    let kind = job.kind.short_name.filter(|_| job.kind != Kind::ELASTIC_JOB).map(|kind| format!("{kind}:"));
    format!("{}/{}{}", job.namespace, kind.unwrap_or_default(), job.name)
}

/// Each pod that holds some of the main resource, with whose it is and how much.
pub fn holdings(overview: &Overview) -> impl Iterator<Item = (&Pod, Holder, f64)> {
    holders(&overview.nodes, &overview.pods).filter_map(|pod| {
        let resource = &overview.loads.first()?.resource;
        let amount = Some(pod.requirements.requests.get(resource)).filter(|amount| *amount > 0)?;
        Some((&**pod, pod.owner().cloned(), in_whole_units(resource, amount.into())))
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
    })
}

fn node_map(overview: &Overview) -> Value {
    let mut held: HashMap<&str, BTreeMap<Holder, f64>> = HashMap::new();
    for (pod, holder, amount) in holdings(overview) {
        *held.entry(pod.node.as_deref().unwrap_or_default()).or_default().entry(holder).or_default() += amount;
    }
    let resource = overview.loads.first().map_or("", |load| &load.resource);
    let mut nodes: Vec<_> = overview.nodes.iter().filter(|node| node.allocatable.get(resource) > 0).collect();
    // So that n2 comes before n10.
    nodes.sort_by_key(|node| (node.name.trim_end_matches(|c: char| c.is_ascii_digit()), node.name.len(), &node.name));
    let nodes = nodes.into_iter().map(|node| {
        let is_cordoned = node.taints.iter().any(|taint| taint.key == "node.kubernetes.io/unschedulable");
        let is_suspect =
            overview.suspects.get(&node.name).is_some_and(|suspect| suspect.avoided_by != AvoidedBy::NobodyOnRetry);
        let states = [
            (node.down_since.is_some(), "not ready"),
            (node.is_leaving, "leaving"),
            (is_cordoned, "cordoned"),
            (is_suspect, "suspect"),
        ];
        let held = held.remove(&*node.name).unwrap_or_default();
        json!({
            "name": node.name,
            "gpuType": node.gpu.as_ref().map(|gpu| &gpu.name),
            "trouble": states.into_iter().find(|(applies, _)| *applies).map(|(_, word)| word),
            "capacity": in_whole_units(resource, node.allocatable.get(resource).into()),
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
        "message": without_variables(&status.message, job),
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
    let failure = status.last_failure.iter_mut().map(|failure| &mut failure.log_tail);
    for text in status.resizes.iter_mut().map(|resize| &mut resize.message).chain(failure) {
        *text = without_variables(text, job);
    }
    for (key, value) in [
        ("now", json!(now)),
        ("kind", json!(job.key.kind.kind)),
        ("runtime", json!(job.spec.runtime)),
        ("started", json!(status.admission_time.into_iter().chain(status.first_run_time).min())),
        ("ended", json!(status.completion_time)),
        ("finalSize", json!(status.completed.trainers())),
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
