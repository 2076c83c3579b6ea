//! `bellows wait`.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use clap::Args;
use futures::StreamExt;

use super::{
    any_job::AnyJob,
    screen::{remark, say},
    select::Jobs,
    session::Session,
    words,
};
use crate::{
    cli::{Error, flags::duration},
    cluster::JobEvent,
    model::{Job, Phase, Uid, count},
};

#[derive(Args)]
pub struct WaitFlags {
    #[command(flatten)]
    pub jobs: Jobs,
    /// Give up after this long, as in 30m [default: never]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
}

/// Returns when all have ended or are gone. It succeeds only if all did.
pub async fn wait(session: &Session, flags: &WaitFlags) -> Result<(), Error> {
    let mut open = BTreeMap::new();
    for found in flags.jobs.find(session).await? {
        match found.job {
            AnyJob::Elastic(job) => open.insert(found.key.uid, *job),
            AnyJob::Other(job) => {
                return Err(Error::Input(format!("{} is {}, which cannot be waited for", job.name(), job.noun())));
            }
        };
    }
    let all = open.len();
    let patience = flags.timeout.unwrap_or(Duration::MAX);
    let Ok(mut failures) = tokio::time::timeout(patience, watch(session, &mut open)).await else {
        let first = open.values().next().map(words::state).unwrap_or_default();
        return Err(Error::Input(format!("timed out while waiting for {}: {first}", count(open.len(), "job"))));
    };
    match failures.len() {
        0 => Ok(()),
        1 => Err(failures.remove(0)),
        many => Err(Error::Input(format!("{many} of {all} jobs did not succeed"))),
    }
}

async fn watch(session: &Session, open: &mut BTreeMap<Uid, Job>) -> Vec<Error> {
    let mut kinds: Vec<_> = open.values().map(|job| job.key.kind).collect();
    kinds.sort();
    kinds.dedup();
    let mut events = session.client.watch_jobs(&kinds, Some(&session.namespace)).fuse();
    let (mut failures, mut unlisted, mut gone, is_one) = (Vec::new(), HashSet::new(), HashSet::new(), open.len() == 1);
    loop {
        for (_, job) in open.extract_if(.., |uid, job| job.status.completion_time.is_some() || gone.contains(uid)) {
            let failure = match job.status.phase {
                Phase::Succeeded => None,
                Phase::Failed | Phase::Halted => Some(words::failure(&job)),
                _ => Some(Error::Input(format!("{} was deleted", job.key.name))),
            };
            // A closed pipe must not change the result.
            let _ = match &failure {
                Some(_) if is_one => Ok(()),
                Some(failure) => say(failure),
                None => say(words::state(&job)),
            };
            failures.extend(failure);
        }
        if open.is_empty() {
            return failures;
        }
        match events.select_next_some().await {
            JobEvent::Listing(kind) => {
                unlisted.extend(open.values().map(|job| job.key.clone()).filter(|job| job.kind == kind));
            }
            JobEvent::Listed(kind) => gone.extend(unlisted.extract_if(|job| job.kind == kind).map(|job| job.uid)),
            JobEvent::Changed(listed) => {
                unlisted.remove(&listed.key);
                open.get_mut(&listed.key.uid).into_iter().zip(listed.job).for_each(|(known, job)| *known = job);
            }
            JobEvent::Deleted(uid) => drop(gone.insert(uid)),
            JobEvent::Interrupted(why) => remark(format!("warning: still trying: {why}")),
        }
    }
}
