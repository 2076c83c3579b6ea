//! Which nodes a pod may use, decided as the scheduler decides it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{AcceptedGpus, Node, Taint};

/// What a pod's claims mean for its choice of node. `devices` works it out for one snapshot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceConstraints {
    /// A node must have each of these among its `device_sets`.
    pub sets: Vec<usize>,
    /// Why the claims can be allocated on no node at all.
    pub problem: Option<String>,
    /// What in them only the scheduler can judge.
    pub unmodelled: Option<String>,
    /// A selector was not evaluated, so the devices that are counted for it may all be of no use.
    pub may_not_match: bool,
}

/// The rules of a pod that pick nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Constraints {
    pub selector: BTreeMap<String, String>,
    /// A node must match one term of every entry: the pod's own affinity, and each of its volumes'.
    pub affinities: Vec<Vec<Term>>,
    pub tolerations: Vec<Toleration>,
    pub gpus: AcceptedGpus,
    pub devices: DeviceConstraints,
    /// The pod has further rules that only the scheduler can judge, so it cannot be pinned.
    pub unmodelled: bool,
}

/// Why a node is of no use to a pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mismatch<'a> {
    Selector,
    GpuType,
    Devices,
    NotReady,
    Leaving,
    Taint(&'a str),
}

impl Constraints {
    pub fn mismatch<'a>(&self, node: &'a Node) -> Option<Mismatch<'a>> {
        if !self.selects(node) {
            return Some(Mismatch::Selector);
        }
        if !self.gpus.accepts(node.gpu.as_ref()) {
            return Some(Mismatch::GpuType);
        }
        let DeviceConstraints { sets, problem, .. } = &self.devices;
        if problem.is_some() || sets.iter().any(|set| node.device_sets.binary_search(set).is_err()) {
            return Some(Mismatch::Devices);
        }
        if node.down_since.is_some() {
            return Some(Mismatch::NotReady);
        }
        if node.is_leaving {
            return Some(Mismatch::Leaving);
        }
        self.repelling_taint(node).map(|taint| Mismatch::Taint(&taint.key))
    }

    pub fn selects(&self, node: &Node) -> bool {
        self.selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
            && self.affinities.iter().all(|terms| terms.iter().any(|term| term.matches(node)))
    }

    pub fn repelling_taint<'a>(&self, node: &'a Node) -> Option<&'a Taint> {
        let repels = |taint: &&Taint| !self.tolerations.iter().any(|toleration| toleration.tolerates(taint));
        node.taints.iter().filter(|taint| taint.effect != "PreferNoSchedule").find(repels)
    }

    /// Takes out the rule that pins a pod to its node.
    pub fn unpin(&mut self, node: &str) {
        let terms = self.affinities.iter_mut().flatten();
        terms.for_each(|term| term.match_fields.retain(|rule| rule.operator != "In" || rule.values != [node]));
        self.affinities.retain(|terms| terms[..] != [Term::default()]);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Term {
    pub match_expressions: Vec<Requirement>,
    pub match_fields: Vec<Requirement>,
}

impl Term {
    pub fn matches(&self, node: &Node) -> bool {
        let empty = self.match_expressions.is_empty() && self.match_fields.is_empty();
        !empty
            && self.match_expressions.iter().all(|rule| rule.accepts(node.labels.get(&rule.key).map(String::as_str)))
            && self.match_fields.iter().all(|rule| rule.key == "metadata.name" && rule.accepts(Some(&node.name)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default)]
pub struct Requirement {
    pub key: String,
    pub operator: String,
    pub values: Vec<String>,
}

impl Requirement {
    pub fn accepts(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let order = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator.as_str() {
            "In" => listed(),
            "NotIn" => !listed(),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => order().is_some_and(|order| order.is_gt()),
            "Lt" => order().is_some_and(|order| order.is_lt()),
            _ => false,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default)]
pub struct Toleration {
    pub key: String,
    pub operator: String,
    pub value: String,
    pub effect: String,
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && match self.operator.as_str() {
                "Exists" => true,
                "" | "Equal" => self.value == taint.value,
                _ => false,
            }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn node() -> Node {
        Node { name: "n1".into(), labels: [("cores".into(), "8".into())].into(), ..Node::default() }
    }

    #[test]
    fn affinity_terms_are_alternatives_and_their_rules_all_apply() {
        let rule = |operator: &str, value: &str| json!({"key": "cores", "operator": operator, "values": [value]});
        let named = |name: &str| json!([{"key": "metadata.name", "operator": "In", "values": [name]}]);
        let cases: [(Value, bool); 7] = [
            (json!([{"matchExpressions": [rule("In", "8")]}]), true),
            (json!([{"matchExpressions": [rule("Gt", "4"), rule("Lt", "8")]}]), false),
            (json!([{"matchExpressions": [rule("NotIn", "8")]}, {"matchFields": named("n1")}]), true),
            (json!([{"matchExpressions": [rule("Exists", "")], "matchFields": named("n2")}]), false),
            (json!([{"matchExpressions": [{"key": "zone", "operator": "NotIn", "values": ["a"]}]}]), true),
            (json!([{"matchExpressions": [rule("DoesNotExist", "")]}]), false),
            (json!([{}]), false),
        ];
        for (terms, usable) in cases {
            let pod = Constraints { affinities: vec![from_value(terms.clone()).unwrap()], ..Constraints::default() };
            assert_eq!(pod.mismatch(&node()).is_none(), usable, "{terms}");
        }
    }

    #[test]
    fn a_taint_repels_unless_it_is_tolerated_or_a_mere_preference() {
        for (effect, toleration, usable) in [
            ("NoSchedule", json!({"key": "gpu", "operator": "Exists"}), true),
            ("NoExecute", json!({"operator": "Exists"}), true),
            ("NoSchedule", json!({"key": "gpu", "value": "yes"}), true),
            ("NoSchedule", json!({"key": "gpu", "value": "no"}), false),
            ("NoExecute", json!({"key": "gpu", "value": "yes", "effect": "NoSchedule"}), false),
            ("PreferNoSchedule", json!({"key": "other"}), true),
        ] {
            let taints = vec![Taint { key: "gpu".into(), value: "yes".into(), effect: effect.into() }];
            let pod = Constraints { tolerations: vec![from_value(toleration.clone()).unwrap()], ..Default::default() };
            assert_eq!(pod.mismatch(&Node { taints, ..node() }).is_none(), usable, "{effect} {toleration}");
        }
    }
}
