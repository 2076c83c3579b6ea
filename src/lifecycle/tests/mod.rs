//! One job on a make-believe cluster with a clock that the tests turn, planned by the real autoscaler.

mod bad_nodes;
mod first_start;
mod gpu_types;
mod life;
mod manifests;
mod mpi;
mod properties;
mod roles;
mod storage;
mod supervisors;
mod watching;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde_json::{Value, json};

use super::{reconcile::reconcile, runtime::paddle::ETCD, *};
use crate::{
    api::Options,
    autoscaler::{self, Memory, Settings, Snapshot},
    kinds::elastic::read_spec,
    model::*,
    suspects::Suspects,
};

const GRACE: Duration = Duration::from_secs(30);

fn spec(runtime: &str, min: u32, max: u32) -> Value {
    let container = json!({"name": "main", "image": "x", "resources": {"limits": {"nvidia.com/gpu": 1}}});
    json!({"runtime": runtime, "trainers": {"min": min, "max": max, "template": {"spec": {"containers": [container]}}}})
}

/// Adds a role with the trainers' template.
fn with_role(mut spec: Value, mut role: Value) -> Value {
    role["template"] = spec["trainers"]["template"].clone();
    spec["roles"] = spec["roles"].as_array().into_iter().flatten().cloned().chain([role]).collect();
    spec
}

fn job(spec: &Value) -> Job {
    let (spec, problem) = read_spec("job", spec, &Options::default());
    Job {
        key: JobKey { namespace: "team".into(), name: "job".into(), uid: "uid".into(), kind: Kind::ELASTIC_JOB },
        spec: spec.into(),
        problem,
        ..Job::default()
    }
}

struct Sim {
    now: Time,
    settings: JobSettings,
    job: Job,
    nodes: Vec<Arc<Node>>,
    suspects: Suspects,
    pods: Vec<Arc<Pod>>,
    /// Only the autoscaler sees these.
    foreign_pods: Vec<Arc<Pod>>,
    services: BTreeSet<String>,
    pool: Vec<PoolClaim>,
    /// What the daemon remembers of them, and all that were ever done.
    ops: (BTreeSet<ResourceOp>, Vec<ResourceOp>),
    target: Option<Target>,
    target_since: Time,
    logs: BTreeMap<Uid, Option<String>>,
    report: Option<ProgressReport>,
    watch: Option<Watch>,
    /// What the logs say if they are read as the job ends.
    last_report: Option<ProgressReport>,
    supervisors: supervisors::Supervisors,
    troubles: properties::Troubles,
    /// Every pod ever made.
    made: Vec<NewPod>,
    /// Slots whose new pods the kubelet does not start.
    slow: Vec<Slot>,
    /// The daemon dies after this many more writes.
    writes_left: usize,
    /// When it was last checked that a rest would miss nothing, and whether the job could rest.
    rest: Option<(Time, bool)>,
}

impl Sim {
    /// The job runs on nodes n1 and n2, of 2 GPUs each.
    fn start(spec: &Value) -> Self {
        Self::start_with(spec, |_| ())
    }

    fn start_with(spec: &Value, prepare: impl FnOnce(&mut Self)) -> Self {
        let allocatable = Resources::from_iter([("nvidia.com/gpu", 2), (PODS, 110)]);
        let node =
            |name: &str| Arc::new(Node { name: name.into(), allocatable: allocatable.clone(), ..Node::default() });
        let settings = JobSettings {
            restart_limit: 2,
            restart_backoff: Duration::from_secs(3),
            autoclean: false,
            scale_cooldown: Duration::ZERO,
            lost_node_timeout: Duration::from_secs(30),
            storage: StorageSettings {
                steps: vec![20 << 30, 40 << 30],
                transfer_image: Some("bellows".into()),
                ..StorageSettings::default()
            },
            ..JobSettings::default()
        };
        let mut sim = Self {
            now: Time::UNIX_EPOCH,
            settings,
            job: job(spec),
            nodes: vec![node("n1"), node("n2")],
            suspects: Suspects::default(),
            pods: Vec::new(),
            foreign_pods: Vec::new(),
            services: BTreeSet::new(),
            pool: Vec::new(),
            ops: Default::default(),
            target: None,
            target_since: Time::UNIX_EPOCH,
            logs: BTreeMap::new(),
            report: None,
            watch: None,
            last_report: None,
            supervisors: Default::default(),
            troubles: Default::default(),
            made: Vec::new(),
            slow: Vec::new(),
            writes_left: usize::MAX,
            rest: None,
        };
        prepare(&mut sim);
        sim.run(1);
        sim
    }

    fn status(&self) -> &Status {
        &self.job.status
    }

    fn edit(&mut self, spec: &Value) {
        self.job = Job { generation: self.job.generation + 1, status: self.job.status.clone(), ..job(spec) };
    }

    fn run(&mut self, seconds: u64) {
        for _ in 0..seconds {
            for _ in 0..8 {
                self.pass();
                self.play_kubelet();
                self.play_supervisors();
            }
            self.now = self.now.plus(Duration::from_secs(1));
        }
    }

    fn pass(&mut self) {
        let find_node = |name: &str| self.nodes.iter().find(|node| &*node.name == name).cloned();
        let mut lost_nodes =
            lost_nodes(&self.pods, find_node, || self.nodes.clone(), self.settings.lost_node_timeout, self.now);
        let unreachable_nodes =
            take_unreachable(&mut lost_nodes, &self.job, &self.pods, self.target.as_ref(), find_node, self.now);
        let (transfers, mut pods): (Vec<_>, Vec<_>) = self.pods.iter().cloned().partition(|pod| pod.is_transfer());
        with_reports(&mut pods, &self.supervisors.read);
        let observed = Observed {
            now: self.now,
            settings: &self.settings,
            job: &self.job,
            pods: &pods,
            transfers: &transfers,
            pool: &self.pool,
            ops_done: &self.ops.0,
            is_halt_requested: false,
            lost_nodes: &lost_nodes,
            unreachable_nodes: &unreachable_nodes,
            suspects: &self.suspects,
            services: &self.services,
            predecessor: None,
            dependencies: &[],
            placeholders: &[],
            report: self.report.as_ref(),
            target: self.target.as_ref(),
            target_since: self.target_since,
            admission: &Admission::Admitted,
            supervisor_refusal: None,
            create_error: self.troubles.refusal.as_ref(),
            warning: None,
            logs: &self.logs,
        };
        let target = self.plan(observed);
        if target.as_ref().map(|new| &new.placement) != self.target.as_ref().map(|old| &old.placement) {
            self.target_since = self.now;
        }
        let observed = Observed { target: target.as_ref(), target_since: self.target_since, ..observed };
        let mut pass = reconcile(observed);
        let is_idle = pass.actions.is_empty() && pass.status == self.job.status;
        if is_idle && self.rest.is_none_or(|(checked, _)| checked < self.now) {
            self.rest = Some((self.now, properties::rests_safely(&pass, observed)));
        }
        if pass.last_watch.is_some() && self.last_report.is_some() {
            pass = reconcile(Observed { report: self.last_report.as_ref(), ..observed });
        }
        (self.target, self.watch) = (target, pass.watch);
        self.read_reports(&pass.reports_wanted);
        if pass.status != self.job.status {
            let stored = &pass.status;
            assert_eq!(JobState::read(stored).write(History::read(stored), stored), *stored, "reading lost something");
            if self.dies() {
                return;
            }
            self.job.status = pass.status;
        }
        let is_refused = |action: &Action| self.troubles.refuses_pods && matches!(action, Action::CreatePod(_));
        let (refused, actions): (Vec<_>, Vec<_>) = pass.actions.into_iter().partition(is_refused);
        let first = CreateError { since: self.now, by_quota: false, message: "refused".into() };
        self.troubles.refusal = self.troubles.refusal.take().or(Some(first)).filter(|_| !refused.is_empty());
        for action in actions {
            if self.dies() {
                return;
            }
            self.apply(action);
        }
    }

    fn dies(&mut self) -> bool {
        let dies = self.writes_left == 0;
        self.writes_left = self.writes_left.wrapping_sub(1);
        self.target.take_if(|_| dies);
        self.ops.0.retain(|_| !dies);
        self.supervisors.read.retain(|_, _| !dies);
        dies
    }

    fn requirements(&self, role: &str) -> Arc<PodRequirements> {
        let gpus = i64::from(role == TRAINER);
        Arc::new(PodRequirements {
            requests: Resources::from_iter([("nvidia.com/gpu", gpus), (PODS, 1)]),
            ..PodRequirements::default()
        })
    }

    fn plan(&self, observed: Observed) -> Option<Target> {
        let roles = self.job.spec.roles.iter().map(|role| role.name.clone()).chain([TRAINER.into()]);
        let by_role = roles.map(|role| (role.clone(), self.requirements(&role))).collect();
        let requirements = RoleRequirements::new(&self.job, by_role);
        let Participation::Planned(job) =
            participation(observed, Some(&requirements).filter(|_| has_inputs(&self.job, &self.job.status)))
        else {
            return None;
        };
        let snapshot = Snapshot {
            now: self.now,
            nodes: self.nodes.clone(),
            pods: [&self.pods[..], &self.foreign_pods].concat(),
            jobs: vec![*job],
            ..Snapshot::default()
        };
        autoscaler::plan(&snapshot, &Settings::default(), &Memory::default()).targets.into_values().next()
    }

    fn apply(&mut self, action: Action) {
        match action {
            Action::AddFinalizer(pod) => self.change(&pod.uid, |pod| member(pod).has_finalizer = true),
            Action::RemoveFinalizer(pod) => self.change(&pod.uid, |pod| member(pod).has_finalizer = false),
            Action::Delete(pod) => self.delete(&pod.uid),
            Action::ForceDelete(pod) => {
                self.delete(&pod.uid);
                self.change(&pod.uid, |pod| pod.deletion.iter_mut().for_each(|deletion| deletion.complete = true));
            }
            Action::CreatePod(new) => self.create(new),
            Action::CreatePlaceholder(_) => panic!("no demand is shown here"),
            Action::CreateTransfer(slot) => {
                self.create(NewPod { slot, node: Some("n1".into()), attempt: 0, size: 0, supervisor: None })
            }
            Action::GiveTurn(pod, turn) => {
                self.change(&pod.uid, |pod| member(pod).storing.as_mut().unwrap().turn = Some(turn))
            }
            Action::Instruct { pod, size, instruction } => self.instruct(&pod.uid, size, &instruction),
            Action::Do(op) => {
                self.ops.0.insert(op);
                self.ops.1.push(op);
            }
            Action::CreateNetworkPolicy => {}
            Action::CreateService(slot) => {
                let manifest = service_manifest(&self.job, slot.as_ref());
                self.services.insert(manifest["metadata"]["name"].as_str().unwrap().into());
            }
            Action::DeleteService => self.services.clear(),
            Action::DeleteJob => self.job.deleting = true,
        }
    }

    fn create(&mut self, new: NewPod) {
        let name = pod_name(&self.job, &new.slot);
        assert!(self.pods.iter().all(|pod| pod.name != name), "{name} exists already");
        let stores_scratch = pod_manifest(&self.job, &new, &name, &self.settings)["spec"]["containers"][1]["name"]
            == STORE_CONTAINERS[0];
        let membership = Membership {
            owner: Some(self.job.key.clone()),
            slot: new.slot.clone(),
            attempt: new.attempt,
            size: new.size,
            revision: self.job.spec.revision.clone(),
            pin: new.node.clone(),
            address: format!("10.0.0.{}", self.made.len()),
            has_finalizer: true,
            storing: stores_scratch.then(Box::default),
            supervision: new
                .supervisor
                .map(|order| Supervision { order, in_place: true, ..Supervision::default() }.into()),
            ..Membership::default()
        };
        let (uid, requirements) = (self.made.len().to_string().as_str().into(), self.requirements(&new.slot.role));
        let membership = Some(Box::new(membership));
        self.pods.push(Arc::new(Pod {
            name,
            uid,
            requirements,
            created: self.now,
            node: new.node.clone(),
            membership,
            ..Pod::default()
        }));
        self.made.push(new);
    }

    fn change(&mut self, uid: &Uid, change: impl FnOnce(&mut Pod)) {
        self.pods.iter_mut().find(|pod| pod.uid == *uid).map(Arc::make_mut).map(change);
        let is_gone =
            |pod: &Pod| !membership(pod).has_finalizer && pod.deletion.is_some_and(|deletion| deletion.complete);
        self.pods.retain(|pod| pod.uid != *uid || !is_gone(pod));
    }

    fn delete(&mut self, uid: &Uid) {
        let deadline = self.now.plus(GRACE);
        self.change(uid, |pod| {
            pod.deletion.get_or_insert(Deletion { deadline, complete: pod.ended, is_torn: false });
            if !matches!(membership(pod).state, RunState::Exited(_)) {
                member(pod).disruption.get_or_insert(Disruption::Deleted);
            }
        });
    }

    /// A node labelled `dead` has no kubelet, whether or not anything has noticed yet.
    fn play_kubelet(&mut self) {
        for pod in self.pods.clone() {
            let is_alive =
                |node: &Arc<Node>| Some(&node.name) == pod.node.as_ref() && !node.labels.contains_key("dead");
            let (state, now) = (&membership(&pod).state, self.now);
            let has_kubelet = self.nodes.iter().any(is_alive);
            if pod.node.is_none() && pod.deletion.is_some() {
                self.change(&pod.uid, |pod| pod.deletion.iter_mut().for_each(|deletion| deletion.complete = true));
            } else if pod.ended || self.hinder(&pod) || !has_kubelet {
                continue;
            } else if pod.deletion.is_some() {
                // The worst case: it saves on SIGTERM, and exits 0.
                self.end(&pod.uid, 0);
            } else if matches!(state, RunState::Waiting(None)) && !self.slow.contains(&membership(&pod).slot) {
                self.change(&pod.uid, |pod| member(pod).state = RunState::Running { since: now });
            }
        }
    }

    fn end(&mut self, uid: &Uid, code: i32) {
        let now = self.now;
        self.change(uid, |pod| {
            let started = if let RunState::Running { since } = membership(pod).state { Some(since) } else { None };
            member(pod).state =
                RunState::Exited(Exit { code: Some(code), started, finished: Some(now), ..Exit::default() });
            member(pod).supervision.iter_mut().for_each(|supervision| supervision.is_alive = false);
            pod.ended = membership(pod).storing.is_none() || pod.deletion.is_some();
            pod.deletion.iter_mut().for_each(|deletion| deletion.complete = true);
        });
    }

    fn uid(&self, slot: &Slot) -> Uid {
        self.pods.iter().find(|pod| membership(pod).slot == *slot).unwrap().uid.clone()
    }

    fn trainer(&self, index: u32) -> Uid {
        self.uid(&Slot::trainer(index))
    }

    fn exit(&mut self, index: u32, code: i32) {
        self.end(&self.trainer(index), code);
    }

    fn times_made(&self, index: u32) -> usize {
        self.made.iter().filter(|pod| pod.slot == Slot::trainer(index)).count()
    }

    /// Phase, running trainers and restarts.
    fn state(&self) -> (Phase, u32, u32) {
        (self.status().phase, self.status().trainers.running, self.status().restarts)
    }
}

fn member(pod: &mut Pod) -> &mut Membership {
    pod.membership.as_mut().unwrap()
}
