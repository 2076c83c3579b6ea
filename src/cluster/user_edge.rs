//! A user's requests about edge jobs. A kind that is not installed or not permitted has none.

use std::future::ready;

use futures::{Stream, StreamExt, stream};
use kube::{
    core::DynamicObject,
    runtime::watcher::{self, Event},
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    Context, Error,
    client::Request,
    decode::{Decode, Shallow},
    edge::{collection, path},
};
use crate::{
    edge::{API_VERSION, EdgeKey, EdgeKind, EdgeObject},
    model::Pod,
};

/// An edge job, and the object that it was read from.
pub type ListedEdge = (EdgeObject, Value);

pub enum EdgeEvent {
    Changed(Box<ListedEdge>),
    /// With its UID.
    Deleted(String),
    /// The watch is tried again.
    Interrupted(String),
}

fn listed(object: Value) -> Option<ListedEdge> {
    Some((EdgeObject::decode(Deserialize::deserialize(&object).ok()?, &Context::default())?, object))
}

impl super::UserClient {
    async fn read_if_permitted(&self, path: &str) -> Result<Option<Value>, Error> {
        match self.send(Request::get(path)).await {
            Err(error) if matches!(error.code(), Some(403 | 404)) => Ok(None),
            answer => answer.map(|Shallow(object)| Some(object)),
        }
    }

    /// `None` if the kind cannot be listed.
    pub async fn list_edge(&self, kind: EdgeKind, namespace: Option<&str>) -> Result<Option<Vec<ListedEdge>>, Error> {
        Ok(self.read_if_permitted(&collection(kind, namespace)).await?.map(|mut list| {
            list["items"].as_array_mut().into_iter().flatten().map(Value::take).filter_map(listed).collect()
        }))
    }

    pub async fn find_edge(&self, key: &EdgeKey) -> Result<Option<EdgeObject>, Error> {
        Ok(self.read_if_permitted(&path(key)).await?.and_then(listed).map(|(job, _)| job))
    }

    pub fn watch_edge(
        &self,
        kinds: &[EdgeKind],
        namespace: Option<&str>,
    ) -> impl Stream<Item = EdgeEvent> + Unpin + use<> {
        let translate = |event: Result<Event<DynamicObject>, String>| match event {
            Ok(Event::Init | Event::InitDone) => None,
            Ok(Event::InitApply(job) | Event::Apply(job)) => Some(EdgeEvent::Changed(listed(json!(job))?.into())),
            Ok(Event::Delete(job)) => job.metadata.uid.map(EdgeEvent::Deleted),
            Err(why) => Some(EdgeEvent::Interrupted(why)),
        };
        let all = watcher::Config::default();
        let watches = kinds.iter().map(|kind| self.events((API_VERSION, kind.name(), kind.plural()), namespace, &all));
        stream::select_all(watches).map(translate).filter_map(ready)
    }

    /// False if that cannot be told.
    pub async fn lacks_node(&self, name: &str) -> bool {
        matches!(self.find::<IgnoredAny>(&format!("/api/v1/nodes/{name}")).await, Ok(None))
    }

    pub async fn list_workers(&self, job: &EdgeObject) -> Result<Vec<Pod>, Error> {
        self.pods_labelled(&job.key.namespace, &job.key.kind.label("uid"), &job.uid).await
    }

    pub async fn remove_edge(&self, job: &EdgeObject) -> Result<(), Error> {
        self.remove_owner(&path(&job.key), &job.uid).await
    }
}
