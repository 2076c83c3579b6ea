//! Turns one pod's claims into requests, and into rules about its node.

use std::{collections::HashMap, rc::Rc};

use super::{
    demand::{Demand, NotYet, Resolver},
    resources::DeviceResources,
};
use crate::model::{
    Access, Allocation, CLASS_QUOTA, Claim, ClaimSpec, DeviceClaim, DeviceCount, DeviceObjects, PodClaim,
    PodRequirements, Resources, Uid,
};

/// What a ResourceQuota charges for `All`.
const MOST_DEVICES: u32 = 32;

pub struct ClaimIndex<'a> {
    templates: HashMap<(&'a str, &'a str), &'a ClaimSpec>,
    shared: HashMap<(&'a str, &'a str), &'a DeviceClaim>,
    of_pod: HashMap<&'a Uid, Vec<&'a DeviceClaim>>,
}

impl<'a> ClaimIndex<'a> {
    pub fn new(objects: &'a DeviceObjects) -> Self {
        let templates = objects.templates.iter().map(|each| ((&*each.namespace, &*each.name), &*each.spec)).collect();
        let mut index = Self { templates, shared: HashMap::new(), of_pod: HashMap::new() };
        for claim in &objects.claims {
            match &claim.pod {
                Some(pod) => index.of_pod.entry(pod).or_default().push(claim),
                None => _ = index.shared.insert((&claim.namespace, &claim.name), claim),
            }
        }
        index
    }

    pub fn made_for(&self, pod: &Uid) -> &[&'a DeviceClaim] {
        self.of_pod.get(pod).map_or(&[], Vec::as_slice)
    }
}

#[derive(Default)]
pub struct PodClaims<'a> {
    specs: Vec<&'a ClaimSpec>,
    wanted: Vec<Rc<Demand>>,
    held: Vec<&'a Allocation>,
    /// Each with what it asks for, if it has no devices yet.
    pub shared: Vec<(&'a DeviceClaim, Option<Rc<Demand>>)>,
    /// The selections of nodes that have free devices for those.
    free_for_shared: Vec<usize>,
    problem: Option<String>,
}

impl<'a> PodClaims<'a> {
    /// `own` are the claims that were made for the pod, if it exists.
    pub fn new(
        (namespace, pod): (&'a str, &PodRequirements),
        own: &[&'a DeviceClaim],
        index: &ClaimIndex<'a>,
        resolver: &mut Resolver<'a>,
    ) -> Result<Self, NotYet> {
        let mut claims = Self::default();
        for claim in own {
            claims.specs.push(&claim.spec);
            match &claim.allocation {
                Some(allocation) => claims.held.push(allocation),
                None => claims.wanted.push(resolver.demand(namespace, &claim.spec)?),
            }
        }
        for claim in &pod.device_claims {
            match claim {
                PodClaim::Template(_) if !own.is_empty() => {}
                PodClaim::Template(name) => match index.templates.get(&(namespace, name)) {
                    Some(spec) => {
                        claims.specs.push(spec);
                        claims.wanted.push(resolver.demand(namespace, spec)?);
                    }
                    None => claims.problem = Some(format!("there is no ResourceClaimTemplate {name}")),
                },
                PodClaim::Shared(name) => match index.shared.get(&(namespace, name)) {
                    Some(claim) if claim.allocation.is_some() => claims.shared.push((claim, None)),
                    Some(claim) => {
                        let demand = resolver.demand(namespace, &claim.spec)?;
                        claims
                            .free_for_shared
                            .extend(demand.requests.iter().map(|each| resolver.free_now(namespace, *each)));
                        claims.shared.push((claim, Some(demand)));
                    }
                    None => claims.problem = Some(format!("there is no ResourceClaim {name}")),
                },
            }
        }
        Ok(claims)
    }

    pub fn only(demand: &Rc<Demand>) -> Self {
        Self { wanted: vec![demand.clone()], ..Self::default() }
    }

    pub fn added_to(&self, pod: &PodRequirements, resources: &DeviceResources) -> PodRequirements {
        let (mut pod, mut claimed) = (pod.clone(), Resources::default());
        let constraints = &mut pod.constraints;
        for request in self.wanted.iter().flat_map(|demand| &demand.requests) {
            let (amounts, is_exact) = resources.requested_by(*request);
            claimed.add(&amounts);
            constraints.devices.sets.push(request.0);
            if !is_exact {
                constraints.devices.unmodelled =
                    Some("its namespace picks among one node's devices in too many ways".into());
            }
        }
        self.held.iter().for_each(|allocation| claimed.add(&resources.held_by(allocation).0));
        // The scheduler makes a claim for an extended resource, which the pod has requested already.
        pod.requests.raise_to(&claimed);
        self.specs.iter().for_each(|spec| pod.limits.add(&quota_charges(spec)));

        constraints.devices.sets.extend(&self.free_for_shared);
        for (claim, demand) in &self.shared {
            constraints.affinities.extend(claim.allocation.as_ref().and_then(|allocation| allocation.nodes.clone()));
            let is_on_one_node = match &claim.allocation {
                Some(allocation) => resources.held_by(allocation).1.is_some(),
                None => demand.as_ref().is_some_and(|demand| !demand.requests.is_empty()),
            };
            // No volume's claim has a slash in its name.
            let name = format!("resourceclaims/{}", claim.name);
            pod.colocation.claims.extend(is_on_one_node.then_some(Claim { name, access: Access::OneNode }));
        }
        let mut demands = self.wanted.iter().chain(self.shared.iter().filter_map(|(_, demand)| demand.as_ref()));
        constraints.devices.may_not_match = demands.clone().any(|demand| demand.may_not_match);
        constraints.devices.problem =
            self.problem.clone().or_else(|| demands.clone().find_map(|demand| demand.problem.clone()));
        match demands.find_map(|demand| demand.unmodelled.clone()).or(constraints.devices.unmodelled.take()) {
            Some(why) => left_to_the_scheduler(&pod, why),
            None => pod,
        }
    }
}

pub fn left_to_the_scheduler(pod: &PodRequirements, why: String) -> PodRequirements {
    let mut pod = pod.clone();
    (pod.constraints.devices.unmodelled, pod.constraints.unmodelled, pod.colocation.is_incomplete) =
        (Some(why), true, true);
    pod
}

/// Under the names of a ResourceQuota's caps. Of a request's alternatives, the largest in each class counts.
fn quota_charges(spec: &ClaimSpec) -> Resources {
    let mut charges = Resources::default();
    for alternatives in &spec.requests {
        let mut largest = Resources::default();
        for request in alternatives {
            let count = if let DeviceCount::Exactly(count) = request.count { count } else { MOST_DEVICES };
            let cap = format!("{}{CLASS_QUOTA}", request.class);
            largest.raise_to(&Resources::from_iter([(cap, count.into())]));
        }
        charges.add(&largest);
    }
    charges
}
