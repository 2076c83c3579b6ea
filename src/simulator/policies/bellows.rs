//! Runs the daemon's autoscaler on the simulation, and tells it only what a daemon could know.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{Scheduler, fastest_free};
use crate::{
    autoscaler::{self, Member, Memory, PodSet, Settings, Snapshot, Workload, size_before_lending},
    model::{
        CPU, GpuType, JobKey, Membership, Node, PODS, Pod, PodRequirements, Progress, Resize, Resources, Target, Time,
        TimeExt, Unschedulable,
    },
    progress::{Outlook, record_speed},
    simulator::{
        gpus::TypeBaseline,
        trace::Needs,
        world::{Job, JobId, PodsPerNode, World},
    },
};

const GPU: &str = "nvidia.com/gpu";
/// The training that one reading covers, as with the daemon's default interval.
const READING_SECONDS: f64 = 30.0;

pub struct Bellows {
    settings: Settings,
    memory: Memory,
    /// Its jobs are in the order of `statuses`.
    snapshot: Snapshot,
    statuses: BTreeMap<JobId, Status>,
    noise: fastrand::Rng,
    pods_made: usize,
}

/// What the daemon would keep in a job's status.
#[derive(Default)]
struct Status {
    progress: Progress,
    resizes: Vec<Resize>,
    unread_seconds: f64,
}

fn time(seconds: f64) -> Time {
    Time::UNIX_EPOCH.plus(Duration::from_secs_f64(seconds))
}

fn resources(needs: Needs, pods: i64) -> Resources {
    Resources::from_iter([(GPU, needs.gpus), (CPU, needs.millicores), (PODS, pods)])
}

impl Bellows {
    pub fn new(policy: autoscaler::Policy, world: &World) -> Self {
        let setup = world.setup;
        let node = |number: usize| {
            let gpu_type = world.gpu_types[number].filter(|_| !setup.type_blind);
            Arc::new(Node {
                name: format!("{number:06}").into(),
                allocatable: resources(world.capacities[number], 1 << 20),
                gpu: gpu_type.map(|name| GpuType { name: name.clone(), ..GpuType::named(name) }),
                ..Node::default()
            })
        };
        let (max_load, regrow_delay) = (setup.max_load.clone(), setup.regrow_delay);
        Self {
            settings: Settings {
                policy,
                max_load,
                regrow_delay,
                reserve_after: Duration::from_secs(300),
                ..Settings::default()
            },
            memory: Memory::default(),
            snapshot: Snapshot { nodes: (0..world.capacities.len()).map(node).collect(), ..Snapshot::default() },
            statuses: BTreeMap::new(),
            noise: fastrand::Rng::with_seed(setup.seed),
            pods_made: 0,
        }
    }

    fn observe(&mut self, world: &World) {
        let mut has_finished = self.statuses.keys().map(|id| world.jobs[*id].finished.is_some());
        self.snapshot.jobs.retain(|_| has_finished.next() == Some(false));
        self.statuses.retain(|id, _| world.jobs[*id].finished.is_none());
        for id in &world.active[self.statuses.len()..] {
            self.statuses.insert(*id, Status::default());
            let job = &world.jobs[*id];
            let is_told = world.setup.type_baseline == Some(TypeBaseline::Oracle);
            self.snapshot.jobs.push(Workload {
                true_speeds: is_told.then(|| job.spec.gpu_speeds.clone().into()),
                ..workload(*id, job)
            });
        }
        if world.setup.type_baseline == Some(TypeBaseline::FastestFree) {
            fastest_free::choose_types(world, self.statuses.keys().copied().zip(&mut self.snapshot.jobs));
        }
        for ((id, status), workload) in self.statuses.iter_mut().zip(&mut self.snapshot.jobs) {
            let (job, progress) = (&world.jobs[*id], &mut status.progress);
            status.unread_seconds += job.trained;
            if status.unread_seconds >= READING_SECONDS {
                status.unread_seconds = 0.0;
                let reading = job.pace.iterations_per_second * (world.setup.noise * normal(&mut self.noise)).exp();
                progress.gpu_type = workload.placed_on.gpu_type();
                let layout = (job.size(), job.trainers.len() as u32);
                record_speed(&mut progress.speeds, progress.gpu_type.as_deref(), layout, reading, None);
                (progress.step, progress.trainers) = (job.position.iterations as u64, job.size());
                progress.total = (!world.setup.hide_totals).then(|| job.spec.work.total_iterations() as u64);
                progress.pause_seconds =
                    (!status.resizes.is_empty()).then_some(world.setup.restart_cost.as_secs() as u32);
                workload.outlook = Outlook::new(Some(progress), Some(job.spec.requested), None);
            }
        }
        let members = self.snapshot.jobs.iter().flat_map(|job| &job.members).filter_map(|member| member.pod.clone());
        let services = world.services.iter().map(|pod| {
            Arc::new(Pod {
                uid: format!("service-{}", pod.serial).as_str().into(),
                requirements: Arc::new(PodRequirements {
                    requests: resources(pod.needs, 1),
                    ..PodRequirements::default()
                }),
                node: pod.node.map(|node| self.snapshot.nodes[node].name.clone()),
                unschedulable: pod.node.is_none().then(|| Unschedulable {
                    since: time(world.now),
                    message: String::new(),
                    is_error: false,
                }),
                ..Pod::default()
            })
        });
        (self.snapshot.pods, self.snapshot.now) = (members.chain(services).collect(), time(world.now));
    }
}

impl Scheduler for Bellows {
    fn decide(&mut self, world: &mut World) {
        self.observe(world);
        let mut plan = autoscaler::plan(&self.snapshot, &self.settings, &self.memory);
        for ((id, status), job) in self.statuses.iter_mut().zip(&mut self.snapshot.jobs) {
            let Some(target) = plan.targets.remove(&job.key.uid) else { continue };
            job.regrow_after = target.regrow_after;
            let Some(change) = target.change.clone() else { continue };
            if job.started {
                let (now, from, to) = (time(world.now), world.jobs[*id].size(), target.placement.trainers());
                status.resizes.push(Resize {
                    time: now,
                    from,
                    to,
                    cause: change.cause,
                    message: String::new(),
                    lost_steps: None,
                });
                job.cooldown_until = Some(now.plus(world.setup.scale_cooldown));
                job.size_before_lending = size_before_lending(&status.resizes);
            }
            let (mut trainers, mut support) = (PodsPerNode::new(), PodsPerNode::new());
            for (slot, node) in target.placement.iter() {
                *if slot.is_trainer() { &mut trainers } else { &mut support }
                    .entry(node.parse().unwrap_or(0))
                    .or_default() += 1;
            }
            if trainers != world.jobs[*id].trainers {
                status.unread_seconds = 0.0;
            }
            world.assign(*id, trainers, support);
            make_pods(job, &target, &mut self.pods_made);
        }
        self.memory = plan.memory;
        world.place_services();
    }
}

fn workload(id: JobId, job: &Job) -> Workload {
    let requirements = |needs| {
        Arc::new(PodRequirements {
            requests: resources(needs, 1),
            runs_to_completion: true,
            ..PodRequirements::default()
        })
    };
    let (name, (replicas, needs)) = (format!("{id:09}"), job.spec.support);
    Workload {
        key: JobKey { name: name.as_str().into(), uid: name.as_str().into(), ..JobKey::default() },
        waiting_since: time(job.spec.submitted),
        sizes: job.spec.sizes.clone(),
        is_group: true,
        program: job.spec.application.as_deref().unwrap_or(&name).into(),
        trainer: requirements(job.spec.trainer),
        support: Vec::from_iter((replicas > 0).then(|| PodSet {
            labels: Default::default(),
            role: "support".into(),
            indexes: (0..replicas).collect(),
            requirements: requirements(needs),
        })),
        outlook: Outlook::new(None, Some(job.spec.requested), None).expecting_readings(true),
        ..Workload::default()
    }
}

/// Pods come and go at once. What that takes is in the restart cost.
fn make_pods(job: &mut Workload, target: &Target, made: &mut usize) {
    let mut members = Vec::new();
    for (slot, node) in target.placement.iter() {
        *made += 1;
        let pod = Pod {
            uid: made.to_string().as_str().into(),
            requirements: job
                .support
                .first()
                .filter(|_| !slot.is_trainer())
                .map_or(&job.trainer, |part| &part.requirements)
                .clone(),
            node: Some(node.clone()),
            membership: Some(Box::new(Membership { owner: Some(job.key.clone()), ..Membership::default() })),
            ..Pod::default()
        };
        members.push(Member {
            slot: slot.clone(),
            node: node.clone(),
            pod: Some(Arc::new(pod)),
            on_standby: false,
            survives_restarts: false,
        });
    }
    (job.started, job.is_training) = (!members.is_empty(), !members.is_empty());
    (job.members, job.placed_on) = (members, target.placed_on.clone());
}

/// A standard normal sample, by Box and Muller's method.
fn normal(random: &mut fastrand::Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}
