//! What decides which pods may share a node, apart from their requests.

use std::sync::Arc;

use super::Requirement;

/// The label by which rules about other pods mean "on the same node".
pub const HOSTNAME: &str = "kubernetes.io/hostname";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Colocation {
    pub host_ports: Vec<HostPort>,
    /// The pods that it will not share a node with.
    pub anti_affinity: Vec<PodSelector>,
    /// Its hard topology spread constraints over nodes.
    pub spread: Vec<Spread>,
    pub claims: Vec<Claim>,
    /// It has further rules about other pods, which only the scheduler can judge.
    pub is_incomplete: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    pub port: u16,
    pub protocol: String,
    /// Absent if it listens on all of the node's addresses.
    pub address: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodSelector {
    /// None stands for the namespace of the pod that has the rule.
    pub namespaces: Vec<String>,
    pub in_all_namespaces: bool,
    pub rules: Vec<Requirement>,
}

impl PodSelector {
    pub fn selects(&self, labels: &Labels) -> bool {
        self.rules.iter().all(|rule| rule.accepts(labels.get(&rule.key)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    pub selector: PodSelector,
    pub max_skew: u32,
    /// Nodes with taints that it does not tolerate are left out of the comparison.
    pub honours_taints: bool,
}

/// A PersistentVolumeClaim that a pod mounts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Claim {
    pub name: String,
    pub access: Access,
}

/// Who can mount a claim at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// Anyone, for all that is known.
    Many,
    /// Its access mode says one node, and nothing shows that Kubernetes would enforce that.
    OneNodeIfPossible,
    OneNode,
    OnePod,
}

/// Written as `a=1,b=2`, since those of every pod in the cluster are kept and few are ever read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(Arc<str>);

impl Labels {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.split(',').filter_map(|pair| pair.split_once('='))
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(own, _)| *own == key).map(|(_, value)| value)
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut text = String::new();
        pairs.into_iter().for_each(|(key, value)| text.extend([key.as_ref(), "=", value.as_ref(), ","]));
        Self(text.into())
    }
}
