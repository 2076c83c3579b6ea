//! Whether a job's trainers work as one group, or each trains alone.

use super::{
    command::{may_need_supervisor, why_alone},
    reports::report,
};
use crate::lifecycle::{ActiveJob, Ending, Observed, exit, membership, running_since, supervision};
use crate::model::{History, TimeExt};
use crate::supervisor::protocol::PEER_PATIENCE;

const IF_ON_PURPOSE: &str = "if they are meant to work alone, set spec.runtime to Independent";
const IDLE_SLOTS: &str = "some of its trainers' slots have no rank, so they are idle; run mpirun with no -np, or with \
     -np $(BELLOWS_MPI_RANKS), or set BELLOWS_MPI_SLOTS to the ranks that one trainer is to run. If mpirun has not \
     started at all, the launcher's log names the trainer that it waits for";

/// Once a group has formed, later attempts of the same spec are taken to form one too. That is not so with a launcher,
/// whose command may name a number of ranks that suits only one size.
///
/// A trainer that has met nobody may be waiting for a peer that is slow to start, and a very short connection may show at
/// only one of its ends. So its word counts only once all have run for a while, or the job has its `ending` and no
/// other trainer has ended in doubt.
pub fn group_formed(job: &ActiveJob, ending: Option<&Ending>) -> Option<bool> {
    let has_had_time = |slot| {
        let since = job.pods.current.get(slot).and_then(|pod| running_since(pod));
        since.is_some_and(|since| job.observed.now.since(since) >= PEER_PATIENCE)
            || job.history.completed.contains(slot)
    };
    let ended_in_doubt = |slot| {
        let pod = job.pods.current.get(slot).filter(|pod| exit(pod).is_some());
        pod.is_some_and(|pod| report(pod).is_none_or(|report| report.has_peers.is_none()))
    };
    let mut ranked = job.state.placement.keys().filter(|slot| job.spec.is_ranked(slot));
    let is_fair = if ending.is_some() { !ranked.any(ended_in_doubt) } else { ranked.all(has_had_time) };
    let verdicts =
        job.pods.current.values().filter_map(|pod| report(pod)?.has_peers.filter(|has_peers| *has_peers || is_fair));
    let (now, before) = (verdicts.max(), job.history.supervisor.group_formed);
    if job.spec.runtime.has_launcher { now.or(before) } else { now.max(before) }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Evidence {
    NoConnection,
    Command,
    /// The command runs lone copies, unless something in a file that it names prevents that.
    DoubtfulCommand,
}

pub struct GroupWarning {
    pub evidence: Evidence,
    pub message: String,
}

/// What to tell the job's owner, if its trainers seem to train alone.
pub fn group_warning(observed: &Observed, history: &History) -> Option<GroupWarning> {
    let spec = &observed.job.spec;
    let seen = |message| {
        (history.supervisor.group_formed == Some(false))
            .then_some(GroupWarning { evidence: Evidence::NoConnection, message })
    };
    if spec.runtime.has_launcher {
        return seen(IDLE_SLOTS.into());
    }
    let mut members = observed.pods.iter().filter(|pod| {
        let member = membership(pod);
        member.slot.is_trainer() && member.revision == spec.revision && spec.ranks(member.size) > 1
    });
    if members.next_back().is_some_and(|pod| supervision(pod).is_none()) {
        return judge_command(observed, history);
    }
    seen(format!(
        "its trainers have not connected to each other, so each may be training alone; have the script set up \
         distributed training, as with torch.distributed.init_process_group or jax.distributed.initialize, or, \
         {IF_ON_PURPOSE}"
    ))
}

/// Without a supervisor nobody sees the connections, and nobody overrides the launcher.
fn judge_command(observed: &Observed, history: &History) -> Option<GroupWarning> {
    let spec = &observed.job.spec;
    let was_meant_to_have_one = history.supervisor.unavailable.is_some() && may_need_supervisor(spec);
    let unknown = was_meant_to_have_one.then_some((false, "its command may not read torchrun's variables"));
    let (is_certain, what) = why_alone(spec).or(unknown)?;
    let lack = match &history.supervisor.unavailable {
        Some(unavailable) => &unavailable.message,
        None if !spec.supervisor => "spec.supervisor is false",
        None if !spec.trainers.template["spec"]["containers"][0]["command"][0].is_string() => {
            "the container has no command"
        }
        None if observed.settings.storage.transfer_image.is_none() => "the daemon has no --transfer-image",
        None => "they were made without one",
    };
    let message = format!(
        "{what}, so each trainer may be training alone; start the script with plain `torchrun SCRIPT`, or, \
         {IF_ON_PURPOSE}. A supervisor would join them, but its pods have none: {lack}"
    );
    Some(GroupWarning { evidence: if is_certain { Evidence::Command } else { Evidence::DoubtfulCommand }, message })
}
