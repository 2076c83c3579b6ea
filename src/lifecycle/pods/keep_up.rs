//! The writes that bring a job's pods in line with its status.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{
    Reconciler,
    resize::unfinished,
    roster::{ClassifiedPods, exit, is_lost, is_running, membership},
    runtime,
};
use crate::model::{NodeName, Phase, Pod, Reason, Slot, Success, Time, TimeExt};

const WIND_DOWN: Duration = Duration::from_secs(10);

/// One write. They come in one list, in the order in which to carry them out: writes to pods, other deletions, placeholders, and
/// last what the job needs in order to run. Writes to different pods may be sent together, and so may new pods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Put our finalizer back.
    AddFinalizer(Arc<Pod>),
    /// Remove our finalizer.
    RemoveFinalizer(Arc<Pod>),
    /// Delete with the pod's whole grace period.
    Delete(Arc<Pod>),
    /// Delete without waiting for a kubelet that is not there.
    ForceDelete(Arc<Pod>),
    CreatePod(NewPod),
    /// Tell this one of the pod's storing containers to begin.
    GiveTurn(Arc<Pod>, usize),
    CreatePlaceholder(u32),
    CreateTransfer(Slot),
    CreateNetworkPolicy,
    CreateService,
    DeleteService,
    Do(ResourceOp),
    DeleteJob,
}

/// The parts of a list of actions, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ActionStage {
    WritePods,
    Delete,
    CreatePlaceholders,
    /// From here on, a refusal by the API server keeps the job from running, and shows in its status.
    Prepare,
    CreateNetwork,
    CreatePods,
}

impl Action {
    pub fn stage(&self) -> ActionStage {
        match self {
            Self::AddFinalizer(_)
            | Self::RemoveFinalizer(_)
            | Self::Delete(_)
            | Self::ForceDelete(_)
            | Self::GiveTurn(..) => ActionStage::WritePods,
            Self::DeleteService | Self::DeleteJob => ActionStage::Delete,
            Self::CreatePlaceholder(_) => ActionStage::CreatePlaceholders,
            Self::CreateTransfer(_) | Self::Do(_) => ActionStage::Prepare,
            Self::CreateNetworkPolicy | Self::CreateService => ActionStage::CreateNetwork,
            Self::CreatePod(_) => ActionStage::CreatePods,
        }
    }
}

/// A write to something that is not watched. Each may be repeated, and a later step is told that it was done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ResourceOp {
    CreateClaim,
    /// Have the claim go with the job.
    AdoptClaim,
    DeleteClaim,
    DeleteIsolation,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewPod {
    pub slot: Slot,
    /// Where the plan has it.
    pub node: Option<NodeName>,
    pub attempt: u32,
    /// The number of trainers in its attempt.
    pub size: u32,
}

/// Gets rid of a pod whose result is recorded or of no interest.
///
/// The finalizer goes first. That is how a later step knows that this deletion was no interruption.
pub fn clear_away(pod: &Arc<Pod>, lost_nodes: &BTreeSet<NodeName>, now: Time) -> Vec<Action> {
    release(pod).into_iter().chain(delete(pod, lost_nodes, now)).collect()
}

/// Leaves a pod to stay or go as others choose, and sees their deletion through.
pub(super) fn let_go(pod: &Arc<Pod>, lost_nodes: &BTreeSet<NodeName>, now: Time) -> Vec<Action> {
    release(pod).into_iter().chain(finish_deletion(pod, lost_nodes, now)).collect()
}

fn release(pod: &Arc<Pod>) -> Option<Action> {
    membership(pod).has_finalizer.then(|| Action::RemoveFinalizer(pod.clone()))
}

fn delete(pod: &Arc<Pod>, lost_nodes: &BTreeSet<NodeName>, now: Time) -> Option<Action> {
    match pod.deletion {
        Some(_) => finish_deletion(pod, lost_nodes, now),
        None if is_lost(pod, lost_nodes) => Some(Action::ForceDelete(pod.clone())),
        None => Some(Action::Delete(pod.clone())),
    }
}

/// A deletion's last step is the kubelet's or the API server's. Either may die before it, even after the pod has ended.
fn finish_deletion(pod: &Arc<Pod>, lost_nodes: &BTreeSet<NodeName>, now: Time) -> Option<Action> {
    let deletion = pod.deletion?;
    let lacks_kubelet = !deletion.complete && pod.node.as_ref().is_some_and(|node| lost_nodes.contains(node));
    (lacks_kubelet || (deletion.is_torn && pod.is_overdue(now))).then(|| Action::ForceDelete(pod.clone()))
}

impl Reconciler<'_> {
    pub(super) fn actions(&self) -> Vec<Action> {
        let mut actions = if self.has_ended() { self.tidy_up() } else { self.keep_up() };
        self.spare_results(&mut actions);
        let claim = self.claim_chore().into_iter().collect();
        let mut actions = [self.placeholder_actions(), self.transfer_actions(), claim, actions].concat();
        actions.sort_by_key(Action::stage);
        actions
    }

    fn keep_up(&self) -> Vec<Action> {
        let roster = self.roster();
        let mut actions = self.removals(&roster);
        let new_pods = self.new_pods(&roster);
        let spec = &self.seen.job.spec;
        let has_peers = spec.runtime.is_group() || !spec.roles.is_empty();
        let has_pods = !new_pods.is_empty() || (!roster.current.is_empty() && self.problem().is_none());
        // Before its pods, so that none of them is ever without.
        if spec.isolated && !new_pods.is_empty() {
            actions.push(Action::CreateNetworkPolicy);
        }
        if has_peers && has_pods && !self.seen.has_service {
            actions.push(Action::CreateService);
        }
        actions.extend(new_pods.into_iter().map(Action::CreatePod));
        actions
    }

    fn removals(&self, roster: &ClassifiedPods) -> Vec<Action> {
        let (lost, now) = (self.seen.lost_nodes, self.seen.now);
        if self.awaits_verdict() {
            // Their objects are evidence, and the one that crashed may turn out to be the one to keep.
            let alive = roster.outdated.iter().filter(|pod| !pod.ended);
            return alive.filter_map(|pod| delete(pod, lost, now)).collect();
        }
        // A troubled pod may go only once a restart is on record for it.
        let troubled: BTreeSet<_> =
            self.troubled(roster).filter(|_| self.status.restart.is_some()).map(|(_, pod)| &pod.uid).collect();
        let cannot_join = |pod: &Pod| {
            let is_on_standby = roster.standby.get(&membership(pod).slot).is_some_and(|other| other.uid == pod.uid);
            is_on_standby && (exit(pod).is_some() || self.why_stuck(pod, roster).is_some())
        };
        let must_go =
            |pod: &Pod| troubled.contains(&pod.uid) || self.is_victim(pod) || is_lost(pod, lost) || cannot_join(pod);
        let mut actions = Vec::new();
        let placed = roster.placed().map(|(_, pod)| (pod, must_go(pod)));
        for (pod, must_go) in placed.chain(roster.outdated.iter().map(|pod| (*pod, true))) {
            let is_done = self.status.completed.contains(&membership(pod).slot);
            if is_done && pod.ended {
                actions.extend(let_go(pod, lost, now));
            } else if must_go || is_done {
                // A finished pod that has not ended is kept up by a sidecar, and holds its room.
                actions.extend(clear_away(pod, lost, now));
            } else if !membership(pod).has_finalizer && pod.deletion.is_none() {
                // It was released in order to be deleted, and is wanted again.
                actions.push(Action::AddFinalizer(pod.clone()));
            }
        }
        actions
    }

    fn new_pods(&self, roster: &ClassifiedPods) -> Vec<NewPod> {
        let (job, status) = (self.seen.job, &self.status);
        let has_room = self.target().map_or(self.is_finishing() && self.problem().is_none(), |target| {
            target.clear && unfinished(job, &status.completed, &target.placement) == status.placement
        });
        let size = status.placement.trainers();
        let is_set_back =
            self.active_setback().is_some_and(|setback| setback.max_trainers.is_some_and(|most| most < size));
        if !has_room || is_set_back || status.restart.is_some() || status.revision != job.spec.revision {
            return Vec::new();
        }
        // Waiting for the old pod to go frees its name, and keeps two pods from doing one slot's work.
        let lingering = roster.outdated.iter().filter(|pod| !pod.is_overdue(self.seen.now));
        let blocked: BTreeSet<&Slot> = lingering.map(|pod| &membership(pod).slot).collect();
        let is_empty = |slot: &Slot| {
            !roster.current.contains_key(slot) && !roster.standby.contains_key(slot) && !status.completed.contains(slot)
        };
        let empty: Vec<_> = status.placement.iter().filter(|(slot, _)| is_empty(slot)).collect();
        let is_staging = self.is_staging();
        let outgrown = !is_staging
            && roster.current.iter().any(|(slot, pod)| job.spec.starts_afresh(slot) && membership(pod).size != size);
        // The target may be older than the setback.
        let is_avoided = |node: &str| {
            self.active_setback().is_some_and(|setback| setback.avoid_nodes.iter().any(|avoided| avoided == node))
        };
        if empty.iter().any(|(_, node)| is_avoided(node)) {
            return Vec::new();
        }
        if self.is_group() && (outgrown || empty.iter().any(|(slot, _)| blocked.contains(slot))) {
            return Vec::new();
        }
        let attempt = status.attempt.saturating_add(is_staging.into());
        let lacks_prerequisite = runtime::prerequisite(&job.spec)
            .is_some_and(|slot| !roster.current.get(&slot).is_some_and(|pod| is_running(pod)));
        let is_ready = |slot: &Slot| !(blocked.contains(slot) || (lacks_prerequisite && job.spec.is_ranked(slot)));
        let unblocked = empty.into_iter().filter(|(slot, _)| is_ready(slot));
        unblocked.map(|(slot, node)| NewPod { slot: slot.clone(), node: Some(node.clone()), attempt, size }).collect()
    }

    /// Whether the pod stays after the job has ended.
    pub(super) fn is_kept(&self, pod: &Pod) -> bool {
        let is_culprit = self.status.last_failure.as_ref().is_some_and(|failure| failure.pod_uid == pod.uid.as_str());
        pod.ended && (!self.seen.autoclean() || is_culprit || !self.may_clean_up())
    }

    fn may_clean_up(&self) -> bool {
        self.status.completion_time.is_some() && !self.has_failed_to_store()
    }

    /// Whatever still runs stops. What has ended stays for its logs, unless the job cleans up after itself.
    fn tidy_up(&self) -> Vec<Action> {
        let (spec, status) = (&self.seen.job.spec, &self.status);
        // Whoever decides the job may finish a moment before the rest, whose logs are lost if they are deleted.
        let is_winding_down = status.outcome.as_ref().map_or(status.phase, |outcome| outcome.phase) == Phase::Succeeded
            && spec.success != Success::AllTrainers
            && status.training_end().is_some_and(|ended| self.seen.now.since(ended) < WIND_DOWN);
        let mut actions = Vec::new();
        for pod in self.seen.pods {
            let may_finish = is_winding_down && membership(pod).slot.is_trainer() && is_running(pod);
            // It never trained, and the status has its reason.
            let has_nothing = status.reason == Reason::DownloadFailed && status.outcome.is_none();
            if may_finish || (self.is_kept(pod) && !has_nothing) {
                actions.extend(let_go(pod, self.seen.lost_nodes, self.seen.now));
            } else {
                actions.extend(clear_away(pod, self.seen.lost_nodes, self.seen.now));
            }
        }
        actions.extend(self.seen.has_service.then_some(Action::DeleteService));
        let is_still = self.seen.pods.iter().all(|pod| self.has_stopped(pod));
        if spec.isolated && is_still && !self.seen.ops_done.contains(&ResourceOp::DeleteIsolation) {
            actions.push(Action::Do(ResourceOp::DeleteIsolation));
        }
        let expiry = status
            .completion_time
            .zip(spec.time_to_live)
            .map(|(ended, ttl)| ended.plus(ttl))
            .filter(|_| self.may_clean_up());
        actions.extend(expiry.filter(|expiry| self.seen.now >= *expiry).map(|_| Action::DeleteJob));
        actions
    }
}
