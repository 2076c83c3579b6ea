//! A pod's rules about other pods. Those that compare nodes, by their host names, are the ones that Bellows can judge.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};

use crate::{
    api::labels,
    model::{HOSTNAME, HostPort, PodSelector, Requirement, Spread},
};

/// The most keys and values, or namespaces, in a selector that is judged.
const MOST_WORDS: usize = 64;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    host_port: u16,
    #[serde(rename = "hostIP")]
    host_ip: String,
    protocol: Option<String>,
}

impl Port {
    pub fn on_host(&self) -> Option<HostPort> {
        (self.host_port != 0).then(|| HostPort {
            port: self.host_port,
            protocol: self.protocol.clone().unwrap_or_else(|| "TCP".into()),
            address: Some(self.host_ip.clone()).filter(|address| !["", "0.0.0.0"].contains(&address.as_str())),
        })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LabelSelector {
    match_labels: BTreeMap<String, String>,
    match_expressions: Vec<Requirement>,
}

impl LabelSelector {
    /// `None` if it tells the pods of one role apart, which the planner does not, or is too large.
    fn rules(&self) -> Option<Vec<Requirement>> {
        let equal = |(key, value): (&String, &String)| Requirement {
            key: key.clone(),
            operator: "In".into(),
            values: vec![value.clone()],
        };
        let rules: Vec<_> = self.match_labels.iter().map(equal).chain(self.match_expressions.clone()).collect();
        let is_small = rules.iter().map(|rule| 1 + rule.values.len()).sum::<usize>() <= MOST_WORDS;
        (is_small && rules.iter().all(|rule| rule.key != labels::INDEX)).then_some(rules)
    }
}

/// The API server has merged its `matchLabelKeys` into its selector.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AffinityTerm {
    topology_key: String,
    label_selector: Option<LabelSelector>,
    namespaces: Vec<String>,
    namespace_selector: Option<LabelSelector>,
}

impl AffinityTerm {
    /// `None` if only the scheduler can judge it.
    pub fn read(&self) -> Option<PodSelector> {
        let selects_all = |of: &LabelSelector| of.match_labels.is_empty() && of.match_expressions.is_empty();
        let is_known = self.topology_key == HOSTNAME
            && self.namespaces.len() <= MOST_WORDS
            && self.namespace_selector.as_ref().is_none_or(selects_all);
        Some(PodSelector {
            rules: self.label_selector.as_ref().filter(|_| is_known)?.rules()?,
            namespaces: self.namespaces.clone(),
            in_all_namespaces: self.namespace_selector.is_some(),
        })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SpreadConstraint {
    topology_key: String,
    when_unsatisfiable: String,
    max_skew: u32,
    min_domains: u32,
    label_selector: Option<LabelSelector>,
    match_label_keys: Vec<IgnoredAny>,
    node_affinity_policy: String,
    node_taints_policy: String,
}

impl SpreadConstraint {
    pub fn is_hard(&self) -> bool {
        self.when_unsatisfiable == "DoNotSchedule"
    }

    /// `None` if only the scheduler can judge it.
    ///
    /// The scheduler compares a pinned pod's node with no other, so it is the plan that keeps the constraint.
    pub fn read(&self) -> Option<Spread> {
        let is_known = self.topology_key == HOSTNAME
            && self.min_domains <= 1
            && self.match_label_keys.is_empty()
            && self.node_affinity_policy != "Ignore";
        let rules = self.label_selector.as_ref().filter(|_| is_known)?.rules().filter(|rules| !rules.is_empty())?;
        Some(Spread {
            selector: PodSelector { rules, ..PodSelector::default() },
            max_skew: self.max_skew,
            honours_taints: self.node_taints_policy == "Honor",
        })
    }
}
