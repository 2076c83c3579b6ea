//! Creates the objects of a submission.

use serde_json::{Value, json};

use crate::{
    api::{labels, owner_reference},
    cli::{
        Error,
        jobs::{
            screen::remark,
            session::{Session, advise},
            words,
        },
    },
    cluster::{self, Conflict, Refusal},
    model::{Job, Kind},
};

/// Each job with its object, as the API server would store them.
pub async fn try_jobs(session: &Session, jobs: &[Value]) -> Result<Vec<(Job, Value)>, Error> {
    let mut drafts: Vec<(Job, Value)> = Vec::new();
    for manifest in jobs {
        let tried = create_job(session, manifest, true).await?;
        if let Some(problem) = &tried.0.problem {
            return Err(Error::Input(format!("{} is invalid: {problem}", tried.0.key.name)));
        } else if drafts.iter().any(|(earlier, _)| earlier.key.name == tried.0.key.name) {
            return Err(Error::Input(format!("two jobs are named {}", tried.0.key.name)));
        }
        drafts.push(tried);
    }
    Ok(drafts)
}

async fn create_job(session: &Session, manifest: &Value, is_dry_run: bool) -> Result<(Job, Value), Error> {
    session.client.create_job(&session.namespace, manifest, is_dry_run).await.map_err(|error| match error {
        cluster::Error::Conflict(Conflict::AlreadyExists, _) => {
            let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
            Error::Input(format!(
                "{} {name} already exists; choose another name with --name, run it again as it was with `bellows submit \
                 --from {name}`, or `bellows delete {name}` first",
                Kind::ELASTIC_JOB.kind
            ))
        }
        other => advise(other),
    })
}

/// Returns the jobs that were made, and why the rest were not. `tell` hears of each object.
///
/// What was made for one job alone goes with it, or at once if the job cannot be made.
pub async fn create(
    session: &Session,
    jobs: &[Value],
    others: &[Value],
    tell: &impl Fn(String),
) -> (Vec<(Job, Value)>, Result<(), Error>) {
    let (client, namespace, mut created) = (&session.client, &session.namespace, Vec::new());
    let mut result = apply(session, others, Some(tell)).await;
    for manifest in jobs {
        let is_its_own = |object: &&Value| {
            object["metadata"]["labels"].get(labels::COMPANION) == Some(&manifest["metadata"]["name"])
        };
        let made = match result {
            Ok(()) => create_job(session, manifest, false).await,
            Err(error) => Err(error),
        };
        for companion in others.iter().filter(is_its_own) {
            let done = match &made {
                Ok((job, _)) => {
                    let mut owned = companion.clone();
                    owned["metadata"]["ownerReferences"] = json!([owner_reference(&job.key)]);
                    client.apply(namespace, &owned, false).await.map(drop)
                }
                Err(_) => client.remove(namespace, companion).await,
            };
            if let Some(error) = done.err().filter(|error| !error.is(Refusal::NotFound)) {
                remark(format!("warning: {} will have to be deleted by hand: {error}", companion["metadata"]["name"]));
            }
        }
        result = made.map(|made| {
            tell(format!("{} created", words::full_name(&made.0.key)));
            created.push(made);
        });
    }
    (created, result)
}

/// Without `tell`, it is a dry run.
pub async fn apply(session: &Session, objects: &[Value], tell: Option<&dyn Fn(String)>) -> Result<(), Error> {
    for object in objects {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (kind, version) = (text(&object["kind"]), text(&object["apiVersion"]));
        let applied = session.client.apply(&session.namespace, object, tell.is_none()).await.map_err(advise)?;
        applied.ok_or_else(|| Error::Input(format!("this cluster has no kind {kind} in {version}")))?;
        tell.inspect(|tell| tell(format!("{}/{} applied", kind.to_lowercase(), text(&object["metadata"]["name"]))));
    }
    Ok(())
}
