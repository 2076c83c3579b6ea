//! API objects to model values. Only the fields that Bellows uses are read at all.

mod colocation;
mod device;
mod inquiry;
mod job;
mod node;
mod node_health;
mod object;
mod pod;
mod quota;
mod requirements;
mod service;
mod shallow;
mod shared;
mod suspect_node;
mod team;
mod usage_record;

use std::{
    collections::BTreeMap,
    fmt::Debug,
    sync::{Arc, LazyLock},
};

use k8s_openapi::apimachinery::pkg::{api::resource::Quantity, apis::meta::v1 as meta};
use kube::core::{ApiResource, DynamicResourceScope, ObjectMeta, Resource};
pub use object::Object;
pub use pod::{Condition, ContainerStatus, brief};
pub use quota::capped_resource;
pub use requirements::{NodeSelector, PodSpec};
use serde::de::DeserializeOwned;
pub use service::Service;
pub use shallow::Shallow;
use shared::Shared;
pub use usage_record::record_key;

use super::store::{Cached, Key, Source, Store};
use crate::{
    api::JobApi,
    model::{JobKey, Kind, Pod, PodDetails, PodRequirements, Resources, Time, parse_quantity},
};

/// What the objects' meaning depends on.
#[derive(Clone, Default)]
pub struct Context {
    /// The one namespace whose jobs are ours, if only one is.
    pub scope: Option<String>,
    /// Every kind of job, served or not.
    pub apis: Vec<Arc<dyn JobApi>>,
    /// The first that recognises a pod in the daemon's scope gives it its details.
    pub pod_readers: Vec<PodReader>,
}

/// `is_member` says whether the pod belongs to one of our jobs.
pub type PodReader = fn(pod: &Wire<Pod>, is_member: bool) -> Option<Arc<dyn PodDetails>>;

/// Of namespaces, nodes, jobs and roles, and the text of device selectors.
static NAMES: LazyLock<Shared<str>> = LazyLock::new(Shared::default);
static REQUIREMENTS: LazyLock<Shared<PodRequirements>> = LazyLock::new(Shared::default);

/// An object as it comes over the wire.
pub type Wire<T> = <T as Decode>::Wire;

pub trait Decode: Cached + Sized {
    type Wire: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>
        + DeserializeOwned
        + Clone
        + Debug
        + Send
        + Sync;

    /// `None` for an object that is of no use to us.
    fn decode(wire: Self::Wire, context: &Context) -> Option<Self>;

    fn key(metadata: &ObjectMeta) -> Key {
        metadata.uid.as_deref().unwrap_or_default().into()
    }
}

pub fn absorb<T: Decode>(store: &Store<T>, wire: Wire<T>, context: &Context, source: Source) {
    let (key, version) = (T::key(wire.meta()), version(wire.meta()));
    if store.confirm(&key, version, source) {
        return;
    }
    match T::decode(wire, context) {
        Some(value) => store.put(key, version, value, source),
        None => store.remove(&key, None),
    }
}

pub fn version(metadata: &ObjectMeta) -> u64 {
    metadata.resource_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or(0)
}

/// The one place where the libraries' `jiff` times become ours.
pub fn time(time: &meta::Time) -> Time {
    Time::from_timestamp(time.0.as_second(), 0).unwrap_or_default()
}

type Quantities = BTreeMap<String, Quantity>;

fn resources(quantities: &Quantities) -> Resources {
    quantities.iter().filter_map(|(name, quantity)| Some((name, parse_quantity(name, &quantity.0)?))).collect()
}

pub fn controller(metadata: &ObjectMeta) -> Option<&meta::OwnerReference> {
    metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
}

impl Context {
    pub fn served(&self) -> impl Iterator<Item = &Arc<dyn JobApi>> {
        self.apis.iter().filter(|api| api.is_served())
    }

    pub fn kinds(&self) -> impl Iterator<Item = Kind> {
        self.served().map(|api| api.kind())
    }

    pub fn api(&self, api_version: &str, kind: &str) -> Option<&dyn JobApi> {
        self.apis.iter().find(|api| api.kind().is(api_version, kind)).map(Arc::as_ref)
    }

    /// The job that controls an object, of whichever kind and namespace.
    fn owner(&self, metadata: &ObjectMeta) -> Option<JobKey> {
        let owner = controller(metadata)?;
        Some(JobKey {
            namespace: NAMES.share(namespace(metadata)),
            name: NAMES.share(owner.name.as_str()),
            uid: owner.uid.as_str().into(),
            kind: self.api(&owner.api_version, &owner.kind)?.kind(),
        })
    }

    /// Whether this daemon answers for the object.
    fn covers(&self, metadata: &ObjectMeta) -> bool {
        let api = controller(metadata).and_then(|owner| self.api(&owner.api_version, &owner.kind));
        self.scope.as_ref().is_none_or(|scope| scope == namespace(metadata)) && api.is_none_or(JobApi::is_served)
    }
}

pub fn namespace(metadata: &ObjectMeta) -> &str {
    metadata.namespace.as_deref().unwrap_or_default()
}
