//! Turns a snapshot's workloads into the state's jobs.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap, HashSet},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use super::{
    ClusterState, Confinement, GPU_TYPES, IdVec, JobId, JobInfo, Outlooks, PodSetState, PoolId, Subject, TRAINERS,
    ids::Id, suspects,
};
use crate::{
    autoscaler::{
        snapshot::Snapshot,
        type_speeds::{Estimator, TypeSpeeds},
    },
    model::{TRAINER, Term, TimeExt},
};

/// While jobs start or are resized, a new size is expected to last for one of so many parts of the time that the present one has, and at least so long.
const STEADY_PARTS: u32 = 10;
const LEAST_STEADY: Duration = Duration::from_secs(600);
/// After so long without either, it is expected to last until the job ends.
const QUIET: Duration = Duration::from_secs(1800);

pub fn add_jobs<'a>(
    state: &mut ClusterState<'a>,
    snapshot: &'a Snapshot,
    growth_nodes: Option<&Term>,
    speeds: &TypeSpeeds,
) {
    let mut workloads: Vec<_> = snapshot.jobs.iter().collect();
    workloads.sort_by_key(|job| (Reverse(job.trainer.priority), job.waiting_since, &job.key));
    let (has_spot, mut narrowed) = (state.nodes.iter().any(|node| node.is_spot), HashMap::new());
    let gpu_types = state.topology.gpu_types().to_vec();
    let type_names: Rc<[&str]> = gpu_types.iter().map(|gpu| &*gpu.name).collect();
    let (mut avoided_ids, mut estimator) = (HashMap::new(), Estimator::new(speeds, &gpu_types));
    let is_quiet = workloads.iter().all(|job| !job.started || state.now.since(job.last_change) >= QUIET);
    for workload in workloads {
        let (namespace, sizes) = (&workload.key.namespace, &workload.sizes);
        let mut pod_set = |role: Arc<str>, requirements, labels, indexes, min: u32| {
            let class = state.classes.of(&state.ledger, requirements);
            let quotas = state.namespaces.quota_charges(namespace, requirements);
            let limits = quotas.chain(state.namespaces.team_charges(namespace, &class.amounts)).collect();
            let limits = (limits, state.namespaces.type_limits(namespace, requirements));
            let own = workload.members.iter().filter(|member| member.slot.role == role).map(|member| &member.node);
            let has_claims = !class.requirements.colocation.claims.is_empty();
            let on = if has_claims { own.collect::<HashSet<_>>().len() as u32 } else { 0 };
            let spanned = on.max(min.div_ceil(class.per_node.max(1)));
            let neighbourhood =
                state.tags.neighbourhood(Subject { namespace, labels, requirements }, &state.nodes, spanned);
            let class = state.classes.with_limits(&class, limits, neighbourhood);
            let (assigned, members) = Default::default();
            PodSetState { role, class, indexes, is_confined: false, min, size: 0, assigned, members }
        };
        let mut pod_sets =
            IdVec::from_iter([pod_set(TRAINER.into(), &workload.trainer, &workload.labels, &[], sizes.min())]);
        for pods in &workload.support {
            pod_sets.push(pod_set(
                pods.role.clone(),
                &pods.requirements,
                &pods.labels,
                &pods.indexes,
                pods.indexes.len() as u32,
            ));
        }
        let trainer = &pod_sets[TRAINERS].class.clone();
        let ClusterState { classes, topology, ledger, .. } = state;
        let confinement = Confinement::of(workload, trainer, classes, topology, ledger);
        for (id, confinement) in pod_sets.ids().filter_map(|id| Some((id, confinement.as_ref()?))) {
            // A leader trains too, and would slow the rest on a GPU of another type.
            let PodSetState { role, class, .. } = &pod_sets[id];
            let leads = workload.leader.as_ref() == Some(role) && class.accelerators > 0 && trainer.accelerators > 0;
            pod_sets[id].is_confined = id == TRAINERS || (leads && confinement.can_hold(sizes.min(), trainer, class));
        }
        let has_types = gpu_types.len() > 1 && trainer.accelerators > 0;
        let by_gpu_type =
            if has_types { classes.by_domain(trainer, GPU_TYPES, topology, ledger) } else { Rc::default() };
        let mut outlooks = Outlooks::without_choice(workload, trainer.per_node);
        // Independent trainers mix types as they come and go, and never move by choice.
        if has_types && workload.is_group && confinement.is_some() && workload.outlook.knows_its_types() {
            outlooks = outlooks.with_choice(&by_gpu_type, topology, type_names.clone(), estimator.speeds(workload));
        }
        let (growth, non_spot) = narrowed.entry(trainer.id).or_insert_with(|| {
            let growth = growth_nodes.map(|term| state.class_only_on(trainer, |node| term.matches(node)));
            let non_spot = has_spot.then(|| state.class_only_on(trainer, |node| !node.is_spot));
            (growth.unwrap_or(trainer.clone()), non_spot.filter(|class| class.id != trainer.id))
        });
        let avoided = workload.backoff.iter().flat_map(|backoff| &backoff.avoid_nodes);
        let mut avoided: BTreeSet<_> = avoided.filter_map(|name| state.node_id(name)).collect();
        avoided.extend(suspects::to_avoid(state, workload, &pod_sets));
        let confined = confinement.as_ref().map(|confinement| (confinement.depth, &workload.topology.required));
        let avoided_id = *avoided_ids.entry((avoided.clone(), confined)).or_insert(state.jobs.len());
        let main_resource = state.namespaces.main_resource(&state.ledger, &trainer.amounts);
        state.jobs.push(JobInfo {
            id: JobId::new(state.jobs.len()),
            workload,
            pool: PoolId::default(),
            team: state.namespaces.team_of(namespace),
            main_resource,
            team_resource: main_resource,
            confinement,
            by_gpu_type,
            gpu_type: None,
            outlooks,
            growth_class: growth.clone(),
            non_spot_class: non_spot.clone().filter(|_| workload.is_group),
            avoided,
            avoided_id,
            unschedulable_nodes: Vec::new(),
            suspect_nodes: Vec::new(),
            lost_capacity: false,
            lost_to_limit: None,
            regrow_cap: None,
            paused_until: None,
            deferred_until: None,
            has_spent_budget: state.now < workload.budget.spent_until,
            expects_arrivals: false,
            steady_seconds: match is_quiet {
                true => f64::INFINITY,
                false => (state.now.since(workload.last_change) / STEADY_PARTS).max(LEAST_STEADY).as_secs_f64(),
            },
            moves: 0,
            pod_sets,
        });
    }
}
