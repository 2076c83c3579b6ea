use serde::de::IgnoredAny;

use super::{Cached, Context, Decode, Object, namespace, time};
use crate::model::Inquiry;

impl Cached for Inquiry {}

impl Decode for Inquiry {
    /// The question may be large, and is read when its turn comes.
    type Wire = Object<IgnoredAny, Option<IgnoredAny>>;

    fn decode(Object { metadata, status, .. }: Self::Wire, _: &Context) -> Option<Self> {
        Some(Self {
            namespace: namespace(&metadata).into(),
            uid: metadata.uid.as_deref().filter(|_| metadata.deletion_timestamp.is_none())?.into(),
            created: time(metadata.creation_timestamp.as_ref()?),
            name: metadata.name?,
            is_answered: status.is_some(),
        })
    }
}
