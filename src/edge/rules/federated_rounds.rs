//! Which of a federated job's rounds a trainer's report is about.
//!
//! Sedna's SDK counts rounds in each process, so a trainer that was restarted begins again at 1 while the job goes on.

use super::{PendingReport, brief};
use crate::{
    edge::api::{FederatedStatus, RoundReport},
    model::keep_start,
};

pub fn round_report(PendingReport { report, id, .. }: &PendingReport) -> RoundReport {
    let info = |key: &str| report.output.as_ref().map(|output| &output.owner_info[key]);
    let short = |text: Option<&str>| brief(keep_start(text.unwrap_or_default(), 40));
    RoundReport {
        worker: short(report.worker.as_deref()),
        current_round: info("currentRound").and_then(|round| round.as_u64()?.try_into().ok()).unwrap_or(0),
        update_time: short(info("updateTime").and_then(|time| time.as_str())),
        id: id.and_then(|id| id.try_into().ok()).unwrap_or(0),
    }
}

/// None for a round that the job is past.
///
/// The trainer that was first to report the latest round is followed through a restart. Another's lower count may only mean
/// that its node was away, and while it is behind, someone else is reporting the rounds.
pub fn job_round(status: &FederatedStatus, report: &RoundReport) -> Option<u32> {
    let counted = report.current_round;
    let is_same_trainer = |latest: &&RoundReport| !report.worker.is_empty() && latest.worker == report.worker;
    match status.round_report.as_ref().filter(is_same_trainer) {
        _ if counted == 0 => Some(status.round),
        None => (counted >= status.round).then_some(counted),
        // An agent sends again whatever was not acknowledged. It cannot be ahead of the job, unless a clock was set back.
        Some(latest) if (&report.update_time, report.id) < (&latest.update_time, latest.id) => {
            (counted > status.round).then_some(counted)
        }
        Some(latest) => Some(status.round.saturating_add(counted.checked_sub(latest.current_round).unwrap_or(1))),
    }
}
