//! A pod and, for our own, what its status says of how it is doing.

use std::time::Duration;

use chrono::TimeDelta;
use kube::core::ObjectMeta;
use serde::Deserialize;

use super::{
    Cached, Context, Decode, NAMES, Object, PodSpec, Quantities, REQUIREMENTS, Wire, namespace,
    requirements::Requirements, time,
};
use crate::{
    api::labels,
    model::{
        Blocker, Deletion, Disruption, Exit, Installation, Membership, PLACEHOLDER, Pod, RunState, STORE_CONTAINERS,
        SUPERVISOR_CONTAINER, Slot, Storing, Supervision, Time, TimeExt, Unschedulable, keep_start, printable,
    },
    supervisor::protocol::Instruction,
};

/// A deletion completes within this long of the containers stopping, and takes that time as its timestamp.
const DELETION_LAG: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    reason: String,
    pub message: String,
    observed_generation: Option<i64>,
    nominated_node_name: Option<String>,
    #[serde(rename = "podIP")]
    pod_ip: String,
    conditions: Vec<Condition>,
    /// Where a resize in place stood, before that became a condition in Kubernetes 1.33.
    resize: String,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    reason: String,
    message: String,
    pub last_transition_time: Option<Time>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    name: String,
    state: ContainerState,
    last_state: ContainerState,
    ready: bool,
    resources: Option<Requirements>,
    allocated_resources: Quantities,
    pub restart_count: u32,
}

impl ContainerStatus {
    pub fn last_exit(&self) -> Exit {
        let details = self.state.terminated.as_ref().or(self.last_state.terminated.as_ref());
        details.map_or(Exit { container: self.name.clone(), ..Exit::default() }, |details| details.exit(&self.name))
    }

    pub fn blocker(&self) -> Option<Blocker> {
        let Details { reason, message, .. } = self.state.waiting.as_ref()?;
        let why = brief(format!("{reason}: {message}").trim_end_matches(": "));
        match reason.as_str() {
            "" | "ContainerCreating" | "PodInitializing" => None,
            _ if reason.contains("Image") => Some(Blocker::Image(why)),
            _ => Some(Blocker::Setup(why)),
        }
    }

    fn is_waiting_for(&self, reason: &str) -> bool {
        self.state.waiting.as_ref().is_some_and(|waiting| waiting.reason == reason)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Option<Details>,
    running: Option<Details>,
    terminated: Option<Details>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Details {
    reason: String,
    message: String,
    exit_code: i32,
    started_at: Option<Time>,
    finished_at: Option<Time>,
}

impl Details {
    fn exit(&self, container: &str) -> Exit {
        let Self { reason, message, exit_code, started_at: started, finished_at: finished } = self.clone();
        Exit { container: container.into(), code: Some(exit_code), reason, message, started, finished }
    }
}

impl Cached for Pod {
    fn group(&self) -> Option<&str> {
        self.owner().map(|job| job.uid.as_str()).or(self.details.as_ref().map(|details| details.index_key()))
    }

    /// Having watched it, we know whether the deletion or the exit came first. Timestamps leave that in doubt.
    fn follow(&mut self, earlier: &Self) {
        let (Some(member), Some(before)) = (&mut self.membership, &earlier.membership) else { return };
        match (&before.disruption, &before.state, &member.disruption) {
            (Some(_), _, None | Some(Disruption::Deleted)) => member.disruption = before.disruption.clone(),
            (None, RunState::Exited(_), Some(Disruption::Deleted)) => member.disruption = None,
            _ => {}
        }
    }
}

impl Decode for Pod {
    type Wire = Object<PodSpec, PodStatus>;

    fn decode(wire: Self::Wire, context: &Context) -> Option<Self> {
        let is_covered = context.covers(&wire.metadata);
        let membership = membership(&wire, context).filter(|_| is_covered).map(Box::new);
        let mut readers = context.pod_readers.iter().filter(|_| is_covered);
        let details = readers.find_map(|read| read(&wire, membership.is_some()));
        let Object { metadata, mut spec, status, .. } = wire;
        if status.is_final() && membership.is_none() && details.is_none() {
            return None;
        }
        let created = metadata.creation_timestamp.as_ref().map(time).unwrap_or_default();
        let is_error = |c: &Condition| c.reason == "SchedulerError" && membership.is_some();
        let is_refusal = |c: &&Condition| {
            c.kind == "PodScheduled" && c.status == "False" && (c.reason == "Unschedulable" || is_error(c))
        };
        let unschedulable =
            status.conditions.iter().find(is_refusal).filter(|_| spec.node_name.is_none()).map(|refusal| {
                // What follows is about preemption, and is the same for nearly every pod.
                let message = brief(refusal.message.split(" preemption: ").next().unwrap_or_default());
                Unschedulable {
                    since: refusal.last_transition_time.unwrap_or(created),
                    message,
                    is_error: is_error(refusal),
                }
            });
        status.apply_resize(&mut spec);
        let mut requirements = spec.footprint();
        if unschedulable.is_some() {
            requirements.constraints = spec.constraints();
            requirements.constraints.unmodelled |= spec.claims().next().is_some();
        } else if let Some(member) = &membership {
            // A job whose spec has become invalid is planned with these.
            requirements.constraints = spec.constraints();
            member.pin.iter().for_each(|node| requirements.constraints.unpin(node));
        }
        let is_placeholder = membership.as_ref().is_some_and(|member| &*member.slot.role == PLACEHOLDER);
        let complete = metadata.deletion_grace_period_seconds.unwrap_or(0) == 0;
        let is_torn = complete && metadata.finalizers.iter().flatten().next().is_none();
        Some(Self {
            namespace: NAMES.share(namespace(&metadata)),
            uid: metadata.uid.as_deref()?.into(),
            deletion: metadata.deletion_timestamp.as_ref().map(|at| Deletion { deadline: time(at), complete, is_torn }),
            name: metadata.name?,
            created,
            labels: metadata.labels.iter().flatten().collect(),
            requirements: REQUIREMENTS.share(requirements),
            nominated: status.nominated_node_name.as_deref().filter(|_| spec.node_name.is_none()).map(Into::into),
            node: spec.node_name.map(|name| NAMES.share(name.as_str())),
            unschedulable,
            ended: status.is_final(),
            has_create_error: status.has_create_error(),
            is_placeholder,
            membership,
            details,
        })
    }
}

/// A pod is ours if it has our finalizer, or both our label and one of our jobs as its controller.
fn membership(Object { metadata, spec, status, .. }: &Wire<Pod>, context: &Context) -> Option<Membership> {
    let label = |name: &str| metadata.labels.as_ref()?.get(name).map(String::as_str);
    let note = |name: &str| metadata.annotations.as_ref()?.get(name).map(String::as_str);
    let number = |text: Option<&str>| text.and_then(|text| text.parse().ok()).unwrap_or(0);
    let (owner, has_finalizer) =
        (context.owner(metadata), metadata.finalizers.iter().flatten().any(|name| name == labels::FINALIZER));
    if !has_finalizer && (owner.is_none() || label(labels::JOB).is_none()) {
        return None;
    }
    let container =
        note(labels::CONTAINER).or(spec.containers.first().map(|container| &*container.name)).unwrap_or_default();
    let state = status.run_state(spec, container);
    Some(Membership {
        owner,
        slot: Slot { role: NAMES.share(label(labels::ROLE).unwrap_or_default()), index: number(label(labels::INDEX)) },
        attempt: number(note(labels::ATTEMPT)),
        size: number(note(labels::SIZE)),
        revision: note(labels::REVISION).unwrap_or_default().into(),
        pin: note(labels::PIN).map(|node| NAMES.share(node)),
        scheduled: (status.conditions.iter())
            .find(|condition| condition.kind == "PodScheduled" && condition.status == "True")
            .and_then(|condition| condition.last_transition_time),
        address: status.pod_ip.clone(),
        container: container.into(),
        has_finalizer,
        disruption: status.disruption(metadata, &state),
        restarts_in_place: status
            .container(container)
            .filter(|main| main.restart_count > 0)
            .map(|main| (main.restart_count, main.last_exit())),
        is_initialising: status.init_container_statuses.iter().any(|init| init.state.running.is_some()),
        supervision: note(labels::INSTRUCTION).and_then(|told| status.supervision(told, container)).map(Box::new),
        state,
        storing: spec.containers.iter().any(|container| container.name == STORE_CONTAINERS[0]).then(|| {
            let message = |name| Some(status.container(name)?.state.terminated.as_ref()?.message.clone());
            Storing {
                turn: note(labels::TURN).and_then(|turn| turn.parse().ok()),
                messages: STORE_CONTAINERS.map(message),
            }
            .into()
        }),
    })
}

impl PodStatus {
    fn is_final(&self) -> bool {
        self.phase == "Succeeded" || self.phase == "Failed"
    }

    fn apply_resize(&self, spec: &mut PodSpec) {
        let is_refusal =
            |condition: &Condition| condition.kind == "PodResizePending" && condition.reason == "Infeasible";
        let is_infeasible = self.resize == "Infeasible" || self.conditions.iter().any(is_refusal);
        for container in self.all_containers() {
            if let Some(actual) = &container.resources {
                spec.hold(&container.name, actual, &container.allocated_resources, is_infeasible);
            }
        }
    }

    /// The kubelet would not admit it.
    pub fn was_rejected(&self) -> bool {
        self.reason.starts_with("OutOf")
            || self.reason == "UnexpectedAdmissionError"
            || self.message.starts_with("Pod was rejected")
    }

    /// Services leave it out.
    pub fn is_unready(&self) -> bool {
        self.conditions.iter().any(|condition| condition.kind == "Ready" && condition.status != "True")
    }

    pub fn all_containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.init_container_statuses.iter().chain(&self.container_statuses)
    }

    fn container(&self, name: &str) -> Option<&ContainerStatus> {
        self.container_statuses.iter().find(|status| status.name == name)
    }

    fn supervision(&self, instruction: &str, main: &str) -> Option<Supervision> {
        let Instruction { order, time, in_place, .. } = serde_json::from_str(instruction).ok()?;
        let installer = self.init_container_statuses.iter().find(|init| init.name == SUPERVISOR_CONTAINER);
        let installation = match installer.map(|init| (init.blocker(), &init.state.terminated)) {
            Some((Some(Blocker::Image(why) | Blocker::Setup(why)), _)) => Installation::Failed(why),
            Some((None, Some(ended))) if ended.exit_code == 0 => Installation::Done,
            // The kubelet also ends the containers of a pod that it evicts.
            Some((None, Some(ended))) if self.reason.is_empty() => {
                Installation::Failed(brief(&format!("exit code {}: {}", ended.exit_code, ended.message.trim())))
            }
            _ => Installation::Pending,
        };
        let (main, mut conditions) = (self.container(main), self.conditions.iter());
        let changed =
            conditions.find(|condition| condition.kind == "ContainersReady").and_then(|c| c.last_transition_time);
        Some(Supervision {
            order,
            told: Time::from_timestamp(time, 0)?,
            in_place,
            installation,
            is_alive: main.is_some_and(|main| main.state.running.is_some()),
            unready_since: (!main.is_some_and(|main| main.ready)).then(|| changed.unwrap_or_default()),
            log: None,
        })
    }

    fn has_create_error(&self) -> bool {
        let containers = &self.container_statuses;
        !containers.is_empty() && containers.iter().all(|container| container.is_waiting_for("CreateContainerError"))
    }

    fn run_state(&self, spec: &PodSpec, main: &str) -> RunState {
        let has_failed = |main: &&ContainerStatus| {
            main.is_waiting_for("CrashLoopBackOff")
                || main.state.terminated.as_ref().is_some_and(|ended| ended.exit_code != 0)
        };
        if let Some(main) =
            self.container(main).filter(has_failed).filter(|_| spec.restart_policy == "OnFailure" && !self.is_final())
        {
            return RunState::Restarting(main.last_exit());
        }
        let state = |name: &str| self.container(name).map(|status| &status.state);
        let ended = |name: &str| state(name).and_then(|state| state.terminated.as_ref());
        let exit = |container: &str, details: &Details| Exit {
            // Stopped by the kubelet for a deadline or a limit, a program that saves and exits 0 has not finished.
            code: Some(details.exit_code).filter(|code| *code != 0 || self.phase != "Failed" || self.reason.is_empty()),
            reason: if self.reason.is_empty() { &details.reason } else { &self.reason }.clone(),
            message: if details.message.is_empty() { &self.message } else { &details.message }.clone(),
            ..details.exit(container)
        };
        // The kubelet says why it stopped a pod only with the final phase. A live sidecar keeps that from coming.
        let is_settled = self.is_final() || spec.containers.iter().any(|container| ended(&container.name).is_none());
        if let Some(details) = ended(main).filter(|_| is_settled) {
            return RunState::Exited(exit(main, details));
        }
        if self.is_final() {
            let failed = |status: &ContainerStatus| {
                Some(exit(&status.name, status.state.terminated.as_ref().filter(|d| d.exit_code != 0)?))
            };
            let (reason, message) = (self.reason.clone(), self.message.clone());
            let unreported = Exit { container: main.into(), reason, message, ..Exit::default() };
            return RunState::Exited(match self.phase.as_str() {
                "Succeeded" => Exit { code: Some(0), ..unreported },
                _ => self.init_container_statuses.iter().rev().find_map(failed).unwrap_or(unreported),
            });
        }
        match state(main).map(|state| state.running.as_ref().or(state.terminated.as_ref())) {
            Some(Some(details)) => RunState::Running { since: details.started_at.unwrap_or_default() },
            None if self.phase == "Running" => RunState::Running { since: Time::default() },
            _ => RunState::Waiting(self.all_containers().find_map(ContainerStatus::blocker)),
        }
    }

    fn disruption(&self, metadata: &ObjectMeta, state: &RunState) -> Option<Disruption> {
        let exit = if let RunState::Exited(exit) = state { Some(exit) } else { None };
        let why = |text: &str, fallback: &str| brief(if text.is_empty() { fallback } else { text });
        let target =
            self.conditions.iter().find(|condition| condition.kind == "DisruptionTarget" && condition.status == "True");
        let over_own_limit =
            ["exceeds the total limit", "exceeded its local ephemeral storage limit", "Usage of EmptyDir volume"];
        match self.reason.as_str() {
            "Evicted" if over_own_limit.iter().any(|words| self.message.contains(words)) => return None,
            "Evicted" => return Some(Disruption::NodePressure(why(&self.message, &self.reason))),
            "Terminated" | "Shutdown" | "NodeShutdown" | "NodeLost" | "Preempting" => {
                return Some(Disruption::Evicted(why(&self.message, &self.reason)));
            }
            reason if self.was_rejected() => return Some(Disruption::Rejected(why(&self.message, reason))),
            _ => {}
        }
        let finished_first = |target: &Condition| {
            let done = exit.filter(|exit| exit.code == Some(0)).and_then(|exit| exit.finished);
            target.reason != "TerminationByKubelet"
                && done.zip(target.last_transition_time).is_some_and(|(done, hit)| done < hit)
        };
        // The condition alone may be left over from an eviction that never happened.
        match target.filter(|_| exit.is_some() || metadata.deletion_timestamp.is_some()) {
            Some(target) if finished_first(target) => None,
            Some(target) => Some(Disruption::Evicted(why(&target.message, &target.reason))),
            None => self.was_deleted_unfinished(metadata, exit).then_some(Disruption::Deleted),
        }
    }

    /// Judged from the object alone, as it must be when both things happened while the daemon was down.
    fn was_deleted_unfinished(&self, metadata: &ObjectMeta, exit: Option<&Exit>) -> bool {
        let Some(deadline) = metadata.deletion_timestamp.as_ref().map(time) else { return false };
        let Some(exit) = exit else { return true };
        let grace = metadata.deletion_grace_period_seconds.unwrap_or(0);
        let asked =
            TimeDelta::try_seconds(grace).and_then(|grace| deadline.checked_sub_signed(grace)).unwrap_or(deadline);
        let Some(finished) = exit.finished else { return exit.code != Some(0) };
        // Deleting raises the generation, so a kubelet that reports the new one had seen the deletion.
        let kubelet_knew = self.observed_generation.is_some() && self.observed_generation >= metadata.generation;
        finished > asked
            || (asked.since(finished) <= DELETION_LAG && (grace > 0 || kubelet_knew || exit.code != Some(0)))
    }
}

/// The kubelet's or the scheduler's text, fit for a status.
pub fn brief(text: &str) -> String {
    printable(keep_start(text, 500))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn at(second: u32) -> String {
        format!("2026-01-01T00:00:{second:02}Z")
    }

    fn exited(code: i32, second: u32) -> Value {
        let state = json!({"terminated": {"exitCode": code, "finishedAt": at(second)}});
        json!({"phase": if code == 0 { "Succeeded" } else { "Failed" }, "containerStatuses": [{"name": "main", "state": state}]})
    }

    fn with(mut status: Value, field: &str, value: Value) -> Value {
        status[field] = value;
        status
    }

    fn pod(status: Value, deleted_at: Option<u32>) -> Pod {
        let metadata = json!({
            "name": "p", "uid": "p", "finalizers": [labels::FINALIZER], "generation": 2, "deletionTimestamp": deleted_at.map(at),
        });
        let wire = json!({"metadata": metadata, "spec": {"containers": [{"name": "main"}]}, "status": status});
        Pod::decode(from_value(wire).unwrap(), &Context::default()).unwrap()
    }

    fn disruption(pod: Pod) -> String {
        format!("{:?}", pod.membership.unwrap().disruption)
    }

    #[test]
    fn the_clusters_doing_is_told_from_the_programs() {
        let evicted =
            |message: &str| with(with(exited(137, 10), "reason", json!("Evicted")), "message", json!(message));
        let preempted =
            json!([{"type": "DisruptionTarget", "status": "True", "reason": "Preempted", "lastTransitionTime": at(9)}]);
        for (status, deleted_at, verdict) in [
            (exited(1, 10), None, "None"),
            (exited(1, 10), Some(50), "None"),
            (exited(0, 10), Some(11), "None"),
            (exited(1, 10), Some(11), "Some(Deleted)"),
            (exited(0, 10), Some(9), "Some(Deleted)"),
            (with(exited(0, 10), "observedGeneration", json!(2)), Some(11), "Some(Deleted)"),
            (json!({"phase": "Running"}), Some(9), "Some(Deleted)"),
            (with(exited(0, 10), "conditions", preempted.clone()), Some(11), "Some(Evicted(\"Preempted\"))"),
            (json!({"phase": "Running", "conditions": preempted}), None, "None"),
            (with(exited(143, 10), "reason", json!("Terminated")), None, "Some(Evicted(\"Terminated\"))"),
            (evicted("low on memory"), None, "Some(NodePressure(\"low on memory\"))"),
            (evicted("Usage of EmptyDir volume \"x\" exceeds the limit"), None, "None"),
            (json!({"phase": "Failed", "reason": "OutOfcpu"}), None, "Some(Rejected(\"OutOfcpu\"))"),
        ] {
            assert_eq!(disruption(pod(status.clone(), deleted_at)), verdict, "{status} deleted at {deleted_at:?}");
        }
    }

    #[test]
    fn what_was_watched_settles_whether_deletion_or_exit_came_first() {
        let mut saved_and_left = pod(exited(0, 10), Some(11));
        saved_and_left.follow(&pod(json!({"phase": "Running"}), Some(40)));
        let mut crashed = pod(exited(1, 10), Some(11));
        crashed.follow(&pod(exited(1, 10), None));
        assert_eq!([disruption(saved_and_left), disruption(crashed)], ["Some(Deleted)", "None"]);
    }

    #[test]
    fn an_exit_is_not_judged_before_the_kubelet_has_said_why() {
        let state = pod(with(exited(137, 10), "phase", json!("Running")), None).membership.unwrap().state;
        assert!(matches!(state, RunState::Running { .. }));
    }

    #[test]
    fn a_transfer_has_ended_though_a_meshs_sidecar_runs_on() {
        let metadata = json!({
            "name": "p", "uid": "p", "finalizers": [labels::FINALIZER], "annotations": {labels::CONTAINER: "transfer"},
        });
        let status = json!({"phase": "Running", "containerStatuses": [
            {"name": "linkerd-proxy", "state": {"running": {}}},
            {"name": "transfer", "state": {"terminated": {"exitCode": 0, "message": "result"}}},
        ]});
        let spec = json!({"containers": [{"name": "linkerd-proxy"}, {"name": "transfer"}]});
        let wire = from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap();
        let state = Pod::decode(wire, &Context::default()).unwrap().membership.unwrap().state;
        assert!(matches!(state, RunState::Exited(exit) if exit.message == "result"));
    }

    #[test]
    fn an_exit_of_zero_at_the_pods_deadline_is_no_success() {
        let status = with(with(exited(0, 10), "phase", json!("Failed")), "reason", json!("DeadlineExceeded"));
        let RunState::Exited(exit) = pod(status, None).membership.unwrap().state else { panic!("still running") };
        assert_eq!((exit.code, &*exit.reason), (None, "DeadlineExceeded"));
    }

    #[test]
    fn a_pod_that_is_resized_in_place_counts_as_the_scheduler_counts_it() {
        for (wanted, allocated, actual, pending, millicores) in [
            ("2", "2", "2", "", 2000),
            ("1", "1", "4", "", 4000),
            ("8", "2", "2", "Deferred", 8000),
            ("1", "6", "2", "", 6000),
            ("999", "2", "2", "Infeasible", 2000),
        ] {
            let cpus = |amount: &str| json!({"requests": {"cpu": amount}});
            let status = json!({
                "conditions": [{"type": "PodResizePending", "status": "True", "reason": pending}],
                "containerStatuses": [{"name": "main", "resources": cpus(actual), "allocatedResources": {"cpu": allocated}}],
            });
            let spec = json!({"containers": [{"name": "main", "resources": cpus(wanted)}]});
            let wire = from_value(json!({"metadata": {"name": "p", "uid": "p"}, "spec": spec, "status": status}));
            let pod = Pod::decode(wire.unwrap(), &Context::default()).unwrap();
            assert_eq!(pod.requirements.requests.get("cpu"), millicores, "{status}");
        }
    }

    #[test]
    fn a_failed_init_container_is_the_pods_exit() {
        let init = json!([{"name": "fetch", "state": {"terminated": {"exitCode": 7}}}]);
        let state = pod(json!({"phase": "Failed", "initContainerStatuses": init}), None).membership.unwrap().state;
        assert_eq!(state, RunState::Exited(Exit { container: "fetch".into(), code: Some(7), ..Exit::default() }));
    }
}
