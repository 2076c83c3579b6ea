//! Runs a command in a pod's container.

use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Status};
use kube::api::{Api, AttachParams, AttachedProcess};

use super::{Client, Error};
use crate::model::printable;

pub async fn exec(
    client: &Client,
    (namespace, pod): (&str, &str),
    command: &[String],
    streams: &AttachParams,
) -> Result<AttachedProcess, Error> {
    let started = Api::<Pod>::namespaced(client.kube.clone(), namespace).exec(pod, command, streams).await;
    started.map_err(Error::from_kube)
}

/// The error is why the command did not run to its end.
pub fn exit_code(status: Option<Status>) -> Result<u8, String> {
    let status = status.ok_or("the connection to the pod was lost")?;
    let mut causes = status.details.iter().flat_map(|details| details.causes.iter().flatten());
    let code = causes.find(|cause| cause.reason.as_deref() == Some("ExitCode"));
    let code = code.and_then(|cause| cause.message.as_ref()?.parse().ok());
    let success = (status.status.as_deref() == Some("Success")).then_some(0);
    success.or(code).ok_or_else(|| printable(&status.message.unwrap_or_default()))
}
