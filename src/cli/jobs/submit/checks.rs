//! What a submission must know about the jobs that are already there.

use serde_json::{Value, json};

use super::manifest::field;
use crate::{
    api::labels,
    cli::{
        Error,
        jobs::{
            screen::remark,
            session::{Session, advise},
        },
    },
    cluster::{Listed, paths, unwatched::has_claim},
    model::{Job, Kind, Phase, is_name},
};

/// Has the jobs start after these, each of which is a job or a whole sweep.
pub async fn add_dependencies(session: &Session, jobs: &mut [Value], after: &[String]) -> Result<(), Error> {
    if after.is_empty() {
        return Ok(());
    }
    let all = session.client.list_jobs(Kind::ELASTIC_JOB, Some(&session.namespace)).await.map_err(advise)?;
    let mut names = Vec::new();
    for name in after {
        let mut found: Vec<&Listed> = all.iter().filter(|each| *each.key.name == **name).collect();
        if found.is_empty() {
            found.extend(all.iter().filter(|each| each.object["metadata"]["labels"][labels::SWEEP] == **name));
        }
        let mut statuses = found.iter().flat_map(|each| &each.job).map(|job| (&job.key.name, job.status.phase));
        if let Some((name, phase)) = statuses.find(|(_, phase)| [Phase::Failed, Phase::Halted].contains(phase)) {
            return Err(Error::Input(format!("--after: {name} has ended as {phase:?}, so the job would never start")));
        } else if found.is_empty() {
            return Err(Error::Input(format!(
                "--after: no ElasticJob or sweep {name} in namespace {}",
                session.namespace
            )));
        }
        names.extend(found.iter().map(|each| json!(each.key.name)));
    }
    for job in jobs {
        let own = job["spec"]["after"].as_array().into_iter().flatten().filter(|name| !names.contains(name));
        let all = own.chain(&names).cloned().collect();
        *field(job, "spec.after") = all;
    }
    Ok(())
}

/// The job would wait for it, which no dry run shows.
pub async fn warn_of_missing_claim(session: &Session, job: &Job) {
    let claim = job.spec.storage.as_ref().and_then(|storage| storage.claim_name.as_ref());
    if let Some(claim) = claim
        && let Ok(false) = has_claim(&session.client.client, &session.namespace, claim).await
    {
        remark(format!(
            "warning: there is no claim {claim} in namespace {}, and the job waits for it",
            session.namespace
        ));
    }
}

/// A job reads its ConfigMaps and Secrets anew with every pod, so changing one changes what that job runs.
pub async fn refuse_to_overwrite(session: &Session, objects: &[Value]) -> Result<(), Error> {
    for object in objects {
        let (kind, name) =
            (object["kind"].as_str().unwrap_or_default(), object["metadata"]["name"].as_str().unwrap_or_default());
        let mut resources = [&paths::CONFIG_MAPS, &paths::SECRETS].into_iter();
        let Some(resource) = resources.find(|resource| resource.kind == kind && is_name(name)) else { continue };
        let stored = session.client.client.find::<Value>(&paths::object(resource, &session.namespace, name)).await;
        if stored.map_err(advise)?.is_none_or(|stored| content(&stored) == content(object)) {
            continue;
        }
        let kinds: Vec<_> = session.client.context.kinds().collect();
        let (_, jobs) = session.jobs(&kinds, Some(&session.namespace)).await.map_err(advise)?;
        let is_unfinished = |each: &&Listed| each.job.as_ref().is_some_and(|job| job.status.completion_time.is_none());
        if let Some(user) = jobs.iter().filter(is_unfinished).find(|each| refers_to(&each.object["spec"], kind, name)) {
            return Err(Error::Input(format!(
                "this would change {kind} {name}, which job {} still uses; give it another name, ship code with --code, \
                 or add --overwrite",
                user.key.name
            )));
        }
    }
    Ok(())
}

/// As the API server stores it.
fn content(object: &Value) -> serde_json::Map<String, Value> {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let entries = |key: &str| object[key].as_object().cloned().unwrap_or_default().into_iter();
    let encode = |(key, text): (String, Value)| (key, BASE64_STANDARD.encode(text.as_str().unwrap_or_default()).into());
    entries("data").chain(entries("binaryData")).chain(entries("stringData").map(encode)).collect()
}

/// Keys such as `configMap`, `configMapKeyRef` and `secretName` lead to the name.
fn refers_to(spec: &Value, kind: &str, name: &str) -> bool {
    let names_it = |value: &Value| {
        *value == name || value["name"] == name || value.as_array().is_some_and(|all| all.contains(&name.into()))
    };
    match spec {
        Value::Object(fields) => fields.iter().any(|(key, value)| {
            (key.to_lowercase().starts_with(&kind.to_lowercase()) && names_it(value)) || refers_to(value, kind, name)
        }),
        Value::Array(items) => items.iter().any(|item| refers_to(item, kind, name)),
        _ => false,
    }
}
