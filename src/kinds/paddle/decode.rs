//! Recognises what the Paddle operator made: a role's label, a name of `JOB-ROLE`, no owner, and its marks on the pods.

use std::sync::Arc;

use kube::core::ObjectMeta;
use serde::Deserialize;

use super::{
    leftover::{JobName, Leftover, OldWorkload, WorkloadState},
    pods::ROLE_LABELS,
};
use crate::{
    cluster::{
        Context,
        decode::{Condition, Decode, Object, Wire, controller, namespace},
        store::Cached,
    },
    model::{Pod, PodDetails, TRAINER},
};

const POD_GROUP: &str = "scheduling.k8s.io/group-name";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct WorkloadSpec {
    parallelism: Option<i32>,
    suspend: bool,
    template: Template,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Template {
    metadata: ObjectMeta,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct WorkloadStatus {
    conditions: Vec<Condition>,
}

/// The role and the job that an object's labels name.
fn part(metadata: &ObjectMeta) -> Option<(&'static str, &str)> {
    let labels = metadata.labels.as_ref()?;
    ROLE_LABELS.iter().find_map(|(role, label)| Some((*role, labels.get(*label)?.as_str())))
}

/// Paddle's job generators use the same labels and names with no TrainingJob, but only the operator always added these.
fn has_its_marks(pod: &ObjectMeta) -> bool {
    pod.labels.as_ref().is_some_and(|labels| labels.contains_key("priority"))
        && pod.annotations.as_ref().is_some_and(|notes| notes.contains_key(POD_GROUP))
}

pub fn leftover(Object { metadata: pod, status, .. }: &Wire<Pod>, is_member: bool) -> Option<Arc<dyn PodDetails>> {
    let (role, job) = part(pod).filter(|_| !is_member)?;
    let kind = if role == TRAINER { "Job" } else { "ReplicaSet" };
    let workload = controller(pod).filter(|owner| owner.kind == kind && owner.name == format!("{job}-{role}"));
    Some(Arc::new(Leftover {
        job: JobName::new(namespace(pod), job),
        is_trainer: role == TRAINER,
        workload: workload.filter(|_| has_its_marks(pod)).map(|owner| owner.uid.as_str().into()),
        has_succeeded: status.phase == "Succeeded",
    }))
}

impl Cached for OldWorkload {
    fn group(&self) -> Option<&str> {
        Some(self.job.as_str())
    }
}

impl Decode for OldWorkload {
    type Wire = Object<WorkloadSpec, WorkloadStatus>;

    fn decode(Object { metadata, spec, status, .. }: Self::Wire, _: &Context) -> Option<Self> {
        let (role, job) = part(&metadata)?;
        let has_owner = metadata.owner_references.iter().flatten().next().is_some();
        let name = metadata.name.clone().filter(|name| !has_owner && *name == format!("{job}-{role}"))?;
        let conditions = status.conditions;
        let is = |kind: &str| conditions.iter().any(|condition| condition.kind == kind && condition.status == "True");
        let is_idle = spec.suspend || spec.parallelism == Some(0) || metadata.deletion_timestamp.is_some();
        let state = match () {
            () if is("Complete") => WorkloadState::Complete,
            () if is("Failed") => WorkloadState::Failed,
            () if is_idle => WorkloadState::Idle,
            () => WorkloadState::Active,
        };
        let (job, uid) = (JobName::new(namespace(&metadata), job), metadata.uid.as_deref()?.into());
        Some(Self {
            job,
            name,
            uid,
            is_batch_job: role == TRAINER,
            has_its_marks: has_its_marks(&spec.template.metadata),
            state,
        })
    }
}
