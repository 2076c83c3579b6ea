//! Presents a job to the autoscaler that was edited so that it can make no pods. The ones that it has can still be taken.

use std::{collections::BTreeMap, sync::Arc};

use super::{ActiveJob, exit, membership};
use crate::autoscaler::{Member, PodSet, Workload};
use crate::model::{Pod, Sizes, Slot};

/// What it needs is what its pods have. `None` if it has no trainer.
pub fn workload(job: &ActiveJob, common: Workload) -> Option<Workload> {
    let is_alive = |pod: &&Arc<Pod>| pod.deletion.is_none() && exit(pod).is_none() && !job.observed.is_lost(pod);
    let stays = |slot: &Slot| job.target.is_none_or(|target| target.placement.contains_key(slot));
    let alive = || job.pods.placed().map(|(_, pod)| pod).filter(is_alive);
    let member = |pod: &Arc<Pod>| {
        let (slot, node) = (membership(pod).slot.clone(), pod.node.clone()?);
        Some(Member { slot, node, pod: Some(pod.clone()), on_standby: false, survives_restarts: false })
    };
    let first = alive().find(|pod| membership(pod).slot.is_trainer())?;
    let members: Vec<_> = alive().filter_map(member).filter(|member| stays(&member.slot)).collect();

    let mut support = BTreeMap::new();
    for (Slot { role, index }, pod) in members.iter().filter_map(|member| Some((&member.slot, member.pod.as_ref()?))) {
        let (requirements, labels) = (pod.requirements.clone(), pod.labels.clone());
        let empty = PodSet { role: role.clone(), indexes: Vec::new(), requirements, labels };
        support.entry(role.clone()).or_insert(empty).indexes.push(*index);
    }
    let size = support.remove(&membership(first).slot.role).map_or(1, |trainers| trainers.indexes.len() as u32);
    let sizes = Some(job.spec.sizes.clone()).filter(|sizes| sizes.allows(size));
    Some(Workload {
        sizes: sizes.unwrap_or_else(|| Sizes::range(job.spec.sizes.min().clamp(1, size), size)),
        trainer: first.requirements.clone(),
        labels: first.labels.clone(),
        support: support.into_values().collect(),
        members,
        backoff: None,
        is_invalid: true,
        ..common
    })
}
