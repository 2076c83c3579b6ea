//! The reads and writes behind a job's volume.

use super::{Controller, now, updater::Updater};
use crate::{
    api,
    cluster::Error,
    lifecycle::{self, Event, ResourceOp},
    model::{Job, PoolClaim},
};

impl Controller {
    /// The pool's claims that the job's namespace has. The file is read each time, so it may be edited.
    pub(super) async fn pool_for(&self, job: &Job) -> Result<Vec<PoolClaim>, Error> {
        let Some(file) = self.config.volume_pool.as_ref().filter(|_| lifecycle::lacks_volume(job)) else {
            return Ok(Vec::new());
        };
        let listed = std::fs::read(file).map_err(|error| error.to_string()).and_then(|bytes| api::read_pool(&bytes));
        let listed = listed.unwrap_or_else(|why| {
            tracing::warn!(file = %file.display(), why, "the volume pool cannot be read");
            let message = "the daemon's volume pool cannot be read, so the job does without; its log says why".into();
            self.events.send(&job.key, Event { is_warning: true, reason: "PoolUnreadable".into(), message }, now());
            Vec::new()
        });
        let mut present = Vec::new();
        for claim in listed {
            if self.cluster.has_claim(&job.key.namespace, &claim.name).await? {
                present.push(claim);
            }
        }
        Ok(present)
    }

    /// `job` has the status that was stored before this pass. A chore that needs the new one waits for the next.
    pub(super) async fn do_chore(&self, job: &Job, chore: ResourceOp, updater: &Updater) -> Result<(), Error> {
        let (cluster, key) = (&self.cluster, &job.key);
        match (chore, job.status.volume.as_deref().filter(|volume| !volume.claim_name.is_empty())) {
            (ResourceOp::DeleteIsolation, _) => cluster.end_isolation(key, &lifecycle::own_name(key)).await?,
            (_, None) => return Ok(()),
            (ResourceOp::CreateClaim, Some(volume)) => {
                cluster.create_claim(key, &lifecycle::claim_manifest(job, volume, &self.config.policy.storage)).await?;
            }
            (ResourceOp::AdoptClaim, Some(volume)) => {
                cluster.patch_claim(key, &volume.claim_name, lifecycle::adoption(job)).await?
            }
            (ResourceOp::DeleteClaim, Some(volume)) => cluster.delete_claim(key, &volume.claim_name).await?,
        }
        updater.notes.lock().ops_done.insert(chore);
        self.signals.queue.add(key);
        Ok(())
    }
}
