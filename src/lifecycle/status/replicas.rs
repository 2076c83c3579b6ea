//! Counts a job's pods by role and state, for the kinds whose status reports that.

use std::collections::BTreeMap;

use crate::lifecycle::{ActiveJob, Observed, exit, is_running, membership, pods::is_kept};
use crate::model::{History, JobState, Phase, ReplicaState, ReplicaStatuses, RunState};

pub fn count(
    observed: &Observed,
    state: &JobState,
    history: &History,
    active: Option<&ActiveJob>,
) -> Option<ReplicaStatuses> {
    let spec = &observed.job.spec;
    // What the old operator said of its own pods stands.
    if !spec.reports_replica_statuses || history.inherited {
        return None;
    }
    let mut roles: BTreeMap<String, BTreeMap<ReplicaState, u32>> =
        spec.all_roles().map(|role| (role.name.to_string(), BTreeMap::new())).collect();
    let mut count = |role: &str, state| *roles.entry(role.into()).or_default().entry(state).or_default() += 1;
    history.completed.iter().for_each(|slot| count(&slot.role, ReplicaState::Succeeded));
    let placed =
        active.iter().flat_map(|job| job.state.placement.keys().map(|slot| (slot, job.pods.current.get(slot))));
    for (slot, pod) in placed.filter(|(slot, _)| !history.completed.contains(slot)) {
        let state = match pod {
            Some(pod) if is_running(pod) => ReplicaState::Running,
            Some(pod) if exit(pod).is_some() || matches!(membership(pod).state, RunState::Restarting(_)) => {
                ReplicaState::Failed
            }
            _ => ReplicaState::Starting,
        };
        count(&slot.role, state);
    }
    if let Some(failure) = history.last_failure.as_ref().filter(|_| state.phase() == Phase::Failed) {
        count(&failure.role, ReplicaState::Failed);
    }
    let released = active.is_none()
        && observed.autoclean()
        && observed.pods.iter().all(|pod| is_kept(observed, state, history, pod));
    Some(ReplicaStatuses { roles, released })
}
