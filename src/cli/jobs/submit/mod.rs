//! `bellows submit`. Everything is tried on the API server first, so that a bad file creates nothing.

mod manifests;

use std::time::Duration;

use chrono::Utc;
use clap::{ArgMatches, Args};
use manifests::{JobFlags, manifests};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    any_job::{AnyJob, Choice},
    explain, logs,
    screen::{remark, render, say},
    session::{ClusterFlags, Session, advise, is_neglected},
    words,
};
use crate::{
    api::labels,
    cli::{
        Error,
        convert::{Conversion, is_job},
        plugin::Plugins,
    },
    cluster::Refusal,
    model::{Draft, Job, MOST_DRAFTS, Phase, Question, Reason, Shrink, Start, count},
};

/// How long a submission waits to tell what became of the job.
const FIRST_STATUS: Duration = Duration::from_secs(5);
const PROGRESS_EVERY: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct SubmitFlags {
    /// A file that `bellows convert` reads, or - for standard input. With --image, the new job's name
    #[arg(value_name = "FILE|NAME")]
    source: String,
    /// Show the job's progress and logs until it ends, and exit with its result
    #[arg(short, long)]
    follow: bool,
    /// Create no job, and say whether it would start now, at what size, and who would shrink
    #[arg(long, conflicts_with = "follow")]
    dry_run: bool,
    #[command(flatten)]
    conversion: Conversion,
    #[command(flatten)]
    job: JobFlags,
}

pub async fn submit(
    cluster: &ClusterFlags,
    flags: &SubmitFlags,
    matches: &ArgMatches,
    plugins: Plugins,
) -> Result<(), Error> {
    let objects = manifests(&flags.source, &flags.conversion, &flags.job, matches, plugins)?;
    let (jobs, others): (Vec<Value>, Vec<Value>) = objects.iter().cloned().partition(is_job);
    match jobs.len() {
        2.. if flags.follow => {
            return Err(Error::Misuse(format!("--follow takes one job, and the file has {}", jobs.len())));
        }
        many if flags.dry_run && many > MOST_DRAFTS => {
            return Err(Error::Misuse(format!("--dry-run takes at most {MOST_DRAFTS} jobs")));
        }
        _ => {}
    }
    let mut session = Session::open(cluster, plugins).await?;
    session.namespace = namespace_of(&objects, &session)?;
    let mut drafts = Vec::new();
    for manifest in &jobs {
        let tried = session.client.create_job(&session.namespace, manifest, true).await.map_err(advise)?;
        if let Some(problem) = &tried.0.problem {
            return Err(Error::Input(format!("{} is invalid: {problem}", tried.0.key.name)));
        } else if drafts.iter().any(|(earlier, _): &(Job, Value)| earlier.key.name == tried.0.key.name) {
            return Err(Error::Input(format!("two jobs are named {}", tried.0.key.name)));
        }
        drafts.push(tried);
    }
    apply(&session, &others, true).await?;
    if flags.dry_run {
        return predict(&session, &drafts, others.len()).await;
    }
    let mut created = create(&session, &jobs, &others).await?;
    match created.pop() {
        Some(job) if flags.follow => follow(&session, job).await,
        Some(job) if created.is_empty() => report_start(&session, job).await,
        _ => Ok(()),
    }
}

/// What was made for one job alone goes with it, or at once if the job cannot be made.
async fn create(session: &Session, jobs: &[Value], others: &[Value]) -> Result<Vec<Job>, Error> {
    let (client, namespace, mut created) = (&session.client, &session.namespace, Vec::new());
    let mut result = apply(session, others, false).await;
    for manifest in jobs {
        let is_its_own = |object: &&Value| {
            object["metadata"]["labels"].get(labels::COMPANION) == Some(&manifest["metadata"]["name"])
        };
        let made = match result {
            Ok(()) => client.create_job(namespace, manifest, false).await.map_err(advise),
            Err(error) => Err(error),
        };
        for companion in others.iter().filter(is_its_own) {
            let done = match &made {
                Ok((job, _)) => {
                    let mut owned = companion.clone();
                    owned["metadata"]["ownerReferences"] = json!([{"apiVersion": manifest["apiVersion"], "kind": manifest["kind"], "name": job.key.name, "uid": job.key.uid.as_str()}]);
                    client.apply(namespace, &owned, false).await.map(drop)
                }
                Err(_) => client.remove(namespace, companion).await,
            };
            if let Some(error) = done.err().filter(|error| !error.is(Refusal::NotFound)) {
                remark(format!("warning: {} will have to be deleted by hand: {error}", companion["metadata"]["name"]));
            }
        }
        result = made.map(|(job, _)| {
            // A closed pipe must not leave the rest undone.
            let _ = say(format!("{} created", words::full_name(&job.key)));
            created.push(job);
        });
    }
    result.map(|()| created)
}

/// As with kubectl, a file may name its namespace, but not against `-n`.
fn namespace_of(objects: &[Value], session: &Session) -> Result<String, Error> {
    let mut named = objects.iter().filter_map(|object| object["metadata"]["namespace"].as_str());
    let chosen = if session.is_namespace_chosen { None } else { named.next() }.unwrap_or(&session.namespace);
    match named.find(|other| *other != chosen) {
        Some(other) => {
            Err(Error::Input(format!("the file names namespace {other}, but this goes to {chosen}; use one namespace")))
        }
        None => crate::cli::flags::namespace(chosen).map_err(|why| Error::Input(format!("metadata.namespace: {why}"))),
    }
}

async fn apply(session: &Session, objects: &[Value], is_dry_run: bool) -> Result<(), Error> {
    for object in objects {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (kind, version) = (text(&object["kind"]), text(&object["apiVersion"]));
        let applied = session.client.apply(&session.namespace, object, is_dry_run).await.map_err(advise)?;
        applied.ok_or_else(|| Error::Input(format!("this cluster has no kind {kind} in {version}")))?;
        if !is_dry_run {
            let _ = say(format!("{}/{} applied", kind.to_lowercase(), text(&object["metadata"]["name"])));
        }
    }
    Ok(())
}

async fn predict(session: &Session, jobs: &[(Job, Value)], others: usize) -> Result<(), Error> {
    let draft = |(job, spec): &(Job, Value)| Draft { name: job.key.name.to_string(), spec: spec.clone() };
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

fn state(job: &Job) -> String {
    let code = job.status.error_code.map(|code| format!(" ({code:?})")).unwrap_or_default();
    let warning = job.status.group_warning().filter(|warning| !job.status.message.contains(warning));
    let warning = warning.map(|warning| format!("; warning: {warning}")).unwrap_or_default();
    format!("{} [{:?}] {}{code}{warning}", job.key.name, job.status.phase, job.status.message)
}

async fn report_start(session: &Session, job: Job) -> Result<(), Error> {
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

async fn follow(session: &Session, job: Job) -> Result<(), Error> {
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
    let AnyJob::Elastic(job) = logs::follow(session, &key, AnyJob::Elastic(job.into()), &choice, narrate).await? else {
        return Ok(());
    };
    if job.status.phase == Phase::Succeeded {
        remark(state(&job));
        return Ok(());
    }
    if job.status.phase == Phase::Failed {
        explain::failure(&job.status, Utc::now()).iter().for_each(|line| remark(render(line, usize::MAX)));
    }
    let is_its_own = matches!(job.status.reason, Reason::RestartLimitExceeded | Reason::FatalExit);
    let code =
        job.status.last_failure.as_ref().filter(|_| is_its_own).and_then(|failure| failure.exit_code?.try_into().ok());
    Err(Error::JobFailed { message: state(&job), code: code.filter(|code| *code != 0).unwrap_or(1) })
}
