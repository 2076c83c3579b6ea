//! The requests of a user's command. They need rights in one namespace only, and fill no cache.

use std::{future::ready, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, TryStreamExt, stream};
use http::Method;
use kube::{
    core::{DynamicObject, ObjectList},
    runtime::watcher::{self, Event, watcher},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Client, Context, Error, Request,
    decode::{Decode, Shallow, Wire},
    paths,
};
use crate::{
    api::USAGE_RECORD,
    http_client::root_cause,
    model::{Job, JobKey, Kind, Pod, Uid, UsageRecord, printable},
};

/// A job of any kind, as the API server has it.
#[derive(Clone)]
pub struct Listed {
    pub key: JobKey,
    pub object: Value,
    /// Absent for a kind that is not read into the model of a job.
    pub job: Option<Job>,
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

pub struct UserClient {
    pub client: Client,
    pub context: Context,
}

fn listed(kind: Kind, object: Value, context: &Context) -> Option<Listed> {
    let text = |key: &str| object["metadata"][key].as_str();
    let key =
        JobKey { namespace: text("namespace")?.into(), name: text("name")?.into(), uid: text("uid")?.into(), kind };
    let job = match context.api(kind.api_version, kind.kind) {
        Some(_) => Some(Job::decode(Wire::<Job>::deserialize(&object).ok()?, context)?),
        None => None,
    };
    Some(Listed { key, object, job })
}

/// Unknown keys are refused by name.
fn writing(path: &str, is_dry_run: bool) -> String {
    format!("{path}?fieldManager=bellows-cli&fieldValidation=Strict{}", if is_dry_run { "&dryRun=All" } else { "" })
}

impl UserClient {
    /// In one namespace, or in all.
    pub async fn list_jobs(&self, kind: Kind, namespace: Option<&str>) -> Result<Vec<Listed>, Error> {
        let Shallow(mut list) = self.client.send(Request::get(&paths::collection(&kind, namespace))).await?;
        let items = list["items"].as_array_mut().into_iter().flatten();
        Ok(items.filter_map(|object| listed(kind, object.take(), &self.context)).collect())
    }

    /// Whichever job has this one's kind and name.
    pub async fn find_job(&self, key: &JobKey) -> Result<Option<Listed>, Error> {
        Ok(self
            .client
            .find(&paths::job(key))
            .await?
            .and_then(|Shallow(object)| listed(key.kind, object, &self.context)))
    }

    /// The job as it is now, unless it is gone.
    pub async fn refresh_job(&self, key: &JobKey) -> Result<Option<Listed>, Error> {
        Ok(self.find_job(key).await?.filter(|found| found.key == *key))
    }

    /// Waits until the job is deleted, and returns what it was like then.
    pub fn last_state(&self, job: &JobKey) -> impl Future<Output = Option<Listed>> + use<> {
        let only = watcher::Config::default().fields(&format!("metadata.name={}", job.name));
        let (events, job, uid) = (self.watch(job.kind, Some(&job.namespace), only), job.clone(), job.uid.clone());
        let life = events.take_while(move |event| ready(!matches!(event, JobEvent::Deleted(gone) if *gone == uid)));
        life.fold(None, move |last, event| match event {
            JobEvent::Changed(listed) if listed.key == job => ready(Some(*listed)),
            _ => ready(last),
        })
    }

    pub fn watch_jobs(&self, kinds: &[Kind], namespace: Option<&str>) -> impl Stream<Item = JobEvent> + Unpin + use<> {
        stream::select_all(kinds.iter().map(|kind| self.watch(*kind, namespace, watcher::Config::default()).boxed()))
    }

    /// It pauses after an error, and then tries again.
    fn watch(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        config: watcher::Config,
    ) -> impl Stream<Item = JobEvent> + use<> {
        let context = self.context.clone();
        let pause = |error| async move {
            tokio::time::sleep(Duration::from_secs(2)).await;
            Err(root_cause(&error))
        };
        let translate = move |event| {
            Some(match event {
                Ok(Event::Init) => JobEvent::Listing(kind),
                Ok(Event::InitDone) => JobEvent::Listed(kind),
                Ok(Event::InitApply(job) | Event::Apply(job)) => {
                    JobEvent::Changed(listed(kind, json!(job), &context)?.into())
                }
                Ok(Event::<DynamicObject>::Delete(job)) => JobEvent::Deleted(job.metadata.uid?.as_str().into()),
                Err(why) => JobEvent::Interrupted(why),
            })
        };
        watcher(paths::api(self.client.kube.clone(), &kind, namespace), config)
            .or_else(pause)
            .map(translate)
            .filter_map(ready)
    }

    /// Returns the job, and its object as the API server has it.
    pub async fn create_job(&self, namespace: &str, manifest: &Value, is_dry_run: bool) -> Result<(Job, Value), Error> {
        let path = writing(&paths::collection(&Kind::ELASTIC_JOB, namespace), is_dry_run);
        let stored = self.client.send(Request::new(Method::POST, &path, manifest)).await?;
        let created = listed(Kind::ELASTIC_JOB, stored, &self.context);
        let created = created.and_then(|listed| Some((listed.job?, listed.object)));
        created.ok_or(Error::no_answer("the job came back unreadable"))
    }

    /// Creates or updates an object of any kind. `None` if the cluster has no such kind.
    pub async fn apply(&self, namespace: &str, manifest: &Value, is_dry_run: bool) -> Result<Option<()>, Error> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (version, name) = (text(&manifest["apiVersion"]), text(&manifest["metadata"]["name"]));
        if name.contains('/')
            || [&version, &name].iter().any(|part| part.contains(['?', '#', '%', ' ']) || part.contains(".."))
        {
            return Err(Error::Invalid(printable(&format!("{name:?} or {version:?} is no valid name"))));
        }
        let group = if version.contains('/') { format!("/apis/{version}") } else { format!("/api/{version}") };
        let served: Value = self.client.find(&group).await?.unwrap_or_default();
        let is_it = |each: &&Value| each["kind"] == manifest["kind"] && !text(&each["name"]).contains('/');
        let Some(resource) = served["resources"].as_array().into_iter().flatten().find(is_it) else { return Ok(None) };
        let scope = if resource["namespaced"] == true { format!("/namespaces/{namespace}") } else { String::new() };
        let all = format!("{group}{scope}/{}", text(&resource["name"]));
        // The file is the truth about its data, even if `kubectl` wrote that before.
        let force = if manifest["kind"] == "ConfigMap" || manifest["kind"] == "Secret" { "&force=true" } else { "" };
        let (create, update) = (writing(&all, is_dry_run), writing(&format!("{all}/{name}"), is_dry_run) + force);
        let request = match name.as_str() {
            "" => Request::new(Method::POST, &create, manifest),
            _ => Request {
                content_type: "application/apply-patch+yaml",
                ..Request::new(Method::PATCH, &update, manifest)
            },
        };
        self.client.write(request).await.map(Some)
    }

    /// Sets one key of the job's spec, or with null removes it.
    pub async fn set_in_spec(&self, job: &JobKey, key: &str, value: Value) -> Result<(), Error> {
        let patch = json!({"metadata": {"uid": job.uid.as_str()}, "spec": {key: value}});
        self.client.write(Request::merge(&paths::job(job), &patch)).await
    }

    /// For a Secret or ConfigMap that the command itself has named.
    pub async fn remove(&self, namespace: &str, manifest: &Value) -> Result<(), Error> {
        let [kind, name] =
            [&manifest["kind"], &manifest["metadata"]["name"]].map(|text| text.as_str().unwrap_or_default());
        let path = format!("/api/v1/namespaces/{namespace}/{}s/{name}", kind.to_lowercase());
        self.client.write(Request::new(Method::DELETE, &path, &json!({}))).await
    }

    /// Fails if the job is gone or was replaced, so that the user is not told that this deleted it.
    pub async fn remove_job(&self, job: &JobKey) -> Result<(), Error> {
        let options = json!({"preconditions": {"uid": job.uid.as_str()}, "propagationPolicy": "Background"});
        self.client.write(Request::new(Method::DELETE, &paths::job(job), &options)).await
    }

    /// The name by which the cluster knows the user. It tells that from Kubernetes 1.28 on.
    pub async fn user_name(&self) -> Result<String, Error> {
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
        let answer: Value = self.client.send(Request::new(Method::POST, path, &review)).await?;
        Ok(answer["status"]["userInfo"]["username"].as_str().unwrap_or_default().into())
    }

    /// In one namespace, or in all.
    pub async fn list_usage_records(&self, namespace: Option<&str>) -> Result<Vec<Arc<UsageRecord>>, Error> {
        let path = paths::collection(&USAGE_RECORD, namespace);
        let list: ObjectList<Wire<UsageRecord>> = self.client.send(Request::get(&path)).await?;
        Ok(list
            .items
            .into_iter()
            .filter_map(|record| UsageRecord::decode(record, &self.context))
            .map(Arc::new)
            .collect())
    }

    /// The pods that have the job's UID in this label.
    pub async fn list_pods(&self, job: &JobKey, label: &str) -> Result<Vec<Pod>, Error> {
        let path = format!(
            "{}?labelSelector={label}%3D{}",
            paths::collection(&paths::PODS, &*job.namespace),
            job.uid.as_str()
        );
        let list: ObjectList<Wire<Pod>> = self.client.send(Request::get(&path)).await?;
        Ok(list.items.into_iter().filter_map(|pod| Pod::decode(pod, &self.context)).collect())
    }
}
