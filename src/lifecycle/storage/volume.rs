//! Chooses a job's volume, once, and lets go of a claim that was made for it when that loses nothing.

use serde_json::{Value, json};

use super::{Action, Reconciler, ResourceOp, manifest::metadata, naming::own_name};
use crate::model::{Job, Keep, Origin, PoolClaim, Status, Storage, Volume, VolumeState, describe_amount, fingerprint};

/// The daemon's flags about volumes and transfers.
#[derive(Clone, Debug, Default)]
pub struct StorageSettings {
    /// In bytes. Zero leaves scratch to the jobs that name no size.
    pub default_size: i64,
    /// The sizes that claims are made in.
    pub steps: Vec<i64>,
    pub class_name: Option<String>,
    pub transfer_image: Option<String>,
    pub transfer_patience: std::time::Duration,
}

impl StorageSettings {
    /// Why no job with this storage can start.
    pub fn obstacle(&self, storage: &Storage) -> Option<&'static str> {
        let is_hindered = storage.has_transfers() && self.transfer_image.is_none();
        is_hindered.then_some("inputs and outputs need the daemon's --transfer-image; ask an administrator")
    }
}

/// Whether the next step will choose a volume, and so wants to know the pool.
pub fn lacks_volume(job: &Job) -> bool {
    let is_unfit = |storage: &Storage| {
        job.status.volume.as_ref().is_none_or(|volume| volume.origin == Origin::Scratch && storage.must_be_shared)
    };
    job.spec.storage.as_deref().is_some_and(is_unfit) && job.status.training_end().is_none()
}

/// Whether pods may be planned and made: the job needs no volume, or has one with its inputs on it.
pub fn is_provided(job: &Job, status: &Status) -> bool {
    let Some(storage) = &job.spec.storage else { return true };
    status.volume.as_ref().is_some_and(|volume| match volume.origin {
        Origin::Scratch => !storage.must_be_shared,
        _ => {
            volume.state >= VolumeState::Ready && (volume.inputs == storage.inputs_revision || !storage.has_transfers())
        }
    })
}

pub(super) fn choose(
    job: &Job,
    storage: &Storage,
    pool: &[PoolClaim],
    policy: &StorageSettings,
) -> Result<Volume, String> {
    let ready = Volume {
        zone: storage.zone.clone(),
        sub_path: job.key.name.to_string(),
        state: VolumeState::Ready,
        ..Volume::default()
    };
    if let Some(claim) = &storage.claim_name {
        let sub_path = storage.sub_path.clone().unwrap_or(ready.sub_path.clone());
        return Ok(Volume { origin: Origin::Named, claim_name: claim.clone(), sub_path, ..ready });
    }
    let is_usable = |claim: &&PoolClaim| claim.zone.is_none() || storage.zone.is_none() || claim.zone == storage.zone;
    // Jobs spread over the pool, and a daemon that dies before it has recorded its choice makes the same one again.
    let lot = |claim: &&PoolClaim| fingerprint(&format!("{}/{}/spread", claim.name, job.key.uid.as_str()));
    if let Some(PoolClaim { name, zone }) = pool.iter().filter(is_usable).min_by_key(lot).cloned() {
        let (zone, sub_path) = (zone.or(ready.zone.clone()), format!("{}-{}", job.key.name, job.key.uid.as_str()));
        return Ok(Volume { origin: Origin::Pool, claim_name: name, sub_path, zone, ..ready });
    }
    let wanted = storage.size.unwrap_or(policy.default_size);
    if wanted == 0 && !storage.must_be_shared && storage.class_name.is_none() {
        return Ok(Volume { sub_path: String::new(), ..ready });
    }
    match policy.steps.iter().filter(|step| **step >= wanted).min() {
        Some(step) => Ok(Volume {
            origin: Origin::Made,
            claim_name: own_name(&job.key),
            bytes: Some(*step),
            state: VolumeState::Wanted,
            ..ready
        }),
        None => {
            let [wanted, most] = [wanted, policy.steps.iter().copied().max().unwrap_or(0)]
                .map(|bytes| describe_amount("storage", bytes));
            Err(format!("spec.storage.size: it needs {wanted}, and the largest claim that is made here has {most}"))
        }
    }
}

pub fn claim_manifest(job: &Job, volume: &Volume, policy: &StorageSettings) -> Value {
    let storage = job.spec.storage.clone().unwrap_or_default();
    let mut metadata = metadata(job, &volume.claim_name, &Value::Null);
    if storage.keep != Keep::Never {
        metadata["ownerReferences"] = Value::Null;
    }
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": {
        "accessModes": [storage.access_mode],
        "storageClassName": storage.class_name.or(policy.class_name.clone()),
        "resources": {"requests": {"storage": in_binary_units(volume.bytes.unwrap_or(0))}},
    }})
}

fn in_binary_units(bytes: i64) -> String {
    let unit = [(40, "Ti"), (30, "Gi"), (20, "Mi")].into_iter().find(|(bits, _)| bytes % (1 << bits) == 0);
    unit.map_or_else(|| bytes.to_string(), |(bits, name)| format!("{}{name}", bytes >> bits))
}

/// What makes a claim go with its job.
pub fn adoption(job: &Job) -> Value {
    json!({"metadata": {"ownerReferences": metadata(job, "", &Value::Null)["ownerReferences"]}})
}

impl<'a> Reconciler<'a> {
    pub(super) fn storage(&self) -> Option<&'a Storage> {
        self.seen.job.spec.storage.as_deref()
    }

    pub(super) fn is_on_scratch(&self) -> bool {
        self.status.volume.as_ref().is_some_and(|volume| volume.origin == Origin::Scratch)
    }

    pub(super) fn record_chores(&mut self) {
        let (done, has_room) = (self.seen.ops_done, !self.status.placement.is_empty());
        let Some(volume) = &mut self.status.volume else { return };
        let reached = match () {
            () if has_room => VolumeState::Used,
            () if done.contains(&ResourceOp::CreateClaim) => VolumeState::Ready,
            () => VolumeState::Wanted,
        };
        volume.state = volume.state.max(reached);
        volume.released |= done.contains(&ResourceOp::DeleteClaim) || done.contains(&ResourceOp::AdoptClaim);
    }

    pub(super) fn claim_chore(&self) -> Option<Action> {
        let volume = self.status.volume.as_ref().filter(|volume| volume.origin == Origin::Made && !volume.released)?;
        if !self.has_ended() {
            return (volume.state == VolumeState::Wanted && !self.seen.job.spec.suspend)
                .then_some(Action::Do(ResourceOp::CreateClaim));
        }
        let storage =
            self.storage().filter(|storage| storage.keep != Keep::Always && self.status.completion_time.is_some())?;
        Some(Action::Do(match () {
            () if volume.state < VolumeState::Used => ResourceOp::DeleteClaim,
            () if volume.stored == Some(false) || !(volume.spent || storage.keep == Keep::Never) => return None,
            () if self.seen.autoclean() => ResourceOp::DeleteClaim,
            () => ResourceOp::AdoptClaim,
        }))
    }
}
