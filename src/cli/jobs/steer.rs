//! `bellows suspend`, `resume`, `halt` and `delete`.

use std::collections::BTreeMap;

use super::{
    any_job::{AnyJob, Found},
    code_store,
    screen::{remark, say},
    select::{ConfirmedJobs, Jobs},
    session::{Session, advise},
    words::full_name,
};
use crate::{
    cli::Error,
    kinds,
    model::{Job, JobKey, Keep, Kind, Origin},
};

fn elastic(jobs: Vec<Found>) -> Result<Vec<Job>, Error> {
    let elastic = |found: Found| match found.job {
        AnyJob::Elastic(job) => Ok(*job),
        AnyJob::Other(job) => Err(Error::Input(format!(
            "{} is {}, which can be deleted but not suspended or halted",
            job.name(),
            job.noun()
        ))),
    };
    jobs.into_iter().map(elastic).collect()
}

/// The job that this one is run for, and that would undo a change to this one.
fn owner(found: &Found) -> Option<JobKey> {
    kinds::ALL.iter().find_map(|kind| kind.owner(&found.object))
}

pub async fn set_suspended(session: &Session, chosen: &Jobs, is_suspended: bool) -> Result<(), Error> {
    let found = chosen.find(session).await?;
    let owners: BTreeMap<JobKey, JobKey> =
        found.iter().filter_map(|each| Some((each.key.clone(), owner(each)?))).collect();
    let mut jobs = elastic(found)?;
    // Labels also choose the jobs that have ended.
    if chosen.selector.is_given() && jobs.iter().any(|job| job.status.training_end().is_none()) {
        jobs.retain(|job| job.status.training_end().is_none());
    }
    if let Some(job) = jobs.iter().find(|job| job.status.training_end().is_some()) {
        let (name, phase) = (&job.key.name, job.status.phase);
        return Err(Error::Input(format!(
            "{name} has ended as {phase:?}; to run it again: bellows submit --from {name}"
        )));
    }
    for job in jobs {
        let key = owners.get(&job.key).unwrap_or(&job.key);
        session.client.set_in_spec(key, "suspend", is_suspended.then_some(true).into()).await.map_err(advise)?;
        let what = match (job.spec.suspend, is_suspended) {
            (false, true) => "suspended",
            (true, false) => "resumed",
            (true, true) => "was already suspended",
            (false, false) => "was not suspended",
        };
        // A closed pipe must not leave the rest undone.
        let _ = say(format!("{} {what}", full_name(&job.key)));
    }
    Ok(())
}

pub async fn halt(session: &Session, chosen: &ConfirmedJobs) -> Result<(), Error> {
    let jobs = elastic(chosen.find(session, "halt").await?)?;
    if let Some(job) = jobs.iter().find(|job| job.key.kind != Kind::ELASTIC_JOB) {
        return Err(Error::Input(format!(
            "{} is a {}, which has nothing to store; suspend or delete it",
            job.key.name, job.key.kind.kind
        )));
    }
    for job in jobs {
        let what = match job.status.training_end() {
            Some(_) => format!("is {:?} already", job.status.phase),
            None => session
                .client
                .set_in_spec(&job.key, "halt", true.into())
                .await
                .map(|()| "is halting".into())
                .map_err(advise)?,
        };
        let _ = say(format!("{} {what}", full_name(&job.key)));
    }
    Ok(())
}

pub async fn delete(session: &Session, chosen: &ConfirmedJobs) -> Result<(), Error> {
    for found in chosen.find(session, "delete").await? {
        let (key, job) = (owner(&found).unwrap_or(found.key), found.job);
        session.client.remove_job(&key).await.map_err(advise)?;
        let _ = say(format!("{} deleted", full_name(&key)));
        let AnyJob::Elastic(job) = job else { continue };
        code_store::delete_if_unused(session, job.spec.code.as_deref()).await;
        if let Some(volume) = job.status.volume.as_ref().filter(|volume| volume.origin == Origin::Named) {
            remark(format!(
                "Its folder {} on claim {} stays, and a new job of this name resumes from the checkpoints there.",
                volume.sub_path, volume.claim_name
            ));
        }
        if let Some(volume) = job.status.volume.filter(|volume| volume.origin == Origin::Made && !volume.released)
            && job.spec.storage.as_ref().is_none_or(|storage| storage.keep != Keep::Never)
        {
            remark(format!(
                "Its claim stays, until: kubectl delete pvc {} -n {}",
                volume.claim_name, job.key.namespace
            ));
        }
    }
    Ok(())
}
