//! Reads and extends the conditions of an incremental or lifelong job, for hub and agent alike.

use chrono::SubsecRound;

use super::{
    api::{CycleStatus, Stage, StageCondition, State},
    location::file_name,
    wire::{Data, Files, ModelInfo},
};
use crate::model::Time;

/// Some four rounds. Entries quote their round's number, so one makes way for each digit that it gains, and the object does not grow.
pub(super) fn most_conditions(round: u32) -> usize {
    64 - round.checked_ilog10().unwrap_or(0) as usize
}

impl CycleStatus {
    pub fn state(&self) -> Option<(Stage, State)> {
        self.conditions.last().map(|last| (last.stage, last.state))
    }

    /// When it came into that state.
    pub fn since(&self) -> Time {
        self.conditions.last().and_then(|last| last.last_transition_time).unwrap_or_default()
    }

    /// The entries from the latest round's start on.
    pub(super) fn this_round(&self) -> &[StageCondition] {
        let start = self.conditions.iter().rposition(|each| (each.stage, each.state) == (Stage::Train, State::Ready));
        &self.conditions[start.unwrap_or(self.conditions.len())..]
    }

    pub(super) fn has_round_failed(&self) -> bool {
        self.this_round().iter().any(|each| each.state == State::Failed)
    }

    /// The stage whose own pod should be at work.
    pub(super) fn working(&self) -> Option<Stage> {
        let (stage, state) = self.state()?;
        (stage != Stage::Deploy && matches!(state, State::Starting | State::Running)).then_some(stage)
    }

    pub(super) fn input(&self, stage: Stage) -> Option<Files> {
        data(self.this_round().iter().rfind(|each| (each.stage, each.state) == (stage, State::Ready))?).input
    }

    /// What a stage has made in the latest round.
    pub(super) fn output(&self, stage: Stage) -> Vec<ModelInfo> {
        newest_output(self.this_round(), stage).map(|(_, models)| models).unwrap_or_default()
    }

    /// What the latest training made, in whichever round.
    pub(super) fn trained(&self) -> Vec<ModelInfo> {
        newest_output(&self.conditions, Stage::Train).map(|(_, models)| models).unwrap_or_default()
    }

    /// The latest round by its folders' names. Sedna's local controller begins again at 1 when it is restarted.
    pub(super) fn folder_round(&self) -> u32 {
        self.input(Stage::Train).and_then(|input| file_name(&input.output_dir).parse().ok()).unwrap_or(0)
    }

    /// The oldest entries make way, except the newest training and evaluation with output.
    pub(super) fn append(&mut self, stage: Stage, state: State, now: Time) -> &mut StageCondition {
        while self.conditions.len() >= most_conditions(self.round) {
            let kept =
                [Stage::Train, Stage::Eval].map(|stage| newest_output(&self.conditions, stage).map(|(at, _)| at));
            self.conditions.remove((0..).find(|at| !kept.contains(&Some(*at))).unwrap_or(0));
        }
        let time = Some(now.trunc_subsecs(0));
        let times = StageCondition { last_heartbeat_time: time, last_transition_time: time, ..Default::default() };
        self.conditions.push_mut(StageCondition { stage, state, status: "True".into(), ..times })
    }
}

fn data(condition: &StageCondition) -> Data {
    serde_json::from_str(&condition.data).unwrap_or_default()
}

fn newest_output(conditions: &[StageCondition], stage: Stage) -> Option<(usize, Vec<ModelInfo>)> {
    let done =
        conditions.iter().enumerate().rev().filter(|(_, each)| (each.stage, each.state) == (stage, State::Completed));
    done.filter_map(|(at, each)| Some((at, data(each).output?.models().to_vec())))
        .find(|(_, models)| !models.is_empty())
}
