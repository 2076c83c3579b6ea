//! The requests of a user's command. They need rights in one namespace only, and fill no cache.

use std::{future::ready, time::Duration};

use futures::{
    AsyncBufRead, Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use http::Method;
use kube::{
    Api,
    core::{DynamicObject, ObjectList},
    runtime::watcher::{self, Event, watcher},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Client, Context, Error,
    caches::{Watched, api_resource},
    client::Request,
    decode::{Decode, Shallow, Wire},
    writes::{collection_path, core_path, job_path, pod_path},
};
use crate::{
    api::labels,
    http_client::root_cause,
    model::{Job, JobKey, Kind, Pod, Time, TimeExt, Uid, printable},
};

/// A job, and the object that it was read from.
#[derive(Clone)]
pub struct Listed {
    pub job: Job,
    pub object: Value,
}

pub enum JobEvent {
    /// All jobs of this kind follow, up to [`JobEvent::Listed`].
    Listing(Kind),
    Listed(Kind),
    Changed(Box<Listed>),
    Deleted(Uid),
    /// The watch is tried again.
    Interrupted(String),
}

/// Reads the cluster's jobs for a command.
#[derive(Clone)]
pub struct UserClient {
    client: Client,
    context: Context,
}

impl std::ops::Deref for UserClient {
    type Target = Client;
    fn deref(&self) -> &Client {
        &self.client
    }
}

fn listed(object: Value, context: &Context) -> Option<Listed> {
    Some(Listed { job: Job::decode(Wire::<Job>::deserialize(&object).ok()?, context)?, object })
}

/// Unknown keys are refused by name.
fn writing(path: &str, is_dry_run: bool) -> String {
    format!("{path}?fieldManager=bellows-cli&fieldValidation=Strict{}", if is_dry_run { "&dryRun=All" } else { "" })
}

impl UserClient {
    pub fn new(client: Client, context: Context) -> Self {
        Self { client, context }
    }

    pub fn kinds(&self) -> impl Iterator<Item = Kind> {
        self.context.kinds()
    }

    /// In one namespace, or in all.
    pub async fn list_jobs(&self, kind: Kind, namespace: Option<&str>) -> Result<Vec<Listed>, Error> {
        let names = kind;
        let everywhere = || format!("/apis/{}/{}", names.api_version, names.plural);
        let path = namespace.map_or_else(everywhere, |namespace| collection_path(&names, namespace));
        let Shallow(mut list) = self.send(Request::get(&path)).await?;
        Ok(list["items"]
            .as_array_mut()
            .into_iter()
            .flatten()
            .map(Value::take)
            .filter_map(|object| listed(object, &self.context))
            .collect())
    }

    pub async fn find_job(&self, key: &JobKey) -> Result<Option<Listed>, Error> {
        Ok(self.find(&job_path(key)).await?.and_then(|Shallow(object)| listed(object, &self.context)))
    }

    /// The job as it is now, unless it is gone.
    pub async fn refresh_job(&self, key: &JobKey) -> Result<Option<Job>, Error> {
        Ok(self.find_job(key).await?.map(|listed| listed.job).filter(|found| found.key == *key))
    }

    /// Waits until the job is deleted, and returns what it was like then.
    pub fn last_state(&self, job: &JobKey) -> impl Future<Output = Option<Job>> + use<> {
        let only = watcher::Config::default().fields(&format!("metadata.name={}", job.name));
        let (events, job) = (self.watch(&[job.kind], Some(&job.namespace), &only), job.clone());
        let uid = job.uid.clone();
        let life = events.take_while(move |event| ready(!matches!(event, JobEvent::Deleted(gone) if *gone == uid)));
        life.fold(None, move |last, event| match event {
            JobEvent::Changed(listed) if listed.job.key == job => ready(Some(listed.job)),
            _ => ready(last),
        })
    }

    pub fn watch_jobs(&self, kinds: &[Kind], namespace: Option<&str>) -> impl Stream<Item = JobEvent> + Unpin + use<> {
        self.watch(kinds, namespace, &watcher::Config::default())
    }

    fn watch(
        &self,
        kinds: &[Kind],
        namespace: Option<&str>,
        config: &watcher::Config,
    ) -> impl Stream<Item = JobEvent> + Unpin + use<> {
        stream::select_all(kinds.iter().map(|&kind| {
            let names = kind;
            let context = self.context.clone();
            let translate = move |event| {
                Some(match event {
                    Ok(Event::Init) => JobEvent::Listing(kind),
                    Ok(Event::InitDone) => JobEvent::Listed(kind),
                    Ok(Event::InitApply(job) | Event::Apply(job)) => {
                        JobEvent::Changed(listed(json!(job), &context)?.into())
                    }
                    Ok(Event::<DynamicObject>::Delete(job)) => JobEvent::Deleted(job.metadata.uid?.as_str().into()),
                    Err(why) => JobEvent::Interrupted(why),
                })
            };
            let events = self.events((names.api_version, names.kind, names.plural), namespace, config);
            events.map(translate).filter_map(ready)
        }))
    }

    /// It pauses after an error, and then tries again.
    pub(super) fn events(
        &self,
        watched: Watched,
        namespace: Option<&str>,
        config: &watcher::Config,
    ) -> BoxStream<'static, Result<Event<DynamicObject>, String>> {
        let api = match namespace {
            Some(namespace) => Api::namespaced_with(self.kube.clone(), namespace, &api_resource(watched)),
            None => Api::all_with(self.kube.clone(), &api_resource(watched)),
        };
        let pause = |error| async move {
            tokio::time::sleep(Duration::from_secs(2)).await;
            Err(root_cause(&error))
        };
        watcher(api, config.clone()).or_else(pause).boxed()
    }

    pub async fn create_job(&self, namespace: &str, manifest: &Value, is_dry_run: bool) -> Result<Listed, Error> {
        let path = writing(&collection_path(&Kind::ELASTIC_JOB, namespace), is_dry_run);
        let stored = self.send(Request::new(Method::POST, &path, manifest)).await?;
        listed(stored, &self.context).ok_or(Error::Transport("the job came back unreadable".into()))
    }

    /// Creates or updates an object of any kind. `None` if the cluster has no such kind.
    pub async fn apply(&self, namespace: &str, manifest: &Value, is_dry_run: bool) -> Result<Option<()>, Error> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (version, name) = (text(&manifest["apiVersion"]), text(&manifest["metadata"]["name"]));
        if name.contains('/')
            || [&version, &name].iter().any(|part| part.contains(['?', '#', '%', ' ']) || part.contains(".."))
        {
            return Err(Error::Refused {
                code: 400,
                message: printable(&format!("{name:?} or {version:?} is no valid name")),
            });
        }
        let group = if version.contains('/') { format!("/apis/{version}") } else { format!("/api/{version}") };
        let served: Value = self.find(&group).await?.unwrap_or_default();
        let is_it = |each: &&Value| each["kind"] == manifest["kind"] && !text(&each["name"]).contains('/');
        let Some(resource) = served["resources"].as_array().into_iter().flatten().find(is_it) else { return Ok(None) };
        let scope = if resource["namespaced"] == true { format!("/namespaces/{namespace}") } else { String::new() };
        let all = format!("{group}{scope}/{}", text(&resource["name"]));
        let (create, update) = (writing(&all, is_dry_run), writing(&format!("{all}/{name}"), is_dry_run));
        let request = match name.as_str() {
            "" => Request::new(Method::POST, &create, manifest),
            _ => Request {
                content_type: "application/apply-patch+yaml",
                ..Request::new(Method::PATCH, &update, manifest)
            },
        };
        self.send_for_bytes(request).await.map(|_| Some(()))
    }

    pub async fn set_suspended(&self, job: &JobKey, is_suspended: bool) -> Result<(), Error> {
        let patch = json!({"metadata": {"uid": job.uid.as_str()}, "spec": {"suspend": is_suspended.then_some(true)}});
        self.send_for_bytes(Request::merge(&job_path(job), &patch)).await.map(drop)
    }

    pub async fn halt(&self, job: &JobKey) -> Result<(), Error> {
        let patch = json!({"metadata": {"uid": job.uid.as_str()}, "spec": {"halt": true}});
        self.send_for_bytes(Request::merge(&job_path(job), &patch)).await.map(drop)
    }

    /// For a Secret or ConfigMap that the command itself has named.
    pub async fn remove(&self, namespace: &str, manifest: &Value) -> Result<(), Error> {
        let [kind, name] =
            [&manifest["kind"], &manifest["metadata"]["name"]].map(|text| text.as_str().unwrap_or_default());
        let path = format!("{}/{name}", core_path(namespace, &format!("{}s", kind.to_lowercase())));
        self.send_for_bytes(Request::new(Method::DELETE, &path, &json!({}))).await.map(drop)
    }

    pub async fn remove_job(&self, job: &JobKey) -> Result<(), Error> {
        self.remove_owner(&job_path(job), job.uid.as_str()).await
    }

    pub(super) async fn remove_owner(&self, path: &str, uid: &str) -> Result<(), Error> {
        let options = json!({"preconditions": {"uid": uid}, "propagationPolicy": "Background"});
        self.send_for_bytes(Request::new(Method::DELETE, path, &options)).await.map(drop)
    }

    pub async fn list_pods(&self, job: &JobKey) -> Result<Vec<Pod>, Error> {
        self.pods_labelled(&job.namespace, labels::JOB_UID, job.uid.as_str()).await
    }

    pub(super) async fn pods_labelled(&self, namespace: &str, label: &str, value: &str) -> Result<Vec<Pod>, Error> {
        let path = format!("{}?labelSelector={label}%3D{value}", core_path(namespace, "pods"));
        let list: ObjectList<Wire<Pod>> = self.send(Request::get(&path)).await?;
        Ok(list.items.into_iter().filter_map(|pod| Pod::decode(pod, &self.context)).collect())
    }

    /// Each line starts with its time.
    pub async fn open_log(&self, pod: &Pod, part: LogPart) -> Result<impl AsyncBufRead + use<>, Error> {
        let container = pod.membership.as_ref().map(|member| &*member.container);
        let container =
            container.or(pod.details::<crate::edge::Worker>().map(|worker| &*worker.container)).unwrap_or_default();
        let mut path = format!("{}/log?timestamps=true&container={container}&follow={}", pod_path(pod), part.follow);
        path.extend(part.since.map(|time| format!("&sinceTime={}", time.stamp())));
        path.extend(part.last_lines.map(|lines| format!("&tailLines={lines}")));
        let request =
            http::Request::get(path).body(Vec::new()).map_err(|error| Error::Transport(root_cause(&error)))?;
        self.kube.request_stream(request).await.map_err(|error| match error {
            kube::Error::Api(status) => Error::Refused { code: status.code, message: printable(&status.message) },
            other => Error::Transport(root_cause(&other)),
        })
    }
}

#[derive(Clone, Copy)]
pub struct LogPart {
    pub follow: bool,
    pub since: Option<Time>,
    pub last_lines: Option<u32>,
}
