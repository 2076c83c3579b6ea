//! What a job's command would do without a supervisor, as far as its words tell.

use serde_json::Value;

use crate::lifecycle::runtime;
use crate::model::Spec;

/// Flags are spelt with hyphens.
fn command_line(spec: &Spec) -> String {
    let container = &spec.trainers.template["spec"]["containers"][0];
    let list = |field: &str| container[field].as_array().into_iter().flatten().filter_map(Value::as_str);
    list("command").chain(list("args")).collect::<Vec<_>>().join(" ").replace('_', "-")
}

fn words(line: &str) -> Vec<&str> {
    line.split([' ', '\n', '=', '"', '\'']).filter(|word| !word.is_empty()).collect()
}

/// Why the trainers would each work alone, and whether that is sure.
pub fn why_alone(spec: &Spec) -> Option<(bool, &'static str)> {
    let runtime = runtime::of(spec.runtime);
    runtime.rendezvous_port()?;
    let line = command_line(spec);
    lone_command(&line, runtime.ranks_pods()).or_else(|| other_size(&line, spec))
}

/// Pods beyond the size that a launcher is told can never join.
fn other_size(line: &str, spec: &Spec) -> Option<(bool, &'static str)> {
    let words = words(line);
    let told = words.windows(2).filter(|pair| ["--nnodes", "--num-machines"].contains(&pair[0]));
    let mut sizes = told.filter_map(|pair| pair[1].parse::<u32>().ok());
    let is_outgrown = spec.sizes.is_elastic() && sizes.any(|size| size < spec.ranks(spec.sizes.max()));
    is_outgrown.then_some((false, "its command fixes a number of nodes that the job can outgrow"))
}

/// Whether the command may count on a supervisor to form a group.
pub fn may_need_supervisor(spec: &Spec) -> bool {
    let runtime = runtime::of(spec.runtime);
    let reads_variables = runtime.ranks_pods() || command_line(spec).contains("torchrun");
    runtime.rendezvous_port().is_some() && spec.sizes.max() > 1 && (!reads_variables || why_alone(spec).is_some())
}

/// What in the command keeps it from joining the group, and whether it is sure to.
fn lone_command(text: &str, has_ranks: bool) -> Option<(bool, &'static str)> {
    let words = words(text);
    let name = |word: &'_ str| word.rsplit('/').next().unwrap_or(word).to_owned();
    let has = |flags: &[&str]| words.iter().any(|word| flags.contains(word));
    let follows = |first: &[&str], second: &str| {
        words.windows(2).any(|pair| first.contains(&&*name(pair[0])) && name(pair[1]) == second)
    };
    let program = name(words.first()?);
    if has(&["--standalone"]) || follows(&["--nnodes"], "1") {
        Some((true, "its command tells torchrun that there is only one node"))
    } else if follows(&["accelerate"], "launch") && !(has(&["--num-machines"]) && has(&["--machine-rank"])) {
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
            ("accelerate launch --num-machines $(WORLD-SIZE) --machine-rank $(RANK) train.py", true, None),
            ("accelerate launch --num-machines 2 train.py", true, Some(true)),
        ] {
            assert_eq!(lone_command(command, has_ranks).map(|(is_certain, _)| is_certain), expected, "{command}");
        }
    }
}
