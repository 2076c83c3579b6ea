//! A TrainJob and the ElasticJobs that run it, as the daemon keeps and writes them.

use kube::core::ObjectMeta;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    api::KIND,
    convert::{MAX_NODES, MIN_NODES, convert},
};
use crate::{
    api::{labels, owner_reference},
    cluster::{
        decode::{Context, Decode, Object, Shallow, controller, namespace},
        store::Cached,
    },
    kinds::{Settings, convert::Source},
    model::{JobKey, Kind, Phase, Status, fingerprint},
};

/// On a TrainJob's ElasticJobs, with its name.
pub const OWNER_LABEL: &str = "bellows.dev/train-job";
/// A fingerprint of what in the TrainJob they were made from.
pub const REVISION: &str = "bellows.dev/train-job-revision";
/// The runtime's spec as it was at first. An edit of a runtime then restarts none of the jobs that use it.
const RUNTIME: &str = "bellows.dev/training-runtime";

#[derive(Debug, PartialEq)]
pub struct TrainJob {
    pub key: JobKey,
    /// With its spec, and with what of its metadata its ElasticJobs get too.
    pub object: Value,
    pub status: Value,
    pub is_deleting: bool,
}

impl Cached for TrainJob {}

impl Decode for TrainJob {
    type Wire = Object<Shallow, Shallow>;

    fn decode(Object { metadata, spec, status, .. }: Self::Wire, _: &Context) -> Option<Self> {
        let (key, is_deleting) = (key(&metadata, KIND)?, metadata.deletion_timestamp.is_some());
        // Kueue still queues the TrainJob itself, and a GitOps tool must not take its ElasticJobs for its own.
        let is_own = |key: &String| {
            ["kueue.x-k8s.io/", "argocd.argoproj.io/", "app.kubernetes.io/instance"]
                .iter()
                .any(|start| key.starts_with(start))
        };
        let [labels, annotations] = [metadata.labels, metadata.annotations]
            .map(|all| Value::from_iter(all.into_iter().flatten().filter(|(key, _)| !is_own(key))));
        let metadata =
            json!({"name": key.name, "namespace": key.namespace, "labels": labels, "annotations": annotations});
        let object = json!({"apiVersion": KIND.api_version, "kind": KIND.kind, "metadata": metadata, "spec": spec.0});
        Some(Self { key, object, status: status.0, is_deleting })
    }
}

impl TrainJob {
    pub fn revision(&self) -> String {
        let annotations = &self.object["metadata"]["annotations"];
        let mut made_from = json!([self.object["spec"], annotations[MIN_NODES], annotations[MAX_NODES]]);
        made_from.sort_all_objects();
        fingerprint(&made_from.to_string())
    }

    /// As when MultiKueue runs it in another cluster.
    pub fn is_managed_elsewhere(&self) -> bool {
        self.object["spec"]["managedBy"].as_str().is_some_and(|manager| !manager.starts_with(KIND.group()))
    }

    /// Its claims and then its ElasticJobs, of which the one with its own name is the last.
    pub fn manifests(&self, runtime: &Value, warnings: &mut Vec<String>) -> Result<Vec<Value>, String> {
        let source = Source { object: &self.object, file: &[], all: &[], settings: &Settings::default() };
        let mut objects = convert(&source, runtime, warnings).map_err(|remark| remark.message)?;
        let mut owner = owner_reference(&self.key);
        (owner["controller"], owner["blockOwnerDeletion"]) = (true.into(), true.into());
        for object in &mut objects {
            let is_job = object["kind"] == Kind::ELASTIC_JOB.kind;
            // It goes with the TrainJob. If it went before its end was copied, it would be made again.
            object["spec"].as_object_mut().map(|spec| spec.remove("ttlSecondsAfterFinished"));
            let metadata = &mut object["metadata"];
            if is_job || metadata["labels"][labels::COMPANION].is_string() {
                metadata["ownerReferences"] = json!([owner]);
            }
            if is_job {
                metadata["labels"][OWNER_LABEL] = json!(self.key.name);
                metadata["annotations"][REVISION] = self.revision().into();
                metadata["annotations"][RUNTIME] = runtime.to_string().into();
            }
        }
        Ok(objects)
    }
}

/// One of a TrainJob's ElasticJobs.
#[derive(Debug, Default, PartialEq)]
pub struct Child {
    pub key: JobKey,
    pub owner: JobKey,
    pub revision: String,
    /// As JSON.
    pub runtime: String,
    pub phase: Phase,
    pub reason: String,
    pub message: String,
    /// A job that has failed without ending comes back once it is valid.
    pub has_ended: bool,
    /// Set if its trainers do not form a group.
    pub group_warning: Option<String>,
}

impl Cached for Child {
    fn group(&self) -> Option<&str> {
        Some(self.owner.uid.as_str())
    }
}

impl Decode for Child {
    type Wire = Object<IgnoredAny, Shallow>;

    fn decode(Object { metadata, status, .. }: Self::Wire, _: &Context) -> Option<Self> {
        let annotation =
            |name: &str| metadata.annotations.as_ref().and_then(|all| all.get(name)).cloned().unwrap_or_default();
        let reason = status.0["reason"].as_str().unwrap_or("Created").into();
        let status = Status::deserialize(status.0).unwrap_or_default();
        Some(Self {
            key: key(&metadata, Kind::ELASTIC_JOB)?,
            owner: owner(&metadata)?,
            revision: annotation(REVISION),
            runtime: annotation(RUNTIME),
            phase: status.phase,
            reason,
            has_ended: status.completion_time.is_some(),
            group_warning: status.group_warning().map(Into::into),
            message: status.message,
        })
    }
}

fn key(metadata: &ObjectMeta, kind: Kind) -> Option<JobKey> {
    let (name, uid) = (metadata.name.as_deref()?.into(), metadata.uid.as_deref()?.into());
    Some(JobKey { namespace: namespace(metadata).into(), name, uid, kind })
}

/// The TrainJob that controls an object.
pub fn owner(metadata: &ObjectMeta) -> Option<JobKey> {
    let owner = controller(metadata).filter(|owner| KIND.is(&owner.api_version, &owner.kind))?;
    let (name, uid) = (owner.name.as_str().into(), owner.uid.as_str().into());
    Some(JobKey { namespace: namespace(metadata).into(), name, uid, kind: KIND })
}
