//! Plays the API server, the kubelets and the supervisors for one job's pods.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::objects::{node_number, seconds, time};
use crate::{
    lifecycle::{self, Action, NewPod, RoleRequirements},
    model::{
        Deletion, Disruption, Exit, Installation, Job, Membership, Pod, RunState, Supervision, SupervisorLog, Time,
        TimeExt, Uid,
    },
    simulator::{costs::Costs, outages::Health, world::PodsPerNode},
    supervisor::protocol::{CommandExit, Order, Report, State},
};

const GRACE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Pods {
    stored: Vec<Arc<Pod>>,
    /// What each supervisor has last printed. The daemon reads that at once.
    logs: BTreeMap<Uid, SupervisorLog>,
    /// The pods together with their logs, as the lifecycle sees them.
    pub observed: Vec<Arc<Pod>>,
    pub services: BTreeSet<String>,
    made: u64,
    has_changed: bool,
}

/// What a pod is in the middle of.
enum Transition {
    Start,
    Run,
    Stop,
    End,
}

impl Pods {
    pub fn apply(&mut self, action: Action, job: &Job, requirements: &RoleRequirements, now: Time) {
        let delete = |pod: &mut Pod, is_forced: bool| {
            let deletion =
                pod.deletion.get_or_insert(Deletion { deadline: now.plus(GRACE), complete: false, is_torn: false });
            deletion.complete |= is_forced || pod.ended;
            member(pod).disruption.get_or_insert(Disruption::Deleted);
        };
        match action {
            Action::CreatePod(new) => self.create(new, job, requirements, now),
            Action::AddFinalizer(pod) => self.change(&pod.uid, |pod| member(pod).has_finalizer = true),
            Action::RemoveFinalizer(pod) => self.change(&pod.uid, |pod| member(pod).has_finalizer = false),
            Action::Delete(pod) => self.change(&pod.uid, |pod| delete(pod, false)),
            Action::ForceDelete(pod) => self.change(&pod.uid, |pod| delete(pod, true)),
            Action::Instruct { pod, size, instruction } => self.change(&pod.uid, |pod| {
                let member = member(pod);
                (member.attempt, member.size) = (instruction.attempt, size);
                member.supervision.iter_mut().for_each(|each| (each.order, each.told) = (instruction.order, now));
            }),
            Action::CreateService(_) => drop(self.services.insert(crate::lifecycle::service_name(job))),
            Action::DeleteService => self.services.clear(),
            // Simulated jobs have no volumes, isolation or time to live, and ask for no nodes.
            Action::GiveTurn(..)
            | Action::CreatePlaceholder(_)
            | Action::CreateTransfer(_)
            | Action::CreateNetworkPolicy
            | Action::Do(_)
            | Action::DeleteJob => {}
        }
    }

    fn create(&mut self, new: NewPod, job: &Job, requirements: &RoleRequirements, now: Time) {
        self.made += 1;
        let supervision = |order| Box::new(Supervision { order, told: now, in_place: true, ..Supervision::default() });
        let uid = format!("{}-{:09}", job.key.name, self.made);
        self.stored.push(Arc::new(Pod {
            namespace: job.key.namespace.clone(),
            name: lifecycle::pod_name(job, &new.slot),
            uid: uid.as_str().into(),
            created: now,
            requirements: requirements.by_role.get(&new.slot.role).cloned().unwrap_or_default(),
            node: new.node.clone(),
            membership: Some(Box::new(Membership {
                owner: Some(job.key.clone()),
                slot: new.slot,
                attempt: new.attempt,
                size: new.size,
                revision: job.spec.revision.clone(),
                pin: new.node,
                address: uid,
                has_finalizer: true,
                supervision: new.supervisor.map(supervision),
                ..Membership::default()
            })),
            ..Pod::default()
        }));
        self.has_changed = true;
    }

    fn change(&mut self, uid: &Uid, change: impl FnOnce(&mut Pod)) {
        let Some(at) = self.stored.iter().position(|pod| pod.uid == *uid) else { return };
        let pod = Arc::make_mut(&mut self.stored[at]);
        change(pod);
        if !member(pod).has_finalizer && pod.deletion.is_some_and(|deletion| deletion.complete) {
            self.stored.remove(at);
            self.logs.remove(uid);
        }
        self.has_changed = true;
    }

    /// Does all that is due by `now`. Returns whether anything has changed since the last call.
    pub fn advance(&mut self, now: f64, costs: &Costs, health: &[Health]) -> bool {
        loop {
            let due = self.transitions(costs, health).filter(|(due, ..)| time(*due) <= time(now));
            let due: Vec<_> = due.map(|(_, pod, transition)| (pod.clone(), transition)).collect();
            if due.is_empty() {
                break;
            }
            due.into_iter().for_each(|(pod, transition)| self.complete(&pod, transition, time(now)));
        }
        if self.has_changed {
            self.observed.clone_from(&self.stored);
            lifecycle::with_reports(&mut self.observed, &self.logs);
        }
        std::mem::take(&mut self.has_changed)
    }

    pub fn next_event(&self, costs: &Costs, health: &[Health]) -> Option<f64> {
        self.transitions(costs, health).map(|(due, ..)| due).reduce(f64::min)
    }

    /// Each with the time at which it is complete. Nothing happens on a node that has failed.
    fn transitions(&self, costs: &Costs, health: &[Health]) -> impl Iterator<Item = (f64, &Arc<Pod>, Transition)> {
        self.stored.iter().filter(|pod| !pod.ended && is_alive(pod, health)).filter_map(|pod| {
            let (member, report) = (pod.membership.as_deref()?, self.report(pod));
            let stop = if report.is_some_and(|report| report.state == State::Running) { costs.stop } else { 0.0 };
            if let Some(deletion) = pod.deletion {
                return Some((seconds(deletion.deadline.minus(GRACE)) + stop, pod, Transition::End));
            }
            if matches!(member.state, RunState::Waiting(_)) {
                return Some((seconds(pod.created) + costs.pod_start, pod, Transition::Start));
            }
            let (Supervision { order, told, .. }, report) = (member.supervision.as_deref()?, report?);
            match order {
                Order::Run if report.attempt < member.attempt || report.state == State::Waiting => {
                    Some((seconds(*told), pod, Transition::Run))
                }
                Order::Stop if report.state != State::Stopped => Some((seconds(*told) + stop, pod, Transition::Stop)),
                Order::Exit => Some((seconds(*told) + stop, pod, Transition::End)),
                Order::Wait | Order::Run | Order::Stop => None,
            }
        })
    }

    fn complete(&mut self, pod: &Pod, transition: Transition, now: Time) {
        let attempt = pod.membership.as_ref().map_or(0, |member| member.attempt);
        let stopped = CommandExit { was_stopped: true, ..CommandExit::default() };
        let (state, exit) = match transition {
            Transition::Start => (State::Waiting, None),
            Transition::Run => (State::Running, None),
            Transition::Stop | Transition::End => (State::Stopped, Some(stopped)),
        };
        let report = Report { attempt, state, exit, has_peers: Some(true), ..Report::default() };
        self.logs.insert(pod.uid.clone(), SupervisorLog { tried: now, read: Some(now), report: Some(report) });
        self.change(&pod.uid, |pod| {
            match transition {
                Transition::Start => member(pod).state = RunState::Running { since: now },
                Transition::Run | Transition::Stop => {}
                Transition::End => {
                    member(pod).state =
                        RunState::Exited(Exit { code: Some(0), finished: Some(now), ..Exit::default() });
                    pod.deletion.iter_mut().for_each(|deletion| deletion.complete = true);
                    pod.ended = true;
                }
            }
            let is_alive = !pod.ended;
            if let Some(supervision) = &mut member(pod).supervision {
                (supervision.installation, supervision.is_alive) = (Installation::Done, is_alive);
            }
        });
    }

    fn report(&self, pod: &Pod) -> Option<&Report> {
        self.logs.get(&pod.uid)?.report.as_ref()
    }

    /// The trainers and the supporting pods that hold capacity.
    pub fn holding(&self) -> (PodsPerNode, PodsPerNode) {
        let of = |trainers| per_node(self.stored.iter().filter(|pod| !pod.ended && is_trainer(pod) == trainers));
        (of(true), of(false))
    }

    /// The attempt whose processes all run, and where they do.
    pub fn group(&self) -> Option<(u32, PodsPerNode)> {
        let runs = |pod: &&Arc<Pod>| {
            let order = pod.membership.as_ref().and_then(|member| Some(member.supervision.as_ref()?.order));
            let is_running = self.report(pod).is_some_and(|report| report.state == State::Running);
            pod.deletion.is_none() && order == Some(Order::Run) && is_running
        };
        let running: Vec<_> = self.stored.iter().filter(runs).collect();
        let first = running.first()?.membership.as_ref()?;
        (running.len() == first.size as usize).then(|| (first.attempt, per_node(running.into_iter())))
    }
}

fn member(pod: &mut Pod) -> &mut Membership {
    pod.membership.get_or_insert_default()
}

fn is_trainer(pod: &Pod) -> bool {
    pod.membership.as_ref().is_some_and(|member| member.slot.is_trainer())
}

fn is_alive(pod: &Pod, health: &[Health]) -> bool {
    pod.node.as_ref().is_some_and(|node| health[node_number(node)] == Health::Ready)
}

fn per_node<'p>(pods: impl Iterator<Item = &'p Arc<Pod>>) -> PodsPerNode {
    let mut counts = PodsPerNode::new();
    pods.filter_map(|pod| pod.node.as_ref()).for_each(|node| *counts.entry(node_number(node)).or_default() += 1);
    counts
}
