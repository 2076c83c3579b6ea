//! Names for what a job owns: valid host names for any job name, and never the same for two slots.

use crate::model::{Job, JobKey, Slot, fingerprint, keep_start};

/// Leaves space in a 63-character label for a hash, and for a suffix that counts attempts.
const STEM: usize = 44;

/// `resnet-trainer-3`, which is also the pod's host name.
pub fn pod_name(Job { key: job, spec, .. }: &Job, slot: &Slot) -> String {
    if let Some(name) = spec.convention.as_ref().and_then(|convention| convention.pod_name(slot)) {
        return name;
    }
    // The roles of our own begin with a capital, which no name may have.
    let role = slot.role.to_lowercase();
    let plain = format!("{}-{}", job.name, role);
    // With a hyphen in the role, another job and role could spell the same name.
    if plain.len() <= STEM && !plain.contains('.') && !slot.role.contains('-') {
        return format!("{plain}-{}", slot.index);
    }
    let hash = fingerprint(&format!("{}/{}", job.name, slot.role));
    format!("{}-{}-{}-{}", stem(&job.name, STEM.saturating_sub(7 + slot.role.len())), short(&hash), role, slot.index)
}

/// For when some other pod has the usual name: one of an earlier job, or one that will not go.
pub fn spare_pod_name(job: &Job, slot: &Slot, taken_by: &str) -> String {
    format!("{}-{}", pod_name(job, slot), short(&fingerprint(taken_by)))
}

/// The headless Service that gives the pods their DNS names.
pub fn service_name(job: &Job) -> String {
    job.spec.convention.as_ref().and_then(|convention| convention.service_name()).unwrap_or_else(|| own_name(&job.key))
}

/// For what a job has one of. A later job of the same name gets another.
pub fn own_name(job: &JobKey) -> String {
    let prefix = if job.name.starts_with(|c: char| c.is_ascii_lowercase()) { "" } else { "job-" };
    format!("{prefix}{}-{}", stem(&job.name, STEM), short(&fingerprint(job.uid.as_str())))
}

/// How other pods in the namespace reach a host.
pub fn address(job: &Job, hostname: &str) -> String {
    format!("{hostname}.{}", service_name(job))
}

/// Where the other pods reach the one in this slot.
pub fn host(job: &Job, slot: &Slot) -> String {
    address(job, &pod_name(job, slot))
}

fn stem(name: &str, length: usize) -> String {
    keep_start(name, length).replace('.', "-").trim_end_matches('-').into()
}

/// The low digits, where this hash mixes best.
fn short(hash: &str) -> &str {
    crate::model::keep_end(hash, 5)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn job(name: &str) -> Job {
        Job { key: JobKey { name: name.into(), uid: name.into(), ..JobKey::default() }, ..Job::default() }
    }

    #[test]
    fn an_ordinary_job_gets_plain_pod_names() {
        assert_eq!(pod_name(&job("resnet"), &Slot::trainer(3)), "resnet-trainer-3");
    }

    #[test]
    fn awkward_names_stay_valid_and_distinct() {
        let (long_a, long_b) = ("x".repeat(62) + "a", "x".repeat(62) + "b");
        let jobs = ["a", "a-b", "a.b", "7b-model", &long_a, &long_b];
        let mut names = BTreeSet::new();
        for job in jobs.map(job) {
            assert!(service_name(&job).starts_with(char::is_alphabetic));
            let roles = ["trainer", "b-trainer", "abcdefghijklmnopqrst"];
            let pods = roles.map(|role| pod_name(&job, &Slot { role: role.into(), index: 19_999 }) + "-a4294967295");
            for name in pods.into_iter().chain([service_name(&job)]) {
                assert!(name.len() <= 63 && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'), "{name}");
                assert!(names.insert(name));
            }
        }
    }
}
