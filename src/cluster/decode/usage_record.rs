use kube::core::ObjectMeta;
use serde::{Deserialize, de::IgnoredAny};

use super::{Cached, Context, Decode, Key, NAMES, Object, Shallow, namespace};
use crate::{
    api::{RecordedJob, UsageRecordStatus},
    model::{JobKey, UsageRecord},
};

impl Cached for UsageRecord {}

pub fn record_key(namespace: &str, name: &str) -> Key {
    format!("{namespace}/{name}").into()
}

impl Decode for UsageRecord {
    type Wire = Object<IgnoredAny, Shallow>;

    fn decode(Object { metadata, status, .. }: Self::Wire, context: &Context) -> Option<Self> {
        let UsageRecordStatus { job, usage, last_added } = UsageRecordStatus::deserialize(status.0).ok()?;
        let (namespace, name) = (NAMES.share(namespace(&metadata)), metadata.name?);
        let job = match job {
            Some(RecordedJob { api_version, kind, name: job }) => Some(JobKey {
                namespace: namespace.clone(),
                name: job.into(),
                uid: name.as_str().into(),
                kind: context.api(&api_version, &kind)?.kind(),
            }),
            None => None,
        };
        Some(Self { namespace, name, job, usage, last_added })
    }

    fn key(metadata: &ObjectMeta) -> Key {
        record_key(namespace(metadata), metadata.name.as_deref().unwrap_or_default())
    }
}
