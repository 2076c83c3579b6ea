//! Puts suspect nodes into words. A tenant is never told another's namespace, team or job.

use std::sync::Arc;

use super::verdict::{AvoidedBy, Suspect, Suspects, Tenant};
use crate::model::{NodeEvidence, NodeName, SuspectSummary, TimeExt};

#[derive(Clone, Copy)]
pub enum Reader<'a> {
    Administrator,
    Namespace(&'a Arc<str>),
    /// Whoever may read a node's events.
    Anyone,
}

pub fn summaries(suspects: &Suspects, reader: Reader) -> Vec<SuspectSummary> {
    suspects.iter().map(|(node, suspect)| summary(suspects, node, suspect, reader)).collect()
}

fn summary(suspects: &Suspects, node: &str, suspect: &Suspect, reader: Reader) -> SuspectSummary {
    let applies = matches!(reader, Reader::Namespace(namespace) if suspects.applies(suspect, namespace));
    let avoided_by = match &suspect.avoided_by {
        AvoidedBy::Everyone => "all jobs".into(),
        AvoidedBy::Tenant(tenant) if applies || matches!(reader, Reader::Administrator) => match tenant {
            Tenant::Team(team) => format!("team {team}"),
            Tenant::Namespace(namespace) => format!("namespace {namespace}"),
        },
        AvoidedBy::Tenant(_) => "one tenant".into(),
        AvoidedBy::NobodyOverCap => "nobody, as too many nodes are suspect".into(),
        AvoidedBy::NobodyOnRetry => "nobody, as it is being tried again".into(),
    };
    let job = |NodeEvidence { namespace, job, .. }: &NodeEvidence| match reader {
        Reader::Administrator => format!("job {namespace}/{job}"),
        Reader::Namespace(own) if own == namespace => format!("job {job}"),
        Reader::Namespace(_) => "a job in another namespace".into(),
        Reader::Anyone => "a job".into(),
    };
    let condition = suspect.condition.iter().map(|bad| format!("its condition {} is {}", bad.kind, bad.status));
    let evidence = condition.chain(suspect.evidence.iter().rev().map(|each| each.describe(&job(each)))).collect();
    SuspectSummary { node: node.into(), avoided_by, applies, until: suspect.until, evidence }
}

/// Each node that other jobs keep off than before, with whether any do now, and a sentence about it.
pub fn changes(before: &Suspects, after: &Suspects) -> Vec<(NodeName, bool, String)> {
    let is_news = |(node, suspect): &(&NodeName, &Suspect)| {
        before.get(node).is_none_or(|earlier| earlier.avoided_by != suspect.avoided_by)
    };
    let changed = after.iter().filter(is_news).map(|(node, suspect)| {
        let SuspectSummary { avoided_by, until, evidence, .. } = summary(after, node, suspect, Reader::Anyone);
        let until = until.filter(|_| suspect.avoided_by != AvoidedBy::NobodyOverCap);
        let until = until.map(|until| format!(" until {}", until.stamp())).unwrap_or_default();
        let message = format!("node {node} is avoided by {avoided_by}{until}: {}", evidence.join("; "));
        (node.clone(), suspect.avoided_by != AvoidedBy::NobodyOnRetry, message)
    });
    let cleared = before.iter().filter(|(node, _)| after.get(node).is_none());
    changed.chain(cleared.map(|(node, _)| (node.clone(), false, format!("node {node} is no longer suspect")))).collect()
}
