//! The order in which those who need capacity to run get it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{
    deferral::{self, Admitted, admit_or_defer},
    minimum::{admit, evict, usage_at_minimums},
    nomination::{self, Nominations, PendingPod},
    preemption::{guarantees_with_room, preempt_for},
    reservation::{self, QueueHead},
};
use crate::{
    autoscaler::{
        settings::Settings,
        state::{ClusterState, JobId, JobInfo, NodeId},
    },
    model::{Pod, ResizeCause, TimeExt},
};

/// What the queue carries from one plan to the next.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueMemory {
    nominations: Nominations,
    head: Option<QueueHead>,
}

pub struct PendingQueue<'a> {
    settings: &'a Settings,
    pods: Vec<PendingPod<'a>>,
    /// The oldest pending job, in the last plan and in this one.
    last_head: Option<QueueHead>,
    head: Option<QueueHead>,
}

impl<'a> PendingQueue<'a> {
    pub fn new(state: &mut ClusterState<'a>, pods: &'a [Arc<Pod>], settings: &'a Settings, last: &QueueMemory) -> Self {
        let pods = nomination::gather(state, pods, &last.nominations);
        Self { settings, pods, last_head: last.head.clone(), head: None }
    }

    /// Serves running jobs that fell below their minimum, other people's pods, the oldest pending job, and the rest.
    pub fn admit(&mut self, state: &mut ClusterState) {
        state.set_reservation(None);
        restore_minimums(state);
        nomination::nominate(state, &mut self.pods);
        let mut pending: Vec<JobId> = state.jobs().iter().filter(|job| is_pending(job)).map(|job| job.id).collect();
        if state.namespaces().has_teams() {
            let used = usage_at_minimums(state);
            pending.sort_by_cached_key(|job| guarantees_with_room(state, &used, state.job(*job)).is_empty());
        }
        self.admit_oldest(state, &pending);
        self.admit_in_order(state, &pending);
    }

    pub fn nominated_pods(&self) -> usize {
        self.pods.iter().filter(|pod| pod.node.is_some()).count()
    }

    /// Returns what the next plan must remember, and the nodes on which other people's pods wait for pods to leave.
    pub fn conclude(self, state: &mut ClusterState) -> (QueueMemory, HashSet<NodeId>) {
        let (nominations, awaited) = nomination::conclude(state, self.pods);
        (QueueMemory { nominations, head: self.head }, awaited)
    }

    /// Once the oldest job has let others pass for long enough, it starts first or has capacity reserved.
    fn admit_oldest(&mut self, state: &mut ClusterState, pending: &[JobId]) {
        let oldest = reservation::oldest(state, pending, self.head.as_ref().or(self.last_head.as_ref()));
        if let Some((job, head)) = &oldest {
            let due = head.since.plus(self.settings.reserve_after);
            if state.now >= due && !self.start(state, *job, false) {
                reservation::reserve(state, *job, due);
            }
        }
        self.head = oldest.map(|(_, head)| head);
    }

    fn admit_in_order(&self, state: &mut ClusterState, pending: &[JobId]) {
        // A long queue is mostly jobs that are alike, and what failed for one fails for the next.
        let (mut hopeless, mut deferred) = (HashMap::new(), HashSet::new());
        for &id in pending {
            let job = state.job(id);
            let (workload, class, min) = (job.workload, (job.trainers().class.id, job.avoided_id), job.sizes().min());
            let has_reserved = state.reservation().is_some_and(|reservation| reservation.job == id);
            if hopeless.get(&class).is_some_and(|failed| min >= *failed) || has_reserved || !is_pending(job) {
                continue;
            }
            let is_ordinary = workload.support.is_empty() && workload.backoff.is_none();
            if let Some(time) = deferral::latest_start(job, state.now).filter(|_| deferred.contains(&(class, min))) {
                state.set_deferred(id, Some(time));
            } else if self.start(state, id, true) {
                // The job that shrank for it restarts anyway now.
                deferred.clear();
            } else if is_ordinary && state.job(id).deferred_until.is_some() {
                deferred.insert((class, min));
            } else if is_ordinary {
                hopeless.insert(class, min);
            }
        }
    }

    fn start(&self, state: &mut ClusterState, job: JobId, heeds_reservation: bool) -> bool {
        let admitted = admit_or_defer(state, job, heeds_reservation);
        state.set_deferred(job, if let Admitted::By(time) = admitted { Some(time) } else { None });
        match admitted {
            Admitted::Now => true,
            Admitted::By(_) => false,
            Admitted::No => preempt_for(state, job, heeds_reservation, self.settings.min_runtime),
        }
    }
}

fn is_pending(job: &JobInfo) -> bool {
    !job.has_minimum() && job.cap() >= job.sizes().min() && !job.workload.is_invalid
}

/// A job that has only a part of its minimum gets the rest, or loses all.
fn restore_minimums(state: &mut ClusterState) {
    for id in state.jobs().ids() {
        let job = state.job(id);
        let has_members = job.lost_capacity || job.pod_sets.iter().any(|pods| pods.size > 0);
        let was_refused = job.lost_capacity || job.workload.backoff.is_some();
        if has_members && (job.cap() < job.sizes().min() || (!job.has_minimum() && admit(state, id, false).is_err())) {
            evict(state, id, if was_refused { ResizeCause::RoomLost } else { ResizeCause::SpecChanged }.into());
        }
    }
}
