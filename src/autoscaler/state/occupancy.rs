//! Counts which pods are on which node, for the rules that keep pods apart or together.
//!
//! A *tag* is something that pods have and a rule asks about, such as a host port or being selected by an anti-affinity
//! term. Counts are kept only for the nodes that have such a pod, so a cluster without such rules pays nothing.

use std::{collections::BTreeMap, rc::Rc};

use super::{
    IdVec, NodeId, Usage,
    ids::{TagId, add_to_count},
};

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Rule {
    /// No pod with the tag may be on its node.
    HostPort(TagId),
    AntiAffinity(TagId),
    /// All pods with the tag are on one node.
    OneNode(TagId),
    /// No other pod has the tag.
    OnePod(TagId),
    /// Its node has at most `max_skew` more pods with the tag than the emptiest of `nodes`.
    Spread {
        tag: TagId,
        max_skew: u32,
        nodes: Rc<[NodeId]>,
    },
}

impl Rule {
    /// The tag that must not be on its node.
    pub fn repels(&self) -> Option<TagId> {
        match self {
            Self::HostPort(tag) | Self::AntiAffinity(tag) => Some(*tag),
            Self::OneNode(_) | Self::OnePod(_) | Self::Spread { .. } => None,
        }
    }

    /// It holds only at the moment when a pod is given its node.
    pub fn is_spread(&self) -> bool {
        matches!(self, Self::Spread { .. })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::HostPort(_) => "host ports",
            Self::AntiAffinity(_) => "pod anti-affinity",
            Self::OneNode(_) => "ReadWriteOnce volume",
            Self::OnePod(_) => "ReadWriteOncePod volume",
            Self::Spread { .. } => "topology spread constraints",
        }
    }
}

/// The tags that a pod has, and the rules that it obeys.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Neighbourhood {
    pub tags: Vec<TagId>,
    pub rules: Vec<Rule>,
}

impl Neighbourhood {
    /// The rule by which no node holds two such pods.
    pub fn one_per_node(&self) -> Option<&Rule> {
        self.rules.iter().find(|rule| rule.repels().is_some_and(|tag| self.tags.contains(&tag)))
    }

    pub fn keeps_to_one_node(&self) -> bool {
        self.rules.iter().any(|rule| matches!(rule, Rule::OneNode(_)))
    }
}

#[derive(Default)]
pub struct Occupancy(BTreeMap<Usage, IdVec<TagId, BTreeMap<NodeId, u32>>>);

impl Occupancy {
    pub(super) fn count(&mut self, tags: &[TagId], node: NodeId, usage: Usage, change: i32) {
        for tag in tags {
            add_to_count(self.0.entry(usage).or_default().grown_to(*tag), node, change);
        }
    }

    fn nodes_with(&self, tag: TagId, usage: Usage) -> &BTreeMap<NodeId, u32> {
        static NONE: BTreeMap<NodeId, u32> = BTreeMap::new();
        self.0.get(&usage).and_then(|counts| counts.find(tag)).unwrap_or(&NONE)
    }

    pub fn on_node(&self, tag: TagId, node: NodeId, usage: Usage) -> u32 {
        self.nodes_with(tag, usage).get(&node).copied().unwrap_or(0)
    }

    /// How many more such pods their rules allow on `node`.
    pub fn pods_allowed(&self, pod: &Neighbourhood, node: NodeId, usage: Usage) -> u32 {
        pod.rules.iter().map(|rule| self.allowed_by(rule, pod, node, usage)).min().unwrap_or(u32::MAX)
    }

    /// Whether a pod that was given `node` earlier can still have it.
    pub fn still_allows(&self, pod: &Neighbourhood, node: NodeId, usage: Usage) -> bool {
        pod.rules.iter().all(|rule| rule.is_spread() || self.allowed_by(rule, pod, node, usage) > 0)
    }

    pub fn allowed_by(&self, rule: &Rule, pod: &Neighbourhood, node: NodeId, usage: Usage) -> u32 {
        let (tag, most) = match rule {
            Rule::HostPort(tag) | Rule::AntiAffinity(tag) => (tag, 1_u32.checked_sub(self.on_node(*tag, node, usage))),
            Rule::OnePod(tag) => (tag, self.nodes_with(*tag, usage).is_empty().then_some(1)),
            Rule::OneNode(tag) => {
                let mounted = self.nodes_with(*tag, usage);
                (tag, (mounted.is_empty() || mounted.contains_key(&node)).then_some(u32::MAX))
            }
            Rule::Spread { tag, max_skew, nodes } => {
                let has_empty_node = self.nodes_with(*tag, usage).len() < nodes.len();
                let counts = nodes.iter().map(|node| self.on_node(*tag, *node, usage));
                let least = if has_empty_node { 0 } else { counts.min().unwrap_or(0) };
                (tag, least.saturating_add(*max_skew).checked_sub(self.on_node(*tag, node, usage)))
            }
        };
        match most {
            None => 0,
            Some(0) if !rule.is_spread() => 0,
            Some(most) if pod.tags.contains(tag) => most,
            // Its own kind does not add to the count.
            Some(_) => u32::MAX,
        }
    }
}
