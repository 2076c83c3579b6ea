//! Chooses a job's volume, once, and lets go of a claim that was made for it when that loses nothing.

use serde_json::{Value, json};

use crate::lifecycle::{Observed, ResourceOp, StorageSettings, manifests::metadata, own_name};
use crate::model::{
    Active, History, Job, JobState, Keep, Origin, PoolClaim, Spec, Status, Storage, Volume, VolumeState,
    describe_amount, fingerprint,
};

/// Whether the next pass will choose a volume, and so wants to know the pool.
pub fn lacks_volume(job: &Job) -> bool {
    let is_unfit = |storage: &Storage| {
        job.status.volume.as_ref().is_none_or(|volume| volume.origin == Origin::Scratch && storage.must_be_shared)
    };
    job.spec.storage.as_deref().is_some_and(is_unfit) && job.status.training_end().is_none()
}

/// Whether pods may be planned and made: the job needs no volume, or has one with its inputs on it.
pub fn has_inputs(job: &Job, status: &Status) -> bool {
    is_ready(&job.spec, status.volume.as_deref())
}

pub fn is_ready(spec: &Spec, volume: Option<&Volume>) -> bool {
    let Some(storage) = &spec.storage else { return true };
    volume.is_some_and(|volume| match volume.origin {
        Origin::Scratch => !storage.must_be_shared,
        _ => {
            volume.state >= VolumeState::Ready && (volume.inputs == storage.inputs_revision || !storage.has_transfers())
        }
    })
}

pub fn choose(job: &Job, storage: &Storage, pool: &[PoolClaim], settings: &StorageSettings) -> Result<Volume, String> {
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
    let wanted = storage.size.unwrap_or(settings.default_size);
    if wanted == 0 && !storage.must_be_shared && storage.class_name.is_none() {
        return Ok(Volume { sub_path: String::new(), ..ready });
    }
    match settings.steps.iter().filter(|step| **step >= wanted).min() {
        Some(step) => Ok(Volume {
            origin: Origin::Made,
            claim_name: own_name(&job.key),
            bytes: Some(*step),
            state: VolumeState::Wanted,
            ..ready
        }),
        None => {
            let [wanted, most] = [wanted, settings.steps.iter().copied().max().unwrap_or(0)]
                .map(|bytes| describe_amount("storage", bytes));
            Err(format!("spec.storage.size: it needs {wanted}, and the largest claim that is made here has {most}"))
        }
    }
}

pub fn claim_manifest(job: &Job, volume: &Volume, settings: &StorageSettings) -> Value {
    let storage = job.spec.storage.clone().unwrap_or_default();
    let mut metadata = metadata(job, &volume.claim_name, &Value::Null);
    if storage.keep != Keep::Never {
        metadata["ownerReferences"] = Value::Null;
    }
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": {
        "accessModes": [storage.access_mode],
        "storageClassName": storage.class_name.or(settings.class_name.clone()),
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

/// The volume after the writes to its claim that have been done, and after trainers have had it.
pub fn record_ops(observed: &Observed, active: Option<&Active>, volume: Option<Box<Volume>>) -> Option<Box<Volume>> {
    let (mut volume, done) = (volume?, observed.ops_done);
    if active.is_some_and(|active| !active.placement.is_empty()) {
        volume.state = VolumeState::Used;
    } else if done.contains(&ResourceOp::CreateClaim) {
        volume.state = volume.state.max(VolumeState::Ready);
    }
    volume.released |= done.contains(&ResourceOp::DeleteClaim) || done.contains(&ResourceOp::AdoptClaim);
    Some(volume)
}

pub fn claim_op(observed: &Observed, state: &JobState, history: &History) -> Option<ResourceOp> {
    let volume = history.volume.as_ref().filter(|volume| volume.origin == Origin::Made && !volume.released)?;
    match state {
        JobState::Active(_) => (volume.state == VolumeState::Wanted).then_some(ResourceOp::CreateClaim),
        JobState::Suspended | JobState::Storing(_) => None,
        JobState::Finished(_) => match observed.storage()?.keep {
            Keep::Always => None,
            _ if volume.state < VolumeState::Used => Some(ResourceOp::DeleteClaim),
            keep if volume.stored == Some(false) || !(volume.spent || keep == Keep::Never) => None,
            _ if observed.autoclean() => Some(ResourceOp::DeleteClaim),
            _ => Some(ResourceOp::AdoptClaim),
        },
    }
}
