//! A user's connection to the cluster, with errors that say what to do next.

use std::{num::NonZeroU32, path::PathBuf, str::FromStr, sync::Arc, time::Duration};

use chrono::Utc;
use clap::Args;
use futures::future::try_join_all;

use crate::{
    cli::{Error, flags::namespace},
    cluster::{self, Client, Listed, ListedEdge, Login, UserClient},
    edge::{EdgeKey, EdgeKind, EdgeObject},
    model::{Answer, Job, JobKey, Kind, Question, TimeExt, is_name},
};

const REQUESTS_PER_SECOND: NonZeroU32 = NonZeroU32::new(50).unwrap();
const ANSWER_PATIENCE: Duration = Duration::from_secs(10);
/// A daemon gives a new job a status within moments, unless it is working through a burst.
const STATUS_PATIENCE: Duration = Duration::from_secs(10);
const PROBE_PATIENCE: Duration = Duration::from_secs(3);
const NO_DAEMON: &str = "no Bellows daemon seems to be running; start one with `bellows run`, or ask an administrator";
const NOT_INSTALLED: &str = "Bellows is not installed in this cluster, or is older than this command: its CRDs are missing. Start `bellows run` or install its chart";

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// The namespace [default: the context's]
    #[arg(short, long, value_name = "NAME", value_parser = namespace)]
    pub namespace: Option<String>,
    /// Context in the kubeconfig [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Kubeconfig file [default: as kubectl]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

#[derive(Clone)]
pub struct JobName {
    kind: Option<Kind>,
    edge_kind: Option<EdgeKind>,
    pub name: String,
}

impl FromStr for JobName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, name) = text.split_once('/').map_or((None, text), |(kind, name)| (Some(kind.to_lowercase()), name));
        let word = kind.as_deref().and_then(|kind| kind.split('.').next());
        let is_meant =
            |kind: &EdgeKind| [kind.short_name(), Some(&kind.singular()), Some(kind.plural())].contains(&word);
        let edge_kind = EdgeKind::JOBS.into_iter().find(is_meant);
        let kind = match word.filter(|_| edge_kind.is_none()) {
            None => None,
            Some(word) => {
                let is_meant = |kind: &Kind| {
                    [kind.short_name, Some(&kind.kind.to_lowercase()), Some(kind.plural)].contains(&Some(word))
                };
                let kind = context().kinds().find(is_meant);
                Some(kind.ok_or("write NAME, or ej/, tj/, il/, ll/ or fl/ before it, and give the namespace with -n")?)
            }
        };
        is_name(name)
            .then(|| Self { kind, edge_kind, name: name.into() })
            .ok_or("a job's name has lower-case letters, digits, hyphens and dots")
    }
}

pub enum AnyJob {
    Elastic(Box<Job>),
    Edge(EdgeObject),
}

impl AnyJob {
    pub fn uid(&self) -> &str {
        match self {
            Self::Elastic(job) => job.key.uid.as_str(),
            Self::Edge(job) => &job.uid,
        }
    }

    fn name(&self) -> &str {
        match self {
            Self::Elastic(job) => &job.key.name,
            Self::Edge(job) => &job.key.name,
        }
    }

    /// With its kind, as a command takes it.
    fn short_name(&self) -> String {
        match self {
            Self::Elastic(job) => {
                format!("{}/{}", job.key.kind.short_name.unwrap_or(job.key.kind.plural), job.key.name)
            }
            Self::Edge(job) => job.key.short(),
        }
    }
}

fn context() -> cluster::Context {
    let apis = crate::kinds::apis(None, &crate::api::Options::default());
    cluster::Context { apis, edge: true, ..cluster::Context::default() }
}

pub struct Session {
    pub client: UserClient,
    pub namespace: String,
    pub is_namespace_chosen: bool,
}

impl Session {
    pub async fn open(flags: &ClusterFlags) -> Result<Self, Error> {
        let login = Login { kubeconfig: flags.kubeconfig.clone(), context: flags.context.clone(), ..Login::default() };
        let client = Client::connect(&login, REQUESTS_PER_SECOND, Arc::default()).await?;
        let namespace = flags.namespace.clone().unwrap_or_else(|| client.default_namespace().into());
        Ok(Self {
            client: UserClient::new(client, context()),
            namespace,
            is_namespace_chosen: flags.namespace.is_some(),
        })
    }

    /// With the kinds that could be listed. One is enough, since a cluster may lack the other, or a user the right to it.
    pub async fn jobs(&self, namespace: Option<&str>) -> Result<(Vec<Kind>, Vec<Listed>), cluster::Error> {
        let (mut kinds, mut jobs, mut refusal) = (Vec::new(), Vec::new(), None);
        for kind in self.client.kinds() {
            match self.client.list_jobs(kind, namespace).await {
                Ok(found) => (kinds.push(kind), jobs.extend(found)).0,
                Err(error) if matches!(error.code(), Some(403 | 404)) => refusal = refusal.or(Some(error)),
                Err(error) => return Err(error),
            }
        }
        jobs.sort_by(|a, b| a.job.key.cmp(&b.job.key));
        refusal.filter(|_| kinds.is_empty()).map_or(Ok((kinds, jobs)), Err)
    }

    pub async fn find(&self, JobName { kind, edge_kind, name }: &JobName) -> Result<AnyJob, Error> {
        let mut found = Vec::new();
        for kind in self.client.kinds().filter(|each| edge_kind.is_none() && kind.is_none_or(|kind| kind == *each)) {
            let key = JobKey {
                namespace: self.namespace.as_str().into(),
                name: name.as_str().into(),
                kind,
                ..JobKey::default()
            };
            match self.client.find_job(&key).await {
                Ok(job) => found.extend(job.map(|listed| AnyJob::Elastic(listed.job.into()))),
                Err(error) if error.code() == Some(403) => {}
                Err(error) => return Err(advise(error)),
            }
        }
        let edge_kinds =
            EdgeKind::JOBS.into_iter().filter(|each| kind.is_none() && edge_kind.is_none_or(|kind| kind == *each));
        let keys: Vec<_> =
            edge_kinds.map(|kind| EdgeKey { kind, namespace: self.namespace.clone(), name: name.clone() }).collect();
        let edge_jobs = try_join_all(keys.iter().map(|key| self.client.find_edge(key))).await.map_err(advise)?;
        found.extend(edge_jobs.into_iter().flatten().map(AnyJob::Edge));
        if found.len() > 1 {
            let names: Vec<_> = found.iter().map(AnyJob::short_name).collect();
            return Err(Error::Input(format!("several jobs are named {name}; write {}", names.join(" or "))));
        } else if let Some(job) = found.pop() {
            return Ok(job);
        }
        // This tells a missing job from a missing CRD or right.
        let (_, others) = self.jobs(Some(&self.namespace)).await.map_err(advise)?;
        let (_, edge_jobs) = self.edge_jobs(Some(&self.namespace)).await.map_err(advise)?;
        let others = others.into_iter().map(|each| AnyJob::Elastic(each.job.into()));
        let mut all = others.chain(edge_jobs.into_iter().map(|(job, _)| AnyJob::Edge(job)));
        let hint = match all.find(|other| other.name().contains(name) || name.contains(other.name())) {
            Some(other) if other.name() == name => format!("did you mean {}?", other.short_name()),
            Some(other) => format!("did you mean {}?", other.name()),
            None => "`bellows jobs` lists them, and -n chooses the namespace".into(),
        };
        Err(Error::Input(format!("no job {name} in namespace {}; {hint}", self.namespace)))
    }

    /// With the kinds that could be listed.
    pub async fn edge_jobs(&self, namespace: Option<&str>) -> Result<(Vec<EdgeKind>, Vec<ListedEdge>), cluster::Error> {
        let lists = try_join_all(EdgeKind::JOBS.map(|kind| self.client.list_edge(kind, namespace))).await?;
        let kinds = EdgeKind::JOBS.into_iter().zip(&lists).filter_map(|(kind, list)| list.as_ref().and(Some(kind)));
        Ok((kinds.collect(), lists.into_iter().flatten().flatten().collect()))
    }

    /// Why a job has no status yet.
    pub async fn why_no_status(&self) -> &'static str {
        match self.client.inquire(&self.namespace, &Question::default(), PROBE_PATIENCE).await {
            Ok(Some(_)) => "the daemon is starting many jobs, and writes their statuses afterwards",
            _ => NO_DAEMON,
        }
    }

    pub async fn inquire(&self, question: &Question) -> Result<Answer, Error> {
        let answer = self.client.inquire(&self.namespace, question, ANSWER_PATIENCE).await.map_err(advise)?;
        let silence = || Error::Input(format!("nothing answered in {} s: {NO_DAEMON}", ANSWER_PATIENCE.as_secs()));
        answer
            .ok_or_else(silence)
            .and_then(|mut answer| answer.refusal.take().map_or(Ok(answer), |why| Err(Error::Input(why))))
    }
}

/// Whether a daemon should have written its status by now.
pub fn is_neglected(job: &Job) -> bool {
    job.status.observed_generation == 0 && !job.status.inherited && Utc::now().since(job.created) > STATUS_PATIENCE
}

pub fn advise(error: cluster::Error) -> Error {
    let message = error.to_string();
    Error::Input(match error.code() {
        Some(401) => "the cluster does not accept your credentials; log in again, or check --context".into(),
        Some(403) if message.contains(" cannot ") => {
            format!(
                "not permitted: {message}. Choose your own namespace with -n, or ask an administrator for the edit role there"
            )
        }
        Some(404) if message.starts_with("namespaces ") => format!("{message}; choose another with -n"),
        Some(404) if !message.contains('"') => NOT_INSTALLED.into(),
        Some(409) if message.contains("already exists") => {
            format!("{message}; change it with `kubectl edit`, choose another name, or `bellows delete` it first")
        }
        _ => message,
    })
}
