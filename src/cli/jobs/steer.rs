//! `bellows suspend`, `resume`, `halt` and `delete`.

use super::{
    any_job::{AnyJob, Found},
    screen::{remark, say},
    session::{JobName, Session, advise},
    words::full_name,
};
use crate::{
    cli::Error,
    model::{Job, Keep, Kind, Origin},
};

/// A mistyped name is found before any job is touched.
async fn find_all(session: &Session, names: &[JobName]) -> Result<Vec<Found>, Error> {
    let mut jobs: Vec<Found> = Vec::new();
    for name in names {
        let job = session.find(name).await?;
        jobs.extend(Some(job).filter(|job| jobs.iter().all(|known| known.key != job.key)));
    }
    Ok(jobs)
}

async fn find_elastic(session: &Session, names: &[JobName]) -> Result<Vec<Job>, Error> {
    let elastic = |found: Found| match found.job {
        AnyJob::Elastic(job) => Ok(*job),
        AnyJob::Other(job) => Err(Error::Input(format!(
            "{} is {}, which can be deleted but not suspended or halted",
            job.name(),
            job.noun()
        ))),
    };
    find_all(session, names).await?.into_iter().map(elastic).collect()
}

pub async fn set_suspended(session: &Session, names: &[JobName], is_suspended: bool) -> Result<(), Error> {
    let jobs = find_elastic(session, names).await?;
    if let Some(job) = jobs.iter().find(|job| job.status.training_end().is_some()) {
        let (name, phase) = (&job.key.name, job.status.phase);
        return Err(Error::Input(format!(
            "{name} has ended as {phase:?}; to run it again, delete it and submit it anew"
        )));
    }
    for job in jobs {
        session.client.set_in_spec(&job.key, "suspend", is_suspended.then_some(true).into()).await.map_err(advise)?;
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

pub async fn halt(session: &Session, names: &[JobName]) -> Result<(), Error> {
    let jobs = find_elastic(session, names).await?;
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

pub async fn delete(session: &Session, names: &[JobName]) -> Result<(), Error> {
    for Found { key, job, .. } in find_all(session, names).await? {
        session.client.remove_job(&key).await.map_err(advise)?;
        let _ = say(format!("{} deleted", full_name(&key)));
        let AnyJob::Elastic(job) = job else { continue };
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
