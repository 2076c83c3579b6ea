//! An incremental or lifelong job during one reconciliation: the changes to its status, and the names of its nodes and pods.

use super::{
    EdgeSnapshot, brief,
    buckets::is_same_store,
    manifest::{secret, suffix},
};
use crate::{
    edge::{
        EdgeKind, EdgeObject,
        api::{Cycle, CycleStatus, DatasetSpec, Decision, Stage, State},
        output_dir,
    },
    lifecycle::Event,
};

pub struct CycleJob<'a> {
    pub seen: EdgeSnapshot<'a>,
    pub cycle: Cycle,
    pub status: CycleStatus,
    pub events: Vec<Event>,
}

impl CycleJob<'_> {
    pub fn enter(&mut self, stage: Stage, state: State) -> Option<()> {
        self.status.note = None;
        self.status.append(stage, state, self.seen.now);
        Some(())
    }

    pub fn fail(&mut self, stage: Stage, reason: &str, message: String) -> Option<()> {
        self.enter(stage, State::Failed);
        let last = self.status.conditions.last_mut()?;
        (last.reason, last.message) = (reason.into(), brief(&message));
        self.decide(false, format!("{stage:?} failed: {message}"));
        Some(())
    }

    pub fn decide(&mut self, promoted: bool, message: String) {
        let (round, message) = (self.status.round, brief(&message));
        let reason = if promoted { "Promoted" } else { "NotPromoted" }.into();
        let is_warning = self.status.state().is_some_and(|(_, state)| state == State::Failed);
        self.events.push(Event { is_warning, reason, message: format!("round {round}: {message}") });
        self.status.decision = Some(Decision { round, promoted, message });
    }

    pub fn set_note(&mut self, node: &str, note: &str) {
        self.status.note = Some(format!("on {node}, {}", brief(note)));
    }

    pub fn dataset_node(&self) -> Result<String, String> {
        self.seen.spec_of(EdgeKind::Dataset, &self.cycle.dataset).map(|dataset: DatasetSpec| dataset.node_name)
    }

    /// Why the job may begin no stage, if an older one has its `outputDir`. A stage that has begun is left to finish.
    pub fn output_conflict(&self) -> Option<String> {
        let ours = self.seen.credential(secret(&self.cycle.credential_name)?).ok()?;
        let (older, _) = self.seen.older_jobs.iter().find(|(_, theirs)| is_same_store(ours, theirs))?;
        Some(brief(&output_dir::why_waiting(self.seen.object, older)))
    }

    /// The node whose report ends `stage`'s Waiting.
    pub fn next_node(&self, stage: Stage) -> Result<String, String> {
        let evaluator =
            self.status.nodes.get(&Stage::Eval).filter(|_| stage == Stage::Deploy && self.cycle.incremental.is_some());
        evaluator.map_or_else(|| self.dataset_node(), |node| Ok(node.clone()))
    }

    /// An inference pod lasts until the next promotion, or under hot update for good.
    pub fn pod_round(&self, stage: Stage) -> u32 {
        match stage {
            Stage::Deploy if self.cycle.hot_update().is_some() => 0,
            Stage::Deploy => self.status.deployed_round,
            _ => self.status.round,
        }
    }

    pub fn pod_name(&self, stage: Stage) -> String {
        let object = self.seen.object;
        let variant =
            if stage == Stage::Deploy { self.cycle.hot_update().is_some().into() } else { self.status.attempt };
        format!("{}-{}-{}", object.key.name, names(stage).0, suffix(object, (self.pod_round(stage), variant)))
    }
}

/// Its type, and what its `WORKER_NAME` begins with.
pub fn names(stage: Stage) -> (&'static str, &'static str) {
    match stage {
        Stage::Train => ("train", "train-worker-"),
        Stage::Eval => ("eval", "eval-worker-"),
        Stage::Deploy => ("inference", "inferworker-"),
    }
}

pub fn worker_name(job: &EdgeObject, stage: Stage, round: u32) -> String {
    format!("{}{}", names(stage).1, suffix(job, ("worker", round)))
}
