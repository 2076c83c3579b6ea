//! Weighs the evidence against each node. One tenant's word binds only that tenant, and most nodes always stay in use.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use crate::model::{BadCondition, Node, NodeEvidence, NodeName, SuspectNode, Team, Time, is_device};

/// No job keeps off more than one node in this many on the cluster's word. A fault that wide is not in the nodes.
const CAP: usize = 5;

/// A Team, or a namespace that is in none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tenant {
    Team(Arc<str>),
    Namespace(Arc<str>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AvoidedBy {
    Everyone,
    Tenant(Tenant),
    /// Jobs would keep off it, but too many other nodes are suspect.
    NobodyOverCap,
    /// Its evidence has run out, and it is being tried again.
    NobodyOnRetry,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Suspect {
    pub avoided_by: AvoidedBy,
    pub since: Time,
    /// When fewer jobs will keep off it. Absent while a condition holds, and on retry.
    pub until: Option<Time>,
    pub condition: Option<BadCondition>,
    pub evidence: Vec<NodeEvidence>,
}

/// Every node with a bad condition or a record, at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Suspects {
    nodes: BTreeMap<NodeName, Suspect>,
    team_of: HashMap<Arc<str>, Arc<str>>,
}

impl Suspects {
    pub fn judge(nodes: &[Arc<Node>], records: &[Arc<SuspectNode>], teams: &[Arc<Team>], now: Time) -> Self {
        let mut suspects = Self { nodes: BTreeMap::new(), team_of: team_of(teams) };
        let records: HashMap<_, _> = records.iter().map(|record| (&record.node, &record.evidence[..])).collect();
        // A thousand nodes without devices must not make room for suspicion of every node with them.
        let (with, without): (Vec<_>, Vec<_>) =
            nodes.iter().partition(|node| node.allocatable.iter().any(|(name, _)| is_device(name)));
        for group in [with, without] {
            let weigh = |node: &&Arc<Node>| {
                let evidence = records.get(&node.name).copied().unwrap_or_default();
                Some((node.name.clone(), suspects.weigh(node.bad_condition.as_ref(), evidence, now)?))
            };
            let mut found: Vec<_> = group.iter().filter_map(weigh).collect();
            enforce_cap(&mut found, (group.len() / CAP).max(1).min(group.len().saturating_sub(1)));
            suspects.nodes.extend(found);
        }
        suspects
    }

    fn weigh(&self, condition: Option<&BadCondition>, evidence: &[NodeEvidence], now: Time) -> Option<Suspect> {
        let in_force = || evidence.iter().filter(|each| now < each.until);
        let (first, last) = (in_force().min_by_key(|each| each.since), in_force().max_by_key(|each| each.until));
        let (avoided_by, since, until) = match (condition, first.zip(last)) {
            (Some(condition), _) => (AvoidedBy::Everyone, condition.since, None),
            (None, Some((first, last))) => {
                let others = |one: &NodeEvidence| {
                    let tenant = self.tenant(&one.namespace);
                    in_force().filter(move |each| self.tenant(&each.namespace) != tenant)
                };
                // It binds everyone for as long as two tenants' evidence overlaps.
                match others(first).map(|each| each.since).min() {
                    Some(since) => (AvoidedBy::Everyone, since, others(last).map(|each| each.until).max()),
                    None => (AvoidedBy::Tenant(self.tenant(&last.namespace)), first.since, Some(last.until)),
                }
            }
            (None, None) => (AvoidedBy::NobodyOnRetry, evidence.iter().map(|each| each.until).max()?, None),
        };
        Some(Suspect { avoided_by, since, until, condition: condition.cloned(), evidence: evidence.to_vec() })
    }

    pub(super) fn tenant(&self, namespace: &Arc<str>) -> Tenant {
        self.team_of.get(namespace).cloned().map_or_else(|| Tenant::Namespace(namespace.clone()), Tenant::Team)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&NodeName, &Suspect)> {
        self.nodes.iter()
    }

    pub fn get(&self, node: &str) -> Option<&Suspect> {
        self.nodes.get(node)
    }

    pub(super) fn applies(&self, suspect: &Suspect, namespace: &Arc<str>) -> bool {
        match &suspect.avoided_by {
            AvoidedBy::Everyone => true,
            AvoidedBy::Tenant(tenant) => *tenant == self.tenant(namespace),
            AvoidedBy::NobodyOverCap | AvoidedBy::NobodyOnRetry => false,
        }
    }

    /// The nodes that the namespace's jobs keep off.
    pub fn avoided<'a>(&'a self, namespace: &'a Arc<str>) -> impl Iterator<Item = &'a NodeName> {
        self.iter().filter(|(_, suspect)| self.applies(suspect, namespace)).map(|(node, _)| node)
    }

    /// Since when the namespace's jobs keep off the node, if they do.
    pub fn avoided_since(&self, node: &str, namespace: &Arc<str>) -> Option<Time> {
        self.get(node).filter(|suspect| self.applies(suspect, namespace)).map(|suspect| suspect.since)
    }

    /// Whether the namespace has reason to distrust the node, even if it is using it. One other tenant's word is none.
    pub fn is_distrusted(&self, node: &str, namespace: &Arc<str>) -> bool {
        let Some(suspect) = self.get(node) else { return false };
        let mut tenants = suspect.evidence.iter().map(|each| self.tenant(&each.namespace));
        let first = tenants.next();
        suspect.condition.is_some()
            || first == Some(self.tenant(namespace))
            || tenants.any(|tenant| Some(tenant) != first)
    }

    /// Whether the node's record has this crash of the namespace's, or a later one.
    pub fn has_recorded(&self, node: &str, namespace: &str, crash: Time) -> bool {
        let mut evidence = self.get(node).into_iter().flat_map(|suspect| &suspect.evidence);
        evidence.any(|each| &*each.namespace == namespace && each.last_crash >= crash)
    }
}

/// A namespace that several teams name belongs to the first by name.
fn team_of(teams: &[Arc<Team>]) -> HashMap<Arc<str>, Arc<str>> {
    let mut teams: Vec<_> = teams.iter().collect();
    teams.sort_by(|a, b| b.name.cmp(&a.name));
    let members = |team: &Arc<Team>| {
        let name: Arc<str> = team.name.as_str().into();
        team.namespaces.clone().into_iter().map(move |namespace| (namespace, name.clone()))
    };
    teams.into_iter().flat_map(members).collect()
}

/// Conditions count first, then what binds everyone. Each tenant has what is left of the cap to itself.
fn enforce_cap(suspects: &mut [(NodeName, Suspect)], cap: usize) {
    suspects.sort_by_key(|(node, suspect)| {
        (suspect.condition.is_none(), suspect.avoided_by != AvoidedBy::Everyone, suspect.since, node.clone())
    });
    let (mut by_everyone, mut by_tenant) = (0, HashMap::new());
    for (_, suspect) in suspects {
        let avoided = match &suspect.avoided_by {
            AvoidedBy::Everyone => &mut by_everyone,
            AvoidedBy::Tenant(tenant) => by_tenant.entry(tenant.clone()).or_insert(by_everyone),
            AvoidedBy::NobodyOverCap | AvoidedBy::NobodyOnRetry => continue,
        };
        *avoided += 1;
        if *avoided > cap {
            suspect.avoided_by = AvoidedBy::NobodyOverCap;
        }
    }
}
