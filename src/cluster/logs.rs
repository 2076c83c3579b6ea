//! Reads pods' logs, and the warnings about them.

use std::time::Duration;

use futures::AsyncBufRead;
use serde_json::Value;

use super::{
    Client, Error, Request,
    paths::{self, CLAIMS, EVENTS},
};
use crate::{
    http_client::root_cause,
    model::{Pod, Time, TimeExt, is_name, keep_start, printable},
};

/// A node that is down would otherwise hold a worker for the whole request timeout.
const LOG_DEADLINE: Duration = Duration::from_secs(3);

/// The end of a container's log, if its node still serves it.
pub async fn read_log(client: &Client, pod: &Pod, container: &str) -> Option<String> {
    get_log(client, pod, container, "tailLines=120&limitBytes=1048576").await.filter(|log| !log.is_empty())
}

/// The last `lines` with the time of each. What is beyond `bytes` is cut off the end.
pub async fn read_timed_log(client: &Client, pod: &Pod, container: &str, lines: u32, bytes: usize) -> Option<String> {
    get_log(client, pod, container, &format!("timestamps=true&tailLines={lines}&limitBytes={bytes}")).await
}

async fn get_log(client: &Client, pod: &Pod, container: &str, query: &str) -> Option<String> {
    let path = format!("{}/log?container={container}&{query}", paths::pod(pod));
    let bytes = client.send_for_bytes(Request { deadline: LOG_DEADLINE, ..Request::get(&path) }).await.ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
        .filter(|log| !log.starts_with("unable to retrieve container logs"))
}

/// The latest warning about a pod that has not started. Only events tell of a volume that cannot be made or mounted.
pub async fn latest_warning(client: &Client, pod: &Pod) -> Option<String> {
    if pod.node.is_some() {
        // A supervised pod is not ready while it waits for its attempt.
        let others = "reason!%3DFailedScheduling,reason!%3DUnhealthy";
        return latest_event(client, pod, &format!("involvedObject.uid%3D{},{others}", pod.uid.as_str())).await;
    }
    for name in pod.requirements.colocation.claims.iter().map(|claim| &claim.name).filter(|name| is_name(name)) {
        let claim: Value = client.find(&paths::object(&CLAIMS, &pod.namespace, name)).await.ok()??;
        let selector = format!("involvedObject.uid%3D{}", claim["metadata"]["uid"].as_str()?);
        if claim["status"]["phase"] == "Pending"
            && let Some(why) = latest_event(client, pod, &selector).await
        {
            return Some(format!("claim {name} has no volume: {why}"));
        }
    }
    None
}

async fn latest_event(client: &Client, pod: &Pod, selector: &str) -> Option<String> {
    let path = format!("{}?fieldSelector=type%3DWarning,{selector}", paths::collection(&EVENTS, &*pod.namespace));
    let list: Value = client.send(Request::get(&path)).await.ok()?;
    let latest = list["items"].as_array()?.iter().max_by_key(|event| event["lastTimestamp"].as_str())?;
    Some(printable(keep_start(latest["message"].as_str()?, 500)))
}

/// Each line starts with its time.
pub async fn open_log(
    client: &Client,
    pod: &Pod,
    container: &str,
    part: LogPart,
) -> Result<impl AsyncBufRead + use<>, Error> {
    let mut path = format!("{}/log?timestamps=true&container={container}&follow={}", paths::pod(pod), part.follow);
    path.extend(part.since.map(|time| format!("&sinceTime={}", time.stamp())));
    path.extend(part.last_lines.map(|lines| format!("&tailLines={lines}")));
    let request = http::Request::get(path).body(Vec::new()).map_err(|error| Error::no_answer(root_cause(&error)))?;
    client.kube.request_stream(request).await.map_err(Error::from_kube)
}

#[derive(Clone, Copy)]
pub struct LogPart {
    pub follow: bool,
    pub since: Option<Time>,
    pub last_lines: Option<u32>,
}
