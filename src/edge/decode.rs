//! Sedna's objects, and the pods of its jobs, as they come from the API server.

use std::sync::Arc;

use kube::core::ObjectMeta;

use super::object::{API_VERSION, EdgeKey, EdgeKind, EdgeObject, ROUND_LABEL, Worker, WorkerState};
use crate::{
    cluster::{
        Context,
        decode::{ContainerStatus, Decode, Object, Shallow, Wire, brief, controller, namespace, time},
        store::{Cached, Key},
    },
    model::{Blocker, Exit, Pod, PodDetails},
};

impl Cached for EdgeObject {
    fn group(&self) -> Option<&str> {
        self.output_bucket()
    }
}

impl Decode for EdgeObject {
    type Wire = Object<Shallow, Shallow>;

    fn decode(Object { kind, metadata, spec, status, .. }: Self::Wire, _: &Context) -> Option<Self> {
        let is_read = |name: &String| name.starts_with("bellows.dev/") || name.starts_with("sedna.io/");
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
            annotations: metadata.annotations.into_iter().flatten().filter(|(name, _)| is_read(name)).collect(),
            spec: spec.0,
            status: status.0,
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

pub fn worker(Object { metadata, spec, status, .. }: &Wire<Pod>, _: bool) -> Option<Arc<dyn PodDetails>> {
    let ((job, job_uid), labels) = (edge_owner(metadata)?, metadata.labels.as_ref()?);
    let containers = || status.all_containers();
    let exits = || containers().map(ContainerStatus::last_exit);
    let state = match status.phase.as_str() {
        "Running" => WorkerState::Running,
        "Succeeded" => {
            let created = metadata.creation_timestamp.as_ref().map(time);
            WorkerState::Succeeded(exits().filter_map(|exit| exit.finished).max().or(created).unwrap_or_default())
        }
        "Failed" if status.was_rejected() => WorkerState::Rejected,
        "Failed" => WorkerState::Failed,
        _ => WorkerState::Pending,
    };
    let crash = exits().find_map(|Exit { container, code, reason, message, .. }| {
        let (code, last_line) = (code.filter(|code| *code != 0)?, message.lines().last().unwrap_or_default());
        Some(brief(format!("{container} exited with code {code} ({reason}) {last_line}").trim_end()))
    });
    let blocked =
        containers().find_map(ContainerStatus::blocker).map(|(Blocker::Image(why) | Blocker::Setup(why))| why);
    Some(Arc::new(Worker {
        task: labels.get(&job.kind.label("worker-type")).cloned().unwrap_or_default(),
        container: spec.containers.first().map(|container| container.name.clone()).unwrap_or_default(),
        job,
        job_uid,
        round: labels.get(ROUND_LABEL).and_then(|round| round.parse().ok()).unwrap_or(0),
        state,
        is_ready: state == WorkerState::Running && !status.is_unready() && blocked.is_none(),
        restarts: containers().map(|container| container.restart_count).max().unwrap_or(0),
        problem: crash.or(blocked).or((!status.message.is_empty()).then(|| brief(&status.message))),
    }))
}
