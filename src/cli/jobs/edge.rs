//! Edge jobs in `jobs` and `explain`. Their statuses have it all, so the daemon is not asked.

use chrono::Utc;

use super::{
    explain::section,
    screen::{Line, Tone, headings, plain, span, table},
    words::time_span,
};
use crate::{
    edge::{
        EdgeKind, EdgeObject,
        api::{CycleStatus, FederatedStatus, read_status},
        rules::{Summary, summary},
    },
    model::{Time, TimeExt},
};

const HISTORY: usize = 12;

fn few(nodes: &[String]) -> String {
    match nodes {
        [] => "-".into(),
        [first, rest @ ..] if rest.len() > 2 => format!("{first} and {} more", rest.len()),
        _ => nodes.join(","),
    }
}

pub fn heading_row(shows_namespace: bool) -> Line {
    headings(&["NAMESPACE", "EDGE JOB", "ROUND", "STAGE", "NODE", "AGE", "MESSAGE"][usize::from(!shows_namespace)..])
}

pub fn row(job: &EdgeObject, shows_namespace: bool, now: Time) -> Line {
    let (Summary { name, round, state, nodes, message, .. }, age) = (summary(job), time_span(now.since(job.created)));
    let cells = [job.key.namespace.clone(), name, round.to_string(), state, few(&nodes), age, message];
    cells.into_iter().skip((!shows_namespace).into()).map(plain).collect()
}

pub fn describe(job: &EdgeObject) -> Vec<Line> {
    let Summary { name, round, state, nodes, message, decision } = summary(job);
    let ago = |time: Option<Time>| {
        span(time.map(|time| format!("{} ago", time_span(Utc::now().since(time)))).unwrap_or_default(), Tone::Faint)
    };
    let mut lines =
        vec![vec![span(name, Tone::Strong), plain(format!(" is at {state}"))], vec![plain(format!("  {message}"))]];
    let (places, history): (String, Vec<Line>) = if job.key.kind == EdgeKind::Federated {
        let entries = read_status::<FederatedStatus>(job).conditions.into_iter();
        (
            nodes.join(", "),
            entries.map(|each| vec![ago(each.last_heartbeat_time), plain(each.kind), plain(each.message)]).collect(),
        )
    } else {
        let CycleStatus { nodes, conditions, .. } = read_status(job);
        let places: Vec<_> = nodes.iter().map(|(stage, node)| format!("{stage:?} on {node}")).collect();
        let entries = conditions.into_iter().map(|each| {
            let why = if each.data.is_empty() { each.message } else { String::new() };
            vec![ago(each.last_transition_time), plain(format!("{:?}/{:?}", each.stage, each.state)), plain(why)]
        });
        (places.join(", "), entries.collect())
    };
    let facts = [("Round", round.to_string()), ("Nodes", places), ("Latest candidate", decision.unwrap_or_default())];
    let facts = facts
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| vec![span(name, Tone::Faint), plain(value)]);
    section(&mut lines, "Now", table(facts.collect()));
    section(&mut lines, "History", table(history[history.len().saturating_sub(HISTORY)..].to_vec()));
    lines
}
