//! The simulated cluster: who has which nodes, and what comes of it as time passes.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Setup,
    costs::Costs,
    gpus::NodeGroup,
    outages::{Health, Outages},
    trace::{Needs, Service, Trace, TraceJob},
    training::Training,
};

pub type JobId = usize;
/// Pods by node.
pub type PodsPerNode = BTreeMap<usize, u32>;

pub struct World<'a> {
    pub setup: &'a Setup,
    pub trace: &'a Trace,
    pub now: f64,
    /// One for each job that has been submitted, in the trace's order.
    pub jobs: Vec<Job<'a>>,
    /// Those that have not finished.
    pub active: Vec<JobId>,
    pub services: Vec<ServicePod>,
    /// Of each node.
    pub capacities: Vec<Needs>,
    pub gpu_types: Vec<Option<&'a Arc<str>>>,
    pub free: Vec<Needs>,
    pub health: Vec<Health>,
    outages: Outages,
    /// What the services used from each time on, in the resource that [`World::measure`] picks.
    pub service_use: Vec<(f64, f64)>,
    services_begun: Vec<bool>,
    pods_made: usize,
    pub has_gpu_jobs: bool,
}

pub struct Job<'a> {
    pub spec: &'a TraceJob,
    pub trainers: PodsPerNode,
    pub support: PodsPerNode,
    pub costs: Costs,
    pub training: Training,
    pub gpu_seconds: f64,
    pub started: Option<f64>,
    pub finished: Option<f64>,
    pub resizes: u32,
    /// What it used from each time on.
    pub history: Vec<(f64, f64)>,
}

pub struct ServicePod {
    pub serial: usize,
    pub needs: Needs,
    until: f64,
    pub node: Option<usize>,
}

impl Job<'_> {
    pub fn size(&self) -> u32 {
        self.trainers.values().sum()
    }

    /// It has all that it needs in order to train.
    pub fn is_whole(&self) -> bool {
        self.size() >= self.spec.sizes.min() && self.support.values().sum::<u32>() >= self.spec.support.0
    }
}

impl<'a> World<'a> {
    pub fn new(trace: &'a Trace, setup: &'a Setup) -> Result<Self, String> {
        let capacity =
            |group: &NodeGroup| Needs { gpus: group.gpus.into(), millicores: i64::from(setup.cpus_per_node) * 1000 };
        let nodes = || setup.nodes.0.iter().flat_map(|group| std::iter::repeat_n(group, group.nodes as usize));
        let most = |job: &TraceJob| {
            let by_group =
                setup.nodes.0.iter().map(|group| job.trainer.times_in(capacity(group)).saturating_mul(group.nodes));
            by_group.fold(0, u32::saturating_add)
        };
        if let Some(job) = trace.jobs.iter().find(|job| most(job) < setup.policy.least_size(job)) {
            let (name, needs) = (&job.name, setup.policy.least_size(job));
            return Err(format!(
                "under {}, job {name} needs {needs} trainers, and the cluster holds {} of {} GPUs and {} CPUs each; see --nodes and --node-cpus",
                setup.policy,
                most(job),
                job.trainer.gpus,
                job.trainer.millicores as f64 / 1000.0
            ));
        }
        Ok(Self {
            setup,
            trace,
            now: 0.0,
            jobs: Vec::new(),
            active: Vec::new(),
            services: Vec::new(),
            capacities: nodes().map(capacity).collect(),
            gpu_types: nodes().map(|group| group.gpu_type.as_ref()).collect(),
            free: nodes().map(capacity).collect(),
            health: nodes().map(|_| Health::Ready).collect(),
            outages: match trace.jobs.first().filter(|_| setup.realistic) {
                Some(first) => Outages::new(nodes().map(|group| group.gpus.into()), first.submitted, setup.seed),
                None => Outages::default(),
            },
            service_use: Vec::new(),
            services_begun: vec![false; trace.services.len()],
            pods_made: 0,
            has_gpu_jobs: trace.jobs.iter().any(|job| job.trainer.gpus > 0),
        })
    }

    /// The whole cluster, as if it were one node.
    pub fn capacity(&self) -> Needs {
        let mut total = Needs::default();
        self.capacities.iter().for_each(|node| total.add(*node, 1));
        total
    }

    /// The same without the nodes that are lost.
    pub fn usable_capacity(&self) -> Needs {
        let mut total = self.capacity();
        let lost = self.capacities.iter().zip(&self.health).filter(|(_, health)| **health == Health::Lost);
        lost.for_each(|(node, _)| total.add(*node, -1));
        total
    }

    /// GPUs, or CPUs if no job uses a GPU.
    pub fn measure(&self, needs: Needs) -> f64 {
        if self.has_gpu_jobs { needs.gpus as f64 } else { needs.millicores as f64 / 1000.0 }
    }

    pub fn unit(&self) -> &'static str {
        if self.has_gpu_jobs { "GPUs" } else { "CPUs" }
    }

    pub fn next_arrival(&self) -> Option<f64> {
        let job = self.trace.jobs.get(self.jobs.len())?.submitted;
        let services = self.trace.services.iter().zip(&self.services_begun);
        let starts = services.filter(|(_, has_begun)| !**has_begun).map(|(service, _)| service.from);
        Some(starts.chain(self.services.iter().map(|pod| pod.until)).fold(job, f64::min))
    }

    /// When a node next fails, is given up or comes back.
    pub fn next_outage(&self) -> Option<f64> {
        self.outages.next_time()
    }

    pub fn is_empty(&self) -> bool {
        self.active.is_empty()
    }

    /// Some job trains, or some service will leave.
    pub fn is_busy(&self) -> bool {
        !self.services.is_empty() || self.active.iter().any(|job| self.jobs[*job].is_whole())
    }

    pub fn waiting(&self) -> Option<&TraceJob> {
        self.active.first().map(|job| self.jobs[*job].spec)
    }

    pub fn finished(&self) -> usize {
        self.jobs.len() - self.active.len()
    }

    pub fn advance_to(&mut self, time: f64) {
        for id in self.active.clone() {
            self.train(id, time);
        }
        self.active.retain(|job| self.jobs[*job].finished.is_none());
        self.now = time;
        while let Some((node, health)) = self.outages.take(time) {
            self.change_health(node, health);
        }
    }

    fn change_health(&mut self, node: usize, health: Health) {
        self.health[node] = health;
        match health {
            // Its peers wait for it, and hold their GPUs.
            Health::Silent => {
                let hit = self.active.iter().filter(|id| self.jobs[**id].trainers.contains_key(&node));
                hit.copied().collect::<Vec<_>>().into_iter().for_each(|id| self.jobs[id].training.stop());
            }
            Health::NotReady => {}
            Health::Lost => {
                self.free[node].add(self.capacities[node], -1);
                for pod in self.services.iter_mut().filter(|pod| pod.node == Some(node)) {
                    self.free[node].add(pod.needs, 1);
                    pod.node = None;
                }
            }
            Health::Ready => self.free[node].add(self.capacities[node], 1),
        }
    }

    /// Adds the jobs that have been submitted by now, and brings the services up to date.
    pub fn take_arrivals(&mut self) {
        let time = self.now;
        for spec in self.trace.jobs[self.jobs.len()..].iter().take_while(|job| job.submitted <= time) {
            self.active.push(self.jobs.len());
            self.jobs.push(Job {
                spec,
                trainers: PodsPerNode::new(),
                support: PodsPerNode::new(),
                costs: Costs::new(spec, self.setup),
                training: Training::default(),
                gpu_seconds: 0.0,
                started: None,
                finished: None,
                resizes: 0,
                history: Vec::new(),
            });
        }
        for pod in self.services.extract_if(.., |pod| pod.until <= time) {
            pod.node.into_iter().for_each(|node| self.free[node].add(pod.needs, 1));
        }
        for (service, has_begun) in self.trace.services.iter().zip(&mut self.services_begun) {
            if service.from <= time && !std::mem::replace(has_begun, true) && time < service.until {
                for _ in 0..service.pods {
                    let Service { needs, until, .. } = *service;
                    self.services.push(ServicePod { serial: self.pods_made, needs, until, node: None });
                    self.pods_made += 1;
                }
            }
        }
        self.place_services();
    }

    fn train(&mut self, id: JobId, until: f64) {
        let job = &mut self.jobs[id];
        job.gpu_seconds += (until - self.now) * f64::from(job.size()) * job.spec.trainer.gpus as f64;
        if let Some(ended) = job.training.advance(&job.spec.work, &job.costs, self.now, until) {
            self.hold_from(id, PodsPerNode::new(), PodsPerNode::new(), ended);
            self.jobs[id].finished = Some(ended);
        }
    }

    /// Plays the scheduler, which takes the emptiest node.
    pub fn place_services(&mut self) {
        let mut hopeless = None;
        for pod in self.services.iter_mut().filter(|pod| pod.node.is_none()) {
            if hopeless != Some(pod.needs) {
                pod.node = emptiest(&self.free, pod.needs).map(|(node, _)| node);
                pod.node.into_iter().for_each(|node| self.free[node].add(pod.needs, -1));
                hopeless = pod.node.is_none().then_some(pod.needs);
            }
        }
        let used = self.services.iter().filter(|pod| pod.node.is_some()).map(|pod| self.measure(pod.needs)).sum();
        if self.service_use.last().map_or(0.0, |(_, before)| *before) != used {
            self.service_use.push((self.now, used));
        }
    }

    /// Starts a job's processes on these nodes after `delay`. They never meet if one of the nodes has failed.
    pub fn start(&mut self, id: JobId, trainers: &PodsPerNode, delay: f64) {
        let job = &mut self.jobs[id];
        let speeds = trainers.keys().map(|node| job.spec.speed_on(self.gpu_types[*node].map(|name| &**name)));
        let counts: Vec<u32> = trainers.values().copied().collect();
        let pace = job.spec.work.pace(&counts, speeds.reduce(f64::min).unwrap_or(1.0));
        if trainers.keys().all(|node| self.health[*node] == Health::Ready) {
            job.training.start(pace, counts.iter().sum(), self.now + delay, &job.costs);
        }
    }

    /// Has a job take up these nodes in place of those it has.
    pub fn hold(&mut self, id: JobId, trainers: PodsPerNode, support: PodsPerNode) {
        if (&self.jobs[id].trainers, &self.jobs[id].support) != (&trainers, &support) {
            self.hold_from(id, trainers, support, self.now);
            let job = &mut self.jobs[id];
            job.started = job.started.or(job.is_whole().then_some(self.now));
        }
    }

    fn hold_from(&mut self, id: JobId, trainers: PodsPerNode, support: PodsPerNode, from: f64) {
        let (job, mut used) = (&mut self.jobs[id], Needs::default());
        for (held, pods_per_node, needs) in
            [(&mut job.trainers, trainers, job.spec.trainer), (&mut job.support, support, job.spec.support.1)]
        {
            held.iter().for_each(|(node, pods)| self.free[*node].add(needs, (*pods).into()));
            pods_per_node.iter().for_each(|(node, pods)| self.free[*node].add(needs, -i64::from(*pods)));
            used.add(needs, pods_per_node.values().sum::<u32>().into());
            *held = pods_per_node;
        }
        let used = self.measure(used);
        self.jobs[id].history.push((from, used));
    }
}

/// The first of the nodes that fit the most such pods, and how many that is.
pub fn emptiest(free: &[Needs], needs: Needs) -> Option<(usize, u32)> {
    let fitting = free.iter().map(|free| needs.times_in(*free)).enumerate();
    fitting.rev().max_by_key(|(_, pods)| *pods).filter(|(_, pods)| *pods > 0)
}
