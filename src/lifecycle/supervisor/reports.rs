//! Which supervisors' reports to read, and what they say of their pods.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use crate::lifecycle::{ActiveJob, Observed, exit, manifests::grace_period, membership, running_since, supervision};
use crate::model::{Disruption, Exit, Pod, RunState, SupervisorLog, Time, TimeExt, Uid};
use crate::supervisor::{
    log::latest_report,
    protocol::{Order, Report, State},
};

/// How long a supervisor has to answer. The kubelet usually passes an instruction on within a second.
pub(super) const ANSWER_PATIENCE: Duration = Duration::from_secs(20);
/// The shortest and longest time between reads while a group stops.
const WHILE_STOPPING: (Duration, Duration) = (Duration::from_millis(150), Duration::from_secs(2));
/// The same while a pod is not ready, which may also be because nothing reaches its probe's port.
const WHILE_NOT_READY: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(10));
/// The same until a group is known to have formed.
const WHILE_FORMING: (Duration, Duration) = (Duration::from_secs(3), Duration::from_secs(60));
const KILLED: i32 = 137;

/// The pods as the lifecycle is to see them: a command that has ended under a supervisor counts as its container's exit.
pub fn with_reports(pods: &mut [Arc<Pod>], logs: &BTreeMap<Uid, SupervisorLog>) {
    for pod in pods.iter_mut().filter(|pod| supervision(pod).is_some()) {
        let pod = Arc::make_mut(pod);
        let Some(member) = pod.membership.as_deref_mut() else { continue };
        let Some(supervision) = member.supervision.as_deref_mut() else { continue };
        supervision.log = logs.get(&pod.uid).cloned();
        let RunState::Running { since } = &mut member.state else { continue };
        if supervision.order == Order::Run {
            *since = supervision.told.max(*since);
        }
        let report = supervision.log.as_ref().and_then(|log| log.report.as_ref());
        let Some(report) = report.filter(|report| report.attempt == member.attempt && report.state >= State::Exited)
        else {
            continue;
        };
        // The supervisor exits in a moment. Only the pod's status is a success that cannot be lost, and only that tells
        // why the kubelet stopped it.
        if supervision.order == Order::Run
            && report.exit.as_ref().is_some_and(|exit| exit.code == 0 || exit.was_stopped)
        {
            continue;
        }
        let (ended, time) = (report.exit.as_ref(), |seconds| Time::from_timestamp(seconds, 0));
        if ended.is_none_or(|exit| exit.was_stopped) {
            member.disruption.get_or_insert(Disruption::Stopped);
        }
        member.state = RunState::Exited(Exit {
            container: member.container.clone(),
            code: ended.map(|exit| exit.code),
            reason: if ended.is_some_and(|exit| exit.ran_out_of_memory) { "OOMKilled" } else { "Error" }.into(),
            message: String::new(),
            started: ended.and_then(|exit| time(exit.started)).or(Some(*since)),
            finished: ended.and_then(|exit| time(exit.finished)),
        });
    }
}

/// The latest report about the pod's attempt. The last one of a run that succeeds is also in its termination message.
pub(super) fn report(pod: &Pod) -> Option<Report> {
    let last = exit(pod).and_then(|exit| latest_report(&exit.message, &pod.uid));
    let read = || supervision(pod)?.log.as_ref()?.report.clone();
    last.or_else(read).filter(|report| report.attempt == membership(pod).attempt)
}

pub(super) fn state(pod: &Pod) -> Option<State> {
    report(pod).map(|report| report.state)
}

/// Whether the supervisor has had the time to do as it was told, and its log shows that it has not.
pub fn is_silent(job: &ActiveJob, pod: &Pod) -> bool {
    let Some(supervision) = supervision(pod).filter(|supervision| supervision.in_place && supervision.is_alive) else {
        return false;
    };
    let Some(SupervisorLog { tried, read: Some(read), .. }) = supervision.log else { return false };
    let told = supervision.told.max(running_since(pod).unwrap_or_default());
    let waited = tried.since(told);
    match (supervision.order, state(pod)) {
        // A log that cannot be read is no reason to disturb a group that may be training.
        (Order::Run, None | Some(State::Waiting)) => {
            supervision.unready_since.is_some_and(|since| read.since(since.max(told)) >= ANSWER_PATIENCE)
        }
        (Order::Wait | Order::Run, _) | (Order::Stop | Order::Exit, Some(State::Stopped)) => false,
        (Order::Stop | Order::Exit, Some(State::Stopping)) => {
            waited >= ANSWER_PATIENCE + grace_period(job.spec, &membership(pod).slot)
        }
        (Order::Stop | Order::Exit, _) => waited >= ANSWER_PATIENCE,
    }
}

pub fn failed_to_rerun(pod: &Pod) -> bool {
    report(pod).and_then(|report| report.exit).is_some_and(|exit| exit.failed_to_rerun)
}

/// Whether something killed the supervisor itself. It would have reported the end of a command that was killed.
pub fn was_killed(observed: &Observed, pod: &Pod) -> bool {
    let is_dead = supervision(pod).is_some_and(|supervision| !supervision.is_alive);
    let Some(Some(log)) = observed.logs.get(&pod.uid).filter(|_| is_dead) else { return false };
    let said_so = |report: Report| report.attempt == membership(pod).attempt && report.state >= State::Stopping;
    exit(pod).is_some_and(|exit| exit.code == Some(KILLED) && exit.reason == "Error")
        && !latest_report(log, &pod.uid).is_some_and(said_so)
}

/// A pod whose log is to be read for its supervisor's report.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReportWanted {
    pub pod: Arc<Pod>,
    pub due: Time,
    /// The job waits for it.
    pub is_urgent: bool,
}

/// A group that has formed and runs needs none, unless it has a launcher, whose next `mpirun` may be a smaller one.
pub fn reports_wanted(job: &ActiveJob) -> Vec<ReportWanted> {
    let now = job.observed.now;
    let next_read = |pod: &Arc<Pod>, interval: Duration, is_urgent| {
        let tried = supervision(pod)?.log.as_ref().map(|log| log.tried.plus(interval));
        Some(ReportWanted { pod: pod.clone(), due: tried.unwrap_or(now), is_urgent })
    };
    let spaced = |since: Time, (shortest, longest)| (now.since(since) / 8).clamp(shortest, longest);
    let stopping = job.pods.outdated.iter().filter_map(|pod| {
        let supervision = supervision(pod).filter(|supervision| supervision.in_place && supervision.is_alive)?;
        let is_awaited = match supervision.order {
            _ if pod.deletion.is_some() => false,
            Order::Wait | Order::Run => supervision.log.is_none(),
            Order::Stop | Order::Exit => state(pod) != Some(State::Stopped),
        };
        next_read(pod, spaced(supervision.told, WHILE_STOPPING), true).filter(|_| is_awaited)
    });
    let is_in_doubt =
        |pod: &&Arc<Pod>| job.history.supervisor.group_formed != Some(true) && job.spec.ranks(membership(pod).size) > 1;
    let witness = match job.spec.runtime.has_launcher {
        true => job.pods.current.get(&job.spec.first_rank()).copied(),
        false => job.pods.trainers().last().filter(is_in_doubt),
    };
    let running = job.pods.current.values().filter_map(|pod| {
        let supervision = supervision(pod).filter(|supervision| supervision.order == Order::Run)?;
        let since = running_since(pod).filter(|_| pod.deletion.is_none())?;
        // The first probe takes a moment to come.
        let not_at_once = |read: ReportWanted| ReportWanted { due: read.due.max(since.plus(WHILE_FORMING.0)), ..read };
        if let Some(unready) = supervision.unready_since.filter(|_| supervision.in_place).map(|time| time.max(since)) {
            let is_news = now.since(unready) < ANSWER_PATIENCE;
            return next_read(pod, spaced(unready, WHILE_NOT_READY), is_news).map(not_at_once);
        }
        let is_witness = witness.is_some_and(|witness| witness.uid == pod.uid);
        next_read(pod, spaced(since, WHILE_FORMING), false).filter(|_| is_witness).map(not_at_once)
    });
    stopping.chain(running).collect()
}
