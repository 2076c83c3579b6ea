//! A job of any kind. Its spec and status arrive as plain JSON, so that one bad object cannot fail a whole list.

use serde_json::Value;

use super::{Cached, Context, Decode, Object, Shallow, namespace, time};
use crate::{
    api::Reading,
    model::{Job, JobKey, Status},
};

impl Cached for Job {
    fn group(&self) -> Option<&str> {
        Some(&self.key.name)
    }
}

impl Decode for Job {
    type Wire = Object<Shallow, Shallow>;

    fn decode(
        Object { api_version, kind, metadata, spec: Shallow(spec), status, other_keys }: Self::Wire,
        context: &Context,
    ) -> Option<Self> {
        let api = context.api(&api_version, &kind)?;
        let (mut data, status) = (other_keys, status.0);
        data.extend((!spec.is_null()).then(|| ("spec".into(), spec)));
        let data = Value::Object(data);
        let (name, uid) = (metadata.name.as_deref()?, metadata.uid.as_deref()?);
        let key =
            JobKey { namespace: namespace(&metadata).into(), name: name.into(), uid: uid.into(), kind: api.kind() };
        // Acting without the status could run finished work again, so such a job is left exactly as it is.
        let status = if status.is_null() { Ok(Status::default()) } else { api.read_status(&status) };
        let status = status
            .inspect_err(|error| tracing::warn!(job = %key, %error, "leaving alone a job whose status cannot be read"))
            .ok()?;
        let Reading { spec, problem, warnings } = api.read_job(&key.namespace, name, &data);
        Some(Self {
            key,
            generation: metadata.generation.unwrap_or_default(),
            created: metadata.creation_timestamp.as_ref().map(time).unwrap_or_default(),
            deleting: metadata.deletion_timestamp.is_some(),
            spec: spec.into(),
            problem,
            warnings,
            status,
        })
    }
}
