//! A user's connection to the cluster, with errors that say what to do next.

use std::{num::NonZeroU32, path::PathBuf, str::FromStr, sync::Arc, time::Duration};

use chrono::Utc;
use clap::Args;
use futures::future::join_all;

use super::any_job::{AnyJob, Found};
use crate::{
    api::{Options, labels},
    cli::{Error, flags::namespace, plugin::Plugins},
    cluster::{self, Client, Listed, Login, Refusal, UserClient, inquiries::inquire},
    kinds,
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

impl ClusterFlags {
    /// The connection, and the namespace to work in.
    pub async fn connect(&self) -> Result<(Client, String), Error> {
        let login = Login { kubeconfig: self.kubeconfig.clone(), context: self.context.clone(), ..Login::default() };
        let client = Client::connect(&login, REQUESTS_PER_SECOND, Arc::default()).await?;
        let namespace = self.namespace.clone().unwrap_or_else(|| client.default_namespace().into());
        Ok((client, namespace))
    }
}

#[derive(Clone)]
pub struct JobName {
    /// As kubectl takes it, without a group.
    kind: Option<String>,
    pub name: String,
}

/// The kinds that are read as elastic jobs, and then the plug-ins'.
fn all_kinds(plugins: Plugins) -> Vec<Kind> {
    let elastic = kinds::apis(None, &Options::default());
    elastic.iter().map(|api| api.kind()).chain(plugins.iter().flat_map(|plugin| plugin.job_kinds())).collect()
}

impl JobName {
    /// The parser cannot tell a kind from a namespace, because it does not know the kinds.
    pub fn check_kind(&self, plugins: Plugins) -> Result<(), Error> {
        let all = all_kinds(plugins);
        let Some(word) = self.kind.as_ref().filter(|_| !all.iter().any(|kind| self.may_be(*kind))) else {
            return Ok(());
        };
        let prefixes = all.iter().filter_map(|kind| kind.short_name).collect::<Vec<_>>().join("/, ");
        Err(Error::Misuse(format!(
            "{word:?} is no kind of job; write NAME, or one of {prefixes}/ before it, and give the namespace with -n"
        )))
    }

    pub fn may_be(&self, kind: Kind) -> bool {
        let words = [kind.short_name, Some(&kind.kind.to_lowercase()), Some(kind.plural)];
        self.kind.is_none() || words.contains(&self.kind.as_deref())
    }
}

impl FromStr for JobName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, name) = text.rsplit_once('/').map_or((None, text), |(kind, name)| (kind.split('.').next(), name));
        let job = is_name(name).then(|| Self { kind: kind.map(str::to_lowercase), name: name.into() });
        job.ok_or("a job's name has lower-case letters, digits, hyphens and dots")
    }
}

pub struct Session {
    pub client: UserClient,
    pub namespace: String,
    pub is_namespace_chosen: bool,
    plugins: Plugins,
}

/// With its kind, as a command takes it.
fn short_name(job: &JobKey) -> String {
    format!("{}/{}", job.kind.short_name.unwrap_or(job.kind.plural), job.name)
}

/// A cluster may lack a kind, or a user the right to it.
fn is_out_of_reach(error: &cluster::Error) -> bool {
    error.is(Refusal::Forbidden) || error.is(Refusal::NotFound)
}

impl Session {
    pub async fn open(flags: &ClusterFlags, plugins: Plugins) -> Result<Self, Error> {
        let (client, namespace) = flags.connect().await?;
        let pod_readers = plugins.iter().map(|plugin| plugin.pod_reader()).collect();
        let context = cluster::Context { scope: None, apis: kinds::apis(None, &Options::default()), pod_readers };
        Ok(Self {
            client: UserClient { client, context },
            namespace,
            is_namespace_chosen: flags.namespace.is_some(),
            plugins,
        })
    }

    pub fn kinds(&self) -> Vec<Kind> {
        all_kinds(self.plugins)
    }

    pub fn read(&self, Listed { key, object, job }: Listed) -> Option<Found> {
        let job = match job {
            Some(job) => AnyJob::Elastic(job.into()),
            None => AnyJob::Other(self.plugins.iter().find_map(|plugin| plugin.read_job(&object))?),
        };
        Some(Found { key, object, job })
    }

    /// The jobs of these kinds, with the kinds that could be listed. One kind of elastic job is enough.
    pub async fn jobs(
        &self,
        kinds: &[Kind],
        namespace: Option<&str>,
    ) -> Result<(Vec<Kind>, Vec<Listed>), cluster::Error> {
        let lists = join_all(kinds.iter().map(|kind| self.client.list_jobs(*kind, namespace))).await;
        let (mut listed, mut jobs, mut refusal) = (Vec::new(), Vec::new(), None);
        for (kind, list) in kinds.iter().zip(lists) {
            match list {
                Ok(found) => (listed.push(*kind), jobs.extend(found)).0,
                Err(error) if is_out_of_reach(&error) => refusal = refusal.or(Some(error)),
                Err(error) => return Err(error),
            }
        }
        // The others stay in order of kind, behind them.
        jobs.sort_by_key(|each| each.job.as_ref().map(|job| job.key.clone()).ok_or(()));
        let has_elastic = self.client.context.kinds().any(|kind| listed.contains(&kind));
        refusal.filter(|_| !has_elastic).map_or(Ok((listed, jobs)), Err)
    }

    pub async fn find(&self, wanted @ JobName { name, .. }: &JobName) -> Result<Found, Error> {
        let (all, namespace) = (self.kinds(), self.namespace.as_str());
        let key = |kind: &Kind| JobKey {
            namespace: namespace.into(),
            name: name.as_str().into(),
            kind: *kind,
            ..JobKey::default()
        };
        let (keys, mut found): (Vec<_>, _) =
            (all.iter().filter(|kind| wanted.may_be(**kind)).map(key).collect(), Vec::new());
        for answer in join_all(keys.iter().map(|key| self.client.find_job(key))).await {
            match answer {
                Ok(job) => found.extend(job.and_then(|job| self.read(job))),
                Err(error) if is_out_of_reach(&error) => {}
                Err(error) => return Err(advise(error)),
            }
        }
        if found.len() > 1 {
            let names: Vec<_> = found.iter().map(|each| short_name(&each.key)).collect();
            return Err(Error::Input(format!("several jobs are named {name}; write {}", names.join(" or "))));
        } else if let Some(job) = found.pop() {
            return Ok(job);
        }
        // This tells a missing job from a missing CRD or right.
        let (_, others) = self.jobs(&all, Some(namespace)).await.map_err(advise)?;
        let is_sweep = others.iter().any(|other| other.object["metadata"]["labels"][labels::SWEEP] == **name);
        let hint = match others
            .iter()
            .map(|other| &other.key)
            .find(|other| other.name.contains(name) || name.contains(&*other.name))
        {
            _ if is_sweep => format!("for the jobs of that sweep, write --sweep {name}"),
            Some(other) if *other.name == *name => format!("did you mean {}?", short_name(other)),
            Some(other) => format!("did you mean {}?", other.name),
            None => "`bellows jobs` lists them, and -n chooses the namespace".into(),
        };
        Err(Error::Input(format!("no job {name} in namespace {namespace}; {hint}")))
    }

    /// Why a job has no status yet.
    pub async fn why_no_status(&self) -> &'static str {
        match inquire(&self.client.client, &self.namespace, &Question::default(), PROBE_PATIENCE).await {
            Ok(Some(_)) => "the daemon is starting many jobs, and writes their statuses afterwards",
            _ => NO_DAEMON,
        }
    }

    pub async fn inquire(&self, question: &Question) -> Result<Answer, Error> {
        let answer = inquire(&self.client.client, &self.namespace, question, ANSWER_PATIENCE).await.map_err(advise)?;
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
    Error::Input(match error {
        cluster::Error::Refused(Refusal::Unauthorized, _) => {
            "the cluster does not accept your credentials; log in again, or check --context".into()
        }
        cluster::Error::Refused(Refusal::Forbidden, _) if message.contains(" cannot ") => {
            format!(
                "not permitted: {message}. Choose your own namespace with -n, or ask an administrator for the edit role there"
            )
        }
        cluster::Error::Refused(Refusal::NotFound, _) if message.starts_with("namespaces ") => {
            format!("{message}; choose another with -n")
        }
        cluster::Error::Refused(Refusal::NotFound, _) if !message.contains('"') => NOT_INSTALLED.into(),
        _ => message,
    })
}
