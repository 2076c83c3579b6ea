//! What applies to a pod because of its namespace: ResourceQuotas, and its team's guarantee and limit.

use std::{collections::HashMap, ops::Range, sync::Arc};

use super::{
    GPU_TYPES, IdVec, Ledger, Limit, LimitId, NO_TEAM, NodeId, ResourceId, Topology, ids::TeamId, pod_class::TypeLimits,
};
use crate::model::{
    CPU, PODS, PodRequirements, Quota, Team, gpu_type_in, is_accelerator, is_device, is_network_device,
};

const UNLIMITED: i128 = i128::MAX / 4;

pub struct TeamInfo {
    /// Absent for [`NO_TEAM`].
    pub spec: Option<Arc<Team>>,
    pub guarantees: IdVec<ResourceId, i128>,
    /// These count the team's usage, even of a resource in which it has no limit.
    pub limits: IdVec<ResourceId, LimitId>,
}

#[derive(Default)]
pub struct Namespaces {
    /// In order of name, after [`NO_TEAM`].
    teams: IdVec<TeamId, TeamInfo>,
    team_of: HashMap<Arc<str>, TeamId>,
    quotas_of: HashMap<Arc<str>, Vec<QuotaInfo>>,
    /// The resources that stand for GPU types, each with some of its nodes and whether any team is guaranteed it.
    gpu_types: Vec<(ResourceId, Range<NodeId>, bool)>,
}

struct QuotaInfo {
    spec: Arc<Quota>,
    /// In the order of [`Quota::caps`].
    limits: Vec<LimitId>,
}

impl Namespaces {
    /// Adds the limits of the quotas and teams to the ledger.
    pub(super) fn new(quotas: &[Arc<Quota>], teams: &[Arc<Team>], topology: &Topology, ledger: &mut Ledger) -> Self {
        let (mut namespaces, resources) = (Self::default(), ledger.resources().clone());
        let mut quotas: Vec<_> = quotas.iter().collect();
        quotas.sort_by_key(|quota| &quota.name);
        for quota in quotas {
            let caps = quota.caps().map(|(name, cap)| (Limit::Quota(quota.name.clone(), name.clone()), *cap));
            let limits = caps.map(|(limit, cap)| ledger.add_limit(limit, cap.into())).collect();
            let of_namespace = namespaces.quotas_of.entry(quota.namespace.clone()).or_default();
            of_namespace.push(QuotaInfo { spec: quota.clone(), limits });
        }
        let mut teams: Vec<_> = teams.iter().map(Some).chain([None]).collect();
        teams.sort_by_key(|team| team.map(|team| &team.name));
        for spec in teams {
            let team = spec.cloned().unwrap_or_default();
            let limits = resources.iter().map(|name| {
                let cap = team.limits.iter().find(|(limited, _)| limited == name).map(|(_, cap)| i128::from(*cap));
                ledger.add_limit(Limit::Team(team.name.clone(), name.clone()), cap.unwrap_or(UNLIMITED))
            });
            let guarantees = resources.iter().map(|name| team.guaranteed.get(name).into()).collect();
            let id = namespaces.teams.push(TeamInfo { spec: spec.cloned(), guarantees, limits: limits.collect() });
            for namespace in &team.namespaces {
                namespaces.team_of.entry(namespace.clone()).or_insert(id);
            }
        }
        for (resource, wanted) in resources.entries().filter_map(|(id, name)| Some((id, gpu_type_in(name)?))) {
            let is_guaranteed = namespaces.teams.iter().any(|team| team.guarantees[resource] > 0);
            for (id, domain) in topology.domains().entries().filter(|(_, domain)| domain.depth == GPU_TYPES) {
                if topology.gpu_type_in(id).is_some_and(|gpu_type| topology.gpu_types()[gpu_type].is(wanted)) {
                    namespaces.gpu_types.push((resource, domain.nodes.clone(), is_guaranteed));
                }
            }
        }
        namespaces
    }

    pub fn teams(&self) -> &IdVec<TeamId, TeamInfo> {
        &self.teams
    }

    pub fn has_teams(&self) -> bool {
        self.teams.len() > 1
    }

    pub fn team_of(&self, namespace: &str) -> TeamId {
        self.team_of.get(namespace).copied().unwrap_or(NO_TEAM)
    }

    pub fn quota_charges(&self, namespace: &str, pod: &PodRequirements) -> impl Iterator<Item = (LimitId, i128)> {
        let quotas = self.quotas_of.get(namespace).into_iter().flatten().filter(|quota| quota.spec.covers(pod));
        let charges = quotas.flat_map(|quota| quota.limits.iter().copied().zip(quota.spec.charges(pod)));
        charges.filter(|(_, amount)| *amount > 0).map(|(limit, amount)| (limit, amount.into()))
    }

    pub fn team_charges(&self, namespace: &str, pod: &[(ResourceId, i128)]) -> impl Iterator<Item = (LimitId, i128)> {
        let team = &self.teams[self.team_of(namespace)];
        pod.iter().filter(|_| self.has_teams()).map(|(resource, amount)| (team.limits[*resource], *amount))
    }

    pub fn type_limits(&self, namespace: &str, pod: &PodRequirements) -> TypeLimits {
        if self.gpu_types.is_empty() || pod.requests.accelerators() == 0 {
            return Vec::new();
        }
        let team = &self.teams[self.team_of(namespace)];
        self.gpu_types.iter().map(|(resource, nodes, _)| (team.limits[*resource], nodes.clone())).collect()
    }

    /// The GPU types that some team is guaranteed. On their nodes, teams are compared in these alone.
    pub fn guaranteed_gpu_types(&self) -> impl Iterator<Item = (ResourceId, Range<NodeId>)> {
        let guaranteed = self.gpu_types.iter().filter(|(.., is_guaranteed)| *is_guaranteed);
        guaranteed.map(|(resource, nodes, _)| (*resource, nodes.clone()))
    }

    pub fn guaranteed_gpu_type(&self, node: NodeId) -> Option<ResourceId> {
        self.guaranteed_gpu_types().find(|(_, nodes)| nodes.contains(&node)).map(|(resource, _)| resource)
    }

    /// The resource that matters most for a pod: an accelerator or other device if it uses one, and one with a guarantee.
    pub fn main_resource(&self, ledger: &Ledger, pod: &[(ResourceId, i128)]) -> ResourceId {
        let rank = |resource: &ResourceId| {
            let name = &*ledger.resources()[*resource];
            let is_guaranteed = self.teams.iter().any(|team| team.guarantees[*resource] > 0);
            (
                is_accelerator(name),
                is_device(name) && !is_network_device(name),
                is_guaranteed,
                name == CPU,
                name != PODS,
            )
        };
        pod.iter().map(|(resource, _)| *resource).max_by_key(rank).unwrap_or_default()
    }
}
