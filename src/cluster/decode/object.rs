//! Any object on the wire. What is not named here or in its spec and status is skipped without being kept, even briefly.

use std::{borrow::Cow, fmt, marker::PhantomData};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube::core::{ApiResource, DynamicResourceScope, ObjectMeta, Resource};
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::{Map, Value};

use super::Shallow;

#[derive(Clone, Debug)]
pub struct Object<Spec, Status> {
    pub api_version: String,
    pub kind: String,
    pub metadata: ObjectMeta,
    pub spec: Spec,
    pub status: Status,
    /// Only a kind without a schema can have any.
    pub other_keys: Map<String, Value>,
}

/// By hand, because a derived one would buffer the other keys, however deep they are.
impl<'de, Spec: Default + Deserialize<'de>, Status: Default + Deserialize<'de>> Deserialize<'de>
    for Object<Spec, Status>
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Keys(PhantomData))
    }
}

struct Keys<Spec, Status>(PhantomData<(Spec, Status)>);

impl<'de, Spec: Default + Deserialize<'de>, Status: Default + Deserialize<'de>> Visitor<'de> for Keys<Spec, Status> {
    type Value = Object<Spec, Status>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let (api_version, kind, metadata, spec, status, other_keys) = Default::default();
        let mut object = Object { api_version, kind, metadata, spec, status, other_keys };
        while let Some(key) = entries.next_key::<String>()? {
            match key.as_str() {
                "apiVersion" => object.api_version = entries.next_value()?,
                "kind" => object.kind = entries.next_value()?,
                "metadata" => object.metadata = entries.next_value::<Slim>()?.into(),
                "spec" => object.spec = entries.next_value()?,
                "status" => object.status = entries.next_value::<Option<_>>()?.unwrap_or_default(),
                _ => drop(object.other_keys.insert(key, entries.next_value::<Shallow>()?.0)),
            }
        }
        Ok(object)
    }
}

type StringMap = Option<std::collections::BTreeMap<String, String>>;

/// Above all it leaves out the managed fields, which take longer to read than all the rest of a pod.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Slim {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    deletion_grace_period_seconds: Option<i64>,
    labels: StringMap,
    annotations: StringMap,
    finalizers: Option<Vec<String>>,
    owner_references: Option<Vec<OwnerReference>>,
}

impl From<Slim> for ObjectMeta {
    fn from(slim: Slim) -> Self {
        Self {
            name: slim.name,
            namespace: slim.namespace,
            uid: slim.uid,
            resource_version: slim.resource_version,
            generation: slim.generation,
            creation_timestamp: slim.creation_timestamp,
            deletion_timestamp: slim.deletion_timestamp,
            deletion_grace_period_seconds: slim.deletion_grace_period_seconds,
            labels: slim.labels,
            annotations: slim.annotations,
            finalizers: slim.finalizers,
            owner_references: slim.owner_references,
            ..Self::default()
        }
    }
}

impl<Spec, Status> Resource for Object<Spec, Status> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
