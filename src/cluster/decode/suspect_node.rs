use serde::{Deserialize, de::IgnoredAny};

use super::{Cached, Context, Decode, Object, Shallow};
use crate::{api::SuspectNodeStatus, model::SuspectNode};

impl Cached for SuspectNode {}

impl Decode for SuspectNode {
    type Wire = Object<IgnoredAny, Shallow>;

    /// One that cannot be read has no evidence, and so is deleted.
    fn decode(Object { metadata, status, .. }: Self::Wire, _: &Context) -> Option<Self> {
        let evidence = SuspectNodeStatus::deserialize(status.0).unwrap_or_default().evidence;
        Some(Self { node: metadata.name?.into(), uid: metadata.uid?.as_str().into(), evidence })
    }
}
