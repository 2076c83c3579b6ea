//! A make-believe cluster that carries plans out, and the tests that use it.

mod budget;
mod cloud;
mod neighbours;
mod pause;
mod properties;
mod readings;
mod scenarios;
mod teams;
mod topology;
mod what_if;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::*;
use crate::{
    model::*,
    progress::{Outlook, record_speed},
};

const GPU: &str = "nvidia.com/gpu";

#[derive(Clone, Debug)]
struct World {
    snapshot: Snapshot,
    settings: Settings,
    memory: Memory,
    cooldown: Duration,
    pods_made: usize,
}

fn gpus(number: i64) -> PodRequirements {
    PodRequirements {
        requests: Resources::from_iter([(GPU, number), (PODS, 1)]),
        runs_to_completion: true,
        ..PodRequirements::default()
    }
}

/// One GPU and a host port.
fn with_port(port: u16) -> PodRequirements {
    let host_ports = vec![HostPort { port, protocol: "TCP".into(), address: None }];
    PodRequirements { colocation: Colocation { host_ports, ..Colocation::default() }, ..gpus(1) }
}

fn node(name: &str, gpus: i64) -> Node {
    let allocatable = Resources::from_iter([(GPU, gpus), (CPU, 64_000), (PODS, 110)]);
    Node { name: name.into(), allocatable, ..Node::default() }
}

/// A job that was measured at these sizes, each on as few nodes of 8 as it needs, and has `left` steps to do.
fn measured(speeds: &[(u32, f64)], left: u64) -> Outlook {
    measured_on(None, speeds, left)
}

fn measured_on(gpu_type: Option<&str>, speeds: &[(u32, f64)], left: u64) -> Outlook {
    let mut progress = Progress { total: Some(left), trainers: 1, ..Progress::default() };
    for (size, speed) in speeds.repeat(8) {
        record_speed(&mut progress.speeds, gpu_type, (size, size.div_ceil(8)), speed, None);
    }
    Outlook::new(Some(&progress), None, None)
}

impl World {
    /// The team's one namespace has its name.
    fn add_team(&mut self, name: &str, guaranteed: i64, limit: Option<i64>, weight: u32) {
        let (guaranteed, limits) =
            (Resources::from_iter([(GPU, guaranteed)]), limit.map(|gpus| (GPU.into(), gpus)).into_iter().collect());
        self.snapshot.teams.push(Arc::new(Team {
            name: name.into(),
            namespaces: vec![name.into()],
            guaranteed,
            limits,
            weight,
        }));
    }

    fn node(&mut self, name: &str) -> &mut Node {
        Arc::make_mut(self.snapshot.nodes.iter_mut().find(|node| &*node.name == name).unwrap())
    }
    /// Nodes n1, n2 and so on, of 8 GPUs each.
    fn new(nodes: usize, max_load: &str) -> Self {
        let nodes = (1..=nodes).map(|number| Arc::new(node(&format!("n{number}"), 8))).collect();
        let (regrow_delay, reserve_after) = (Duration::ZERO, Duration::from_secs(300));
        Self {
            snapshot: Snapshot { nodes, ..Snapshot::default() },
            settings: Settings {
                max_load: max_load.parse().unwrap(),
                regrow_delay,
                reserve_after,
                ..Settings::default()
            },
            memory: Memory::default(),
            cooldown: Duration::ZERO,
            pods_made: 0,
        }
    }

    fn submit(&mut self, name: &str, min: u32, max: u32, trainer: PodRequirements) -> &mut Workload {
        self.wait(1);
        self.snapshot.jobs.push_mut(Workload {
            key: JobKey { namespace: "team".into(), name: name.into(), uid: name.into(), kind: Kind::ELASTIC_JOB },
            generation: 1,
            waiting_since: self.snapshot.now,
            sizes: Sizes::range(min, max),
            trainer: Arc::new(trainer),
            ..Workload::default()
        })
    }

    /// Adds someone else's pod, bound to `node` or else unschedulable.
    fn add_pod(&mut self, name: &str, requirements: PodRequirements, node: Option<&str>) -> &mut Pod {
        let unschedulable =
            node.is_none().then(|| Unschedulable { since: self.snapshot.now, message: String::new(), is_error: false });
        let (requirements, node) = (Arc::new(requirements), node.map(Into::into));
        let pod =
            Pod { namespace: "web".into(), uid: name.into(), requirements, node, unschedulable, ..Pod::default() };
        Arc::make_mut(self.snapshot.pods.push_mut(Arc::new(pod)))
    }

    fn pod(&mut self, name: &str) -> &mut Pod {
        Arc::make_mut(self.snapshot.pods.iter_mut().find(|pod| pod.uid.as_str() == name).unwrap())
    }

    fn job(&mut self, name: &str) -> &mut Workload {
        self.snapshot.jobs.iter_mut().find(|job| &*job.key.name == name).unwrap()
    }

    /// Removes the job or the pod of that name.
    fn end(&mut self, name: &str) {
        self.snapshot.jobs.retain(|job| &*job.key.name != name);
        self.snapshot.pods.retain(|pod| pod.owner().map_or(&pod.uid, |owner| &owner.uid).as_str() != name);
    }

    fn cordon(&mut self, name: &str) {
        let cordon =
            Taint { key: "node.kubernetes.io/unschedulable".into(), effect: "NoSchedule".into(), ..Taint::default() };
        self.node(name).taints.push(cordon);
    }

    fn wait(&mut self, seconds: u64) {
        self.snapshot.now = self.snapshot.now.plus(Duration::from_secs(seconds));
    }

    fn plan(&self) -> Plan {
        plan(&self.snapshot, &self.settings, &self.memory)
    }

    fn target(&self, name: &str) -> Target {
        self.plan().targets[&name.into()].clone()
    }

    /// Plans, and leaves the victims terminating and new members without pods.
    fn issue(&mut self) -> Plan {
        let plan = self.plan();
        self.memory = plan.memory.clone();
        let now = self.snapshot.now;
        for job in &mut self.snapshot.jobs {
            let target = &plan.targets[&job.key.uid];
            let before = job.members.iter().filter(|member| member.slot.is_trainer()).count() as u32;
            if let Some(change) = target.change.as_ref().filter(|_| job.started) {
                // As `lifecycle::participation` has it, once a resize is under way.
                (job.cooldown_until, job.outlook.unsaved) = (Some(now.plus(self.cooldown)), None);
                if change.cause.lends_capacity() {
                    job.size_before_lending = job.size_before_lending.max(before);
                }
            }
            if target.change.is_some() {
                job.placed_on = target.placed_on.clone();
            }
            let pods: BTreeMap<_, _> =
                job.members.drain(..).filter_map(|member| Some((member.slot, member.pod?))).collect();
            for (slot, node) in target.placement.iter() {
                let pod = pods.get(slot).filter(|pod| !target.victims.contains(&pod.uid)).cloned();
                job.members.push(Member {
                    slot: slot.clone(),
                    node: node.clone(),
                    pod,
                    on_standby: false,
                    survives_restarts: false,
                });
            }
            job.admitted = job.admitted.or(Some(now)).filter(|_| !job.members.is_empty());
            (job.started, job.is_training) = (job.admitted.is_some(), job.admitted.is_some());
            job.regrow_after = target.regrow_after;
            for pod in self.snapshot.pods.iter_mut().filter(|pod| target.victims.contains(&pod.uid)) {
                Arc::make_mut(pod).deletion = Some(Deletion { deadline: now, complete: false, is_torn: false });
            }
        }
        plan
    }

    /// Plans, and does all that the plan asks for.
    fn carry_out(&mut self) -> Plan {
        let plan = self.issue();
        self.snapshot.pods.retain(|pod| pod.deletion.is_none());
        for job in &mut self.snapshot.jobs {
            for member in job.members.iter_mut().filter(|member| member.pod.is_none()) {
                self.pods_made += 1;
                let requirements = job
                    .support
                    .iter()
                    .find(|part| part.role == member.slot.role)
                    .map_or(&job.trainer, |p| &p.requirements);
                let pod = Arc::new(Pod {
                    namespace: job.key.namespace.clone(),
                    uid: format!("pod-{}", self.pods_made).as_str().into(),
                    requirements: requirements.clone(),
                    node: Some(member.node.clone()),
                    labels: job.labels.clone(),
                    membership: Some(Box::new(Membership { owner: Some(job.key.clone()), ..Membership::default() })),
                    ..Pod::default()
                });
                self.snapshot.pods.push(pod.clone());
                member.pod = Some(pod);
            }
        }
        plan
    }

    /// The size of each job after a plan, in order of submission.
    fn sizes(&mut self) -> Vec<u32> {
        let plan = self.carry_out();
        self.snapshot.jobs.iter().map(|job| plan.targets[&job.key.uid].placement.trainers()).collect()
    }

    fn says(&self, name: &str) -> (Reason, String) {
        let target = self.target(name);
        (target.reason, target.message)
    }
}

fn nodes_of(target: &Target) -> BTreeSet<&str> {
    target.placement.values().map(|node| &**node).collect()
}
