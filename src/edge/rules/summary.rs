//! An edge job in a line, for the commands and the dashboard.

use crate::edge::{
    EdgeKind, EdgeObject,
    api::{CycleStatus, Decision, FederatedStatus, State, read_status},
};

#[derive(Debug, Default)]
pub struct Summary {
    /// Such as `il/helmets`.
    pub name: String,
    pub round: u32,
    /// Such as `Train/Waiting`.
    pub state: String,
    /// Where its stage's pod is, or its trainers are.
    pub nodes: Vec<String>,
    pub message: String,
    /// What became of its latest candidate, and why.
    pub decision: Option<String>,
}

pub fn summary(job: &EdgeObject) -> Summary {
    let name = job.key.short();
    if job.status.is_null() {
        let message = "new, until a daemon with --edge takes it up".into();
        return Summary { name, state: "Pending".into(), message, ..Summary::default() };
    } else if job.key.kind == EdgeKind::Federated {
        let FederatedStatus { round, phase, nodes, message, .. } = read_status(job);
        let state = if phase.is_empty() { "Pending".into() } else { phase };
        return Summary { name, round, state, nodes: nodes.into_iter().collect(), message, decision: None };
    }
    let status: CycleStatus = read_status(job);
    let at_work = status.state().filter(|(_, state)| matches!(state, State::Starting | State::Running));
    let has_failed = status.has_round_failed();
    Summary {
        name,
        round: status.round,
        state: status.state().map_or("Pending".into(), |(stage, state)| format!("{stage:?}/{state:?}")),
        nodes: Vec::from_iter(at_work.and_then(|(stage, _)| status.nodes.get(&stage).cloned())),
        decision: status.decision.map(|Decision { round, promoted, message }| {
            format!("round {round} was {}: {message}", if promoted { "promoted" } else { "not promoted" })
        }),
        message: if has_failed { format!("round {} failed; {}", status.round, status.message) } else { status.message },
    }
}
