//! Tells what would become of a submission, or what has.

use std::time::Duration;

use chrono::Utc;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::{
    cli::{
        Error,
        jobs::{
            any_job::{AnyJob, Choice},
            explain, logs,
            screen::{remark, render, say},
            session::{Session, is_neglected},
            words::{self, state},
        },
    },
    model::{Draft, Job, Phase, Question, Reason, Shrink, Start, count},
};

/// How long a submission waits to tell what became of the job.
const FIRST_STATUS: Duration = Duration::from_secs(5);
const PROGRESS_EVERY: Duration = Duration::from_secs(30);

pub async fn predict(session: &Session, jobs: &[(Job, Value)], others: usize) -> Result<(), Error> {
    let draft = |(job, object): &(Job, Value)| Draft { name: job.key.name.to_string(), spec: object["spec"].clone() };
    let answer = session.inquire(&Question { drafts: jobs.iter().map(draft).collect(), job: None }).await?;
    for ((job, _), Start { trainers, reason, message }) in jobs.iter().zip(&answer.starts) {
        let name = &job.key.name;
        say(match (*trainers, reason) {
            (_, Reason::InvalidSpec) => return Err(Error::Input(format!("{name} is invalid: {message}"))),
            (0, _) => format!("{name} would wait ({reason:?}): {message}"),
            (_, Reason::WaitingForRoom) => {
                format!("{name} would start with {}, once others have shrunk", count(*trainers, "trainer"))
            }
            (_, Reason::AtMaximum) => format!("{name} would start now with {}", count(*trainers, "trainer")),
            _ => format!("{name} would start now with {}: it {message}", count(*trainers, "trainer")),
        })?;
    }
    for Shrink { job, from, to } in &answer.shrinks {
        let job = job.as_deref().unwrap_or("a job in another namespace");
        say(if *to == 0 {
            format!("{job} would be preempted")
        } else {
            format!("{job} would shrink from {from} to {}", count(*to, "trainer"))
        })?;
    }
    let others = if others > 0 {
        format!(", and the answer does not count on the file's {}", count(others, "other object"))
    } else {
        String::new()
    };
    remark(format!("This was a dry run: nothing was created{others}."));
    Ok(())
}

pub async fn report_start(session: &Session, job: Job) -> Result<(), Error> {
    let asked = Instant::now();
    while asked.elapsed() < FIRST_STATUS {
        sleep(FIRST_STATUS / 50).await;
        match session.client.refresh_job(&job.key).await.map(|found| found?.job) {
            Ok(Some(job)) if job.status.observed_generation == 0 => {}
            Ok(Some(job)) if job.status.phase == Phase::Failed => return Err(Error::Input(state(&job))),
            Ok(Some(job)) => {
                remark(state(&job));
                return Ok(());
            }
            _ => return Ok(()),
        }
    }
    remark(format!("warning: {} has no status yet: {}", job.key.name, session.why_no_status().await));
    Ok(())
}

pub async fn follow(session: &Session, job: Job) -> Result<(), Error> {
    remark("Following it. Ctrl-C stops following, and leaves the job running.");
    let (mut said, mut progress_said) = (String::new(), None::<(Instant, u64)>);
    let narrate = |job: &AnyJob| {
        let AnyJob::Elastic(job) = job else { return };
        let news = match job.status.observed_generation {
            0 if is_neglected(job) => {
                format!("warning: it has no status yet; `bellows explain {}` says why", job.key.name)
            }
            0 => return,
            _ => state(job),
        };
        if news != said {
            remark(&news);
            said = news;
        }
        let Some((progress, words)) = job.status.progress.as_ref().zip(words::progress_in_full(job, Utc::now())) else {
            return;
        };
        if progress_said.is_none_or(|(at, step)| at.elapsed() >= PROGRESS_EVERY && step != progress.step) {
            remark(format!("{} is at {words}", job.key.name));
            progress_said = Some((Instant::now(), progress.step));
        }
    };
    let (key, choice) = (job.key.clone(), Choice { trainer: None, role: None, tail: None, outlasts_reader: true });
    let AnyJob::Elastic(job) =
        logs::follow(session, &key, AnyJob::Elastic(job.into()), &choice, Default::default(), narrate).await?
    else {
        return Ok(());
    };
    if job.status.phase == Phase::Succeeded {
        remark(state(&job));
        return Ok(());
    }
    if job.status.phase == Phase::Failed {
        explain::failure(&job.status, Utc::now()).iter().for_each(|line| remark(render(line, usize::MAX)));
    }
    Err(words::failure(&job))
}
