use kube::core::ObjectMeta;

use super::{Cached, Context, Decode, Key, Object, Shallow, controller, namespace, time};
use crate::edge::{API_VERSION, EdgeKey, EdgeKind, EdgeObject};

impl Cached for EdgeObject {}

impl Decode for EdgeObject {
    type Wire = Object<Shallow, Shallow>;

    fn decode(Object { kind, metadata, spec, status, .. }: Self::Wire, _: &Context) -> Option<Self> {
        Some(Self {
            key: EdgeKey {
                kind: EdgeKind::named(&kind)?,
                namespace: namespace(&metadata).into(),
                name: metadata.name?,
            },
            uid: metadata.uid?,
            generation: metadata.generation.unwrap_or(0),
            created: metadata.creation_timestamp.as_ref().map(time).unwrap_or_default(),
            deleting: metadata.deletion_timestamp.is_some(),
            annotations: metadata.annotations.unwrap_or_default(),
            spec: spec.0,
            status: status.unwrap_or_default().0,
        })
    }

    /// They refer to each other by name, and so does the wire.
    fn key(metadata: &ObjectMeta) -> Key {
        format!("{}/{}", namespace(metadata), metadata.name.as_deref().unwrap_or_default()).into()
    }
}

/// The edge job that controls an object and whose label it has, with its UID.
pub fn edge_owner(metadata: &ObjectMeta) -> Option<(EdgeKey, String)> {
    let owner = controller(metadata).filter(|owner| owner.api_version == API_VERSION)?;
    let kind = EdgeKind::named(&owner.kind).filter(|kind| EdgeKind::JOBS.contains(kind))?;
    let key = EdgeKey { kind, namespace: namespace(metadata).into(), name: owner.name.clone() };
    (*metadata.labels.as_ref()?.get(&kind.label("uid"))? == owner.uid).then(|| (key, owner.uid.clone()))
}
