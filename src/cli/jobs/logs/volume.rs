//! Prints the whole logs that supervisors have copied to a job's volume.
//!
//! Only a pod can read a volume. That is a trainer while one runs, and otherwise a pod that is made for the purpose.

use std::time::Duration;

use http::Method;
use kube::api::{AttachParams, AttachedProcess};
use serde_json::Value;
use tokio::{
    io::AsyncReadExt,
    time::{Instant, sleep},
};

use super::mark;
use crate::{
    cli::{
        Error,
        jobs::{
            any_job::{Choice, LoggedPod},
            screen::{plain, remark, show},
            session::{Session, advise},
        },
    },
    cluster::{
        Request,
        exec::{exec, exit_code},
        paths,
        unwatched::has_claim,
    },
    lifecycle::{log_file_name, log_folder, log_reader_manifest, slot_of_log_file},
    logs::{LONGEST_LINE, Lines},
    model::{Job, Slot},
};

const START_PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(300);

/// A running container that has the volume.
pub struct Reader {
    pod: Value,
    container: String,
    folder: String,
    is_own: bool,
}

impl Reader {
    /// `None` if the job has no volume that outlasts its pods.
    pub async fn open(session: &Session, job: &Job, pods: &[LoggedPod]) -> Result<Option<Self>, Error> {
        let Some(manifest) = log_reader_manifest(job) else { return Ok(None) };
        let client = &session.client.client;
        if let Some(running) = pods.iter().find(|each| !each.pod.ended && each.pod.deletion.is_none()) {
            let pod = client.send(Request::get(&paths::pod(&running.pod))).await.map_err(advise)?;
            return Ok(Self::within(job, pod, &running.container, false));
        }
        let claim = job.status.volume.as_ref().map_or("", |volume| &volume.claim_name);
        if !has_claim(client, &job.key.namespace, claim).await.map_err(advise)? {
            return Err(Error::Input(format!("its claim {claim} has been deleted")));
        }
        let all = paths::collection(&paths::PODS, &*job.key.namespace);
        let pod = client.send(Request::new(Method::POST, &all, &manifest)).await.map_err(advise)?;
        remark("Starting a pod to read the whole logs from the job's volume. With --tail, that is not needed.");
        let name = manifest["spec"]["containers"][0]["name"].as_str().unwrap_or_default();
        let Some(reader) = Self::within(job, pod, name, true) else { return Ok(None) };
        let (path, asked) = (reader.path(session), Instant::now());
        while asked.elapsed() < START_PATIENCE {
            match client.send::<Value>(Request::get(&path)).await.as_ref().map(|pod| pod["status"]["phase"].as_str()) {
                Ok(Some("Running")) => return Ok(Some(reader)),
                Ok(Some("Pending")) => sleep(POLL).await,
                _ => break,
            }
        }
        reader.close(session).await;
        Err(Error::Input("the pod that was to read it did not start".into()))
    }

    fn within(job: &Job, pod: Value, container: &str, is_own: bool) -> Option<Self> {
        let folder =
            log_folder(job, pod["spec"]["containers"].as_array()?.iter().find(|each| each["name"] == container)?)?;
        Some(Self { pod, container: container.into(), folder, is_own })
    }

    fn name(&self) -> &str {
        self.pod["metadata"]["name"].as_str().unwrap_or_default()
    }

    fn path(&self, session: &Session) -> String {
        paths::object(&paths::PODS, &session.namespace, self.name())
    }

    async fn run(&self, session: &Session, program: &str, path: String) -> Option<AttachedProcess> {
        let streams =
            AttachParams::default().container(&self.container).stderr(false).max_stdout_buf_size(LONGEST_LINE);
        exec(&session.client.client, (&session.namespace, self.name()), &[program.into(), path], &streams).await.ok()
    }

    /// Those that have a file.
    pub async fn slots(&self, session: &Session) -> Vec<Slot> {
        let (mut process, mut names) = (self.run(session, "ls", self.folder.clone()).await, String::new());
        if let Some(mut listing) = process.as_mut().and_then(AttachedProcess::stdout) {
            let _ = listing.read_to_string(&mut names).await;
        }
        names.lines().filter_map(slot_of_log_file).collect()
    }

    /// Returns false, having printed nothing, if the slot has no file that can be read.
    pub async fn print(&self, session: &Session, slot: &Slot, choice: &Choice) -> Result<bool, Error> {
        let file = format!("{}/{}", self.folder, log_file_name(slot));
        let Some(mut process) = self.run(session, "cat", file).await else { return Ok(false) };
        let Some((mut file, status)) = process.stdout().zip(process.take_status()) else { return Ok(false) };
        let mark = mark(choice, &format!("{}-{}", slot.role, slot.index));
        let (mut lines, mut chunk, mut has_printed) = (Lines::unstamped(), vec![0; LONGEST_LINE], false);
        loop {
            let length = file.read(&mut chunk).await?;
            show(&Vec::from_iter(
                lines.feed(&chunk[..length]).into_iter().map(|text| vec![mark.clone(), plain(text)]),
            ))?;
            has_printed |= length > 0;
            if length == 0 {
                break;
            }
        }
        match exit_code(status.await) {
            Ok(0) => Ok(has_printed),
            _ if !has_printed => Ok(false),
            _ => {
                Err(Error::Input(format!("pod {} stopped while the logs were read through it; try again", self.name())))
            }
        }
    }

    pub async fn close(self, session: &Session) {
        let uid = self.pod["metadata"]["uid"].as_str().unwrap_or_default();
        if self.is_own
            && let Err(why) = session.client.client.delete_uid(&self.path(session), uid).await
        {
            remark(format!("warning: pod {} is left until its job is deleted: {why}", self.name()));
        }
    }
}
