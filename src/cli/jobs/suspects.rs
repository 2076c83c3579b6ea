//! Suspect nodes, as `top` and `explain` show them.

use super::{
    screen::{Line, Tone, headings, plain, span, table},
    words::time_span,
};
use crate::model::{AvoidedNode, NodeHistory, SuspectSummary, Time, TimeExt, count};

const MOST_SHOWN: usize = 10;

pub fn suspect_table<'a>(suspects: impl IntoIterator<Item = &'a SuspectSummary>, now: Time) -> Vec<Line> {
    let mut suspects: Vec<_> = suspects.into_iter().collect();
    if suspects.is_empty() {
        return Vec::new();
    }
    suspects.sort_by_key(|suspect| !suspect.applies);
    let row = |SuspectSummary { node, avoided_by, until, evidence, .. }: &SuspectSummary| {
        let retry = until.map_or("-".into(), |until| time_span(until.since(now)));
        vec![span(node, Tone::Bad), plain(avoided_by), plain(retry), plain(evidence.join("; "))]
    };
    let header = headings(&["SUSPECT NODE", "AVOIDED BY", "RETRY IN", "EVIDENCE"]);
    let mut lines = table([header].into_iter().chain(suspects.iter().copied().take(MOST_SHOWN).map(row)).collect());
    let hidden = suspects.len().saturating_sub(MOST_SHOWN);
    lines.extend((hidden > 0).then(|| vec![span(format!("and {hidden} more"), Tone::Faint)]));
    lines
}

/// What a job has found out by its own crashes.
pub fn own_findings(history: &NodeHistory, is_training: bool, now: Time) -> Vec<Line> {
    let finding = |avoided: &AvoidedNode| {
        let crashed = format!("It crashed on {} {}", avoided.node, avoided.describe_crashes());
        match avoided.confirmed {
            true => Some(format!("{crashed}, and then ran well elsewhere.")),
            false if is_training && now < avoided.until => Some(format!(
                "{crashed}, and keeps off that node if it can. It gets those restarts back if it runs well elsewhere."
            )),
            false => None,
        }
    };
    let given_back = history.restarts_given_back;
    let refund = (given_back > 0).then(|| format!("It has been given back {}.", count(given_back, "restart")));
    history.avoided.iter().filter_map(finding).chain(refund).map(|text| vec![plain(text)]).collect()
}
