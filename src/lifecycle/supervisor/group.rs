//! Whether a job's trainers work as one group, or each trains alone.

use serde_json::Value;

use super::reports::report;
use crate::lifecycle::{ActiveJob, Observed, is_running, membership, runtime, supervision};
use crate::model::History;

const IF_ON_PURPOSE: &str = "if they are meant to work alone, set spec.runtime to Independent";

/// Once a group has formed, later attempts of the same spec are taken to form one too.
///
/// A very short connection may show at only one of its ends, so the word of trainers that have finished counts against
/// the job only once it has ended.
pub fn group_formed(job: &ActiveJob, has_ended: bool) -> Option<bool> {
    let verdicts = job
        .pods
        .current
        .values()
        .filter_map(|pod| report(pod)?.has_peers.filter(|has_peers| *has_peers || has_ended || is_running(pod)));
    verdicts.chain(job.history.supervisor.group_formed).max()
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
    let mut members = observed.pods.iter().filter(|pod| {
        let member = membership(pod);
        member.slot.is_trainer() && member.revision == spec.revision && spec.ranks(member.size) > 1
    });
    if members.next_back().is_some_and(|pod| supervision(pod).is_none()) {
        return judge_command(observed, history);
    }
    let message = format!(
        "its trainers have not connected to each other, so each may be training alone; have the script set up \
         distributed training, as with torch.distributed.init_process_group or jax.distributed.initialize, or, \
         {IF_ON_PURPOSE}"
    );
    (history.supervisor.group_formed == Some(false))
        .then_some(GroupWarning { evidence: Evidence::NoConnection, message })
}

/// Without a supervisor nobody sees the connections, and nobody overrides the launcher.
fn judge_command(observed: &Observed, history: &History) -> Option<GroupWarning> {
    let (spec, runtime) = (&observed.job.spec, runtime::of(observed.job.spec.runtime));
    runtime.rendezvous_port()?;
    let container = &spec.trainers.template["spec"]["containers"][0];
    let list = |field: &str| container[field].as_array().into_iter().flatten().filter_map(Value::as_str);
    let text = list("command").chain(list("args")).collect::<Vec<_>>().join(" ").replace('_', "-");
    let (is_certain, what) = lone_command(&text, runtime.ranks_pods())?;
    let lack = match &history.supervisor.unavailable {
        Some(unavailable) => &unavailable.message,
        None if !spec.supervisor => "spec.supervisor is false",
        None if !container["command"][0].is_string() => "the container has no command",
        None if observed.settings.storage.transfer_image.is_none() => "the daemon has no --transfer-image",
        None => "they were made without one",
    };
    let message = format!(
        "{what}, so each trainer may be training alone; start the script with plain `torchrun SCRIPT`, or, \
         {IF_ON_PURPOSE}. A supervisor would join them, but its pods have none: {lack}"
    );
    Some(GroupWarning { evidence: if is_certain { Evidence::Command } else { Evidence::DoubtfulCommand }, message })
}

/// What in the command keeps it from joining the group, and whether it is sure to.
fn lone_command(text: &str, has_ranks: bool) -> Option<(bool, &'static str)> {
    let words: Vec<&str> = text.split([' ', '\n', '=', '"', '\'']).filter(|word| !word.is_empty()).collect();
    let name = |word: &'_ str| word.rsplit('/').next().unwrap_or(word).to_owned();
    let has = |flags: &[&str]| words.iter().any(|word| flags.contains(word));
    let follows = |first: &[&str], second: &str| {
        words.windows(2).any(|pair| first.contains(&&*name(pair[0])) && name(pair[1]) == second)
    };
    let program = name(words.first()?);
    if has(&["--standalone"]) || follows(&["--nnodes"], "1") {
        Some((true, "its command tells torchrun that there is only one node"))
    } else if follows(&["accelerate"], "launch") && !has(&["--num-machines"]) {
        Some((!has(&["--config-file"]), "accelerate launch is not told about the other trainers"))
    } else if (program == "deepspeed" || follows(&["-c", "&&", "exec"], "deepspeed"))
        && !has(&["--no-ssh", "--hostfile"])
    {
        Some((true, "deepspeed is not told about the other trainers"))
    } else {
        let is_plain = program.starts_with("python") && !has(&["-m"]) && !has_ranks;
        is_plain.then_some((false, "plain python does not read torchrun's variables"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_that_would_train_alone_are_told_from_those_that_join() {
        for (command, has_ranks, expected) in [
            ("accelerate launch train.py", false, Some(true)),
            ("accelerate launch --config-file c.yaml train.py", false, Some(false)),
            ("sh -c /opt/bin/torchrun --nnodes=1 train.py", true, Some(true)),
            ("sh -c cd /code && deepspeed train.py", false, Some(true)),
            ("python3 train.py", false, Some(false)),
            ("python3 train.py", true, None),
            ("python -m torch.distributed.run train.py", false, None),
            ("torchrun --nnodes 12 train.py --deepspeed c.json", false, None),
            ("accelerate launch --num-machines $(WORLD-SIZE) train.py", true, None),
        ] {
            assert_eq!(lone_command(command, has_ranks).map(|(is_certain, _)| is_certain), expected, "{command}");
        }
    }
}
