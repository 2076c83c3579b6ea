//! Which job keeps an `outputDir` in a bucket that several want, whatever their nodes and namespaces.

use std::sync::Arc;

use crate::edge::{Credential, EdgeObject, output_dir};

/// Of these jobs, those that `job` has to wait for if they use its endpoint. The oldest comes first.
pub fn older_with_output_dir(job: &EdgeObject, mut jobs: Vec<Arc<EdgeObject>>) -> Vec<Arc<EdgeObject>> {
    jobs.retain(|other| {
        other.key != job.key
            && output_dir::overlap(output_dir::of(job), output_dir::of(other))
            && output_dir::seniority(other) < output_dir::seniority(job)
    });
    jobs.sort_by_key(|other| output_dir::seniority(other));
    jobs
}

/// The Secrets' names and keys do not matter. Two names of one server cannot be told from two servers, except at AWS.
pub fn is_same_store(one: &Credential, other: &Credential) -> bool {
    let store = |credential: &Credential| {
        let url = credential.endpoint_url().to_lowercase();
        let address = url.rsplit("://").next().unwrap_or_default().trim_end_matches('/');
        let address = address.strip_suffix(":443").or(address.strip_suffix(":80")).unwrap_or(address);
        // A bucket's name means the same in every region.
        let is_aws = address.starts_with("s3") && address.ends_with(".amazonaws.com");
        if is_aws { "s3.amazonaws.com" } else { address }.to_owned()
    };
    store(one) == store(other)
}
