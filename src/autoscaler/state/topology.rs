//! The nodes as a tree of domains: zones, the GPU types in each, and then blocks, racks and so on.
//!
//! Nodes are numbered in the order of that tree, so each domain is one range of ids.

use std::{collections::BTreeMap, ops::Range};

use super::ids::{CLUSTER, DomainId, GpuTypeId, Id, IdVec, NodeId};
use crate::model::{GpuType, HOSTNAME, Node, ZONE};

/// What GKE, EKS and NVIDIA's GPU feature discovery put on nodes, widest first.
const USUAL_LEVELS: [&str; 8] = [
    "cloud.google.com/gce-topology-block",
    "cloud.google.com/gce-topology-subblock",
    "topology.k8s.aws/network-node-layer-1",
    "topology.k8s.aws/network-node-layer-2",
    "topology.k8s.aws/network-node-layer-3",
    "topology.k8s.aws/network-node-layer-4",
    "nvidia.com/gpu.clique",
    "cloud.google.com/gce-topology-host",
];

/// How far down the tree a domain is. The whole cluster is at 0.
pub type Depth = usize;
pub const ZONES: Depth = 1;
pub const GPU_TYPES: Depth = 2;

/// A domain, or only its nodes of one GPU type.
#[derive(Clone, Copy)]
pub struct Area {
    pub domain: DomainId,
    pub gpu_type: Option<GpuTypeId>,
}

impl From<DomainId> for Area {
    fn from(domain: DomainId) -> Self {
        Self { domain, gpu_type: None }
    }
}

pub struct Domain {
    pub nodes: Range<NodeId>,
    pub depth: Depth,
    pub children: Vec<DomainId>,
    /// Nodes that lack a level's label are one domain too.
    pub has_label: bool,
}

pub struct Topology<'a> {
    /// The labels of the levels below the GPU types.
    levels: Vec<&'a str>,
    domains: IdVec<DomainId, Domain>,
    /// Each node's domain at each depth, node by node.
    paths: Vec<DomainId>,
    /// In order of name.
    gpu_types: IdVec<GpuTypeId, &'a GpuType>,
    gpu_type_of: IdVec<NodeId, Option<GpuTypeId>>,
}

impl<'a> Topology<'a> {
    /// Also returns the nodes in their order. Each is a domain of its own only `with_hosts`, as few jobs ask for that.
    pub fn new(nodes: &[&'a Node], labels: &'a [String], with_hosts: bool) -> (Self, IdVec<NodeId, &'a Node>) {
        let usual = USUAL_LEVELS.into_iter().filter(|_| labels.is_empty());
        let mut levels: Vec<&str> = labels.iter().map(String::as_str).chain(usual).collect();
        levels.retain(|key| ![ZONE, HOSTNAME].contains(key) && nodes.iter().any(|node| node.labels.contains_key(*key)));
        let mut keys = Vec::new();
        for node in nodes {
            let label = |key: &str| node.labels.get(key).map(String::as_str);
            keys.extend([Some(""), label(ZONE), node.gpu.as_ref().map(|gpu| &*gpu.name)]);
            keys.extend(levels.iter().map(|key| label(key)).chain(with_hosts.then_some(Some(&*node.name))));
        }
        levels.extend(with_hosts.then_some(HOSTNAME));
        let width = GPU_TYPES + 1 + levels.len();
        let mut sorted: Vec<_> = keys.chunks(width).zip(nodes.iter().copied()).collect();
        sorted.sort_by_key(|(key, node)| (*key, &node.name));

        let all = NodeId::new(0)..NodeId::new(nodes.len());
        let mut domains = IdVec::from_iter([Domain { nodes: all, depth: 0, children: Vec::new(), has_label: true }]);
        let (mut paths, mut path) = (Vec::new(), vec![CLUSTER; width]);
        for (at, (key, _)) in sorted.iter().enumerate() {
            let before = at.checked_sub(1).map_or(&key[..1], |before| sorted[before].0);
            let shared = key.iter().zip(before).take_while(|(own, other)| own == other).count();
            for depth in shared..width {
                let nodes = NodeId::new(at)..NodeId::new(at);
                path[depth] =
                    domains.push(Domain { nodes, depth, children: Vec::new(), has_label: key[depth].is_some() });
                domains[path[depth - 1]].children.push(path[depth]);
            }
            path[1..].iter().for_each(|domain| domains[*domain].nodes.end = NodeId::new(at + 1));
            paths.extend_from_slice(&path);
        }

        let nodes: IdVec<NodeId, _> = sorted.into_iter().map(|(_, node)| node).collect();
        let by_name: BTreeMap<_, _> =
            nodes.iter().filter_map(|node| node.gpu.as_ref()).map(|gpu| (&gpu.name, gpu)).collect();
        let gpu_types: IdVec<GpuTypeId, &GpuType> = by_name.into_values().collect();
        let id_of =
            |node: &&Node| node.gpu.as_ref().and_then(|gpu| gpu_types.search(|known| known.name.cmp(&gpu.name)));
        (Self { gpu_type_of: nodes.iter().map(id_of).collect(), levels, domains, paths, gpu_types }, nodes)
    }

    pub fn domains(&self) -> &IdVec<DomainId, Domain> {
        &self.domains
    }

    /// From the cluster down.
    pub fn path(&self, node: NodeId) -> &[DomainId] {
        let width = GPU_TYPES + 1 + self.levels.len();
        &self.paths[node.position() * width..][..width]
    }

    pub fn nodes(&self, domain: DomainId) -> Range<NodeId> {
        self.domains[domain].nodes.clone()
    }

    pub fn contains(&self, area: Area, node: NodeId) -> bool {
        self.domains[area.domain].nodes.contains(&node)
            && area.gpu_type.is_none_or(|gpu_type| self.gpu_type_of[node] == Some(gpu_type))
    }

    /// The depth of the level that a label stands for.
    pub fn depth_of(&self, label: &str) -> Option<Depth> {
        let below_types = self.levels.iter().position(|level| *level == label).map(|at| GPU_TYPES + 1 + at);
        below_types.or((label == ZONE).then_some(ZONES))
    }

    /// The labels of the levels below the GPU types, down to `depth`.
    pub fn levels_to(&self, depth: Depth) -> &[&'a str] {
        &self.levels[..depth.saturating_sub(GPU_TYPES)]
    }

    /// The deepest level that tells how near two nodes are.
    pub fn packing_depth(&self) -> Depth {
        GPU_TYPES + self.levels.iter().filter(|level| **level != HOSTNAME).count()
    }

    pub fn gpu_types(&self) -> &IdVec<GpuTypeId, &'a GpuType> {
        &self.gpu_types
    }

    pub fn gpu_type_of(&self, node: NodeId) -> Option<GpuTypeId> {
        self.gpu_type_of[node]
    }

    /// A zone has none.
    pub fn gpu_type_in(&self, domain: DomainId) -> Option<GpuTypeId> {
        let Domain { nodes, depth, .. } = &self.domains[domain];
        (*depth >= GPU_TYPES).then(|| self.gpu_type_of[nodes.start]).flatten()
    }
}
