//! Works out each pod's tags and rules, for [`super::Occupancy`].

use std::{collections::HashMap, rc::Rc};

use super::{
    IdVec, NodeId,
    ids::{Id, TagId},
    occupancy::{Neighbourhood, Rule},
};
use crate::model::{Access, Constraints, HOSTNAME, HostPort, Labels, Node, Pod, PodRequirements, PodSelector};

/// The most selectors from one namespace that any pod is compared with. The scheduler still enforces the rest.
const MOST_SELECTORS: usize = 64;

/// What the rules can see of a pod.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub namespace: &'a str,
    pub labels: &'a Labels,
    pub requirements: &'a PodRequirements,
}

impl<'a> From<&'a Pod> for Subject<'a> {
    fn from(pod: &'a Pod) -> Self {
        Self { namespace: &pod.namespace, labels: &pod.labels, requirements: &pod.requirements }
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Tag<'a> {
    /// It listens at this port and protocol on some address.
    Port(u16, &'a str),
    /// It does so on this address, or on all.
    Address(u16, &'a str, Option<&'a str>),
    /// It has this anti-affinity term, written in this namespace.
    Repels(&'a str, &'a PodSelector),
    SelectedBy(&'a str, &'a PodSelector),
    Mounts(&'a str, &'a str),
}

#[derive(Default)]
pub struct Tags<'a> {
    /// Only those that some rule asks about.
    ids: HashMap<Tag<'a>, TagId>,
    /// The selectors of the pods to be placed, and the anti-affinity terms of all pods.
    selectors: SelectorIndex<'a>,
    terms: SelectorIndex<'a>,
    spread_over: HashMap<(&'a Constraints, bool), Rc<[NodeId]>>,
}

impl<'a> Tags<'a> {
    pub fn new(to_place: impl Iterator<Item = Subject<'a>>, existing: impl Iterator<Item = Subject<'a>>) -> Self {
        let mut tags = Self::default();
        for pod @ Subject { namespace, requirements: PodRequirements { colocation, .. }, .. } in to_place {
            let spread = colocation.spread.iter().map(|spread| &spread.selector);
            for selector in colocation.anti_affinity.iter().chain(spread) {
                if let Some(id) = tags.add(Tag::SelectedBy(namespace, selector)) {
                    tags.selectors.add(namespace, selector, id);
                }
            }
            let limited = colocation.claims.iter().filter(|claim| claim.access != Access::Many);
            let mounts = limited.map(|claim| Tag::Mounts(namespace, &claim.name));
            for tag in colocation.host_ports.iter().flat_map(clashing).chain(mounts) {
                tags.add(tag);
            }
            tags.add_terms(pod);
        }
        existing.for_each(|pod| tags.add_terms(pod));
        tags
    }

    /// Returns its id if it is new.
    fn add(&mut self, tag: Tag<'a>) -> Option<TagId> {
        let next = TagId::new(self.ids.len());
        Some(*self.ids.entry(tag).or_insert(next)).filter(|id| *id == next)
    }

    fn add_terms(&mut self, pod: Subject<'a>) {
        for term in &pod.requirements.colocation.anti_affinity {
            if let Some(id) = self.add(Tag::Repels(pod.namespace, term)) {
                self.terms.add(pod.namespace, term, id);
            }
        }
    }

    pub fn of(&self, pod: Subject<'a>) -> Vec<TagId> {
        if self.ids.is_empty() {
            return Vec::new();
        }
        let (namespace, colocation) = (pod.namespace, &pod.requirements.colocation);
        let ports = colocation.host_ports.iter().flat_map(|HostPort { port, protocol, address }| {
            [Tag::Port(*port, protocol), Tag::Address(*port, protocol, address.as_deref())]
        });
        let terms = colocation.anti_affinity.iter().map(|term| Tag::Repels(namespace, term));
        let mounts = colocation.claims.iter().map(|claim| Tag::Mounts(namespace, &claim.name));
        let own = ports.chain(terms).chain(mounts).filter_map(|tag| self.ids.get(&tag).copied());
        let mut tags: Vec<_> = own.chain(self.selectors.selecting(pod)).collect();
        tags.sort();
        tags.dedup();
        tags
    }

    /// `pod` must be one of those to be placed. `nodes_spanned` is how many nodes its like are on, or must be on.
    pub fn neighbourhood(
        &mut self,
        pod: Subject<'a>,
        nodes: &IdVec<NodeId, &Node>,
        nodes_spanned: u32,
    ) -> Neighbourhood {
        let (namespace, PodRequirements { colocation, constraints, .. }) = (pod.namespace, pod.requirements);
        let id = |tag| self.ids.get(&tag).copied();
        let mut rules: Vec<_> =
            colocation.host_ports.iter().flat_map(clashing).filter_map(id).map(Rule::HostPort).collect();
        // Anti-affinity works both ways.
        let repelled = colocation.anti_affinity.iter().filter_map(|term| id(Tag::SelectedBy(namespace, term)));
        rules.extend(repelled.chain(self.terms.selecting(pod)).map(Rule::AntiAffinity));
        for claim in &colocation.claims {
            let tag = id(Tag::Mounts(namespace, &claim.name));
            rules.extend(match claim.access {
                Access::Many => None,
                Access::OneNodeIfPossible if nodes_spanned > 1 => None,
                Access::OneNodeIfPossible | Access::OneNode => tag.map(Rule::OneNode),
                Access::OnePod => tag.map(Rule::OnePod),
            });
        }
        for spread in &colocation.spread {
            let is_compared = |node: &Node| {
                node.labels.contains_key(HOSTNAME)
                    && constraints.selects(node)
                    && (!spread.honours_taints || constraints.repelling_taint(node).is_none())
            };
            let compared = || nodes.ids().filter(|node| is_compared(nodes[*node])).collect();
            let nodes = self.spread_over.entry((constraints, spread.honours_taints)).or_insert_with(compared).clone();
            let tag = id(Tag::SelectedBy(namespace, &spread.selector));
            rules.extend(tag.map(|tag| Rule::Spread { tag, max_skew: spread.max_skew, nodes }));
        }
        Neighbourhood { tags: self.of(pod), rules }
    }
}

/// The tags of the pods that keep this port from being opened.
fn clashing(HostPort { port, protocol, address }: &HostPort) -> Vec<Tag<'_>> {
    match address.as_deref() {
        None => vec![Tag::Port(*port, protocol)],
        own => vec![Tag::Address(*port, protocol, own), Tag::Address(*port, protocol, None)],
    }
}

type Label<'a> = (&'a str, &'a str);
type ByLabel<'a> = HashMap<Option<Label<'a>>, Vec<(TagId, &'a PodSelector)>>;

/// Selectors by a namespace and a label that they require, if any, so that a pod is compared with few of them.
#[derive(Default)]
struct SelectorIndex<'a> {
    by_namespace: HashMap<Option<&'a str>, ByLabel<'a>>,
    /// How many each namespace has added for one label of its own pods, or for any other pods.
    added: HashMap<(&'a str, Option<Label<'a>>), usize>,
}

impl<'a> SelectorIndex<'a> {
    fn add(&mut self, own_namespace: &'a str, selector: &'a PodSelector, id: TagId) {
        let namespaces = match &selector.namespaces[..] {
            _ if selector.in_all_namespaces => vec![None],
            [] => vec![Some(own_namespace)],
            listed => listed.iter().map(|name| Some(name.as_str())).collect(),
        };
        let required = selector.rules.iter().find(|rule| rule.operator == "In" && rule.values.len() == 1);
        let label = required.map(|rule| (&*rule.key, &*rule.values[0]));
        let is_local = namespaces == [Some(own_namespace)];
        let added = self.added.entry((own_namespace, label.filter(|_| is_local))).or_default();
        *added += 1;
        for namespace in namespaces.into_iter().filter(|_| *added <= MOST_SELECTORS) {
            self.by_namespace.entry(namespace).or_default().entry(label).or_default().push((id, selector));
        }
    }

    fn selecting(&self, Subject { namespace, labels, .. }: Subject<'a>) -> impl Iterator<Item = TagId> {
        let indexes = [None, Some(namespace)].into_iter().filter_map(|namespace| self.by_namespace.get(&namespace));
        let keys = || labels.iter().map(Some).chain([None]);
        let candidates = indexes.flat_map(move |index| keys().filter_map(|label| index.get(&label))).flatten();
        candidates.filter(|(_, selector)| selector.selects(labels)).map(|(id, _)| *id)
    }
}
