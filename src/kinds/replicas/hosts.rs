//! Finds the host names of a job's own pods where its templates spell them out.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use super::command::pattern;

/// A name that ends in an index or a variable, and is no folder.
static HOST: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:^|[^-a-zA-Z0-9_/]|//)([a-z0-9][-a-z0-9]*-(?:[0-9]+\b|\$))"));

/// Such as `JOB-worker-1`, a JobSet's `JOB-worker-0-1`, and an Indexed Job's `JOB-1`.
pub fn own_hosts<'a>(text: &'a str, job: &str, replica_types: &[&str]) -> impl Iterator<Item = &'a str> {
    let is_index = |rest: &str| rest.chars().all(|c| c.is_ascii_digit() || "-$".contains(c));
    let is_own = move |rest: &str| {
        is_index(rest) || replica_types.iter().any(|name| rest.strip_prefix(name).is_some_and(is_index))
    };
    let hosts = HOST.captures_iter(text).filter_map(|found| Some(found.get(1)?.as_str()));
    hosts.filter(move |host| host.strip_prefix(job).is_some_and(|rest| rest.strip_prefix('-').is_some_and(is_own)))
}

/// A host that a converted ElasticJob's templates name, and that it would not have under another name.
pub fn own_host_in(job: &Value) -> Option<String> {
    let from = job["spec"].get("convertedFrom")?;
    let name = from["name"].as_str().or(job["metadata"]["name"].as_str())?;
    let types: Vec<&str> = from["replicaTypes"].as_array()?.iter().filter_map(|each| each["name"].as_str()).collect();
    let templates = json!([job["spec"]["trainers"], job["spec"]["roles"]]).to_string();
    own_hosts(&templates, name, &types).next().map(Into::into)
}
