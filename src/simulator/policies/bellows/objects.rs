//! The simulation's nodes, teams, jobs and services, as the daemon would find them in its caches.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde_json::json;

use crate::{
    model::{
        CPU, GpuType, Job, JobKey, Node, PODS, Pod, PodRequirements, ProgressSpec, Resources, Role, Spec, TRAINER,
        Team, Time, TimeExt, Unschedulable,
    },
    simulator::{
        outages::Health,
        trace::{Needs, TraceJob},
        world::{JobId, World},
    },
};

const GPU: &str = "nvidia.com/gpu";

/// In whole milliseconds, as the daemon's clock is.
pub fn time(seconds: f64) -> Time {
    Time::UNIX_EPOCH.plus(Duration::from_millis((seconds * 1000.0).round() as u64))
}

pub fn seconds(time: Time) -> f64 {
    time.timestamp_millis() as f64 / 1000.0
}

fn resources(needs: Needs, pods: i64) -> Resources {
    Resources::from_iter([(GPU, needs.gpus), (CPU, needs.millicores), (PODS, pods)])
}

pub fn nodes(world: &World) -> Vec<Arc<Node>> {
    let node = |number: usize| {
        let gpu_type = world.gpu_types[number].filter(|_| !world.setup.type_blind);
        Arc::new(Node {
            name: format!("{number:06}").into(),
            allocatable: resources(world.capacities[number], 1 << 20),
            gpu: gpu_type.map(|name| GpuType { name: name.clone(), ..GpuType::named(name) }),
            ..Node::default()
        })
    };
    (0..world.capacities.len()).map(node).collect()
}

pub fn node_number(name: &str) -> usize {
    name.parse().unwrap_or(0)
}

/// Marks the nodes that are known to be down. Returns whether any is, or has just come back.
pub fn update_nodes(nodes: &mut [Arc<Node>], world: &World) -> bool {
    let mut needs_attention = false;
    for (node, health) in nodes.iter_mut().zip(&world.health) {
        let is_down = *health >= Health::NotReady;
        needs_attention |= is_down || node.down_since.is_some();
        if is_down != node.down_since.is_some() {
            Arc::make_mut(node).down_since = is_down.then(|| time(world.now));
        }
    }
    needs_attention
}

/// Each has the one namespace of its name.
pub fn teams(world: &World) -> Vec<Arc<Team>> {
    let names: BTreeSet<&String> = world.trace.jobs.iter().filter_map(|job| job.particulars.team.as_ref()).collect();
    let team = |name: &String| {
        let gpus = world.setup.guarantees.iter().rfind(|(team, _)| team == name).map_or(0, |(_, gpus)| *gpus);
        Arc::new(Team {
            name: name.clone(),
            namespaces: vec![name.as_str().into()],
            guaranteed: Resources::from_iter([(GPU, gpus.into())]),
            limits: Vec::new(),
            weight: 1,
        })
    };
    names.into_iter().map(team).collect()
}

pub fn services(world: &World, nodes: &[Arc<Node>]) -> impl Iterator<Item = Arc<Pod>> {
    world.services.iter().map(|pod| {
        let unschedulable = Unschedulable { since: time(world.now), message: String::new(), is_error: false };
        Arc::new(Pod {
            uid: format!("service-{}", pod.serial).as_str().into(),
            requirements: Arc::new(PodRequirements { requests: resources(pod.needs, 1), ..PodRequirements::default() }),
            node: pod.node.map(|node| nodes[node].name.clone()),
            unschedulable: pod.node.is_none().then_some(unschedulable),
            ..Pod::default()
        })
    })
}

pub fn job(id: JobId, job: &TraceJob) -> Job {
    let name = format!("{id:09}");
    let image = job.application.as_deref().unwrap_or(&name);
    let template = json!({"spec": {"containers": [{"name": "main", "image": image, "command": ["torchrun"]}]}});
    let role =
        |name: &str, replicas| Role { name: name.into(), replicas, template: template.clone(), ..Role::default() };
    let spec = Spec {
        sizes: job.sizes.clone(),
        preferred: Some(job.requested),
        trainers: role(TRAINER, 0),
        roles: Vec::from_iter((job.support.0 > 0).then(|| role("support", job.support.0))),
        progress: ProgressSpec { is_promised: true, ..ProgressSpec::default() },
        revision: name.clone(),
        ..Spec::default()
    };
    let namespace = job.particulars.team.as_deref().unwrap_or_default().into();
    Job {
        key: JobKey { namespace, name: name.as_str().into(), uid: name.as_str().into(), ..JobKey::default() },
        created: time(job.submitted),
        spec: spec.into(),
        ..Job::default()
    }
}

pub fn requirements(job: &TraceJob, role: &str) -> Arc<PodRequirements> {
    Arc::new(PodRequirements {
        requests: resources(if role == TRAINER { job.trainer } else { job.support.1 }, 1),
        priority: job.particulars.priority,
        runs_to_completion: true,
        ..PodRequirements::default()
    })
}
