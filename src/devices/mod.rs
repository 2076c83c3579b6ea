//! Rewrites a snapshot so that the devices of dynamic resource allocation (DRA) look like any other resource.
//!
//! Nodes get the devices of their ResourceSlices as capacity, and pods get their claims as requests. The autoscaler then
//! counts, pins, shares and shrinks without knowing of DRA. `docs/dra.md` says what is modelled.

mod demand;
mod inventory;
mod matcher;
mod pod_claims;
mod resources;
mod selector;

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use demand::{NotYet, Resolver};
use inventory::Inventory;
pub use matcher::Matcher;
use pod_claims::{ClaimIndex, PodClaims, left_to_the_scheduler};
use resources::DeviceResources;

use crate::{
    autoscaler::Snapshot,
    model::{DeviceClaim, DeviceObjects, JobKey, Pod, PodRequirements, Uid, Unschedulable},
};

/// A pod that has claims, or a job's role whose pods will.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Claimant {
    namespace: Arc<str>,
    requirements: Arc<PodRequirements>,
    pod: Option<Uid>,
}

impl Claimant {
    fn new(namespace: &Arc<str>, requirements: &Arc<PodRequirements>, pod: Option<&Uid>) -> Self {
        Self { namespace: namespace.clone(), requirements: requirements.clone(), pod: pod.cloned() }
    }
}

type Rewritten = HashMap<Claimant, Result<Arc<PodRequirements>, NotYet>>;

/// `objects` is `None` if the daemon cannot read them. Returns the jobs that it took out of the snapshot, because their
/// selectors have yet to be evaluated.
pub fn count_devices(snapshot: &mut Snapshot, objects: Option<&DeviceObjects>, matcher: &mut Matcher) -> Vec<JobKey> {
    let Some(objects) = objects else {
        let why = "the daemon cannot read the cluster's resource.k8s.io/v1 objects";
        let unmodelled = |claimant: Claimant| {
            (claimant.clone(), Ok(left_to_the_scheduler(&claimant.requirements, why.into()).into()))
        };
        let rewritten = claimants(snapshot, |_| false).into_iter().map(unmodelled).collect();
        return replace(snapshot, &rewritten);
    };
    let index = ClaimIndex::new(objects);
    let claimants = claimants(snapshot, |pod| !objects.claims.is_empty() && !index.made_for(pod).is_empty());
    if claimants.is_empty() && objects.slices.is_empty() {
        return Vec::new();
    }
    matcher.begin_snapshot();
    let inventory = Inventory::new(objects);
    let mut resolver = Resolver::new(&inventory, objects, matcher);
    let mut all = Vec::new();
    for claimant @ Claimant { namespace, requirements, pod } in &claimants {
        let own = pod.as_ref().map_or(&[][..], |pod| index.made_for(pod));
        all.push((claimant, PodClaims::new((namespace, requirements), own, &index, &mut resolver)));
    }

    let resources = DeviceResources::new(&resolver);
    for node in &mut snapshot.nodes {
        resources.offered_by(node).into_iter().for_each(|with_devices| *node = with_devices.into());
    }
    let with_claims = |(claimant, claims): &(&Claimant, Result<PodClaims, NotYet>)| {
        let rewritten = claims.as_ref().map(|claims| claims.added_to(&claimant.requirements, &resources).into());
        ((*claimant).clone(), rewritten.map_err(|_| NotYet))
    };
    let unplanned = replace(snapshot, &all.iter().map(with_claims).collect());
    snapshot.pods.extend(shared_claims(objects, &all, &resources).map(Arc::new));
    unplanned
}

/// In an order that does not depend on the caches', and jobs first, since a namespace's budgets go to whoever asks first.
fn claimants(snapshot: &Snapshot, has_own_claims: impl Fn(&Uid) -> bool) -> Vec<Claimant> {
    let has_claims = |requirements: &PodRequirements| !requirements.device_claims.is_empty();
    let mut all = Vec::new();
    for job in &snapshot.jobs {
        for role in
            job.support.iter().map(|pods| &pods.requirements).chain([&job.trainer]).filter(|role| has_claims(role))
        {
            all.push(((false, job.waiting_since, &job.key.uid), Claimant::new(&job.key.namespace, role, None)));
        }
    }
    for pod in snapshot.pods.iter().filter(|pod| !pod.ended) {
        if has_claims(&pod.requirements) || has_own_claims(&pod.uid) {
            all.push(((true, pod.created, &pod.uid), Claimant::new(&pod.namespace, &pod.requirements, Some(&pod.uid))));
        }
    }
    all.sort_by_key(|(order, _)| *order);
    all.into_iter().map(|(_, claimant)| claimant).collect()
}

fn replace(snapshot: &mut Snapshot, rewritten: &Rewritten) -> Vec<JobKey> {
    let of_pods: HashMap<&Uid, _> =
        rewritten.iter().filter_map(|(Claimant { pod, .. }, new)| Some((pod.as_ref()?, new.as_ref().ok()?))).collect();
    let mut pods = HashMap::new();
    for pod in snapshot.pods.iter_mut().filter(|_| !of_pods.is_empty()) {
        if let Some(requirements) = of_pods.get(&pod.uid) {
            Arc::make_mut(pod).requirements = Arc::clone(requirements);
            pods.insert(pod.uid.clone(), pod.clone());
        }
    }
    let mut unplanned = Vec::new();
    snapshot.jobs.retain_mut(|job| {
        let roles = job.support.iter_mut().map(|pods| &mut pods.requirements).chain([&mut job.trainer]);
        for role in roles.filter(|role| !role.device_claims.is_empty()) {
            match rewritten.get(&Claimant::new(&job.key.namespace, role, None)) {
                Some(Ok(requirements)) => *role = requirements.clone(),
                Some(Err(NotYet)) | None => {
                    unplanned.push(job.key.clone());
                    return false;
                }
            }
        }
        for pod in job.members.iter_mut().filter_map(|member| member.pod.as_mut()).filter(|_| !pods.is_empty()) {
            pods.get(&pod.uid).into_iter().for_each(|with_claims| *pod = with_claims.clone());
        }
        true
    });
    snapshot.untouchable.extend(unplanned.iter().map(|job| job.uid.clone()));
    unplanned
}

/// A shared claim counts once, as a pod of its own. One that waits for devices is an unschedulable pod, for which jobs shrink.
fn shared_claims(
    objects: &DeviceObjects,
    claimants: &[(&Claimant, Result<PodClaims, NotYet>)],
    resources: &DeviceResources,
) -> impl Iterator<Item = Pod> {
    let as_pod = |claim: &DeviceClaim, requirements: PodRequirements| Pod {
        namespace: claim.namespace.clone(),
        name: claim.name.clone(),
        uid: claim.uid.clone(),
        created: claim.created,
        requirements: PodRequirements { runs_to_completion: true, ..requirements }.into(),
        ..Pod::default()
    };
    let mut pods = BTreeMap::new();
    for claim in objects.claims.iter().filter(|claim| claim.pod.is_none()) {
        if let Some((requests, Some(node))) = claim.allocation.as_ref().map(|allocation| resources.held_by(allocation))
        {
            let holder = as_pod(claim, PodRequirements { requests, ..PodRequirements::default() });
            pods.insert(claim.uid.clone(), Pod { node: Some(node.into()), ..holder });
        }
    }
    for (Claimant { requirements: user, .. }, claims) in claimants {
        for (claim, demand) in claims.iter().flat_map(|claims| &claims.shared) {
            let Some(demand) = demand.as_ref().filter(|_| !pods.contains_key(&claim.uid)) else { continue };
            let like_its_user = PodRequirements {
                priority: user.priority,
                constraints: user.constraints.clone(),
                ..PodRequirements::default()
            };
            let unschedulable = Some(Unschedulable { since: claim.created, message: String::new(), is_error: false });
            let waiter = as_pod(claim, PodClaims::only(demand).added_to(&like_its_user, resources));
            pods.insert(claim.uid.clone(), Pod { unschedulable, ..waiter });
        }
    }
    pods.into_values()
}
