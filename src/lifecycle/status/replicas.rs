//! Counts a job's pods by role and state, for the kinds whose status reports that.

use std::collections::BTreeMap;

use super::{
    Reconciler,
    roster::{exit, is_running, membership},
};
use crate::model::{Phase, ReplicaState, ReplicaStatuses, RunState, Slot};

impl Reconciler<'_> {
    pub(super) fn take_census(&mut self) {
        let (job, status) = (self.seen.job, &self.status);
        // What the old operator said of its own pods stands.
        if !job.spec.reports_replica_statuses || status.inherited {
            return;
        }
        let mut roles: BTreeMap<String, BTreeMap<ReplicaState, u32>> =
            job.spec.all_roles().map(|role| (role.name.to_string(), BTreeMap::new())).collect();
        let mut count = |role: &str, state| *roles.entry(role.into()).or_default().entry(state).or_default() += 1;
        status.completed.iter().for_each(|slot| count(&slot.role, ReplicaState::Succeeded));
        let roster = self.roster();
        for slot in status.placement.keys().filter(|slot: &&Slot| !status.completed.contains(slot)) {
            let state = match roster.current.get(slot) {
                Some(pod) if is_running(pod) => ReplicaState::Running,
                Some(pod) if exit(pod).is_some() || matches!(membership(pod).state, RunState::Restarting(_)) => {
                    ReplicaState::Failed
                }
                _ => ReplicaState::Starting,
            };
            count(&slot.role, state);
        }
        if let Some(failure) = status.last_failure.as_ref().filter(|_| status.phase == Phase::Failed) {
            count(&failure.role, ReplicaState::Failed);
        }
        let released = self.has_ended() && self.seen.autoclean() && self.seen.pods.iter().all(|pod| self.is_kept(pod));
        self.status.replica_statuses = Some(ReplicaStatuses { roles, released });
    }
}
