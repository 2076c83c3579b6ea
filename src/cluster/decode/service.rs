use serde::de::IgnoredAny;

use super::{Cached, Context, Decode, Object};
use crate::model::{JobKey, Uid};

/// A Service that Bellows made.
#[derive(Debug, PartialEq, Eq)]
pub struct Service {
    pub name: String,
    pub uid: Uid,
    pub owner: JobKey,
    pub deleting: bool,
}

impl Cached for Service {
    fn group(&self) -> Option<&str> {
        Some(self.owner.uid.as_str())
    }
}

impl Decode for Service {
    type Wire = Object<IgnoredAny, IgnoredAny>;

    fn decode(Object { metadata, .. }: Self::Wire, context: &Context) -> Option<Self> {
        let (owner, deleting) =
            (context.owner(&metadata).filter(|_| context.covers(&metadata))?, metadata.deletion_timestamp.is_some());
        Some(Self { name: metadata.name?, uid: metadata.uid?.as_str().into(), owner, deleting })
    }
}
