//! The ports at which a job's pods listen.

use std::ops::Range;

use crate::model::{Job, fingerprint};

/// Below those of the supervisors' probes, of node ports and of outgoing connections.
const ON_HOST_NETWORK: Range<u16> = 11_000..20_000;

/// The port for a job's `nth` listener, which is `usual` if each pod has its own address.
///
/// On the host's network, pods share their node's ports. Each attempt then has ports of its own, so that a clash is
/// unlikely and does not outlast a restart.
pub fn port(job: &Job, attempt: u32, nth: u32, usual: u16) -> u16 {
    if !job.spec.all_roles().any(|role| role.template["spec"]["hostNetwork"] == true) {
        return usual;
    }
    let hash = u64::from_str_radix(&fingerprint(&format!("{attempt}/{}", job.key.uid.as_str())), 16).unwrap_or(0);
    let offset = (hash >> 16) + u64::from(nth);
    ON_HOST_NETWORK.start + (offset % ON_HOST_NETWORK.len() as u64) as u16
}
