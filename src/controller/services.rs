//! Makes a job's Services. Those of a converted job have names that somebody else may hold.

use serde_json::Value;

use super::{handles::Handles, loops::now};
use crate::{
    api::labels,
    cluster::{Creation, Error, paths},
    lifecycle::{self, Event},
    model::{Job, Slot},
};

/// Makes the job's Service, or that of the pod in a slot. Returns its name if the job goes on without one of its own.
pub async fn create(handles: &Handles, job: &Job, slot: Option<&Slot>) -> Result<Option<String>, Error> {
    let (cluster, key, manifest) = (&handles.cluster, &job.key, lifecycle::service_manifest(job, slot));
    let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
    let find = async |resource| cluster.client.find::<Value>(&paths::object(resource, &key.namespace, name)).await;
    let is_ours = |object: &Value| object["metadata"]["labels"][labels::JOB_UID] == key.uid.as_str();
    let why_not = match cluster.create_service(&key.namespace, &manifest).await {
        Ok(Creation::Done) => return Ok(None),
        Ok(Creation::NameTaken(_)) => {
            let Some(holder) = find(&paths::SERVICES).await?.filter(|holder| !is_ours(holder)) else { return Ok(None) };
            let is_active = |pod: &Value| {
                !is_ours(pod) && (pod["status"]["phase"] == "Running" || pod["status"]["phase"] == "Pending")
            };
            // Both jobs' pods would have the same labels, and so answer to each other's names.
            if slot.is_some() && find(&paths::PODS).await?.is_some_and(|pod| is_active(&pod)) {
                return Err(Error::Invalid(format!(
                    "the pod {name} of another job still runs; delete that job, or rename this one"
                )));
            } else if lifecycle::serves_job(&holder, job, slot) {
                return Ok(Some(name.into()));
            }
            format!(
                "the Service {name} exists, and is not headless or selects other pods; delete it, or rename the job"
            )
        }
        Err(error) if slot.is_some() && error.is_rejection() => error.to_string(),
        Err(error) => return Err(error),
    };
    if slot.is_none() {
        return Err(Error::Invalid(why_not));
    }
    // Bellows's own variables use the job's Service, so only a script that spells this name out will miss it.
    let message = format!("the host name {name} will not lead to its pod: {why_not}");
    handles.events.send(key, Event { is_warning: true, reason: "ServiceRefused".into(), message }, now());
    Ok(Some(name.into()))
}
