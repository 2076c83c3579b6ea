//! Two jobs that write to one place would overwrite each other's rounds, so the older keeps it.
//!
//! The daemon can tell for buckets, and an agent for the paths of its node.

use super::{EdgeObject, location::below};

/// All that a job writes in its `outputDir`. Another job may have any other folder there.
const FOLDERS: [&str; 4] = ["data", "train", "eval", "deploy"];

/// Both are paths of one node, or URLs of one endpoint.
pub fn overlap(one: &str, other: &str) -> bool {
    let is_within = |inner, outer| {
        below(inner, outer).is_some_and(|rest| rest.first().is_none_or(|folder| FOLDERS.contains(folder)))
    };
    is_within(one, other) || is_within(other, one)
}

pub fn of(job: &EdgeObject) -> &str {
    job.spec["outputDir"].as_str().unwrap_or_default()
}

/// The older job has the lower one. Creation times are whole seconds, and within one a job that has begun goes first.
pub fn seniority(job: &EdgeObject) -> impl Ord + use<> {
    (job.created, job.status["round"].as_u64().unwrap_or(0) == 0, job.key.clone())
}

/// Whoever reads this may have no right to know of other namespaces.
pub fn why_waiting(job: &EdgeObject, older: &EdgeObject) -> String {
    let name =
        if older.key.namespace == job.key.namespace { &older.key.to_string() } else { "a job in another namespace" };
    format!("{name} has the outputDir {} too, or one that overlaps it; give this job one of its own", of(job))
}
