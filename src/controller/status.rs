//! Stores a job's status, and tells of what changed in metrics, events, the log and notifications.

use std::time::Duration;

use super::{handles::Handles, notifier::Notifier};
use crate::{
    cluster::Error,
    lifecycle,
    model::{Job, Phase, Status, Time, printable},
};

/// A message whose numbers follow a busy cluster is rewritten no more often than this.
pub const REWORD_EVERY: Duration = Duration::from_secs(2);

/// Whether `status` differs from the stored one only in what may wait for [`REWORD_EVERY`].
pub fn is_rewording(stored: &Status, status: &Status) -> bool {
    let Status { message, conditions, regrow_after, usage, .. } = stored.clone();
    // Trainers start within moments of each other, and the last of them changes the phase.
    let trainers = if status.phase == Phase::Creating { stored.trainers } else { status.trainers };
    Status { message, conditions, regrow_after, usage, trainers, ..status.clone() } == *stored
}

/// `job` has the status that was stored before. Fails with a conflict unless it is still at `version`.
pub async fn store(
    handles: &Handles,
    notifier: Option<&Notifier>,
    job: &Job,
    version: u64,
    status: &Status,
    now: Time,
) -> Result<(), Error> {
    let Handles { cluster, events, extensions, .. } = handles;
    cluster.write_status(&job.key, version, status).await?;
    cluster.client.metrics.note_status(&job.status, status);
    if status.inherited && status.completion_time.is_some() {
        extensions.iter().for_each(|extension| extension.on_job_end(cluster, &job.key));
    }
    tracing::debug!(job = %job.key, phase = ?status.phase, reason = ?status.reason, "{}", status.message);
    if let Some(notifier) = notifier {
        lifecycle::notification(job, status, now).inspect(|notification| notifier.send(&job.key.uid, notification));
    }
    for event in lifecycle::events(job, status) {
        tracing::info!(job = %job.key, "{}: {}", event.reason, printable(&event.message));
        events.send(&job.key, event, now);
    }
    Ok(())
}
